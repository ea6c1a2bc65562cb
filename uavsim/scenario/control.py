"""The scenario's `control` table."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from uavsim.errors import InputError
from uavsim.scenario import limits, units
from uavsim.scenario.base import BaseScenario
from uavsim.scenario.config_model import CASE_INSENSITIVE, ConfigModel, define_key
from uavsim.scenario.mobility import MobilityConfig
from uavsim.scenario.solver_reference import SolverReference

CONTROLLER_KEY = "control.controller"
_ACCELERATION = units.Dimension("an acceleration", "5 m/s2", {"m/s2": 1, "m/s^2": 1, "m/s²": 1, "g": 9.80665})
_FLIGHT_LIMIT_KEYS = ("max_speed", "max_acceleration", "min_separation")


class ControlConfig(ConfigModel):
    """The controller that steers the UAVs and sets powers, frequencies, bandwidth and offloading during the run."""

    controller: SolverReference = define_key(
        "hover", doc='A controller from `uavsim solvers`, or "my_controller.py:name"', source="our choice"
    )
    options: dict[str, Any] = define_key({}, doc="The controller's options")
    interval_s: units.Duration = define_key(1.0, "interval", doc="Time between its calls", source="our choice")
    max_speed_mps: units.Speed = define_key(20.0, "max_speed", doc="Of each UAV, in 3D", source="our choice")
    max_acceleration_mps2: Annotated[float, BeforeValidator(_ACCELERATION.parse_positive)] | None = define_key(
        None, "max_acceleration", doc="Of each UAV, in 3D. Default: velocities change at once"
    )
    min_separation_m: Annotated[float, BeforeValidator(units.LENGTH.parse_non_negative)] = define_key(
        0.0, "min_separation", doc="No UAV flies closer than this to another", source="our choice"
    )
    offloading: Annotated[Literal["solver", "balanced"], CASE_INSENSITIVE] = define_key(
        "solver",
        doc="What places the requests of a source without an `offload` action: `placement.solver`, or a rule that "
        "selects a host and a fraction every interval",
        source="our choice",
    )
    observation: Annotated[Literal["global", "local"], CASE_INSENSITIVE] = define_key(
        "global", doc="`local`: each UAV runs the controller on what it has heard in beacons", source="our choice"
    )
    beacon_size_bytes: Annotated[units.Bytes, Field(ge=1, le=1472)] = define_key(
        100, "beacon_size", doc="`local`: the size of each node's beacon", source="our choice"
    )
    beacon_rate_bps: units.DataRate | None = define_key(
        None, "beacon_rate", doc="`local`: the data rate of beacons. Default: the radio's slowest"
    )
    beacon_interval_s: units.Duration | None = define_key(
        None, "beacon_interval", doc="`local`: time between a node's beacons. Default: `interval`"
    )

    def get_ignored_keys(self) -> Mapping[str, str]:
        beacon_keys = () if self.observation == "local" else ("beacon_size", "beacon_rate", "beacon_interval")
        return dict.fromkeys(beacon_keys, 'observation = "global"')

    def check_consistency(self) -> None:
        limits.check_min_interval(self.interval_s, "interval")
        limits.check_min_interval(self.beacon_interval_s or self.interval_s, "beacon_interval")
        limits.check_limit(limits.MAX_SPEED_MPS, self.max_speed_mps, "m/s", "max_speed", "Decrease it.")

    def find_unused_keys(self, mobility: MobilityConfig) -> dict[str, str]:
        """Return the dotted keys that `mobility` disables, in the format of `get_ignored_keys`."""
        unused_keys = () if str(mobility.model) == "controlled" else _FLIGHT_LIMIT_KEYS
        return {f"control.{key}": f'mobility.model = "{mobility.model}"' for key in unused_keys}

    def check_against_scenario(self, scenario: BaseScenario, mobility: MobilityConfig) -> None:
        for key, interval_s in (("interval", self.interval_s), ("beacon_interval", self.beacon_interval_s)):
            interval_count = scenario.horizon_s / (interval_s or self.interval_s)
            limits.check_limit(limits.MAX_EPOCH_COUNT, interval_count, "steps", f"control.{key}", limits.INTERVAL_HINT)
        is_step_set = mobility.model == "controlled" and mobility.is_key_set("step")
        if is_step_set and not limits.is_whole_multiple(self.interval_s, mobility.step_s):
            reason = f"must be a whole fraction of control.interval = {self.interval_s:g} s"
            raise InputError(f"{reason}, not {mobility.step_s:g} s.", "mobility.step")
