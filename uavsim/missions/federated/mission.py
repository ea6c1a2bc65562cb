"""The federated mission's plug-in. Scenario loading imports it, so the engine and torch are imported lazily."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

import numpy as np
lazy from simpy.events import ProcessGenerator

from uavsim.errors import add_error_context, require_extra
from uavsim.missions.base import Mission
from uavsim.missions.federated import report
from uavsim.missions.federated.config import FederatedMissionConfig
from uavsim.missions.federated.data import DataPartition, compute_test_overlap_fraction, partition_data, select_rows
from uavsim.missions.federated.fleet import FleetCapacity
from uavsim.missions.federated.sample_ownership import SampleOwnership
from uavsim.problems import load_solver
from uavsim.problems.redistribution.problem import PROBLEM_KIND
from uavsim.problems.registry import SolverSpec
from uavsim.reporting.mission_report import SummaryRowFormats
from uavsim.results import ResultTable, RunResult
from uavsim.scenario import Scenario
lazy from uavsim.engine.simulation import Simulation
lazy from uavsim.missions.federated.planning import ExchangePlanner
lazy from uavsim.missions.federated.run import FederatedRun
lazy from uavsim.missions.federated.training import FederatedTrainer

_TORCH_FEATURE = "training (which train = false disables)"


class FederatedMission(Mission[FederatedMissionConfig]):
    """Partitions the data and samples the UAVs' speeds on construction. FederatedRun is the SimPy model."""

    config_class = FederatedMissionConfig
    metric_names = ("total_time_s", "samples_moved", "accuracy", "trained_share")
    wall_time_metrics = ("solve_s",)
    list_plots = staticmethod(report.list_plots)
    build_report_notes = staticmethod(report.build_report_notes)

    @classmethod
    def get_summary_rows(cls) -> SummaryRowFormats:
        return report.SUMMARY_ROWS

    def __init__(self, scenario: Scenario) -> None:
        super().__init__(scenario)
        config = self.config
        with add_error_context("federated"):
            if config.train and not find_spec("torch"):
                with require_extra("torch", _TORCH_FEATURE):
                    raise ImportError(name="torch")
            self.partition = partition_data(config, scenario.num_uavs, scenario.seed)
        self._fleet = FleetCapacity.from_scenario(scenario, config)
        initial_counts = np.ceil(self.partition.sample_counts * config.initial_sample_fraction - 1e-9)
        self._initial_counts = initial_counts.astype(np.int64)
        self._fleet.check_memory_capacity(self._initial_counts, scenario)
        self._trainer: FederatedTrainer | None = None
        self._test_overlap_fraction: float | None = None

    def load_solver(self, reference: Any, options: Mapping[str, Any]) -> SolverSpec:
        return load_solver(reference, options, kind=PROBLEM_KIND, key=self.config.solver_key)

    def compute_idle_summary(self) -> dict[str, Any]:
        self.solver_spec = self.load_solver(lambda problem: problem.keep_all(), {})
        self.partition = DataPartition(self.partition.sample_counts)  # disables training
        return self._run_for_duration(duration_s=0.0)

    def run(self, simulation: Simulation) -> ProcessGenerator:
        config, fleet, partition, initial_counts = self.config, self._fleet, self.partition, self._initial_counts
        if partition.source_dataset and partition.test_dataset and partition.row_indices is not None:
            train, test = select_rows(partition.source_dataset, partition.row_indices), partition.test_dataset
            with require_extra("torch", _TORCH_FEATURE):
                self._trainer = FederatedTrainer(config, train, test, self.scenario.num_uavs, self.scenario.seed)
            self._test_overlap_fraction = compute_test_overlap_fraction(train, test)
        training_s = config.rounds * float((fleet.compute_s_per_sample * initial_counts.clip(1)).max())
        collection_s = config.collect_for_s or training_s
        ownership = SampleOwnership(partition.sample_counts, initial_counts, collection_s, fleet.max_sample_counts)
        planner = ExchangePlanner(self.world, config, fleet, ownership, self.build_solver())
        self._run = FederatedRun(simulation, planner, self._trainer)
        yield from self._run.run()

    def build_result(self, summary: dict[str, Any], tables: dict[str, ResultTable]) -> RunResult:
        records, ownership = self._run.records, self._run.ownership
        self._run.collect_samples()
        uav_columns = {
            "macs_per_s": self._fleet.macs_per_s,
            "s_per_sample": self._fleet.compute_s_per_sample,
            "samples_at_start": self._initial_counts,
            "samples_collected": ownership.collected_counts - self._initial_counts,
            "samples_at_end": ownership.sample_counts,
        }
        summary |= records.build_summary(self.config.rounds)
        summary["samples"] = int(ownership.sample_counts.sum())
        summary["samples_unavailable"] = self._run.count_unavailable_samples()
        tables = records.build_tables() | tables | {"uavs": {**tables["uavs"], **uav_columns}}
        result = (self._trainer.build_result if self._trainer else RunResult)(self.scenario, summary, tables)
        result.summary["test_seen_share"] = self._test_overlap_fraction
        return result
