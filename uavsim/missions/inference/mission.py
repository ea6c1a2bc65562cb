"""The inference mission. Loading a scenario imports this module, so the engine and numba are imported lazily."""

from collections.abc import Mapping
from typing import Any

lazy from simpy.events import ProcessGenerator

from uavsim.errors import add_error_context
from uavsim.missions.base import Mission
from uavsim.missions.inference import report
from uavsim.missions.inference.config import InferenceScenario, PlacementConfig
from uavsim.problems import Request, load_solver
from uavsim.problems.registry import SolverSpec
from uavsim.results import ResultTable, RunResult
lazy from uavsim.engine.simulation import Simulation
lazy from uavsim.missions.inference.formation import apply_optimal_formation
lazy from uavsim.missions.inference.hosts import HostResources
lazy from uavsim.missions.inference.networks import build_requested_profiles, inline_model_profiles
lazy from uavsim.missions.inference.problem_builder import build_placement_problem
lazy from uavsim.missions.inference.run import InferenceRun
lazy from uavsim.missions.inference.streams.workloads import StreamWorkloads
lazy from uavsim.world import World


class InferenceMission(Mission[PlacementConfig]):
    """Resolves the hosts, models, solver and formation of a scenario, and runs it with callbacks and plan jobs."""

    scenario: InferenceScenario
    config_class = PlacementConfig
    scenario_class = InferenceScenario
    metric_names = (
        *("mean_latency_s", "p95_latency_s", "mean_planned_s", "delivered_share", "on_time_share"),
        "mean_accuracy",  # only if a model has an accuracy, a codec, an exit or a variant
    )
    wall_time_metrics = ("solve_s", "mean_solve_s")
    record_table = report.REQUEST_TABLE
    get_summary_rows = staticmethod(report.get_summary_rows)
    list_plots = staticmethod(report.list_plots)
    build_report_notes = staticmethod(report.build_report_notes)

    def __init__(self, scenario: InferenceScenario) -> None:
        scenario = inline_model_profiles(scenario)
        models = build_requested_profiles(scenario)  # first, because `prepare_mission` adds any error of the solver
        super().__init__(scenario)
        self._hosts = HostResources.from_scenario(scenario, models, splits_layers=self.solver_spec.splits_layers)
        self._formation_summary: dict[str, Any] = {}
        if scenario.mobility.formation == "optimal":
            scenario, self._formation_summary["formation"] = apply_optimal_formation(self.scenario, self._hosts)
            self.world = World(scenario)
        if self.solver_spec.deploys:
            StreamWorkloads(scenario, self._hosts).check_capacity()
        elif hasattr(self.solver_spec.factory, "check"):
            solver: Any = self.build_solver()
            requests = [Request(model, 0) for model in dict.fromkeys(self._hosts.stream_models)]
            with add_error_context("placement"):
                solver.check(build_placement_problem(self.world, self._hosts, 0.0, requests))

    def load_solver(self, reference: Any, options: Mapping[str, Any]) -> SolverSpec:
        return load_solver(reference, options, other_kinds=("deployment",))

    def compute_idle_summary(self) -> dict[str, Any]:
        _ = self.world  # build and cache the world before the request streams are overridden
        no_arrivals = {"arrivals": "times", "times_s": (), "rate_per_s": None}
        streams = tuple(stream.model_copy(update=no_arrivals) for stream in self.scenario.requests)
        self.scenario = self.scenario.model_copy(update={"requests": streams})
        self.solver_spec = load_solver(lambda problem: [])
        return self._run_for_duration() | {"planned_throughput_per_s": None}

    def run(self, simulation: Simulation) -> ProcessGenerator:
        self.current_run = InferenceRun(simulation, self.scenario, self._hosts, self.build_solver(), self.solver_spec)
        yield simulation.scheduler.process  # the dispatcher stops the run when every request has ended

    def build_result(self, summary: dict[str, Any], tables: dict[str, ResultTable]) -> RunResult:
        tables = self.current_run.build_tables(tables)
        metrics = self.current_run.build_summary(tables["decisions"], self._formation_summary)
        return RunResult(self.scenario, summary | metrics, tables)
