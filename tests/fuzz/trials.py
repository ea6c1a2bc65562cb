"""Fuzz trials: each generates mutated input from a seed, and passes it to the CLI."""

import json
import math
import random
from contextlib import suppress

import numpy as np
import tomli_w
from fuzz.mutations import (
    generate_boundary_values,
    is_quantity,
    mutate_bytes,
    mutate_csv,
    mutate_document,
    mutate_numbers,
    mutate_text_number,
    mutate_value,
    walk_entries,
)
from fuzz.timeouts import restart_timers
from safetensors.numpy import save_file
from scenario.key_case import INFERENCE, SHARED_KEY_VALUES, copy_with_overrides
from scenario.key_cases import CASES
from support import PROBLEMS_DIRECTORY, invoke_cli

from uavsim.errors import InputError
from uavsim.io.samples import read_samples
from uavsim.models.transformers.builtin import BUILTIN_TRANSFORMERS
from uavsim.scenario import load_scenario
from uavsim.scenario.missions import prepare_mission
from uavsim.scenario.overrides import apply_override

PLACEMENT_SOLVERS = [
    *("greedy", "queue_aware", "search", "ilp"),
    *("nearest", "hrm", "layer_avg", "comp_avg", "local", "random"),
]
REDISTRIBUTION_SOLVERS = ["none", "ot", "ot_paper", "joint"]
REDISTRIBUTION_PROBLEM = {
    "rounds": 3,
    "samples": [90, 10, 20],
    "compute_s_per_sample": [0.1, 0.02, 0.05],
    "fixed_s": [0.5, 0.2, 0.1],
    "transfer_s_per_sample": [[0, 0.01, 0.02], [0.01, 0, None], [0.02, None, 0]],
    "room": [None, 100, 60],
}
SPLITTING_SOLVERS = ["parallel", "modnn", "deepthings", "coedge"]
DEPLOYMENT_SOLVERS = ["pipeline", "helix", "petals", "memory_split"]
DEPLOYMENT_PROBLEM = {
    "kind": "deployment",
    "layer_count": 3,
    "hosts": [
        {"throughput_per_s": [60.0, 28.0], "source_per_s": 1000.0, "sink_per_s": 1000.0},
        {"throughput_per_s": [200.0, 95.0, 60.0], "source_per_s": 500.0, "sink_per_s": 500.0},
    ],
    "link_per_s": [[0.0, 40.0], [40.0, 0.0]],
}
PLOT_PROBABILITY = 0.02
RARE_SUFFIXES = (".ulg", ".gpx", ".waypoints", ".plan", ".hgt", ".tif", ".geojson")  # each is in few key cases


def run_trial(seed, input_directory, output_directory):
    """Return the name of the trial's outcome. Raise unless each command gives a result or an input error."""
    rng = random.Random(seed)
    generators = [_generate_mutated_scenario, _generate_boundary_scenario, _generate_mutated_data_file]
    if (fraction := rng.random()) < 0.25:
        other_trials = [_solve_mutated_deployment, _read_mutated_samples, _split_mutated_model, _profile_mutated_config]
        return (_solve_mutated_problem if fraction < 0.13 else rng.choice(other_trials))(rng, input_directory)
    generate_scenario = rng.choice(generators)
    (scenario_path := input_directory / "trial.toml").write_bytes(generate_scenario(rng, input_directory))
    return _check_and_run(rng, scenario_path, output_directory)


def _combine_cases(rng, directory):
    """Return a case merged with others, to test combinations of features, and a list of candidate overrides."""
    case = rng.choice(CASES)
    document = case.build_document(directory)
    for other_case in rng.sample([candidate for candidate in CASES if candidate.base in (case.base, INFERENCE)], 2):
        document = _apply_if_valid(document, other_case.overrides, directory)
    if case.base is INFERENCE and rng.random() < 0.5:
        solver_overrides = {"placement.solver": rng.choice(PLACEMENT_SOLVERS), "placement.options": None}
        document = _apply_if_valid(document, solver_overrides, directory)
    candidate_overrides = [*case.alternative_values.items()] * 3 + [*rng.choice(CASES).alternative_values.items()]
    return document, candidate_overrides + rng.sample(list(SHARED_KEY_VALUES.items()), 5)


def _generate_boundary_scenario(rng, directory):
    """Return a scenario in which some quantities, defaults included, are at the bounds of their valid range."""
    document, candidate_overrides = _combine_cases(rng, directory)
    for key, value in rng.sample(candidate_overrides, 3):
        document = _apply_if_valid(document, {key: value}, directory)
    document = json.loads(json.dumps(load_scenario(document).to_document(), default=str))
    entries = [(container, key) for container, key in walk_entries(document) if is_quantity(container[key])]
    for container, key in rng.sample(entries, rng.choice([2, 4, 8])):
        for value in [*generate_boundary_values(rng, container[key]), container[key]]:
            container[key] = value
            if _is_valid(document):
                break
    return _encode_toml(document)


