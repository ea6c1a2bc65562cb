"""The scenario's `staged` table."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from pydantic import Field

from uavsim.errors import InputError
from uavsim.scenario import TIME_EPSILON_S, units
from uavsim.scenario.config_model import SCALAR_AS_PAIR, Count, FileReference, PositiveNumber, define_key
from uavsim.scenario.schema import MissionConfig, Scenario
from uavsim.scenario.solver_reference import SolverReference

_ARRIVAL_KEYS = ("times", "rate", "load")


class StagedMissionConfig(MissionConfig):
    """Each UAV classifies its own samples with a staged network, and a scheduler selects the next stage to run."""

    solver_key: ClassVar[str] = "scheduler"
    exits: FileReference = define_key(
        doc="A CSV file of each sample's confidence and correctness at each exit: the exits.csv of a training"
    )
    stages: FileReference = define_key(
        doc="A JSON file of layer costs, with one layer for each stage: the stages.json of a training"
    )
    load: Annotated[PositiveNumber, Field(ge=1e-9, le=1e6)] | None = define_key(
        None, doc="The Poisson arrival rate, as a multiple of each UAV's throughput with all stages"
    )
    rate_per_s: units.EventRate | None = define_key(None, "rate", doc="Instead of `load`: the mean rate at each UAV")
    times_s: tuple[units.Time, ...] | None = define_key(
        None, "times", doc="Instead of `load`: the arrival times at each UAV"
    )
    deadline_s: Annotated[tuple[units.Duration, units.Duration], SCALAR_AS_PAIR] = define_key(
        name="deadline", doc="Time limit for a prediction to reach the ground station, or a uniform range [min, max]"
    )
    sources: Annotated[tuple[Count, ...], Field(min_length=1)] | None = define_key(
        None, doc="The UAVs at which tasks arrive; the others only relay. Default: all"
    )
    scheduler: SolverReference = define_key(
        "confidence",
        doc='`confidence`, `fcfs`, `round_robin`, `edf`, `shallowest`, or "my_scheduler.py:name"',
        source="Abdelzaher and Yao",
    )
    options: dict[str, Any] = define_key({}, doc="The scheduler's options")

    @property
    def arrival_key(self) -> str | None:
        """The first of `times`, `rate` and `load` that is set."""
        return next((name for name in _ARRIVAL_KEYS if self.is_key_set(name)), None)

    def list_arrival_times_s(self, duration_s: float) -> list[float]:
        """Return the sorted `times` that precede `duration_s`."""
        return sorted(time_s for time_s in self.times_s or () if time_s < duration_s - TIME_EPSILON_S)

    def get_ignored_keys(self) -> Mapping[str, str]:
        return {name: f"`{self.arrival_key}`" for name in _ARRIVAL_KEYS if name != self.arrival_key}

    def get_unused_keys(self) -> tuple[str, ...]:
        return ("sensors", "epoch")

    def check_consistency(self) -> None:
        if self.arrival_key is None:
            raise InputError("is missing. Add it, as in load = 1.5, or set `rate` or `times`.", "load")
        if self.deadline_s[0] > self.deadline_s[1]:
            raise InputError(f"must be [minimum, maximum], not {list(self.deadline_s)}. Swap the values.", "deadline")
        if self.sources and len(set(self.sources)) < len(self.sources):
            raise InputError(f"has a duplicate UAV in {list(self.sources)}. Remove it.", "sources")

    def check_against_scenario(self, scenario: Scenario) -> None:
        for index, uav in enumerate(self.sources or ()):
            scenario.check_uav_index(uav, f"staged.sources.{index}")
        if scenario.ground.is_host:
            raise InputError("has no effect, as each UAV runs its own stages. Remove it.", "ground.compute")
