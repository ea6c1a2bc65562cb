"""No key is accepted and then ignored: changing any key changes the result."""

import re
from functools import cache
from typing import get_args, get_origin

import pytest
from comparisons import WALL_TIME_KEYS
from scenario.key_case import (
    INFERENCE,
    SCENARIOS_BY_MISSION,
    SHARED_KEY_VALUES,
    copy_with_overrides,
    prefix_keys,
)
from scenario.key_cases import CASES

import uavsim
from uavsim.errors import InputError
from uavsim.scenario.config_model import ConfigModel
from uavsim.scenario.missions import find_missions, get_scenario_class

# Wall times, and the columns and summary entries that only copy a key's value.
EXCLUDED_OUTPUTS = {
    *WALL_TIME_KEYS,
    *("seed", "solver", "controller", "model", "formation"),
    *("deadline_s", "macs_per_s", "activity_window_s", "offered_load"),
}
SEPARATELY_TESTED_KEYS = {
    "mobility.max_speed",
    "mobility.ground_tolerance",
    "requests.*.arrivals",
    "placement.on_infeasible",
    "models.*.layers.*.name",
}
CASE_KEYS = [(case_index, key) for case_index, case in enumerate(CASES) for key in case.alternative_values]


def walk_schema_keys(config_class, prefix=""):
    """Yield the dotted key of each value in `config_class`, such as `uavs.*.memory`. `*` is any index or name."""
    config_class.model_rebuild()
    for key, field_name in config_class.get_field_names_by_key().items():
        children = list(find_config_classes(config_class.model_fields[field_name].annotation))
        if not children:
            yield prefix + key
        for wildcards, child_class in children:
            yield from walk_schema_keys(child_class, f"{prefix}{key}.{wildcards}")


def find_config_classes(annotation, wildcards=""):
    if isinstance(annotation, type) and issubclass(annotation, ConfigModel):
        yield wildcards, annotation
    for argument in get_args(annotation):
        yield from find_config_classes(argument, wildcards + "*." * (get_origin(annotation) in (tuple, list, dict)))


def simulate_outputs(document):
    """Run `document`, and return its columns and summary values without `EXCLUDED_OUTPUTS`."""
    result = uavsim.run(document)
    columns = {
        (table_name, column_name): repr(getattr(column, "codes", column).tolist())
        for table_name, table in result.tables.items()
        for column_name, column in table.items()
        if column_name not in EXCLUDED_OUTPUTS
    }
    return columns, extract_summary_values(result.summary)


def extract_summary_values(summary):
    if not isinstance(summary, dict):
        return summary
    return [extract_summary_values(value) for name, value in summary.items() if name not in EXCLUDED_OUTPUTS]


@cache
def simulate_unchanged_case(case_index, directory):
    first_outputs, second_outputs = (simulate_outputs(CASES[case_index].build_document(directory)) for _ in range(2))
    assert first_outputs == second_outputs  # without determinism, any key would appear to change the result
    return first_outputs


def convert_to_wildcard_key(key):
    return re.sub(r"(?<=\.)\d+(?=\.)|(?<=^models\.)\w+", "*", key)


def test_every_schema_key_has_a_case():
    expected = {key for mission in find_missions() for key in walk_schema_keys(get_scenario_class(mission))}
    assert {convert_to_wildcard_key(key) for _, key in CASE_KEYS} | SEPARATELY_TESTED_KEYS == expected


@pytest.mark.parametrize(
    ("case_index", "key"), CASE_KEYS, ids=[f"{key} in {CASES[index].name}" for index, key in CASE_KEYS]
)
def test_changing_key_changes_result(case_index, key, input_directory):
    case = CASES[case_index]
    overrides = {key: case.alternative_values[key]}
    document = copy_with_overrides(case.build_document(input_directory), overrides, input_directory)
    assert simulate_outputs(document) != simulate_unchanged_case(case_index, input_directory)


