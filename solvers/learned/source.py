"""The samplers that environments and trainers require. `uavsim.training.Problems` and `Runs` implement them."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from uavsim.problems import Controller, Floats, ModelProfile, PlacementProblem


class ProblemSource(Protocol):
    """A sampler of placement problems. The attributes cover all problems that it can return."""

    host_counts: set[int]
    models: list[ModelProfile]
    max_request_count: int
    grids: set[tuple[float, float, int, int]]  # each area's width and depth in metres, column count and row count

    def sample_problem(self, rng: np.random.Generator) -> PlacementProblem: ...


class RunSource(Protocol):
    """A sampler of scenarios, and their simulator."""

    @property
    def host_counts(self) -> set[int]: ...

    @property
    def models(self) -> list[ModelProfile]: ...

    @property
    def scenarios(self) -> Sequence[Any]: ...

    def sample_scenario(self, rng: np.random.Generator) -> Any: ...

    def start_simulation(self, scenario: Any, controller: str | Controller) -> Any:
        """Return the `uavsim.Simulation` of `scenario`, at time 0."""

    def simulate_requests(self, scenario: Any, solver: Callable[..., Any]) -> tuple[Floats, Floats, Floats]:
        """Return by request its arrival time, relative deadline and latency (NaN if undelivered)."""


class RepeatingProblemSource:
    """Returns each problem of `source` `repeat_count` times, because sampling takes as long as an episode."""

    def __init__(self, source: ProblemSource, repeat_count: int) -> None:
        self.host_counts, self.models = source.host_counts, source.models
        self.max_request_count, self.grids = source.max_request_count, source.grids
        self._source, self._repeat_count = source, repeat_count
        self.cached_problems: list[PlacementProblem] = []

    def sample_problem(self, rng: np.random.Generator) -> PlacementProblem:
        if not self.cached_problems:
            self.cached_problems = [self._source.sample_problem(rng)] * self._repeat_count
        return self.cached_problems.pop()
