"""Runs of a scenario as episodes, which advance by one control interval at a time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from uavsim.arrays import Floats
from uavsim.engine.control.actions import ACTION_REQUIREMENTS
from uavsim.engine.control.loop import ControlLoop
from uavsim.engine.simulation import Simulation
from uavsim.envs.steps import Sample, Step
from uavsim.errors import InputError
from uavsim.problems import ACTION_NAMES, Action, Observation
from uavsim.problems.control.action import parse_action_names
from uavsim.results import RunResult
from uavsim.scenario import TIME_EPSILON_S, ScenarioSource, load_scenario
from uavsim.scenario.document_kind import require_document_kind
from uavsim.scenario.missions import prepare_mission

_DEFAULT_ACTIONS = ("velocity_mps", "offload")
_DRAWN_SEED_RANGE = (2**20, 2**31)  # lower seeds stay unseen, for evaluation


class EpisodeRunner:
    """Runs `scenario` once for each `reset`. The caller sets `actions`, and the scenario's controller the others.

    The default `actions` are those of `velocity_mps` and `offload` that apply. A new runner is at the start of the run
    with the scenario's own seed.
    """

    def __init__(
        self,
        scenario: ScenarioSource,
        overrides: Mapping[str, Any] | None = None,
        actions: Sequence[str] | str | None = None,
    ) -> None:
        require_document_kind(scenario, "scenario")
        self.scenario = load_scenario(scenario, overrides)
        if self.scenario.control is None:
            self.scenario = load_scenario(scenario, {**(overrides or {}), "control": {}})
        self._rng = np.random.default_rng()
        self._ended_simulation: Simulation | None = None
        self.samples_energy = True  # False saves time, but invalidates `Step.energy_j`
        self.actions: tuple[str, ...] = ACTION_NAMES
        self._start_run(self.scenario.seed)
        self.scenario = self.simulation.scenario  # it has the profiles of imported models
        self.actions = _select_actions(actions, self.observation.limits.actions)
        self._expected_count = float(self.observation.model.workload.rate_per_s.sum() * self.observation.interval_s)
        self._start_run(self.scenario.seed)

    @property
    def observation(self) -> Observation:
        """The global observation of the current step."""
        return self._sample.observation

    @property
    def is_truncated(self) -> bool:
        """Whether the run has ended because its `duration` has passed, and not because its mission was complete."""
        return self.has_ended and self.observation.time_s >= self.scenario.duration_s - TIME_EPSILON_S

    def reset(self, seed: int | None = None) -> Observation:
        """Start the run with `seed`. Without one, draw it from a sequence that the last given `seed` determines."""
        if seed is None:
            seed = int(self._rng.integers(*_DRAWN_SEED_RANGE))
        elif isinstance(seed, int | np.integer) and seed >= 0:
            self._rng = np.random.default_rng(seed)
        else:
            raise InputError(f"must be an integer of at least 0, not {seed!r}.", "seed")
        self._start_run(int(seed))
        return self.observation

    def step(self, action: Action | None = None) -> Step:
        """Apply `action`, which has the form that a controller returns, and simulate up to the next control step."""
        self.check_running()
        if action is not None:
            self.check_action_names(action)
            self.control.set_action(action)
        start = self._sample
        self._advance()
        return Step(start, self._sample, self.simulation, self._expected_count or 1.0)

    def check_running(self) -> None:
        if self.has_ended:
            raise RuntimeError(f"the episode ended at {self.observation.time_s:g} s. Call reset() before step()")

    def check_action_names(self, action: Action) -> None:
        for name in action:
            if name not in self.actions:
                raise InputError(f"has {name!r}, but this environment has actions={list(self.actions)}.", "action")

    def build_totals(self) -> dict[str, float]:
        """Return the totals of the run so far, including any warm-up. This builds no table."""
        tasks = self._sample.tasks
        names = ("arrived_count", "delivered_count", "on_time_count", "latency_sum_s")
        totals = {name: float(getattr(tasks, name).sum()) for name in names}
        return totals | {"energy_j": float(self._read_energy_j().sum())}

    def get_result(self) -> RunResult:
        """Return what `uavsim.run` returns, for the latest episode that has ended."""
        if self._ended_simulation is None:
            raise RuntimeError("no episode has ended yet, so there is no result")
        return self._ended_simulation.finish()

    def _start_run(self, seed: int) -> None:
        mission = prepare_mission(self.scenario.model_copy(update={"seed": seed}))
        self.simulation = Simulation(mission, external_actions=self.actions)
        assert self.simulation.control
        self.control: ControlLoop = self.simulation.control
        self._advance()

    def _advance(self) -> None:
        observation, observer = self.simulation.advance_to_control(), self.control.observer
        self.has_ended = observation is None
        if observation is None:
            observation, self._ended_simulation = observer.build_observation(), self.simulation
        energy_j = self._read_energy_j() if self.samples_energy else self._sample.energy_j
        self._sample: Sample = Sample(observation, observer.task_state, energy_j)

    def _read_energy_j(self) -> Floats:
        return self.simulation.recorder.energy_recorder.read_energy_j()


def _select_actions(names: Sequence[str] | str | None, applicable_names: tuple[str, ...]) -> tuple[str, ...]:
    """Return `names` in the order of ACTION_NAMES, or raise InputError."""
    if names is None:
        names = [name for name in _DEFAULT_ACTIONS if name in applicable_names]
    if not (names := parse_action_names(names, "actions")):
        hint = f'List some of {list(applicable_names)}, or set mobility.model = "controlled" to steer the UAVs.'
        raise InputError(f"is empty for this scenario. {hint}", "actions")
    for name in names:
        if name not in applicable_names:
            raise InputError(f"{name} requires {ACTION_REQUIREMENTS[name]}. Set that in `overrides`.", "actions")
    return names
