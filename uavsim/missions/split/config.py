"""The scenario's `split` table."""

from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field

from uavsim.errors import InputError
from uavsim.io.input_files import is_code_reference
from uavsim.scenario import limits, units
from uavsim.scenario.config_model import FileReference, PositiveCount, Probability, define_key
from uavsim.scenario.schema import MissionConfig, Scenario
from uavsim.scenario.solver_reference import SolverReference

MAX_READING_COUNT = 5_000_000

_RATIO = units.Dimension("a ratio", "10 dB", {"dB": 1})
Decibels = Annotated[float, BeforeValidator(_RATIO.parse_quantity), Field(ge=-100, le=100)]


def _normalise_policy_name(value: Any) -> Any:
    if not isinstance(value, str) or is_code_reference(value):
        return value
    return value.lower().replace("-", "_").replace(" ", "_")


class SplitMissionConfig(MissionConfig):
    """Each sensor forecasts its series with its early exit, or sends a code to the server at the ground station."""

    solver_key: ClassVar[str] = "policy"
    model: FileReference = define_key(doc="The `model.safetensors` of a `comsplit` training")
    file: FileReference | None = define_key(None, doc="The sensors' series. Default: the model's training series")
    policy: Annotated[SolverReference, BeforeValidator(_normalise_policy_name)] = define_key(
        "adaptive", doc='`adaptive`, `always_send`, `always_exit`, or "my_file.py:name"', source="COMSPLIT"
    )
    options: dict[str, Any] = define_key({}, doc="The policy's options")
    period_s: units.Duration = define_key(1.0, "period", doc="Time between a sensor's readings", source="our choice")
    timeout_s: units.Duration = define_key(
        0.5, "timeout", doc="Time after a reading until the server stops waiting for codes", source="our choice"
    )
    symbol_bits: Annotated[PositiveCount, Field(le=10**9)] = define_key(
        32, doc="Bits transmitted per symbol", source="our choice"
    )
    outage_snr_db: Decibels = define_key(
        0.0, "outage_snr", doc="A hop erases the symbols that fade below this SNR", source="our choice"
    )
    erasure: Probability = define_key(
        0.0, doc="The probability that a hop erases a symbol at any SNR, as by interference", source="our choice"
    )

    def get_unused_keys(self) -> tuple[str, ...]:
        host_keys = ("uavs.memory", "uavs.compute", "uavs.layer_times", "uavs.compute_power")  # UAVs only relay
        return ("epoch", *host_keys, "failures.detection", "failures.recovery")  # there are no retransmissions

    def check_against_scenario(self, scenario: Scenario) -> None:
        if not scenario.sensors:
            raise InputError("is missing, but [split] requires it. Add [[sensors]] with a position.", "sensors")
        if scenario.ground.layer_times:
            raise InputError("has no effect with a [split] table. Set `compute` instead.", "ground.layer_times")
        if not scenario.ground.is_host:
            raise InputError('is missing, but [split] requires a server. Set it, e.g. "10 GMAC/s".', "ground.compute")
        if scenario.radio.medium == "sinr":
            reason = 'is "sinr", but the channel of [split] has no interference. Use "ofdma" or "half_duplex".'
            raise InputError(reason, "radio.medium")
        if self.outage_snr_db and not scenario.radio.has_link_budget:
            reason = f'has no effect with radio.model = "{scenario.radio.model}", which has no SNR. Remove it.'
            raise InputError(reason, "split.outage_snr")
        if self.period_s < 1e-6:
            raise InputError(f'must be at least "1 us", not {self.period_s:g} s.', "split.period")
        reading_count = len(scenario.sensors) * scenario.duration_s / self.period_s
        limits.check_limit(
            MAX_READING_COUNT, reading_count, "readings", "split.period", "Increase it, or decrease `duration`."
        )
