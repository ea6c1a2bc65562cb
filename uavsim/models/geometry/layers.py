"""The geometry of one layer. It is also the stored format, so its fields carry pydantic's constraints."""

from dataclasses import dataclass, replace
from typing import Annotated, ClassVar

from pydantic import ConfigDict, Field

from uavsim.errors import InputError

MAX_SIDE = 2**25
_Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]
_Count = Annotated[int, Field(ge=0, le=2**53)]
_Fraction = Annotated[float, Field(ge=0, le=1)]


class _ClosedRecord:
    __pydantic_config__: ClassVar[ConfigDict] = ConfigDict(extra="forbid")


@dataclass(frozen=True)
class Window(_ClosedRecord):
    """Along one axis, output i reads from input i // upsampling * stride - padding, over `extent` positions.

    `padding` is that before the first input. The padding after the last one follows from the size of the output.
    """

    kernel: _Side = 1
    stride: _Side = 1
    padding: Annotated[int, Field(ge=-MAX_SIDE, le=MAX_SIDE)] = 0
    dilation: _Side = 1
    upsampling: _Side = 1

    @property
    def extent(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    def count_outputs(self, input_count: int) -> int:
        """Return the size of the output if both ends have the same `padding`."""
        return (input_count + 2 * self.padding - self.extent) // self.stride + 1


IDENTITY_WINDOW = Window()


@dataclass(frozen=True)
class FeatureMap(_ClosedRecord):
    """A tensor at a cut. Only the ratios of `bits` within a cut matter: the total is the profile's `cut_bits`."""

    rows: _Side
    columns: _Side
    bits: _Count = 1


@dataclass(frozen=True)
class Step(_ClosedRecord):
    """An operation with an output of `rows` × `columns`. Only the ratios of `macs` within a layer matter."""

    inputs: Annotated[tuple[_Count, ...], Field(min_length=1)]
    rows: _Side
    columns: _Side
    macs: _Count = 0
    row_window: Window = IDENTITY_WINDOW
    column_window: Window = IDENTITY_WINDOW


@dataclass(frozen=True)
class Tiling(_ClosedRecord):
    """A layer whose operations are all local. Tensor indices count `inputs` first, and then the output of each step."""

    inputs: Annotated[tuple[FeatureMap, ...], Field(min_length=1)]
    steps: tuple[Step, ...]
    outputs: Annotated[tuple[_Count, ...], Field(min_length=1)]
    output_bits: tuple[_Count, ...] = (1,)

    @property
    def output_maps(self) -> tuple[FeatureMap, ...]:
        tensors: tuple[FeatureMap | Step, ...] = (*self.inputs, *self.steps)
        pairs = zip(self.outputs, self.output_bits, strict=True)
        return tuple(FeatureMap(tensors[index].rows, tensors[index].columns, bits) for index, bits in pairs)

    def has_valid_indices(self) -> bool:
        """Return whether each step reads only earlier tensors, and each tensor is read or is an output."""
        is_ordered = all(max(step.inputs) < index for index, step in enumerate(self.steps, len(self.inputs)))
        used_indices = set(self.outputs).union(*(step.inputs for step in self.steps))
        is_complete = used_indices == set(range(len(self.inputs) + len(self.steps)))
        return is_ordered and is_complete and len(self.outputs) == len(self.output_bits)


@dataclass(frozen=True)
class Sharding(_ClosedRecord):
    """A layer of `unit_count` dense units or attention heads, which divide its MACs evenly.

    The fractions are those of the input, output and weights that every shard has in full. The units divide the rest.
    """

    unit_count: Annotated[int, Field(ge=1, le=2**53)]
    replicated_input_fraction: _Fraction = 1.0
    partial_sum_fraction: _Fraction = 0.0
    replicated_weight_fraction: _Fraction = 0.0


@dataclass(frozen=True)
class LayerGeometry(_ClosedRecord):
    """How a layer splits. Where it has no `tiling` or no `sharding`, the obstacle is the reason, as a clause."""

    tiling: Tiling | None = None
    sharding: Sharding | None = None
    strip_obstacle: str = "it has no window"
    shard_obstacle: str = "it has no dense units or attention heads"

    @classmethod
    def from_analysis(cls, tiling: Tiling | str, sharding: Sharding | str) -> LayerGeometry:
        """Each argument is a split, or the reason why the layer has none."""
        geometry = cls(strip_obstacle=tiling) if isinstance(tiling, str) else cls(tiling)
        if isinstance(sharding, str):
            return replace(geometry, shard_obstacle=sharding)
        return replace(geometry, sharding=sharding)

    def check_tiling(self, previous: LayerGeometry | None) -> None:
        """Raise InputError if `tiling` is inconsistent, in itself or with the output of the `previous` layer."""
        if self.tiling and not self.tiling.has_valid_indices():
            raise InputError("has a geometry with invalid tensor indices. Profile the model again.")
        if self.tiling and previous and previous.tiling:
            cuts = (self.tiling.inputs, previous.tiling.output_maps)
            actual, expected = (" and ".join(f"{item.rows}×{item.columns}" for item in maps) for maps in cuts)
            if actual != expected:
                raise InputError(f"has an input of {actual} positions, but the previous layer's output has {expected}.")
