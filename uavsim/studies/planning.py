"""Validation of a whole study before any run: its grid points, baseline, tables and plots."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from uavsim.errors import InputError, add_error_context, combine_errors, format_suggestion
from uavsim.io.input_files import InputFile
from uavsim.missions.base import Mission
from uavsim.results.metrics import parse_unit
from uavsim.results.study import SettingValue, flatten_metrics
from uavsim.scenario import load_scenario
from uavsim.scenario.document_kind import require_document_kind
from uavsim.scenario.limits import check_limit
from uavsim.scenario.missions import prepare_mission
from uavsim.studies.fingerprint import compute_digest
from uavsim.studies.grid import LABEL_PREFIX, GridLevel, ParameterGrid, resolve_setting_value, to_setting_value
from uavsim.studies.jobs import StudyJob, StudyJobBuilder, StudyTask
from uavsim.studies.plots import resolve_plots
from uavsim.studies.schema import StudyConfig

MAX_RUN_COUNT = 1_000_000
_RESERVED_COLUMNS = ("variant", "solver", "seed", "status", "error", "scenario", "runs", "crashed", "baseline")
_RESERVED_SUMMARY_KEYS = ("format_version", "loaded_code")


@dataclass(frozen=True)
class StudyPlan:
    """A validated study. `grid_points`, `jobs` and `baseline_indices` have one entry per grid point."""

    grid_points: list[dict[str, SettingValue]]
    jobs: list[StudyJob]
    baseline_indices: list[int]  # empty without a baseline
    seeds: Sequence[int]
    file_contents: Mapping[str, bytes]
    report_layout: dict[str, Any]  # the entries of study.json that describe the tables and plots
    optional_metrics: list[str]  # the default metrics that the first grid point lacks

    def __str__(self) -> str:
        point_count, seed_count = len(self.grid_points), len(self.seeds)
        return f"grid points × seeds = {point_count:,} × {seed_count:,} = {point_count * seed_count:,} runs"

    def complete_layout(self, reported_metrics: Container[str]) -> dict[str, Any]:
        """Return `report_layout`, with those `optional_metrics` that a run has reported."""
        added_metrics = [name for name in self.optional_metrics if name in reported_metrics]
        return self.report_layout | {"metrics": self.report_layout["metrics"] + added_metrics}

    def iterate_tasks(self) -> Iterator[StudyTask]:
        """Iterate in seed-major order, so that a crashing grid point is found early. Equal jobs appear once."""
        unique_jobs = {job.cache_key: job for job in self.jobs}.values()
        return ((job, seed) for seed in self.seeds for job in unique_jobs)


class _ResolvedGrid(NamedTuple):
    """What only the grid points' scenarios determine. `points` and `jobs` have one entry per grid point."""

    points: list[dict[str, SettingValue]]
    jobs: list[StudyJob]
    builtin_metrics: list[str]
    has_controller_column: bool
    last_mission: Mission[Any]


def plan_study(study: StudyConfig, overrides: Mapping[str, Any] | None = None) -> StudyPlan:
    """Validate `study` and build its jobs. An InputError names the key and the grid point."""
    job_builder = StudyJobBuilder()
    with add_error_context(file=study.source_name):
        try:
            require_document_kind(study.scenario, "scenario")
        except InputError as error:
            raise InputError(str(error), "scenario") from None
        grid = ParameterGrid.from_study(study, overrides or {})
        levels = list(grid.iterate_points())
        seed_count = study.seeds if isinstance(study.seeds, int) else len(study.seeds)
        check_limit(MAX_RUN_COUNT, len(levels) * seed_count, "runs", "seeds", "Reduce it, or split the study.")
        user_metrics = {name: function for name, function in study.collect_metrics().items() if function}
        for name, function in user_metrics.items():
            job_builder.add_user_metric(name, function)
    resolved = _resolve_grid(study, levels, job_builder)
    with add_error_context(file=study.source_name):
        _check_user_metric_names(list(user_metrics), [*resolved.builtin_metrics, *resolved.points[0]])
        _check_column_names(study, grid, [*resolved.builtin_metrics, *user_metrics])
        _check_metric_options(study, [*resolved.builtin_metrics, *user_metrics])
        baseline, baseline_indices = _resolve_baseline(study, grid)
        layout = _build_report_layout(study, grid, resolved, baseline)
        seeds = _list_seeds(study, resolved.last_mission.scenario.seed)
    default_metrics = () if study.metrics else resolved.last_mission.metric_names
    optional_metrics = [name for name in default_metrics if name not in layout["metrics"]]
    file_contents = job_builder.file_contents
    return StudyPlan(resolved.points, resolved.jobs, baseline_indices, seeds, file_contents, layout, optional_metrics)


