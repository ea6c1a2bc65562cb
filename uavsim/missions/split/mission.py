"""The split mission. Scenario loading and reports import this module, so torch and the engine are imported lazily."""

from collections.abc import Mapping
from itertools import batched, cycle
from pathlib import Path
from typing import Any

lazy from simpy.events import ProcessGenerator

from uavsim.errors import InputError, require_extra
from uavsim.io.input_files import InputFile
from uavsim.missions.base import Mission
from uavsim.missions.split.config import SplitMissionConfig
from uavsim.missions.split.policies import POLICIES
from uavsim.missions.split.status import STATUS_NAMES
from uavsim.reporting.mission_report import Plot, RecordTable, ReportSection, SummaryRowFormats
from uavsim.reporting.summary import format_count, format_percentage, format_significant_digits
from uavsim.results import ResultTable, RunResult
from uavsim.scenario import Scenario
lazy from uavsim.engine.simulation import Simulation
lazy from uavsim.learning.split.model import SplitModel, compute_layer_costs
lazy from uavsim.learning.split.series import read_series
lazy from uavsim.learning.split.windows import ForecastDataset, StandardisedSeries, select_held_out_samples
lazy from uavsim.missions.split import plots
lazy from uavsim.missions.split.records import build_readings_table, summarise_readings
lazy from uavsim.missions.split.report import build_sensor_section
lazy from uavsim.missions.split.routes import SensorRoutes
lazy from uavsim.missions.split.run import SplitRun, SplitWorkload
lazy from uavsim.reporting.run_data import RunData


