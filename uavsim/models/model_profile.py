"""The cost model of a neural network: a sequence of layers."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from uavsim.errors import add_error_context
from uavsim.models.codecs import Codec, Encoding
from uavsim.models.geometry import Geometry, LayerGeometry

MAX_LAYER_COUNT = 1_000
MAX_EXACT_INTEGER = 2**53  # float64 sums are exact up to this value
DEFAULT_INPUT_VALUE_BITS, DEFAULT_VALUE_BITS = 8, 32


@dataclass(frozen=True)
class Layer:
    """The smallest part of a model that can be assigned to a host."""

    memory_bytes: int
    macs: int
    output_bits: int
    name: str = ""
    parameters: int | None = None
    geometry: LayerGeometry | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Exit:
    """An early exit: the first `layer_count` layers of the whole model, followed by `head`."""

    name: str
    layer_count: int
    head: Layer
    accuracy: float | None = None


@dataclass(frozen=True, eq=False)
class ModelProfile:
    """Layers that run sequentially. Profiles compare by identity, so hashing them is cheap.

    A resumed request has only a suffix of its model's layers. `first_layer` is the index at which the suffix starts.
    A generic task is one layer without weights, whose `macs` are processor cycles.
    """

    name: str
    input_bits: int
    layers: tuple[Layer, ...] = field(repr=False)
    first_layer: int = 0
    is_task: bool = False
    template: ModelProfile | None = field(default=None, repr=False)  # of a task with drawn sizes: the mean task
    accuracy: float | None = field(default=None, repr=False)  # None if it is unknown
    min_accuracy: float | None = field(default=None, repr=False)  # that of the requests for this profile
    value_bits: tuple[float, ...] = field(default=(), repr=False)  # by cut of the whole model: the mean size of a value
    codecs: Mapping[str, Codec] = field(default_factory=dict, repr=False)
    early_exits: tuple[Exit, ...] = field(default=(), repr=False)
    variants: Mapping[str, ModelProfile] = field(default_factory=dict, repr=False)
    # Of an exit: the name of the model that owns the weights of all layers but the last, which is the exit's head.
    backbone_name: str | None = field(default=None, repr=False)

    @classmethod
    def from_task(
        cls, name: str, input_bits: int, cycles: int, result_bits: int, template: ModelProfile | None = None
    ) -> ModelProfile:
        """Return the profile of a generic task."""
        return cls(name, input_bits, (Layer(0, cycles, result_bits),), 0, True, template)

    @property
    def macs(self) -> int:
        """The MACs of all layers."""
        return sum(layer.macs for layer in self.layers)

    @property
    def memory_bytes(self) -> int:
        """The size of the weights of all layers."""
        return sum(layer.memory_bytes for layer in self.layers)

    @property
    def parameters(self) -> int | None:
        """The number of weights and biases, or None unless every layer has a count."""
        counts = [layer.parameters for layer in self.layers if layer.parameters is not None]
        return sum(counts) if len(counts) == len(self.layers) else None

    @property
    def cut_bits(self) -> list[int]:
        """The input size of each layer, followed by the size of the model's output."""
        return [self.input_bits, *(layer.output_bits for layer in self.layers)]

    @cached_property
    def geometry(self) -> Geometry | None:
        """The costs of tiles and shards, or None if the layers are plain costs, which cannot be split."""
        if not any(geometries := [layer.geometry for layer in self.layers]):
            return None
        macs, weight_bytes = [layer.macs for layer in self.layers], [layer.memory_bytes for layer in self.layers]
        return Geometry(geometries, macs, weight_bytes, self.cut_bits)

    def check_geometry(self) -> None:
        """Raise InputError if the geometry that a user has given to a layer is inconsistent."""
        for index, layer in enumerate(self.layers):
            if layer.geometry:
                with add_error_context(f"layers.{index}"):
                    layer.geometry.check_tiling(self.layers[index - 1].geometry if index else None)

    @cached_property
    def exits(self) -> Mapping[str, ModelProfile]:
        """The network that ends at each early exit, by the exit's name."""
        return {
            early_exit.name: replace(
                self,
                name=f"{self.name}/{early_exit.name}",
                layers=(*self.layers[: early_exit.layer_count - self.first_layer], early_exit.head),
                accuracy=early_exit.accuracy,
                early_exits=(),
                variants={},
                backbone_name=self.name,
            )
            for early_exit in self.early_exits
            if early_exit.layer_count >= self.first_layer
        }

    def get_encoding(self, codec_name: str, cut: int) -> Encoding | None:
        """Return the effect of a codec on the input of `layers[cut]`, or None if that is sent unchanged."""
        if cut >= len(self.layers):
            return None
        cut += self.first_layer
        default_bits = DEFAULT_VALUE_BITS if cut else DEFAULT_INPUT_VALUE_BITS
        return self.codecs[codec_name].compute_encoding(cut, self.value_bits[cut] if self.value_bits else default_bits)

    def slice_layers(self, start: int) -> ModelProfile:
        """Return the profile of `layers[start:]`. A request that has run a layer cannot change to a variant."""
        if self.is_task:
            return ModelProfile(self.name, self.cut_bits[start], (), start) if start else self
        return replace(
            self,
            input_bits=self.cut_bits[start],
            layers=self.layers[start:],
            first_layer=self.first_layer + start,
            variants={} if start else self.variants,
        )
