"""A scenario's mission running on the engine."""

import math
from collections.abc import Callable, Collection, Generator, Mapping
from functools import partial
from typing import Any, Protocol, runtime_checkable

from simpy.events import ProcessGenerator

from uavsim.engine.engine import Engine
from uavsim.engine.recorder import SwarmRecorder
from uavsim.errors import ControllerError, InputError, add_error_context, reject_system_exit
from uavsim.problems import Observation
from uavsim.problems.control.action import parse_action_names
from uavsim.problems.registry import SolverSpec
from uavsim.results import ResultTable, RunResult
from uavsim.scenario import Scenario, ScenarioSource, load_scenario
from uavsim.scenario.document_kind import require_document_kind
from uavsim.scenario.missions import prepare_mission
from uavsim.world import World
lazy from uavsim.engine.control.loop import ControlLoop
lazy from uavsim.engine.control.task_port import TaskPort

_PROGRESS_STEP_COUNT = 100


@runtime_checkable
class PreparedMission(Protocol):
    """The part of `uavsim.Mission` that a simulation uses."""

    scenario: Scenario
    controller_spec: SolverSpec | None

    @property
    def world(self) -> World: ...

    @property
    def solver_name(self) -> str: ...

    def run(self, simulation: Simulation) -> ProcessGenerator: ...

    def build_result(self, summary: dict[str, Any], tables: dict[str, ResultTable]) -> RunResult: ...


class Simulation(Engine):
    """A run of `scenario` that can be paused, and to which SimPy processes can be added through `env`.

    The arguments are those of `uavsim.run`. The run ends when the mission's process returns, and at the latest after
    `duration` plus `drain`. Jobs that have not ended by then are cancelled. `external_actions` names the actions that
    the caller passes to `control.set_action`, in place of the controller.
    """

    def __init__(
        self,
        scenario: ScenarioSource | PreparedMission,
        *,
        solver: str | Callable[..., Any] | None = None,
        controller: str | Callable[..., Any] | None = None,
        seed: int | None = None,
        overrides: Mapping[str, Any] | None = None,
        external_actions: Collection[str] = (),
    ) -> None:
        if not isinstance(scenario, PreparedMission):
            require_document_kind(scenario, "scenario")
            scenario = prepare_mission(
                load_scenario(scenario, overrides, solver=solver, controller=controller, seed=seed)
            )
        self.mission: PreparedMission = scenario
        self.scenario = self.mission.scenario
        super().__init__(self.mission.world, self.scenario.horizon_s)
        self.recorder = SwarmRecorder(self)
        self.task_port: TaskPort | None = None  # set by a mission that has requests to offload
        self.control: ControlLoop | None = None
        external_actions = parse_action_names(external_actions, "external_actions")
        if spec := self.mission.controller_spec:
            energy = self.recorder.energy_recorder
            self.control = ControlLoop(self, spec, energy, lambda: self.task_port, external_actions)
        self._on_progress: Callable[[float], None] | None = None
        self._progress = 0.0
        self._result: RunResult | None = None
        generator = self.mission.run(self)
        if not isinstance(generator, Generator):
            raise TypeError(f"{type(self.mission).__name__}.run must be a generator that yields SimPy events")
        self.scheduler.start_process(generator).callbacks.append(lambda _: self.scheduler.stop())
        self.on_end.append(generator.close)

    def advance(self, until_s: float) -> None:
        """Simulate up to and including the events at `until_s`, or to the end of the run if that is earlier."""
        if not (until_s >= self.env.now or math.isclose(until_s, self.env.now, abs_tol=1e-8)):
            raise ValueError(f"until_s must be at least the current time of {self.env.now:g} s, not {until_s}")
        self._run_scheduler(partial(self.scheduler.run_until, until_s))

    def advance_to_control(self) -> Observation | None:
        """Simulate up to the next control step, and return its global observation, or None if the run has ended.

        The controller is called, and `control.set_action` takes effect, when the simulation continues.
        """
        if self.control is None:
            raise InputError(
                "is missing, so the run has no control steps. Add it.", "control", self.scenario.source_name
            )
        self._run_scheduler(self.scheduler.run_to_breakpoint)
        return self.control.observation

    def finish(self, progress: Callable[[float], None] | None = None) -> RunResult:
        """Simulate to the end and return the result. `progress` is called with the completed fraction."""
        if self._result is None:
            self._on_progress = progress
            for step in range(1, _PROGRESS_STEP_COUNT + 1) if progress else ():
                self.advance(max(self.env.now, self.scenario.duration_s * step / _PROGRESS_STEP_COUNT))
                self.report_progress(step / _PROGRESS_STEP_COUNT)
            self.advance(math.inf)
            self._result = self.mission.build_result(*self._build_shared_results())
        return self._result

    def report_progress(self, fraction: float) -> None:
        """Pass `fraction` to the callback of `finish`. Missions call this if progress is not linear in time."""
        if self._on_progress and fraction > self._progress:
            self._progress = fraction
            self._on_progress(fraction)

    def _run_scheduler(self, run: Callable[[], None]) -> None:
        try:
            run()
        except InputError, SystemExit:  # entering these contexts at every control step would be slow
            with add_error_context(file=self.scenario.source_name), reject_system_exit():
                raise
        if self.control and (error := self.control.error):
            error.result = error.result or self._build_incomplete_result(error)
            raise error

    def _build_shared_results(self) -> tuple[dict[str, Any], dict[str, ResultTable]]:
        summary, tables = self.recorder.build_summary(self.mission.solver_name), self.recorder.build_tables()
        if self.control:
            summary |= self.control.build_summary()
            tables["control"] = self.control.build_table()
        return summary, tables

    def _build_incomplete_result(self, error: ControllerError) -> RunResult:
        summary, tables = self._build_shared_results()
        try:
            result = self.mission.build_result(summary, tables)
        except Exception as mission_error:  # noqa: BLE001 (a plug-in need not support this, and must not hide `error`)
            error.add_note(f"The mission's own tables are missing, because it raised {mission_error!r}.")
            result = RunResult(self.scenario, summary, tables)
        return result.mark_incomplete(str(error))
