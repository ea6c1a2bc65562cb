"""Controllers in files: runs that they abort, the contract check, and studies."""

import json
from pathlib import Path

import pandas as pd
import pytest
import tomli_w
from comparisons import assert_results_equal
from control.swarm import make_swarm_scenario, sample_timed_action
from patches import run_studies_in_process
from scenario.key_case import FEDERATED
from support import invoke_cli

import uavsim

SOURCE = """
from pathlib import Path

import numpy as np

def fly_straight(observation, speed_mps: float = 1.0):
    return {"velocity_mps": np.tile([speed_mps, 0, 0], (observation.num_uavs, 1))}

def replay_speed(state, file: Path):
    return fly_straight(state, float(file.read_text()))

def raise_error(observation):
    return {} if observation.time_s < 2 else {}["missing"]

def follow_first_user(state):
    return {"velocity_mps": state.user_positions_m[0] - state.uav_positions_m}

def read_all_nodes(obs):
    return {"velocity_mps": obs.positions_m.mean(axis=0) - obs.uav_positions_m}

def fly_unseeded(observation):
    return fly_straight(observation, np.random.default_rng().normal())

class Wander:
    def __init__(self, rng):
        self.rng = rng

    def __call__(self, observation):
        return fly_straight(observation, self.rng.normal())
"""


@pytest.fixture(autouse=True)
def write_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(SOURCE)
    Path("speed.txt").write_text("2")
    Path("swarm.toml").write_text(tomli_w.dumps(make_swarm_scenario()))
    with run_studies_in_process():
        yield


def test_error_carries_the_tables_up_to_its_time():
    def fail_at_3_s(observation):
        return sample_timed_action(observation) if observation.time_s < 3 else 1 / 0

    simulation = uavsim.Simulation("swarm.toml", controller=fail_at_3_s)
    for _ in range(2):
        with pytest.raises(uavsim.ControllerError, match="at 3 s, the controller fail_at_3_s raised Zero") as raised:
            simulation.finish()
    result, whole_result = raised.value.result, uavsim.run("swarm.toml", controller=sample_timed_action)
    assert isinstance(raised.value.__cause__, ZeroDivisionError)
    assert (result.is_complete, result.summary["end_s"], "mean_latency_s" in result.summary) == (False, 3, False)
    requests, whole_requests = result.table("requests"), whole_result.table("requests")
    assert requests.arrival_s.tolist() == whole_requests.arrival_s[whole_requests.arrival_s <= 3].tolist()
    expected_latencies_s = whole_requests.latency_s[whole_requests.arrival_s + whole_requests.latency_s <= 3]
    assert requests.latency_s.dropna().tolist() == expected_latencies_s.tolist() != []
    assert result.table("energy").time_s.max() == result.table("positions").time_s.max() == 3


def test_error_keeps_the_tables_of_another_mission():
    with pytest.raises(uavsim.ControllerError) as raised:
        uavsim.run(FEDERATED, controller="mine.py:raise_error")
    assert raised.value.result.summary["tables"] == uavsim.run(FEDERATED, controller="hover").summary["tables"]


def test_command_line_writes_an_incomplete_result():
    assert invoke_cli("run", "swarm.toml", "--out", "out", "--no-plots").exit_code == 0
    result = invoke_cli("run", "swarm.toml", "--controller", "mine.py:raise_error", "--out", "out", "--force")
    assert result.exit_code == 1
    assert result.output.count("File ") == 1
    for text in ('mine.py", line', "KeyError: 'missing'", "at 2 s, the controller mine.py:raise_error", "incomplete"):
        assert text in result.output
    assert json.loads(Path("out/incomplete.json").read_text())["end_s"] == 2
    assert pd.read_csv("out/requests.csv").arrival_s.max() <= 2
    assert not Path("out/summary.json").exists()
    assert "is an incomplete run" in invoke_cli("report", "out").output
    assert invoke_cli("run", "swarm.toml", "--out", "out", "--no-plots", "--force").exit_code == 0
    assert not Path("out/incomplete.json").exists()