def _resolve_grid(study: StudyConfig, levels: list[GridLevel], job_builder: StudyJobBuilder) -> _ResolvedGrid:
    """Load the scenario of each of `levels`, and build its job."""
    points, jobs, controller_names = [], [], []
    available_metrics: dict[str, None] = {}
    requested_metrics = {name for name, function in study.collect_metrics().items() if not function}
    for level in levels:
        try:
            mission = prepare_mission(load_scenario(study.scenario, level.overrides))
            jobs.append(job_builder.build_job(mission))
        except InputError as error:
            raise combine_errors(_add_grid_point_context(item, level, study) for item in error.list_errors()) from None
        solver_name = _format_solver_name(mission.config.solver_reference or "none")
        requested_metrics |= {*study.names, *study.units, *study.better}.intersection(mission.metric_names)
        if not available_metrics or not requested_metrics <= available_metrics.keys():
            available_metrics |= dict.fromkeys(flatten_metrics(mission.compute_idle_summary()))
        points.append(level.settings | {"variant": level.settings.get("variant", solver_name), "solver": solver_name})
        controller_names.append(mission.controller_spec.name if mission.controller_spec else "none")
    # Each point has the column if any point has a controller, unless a label has that name.
    if has_controller_column := set(controller_names) != {"none"} and "controller" not in points[0]:
        points = [point | {"controller": name} for point, name in zip(points, controller_names, strict=True)]
    return _ResolvedGrid(points, jobs, list(available_metrics), has_controller_column, mission)


def _build_report_layout(
    study: StudyConfig, grid: ParameterGrid, resolved: _ResolvedGrid, baseline: dict[str, SettingValue]
) -> dict[str, Any]:
    """Return the entries of study.json that describe the tables and plots."""
    mission, is_file_scenario = resolved.last_mission, isinstance(study.scenario, Path)
    default_metrics = [name for name in mission.metric_names if name in resolved.builtin_metrics]
    metrics = list(study.metrics or default_metrics or ["energy_j"])  # a plug-in's `metric_names` may be empty
    return {
        "title": study.title or Path(study.source_name).stem,
        "scenario_id": compute_digest(repr(study.scenario.resolve() if is_file_scenario else study.scenario)),
        **({"scenario_name": study.scenario.stem} if is_file_scenario else {}),
        "overrides": _convert_to_text(grid.fixed_overrides),
        "variant_overrides": {
            str(level.settings["variant"]): _convert_to_text(level.overrides)
            for level in (grid.axes[-1] if study.variants else ())
        },
        "settings": list(resolved.points[0]),
        "unprinted": ["solver", *["controller"] * resolved.has_controller_column, *grid.redundant_columns],
        "baseline": baseline,
        "metrics": metrics,
        "wall_time_figures": [*mission.wall_time_metrics, *["control_s"] * resolved.has_controller_column],
        "names": {name: str(label) for name, label in study.names.items()},
        "units": study.units,
        "better": study.better,
        "size": list(study.size),
        "style": study.style,
        "figures": resolve_plots(study.figures, resolved.points, metrics[0], has_baseline=bool(baseline)),
    }


