"""The public functions, one for each command. Imports are lazy, so that a function loads only what it uses."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from inspect import getdoc
from os import PathLike
from pathlib import Path
from typing import Any
from warnings import warn
lazy from tempfile import TemporaryDirectory

from uavsim.errors import ControllerError, InputError, add_error_context, format_suggestion
lazy from uavsim.engine.simulation import Simulation
lazy from uavsim.models import ModelProfile
lazy from uavsim.problems import Observation, PlacementProblem, contract
lazy from uavsim.problems.kinds import KINDS, AnyDecision, AnyProblem, resolve_problem
lazy from uavsim.problems.registry import PROBLEM_KINDS, get_problem_kind, load_installed_solvers, load_solver
lazy from uavsim.reporting.output import prepare_run_directory, redraw_report, save_run_result, save_study_result
lazy from uavsim.results.run_directory import ProgressCallback, RunResult
lazy from uavsim.results.study import StudyResult
lazy from uavsim.scenario.calibration import Calibration, calibrate_host
lazy from uavsim.scenario.document_kind import detect_document_kind, require_document_kind
lazy from uavsim.scenario.loading import ScenarioSource, list_example_files, load_scenario, resolve_config_path
lazy from uavsim.scenario.missions import prepare_mission
lazy from uavsim.scenario.models import build_model_profile, parse_model_arguments
lazy from uavsim.scenario.schema import Scenario
lazy from uavsim.studies import StudyPlan, StudySource, load_study, plan_study, run_study
lazy from uavsim.studies.controller_contract import check_controller
lazy from uavsim.training import Recipe, check_recipe
lazy from uavsim.world import World
lazy from uavsim.world.random_streams import RandomStream, create_rng

type SolverChoice = str | Callable[..., Any]
type PathName = str | PathLike[str]


def run(
    scenario: ScenarioSource,
    *,
    solver: SolverChoice | None = None,
    controller: SolverChoice | None = None,
    seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    out: PathName | None = None,
    plots: bool = True,
    force: bool = False,
    progress: ProgressCallback | None = None,
) -> RunResult:
    """Simulate `scenario`: a path, an example name, a dictionary or a Scenario. `overrides` has dotted keys.

    Files are written only if `out` is set. That directory must be empty unless `force` is set, which replaces the
    files of an earlier run and no others. A ControllerError has the incomplete `result`, which is saved too.
    """
    simulation = Simulation(scenario, solver=solver, controller=controller, seed=seed, overrides=overrides)
    if out is None:
        return simulation.finish(progress)
    prepare_run_directory(simulation.scenario, Path(out), plots=plots, force=force)
    try:
        result = simulation.finish(progress)
    except ControllerError as error:
        error.result = save_run_result(error.result, Path(out))
        raise
    return save_run_result(result, Path(out), plots=plots)


def save(result: RunResult, out: PathName, *, plots: bool = True, force: bool = False) -> RunResult:
    """Write the files of `result`, which `Simulation.finish` or `run` returned, as `run` does with `out`."""
    prepare_run_directory(result.scenario, Path(out), plots=plots, force=force)
    return save_run_result(result, Path(out), plots=plots)


def compare(
    scenario: ScenarioSource,
    solvers: Sequence[SolverChoice] = (),
    *,
    controllers: Sequence[SolverChoice] = (),
    seeds: int | Sequence[int] = 10,
    baseline: str | None = None,
    **settings: Any,
) -> StudyResult:
    """Run `scenario` with each of `solvers` or `controllers`, on the same `seeds`. `settings` are passed to `sweep`.

    Paired differences are relative to the `baseline`, by default the first. With both lists, each controller runs with
    each solver, and `baseline` is a controller.
    """
    require_document_kind(scenario, "scenario")
    if not solvers and not controllers:
        raise InputError("is empty. List at least one, as in greedy,nearest, or list controllers.", "solvers")
    title = "Controllers" if controllers else "Solvers"
    study: dict[str, Any] = {"scenario": scenario, "title": title, "solvers": solvers, "controllers": controllers}
    if isinstance(scenario, str | PathLike):
        study |= {"scenario": resolve_config_path(scenario), "title": f"{title} on {Path(scenario).stem}"}
    return sweep(study | ({"baseline": baseline} if baseline else {}), seeds=seeds, **settings)


def sweep(
    study: StudySource,
    *,
    seeds: int | Sequence[int] | None = None,
    overrides: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    out: PathName | None = None,
    plots: bool = True,
    force: bool = False,
    progress: ProgressCallback | None = None,
) -> StudyResult:
    """Run `study` (a path, an example name or a dictionary) on `jobs` processes, or on a Dask `scheduler`.

    Files are kept only if `out` is set. If that directory contains this study, its stored runs are reused; otherwise
    it must be empty unless `force` is set. Crashed runs cause a warning, and the result's `crashes()` lists them.
    """
    plan = plan_study(load_study(study, seeds), overrides)
    with TemporaryDirectory(prefix="uavsim-") if out is None else nullcontext(out) as directory:
        result = run_study(plan, Path(directory), jobs=jobs, scheduler=scheduler, force=force, progress=progress)
    if crash_count := result.crashed_run_count:
        first_error = result.crashes()[0]["error"]
        warn(f"{crash_count} of the runs crashed and are excluded from means. First error: {first_error}", stacklevel=2)
    return result if out is None else save_study_result(result, Path(out), plots=plots)


def report(directory: PathName) -> None:
    """Regenerate the plots and the HTML report of the run or study in `directory`, from its files."""
    redraw_report(Path(directory))


def check(
    source: ScenarioSource,
    *,
    solver: SolverChoice | None = None,
    controller: SolverChoice | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Scenario | StudyPlan | Recipe:
    """Validate a scenario, a study's grid or a recipe, with its models, solvers and files, or raise InputError."""
    kind = detect_document_kind(source)
    if isinstance(source, Scenario) or kind in ("scenario", None):
        scenario: Scenario = prepare_mission(
            load_scenario(source, overrides, solver=solver, controller=controller)
        ).scenario
        return scenario
    if solver is not None or controller is not None:
        key = "--controller" if solver is None else "--solver"
        raise InputError(f"applies only to scenarios, but the source is a {kind}. Remove it.", key)
    return plan_study(load_study(source), overrides) if kind == "study" else check_recipe(source, overrides=overrides)


