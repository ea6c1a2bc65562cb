"""Validation reports all independent errors at once, and no consequence of another error."""

import pickle

import pytest
import tomli_w
from scenario.key_case import INFERENCE, SCENARIOS_BY_MISSION, KeyCase, copy_with_overrides
from scenario.key_cases import CASES
from support import invoke_cli

import uavsim

ERRORS = {
    "sed": 1,
    "radio.bandwith": "20 MHz",
    "radio.powr": "20 dBm",
    "radio.frequency": "2 kg",
    "requests.0.deadline": -1,
    "requests.0.source": 7,
    "failures.events": [{"uav": 9, "at": 1}],
    "warm_up": 100,
    "mobility.speed": 3,
    "placement.solver": "gredy",
    "requests.0.model": "alexnt",
}


def list_error_keys(document, overrides=None):
    with pytest.raises(uavsim.InputError) as error_info:
        uavsim.check(document, overrides=overrides)
    return sorted(error.key for error in error_info.value.list_errors())


@pytest.mark.parametrize("command", ["check", "run"])
def test_command_prints_every_error(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bad.toml").write_text(tomli_w.dumps(copy_with_overrides(INFERENCE, ERRORS, tmp_path)))
    result = invoke_cli(command, "bad.toml")
    keys = [line.removeprefix("Error: bad.toml: ").partition(": ")[0] for line in result.output.splitlines()]
    expected_keys = [key.replace("events", "events.0.uav") for key in ERRORS]
    assert (result.exit_code, sorted(keys)) == (2, sorted(expected_keys)), result.output
    assert all(f'Did you mean "{name}"?' in result.output for name in ("seed", "power", "greedy", "alexnet"))


@pytest.mark.parametrize(
    "overrides",
    [
        {"requests.0.model": "alexnt", "placement.solver": "gredy"},
        {"uavs.0.memory": "1 kg", "placement.solver": "gredy", "requests.0.source": 7},
        {"placement.options.a": 1, "placement.options.b": 1},
        {"radio.power": "1 kg", "radio.frequency": "1 kg", "uavs.0.count": -1, "uavs.0.memory": "1 kg"},
    ],
)
def test_each_invalid_key_has_one_error(overrides):
    assert list_error_keys(INFERENCE, overrides) == sorted(overrides)


def test_default_that_depends_on_invalid_key_causes_no_error():
    overrides = {"uavs.0.count": None, "uavs.0.positions": [[0, 0], [1]], "requests.0.source": 1}
    assert list_error_keys(INFERENCE, overrides) == ["uavs.0.positions.1"]


def test_exceeded_limit_ends_the_validation():
    assert list_error_keys(INFERENCE, {"uavs.0.count": 10**15, "seed": -1}) == ["seed", "uavs"]


def test_attributes_describe_the_first_error():
    with pytest.raises(uavsim.InputError) as error_info:
        uavsim.check(INFERENCE, overrides={"seed": -1, "duration": "1 kg"})
    error = pickle.loads(pickle.dumps(error_info.value))
    assert (error.file, error.key, error.reason) == ("scenario", "seed", "must be greater than or equal to 0, not -1.")
    assert [line.split(": ")[1] for line in str(error).splitlines()] == ["seed", "duration"]


def iterate_entries(value):
    """Yield each table nested in `value`, with each of its keys."""
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        if isinstance(value, dict):
            yield value, key
        if key != "options":
            yield from iterate_entries(value[key])


def list_distinct_cases():
    """Return a case for each mission's scenario, and the key cases that have another document."""
    mission_cases = [KeyCase(f"{name} mission", base, {}, {}) for name, base in SCENARIOS_BY_MISSION.items()]
    return list({repr((case.base, case.overrides)): case for case in [*CASES, *mission_cases]}.values())


@pytest.mark.parametrize("case", list_distinct_cases(), ids=lambda case: case.name)
def test_one_misspelt_key_or_invalid_value_gives_one_error(case, input_directory):
    document, failures = case.build_document(input_directory), []
    models = document.get("models", {})
    name_tables = [models, *(model.get(key) for model in models.values() for key in ("codecs", "exits"))]
    # Both changes remove the same attribute, so the tables that most cases share are misspelt only in their own case.
    shared_tables = {key: value for key, value in document.items() if case.overrides and value == INFERENCE.get(key)}
    unchanged_key_tables = [*name_tables, *(table for table, _ in iterate_entries(shared_tables))]
    for table, key in iterate_entries(document):
        value = table.pop(key)
        for new_key, new_value in ((key + key[-1], value), (key, [[["invalid"]]])):
            if new_key == key or not any(table is other_table for other_table in unchanged_key_tables):
                table[new_key] = new_value
                if len(error_keys := list_error_keys(document)) > 1:
                    failures.append((new_key, error_keys))
                del table[new_key]
        table[key] = value
    assert not failures


def test_unsolved_formation_is_not_an_error():
    overrides = {"mobility": {"model": "grid", "formation": "optimal"}, "placement.solver": "gredy"}
    assert list_error_keys(INFERENCE, overrides) == ["placement.solver"]


def test_study_reports_every_error_of_its_grid_point():
    study = {"scenario": "fire_15uav", "set": {"radio.powr": 1}, "grid": {"requests.0.deadline": [-1, 1]}}
    with pytest.raises(uavsim.InputError) as error_info:
        uavsim.check(study)
    errors = error_info.value.list_errors()
    assert sorted(error.key for error in errors) == ["radio.powr", "requests.0.deadline"]
    assert all("(At " in error.reason for error in errors)


def test_recipe_reports_every_error_of_its_problem_variant():
    problems = [{"vary": {"radio.powr": [1], "requests.0.deadline": [-1]}}]
    keys = list_error_keys({"kind": "ppo", "steps": 100, "scenario": "fire_15uav", "problems": problems})
    assert keys == ["problems.0.vary.radio.powr", "problems.0.vary.requests.0.deadline"]
