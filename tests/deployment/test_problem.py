"""The deployment problem's evaluator, file format and commands."""

import json

import numpy as np
import pytest
from support import invoke_cli

import uavsim
from uavsim.problems import InfeasibleError, InputError, SolverError
from uavsim.problems.deployment import TERMINAL, Deployment, DeploymentProblem, deploys, evaluate_deployment

HOST = {"throughput_per_s": [10, 4], "source_per_s": 100, "sink_per_s": 100}
DOCUMENT = {"kind": "deployment", "layer_count": 3, "hosts": [HOST, HOST], "link_per_s": [[0, 3], [2, 0]]}


@pytest.fixture
def write_problem(tmp_path):
    def write_document(**changes):
        document = {key: value for key, value in (DOCUMENT | changes).items() if value is not None}
        (path := tmp_path / "problem.json").write_text(json.dumps(document), encoding="utf-8-sig")
        return path

    return write_document


def test_flow_divides_between_hosts_of_one_stage():
    problem = DeploymentProblem.from_arrays(2, [[10], [3], [8], [9, 9]], [[0, 5, 4, 9]] * 4, sink_per_s=[9, 9, 9, 0])
    evaluation = evaluate_deployment(problem, [(0, 1), (1, 1), (1, 1), (0, 2)])
    assert evaluation.throughput_per_s == 7
    assert evaluation.flows_per_s == {(TERMINAL, 0): 7, (0, 1): 3, (0, 2): 4, (1, TERMINAL): 3, (2, TERMINAL): 4}
    assert evaluation.list_used_ranges() == [(0, 1), (1, 1), (1, 1), None]


def test_overlapping_ranges_carry_no_flow():
    problem = DeploymentProblem.from_arrays(3, [[5, 5]] * 2, 100)
    assert evaluate_deployment(problem, [(0, 2), (1, 2)]).throughput_per_s == 0


def test_link_capacity_depends_on_the_cut():
    problem = DeploymentProblem.from_arrays(3, [[50, 50]] * 2, 12, tensor_sizes=[9, 4, 2, 9])
    assert evaluate_deployment(problem, [(0, 1), (1, 2)]).throughput_per_s == 3
    assert evaluate_deployment(problem, [(0, 2), (2, 1)]).throughput_per_s == 6


def test_shared_airtime_goes_to_the_faster_link_first():
    airtime_s = np.zeros((4, 4, 1))
    airtime_s[0, 1], airtime_s[0, 2] = 0.05, 0.25
    problem = DeploymentProblem.from_arrays(2, [[99], [5], [99]], 99, tensor_sizes=[1, 2, 1], airtime_s=airtime_s)
    evaluation = evaluate_deployment(problem, [(0, 1), (1, 1), (1, 1)])
    assert (evaluation.flows_per_s[0, 1], evaluation.flows_per_s[0, 2]) == pytest.approx((5, 1))  # 0.5 s each
    assert evaluation.throughput_per_s == pytest.approx(6)


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        ([None], "expected 2 ranges"),
        ([(0, 3), None], "host 0 cannot hold 3 layers"),
        ([None, (2, 2)], "host 1 cannot hold 2 layers from layer 2"),
        ([(-1, 1), None], "from layer -1"),
        ([(0, 0), None], "cannot hold 0 layers"),
        ([(0, 1.5), None], "two integers"),
        (None, "two integers"),
    ],
)
def test_invalid_ranges_are_rejected(ranges, message):
    with pytest.raises(InfeasibleError, match=message):
        evaluate_deployment(DeploymentProblem.from_arrays(3, [[5, 5]] * 2, 100), ranges)


@pytest.mark.parametrize("kind", ["deployment", None])
def test_solve_command_prints_the_deployment(write_problem, kind):
    output = json.loads(invoke_cli("solve", write_problem(kind=kind), "--json").stdout)
    assert list(output) == ["ranges", "throughput_per_s", "upper_bound_per_s", "status", "solve_s"]
    assert output["ranges"] in ([[0, 1], [1, 2]], [[0, 2], [2, 1]])
    assert (output["throughput_per_s"], output["status"]) == (3, "optimal")
    assert "2/2" in invoke_cli("solve", write_problem(kind=kind)).stdout


def test_file_holds_unequal_layers_and_airtime(write_problem):
    host = {"range_throughput_per_s": [[9], [8, 7], []], "source_per_s": 100, "sink_per_s": 100}
    path = write_problem(hosts=[host, host], link_per_s=[[0, 12], [0, 0]], tensor_sizes=[1, 2, 1, 1])
    assert uavsim.solve(path).as_dict()["throughput_per_s"] == 6
    path = write_problem(hosts=[host, host], airtime_s=[[[0, 0.5, 0], [1, 0, 0.25], [0.25, 0, 0]]])
    assert uavsim.solve(path).as_dict()["throughput_per_s"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"layer_count": 0}, "layer_count: must be greater"),
        ({"layer_count": 10**6}, "layer_count: must be less"),
        ({"hosts": []}, "hosts: must have at least 1"),
        ({"hosts": [HOST, HOST | {"throughput_per_s": [float("nan")]}]}, "hosts.1.throughput_per_s.0"),
        ({"hosts": [HOST, HOST | {"throughput_per_s": None}]}, "hosts.1: must have either"),
        ({"hosts": [HOST, HOST | {"memory": 1}]}, "hosts.1.memory: is not a known field"),
        ({"link_per_s": [[0, 1], [1]]}, "link_per_s.1: has 1 entries, but must have 2"),
        ({"link_per_s": [[0, -1], [1, 0]]}, "link_per_s.0.1"),
        ({"tensor_sizes": [1, 1, 1]}, "tensor_sizes: has 3 entries, but must have 4"),
        ({"airtime_s": [[[0, 0], [0, 0]]]}, "airtime_s.0: has 2 entries, but must have 3"),
        (
            {
                "layer_count": 1000,
                "hosts": [HOST | {"throughput_per_s": [1] * 999}] * 11,
                "link_per_s": [[1] * 11] * 11,
            },
            "limit of 10,000,000 ranges",
        ),
    ],
)
def test_invalid_file_is_rejected(write_problem, changes, message):
    with pytest.raises(InputError, match=message):
        uavsim.solve(write_problem(**changes))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"status": "optimal"}, "brute force finds a better"),
        ({"upper_bound_per_s": 1.0}, "below the optimum"),
        ({"upper_bound_per_s": -1.0}, "below the solution's throughput"),
    ],
)
def test_contract_check_rejects_false_claims(fields, message):
    with pytest.raises(SolverError, match=message):
        uavsim.check_solver(deploys(lambda problem: Deployment([None] * problem.host_count, **fields)))