def test_result_bundles_the_controller_and_its_files():
    overrides = {"control.options.file": "speed.txt"}
    expected = uavsim.run("swarm.toml", controller="mine.py:replay_speed", overrides=overrides, out="out", plots=False)
    for name in ("mine.py", "speed.txt"):
        Path(name).unlink()
    assert expected.table("control").vx_mps[0] == 2
    assert_results_equal(uavsim.run("out/scenario.toml"), expected)
    assert uavsim.run("out/scenario.toml", controller="hover").summary["controller"] == "hover"  # without the options


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--controller", "hovr"], 'control.controller: there is no controller "hovr". Did you mean "hover"?'),
        (["--controller", "greedy"], "greedy solves placement problems, not control"),
        (["--solver", "hover"], "hover is a controller. Select it with --controller"),
        (
            ["--controller", "mine.py:fly_straight", "--set", "control.options.speed=1"],
            "control.options.speed: is not an",
        ),
        (["--set", "mobility.model=static", "--set", "control.max_speed=1"], "control.max_speed: has no effect"),
    ],
)
def test_invalid_selection_names_the_key(arguments, message):
    result = invoke_cli("check", "swarm.toml", *arguments)
    assert (result.exit_code, message in result.output) == (2, True), result.output


def test_check_accepts_a_seeded_undeclared_controller():
    assert "hover" in uavsim.solvers("control")
    assert "satisfied the contract on 8" in invoke_cli("solvers", "--check", "mine.py:Wander").output


@pytest.mark.parametrize(
    ("name", "message"), [("follow_first_user", "no users: .* raised IndexError"), ("fly_unseeded", "same seed differ")]
)
def test_check_rejects_a_contract_violation(name, message):
    with pytest.raises(uavsim.SolverError, match=message):
        uavsim.check_solver(f"mine.py:{name}")


def test_check_requires_local_observations_only_if_strict():
    with pytest.warns(UserWarning, match="requires global observations"):
        assert uavsim.check_solver("mine.py:read_all_nodes") == 7
    with pytest.raises(uavsim.SolverError, match='observation = "local"'):
        uavsim.check_solver("mine.py:read_all_nodes", strict=True)


@pytest.mark.parametrize("option", ["--controllers", "--solvers"])
def test_compare_pairs_controllers_by_seed(option):
    result = invoke_cli(
        "compare", "swarm.toml", option, "hover,mine.py:fly_straight", "--seeds", 2, "--out", "out", "--no-plots"
    )
    assert (result.exit_code, "Controller" in result.output, "Differences from hover" in result.output) == (
        0,
        True,
        True,
    )
    runs = pd.read_csv("out/runs.csv")
    assert runs.controller.tolist() == runs.variant.tolist() == ["hover"] * 2 + ["mine.py:fly_straight"] * 2
    assert runs.energy_j[3] == pytest.approx(
        uavsim.run("swarm.toml", controller="mine.py:fly_straight", seed=1).summary["energy_j"]
    )


def test_compare_runs_each_controller_with_each_solver():
    study = uavsim.compare("swarm.toml", ["greedy", "local"], controllers=["hover", sample_timed_action], seeds=1)
    assert study.crashes() == []
    assert study.table("paired")[["solver", "controller"]].to_numpy().tolist() == [
        ["greedy", "sample_timed_action"],
        ["local", "sample_timed_action"],
    ]


def test_study_repeats_the_runs_of_a_changed_option_file_and_excludes_incomplete_runs():
    variants = [{"controller": "hover"}, {"controller": "mine.py:replay_speed", "options": {"file": "speed.txt"}}]
    study = {"scenario": "swarm.toml", "seeds": 1, "variants": variants}
    assert uavsim.sweep(study, out="out", plots=False).simulated_run_count == 2
    Path("speed.txt").write_text("3")
    variants.append({"controller": "mine.py:raise_error"})
    with pytest.warns(UserWarning, match="1 of the runs crashed.* at 2 s, the controller mine.py:raise_error"):
        result = uavsim.sweep(study, out="out", plots=False)
    assert (result.simulated_run_count, result.reused_run_count) == (2, 1)
    assert result.table("runs").energy_j.isna().tolist() == [False, False, True]
