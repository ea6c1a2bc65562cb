"""The llm mission. Scenario loading and reports import this module, so the engine is imported lazily."""

from collections.abc import Mapping
from typing import Any

import numpy as np
lazy from simpy.events import ProcessGenerator

from uavsim.errors import add_error_context
from uavsim.missions.base import Mission
from uavsim.missions.llm import report
from uavsim.missions.llm.config import LlmConfig, LlmScenario
from uavsim.problems.registry import SolverSpec, load_solver
from uavsim.reporting.mission_report import RecordTable
from uavsim.results import ResultTable, RunResult
lazy from uavsim.engine.simulation import Simulation
lazy from uavsim.missions.deployment import Stream, build_deployment_table
lazy from uavsim.missions.llm.hosts import Hosts
lazy from uavsim.missions.llm.pipelines import PipelineCosts, PipelinePlanner
lazy from uavsim.missions.llm.run import LlmRun
lazy from uavsim.missions.llm.tensor_groups import TensorPlanner
lazy from uavsim.missions.llm.workload import Generations


class LlmMission(Mission[LlmConfig]):
    """Serves a language model. The constructor refuses a model or a context that the swarm cannot hold."""

    scenario: LlmScenario
    config_class = LlmConfig
    scenario_class = LlmScenario
    metric_names = ("mean_ttft_s", "mean_tpot_s", "tokens_per_s", "energy_per_token_j", "delivered_share")
    wall_time_metrics = ("solve_s",)
    record_table = RecordTable(
        "generations", "generation", rank_columns=("ttft_s", "tpot_s", "latency_s"), batch_table="batches"
    )
    get_summary_rows = staticmethod(report.get_summary_rows)
    list_plots = staticmethod(report.list_plots)
    build_report_notes = staticmethod(report.build_report_notes)

    def __init__(self, scenario: LlmScenario) -> None:
        super().__init__(scenario)
        with add_error_context("llm"):
            model = self.config.load_transformer()
        self._generations, self._hosts = Generations.sample_from_scenario(scenario, model), Hosts(scenario, model)
        self._lengths = self._generations.compute_statistics()
        if self.config.parallelism == "pipeline":
            demand_per_s = sum(stream.rate_per_s for stream in self._list_streams())
            with add_error_context("llm.model"):
                self._pipeline_costs = PipelineCosts(self._hosts, self.config, self._lengths, demand_per_s)
        else:
            self._create_tensor_planner()  # raises if the model does not fit

    @property
    def solver_name(self) -> str:
        return super().solver_name if self.config.parallelism == "pipeline" else "tensor"

    def load_solver(self, reference: Any, options: Mapping[str, Any]) -> SolverSpec:
        return load_solver(reference, options, kind="deployment")

    def compute_idle_summary(self) -> dict[str, Any]:
        self._generations = Generations(*(column[:0] for column in vars(self._generations).values()))
        return self._run_for_duration()

    def run(self, simulation: Simulation) -> ProcessGenerator:
        is_pipeline = self.config.parallelism == "pipeline"
        self._planner = self._create_pipeline_planner() if is_pipeline else self._create_tensor_planner()
        self.current_run = LlmRun(simulation, self.scenario, self._generations, self._hosts, self._planner)
        return self.current_run.wait_for_end()

    def build_result(self, summary: dict[str, Any], tables: dict[str, ResultTable]) -> RunResult:
        tables, planned_per_s, solve_s = self.current_run.build_tables(tables), None, 0.0
        if isinstance(self._planner, PipelinePlanner):
            deployer, scenario = self._planner.deployer, self.scenario
            tables["deployments"] = build_deployment_table([deployer])
            solve_s = sum(record.solve_s for record in deployer.records)
            planned_per_s = deployer.compute_mean_throughput_per_s(scenario.warm_up_s, scenario.duration_s)
        summary |= {"model": self._hosts.model.name, **self.current_run.build_summary(tables["generations"])}
        return RunResult(self.scenario, summary | {"planned_tokens_per_s": planned_per_s, "solve_s": solve_s}, tables)

    def _list_streams(self) -> list[Stream]:
        """Return the offered output tokens of each source that has any."""
        generations, duration_s = self._generations, self.scenario.duration_s
        token_counts = np.bincount(generations.sources, generations.output_tokens * generations.is_accepted).tolist()
        return [Stream(node, node, count / duration_s) for node, count in enumerate(token_counts) if count]

    def _create_pipeline_planner(self) -> PipelinePlanner:
        return PipelinePlanner(self.world, self._pipeline_costs, self.build_solver(), self._list_streams())

    def _create_tensor_planner(self) -> TensorPlanner:
        return TensorPlanner(self._hosts, self.config.group_size, self._lengths.max_context_tokens)