def world_of(scenario: ScenarioSource, *, seed: int | None = None, overrides: Mapping[str, Any] | None = None) -> World:
    """Return the trajectories, links and outages of a run of `scenario`, such as `.link_graph(time_s)`."""
    require_document_kind(scenario, "scenario")
    world: World = prepare_mission(load_scenario(scenario, overrides, seed=seed)).world
    return world


def new(path: PathName = "scenario.toml", example: str = "fire_15uav") -> Path:
    """Copy the file `example` to `path`, and its input files to the sibling `inputs/`. Return the new path."""
    if example not in (example_paths := list_example_files()):
        raise InputError(f'there is no example "{example}". {format_suggestion(example, example_paths)}')
    source_path = example_paths[example]
    target_path = Path(path) if Path(path).suffix else Path(path).with_suffix(".toml")
    if target_path.exists():
        raise InputError("already exists. Choose another name.", file=target_path)
    text = source_path.read_text(encoding="utf-8")
    input_names = [f"inputs/{file_path.name}" for file_path in source_path.with_name("inputs").iterdir()]
    contents = {
        target_path.parent / name: (source_path.parent / name).read_bytes() for name in input_names if name in text
    }
    for file_path, content in contents.items():
        if file_path.exists() and (file_path.is_dir() or file_path.read_bytes() != content):
            raise InputError("would be overwritten by an example input. Choose another directory.", file=file_path)
    try:
        for file_path, content in ({target_path: source_path.read_bytes()} | contents).items():
            file_path.parent.mkdir(parents=True, exist_ok=True)
            file_path.write_bytes(content)
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}.", file=target_path) from None
    return target_path


def profile(model: Any, pixels: int | None = None, **settings: Any) -> ModelProfile:
    """Return the layer costs of `model`: a built-in name, an ONNX or JSON file, a torch module or `my_net.py:name`.

    `pixels` and `settings` are keys of a model in a scenario, such as `input_shape` and `weight_width`. For a language
    model, the costs are those of a prefill of `prompt_tokens`, by default 128.
    """
    return build_model_profile(*parse_model_arguments(model, pixels, settings, allow_transformer=True))


def calibrate(
    model: PathName,
    *,
    prefill: Mapping[int, float | str],
    decode: Mapping[int, float | str],
    max_bandwidth: str | None = None,
    **settings: Any,
) -> Calibration:
    """Fit a host's speed to times that were measured for the language model `model`, with one sequence per step.

    `prefill` has times by prompt length, and `decode` times of one token by the number of cached tokens: in seconds, or
    as in "40 ms". `max_bandwidth`, as in "12 GB/s", bounds the fitted memory bandwidth. `settings` are `weight_width`
    and `kv_width`. The result's `host_keys` go into `[[uavs]]`.
    """
    return calibrate_host({"model": model, **settings}, prefill, decode, max_bandwidth)


def solvers(kind: str | None = None) -> dict[str, str]:
    """Return the first docstring line of each installed solver, by name. `kind` selects one kind of problem."""
    if kind not in (None, *PROBLEM_KINDS):
        raise InputError(f'there are no "{kind}" problems. {format_suggestion(str(kind), PROBLEM_KINDS)}', "kind")
    return {
        name: (getdoc(solver) or "").partition("\n")[0]
        for problem_kind in ([kind] if kind else PROBLEM_KINDS)
        for name, solver in load_installed_solvers(problem_kind).items()
    }


def check_solver(
    solver: SolverChoice, options: Mapping[str, Any] | None = None, kind: str | None = None, *, strict: bool = False
) -> int:
    """Test a solver or a controller against its contract. Return the number of cases, or raise SolverError.

    `kind` is the kind of problem, for one that declares none: by default `control` if it reads an observation, and
    otherwise `placement`. `strict` adds requirements that not every solver or controller needs to meet.
    """
    if (kind or get_problem_kind(solver)) != "control":
        try:
            return contract.check_solver(solver, options, kind, strict=strict)
        except AttributeError as error:
            if kind or not isinstance(error.obj, PlacementProblem) or error.name not in vars(Observation):
                raise
    return check_controller(solver, options, strict=strict)


def solve(
    problem: PathName | AnyProblem,
    solver: SolverChoice | None = None,
    *,
    options: Mapping[str, Any] | None = None,
    time_limit_s: float | None = None,
    seed: int = 0,
) -> AnyDecision:
    """Solve `problem`, an object or a JSON file, once and without simulation. Each kind has a default `solver`."""
    if time_limit_s is not None and not 0 < time_limit_s < math.inf:
        raise InputError(f"must be a positive number of seconds, not {time_limit_s}.", "time limit")
    kind, instance = resolve_problem(problem)
    spec = load_solver(solver or KINDS[kind].default_solver, options, time_limit_s, kind)
    built_solver = spec.build_solver(create_rng(seed, RandomStream.SOLVER))
    if hasattr(built_solver, "check"):
        with add_error_context(file=None if instance is problem else problem):
            built_solver.check(instance)
    return KINDS[kind].make_decision(built_solver, instance)
