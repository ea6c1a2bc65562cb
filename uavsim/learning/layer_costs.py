"""The costs of the layers of a trained network, whose weights and activations are float32."""

from collections.abc import Iterable

from torch import Tensor

from uavsim.models import Layer

BITS_PER_VALUE = 32


def build_layer_profile(name: str, macs: int, output_count: int, parameters: Iterable[Tensor]) -> Layer:
    """Return the costs of a layer that stores `parameters`, and outputs `output_count` values."""
    parameter_count = sum(parameter.numel() for parameter in parameters)
    return Layer(parameter_count * BITS_PER_VALUE // 8, macs, output_count * BITS_PER_VALUE, name, parameter_count)
