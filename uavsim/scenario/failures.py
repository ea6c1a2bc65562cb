"""The scenario's `failures` table."""

from collections.abc import Mapping
from typing import Annotated, Literal

from uavsim.errors import InputError
from uavsim.scenario import limits, units
from uavsim.scenario.base import BaseScenario
from uavsim.scenario.config_model import CASE_INSENSITIVE, ConfigModel, Count, define_key


class FailureEventConfig(ConfigModel):
    """One scripted outage."""

    uav: Count = define_key(doc="The UAV's index")
    at_s: units.Time = define_key(name="at", doc="Time of the failure")
    until_s: units.Time | None = define_key(None, "until", doc="Time of the repair. Default: never")

    def check_consistency(self) -> None:
        if self.until_s is not None and self.until_s <= self.at_s:
            raise InputError(f"must be later than at = {self.at_s:g} s, not {self.until_s:g} s.", "until")


class FailuresConfig(ConfigModel):
    """The failure times of UAVs, and the recovery policy for their requests."""

    events: tuple[FailureEventConfig, ...] = define_key((), doc="Scripted outages")
    mean_time_between_s: units.Duration | None = define_key(
        None, "mean_time_between", doc="Each UAV's mean uptime before a random failure (exponential)"
    )
    mean_repair_s: units.Duration | None = define_key(
        None, "mean_repair", doc="Mean duration of a random outage (exponential). Default: failures are permanent"
    )
    count: Count | None = define_key(
        None, doc="Number of randomly selected UAVs that fail permanently. Sources of `requests` are exempt"
    )
    at_s: units.Time = define_key(0.0, "at", doc="Time at which the `count` UAVs fail", source="DRL-RLD")
    detection_s: units.Time = define_key(0.5, "detection", doc="Failure detection delay", source="our choice")
    recovery: Annotated[Literal["replace", "none"], CASE_INSENSITIVE] = define_key(
        "replace", doc="Whether an interrupted request is placed again", source="DRL-RLD"
    )

    def get_ignored_keys(self) -> Mapping[str, str]:
        ignored_keys = {}
        if self.mean_time_between_s is None:
            ignored_keys["mean_repair"] = "no mean_time_between"
        if self.count is None:
            ignored_keys["at"] = "no count"
        return ignored_keys

    def check_limits(self, scenario: BaseScenario) -> None:
        if self.mean_time_between_s and self.mean_repair_s:
            outage_count = scenario.num_uavs * scenario.horizon_s / (self.mean_time_between_s + self.mean_repair_s)
            key = "failures.mean_time_between"
            limits.check_limit(limits.MAX_FAILURE_COUNT, outage_count, "failures", key, "Increase it.")

    def check_against_scenario(self, scenario: BaseScenario) -> None:
        for index, event in enumerate(self.events):
            scenario.check_uav_index(event.uav, f"failures.events.{index}.uav")