def test_arrival_processes_give_different_results(input_directory):
    """`arrivals` cannot change alone, because each choice requires a key that the others reject. All rates are 1/s."""
    keys_by_process = {"per_epoch": {"count": 1}, "poisson": {"rate": 1}, "times": {"times": [0.5, 1.5, 2.5, 3.5]}}
    streams = [{"model": "net", "source": 0, "arrivals": name, **keys} for name, keys in keys_by_process.items()]
    documents = [copy_with_overrides(INFERENCE, {"requests.0": stream}, input_directory) for stream in streams]
    per_epoch_outputs, poisson_outputs, times_outputs = map(simulate_outputs, documents)
    assert per_epoch_outputs != poisson_outputs != times_outputs != per_epoch_outputs


def test_layer_names_select_measured_times(input_directory):
    def simulate_with_layer_names(*names):
        overrides = {f"models.net.layers.{index}.name": name for index, name in enumerate(names)}
        overrides |= {"uavs.0.layer_times": "named_times.csv", "placement.solver": "layer_avg"}
        return simulate_outputs(copy_with_overrides(INFERENCE, overrides, input_directory))

    assert simulate_with_layer_names("small", "large") != simulate_with_layer_names("large", "small")


# UAV 1 reaches the ground only through UAV 0, which fails during a transfer. Work continues after `duration`.
RELAY_FAILURE_OVERRIDES = {
    "uavs.0.positions": [[50, 0, 10], [100, 0, 10], [0, 50, 10]],
    "failures.events": [{"uav": 0, "at": time_s, "until": time_s + 0.05} for time_s in (0.7, 1.05)],
}
HIGH_LOAD_OVERRIDES = {
    "federated": RELAY_FAILURE_OVERRIDES
    | {
        "duration": 2,
        "radio": {"range": 60, "coding": "shannon", "bandwidth": "1 MHz"},
        "ground": {"compute": 1e9, "memory": "1 GB"},
    }
    | prefix_keys("federated", samples=30, split="dirichlet", redistribution="none", rounds=9, model_size="5 Mbit"),
    "staged": RELAY_FAILURE_OVERRIDES
    | {"radio": {"range": 60, "coding": "shannon", "bandwidth": "50 Hz"}}
    | prefix_keys("staged", sources=[1], deadline=3, load=None, times=[0.85, 1.9]),
    "split": RELAY_FAILURE_OVERRIDES
    | {"ground.position": [0, 0, 0], "radio.range": 60, "radio.bandwidth": "50 Hz", "split.timeout": 3}
    | {"sensors": [{"position": [100, y_m]} for y_m in (10, 0, -10)]},
}


def build_high_load_document(mission, has_random_positions, directory):
    document = copy_with_overrides(SCENARIOS_BY_MISSION[mission], HIGH_LOAD_OVERRIDES[mission], directory)
    return copy_with_overrides(document, {"uavs.0.positions": None} if has_random_positions else {}, directory)


@cache
def simulate_high_load(mission, has_random_positions, directory):
    return simulate_outputs(build_high_load_document(mission, has_random_positions, directory))


@pytest.mark.parametrize("mission", HIGH_LOAD_OVERRIDES)
@pytest.mark.parametrize("key", SHARED_KEY_VALUES)
def test_mission_uses_or_rejects_shared_key(mission, key, input_directory):
    has_random_positions = key == "area.size"
    unchanged_outputs = simulate_high_load(mission, has_random_positions, input_directory)
    overrides = {key: SHARED_KEY_VALUES[key]}
    if key in ("ground.compute", "ground.memory", "ground.layer_times"):
        overrides = {"ground.compute": 1e9, "ground.memory": "1 GB"} | overrides
    document = build_high_load_document(mission, has_random_positions, input_directory)
    try:
        outputs = simulate_outputs(copy_with_overrides(document, overrides, input_directory))
    except InputError as error:
        is_out_of_memory = key.endswith("memory") and re.search("too small|cannot hold", error.reason)
        assert is_out_of_memory or "has no effect" in error.reason
        assert error.key.partition(".")[0] == key.partition(".")[0]
    else:
        assert outputs != unchanged_outputs