def _list_seeds(study: StudyConfig, first_seed: int) -> Sequence[int]:
    if not isinstance(study.seeds, int):
        return study.seeds
    check_limit(2**63, first_seed + study.seeds, "as a seed", "seeds", "Decrease the scenario's seed.")
    return range(first_seed, first_seed + study.seeds)


def _convert_to_text(overrides: Mapping[str, Any]) -> dict[str, str]:
    return {key: str(to_setting_value(value)) for key, value in overrides.items()}


def _resolve_baseline(study: StudyConfig, grid: ParameterGrid) -> tuple[dict[str, SettingValue], list[int]]:
    """Return the baseline's settings and each point's baseline index. Both are empty if no point has a baseline."""
    with add_error_context("baseline"):
        settings = [level.settings for axis in grid.axes for level in axis]
        baseline = {column: resolve_setting_value(settings, column, value) for column, value in study.baseline.items()}
        if not baseline and "variant" in grid.column_names:
            baseline = grid.axes[-1][0].settings
        indices = grid.find_baseline_indices(baseline)
    return ({}, []) if indices == list(range(len(indices))) else (baseline, indices)


def _add_grid_point_context(error: InputError, point: GridLevel, study: StudyConfig) -> InputError:
    file = error.file
    if study.source_name != "study" and file in (str(study.scenario), "scenario"):
        file = study.source_name if file == "scenario" else f"{study.source_name}, on {Path(study.scenario).name}"
    return InputError(f"{error.reason} (At {point}.)" if point.settings else error.reason, error.key, file)


def _format_solver_name(solver: object) -> str:
    if isinstance(solver, InputFile):
        return f"{solver.path.name}:{solver.member_name}"
    return str(to_setting_value(solver))


def _check_column_names(study: StudyConfig, grid: ParameterGrid, metrics: list[str]) -> None:
    for index, value_lists in enumerate(study.together):
        for key in value_lists:
            column = key.removeprefix(LABEL_PREFIX)
            if column != key and (column in (*metrics, *_RESERVED_COLUMNS) or grid.column_names.count(column) > 1):
                reason = f'"{column}" is the name of another column. Rename the label.'
                raise InputError(reason, f"together.{index}.{key}")
    plot_metrics = {f"figures.{index}.y": plot.y for index, plot in enumerate(study.figures)}
    for key, names in ({"metrics": study.metrics} | plot_metrics).items():
        for name in names:
            if name not in metrics:
                raise InputError(f'a run\'s summary has no metric "{name}". {format_suggestion(name, metrics)}', key)
    columns = [*grid.column_names, "variant", "solver", "controller", *metrics]
    for name in study.names:
        if name not in columns and not name.startswith("by_"):
            raise InputError(f"is neither a setting nor a metric. {format_suggestion(name, columns)}", f"names.{name}")


def _check_user_metric_names(names: list[str], columns: list[str]) -> None:
    """Raise InputError if one of `names` would replace a column of a study's tables, or an entry of a run's summary."""
    stems = {*columns, *names}
    reserved_names = {*columns, *_RESERVED_COLUMNS, *_RESERVED_SUMMARY_KEYS}
    reserved_names |= {f"{stem}_{suffix}" for stem in stems for suffix in ("low", "high", "n")}
    for name in reserved_names.intersection(names):
        raise InputError(f'"{name}" is the name of another column. Rename the function.', "metrics")


def _check_metric_options(study: StudyConfig, metrics: list[str]) -> None:
    for key, options in (("units", study.units), ("better", study.better)):
        for name, option in options.items():
            with add_error_context(f"{key}.{name}"):
                if name not in metrics and not name.startswith("by_"):
                    raise InputError(f"is not a metric. {format_suggestion(name, metrics)}")
                if key == "units":
                    parse_unit(name, str(option))
                elif option not in ("lower", "higher", "neither"):
                    raise InputError(f'must be "lower", "higher" or "neither", not {option!r:.60}.')
