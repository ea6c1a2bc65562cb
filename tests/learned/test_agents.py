"""The two learned solvers, and their policy files."""

import csv
import json
import statistics
import sys
import tomllib

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from support import CASES_DIRECTORY, PROBLEMS_DIRECTORY, invoke_cli, simulate_requests
from uavsim_solvers.learned.drl_rld_trainer import DrlRldEnv
from uavsim_solvers.learned.policy_file import read_policy, write_policy
from uavsim_solvers.learned.ppo import DEFAULT_POLICY_PATH, STATIC_POLICY_PATH
from uavsim_solvers.learned.ppo_trainer import PpoTrainer

import uavsim
from uavsim import InputError
from uavsim.problems import decide_placement, load_solver, read_problem
from uavsim.training import Problems
from uavsim.training.recipe import load_recipe

with (PROBLEMS_DIRECTORY / "reference.csv").open() as file:
    REFERENCE_ROWS = {row["problem"]: row for row in csv.DictReader(file)}
LOW_BANDWIDTH_PROBLEMS = [name for name in REFERENCE_ROWS if name.endswith("1khz")]
SMALL_PROBLEM_PATH = PROBLEMS_DIRECTORY / "small-alexnet-1req-1khz.json"


def evaluate_solver(solver_name, problem_names):
    solver = load_solver(solver_name).build_solver(np.random.default_rng(0))
    return [
        decide_placement(solver, read_problem(PROBLEMS_DIRECTORY / f"{name}.json")).evaluation for name in problem_names
    ]


def read_header(path):
    with safe_open(path, framework="numpy") as policy_file:
        return json.loads(policy_file.metadata()["uavsim"])


def test_ppo_places_as_many_requests_as_the_reference():
    for (name, row), evaluation in zip(REFERENCE_ROWS.items(), evaluate_solver("ppo", REFERENCE_ROWS), strict=True):
        assert evaluation.unplaced <= int(row["unplaced"]) + name.startswith("overload"), name


def test_ppo_is_near_optimal_and_outperforms_the_published_baselines():
    ppo_objectives_s = [evaluation.objective_s for evaluation in evaluate_solver("ppo", LOW_BANDWIDTH_PROBLEMS)]
    gaps = [
        objective_s / float(REFERENCE_ROWS[name]["best_s"]) - 1
        for name, objective_s in zip(LOW_BANDWIDTH_PROBLEMS, ppo_objectives_s, strict=True)
    ]
    assert len(gaps) == 10
    assert statistics.median(gaps) <= 0.05
    for baseline in ("nearest", "layer_avg", "comp_avg"):
        baseline_objectives_s = [
            evaluation.objective_s for evaluation in evaluate_solver(baseline, LOW_BANDWIDTH_PROBLEMS)
        ]
        assert statistics.geometric_mean(ppo_objectives_s) < statistics.geometric_mean(baseline_objectives_s)


def test_default_policy_is_under_2_mb_and_was_trained_with_the_train_ppo_recipe():
    assert DEFAULT_POLICY_PATH.stat().st_size < 2e6
    embedded_recipe = tomllib.loads(read_header(DEFAULT_POLICY_PATH)["recipe"])
    recipe = load_recipe("train_ppo")
    recipe = recipe.model_copy(update={"options": PpoTrainer.Options(**recipe.options).model_dump()})
    shipped_recipe = tomllib.loads(recipe.bundle_files()["recipe.toml"].decode())
    assert shipped_recipe | {"evaluation": None} == embedded_recipe | {"evaluation": None}


def test_scenario_of_format_version_1_keeps_the_policy_that_ignores_queues():
    settings = {"duration": 3, "format_version": 1}
    results = [
        uavsim.run("crowded_15uav", solver="ppo", overrides=settings | options)
        for options in (
            {},
            {"placement.options.policy": str(STATIC_POLICY_PATH)},
            {"placement.options.sees_queues": True},
        )
    ]
    migrated, explicit, current = (result.table("requests")["hosts"].tolist() for result in results)
    assert migrated == explicit != current


def test_ppo_passes_the_solver_contract_check():
    assert uavsim.check_solver("ppo", strict=True)


@pytest.mark.parametrize(
    "overrides",
    [
        {"failures.events": [{"uav": uav, "at": 1.05 + uav / 10} for uav in (12, 13, 14)]},
        {"ground.compute": "200 GMAC/s", "ground.memory": "16 GB"},
        {"placement.compute_window": "1 s", "placement.weights": "per_request", "placement.decide": "epoch"},
        {"uavs.0.memory": "256 MB", "requests.0.deliver_to": "source"},
        {"radio.range": "400 m", "ground.position": [500, 500, 2]},
    ],
)
def test_ppo_delivery_and_latency_are_no_worse_than_greedy(overrides):
    ppo_summary, greedy_summary = (
        uavsim.run("fire_15uav", solver=solver, overrides={"duration": 6} | overrides).summary
        for solver in ("ppo", "greedy")
    )
    assert ppo_summary["delivered_share"] >= greedy_summary["delivered_share"] - 0.1
    assert ppo_summary["mean_latency_s"] <= 1.15 * greedy_summary["mean_latency_s"]


def test_ppo_places_the_remaining_layers_of_an_interrupted_request():
    first_layers = []

    class RecordingSolver(load_solver("ppo").factory):
        def __call__(self, problem):
            first_layers.extend(request.model.first_layer for request in problem.requests)
            return super().__call__(problem)

    (request,) = simulate_requests(CASES_DIRECTORY / "failure_resume.toml", solver=RecordingSolver)
    assert (request["status"], request["restarts"]) == ("completed", 1)
    assert first_layers[-1] > 0


