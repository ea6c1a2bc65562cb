"""The baselines against hand-computed placements, and every solver on malformed and degenerate problems."""

import json

import numpy as np
import oracle
import pytest
from support import (
    PROBLEMS_DIRECTORY,
    invoke_cli,
    make_layer,
    make_line_scenario,
    make_timed_requests,
    simulate_requests,
)

import uavsim
from uavsim.problems import InputError


def solve_line_problem(tmp_path, solver, memory_bytes, layer_macs, request_count=1):
    """Return the assignment for one-byte layers on a line of UAVs, with UAV 0 as the source."""
    uavs = range(len(memory_bytes))
    layers = [{"memory_bytes": 1, "macs": macs, "output_bits": 1} for macs in layer_macs]
    problem = {
        "uavs": [
            {"memory_bytes": size_bytes, "budget_macs": 99, "macs_per_s": 1, "ground_bps": 1}
            for size_bytes in memory_bytes
        ],
        "rate_bps": [[1 / (abs(sender - receiver) or 1) for receiver in uavs] for sender in uavs],
        "models": {"m": {"input_bits": 1, "layers": layers}},
        "requests": [{"model": "m", "source": 0}] * request_count,
        "unplaced_penalty_s": 1000,
    }
    return uavsim.solve(oracle.write_problem_file(problem, tmp_path), solver).as_dict()["assignment"]


@pytest.mark.parametrize(
    ("solver", "memory_bytes", "layer_macs", "expected_hosts"),
    [
        ("nearest", [1, 2, 3, 9], (1, 1, 1, 1), [0, 2, 2, 2]),  # the nearest host that can run all later layers
        ("nearest", [1, 2, 2, 2], (1, 1, 1, 1), [0, 1, 1, 2]),  # otherwise, a host that can run the next layer
        ("hrm", [1, 2, 9, 3], (1, 1, 1, 1), [0, 2, 2, 2]),
        ("layer_avg", [9, 9], (5, 1, 1, 1, 1), [0, 0, 0, 1, 1]),
        ("comp_avg", [9, 9], (5, 1, 1, 1, 1), [0, 1, 1, 1, 1]),
        ("layer_avg", [9, 0, 9, 9, 9], (1, 1, 1), [0, 2, 3]),  # a UAV without memory is skipped
        ("layer_avg", [1, 3], (1, 1, 1, 1), [1, 1, 0, 1]),  # a block that exceeds every capacity is halved
        ("local", [3, 9], (1, 1, 1, 1), None),
    ],
)
def test_baseline_matches_hand_computed_placement(tmp_path, solver, memory_bytes, layer_macs, expected_hosts):
    assert solve_line_problem(tmp_path, solver, memory_bytes, layer_macs) == [expected_hosts]


def test_random_samples_hosts_uniformly(tmp_path):
    assignment = solve_line_problem(tmp_path, "random", [999] * 4, layer_macs=(0, 0, 0, 0), request_count=200)
    assert np.bincount(np.ravel(assignment)) == pytest.approx([200] * 4, rel=0.2)


@pytest.mark.parametrize("problem_path", sorted(PROBLEMS_DIRECTORY.glob("*-1req-*.json")), ids=lambda path: path.stem)
def test_greedy_is_optimal_for_a_single_request(problem_path):
    greedy_s, optimum_s = (uavsim.solve(problem_path, solver).evaluation.objective_s for solver in ("greedy", "highs"))
    assert greedy_s == pytest.approx(optimum_s)


def test_local_skips_request_that_exceeds_capacity():
    models = {
        "net": {"input": "1 bit", "layers": [make_layer(memory="600 MB")]},
        "small": {"input": "1 bit", "layers": [make_layer()]},
    }
    scenario = make_line_scenario(
        models=models, requests=[make_timed_requests([0, 0]), make_timed_requests([0], model="small")]
    )
    assert [row["wait_s"] for row in simulate_requests(scenario)] == [0, 1, 0]


def test_offload_requires_ground_server():
    with pytest.raises(InputError, match=r"ground\.compute"):
        uavsim.check(make_line_scenario(), solver="offload")


@pytest.mark.parametrize(
    ("mutate_problem", "field"),
    [
        (lambda problem: problem["uavs"][1].pop("memory_bytes"), "uavs.1.memory_bytes"),
        (lambda problem: problem["uavs"][0].update(macs_per_s=0), "uavs.0.macs_per_s"),
        (lambda problem: problem["rate_bps"][2].pop(), "rate_bps"),
        (lambda problem: problem["rate_bps"][0].__setitem__(1, -5), "rate_bps.0.1"),
        (lambda problem: problem["rate_bps"][0].__setitem__(1, float("nan")), "rate_bps.0.1"),
        (lambda problem: problem["requests"][2].update(source=3), "requests.2.source"),
        (lambda problem: problem["requests"][0].update(model="c"), "requests.0.model"),
        (lambda problem: problem["models"]["a"]["layers"][0].update(macs="many"), "models.a.layers.0.macs"),
        (lambda problem: problem["models"]["b"].update(layers=[]), "models.b.layers"),
        (lambda problem: problem["models"]["b"].update(value_bits=[8]), "models.b.value_bits"),
        (lambda problem: problem.update(kind="routing"), "kind"),
        (lambda problem: problem.pop("unplaced_penalty_s"), "unplaced_penalty_s"),
    ],
)
def test_malformed_problem_error_names_the_field(tmp_path, mutate_problem, field):
    mutate_problem(problem := oracle.sample_small_problem(0))
    result = invoke_cli("solve", oracle.write_problem_file(problem, tmp_path), "--solver", "local")
    assert result.exit_code == 2
    assert f"problem.json: {field}: " in result.output


@pytest.mark.parametrize("solver", ["ilp", "highs", "cpsat", "search", "queue_aware", "greedy", "nearest", "comp_avg"])
@pytest.mark.parametrize(
    "mutate_problem",
    [
        lambda problem: problem.update(requests=[]),
        lambda problem: problem.update(requests=[], uavs=[], rate_bps=[]),
        lambda problem: [uav.update(memory_bytes=0, budget_macs=0, macs_per_s=0) for uav in problem["uavs"]],
        lambda problem: [uav.update(ground_bps=0) for uav in problem["uavs"]],
    ],
    ids=["no requests", "no UAVs", "no operational UAV", "no route to the ground"],
)
def test_degenerate_problem_leaves_all_requests_unplaced(tmp_path, solver, mutate_problem):
    mutate_problem(problem := oracle.sample_small_problem(1))
    path = oracle.write_problem_file(problem, tmp_path)
    solutions = [
        json.loads(line) for line in invoke_cli("solve", path, path, "--solver", solver, "--json").stdout.splitlines()
    ]
    assert [solution["assignment"] for solution in solutions] == [[None] * len(problem["requests"])] * 2
    assert solutions[0]["objective_s"] == pytest.approx(len(problem["requests"]) * problem["unplaced_penalty_s"])
