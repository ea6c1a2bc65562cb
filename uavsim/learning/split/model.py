"""A trained split model: its file and its layer costs."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from pydantic import TypeAdapter, with_config
from torch import Tensor, nn

from uavsim.errors import InputError
from uavsim.io.weights import read_weights, write_weights
from uavsim.learning.layer_costs import BITS_PER_VALUE, build_layer_profile
from uavsim.learning.loop import export_state, restore_state, use_torch_seed
from uavsim.learning.split.evaluation import OffloadRule
from uavsim.learning.split.networks import SplitNetwork, SplitNetworkSpec
from uavsim.learning.split.windows import SeriesPreprocessing
from uavsim.models import Layer

_MODEL_KIND = "comsplit"
_HEADER_KEYS = {  # maps a field name to its key in model files, if the two differ
    "spec": "design",
    "preprocessing": "framings",
    "is_time_aligned": "by_time",
    "server_layer_count": "server_layers",
    "server_hidden_size": "server_hidden",
    "faded_count": "faded",
    "training_channel": "conditions",
    "window_length": "window",
    "layer_count": "layers",
    "hidden_size": "hidden",
    "symbol_count": "symbols",
    "std": "spread",
    "baseline_column": "repeated",
    "fitted_span_s": "fitted_s",
}


@with_config(alias_generator=lambda name: _HEADER_KEYS.get(name, name))
@dataclass(frozen=True)
class SplitModelMetadata:
    """The header of a model file. It contains no readings."""

    spec: SplitNetworkSpec
    preprocessing: tuple[SeriesPreprocessing, ...]  # by device
    is_time_aligned: bool  # whether the devices' windows are paired by time, or else by order
    files: tuple[str, ...]  # each device's series, relative to the training's output directory
    rule: OffloadRule

    def __post_init__(self) -> None:
        for device, scaling, _ in zip(self.spec.devices, self.preprocessing, self.files, strict=True):
            column_count = len(device.columns.inputs) + 1
            if not 0 <= scaling.baseline_column < column_count == len(scaling.mean) == len(scaling.std):
                raise ValueError(f"preprocessing must describe {column_count} columns")
            if not (np.isfinite([scaling.mean, scaling.std]).all() and min(scaling.std) > 0):
                raise ValueError(f"mean {scaling.mean} must be finite, and std {scaling.std} finite and positive")
        shape, grids = np.shape(self.rule.server_mse), (self.rule.erasures, self.rule.snrs_db)
        if shape != tuple(map(len, grids)) or min(shape) < 2:
            raise ValueError(f"rule.server_mse has shape {shape}, but must be len(erasures) × len(snrs_db), each >= 2")
        if not (np.min(self.rule.server_mse) > 0 and all(np.diff(grid).min() > 0 for grid in grids)):
            raise ValueError("rule.server_mse must be positive, and rule.erasures and rule.snrs_db strictly increasing")


@dataclass(frozen=True, eq=False)
class SplitModel:
    network: SplitNetwork
    metadata: SplitModelMetadata

    def write_file(self, path: Path, recipe: str) -> None:
        header = {"recipe": recipe, **TypeAdapter(SplitModelMetadata).dump_python(self.metadata, by_alias=True)}
        write_weights(path, _MODEL_KIND, header, export_state({"network": self.network}))

    @classmethod
    def from_file(cls, path: Path) -> Self:
        header, arrays = read_weights(path, _MODEL_KIND)
        try:
            metadata = TypeAdapter(SplitModelMetadata).validate_python(header)
            with use_torch_seed(0):  # preserves the caller's random state
                network = SplitNetwork(metadata.spec)
            restore_state({"network": network}, arrays)
            if not all(np.isfinite(array).all() for array in arrays.values()):
                raise ValueError("all weights must be finite")
        except ValueError, RuntimeError, TypeError:
            raise InputError("is corrupt. Train the model again.", file=path) from None
        return cls(network.eval(), metadata)


class SplitLayerCosts(NamedTuple):
    """The layers of one device: `edge_layers`, followed by either `exit_layer` or `server_layers`."""

    input_bits: int
    edge_layers: list[Layer]
    exit_layer: Layer
    server_layers: list[Layer]


def compute_layer_costs(network: SplitNetwork, device_index: int) -> SplitLayerCosts:
    """Count one MAC for each use of a weight. Outputs include the levels that bypass the recurrent layers."""
    device, edge, server = network.spec.devices[device_index], network.edge_networks[device_index], network.server
    device_count, edge_layers = len(network.edge_networks), []
    for depth, parameters in enumerate(_group_by_layer(edge.recurrent)):
        output_count = (device.window_length if depth + 1 < device.layer_count else 1) * device.hidden_size + 1
        edge_layers.append(_build_layer(f"edge_lstm{depth}", parameters, output_count, device.window_length))
    edge_layers.append(_build_layer("code", edge.code.parameters(), device.symbol_count))
    server_layers = [_build_layer("gate", server.gate.parameters(), server.recurrent.input_size + device_count)]
    for depth, parameters in enumerate(_group_by_layer(server.recurrent)):
        server_layers.append(_build_layer(f"server_lstm{depth}", parameters, server.head.in_features + device_count))
    server_layers.append(_build_layer("forecast", server.head.parameters(), device_count))
    input_bits = device.window_length * len(device.columns.inputs) * BITS_PER_VALUE
    return SplitLayerCosts(input_bits, edge_layers, _build_layer("exit", edge.exit_head.parameters(), 1), server_layers)


def _group_by_layer(lstm: nn.LSTM) -> list[list[Tensor]]:
    suffixes = [f"_l{depth}" for depth in range(lstm.num_layers)]
    return [[tensor for name, tensor in lstm.named_parameters() if name.endswith(suffix)] for suffix in suffixes]


def _build_layer(name: str, parameters: Iterable[Tensor], output_count: int, step_count: int = 1) -> Layer:
    tensors = list(parameters)
    macs = step_count * sum(tensor.numel() for tensor in tensors if tensor.dim() == 2)
    return build_layer_profile(name, macs, output_count, tensors)
