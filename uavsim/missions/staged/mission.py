"""The staged mission. Scenario loading and reports import this module, so the engine is imported lazily."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

lazy from simpy.events import ProcessGenerator

from uavsim.errors import InputError
from uavsim.missions.base import Mission
from uavsim.missions.staged.config import StagedMissionConfig
from uavsim.missions.staged.schedulers import SCHEDULERS
from uavsim.models import ModelProfile, read_model_profile
from uavsim.models.exit_predictions import ExitPredictions
from uavsim.reporting.mission_report import Plot, RecordTable, SummaryRowFormats
from uavsim.reporting.summary import format_count, format_percentage, format_significant_digits
from uavsim.results import ResultTable, RunResult
from uavsim.scenario import Scenario, limits
lazy from uavsim.engine.simulation import Simulation
lazy from uavsim.missions.staged import plots
lazy from uavsim.missions.staged.run import StagedRun
lazy from uavsim.missions.staged.tasks import TaskRecords

MAX_STAGE_COUNT = 32
MAX_TASK_COUNT = 10_000_000
_MIN_STAGE_TIME_S = 1e-7  # 100 times TIME_EPSILON_S


class StagedMission(Mission[StagedMissionConfig]):
    config_class = StagedMissionConfig
    solvers = SCHEDULERS
    metric_names = ("accuracy", "answered_share", "mean_stages", "mean_latency_s")
    record_table = RecordTable("tasks", "task", source_column="uav", wait_cause="for the scheduler")

    def __init__(self, scenario: Scenario) -> None:
        super().__init__(scenario)
        config, profile = self.config, read_model_profile(self.config.stages.path, "staged")
        limits.check_limit(MAX_STAGE_COUNT, len(profile.layers), "stages", "staged.stages", "Use fewer exits.")
        self.exit_predictions = ExitPredictions.from_csv(config.exits.path, len(profile.layers))
        self.exits = self.exit_predictions.build_exits(profile)
        sources = sorted(config.sources or range(scenario.num_uavs))
        self.stage_times_s = _compute_stage_times_s(scenario, profile, sources)
        rate_per_s = config.rate_per_s or len(config.list_arrival_times_s(scenario.duration_s)) / scenario.duration_s
        self.arrival_rates_per_s = {
            uav: config.load / sum(self.stage_times_s[uav]) if config.load else rate_per_s for uav in sources
        }
        task_count, key = sum(self.arrival_rates_per_s.values()) * scenario.duration_s, f"staged.{config.arrival_key}"
        limits.check_limit(MAX_TASK_COUNT, task_count, "tasks", key, "Decrease the load or `duration`.")

    def compute_idle_summary(self) -> dict[str, Any]:
        self.update_config(times_s=())
        self.solver_spec = self.load_solver("fcfs", {})
        return self._run_for_duration()

    def run(self, simulation: Simulation) -> ProcessGenerator:
        tasks = TaskRecords(self.scenario, self.config, self.exit_predictions, self.arrival_rates_per_s)
        prediction_bits = self.exits[-1].head.output_bits
        self._run = StagedRun(simulation, tasks, self.exit_predictions, self.stage_times_s, prediction_bits)
        schedulers = {uav: self.build_solver(uav) for uav in self.stage_times_s}
        yield from self._run.run(self.scenario, schedulers, self.solver_name)

    def build_result(self, summary: dict[str, Any], tables: dict[str, ResultTable]) -> RunResult:
        task_table = self._run.tasks.build_table()
        loads = [self.arrival_rates_per_s[uav] * sum(times_s) for uav, times_s in self.stage_times_s.items()]
        summary |= self._run.tasks.build_summary(task_table, self.exits)
        summary |= {"offered_load": self.config.load or fmean(loads), "utilisation": self._run.utilisation}
        return RunResult(self.scenario, summary, {"tasks": task_table, **tables})

    @classmethod
    def get_summary_rows(cls) -> SummaryRowFormats:
        return {
            "tasks": ("Tasks", format_count),
            **{name: (f"  {name}", format_count) for name in ("answered", "late", "dropped", "failed", "unfinished")},
            "accuracy": ("Accuracy within the deadline", format_percentage),
            "answered_share": ("Answered in time", format_percentage),
            "answered_accuracy": ("  their accuracy", format_percentage),
            "mean_confidence": ("  their mean confidence", format_percentage),
            "mean_latency_s": ("  their mean latency (s)", format_significant_digits),
            "mean_stages": ("Stages per task", "{:.2f}".format),
            "offered_load": ("Load", "{:.3g}".format),
            "utilisation": ("Processor utilisation", "{:.1%}".format),
        }

    @staticmethod
    def list_plots() -> list[Plot]:
        return [
            Plot("accuracy_over_time", "Timely and correct answers by arrival time.", plots.plot_accuracy_over_time),
            Plot("depth_by_confidence", "Stages run, by confidence at the first exit.", plots.plot_depth_by_confidence),
            Plot("answer_calibration", "Accuracy by confidence. The diagonal is ideal.", plots.plot_answer_calibration),
        ]

    @staticmethod
    def build_report_notes(summary: Mapping[str, Any], scenario: Mapping[str, Any]) -> list[str]:
        accuracies = ", ".join(format_percentage(stage["exit_accuracy"]) for stage in summary["by_stage"].values())
        setup_note = (
            f"Tasks arrive for {scenario['duration']:,.10g} s, at {summary['offered_load']:.3g} times the UAVs' "
            f"throughput with all stages. Accuracy of each exit on all test samples: {accuracies}."
        )
        if warm_up_s := scenario["warm_up"]:
            setup_note += f" Tasks that arrived in the warm-up, the first {warm_up_s:,g} s, are excluded."
        if not summary["tasks"]:
            return [setup_note, "There were no tasks."]
        outcome_note = f"Accuracy within the deadline: {format_percentage(summary['accuracy'])}."
        return [setup_note, f"Tasks: {summary['tasks']:,}. {outcome_note} An unanswered task counts as incorrect."]


def _compute_stage_times_s(scenario: Scenario, profile: ModelProfile, uavs: list[int]) -> dict[int, tuple[float, ...]]:
    groups = [(key, group) for key, group in scenario.groups_by_key.items() for _ in range(group.count)]
    times_s = {}
    for uav in uavs:
        key, group = groups[uav]
        if group.memory_bytes < profile.memory_bytes:
            reason = f"{group.memory_bytes:,} B is too small for the network, which requires {profile.memory_bytes:,} B"
            raise InputError(f"{reason}. Increase it, or omit these UAVs from staged.sources.", f"{key}.memory")
        times_s[uav] = tuple(layer.macs / group.macs_per_s for layer in profile.layers)
        if min(times_s[uav]) < _MIN_STAGE_TIME_S:
            reason = f"runs a stage in {min(times_s[uav]):g} s, but the minimum is {_MIN_STAGE_TIME_S:g} s."
            raise InputError(f"{reason} Decrease it, or increase the `macs` of that stage.", f"{key}.compute")
    return times_s