def test_drl_rld_leaves_infeasibly_allocated_requests_unplaced(make_recipe, training_directories, tmp_path):
    policy = read_policy(training_directories["drl_rld"] / "policy.safetensors", "drl_rld")
    weight, bias = policy.layers[-1]
    weight[:], bias[:] = 0, np.eye(4)[[0, 0, 1]].ravel()  # the policy always selects UAVs 0, 0 and 1
    write_policy(tmp_path / "fixed.safetensors", "drl_rld", policy, "")
    options, scenario = {"policy": tmp_path / "fixed.safetensors"}, make_recipe("drl_rld")["scenario"]
    problem = Problems(scenario, {"requests": 3, "failed": 0}).sample_problem(np.random.default_rng(0))
    assert uavsim.solve(problem, "drl_rld", options=options).solution.assignment == [[0, 0, 1], None, None]
    scenario["placement"] |= {"solver": "drl_rld", "options": options}
    assert uavsim.run(scenario).summary["completed"] == 3
    summary = uavsim.run(scenario | {"failures": {"events": [{"uav": 1, "at": 0.9}], "detection": 0}}).summary
    assert (summary["completed"], summary["unfinished"]) == (1, 2)


def test_drl_rld_shares_resident_weights_and_needs_no_ground_route_for_returned_results(make_recipe):
    scenario = make_recipe("drl_rld")["scenario"] | {"placement": {"weights": "resident"}}
    scenario |= {"radio": {"model": "fixed", "rate": "10 Mbit/s", "range": 200}, "ground": {"position": [900, 0, 0]}}
    scenario["requests"][0]["deliver_to"] = "source"
    env = DrlRldEnv(Problems(scenario, {"requests": 2, "failed": 0}))
    env.reset(seed=0)
    state, reward, *_ = env.step(np.array([0, 0, 1] * 2))
    usages, capacities, is_operable = state[: 4 * 8].reshape(4, 8).T[2:5]
    activation_bytes = np.array([10e6 + 40e6, 1e6 + 1e3]) / 8
    assert usages[:2] == pytest.approx(([600e6, 300e6] + 2 * activation_bytes) / 700e6)
    assert reward > 0 and (capacities == 1).all() and is_operable.all()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [({"uavs.0.count": 5}, "for 4 hosts, not 5"), ({"requests.0.model": "alexnet"}, "for net .* not alexnet")],
)
def test_drl_rld_rejects_a_different_host_count_or_model(make_recipe, training_directories, overrides, message):
    options = {"placement.options.policy": training_directories["drl_rld"] / "policy.safetensors"}
    with pytest.raises(InputError, match=message):
        uavsim.check(make_recipe("drl_rld")["scenario"], solver="drl_rld", overrides=overrides | options)


def test_drl_rld_rejects_a_problem_without_positions(training_directories):
    result = invoke_cli(
        "solve",
        SMALL_PROBLEM_PATH,
        "--solver",
        "drl_rld",
        "--option",
        f"policy={training_directories['drl_rld']}/policy.safetensors",
    )
    assert result.exit_code == 2
    assert "cells" in result.stderr


def make_header_editor(**changes):
    return lambda path: save_file(
        load_file(DEFAULT_POLICY_PATH), path, {"uavsim": json.dumps(read_header(DEFAULT_POLICY_PATH) | changes)}
    )


@pytest.mark.parametrize(
    ("write_invalid_file", "message"),
    [
        (lambda path: path.write_bytes(b""), "corrupt"),
        (lambda path: path.write_bytes(DEFAULT_POLICY_PATH.read_bytes()[:-100]), "corrupt"),
        (lambda path: path.write_bytes(DEFAULT_POLICY_PATH.read_bytes()[:-4] + b"\0\0\0\1"), "checksum"),
        (lambda path: save_file({"weight": np.zeros(3)}, path), "`uavsim train`"),
        (make_header_editor(format_version=99), "newer uavsim"),
        (make_header_editor(kind="drl_rld"), "has kind drl_rld, but must have kind ppo"),
    ],
)
def test_invalid_policy_file_error_names_the_file_and_cause(tmp_path, write_invalid_file, message):
    write_invalid_file(path := tmp_path / "invalid.safetensors")
    result = invoke_cli("solve", SMALL_PROBLEM_PATH, "--solver", "ppo", "--option", f"policy={path}")
    assert result.exit_code == 2
    assert "invalid.safetensors" in result.stderr
    assert message in result.stderr


@pytest.mark.parametrize(
    "command",
    [
        ("solve", SMALL_PROBLEM_PATH, "--solver", "ppo"),
        ("solve", SMALL_PROBLEM_PATH, "--solver", "drl_rld", "--option", f"policy={DEFAULT_POLICY_PATH}"),
        ("train", "train_ppo"),
    ],
)
def test_missing_torch_extra_error_names_the_install_command(command, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for module in ("torch", "safetensors"):
        monkeypatch.setitem(sys.modules, module, None)
    result = invoke_cli(*command)
    assert result.exit_code == 2
    assert 'pip install "uavsim[torch]"' in result.stderr


def test_trained_policy_is_independent_of_the_torch_thread_count(tmp_path):
    original_thread_count, overrides = torch.get_num_threads(), {"steps": 1, "rounds": 1, "evaluation.problems": 0}
    overrides |= {"options.rollout_steps": 8, "options.epochs": 1}
    for thread_count in (1, 2):
        torch.set_num_threads(thread_count)
        uavsim.train("train_drl_rld", overrides=overrides, out=tmp_path / str(thread_count), plots=False)
    torch.set_num_threads(original_thread_count)
    assert (tmp_path / "1/policy.safetensors").read_bytes() == (tmp_path / "2/policy.safetensors").read_bytes()