def _generate_mutated_scenario(rng, directory):
    document, candidate_overrides = _combine_cases(rng, directory)
    for key, value in rng.sample(candidate_overrides, 4):
        document = _apply_if_valid(document, {key: value}, directory)
        for _ in range(rng.choice([0, 2, 4])):
            if (candidate := _apply_if_valid(document, {key: mutate_value(rng, value)}, directory)) is not document:
                document = candidate
                break
    for _ in range(2):  # these mutations are kept only if they are valid, so they accumulate
        mutate_document(rng, candidate := copy_with_overrides(document, {}, directory))
        document = candidate if _is_valid(copy_with_overrides(candidate, {}, directory)) else document
    if rng.random() < 0.08:
        mutate_document(rng, document)
    if rng.random() < 0.04:
        key, value = rng.choice(candidate_overrides)
        with suppress(InputError):
            apply_override(document, key, mutate_value(rng, value))
    content = _encode_toml(document)
    return mutate_bytes(rng, content) if rng.random() < 0.07 else content


def _generate_mutated_data_file(rng, directory):
    """Write a mutated copy of a data file to `directory`, and return a scenario that references it."""
    file_entries, suffix = [], rng.choice(["", rng.choice(RARE_SUFFIXES)])
    while not file_entries:
        case = rng.choice(CASES)
        overrides = dict([rng.choice(list(case.alternative_values.items()))])
        document = copy_with_overrides(case.build_document(directory), overrides, directory)
        file_entries = [
            (table, key) for table, key in walk_entries(document) if _is_file_name(table[key], suffix, directory)
        ]
    container, key = rng.choice(file_entries)
    original_path = directory / container[key]
    container[key], content = f"trial_{original_path.name}", original_path.read_bytes()
    for _ in range(rng.choice([1, 1, 2, 3])):
        if original_path.suffix in (".idx", ".onnx", ".safetensors", ".ulg", ".hgt", ".tif") or rng.random() < 0.2:
            content = mutate_bytes(rng, content)
        elif original_path.suffix in (".json", ".plan", ".geojson"):
            content = _encode_mutated_json(rng, json.loads(original_path.read_bytes()))
        elif original_path.suffix == ".gpx":
            content = mutate_text_number(rng, content.decode(errors="replace")).encode()
        else:
            content = mutate_csv(rng, content.decode(errors="replace")).encode()
    (directory / container[key]).write_bytes(content)
    return _encode_toml(document)


def _solve_mutated_problem(rng, directory):
    if rng.random() < 0.4:
        document = copy_with_overrides(REDISTRIBUTION_PROBLEM, {}, directory)
        solver = rng.choice(REDISTRIBUTION_SOLVERS)
    else:
        document = json.loads((PROBLEMS_DIRECTORY / "overload-4uav.json").read_text())
        solver = rng.choice(PLACEMENT_SOLVERS)
        document["requests"] = document["requests"][:3]
        if rng.random() < 0.3:
            document["energy_weight_s_per_j"] = 0.1
            times_s = {name: [0.01] * len(model["layers"]) for name, model in document["models"].items()}
            document["uavs"][0] |= {"compute_w": 10, "send_w": 1, "receive_w": 1, "layer_times_s": times_s}
    return _solve_mutated_document(rng, directory, document, solver)


def _solve_mutated_deployment(rng, directory):
    document = copy_with_overrides(DEPLOYMENT_PROBLEM, {}, directory)
    if rng.random() < 0.5:
        document |= {"tensor_sizes": [1.0, 2.0, 2.0, 0.5], "airtime_s": [[[0.01] * 3 for _ in range(3)]]}
        document["hosts"][0]["range_throughput_per_s"] = [document["hosts"][0].pop("throughput_per_s"), [30.0], [9.0]]
    return _solve_mutated_document(rng, directory, document, rng.choice(DEPLOYMENT_SOLVERS))


def _read_mutated_samples(rng, directory):
    path, inputs = directory / f"trial.{rng.choice(['npy', 'npz', 'safetensors'])}", np.ones((4, 3), np.float32)
    arrays = {"x": inputs, "y": np.arange(4)}
    match path.suffix:
        case ".npy":
            np.save(path, inputs)
        case ".npz":
            rng.choice([np.savez, np.savez_compressed])(path, **arrays)
        case _:
            save_file(arrays, path)
    content = path.read_bytes()
    if path.suffix != ".npz" and rng.random() < 0.5:  # the header is text
        path.write_bytes(mutate_text_number(rng, content.decode("latin-1")).encode("latin-1", "replace"))
    else:
        path.write_bytes(mutate_bytes(rng, content))
    try:
        read_samples(path)
    except InputError:
        return "rejected"
    return "read"


