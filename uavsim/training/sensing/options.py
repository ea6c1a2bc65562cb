"""The options common to all sensing recipes."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Annotated, Literal

from pydantic import Field, PlainValidator, StrictInt

from uavsim.errors import InputError
from uavsim.learning.sensing.backbone import SENSOR_KERNEL_SIZE, DeepSenseArchitecture
from uavsim.learning.sensing.reader import RecordingColumns
from uavsim.learning.sensing.recordings import HoldoutSpec
from uavsim.learning.sensing.windows import Augmentation, SensingPreprocessing
from uavsim.scenario import config_model, units
from uavsim.scenario.config_model import (
    CASE_INSENSITIVE,
    ConfigModel,
    FileReference,
    FractionBelowOne,
    NonEmptyString,
    PositiveFraction,
    StrictFlag,
    define_key,
)
from uavsim.scenario.limits import check_limit

MAX_TOTAL_FLIGHT_TIME_S = 200_000
_FILE_KEYS = ("sensors", "label", "targets", "time", "time_unit", "rate", "recording", "person")


def _parse_holdout(value: object) -> HoldoutSpec:
    if isinstance(value, list | tuple) and all(type(item) is int or isinstance(item, str) for item in value):
        return tuple(map(str, value))
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 1:
        return float(value)
    raise InputError(f"must be a fraction below 1, or a list of persons or recordings such as [19, 20], not {value!r}.")


_ColumnNames = Annotated[tuple[NonEmptyString, ...], Field(min_length=1)]
_OptionalWidths = Annotated[tuple[Annotated[StrictInt, Field(ge=1, le=512)], ...], Field(max_length=8)]
_Widths = Annotated[_OptionalWidths, Field(min_length=1)]
_Holdout = Annotated[HoldoutSpec, PlainValidator(_parse_holdout), config_model.IDENTITY_SERIALIZER]


class SensingDataConfig(ConfigModel):
    """The source of the recordings, their split and their windows."""

    synthetic: Annotated[Literal["manoeuvres", "dead_reckoning"], CASE_INSENSITIVE] = define_key(
        "manoeuvres",
        doc="Without `file`: the task on simulated 40 Hz IMU readings, with gusts but no steady wind",
        source="our choice",
    )
    flight_count: Annotated[StrictInt, Field(ge=6, le=12_000)] = define_key(
        300, "flights", doc="Simulated flights, each with a different airframe and IMU", source="our choice"
    )
    duration_s: Annotated[units.Duration, Field(ge=1)] = define_key(
        40.0, "duration", doc="The duration of each simulated flight", source="our choice"
    )
    file: FileReference | None = define_key(None, doc="A CSV or npz file of recordings")
    sensors: Annotated[dict[NonEmptyString, _ColumnNames], Field(min_length=1)] | None = define_key(
        None, doc="The columns of each sensor. By default all other columns, grouped by name without the axis"
    )
    label: NonEmptyString | None = define_key(None, doc="The label column, if not `label`, `activity`, `class` or `y`")
    targets: _ColumnNames | None = define_key(None, doc="Columns of per-interval regression targets, instead of labels")
    time: NonEmptyString | None = define_key(None, doc="The time column, if not `time` or `timestamp`")
    time_unit: Annotated[Literal["s", "ms", "us", "ns"], CASE_INSENSITIVE] | None = define_key(
        None, doc="The unit of the time column. By default the suffix of its name, or seconds"
    )
    rate_hz: units.Frequency | None = define_key(None, "rate", doc="The sample rate of a file without a time column")
    recording: NonEmptyString | None = define_key(None, doc="The recording id column, if not `recording`")
    person: NonEmptyString | None = define_key(
        None, doc="The column to split by, if not `person` or `subject`. Without one, the recording"
    )
    test: _Holdout = define_key(0.25, doc="Persons for the final metrics: a fraction or a list", source="our choice")
    validation: _Holdout = define_key(0.15, doc="Persons for the learning curve and all tuning", source="our choice")
    interval_s: units.Duration = define_key(0.25, "interval", doc="The time span of one spectrum", source="DeepSense")
    point_count: Annotated[StrictInt, Field(ge=3, le=256)] = define_key(
        10, "points", doc="Points per interval after resampling", source="DeepSense"
    )
    interval_count: Annotated[StrictInt, Field(ge=2, le=256)] = define_key(
        20, "intervals", doc="Intervals per window", source="DeepSense"
    )
    stride: Annotated[StrictInt, Field(ge=1, le=10_000)] = define_key(
        4, doc="Intervals between the starts of consecutive windows", source="our choice"
    )

    def get_ignored_keys(self) -> Mapping[str, str]:
        if not self.file:
            return dict.fromkeys(_FILE_KEYS, "no `file`")
        ignored_keys = dict.fromkeys(("synthetic", "flights", "duration"), "`file`")
        ignored_keys |= {"label": "`targets`"} if self.targets else {}
        return ignored_keys | ({"time": "`rate`", "time_unit": "`rate`"} if self.rate_hz else {})

    def check_consistency(self) -> None:
        total_time_s = self.flight_count * self.duration_s
        check_limit(MAX_TOTAL_FLIGHT_TIME_S, total_time_s, "seconds of flight", "flights", "Reduce it or duration.")
        if not self.test:
            raise InputError("is empty, but the final metrics require test data. Specify a fraction or a list.", "test")

    def to_recording_columns(self) -> RecordingColumns:
        return RecordingColumns(**{field.name: getattr(self, field.name) for field in fields(RecordingColumns)})


class BackboneConfig(ConfigModel):
    """The layer sizes and dropout rates of the backbone."""

    sensor_filters: _Widths = define_key((16, 16, 16), doc="Filters of each sensor's convolutions", source="our choice")
    merge_filters: _Widths = define_key((32, 32, 32), doc="Filters of the merge convolutions", source="our choice")
    merge_kernels: tuple[Annotated[StrictInt, Field(ge=1, le=16)], ...] | None = define_key(
        None, doc="The kernel size in frequencies of each merge convolution, if not 3"
    )
    keep_sensor_axis: StrictFlag = define_key(
        False, doc="Keep one row per sensor through the merge layers, as the authors' code does", source="our choice"
    )
    gru_units: _Widths = define_key((48, 48), doc="Units of each GRU layer", source="our choice")
    dense_units: _OptionalWidths = define_key((), doc="Units of each hidden layer in the head", source="DeepSense")
    filter_dropout: FractionBelowOne = define_key(0.0, doc="The dropout rate of whole filters", source="our choice")
    gru_dropout: FractionBelowOne = define_key(0.1, doc="The dropout rate of GRU outputs", source="our choice")

    def check_consistency(self) -> None:
        if self.merge_kernels is not None and len(self.merge_kernels) != len(self.merge_filters):
            reason = f"must have {len(self.merge_filters)} entries like merge_filters, not {len(self.merge_kernels)}."
            raise InputError(reason, "merge_kernels")

    def build_architecture(self, preprocessing: SensingPreprocessing, outputs_per_target: int) -> DeepSenseArchitecture:
        point_count = preprocessing.point_count
        if point_count < (min_point_count := (SENSOR_KERNEL_SIZE - 1) * len(self.sensor_filters) + 1):
            reason = f"requires data.points >= {min_point_count}, not {point_count}. Remove layers, or increase points."
            raise InputError(reason, "options.network.sensor_filters")
        return DeepSenseArchitecture(
            axis_counts=preprocessing.axis_counts,
            point_count=point_count,
            sensor_filters=(self.sensor_filters,) * len(preprocessing.axis_counts),
            merge_filters=self.merge_filters,
            merge_kernels=self.merge_kernels or (3,) * len(self.merge_filters),
            keep_sensor_axis=self.keep_sensor_axis,
            gru_units=self.gru_units,
            dense_units=self.dense_units,
            output_count=outputs_per_target * preprocessing.output_count,
            per_interval=bool(preprocessing.targets),
        )


class AugmentationConfig(ConfigModel):
    """Standard deviations of random transformations. All preserve labels; only `noise` preserves regression targets."""

    noise_std: FractionBelowOne = define_key(
        0.0, "noise", doc="Additive noise, relative to the standard deviation of each axis", source="our choice"
    )
    rotation_std_rad: Annotated[units.AngleSpread, Field(le=10)] = define_key(
        0.0, "rotation", doc="Rotation about each axis, of all three-axis sensors together", source="our choice"
    )
    gain_std: FractionBelowOne = define_key(0.0, "gain", doc="Relative change of axis amplitudes", source="our choice")
    speed_std: FractionBelowOne = define_key(0.0, "tempo", doc="Relative change of speed", source="our choice")

    def to_augmentation(self) -> Augmentation:
        return Augmentation(self.noise_std, self.rotation_std_rad, self.gain_std, self.speed_std)


class SensingTrainerConfig(ConfigModel):
    """The shared options. A trainer adds its specific keys in a subclass."""

    data: SensingDataConfig = Field(default_factory=SensingDataConfig)
    network: BackboneConfig = Field(default_factory=BackboneConfig)
    augment: AugmentationConfig = Field(default_factory=AugmentationConfig)
    batch_size: Annotated[StrictInt, Field(ge=2, le=1024)] = define_key(32, doc="Windows per step", source="our choice")
    learning_rate: PositiveFraction = define_key(0.005, doc="The peak learning rate of AdamW", source="our choice")
    schedule: Annotated[Literal["one_cycle", "constant"], CASE_INSENSITIVE] = define_key(
        "one_cycle", doc="`one_cycle` is a warm-up over 10% of the steps, then cosine decay", source="our choice"
    )
    betas: tuple[FractionBelowOne, FractionBelowOne] = define_key(
        (0.9, 0.99), doc="The decay rates of the two moments of AdamW", source="our choice"
    )
    weight_decay: FractionBelowOne = define_key(0.05, doc="The weight decay of AdamW", source="our choice")
