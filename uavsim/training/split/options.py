"""The options of a `comsplit` recipe."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from uavsim.errors import InputError
from uavsim.learning.split.networks import MAX_DEVICE_COUNT, ChannelDistribution, SplitNetworkSpec
from uavsim.learning.split.series import SeriesColumns
from uavsim.learning.split.windows import DeviceSpec, LayerCount, LayerWidth, WindowLength
from uavsim.missions.split.config import Decibels
from uavsim.scenario import limits, units
from uavsim.scenario.config_model import (
    CASE_INSENSITIVE,
    SCALAR_AS_PAIR,
    ConfigModel,
    Count,
    FileReference,
    NonEmptyString,
    OpenUnitFraction,
    PositiveFraction,
    Probability,
    StrictFlag,
    define_key,
)

_TIME_WITH_DAYS = units.Dimension("a time", "15 min", {**units.TIME.unit_factors, "d": 86_400})
_MAX_STATE_COUNT = 100_000_000  # the recurrent states of a batch, which all stay in memory for backpropagation


def _coerce_string(value: Any) -> Any:
    return str(value) if type(value) is int else value  # `--set` parses a column named 2 as an integer


def _coerce_string_list(value: Any) -> Any:
    return [_coerce_string(item) for item in (value if isinstance(value, list | tuple) else [value])]


def _coerce_none_to_empty(value: Any) -> Any:
    return () if isinstance(value, str) and value.lower() == "none" else value


CoercedString = Annotated[NonEmptyString, BeforeValidator(_coerce_string)]
ColumnNames = Annotated[tuple[NonEmptyString, ...], BeforeValidator(_coerce_string_list), Field(min_length=1)]
InputColumnNames = Annotated[ColumnNames, Field(max_length=256)]
TimeColumnNames = Annotated[ColumnNames, Field(max_length=2)]
GapDuration = Annotated[float, BeforeValidator(_TIME_WITH_DAYS.parse_positive)]
Alignment = Annotated[Literal["time", "order"], CASE_INSENSITIVE]


class SplitDeviceConfig(ConfigModel):
    """A device's series and network. Omitted keys default to the recipe's options."""

    file: FileReference | None = define_key(None, doc="The CSV file")
    target: CoercedString | None = define_key(None, doc="The column to forecast")
    inputs: InputColumnNames | None = define_key(None, doc="The input columns. Default: the target")
    time: TimeColumnNames | None = define_key(
        None, doc='The time column, [date, time], or "rows" for evenly spaced rows. Default: detected'
    )
    where: dict[str, CoercedString] | None = define_key(None, doc="Select the rows with these column values")
    max_gap_s: GapDuration | None = define_key(
        None, "max_gap", doc="The maximum time step within a window. Default: 1.5 median steps, or a long weekend"
    )
    window: WindowLength = define_key(30, doc="Readings per window", source="COMSPLIT")
    horizon: WindowLength = define_key(1, doc="Readings from the end of the window to the target", source="COMSPLIT")
    cut: LayerCount = define_key(1, doc="Recurrent layers on the edge", source="our choice")
    hidden: LayerWidth = define_key(16, doc="Units per recurrent layer", source="our choice")
    symbols: LayerWidth = define_key(10, doc="The code length n", source="COMSPLIT")

    def get_ignored_keys(self) -> Mapping[str, str]:
        field_names = self.get_field_names_by_key()
        return {key: "no value" for key in field_names if field_names[key] not in self.model_fields_set}

    def to_device_spec(self) -> DeviceSpec:
        assert self.target is not None
        columns = SeriesColumns(self.inputs or (self.target,), self.target, self.time or (), self.where or {})
        return DeviceSpec(columns, self.window, self.horizon, self.cut, self.hidden, self.symbols, self.max_gap_s)


class ComsplitConfig(SplitDeviceConfig):
    devices: Annotated[tuple[SplitDeviceConfig, ...], Field(max_length=MAX_DEVICE_COUNT)] = define_key(
        (), doc="A table for each of several devices, which may override the keys above"
    )
    align: Alignment = define_key("time", doc="Pair the devices' latest windows at each time, or their k-th windows")
    shares: tuple[OpenUnitFraction, OpenUnitFraction, OpenUnitFraction] = define_key(
        (0.6, 0.1, 0.3), doc="The training, validation and test fractions", source="COMSPLIT"
    )
    layers: LayerCount = define_key(3, doc="Recurrent layers on edge and server in total", source="our choice")
    erasure: Annotated[tuple[Probability, Probability], SCALAR_AS_PAIR] = define_key(
        (0.0, 0.6), doc="The erasure probability in training, or its range", source="our choice"
    )
    snr_db: Annotated[tuple[Decibels, ...], SCALAR_AS_PAIR, BeforeValidator(_coerce_none_to_empty)] = define_key(
        (-10.0, 50.0), "snr", doc='The SNR in training, its range, or "none"', source="our choice"
    )
    silence: Probability = define_key(0.4, doc="The fraction of samples with silent devices", source="our choice")
    faded: Count | None = define_key(None, doc="Symbols per code in a deep fade. Default: half")
    fade_db: Annotated[Decibels, Field(ge=0)] = define_key(5.0, "fade", doc="The fade depth", source="COMSPLIT")
    server_weight: Probability | None = define_key(None, doc="The loss weight λ. Default: an unweighted sum")
    batch_size: Annotated[Count, Field(ge=1, le=65_536)] = define_key(128, doc="Windows per step", source="our choice")
    learning_rate: PositiveFraction = define_key(0.01, doc="The initial learning rate of AdamW", source="our choice")
    baseline: StrictFlag = define_key(True, doc="Also train the network on a noiseless channel, for comparison")

    def get_ignored_keys(self) -> Mapping[str, str]:
        ignored_keys = {} if len(self.devices) > 1 else dict.fromkeys(("align", "silence"), "one device")
        return ignored_keys | ({"fade": "faded = 0"} if self.faded == 0 else {})

    def check_consistency(self) -> None:
        for key, bounds in (("erasure", self.erasure), ("snr", self.snr_db or (0, 0))):
            if len(bounds) != 2 or bounds[0] > bounds[1]:
                raise InputError(f"must be one value or [minimum, maximum], not {list(bounds)}.", key)
        if abs(sum(self.shares) - 1) > 1e-6:
            raise InputError(f"must sum to 1, as [0.6, 0.1, 0.3] does, not to {sum(self.shares):g}.", "shares")
        if self.cut >= self.layers:
            reason = f"must be less than `layers` ({self.layers}), not {self.cut}, so that the server has a layer."
            raise InputError(reason, "cut")
        devices = self.resolve_device_configs()
        for device in devices:
            device.require_keys("file", "target", required_by="each device")
            if self.faded is not None and self.faded > device.symbols:
                raise InputError(f"must be at most `symbols` ({device.symbols}), not {self.faded}.", "faded")
        state_count = self.batch_size * sum(device.window * device.cut * device.hidden for device in devices)
        hint = "Reduce `batch_size` or `window`."
        limits.check_limit(_MAX_STATE_COUNT, state_count, "recurrent states in a batch", "batch_size", hint)

    def resolve_device_configs(self) -> list[SplitDeviceConfig]:
        defaults = {name: getattr(self, name) for name in SplitDeviceConfig.model_fields}
        overrides = [{name: getattr(device, name) for name in device.model_fields_set} for device in self.devices]
        return [SplitDeviceConfig.model_construct(**defaults).model_copy(update=fields) for fields in overrides or [{}]]

    def to_network_spec(self) -> SplitNetworkSpec:
        min_db, max_db = self.snr_db or (math.inf, math.inf)
        channel = ChannelDistribution(self.erasure, (min_db, max_db), self.silence if len(self.devices) > 1 else 0.0)
        devices = tuple(device.to_device_spec() for device in self.resolve_device_configs())
        return SplitNetworkSpec(devices, self.layers - self.cut, self.hidden, self.faded, self.fade_db, channel)
