"""The `layers` of a model that is defined inline."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, Json, PlainSerializer, TypeAdapter

from uavsim.errors import InputError, add_error_context
from uavsim.models import Layer
from uavsim.models.geometry.layers import MAX_SIDE, FeatureMap, LayerGeometry, Sharding, Step, Tiling, Window
from uavsim.scenario import units
from uavsim.scenario.compute import ComputeConfig
from uavsim.scenario.config_model import ConfigModel, NonEmptyString, define_key

_Side = Annotated[int, Field(strict=True, ge=1, le=MAX_SIDE)]


@cache
def _get_geometry_adapter() -> TypeAdapter[LayerGeometry]:
    return TypeAdapter(LayerGeometry)


def _format_geometry(geometry: LayerGeometry) -> str:
    """Return one line of JSON, because TOML writers put each number of a nested list on its own line."""
    return _get_geometry_adapter().dump_json(geometry, exclude_defaults=True).decode()


class WindowConfig(ConfigModel):
    """The square window of a convolution or a pooling."""

    kernel: _Side = define_key(doc="Side of the kernel")
    stride: _Side = define_key(1, doc="Distance between consecutive windows", source="as in torch")
    padding: Annotated[int, Field(strict=True, ge=0, le=MAX_SIDE)] = define_key(
        0, doc="Positions added at each edge", source="as in torch"
    )
    dilation: _Side = define_key(1, doc="Distance between the elements of the kernel", source="as in torch")

    def build_step(self, input_index: int, source: FeatureMap | Step, macs: int) -> Step:
        window = Window(self.kernel, self.stride, self.padding, self.dilation)
        rows, columns = window.count_outputs(source.rows), window.count_outputs(source.columns)
        if min(rows, columns) < 1:
            raise InputError(f"spans {window.extent} positions, but its input has {source.rows}×{source.columns}.")
        return Step((input_index,), rows, columns, macs, window, window)


class LayerConfig(ComputeConfig):
    """One layer of a model that is defined inline."""

    flop_unit: ClassVar[units.Dimension] = units.FLOP_COUNT
    name: NonEmptyString | None = define_key(None, doc="Name of the layer in a `layer_times` file")
    memory_bytes: units.Bytes = define_key(name="memory", doc="Size of the layer's weights")
    macs: units.MacCount = define_key(name="compute", doc="Number of multiply-accumulate operations")
    output_bits: units.Bits = define_key(name="output", doc="Size of the output tensor")
    windows: Annotated[tuple[WindowConfig, ...], Field(min_length=1, max_length=16)] | None = define_key(
        None, doc="For strips: the window of the convolution, which has all the MACs, then those of any pooling"
    )
    input_grid: Annotated[tuple[_Side, ...], Field(min_length=2, max_length=2)] | None = define_key(
        None, doc="Rows and columns of the input of `windows`. Default: those of the previous layer's output"
    )
    unit_count: _Side | None = define_key(None, "units", doc="For shards: the number of outputs of a dense layer")
    geometry: Annotated[Json[LayerGeometry], PlainSerializer(_format_geometry)] | None = define_key(
        None, doc="The geometry of an imported layer, as JSON text. Stored scenarios have it in place of the file"
    )

    @classmethod
    def from_layer(cls, layer: Layer) -> Self:
        values: dict[str, Any] = {key: getattr(layer, key) for key in ("name", "memory_bytes", "macs", "output_bits")}
        return cls.model_construct(**values, geometry=layer.geometry)

    def get_ignored_keys(self) -> Mapping[str, str]:
        if self.geometry:
            return dict.fromkeys(("windows", "input_grid", "units"), "`geometry`")
        return {} if self.windows else {"input_grid": "a layer that has no `windows`"}

    def build_layer(self, previous: Layer | None) -> Layer:
        geometry = self.geometry
        if self.windows or self.unit_count:
            sharding = Sharding(self.unit_count) if self.unit_count else None
            geometry = LayerGeometry(self._build_tiling(previous.geometry if previous else None), sharding)
        return Layer(self.memory_bytes, self.macs, self.output_bits, self.name or "", geometry=geometry)

    def _build_tiling(self, previous: LayerGeometry | None) -> Tiling | None:
        if not self.windows:
            return None
        if self.input_grid:
            input_map = FeatureMap(*self.input_grid)
        elif previous and previous.tiling:
            input_map = previous.tiling.output_maps[-1]
        else:
            reason = "is missing, and no previous layer's `windows` give it. Add it, as in input_grid = [224, 224]."
            raise InputError(reason, "input_grid")
        steps: list[Step] = []
        for index, window in enumerate(self.windows):
            with add_error_context(f"windows.{index}"):
                steps.append(window.build_step(index, steps[-1] if steps else input_map, 0 if steps else 1))
        return Tiling((input_map,), tuple(steps), (len(steps),))


def build_layers(configs: Sequence[LayerConfig]) -> tuple[Layer, ...]:
    layers: list[Layer] = []
    for index, config in enumerate(configs):
        with add_error_context(f"layers.{index}"):
            layers.append(config.build_layer(layers[-1] if layers else None))
    return tuple(layers)