def _split_mutated_model(rng, directory):
    """Mutate the tensor shapes in a model file, and run a solver that splits its layers."""
    model = json.loads(invoke_cli("profile", "lenet5", "--json").output)
    geometry = rng.choice(model["layers"])["geometry"]
    rng.choice([mutate_document, mutate_numbers])(rng, geometry)
    (directory / "trial.json").write_text(json.dumps(model, default=str))
    overrides = {"models.net": {"file": "trial.json"}, "placement.solver": rng.choice(SPLITTING_SOLVERS)}
    document = copy_with_overrides(INFERENCE, overrides | {"uavs.0.compute": "10 MMAC/s"}, directory)
    (scenario_path := directory / "trial.toml").write_bytes(_encode_toml(document))
    return _check_and_run(rng, scenario_path, directory.parent / "out")


def _profile_mutated_config(rng, directory):
    config = copy_with_overrides(dict(rng.choice(list(BUILTIN_TRANSFORMERS.values()))), {}, directory)
    (path := directory / "trial.json").write_bytes(_encode_mutated_json(rng, config))
    return "read" if _run_command("profile", path) else "rejected"


def _solve_mutated_document(rng, directory, document, solver):
    content = _encode_mutated_json(rng, document)
    (problem_path := directory / "trial.json").write_bytes(
        mutate_bytes(rng, content) if rng.random() < 0.1 else content
    )
    return "solved" if _run_command("solve", problem_path, "--solver", solver, "--json") else "rejected"


def _check_and_run(rng, scenario_path, output_directory):
    if not _run_command("check", scenario_path):
        return "rejected"
    if not _is_within_event_limit(load_scenario(scenario_path)):
        return "checked"
    has_plots = rng.random() < PLOT_PROBABILITY
    if not _run_command("run", scenario_path, "--out", output_directory, *([] if has_plots else ["--no-plots"])):
        return "rejected during the run"
    load_scenario(output_directory / "scenario.toml")  # the resolved scenario must be valid
    return "plotted" if has_plots else "simulated"


def _run_command(*arguments):
    """Return True if the command succeeds, and False if it reports an input error. Raise otherwise."""
    result = invoke_cli(*arguments)
    assert result.exit_code in (0, 2), result.output
    assert not result.exit_code or result.output.startswith("Error: "), result.output
    return not result.exit_code


def _is_within_event_limit(scenario):
    """Return whether `scenario` has at most 200 UAVs and 2,000 estimated events per source, scaled by UAV count."""
    horizon_s, failures, uav_count = scenario.horizon_s, scenario.failures, scenario.num_uavs
    event_counts = [0, *_estimate_mission_event_counts(scenario)]
    if scenario.mobility.is_mobile or scenario.radio.is_time_varying:
        event_counts.append(horizon_s / min(scenario.mobility.step_s, scenario.radio.step_s or math.inf))
    if scenario.mobility.model == "carate":
        event_counts.append(horizon_s / scenario.mobility.turn_interval_s / 10)
    elif scenario.mobility.model == "random_waypoint":
        event_counts.append(horizon_s * scenario.mobility.speed_mps / max(scenario.area.size_m) / 10)
    if interval_s := scenario.energy.interval_s:
        event_counts.append(horizon_s / interval_s)
    if failures.mean_repair_s:
        event_counts.append(horizon_s / (failures.mean_time_between_s + failures.mean_repair_s))
    return uav_count <= 200 and max(event_counts) * max(1, uav_count / 5) <= 2000


def _estimate_mission_event_counts(scenario):
    config, duration_s = scenario.mission_config, scenario.duration_s
    match scenario.mission:
        case "inference":
            yield scenario.epoch_count
            for stream in scenario.requests:
                yield (stream.rate_per_s or 0) * duration_s + stream.count * scenario.epoch_count
                yield scenario.horizon_s / scenario.epoch_s / 10  # an unplaced request is retried at each epoch
        case "split":
            yield duration_s / config.period_s
        case "staged":
            yield sum(prepare_mission(scenario).arrival_rates_per_s.values()) * duration_s + len(config.times_s or ())
        case "federated":
            yield 10 * config.rounds * (config.local_epochs if config.train else 1)
            yield config.num_weights / 1000 * config.train


def _is_valid(document):
    try:
        load_scenario(document)
    except InputError:
        return False
    finally:
        restart_timers()  # a trial validates many candidates, and each may take a second at the size limits
    return True


def _apply_if_valid(document, overrides, directory):
    """Return a copy of `document` with `overrides` if that copy is valid, or else `document` itself."""
    with suppress(InputError):
        if _is_valid(candidate := copy_with_overrides(document, overrides, directory)):
            return candidate
    return document


def _is_file_name(value, suffix, directory):
    return isinstance(value, str) and value.endswith(suffix) and (directory / value).is_file()


def _encode_mutated_json(rng, document):
    if rng.random() < 0.3:
        mutate_document(rng, document)
    else:
        mutate_numbers(rng, document)
    return json.dumps(document, default=str).encode()


def _encode_toml(document):
    for container, key in reversed(list(walk_entries(document))):  # a deletion shifts the later list items
        if container[key] is None:
            del container[key]
    return tomli_w.dumps(document).encode()
