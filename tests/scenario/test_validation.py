"""Rejection of keys that another table disables, and of extreme input that could cause a traceback or a hang."""

import pytest
from scenario.key_case import FEDERATED, INFERENCE, SPLIT, copy_with_overrides, prefix_keys
from support import FIRE_SCENARIO_PATH, invoke_cli

import uavsim
from uavsim.errors import InputError
from uavsim.scenario import build_bundle

OPTIMAL_FORMATION = {"model": "grid", "formation": "optimal"}
EXCESSIVE_WAYPOINTS = {"mobility": {"model": "random_waypoint", "speed": 1000, "step": 3600}, "area.size": 1}


@pytest.mark.parametrize(
    ("base", "overrides", "key", "reason"),
    [
        (INFERENCE, {"uavs.0.memory": None}, "uavs.0.memory", "is missing"),
        (FEDERATED, {"uavs.0.compute": None}, "uavs.0.compute", "is missing"),
        (SPLIT, {"uavs.0.memory": "1 GB"}, "uavs.0.memory", "no effect with a .split. table"),
        (SPLIT, {"sensors.0.flops_per_mac": 2}, "sensors.0.flops_per_mac", "no effect"),
        (INFERENCE, {"energy.fuselage_drag": 1}, "energy.fuselage_drag", 'no effect with mobility.model = "static"'),
        (INFERENCE, {"energy.weight": 9, "uavs.0.hover_power": 90}, "energy.weight", "no effect .* for every UAV"),
        (FEDERATED, {"federated.test_share": 0.5}, "federated.test_share", "no effect with train = false"),
        (FEDERATED, {"federated.split": "dirichlet"}, "federated.split", "no effect with train = false"),
        (
            FEDERATED,
            prefix_keys("federated", samples=90, split="dirichlet", skew="labels", alpha=1),
            "federated.alpha",
            "no effect with train = false",
        ),
        (INFERENCE, {"requests.0.count": 10**400}, "requests.0.count", "must be less than"),
        (INFERENCE, {"area.cells": 10**400}, "area.cells.0", "must be less than"),
        (INFERENCE, {"mobility.file": "x" * 5000}, "mobility.file", "there is no file"),
        (INFERENCE, {"mobility.file": "~no such user/log.csv"}, "mobility.file", "there is no file"),
        (
            INFERENCE,
            {"mobility": OPTIMAL_FORMATION, "requests.0.count": 10**6},
            "mobility.formation",
            "in the first epoch",
        ),
        (INFERENCE, EXCESSIVE_WAYPOINTS, "mobility.speed", "legs in total, and the limit"),
    ],
)
def test_error_names_the_invalid_key(base, overrides, key, reason, input_directory):
    with pytest.raises(InputError, match=reason) as error_info:
        uavsim.check(copy_with_overrides(base, overrides, input_directory))
    assert error_info.value.key == key


@pytest.mark.parametrize(
    ("base", "overrides"),
    [
        (SPLIT, {}),
        (FEDERATED, {"mobility.model": "grid", "area.hot_cells": [[1, 1]]}),
        (INFERENCE, {"uavs.0.hover_power": 90}),
    ],
)
def test_resolved_scenario_round_trips(base, overrides, input_directory, tmp_path):
    scenario = uavsim.load_scenario(copy_with_overrides(base, overrides, input_directory))
    (tmp_path / "inputs").mkdir()
    for name, content in build_bundle(scenario).items():
        (tmp_path / name).write_bytes(content)
    assert build_bundle(uavsim.load_scenario(tmp_path / "scenario.toml")) == build_bundle(scenario)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("seed = " + "9" * 5000, "digit limit"),
        ("seed = " + "[" * 5000, "more than 50 deep"),
        ("a." * 2000 + "a = 1", "more than 50 deep"),
    ],
    ids=["digits", "brackets", "dots"],
)
def test_toml_beyond_parser_limits_is_rejected(line, reason, tmp_path):
    (tmp_path / "bad.toml").write_text(line)
    for result in (invoke_cli("check", tmp_path / "bad.toml"), invoke_cli("check", FIRE_SCENARIO_PATH, "--set", line)):
        assert (result.exit_code, reason in result.output) == (2, True)


def test_negative_zero_is_read_as_zero():
    overrides = {"federated.cpu_frequency": "2 GHz", "federated.ops_per_cycle": {"mean": 3, "spread": -0.0}}
    assert str(uavsim.check(FEDERATED, overrides=overrides).mission_config.ops_per_cycle.spread) == "0.0"


@pytest.mark.parametrize("command", ["check", "solve"])
def test_overlong_file_name_is_rejected(command):
    assert invoke_cli(command, "x" * 5000).exit_code == 2
