"""The keys that describe a computer, which `uavs`, `ground` and `users` share."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field, field_validator

from uavsim.errors import InputError
from uavsim.scenario import units
from uavsim.scenario.compute import ComputeConfig
from uavsim.scenario.config_model import ConfigModel, FileReference, PositiveCount, define_key
from uavsim.scenario.devices import DeviceReference, ModelTime

MAX_CORE_COUNT = MAX_BATCH_SIZE = 4096
NOMINAL_MACS_PER_S = 1e9  # the speed of a host that has only measured times: one MAC per nanosecond
DEFAULT_CAPACITANCE = 1e-28
LANGUAGE_MODEL_KEYS = ("memory_bandwidth", "block_overhead")
_INFERENCE_KEYS = ("layer_times", "model_times", "cores", "batching", "load_rate")


class BatchingConfig(ConfigModel):
    """A core runs b equal queued segments together, in 1 + `marginal_cost` × (b − 1) times the time of one."""

    max_size: Annotated[PositiveCount, Field(le=MAX_BATCH_SIZE)] = define_key(doc="The maximum segments in a batch")
    marginal_cost: Annotated[float, Field(strict=True, ge=0, le=1)] = define_key(
        doc="The time that each further segment adds, as a fraction of the time of one"
    )


class HostConfig(ComputeConfig):
    sustained_speed_hint: ClassVar[str] = (
        "Name a board with `device`, give published times as `model_times`, measure `layer_times` with "
        "`uavsim profile --measure`, or state the sustained fraction, as in compute_efficiency = 0.05."
    )

    device: DeviceReference | None = define_key(
        None, doc="A [board](../how-to/hardware.md#devices), with its memory, power and published times"
    )
    rated_memory_bytes: units.Bytes | None = define_key(
        None, "memory", doc="Memory for networks. A host requires it, unless it has a `device`"
    )
    rated_macs_per_s: units.MacRate | None = define_key(
        None, "compute", doc="Processor speed. A host requires it, a `frequency`, a `device` or times for every model"
    )
    compute_efficiency: Annotated[float, Field(strict=True, ge=1e-6, le=1)] | None = define_key(
        None, doc="The fraction of `compute` that networks sustain. Required for a data sheet's TOPS. Default: 1"
    )
    frequency_hz: units.Frequency | None = define_key(
        None, "frequency", doc="Clock frequency of each core. Without `compute`, a core does one MAC per cycle"
    )
    core_count: Annotated[PositiveCount, Field(le=MAX_CORE_COUNT)] = define_key(
        1, "cores", doc="The cores share `compute` equally, and each runs one computation", source="our choice"
    )
    batching: BatchingConfig | None = None
    load_rate_bps: units.DataRate = define_key(
        1.6e9, "load_rate", doc="The rate at which weights load from storage", source="our choice"
    )
    layer_times: FileReference | None = define_key(
        None, doc="A CSV file of measured times by model and layer, which replace MACs / `compute`"
    )
    model_times_s: Annotated[dict[str, ModelTime], Field(min_length=1)] | None = define_key(
        None, "model_times", doc='Whole-model times on one core, as in { resnet50 = "4 ms" }, spread by layers\' MACs'
    )

    @field_validator("batching", mode="before")
    @classmethod
    def _parse_batching(cls, value: object) -> object:
        if isinstance(value, dict | BatchingConfig):
            return value
        if str(value).lower() != "none":
            raise InputError(
                f'must be a table, as in {{ max_size = 8, marginal_cost = 0.3 }}, or "none", not {value!r:.60}.'
            )
        return None

    @property
    def has_measured_times(self) -> bool:
        return any(value is not None for value in (self.layer_times, self.model_times_s, self.device))

    @property
    def installed_memory_bytes(self) -> int | None:
        return self.device.memory_bytes if self.device and self.rated_memory_bytes is None else self.rated_memory_bytes

    @property
    def sustained_macs_per_s(self) -> float | None:
        """The speed of all cores together, for models without measured times. None if such models cannot run."""
        if self.rated_macs_per_s is not None:
            return self.rated_macs_per_s * (self.compute_efficiency or 1)
        if self.device:
            return self.device.macs_per_s
        return self.frequency_hz and self.frequency_hz * self.core_count

    @property
    def is_host(self) -> bool:
        return self.sustained_macs_per_s is not None or self.has_measured_times

    @property
    def cycles_per_s(self) -> float:
        """The speed of one core for generic tasks: its `frequency`, or else one cycle per MAC."""
        return self.frequency_hz or (self.sustained_macs_per_s or NOMINAL_MACS_PER_S) / self.core_count

    def get_ignored_keys(self) -> Mapping[str, str]:
        return {"compute_efficiency": "no `compute`"} if self.rated_macs_per_s is None else {}

    def check_compute_keys(self, required_by: str, *, needs_memory: bool) -> None:
        if needs_memory and self.device is None:
            self.require_keys("memory", required_by=f"{required_by} and has no `device`")
        if not self.is_host:
            self.require_keys("compute", required_by=f"{required_by} and has no `device` or measured times")

    def check_mission_keys(self, mission: str, used_keys: Collection[str], *, is_relay: bool) -> None:
        """Reject the keys of inference that are not in `used_keys` and, if the host only relays, its `device`.

        Default values are accepted, because every stored scenario contains them.
        """
        for key in (*_INFERENCE_KEYS, *(("device", "frequency") if is_relay else ())):
            field_name = self.get_field_names_by_key()[key]
            if key not in used_keys and getattr(self, field_name) != type(self).model_fields[field_name].default:
                hint = "Set `compute` instead." if key.endswith("_times") and not is_relay else "Remove it."
                raise InputError(f"has no effect with a [{mission}] table. {hint}", key)


class LanguageModelHostConfig(HostConfig):
    """A host that can run a language model: a UAV or the ground station."""

    rated_memory_bandwidth_bps: units.DataRate | None = define_key(
        None, "memory_bandwidth", doc='`[llm]`: the sustained rate of memory, as in "4 GB/s". Default: the `device`\'s'
    )
    block_overhead_s: units.Time | None = define_key(
        None, "block_overhead", doc="`[llm]`: the time that each transformer block adds to a step. Default: 0"
    )

    @property
    def memory_bandwidth_bps(self) -> float | None:
        return self.rated_memory_bandwidth_bps or (self.device.memory_bandwidth_bps if self.device else None)


class MeteredHostConfig(HostConfig):
    """A host whose energy is counted."""

    if TYPE_CHECKING:
        rated_compute_w: float  # the key `compute_power`, which each subclass defines with its own default
    capacitance: Annotated[float, Field(strict=True, ge=0, le=1e-12)] | None = define_key(
        None, doc="κ: at `frequency` f, a cycle consumes κ f² joules. Default: 1e-28 (Mao, Zhang and Letaief 2016)"
    )

    @property
    def macs_per_s(self) -> float:
        return self.sustained_macs_per_s or NOMINAL_MACS_PER_S

    @property
    def compute_w(self) -> float:
        """The power with all cores busy at `cycles_per_s`. It scales with the cube of the frequency."""
        if self.is_key_set("compute_power"):
            return self.rated_compute_w
        if self.frequency_hz and (self.capacitance is not None or not self.device):
            capacitance = DEFAULT_CAPACITANCE if self.capacitance is None else self.capacitance
            return capacitance * self.frequency_hz**3 * self.core_count
        return self.device.compute_w if self.device else self.rated_compute_w

    def get_ignored_keys(self) -> Mapping[str, str]:
        ignored_keys = dict(super().get_ignored_keys())
        if self.frequency_hz is None:
            ignored_keys["capacitance"] = "no `frequency`"
        if self.is_key_set("compute_power"):
            ignored_keys["capacitance"] = "`compute_power`"
        return ignored_keys
