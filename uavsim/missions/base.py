"""The base class of missions, which plug-ins register in the `uavsim.missions` entry point group."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, cast

lazy import pandas as pd
lazy from simpy.events import ProcessGenerator

from uavsim.errors import add_error_context
from uavsim.problems import ACTION_NAMES
from uavsim.problems.registry import SolverSpec, load_mission_solver, load_solver
from uavsim.reporting.mission_report import Plot, RecordTable, ReportSection, SummaryRowFormats
from uavsim.reporting.summary import format_metric
from uavsim.results import ResultTable, RunResult
from uavsim.results.columns import from_frame, to_json_value
from uavsim.scenario import MissionConfig, Scenario
from uavsim.world.random_streams import RandomStream, create_rng
lazy from uavsim.engine.simulation import Simulation
lazy from uavsim.reporting.run_data import RunData
lazy from uavsim.world import World

_MIN_DURATION_S = 1e-6


class Mission[ConfigT: MissionConfig](ABC):
    """The swarm's workload in one run. The constructor validates the input, and raises InputError.

    A subclass sets `config_class` and `metric_names`, and implements `run`, `build_tables` and `build_summary`.

    An instance serves one run. Derive random numbers from `scenario.seed`, so that runs are reproducible.
    """

    config_class: ClassVar[type[MissionConfig]] = MissionConfig  # the schema of the mission's table
    scenario_class: ClassVar[type[Scenario] | None] = None  # only for a mission with several top-level keys
    solvers: ClassVar[Mapping[str, Callable[..., Any]]] = {}  # the names that the config's solver key accepts
    metric_names: ClassVar[tuple[str, ...]] = ()  # the summary entries that a study shows by default
    wall_time_metrics: ClassVar[tuple[str, ...]] = ()  # the summary entries that differ between runs of one seed
    record_table: ClassVar[RecordTable | None] = None  # the table whose rows the report looks up
    controller_spec: SolverSpec | None = None

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.load_controller()
        if (solver := self.config.solver_reference) is None:
            return
        with add_error_context(scenario.mission_table):
            self.solver_spec = self.load_solver(solver, self.config.solver_options)
        if input_files := self.solver_spec.input_files:
            self.update_config(options={**self.config.solver_options, **input_files})

    @property
    def config(self) -> ConfigT:
        """The mission's validated table of `scenario`."""
        return cast(ConfigT, self.scenario.mission_config)

    @property
    def solver_name(self) -> str:
        """The name of the configured solver in the results, or "none"."""
        return "none" if self.config.solver_reference is None else self.solver_spec.name

    @cached_property
    def world(self) -> World:
        """The flights, links and outages, as `uavsim.world_of` returns them."""
        return World(self.scenario)

    def update_config(self, **fields: Any) -> None:
        """Replace `fields` of `config` without validation. The results store the updated scenario."""
        config = self.config.model_copy(update=fields)
        self.scenario = self.scenario.model_copy(update={self.scenario.mission_table: config})

    def load_solver(self, reference: Any, options: Mapping[str, Any]) -> SolverSpec:
        """Resolve a name in `solvers`, a `file.py:name` or a callable, and validate its `options`."""
        return load_mission_solver(reference, options, self.solvers, self.config.solver_key)

    def load_controller(self) -> None:
        """Set `controller_spec` from the scenario's `control` table, if it has one."""
        if control := self.scenario.control:
            with add_error_context("control"):
                spec = load_solver(control.controller, control.options, kind="control", key="controller")
            self.controller_spec = spec
            if spec.input_files:
                control = control.model_copy(update={"options": control.options | spec.input_files})
                self.scenario = self.scenario.model_copy(update={"control": control})

    def build_solver(self, *substream: int) -> Callable[..., Any]:
        """Return a new instance of the configured solver. Each `substream` selects an independent RNG."""
        with add_error_context(self.scenario.mission_table, self.scenario.source_name):
            return self.solver_spec.build_solver(create_rng(self.scenario.seed, RandomStream.SOLVER, *substream))

    @abstractmethod
    def run(self, simulation: Simulation) -> ProcessGenerator:
        """Run the mission as a SimPy process. The simulation ends when this generator returns."""

    def build_tables(self) -> Mapping[str, pd.DataFrame]:
        """Return the mission's own tables after the run. Each is saved as `name`.csv."""
        return {}

    def build_summary(self, tables: Mapping[str, pd.DataFrame]) -> Mapping[str, Any]:
        """Return the mission's own summary entries, given the result of `build_tables`."""
        return {}

    def build_result(self, summary: dict[str, Any], tables: dict[str, ResultTable]) -> RunResult:
        """Add the mission's own results to the `summary` and `tables` that every mission has."""
        frames, class_name = self.build_tables(), type(self).__name__
        metrics = to_json_value(self.build_summary(frames))
        if invalid_names := [name for name in frames if name in tables or not re.fullmatch(r"\w+", name)]:
            raise ValueError(f"{class_name}.build_tables: {invalid_names} are reserved or contain non-word characters")
        if reserved_names := [name for name in metrics if name in (*summary, "tables", "files", "by_model")]:
            raise ValueError(f"{class_name}.build_summary: the names {reserved_names} are reserved")
        if missing_names := [name for name in self.metric_names if name not in metrics and name not in summary]:
            raise ValueError(f"{class_name}.build_summary lacks {missing_names}, which are in metric_names")
        mission_tables = {name: from_frame(frame) for name, frame in frames.items()}
        return RunResult(self.scenario, summary | metrics, mission_tables | tables)

    def compute_idle_summary(self) -> dict[str, Any]:
        """Return the summary of a run without work, from which a study reads the metric names.

        This may modify the mission, which cannot run afterwards.
        """
        return dict.fromkeys(self.metric_names) | _IdleMission(self)._run_for_duration()

    def _run_for_duration(self, duration_s: float = _MIN_DURATION_S) -> dict[str, Any]:
        _ = self.world  # build and cache the world before the duration is overridden
        times_s = {"duration_s": duration_s, "drain_s": 0.0, "warm_up_s": 0.0}
        self.scenario = self.scenario.model_copy(update=times_s)
        return Simulation(self, external_actions=ACTION_NAMES).finish().summary  # without calling the controller

    @classmethod
    def get_summary_rows(cls) -> SummaryRowFormats:
        """Return the label and format of each summary entry that the terminal and the report show."""
        return {name: (name, format_metric) for name in cls.metric_names}

    @staticmethod
    def list_plots() -> Sequence[Plot]:
        """Return the mission's own plots, in the order of the report."""
        return ()

    @staticmethod
    def build_report_notes(summary: Mapping[str, Any], scenario: Mapping[str, Any]) -> list[str]:
        """Return the paragraphs at the top of the report."""
        return []

    @staticmethod
    def build_report_sections(run: RunData) -> Sequence[ReportSection]:
        """Return the mission's own sections of the report, which precede the replay."""
        return ()


class _IdleMission(Mission[MissionConfig]):
    def __init__(self, mission: Mission[Any]) -> None:
        self.__dict__ |= vars(mission)

    def run(self, simulation: Simulation) -> ProcessGenerator:
        yield from ()