class SplitMission(Mission[SplitMissionConfig]):
    """Sensors are assigned the model's devices cyclically. A group has one sensor for each device."""

    config_class = SplitMissionConfig
    solvers = POLICIES
    metric_names = ("mse", "exit_share", "mean_latency_s", "sent_bits", "unfinished")
    record_table = RecordTable(
        "readings", "reading", "time_s", rank_columns=("latency_s", "squared_error"), wait_cause="for the server"
    )

    def __init__(self, scenario: Scenario) -> None:
        super().__init__(scenario)
        with require_extra("torch", "a scenario with [split]"):
            self.model = SplitModel.from_file(self.config.model.path)
        if len(scenario.sensors) % (device_count := len(self.model.metadata.spec.devices)):
            reason = f"has {len(scenario.sensors)} entries, and the model has {device_count} devices."
            raise InputError(f"{reason} Use a multiple of {device_count} sensors.", "sensors")
        if not self.config.file:
            self._assign_training_series()
        elif all(sensor.file for sensor in scenario.sensors):
            raise InputError("has no effect, as every sensor has its own `file`. Remove it.", "split.file")
        self.samples_by_group, self.workload = self._read_samples_by_group(), self._compute_workload()

    def compute_idle_summary(self) -> dict[str, Any]:
        self.solver_spec = self.load_solver("always_exit", {})
        return self._run_for_duration()

    def run(self, simulation: Simulation) -> ProcessGenerator:
        routes = SensorRoutes(simulation, self.config, self.model.metadata.rule)
        self._run = SplitRun(simulation, self.config, self.scenario.duration_s, self.workload, routes)
        yield from self._run.run(self.build_solver())

    def build_result(self, summary: dict[str, Any], tables: dict[str, ResultTable]) -> RunResult:
        readings = build_readings_table(self.scenario, self._run, self.model.network, self.samples_by_group)
        summary |= summarise_readings(readings, self.samples_by_group[0].target_stds, self.scenario.warm_up_s)
        return RunResult(self.scenario, summary, {"readings": readings, **tables})

    @classmethod
    def get_summary_rows(cls) -> SummaryRowFormats:
        return {
            "readings": ("Readings", format_count),
            **{status: (f"  {status}", format_count) for status in STATUS_NAMES},
            "exit_share": ("Exits", format_percentage),
            "mse": ("Mean squared error, standardised", format_significant_digits),
            "exit_mse": ("  of the early exit", format_significant_digits),
            "last_value_mse": ("  of repeating the last value", format_significant_digits),
            "mean_latency_s": ("Mean latency (s)", format_significant_digits),
            "p95_latency_s": ("  95th percentile", format_significant_digits),
            "sent_bits": ("Bits sent by the sensors", format_count),
        }

    @staticmethod
    def list_plots() -> list[Plot]:
        return [
            Plot("error_over_time", "Route SNR, exit rate and forecast error over time.", plots.plot_error_over_time),
            Plot("forecasts", "The last sensor's first forecasts, and their targets.", plots.plot_forecasts),
        ]

    @staticmethod
    def build_report_notes(summary: Mapping[str, Any], scenario: Mapping[str, Any]) -> list[str]:
        sensor_count, period_s = len(scenario["sensors"]), scenario["split"]["period"]
        setup_note = (
            f"Sensors: {sensor_count:,}. Each forecasts every {period_s:g} s, for {scenario['duration']:,.10g} s."
        )
        if warm_up_s := scenario["warm_up"]:
            setup_note += f" Readings in the warm-up, the first {warm_up_s:g} s, are excluded."
        if summary["mse"] is None:
            return [setup_note, "No forecast was finished."]
        if unfinished_count := summary["unfinished"]:
            setup_note += f" Of {summary['readings']:,} readings, {unfinished_count:,} were unfinished (not in means)."
        mse_text = f"{format_significant_digits(summary['mse'])}, in units of the target's training variance"
        mse_text += f". Repeating the last value gives {format_significant_digits(summary['last_value_mse'])}"
        return [setup_note, f"Exits: {format_percentage(summary['exit_share'])}. MSE, lost codes included: {mse_text}."]

    @staticmethod
    def build_report_sections(run: RunData) -> list[ReportSection]:
        return [] if run.summary["mse"] is None else [build_sensor_section(run)]

    def _assign_training_series(self) -> None:
        """Set each sensor's missing `file` to its device's training series, so that the results bundle that file."""
        sensors = tuple(
            sensor.model_copy(update={"file": sensor.file or _find_training_series(self.config.model.path, name)})
            for sensor, name in zip(self.scenario.sensors, cycle(self.model.metadata.files))
        )
        self.scenario = self.scenario.model_copy(update={"sensors": sensors})

    def _read_samples_by_group(self) -> list[ForecastDataset]:
        """Return the held-out samples of each group. Groups with the same files share one dataset."""
        metadata, devices, datasets = self.model.metadata, self.model.metadata.spec.devices, {}
        sensor_paths = [file.path for sensor in self.scenario.sensors if (file := sensor.file or self.config.file)]
        paths_by_group = list(batched(sensor_paths, len(metadata.files), strict=True))
        for paths in dict.fromkeys(paths_by_group):
            device_series = [
                StandardisedSeries(device, read_series(path, device.columns), preprocessing)
                for path, device, preprocessing in zip(paths, devices, metadata.preprocessing, strict=True)
            ]
            datasets[paths] = select_held_out_samples(device_series, metadata.is_time_aligned)
        return [datasets[paths] for paths in paths_by_group]

    def _compute_workload(self) -> SplitWorkload:
        devices, ground = self.model.metadata.spec.devices, self.scenario.ground
        costs = [compute_layer_costs(self.model.network, index) for index in range(len(devices))]
        assert ground.macs_per_s is not None and ground.memory_bytes is not None
        if (server_bytes := sum(layer.memory_bytes for layer in costs[0].server_layers)) > ground.memory_bytes:
            reason = f"{ground.memory_bytes:,} B is too small for the server's network, which requires"
            raise InputError(f"{reason} {server_bytes:,} B. Increase it.", "ground.memory")
        sensor_costs = list(zip(self.scenario.sensors, cycle(costs)))
        return SplitWorkload(
            [sum(layer.macs for layer in cost.edge_layers) / sensor.macs_per_s for sensor, cost in sensor_costs],
            [cost.exit_layer.macs / sensor.macs_per_s for sensor, cost in sensor_costs],
            [device.symbol_count * self.config.symbol_bits for device in devices],
            sum(layer.macs for layer in costs[0].server_layers) / ground.macs_per_s,
        )


def _find_training_series(model_path: Path, name: str) -> InputFile:
    """Return the file at the relative path `name`, or with its base name. It must be within the model's directory."""
    for path in (model_path.parent / name, model_path.parent / Path(name).name):
        if path.is_file() and path.resolve().is_relative_to(model_path.parent):
            return InputFile(path.resolve())
    reason = f"is missing, and the training series {Path(name).name} is not in the model's directory."
    raise InputError(f"{reason} Set it to the path of the CSV file.", "split.file")
