"""The deployment solvers, against brute force, constructed optima and each other."""

from itertools import product

import numpy as np
import pytest
from uavsim_solvers.pipeline.bounds import compute_upper_bound
from uavsim_solvers.pipeline.enumeration import improve_by_enumeration
from uavsim_solvers.pipeline.packing import pack_stages
from uavsim_solvers.pipeline.selection import select_best_ranges
from uavsim_solvers.pipeline.state import decode_layout

import uavsim
from uavsim.problems import InputError
from uavsim.problems.deployment import DeploymentProblem, evaluate_deployment, sample_deployment_problem


def compute_throughput(problem, solver="pipeline", **options):
    return uavsim.solve(problem, solver, options=options).evaluation.throughput_per_s


def find_optimum(problem):
    choices = product(*([None, *problem.list_ranges(host)] for host in range(problem.host_count)))
    return max(evaluate_deployment(problem, ranges).throughput_per_s for ranges in choices)


def sample_irregular_problem(seed):
    """Return a tiny problem with non-monotone throughputs, and asymmetric, slow and missing links."""
    rng = np.random.default_rng(seed)
    throughputs = [rng.uniform(1, 10, rng.integers(1, 3)) for _ in range(4)]
    links = rng.uniform(0, 9, (4, 4)) * (rng.random((4, 4)) < 0.8)
    return DeploymentProblem.from_arrays(2 + seed % 2, throughputs, links, *rng.uniform(1, 12, (2, 4)))


@pytest.mark.parametrize("solver", ["pipeline", "petals", "memory_split", "helix"])
def test_solver_satisfies_the_contract(solver):
    assert solver in uavsim.solvers("deployment")
    assert uavsim.check_solver(solver, strict=solver != "helix") == (9 if solver == "helix" else 13)


@pytest.mark.parametrize("seed", range(8))
def test_solvers_match_brute_force(seed):
    problem = sample_irregular_problem(seed)
    optimum = pytest.approx(optimum_per_s := find_optimum(problem), rel=1e-6)
    assert compute_upper_bound(problem) >= optimum_per_s * (1 - 1e-9)
    best, bound_per_s = improve_by_enumeration(problem, select_best_ranges(problem, []))
    assert (best.throughput_per_s, bound_per_s) == (optimum, optimum)
    for solver, options in [("pipeline", {}), ("helix", {"backend": ["highs", "cbc", "cp_sat"][seed % 3]})]:
        solution, evaluation, _ = uavsim.solve(problem, solver, options=options)
        assert (evaluation.throughput_per_s, solution.upper_bound_per_s) == (optimum, optimum)
        assert solution.status == "optimal"


def test_bound_charges_for_indivisible_hosts():
    # The work bound is 12 × 60 / 18 = 40. A throughput above 30 takes a host per layer, or two hosts per two layers.
    problem = DeploymentProblem.from_arrays(18, [[60, 30]] * 12, 1000)
    solution, evaluation, _ = uavsim.solve(problem)
    assert (evaluation.throughput_per_s, solution.status) == (30, "optimal")


@pytest.mark.parametrize("seed", range(3))
def test_disconnected_clusters_get_pipelines_with_different_cuts(seed):
    clusters = np.random.default_rng(seed).permutation([0] * 4 + [1] * 6)
    throughputs = [[12, 6, 4] if cluster == 0 else [10, 5] for cluster in clusters]
    problem = DeploymentProblem.from_arrays(12, throughputs, 100 * (clusters[:, None] == clusters))
    assert compute_throughput(problem) == pytest.approx(4 + 5)


def test_stage_packing_pairs_unlike_hosts():
    problem = DeploymentProblem.from_arrays(6, [[20, 7], [9, 3]] * 3, 100)
    assert evaluate_deployment(problem, decode_layout(problem, pack_stages(problem, 1, 99))).throughput_per_s == 10
    assert pack_stages(problem, 10, 99) is None


def test_slow_links_are_used_in_parallel():
    problem = DeploymentProblem.from_arrays(3, [[100]] * 12, 1)
    assert compute_throughput(problem) == pytest.approx(18)  # stages of 3, 6 and 3 hosts


def test_only_path_through_sparse_links_is_found():
    positions = np.random.default_rng(0).permutation(16)
    problem = DeploymentProblem.from_arrays(32, [[10, 5]] * 16, 100 * (positions[:, None] + 1 == positions))
    assert compute_throughput(problem) == 5


@pytest.mark.parametrize("solver", uavsim.solvers("deployment"))
@pytest.mark.parametrize("throughputs", [[[5], [5]], [[], []]])
def test_model_that_does_not_fit_has_no_flow(solver, throughputs):
    evaluation = uavsim.solve(DeploymentProblem.from_arrays(3, throughputs, 100), solver).evaluation
    assert (evaluation.ranges, evaluation.throughput_per_s) == ([None, None], 0)


@pytest.mark.parametrize(
    "settings",
    [{"cluster_count": 3}, {"has_unequal_layers": True}, {"link_ratio": 0.5, "shares_airtime": True}],
    ids=str,
)
def test_pipeline_beats_the_heuristics(settings):
    problem = sample_deployment_problem(np.random.default_rng(5), **settings)
    baseline_per_s = max(compute_throughput(problem, solver) for solver in ("petals", "memory_split"))
    assert 0 < baseline_per_s < compute_throughput(problem)


def test_memory_split_is_proportional():
    problem = DeploymentProblem.from_arrays(8, [[1] * 3, [1] * 6, [1] * 3], 100)
    assert uavsim.solve(problem, "memory_split").evaluation.ranges == [(4, 2), (0, 4), (6, 2)]


def test_petals_adds_a_host_to_the_weakest_window():
    problem = DeploymentProblem.from_arrays(4, [[9, 9], [4, 4], [3, 3]], 100)
    assert uavsim.solve(problem, "petals").evaluation.ranges == [(0, 2), (2, 2), (2, 2)]


def test_helix_rejects_unequal_layers():
    with pytest.raises(InputError, match="requires equal layers"):
        uavsim.solve(sample_deployment_problem(np.random.default_rng(0), has_unequal_layers=True), "helix")


@pytest.mark.parametrize(("demand_per_s", "expected_ranges"), [(20, [(0, 2), None]), (60, [(0, 1), (1, 1)])])
def test_light_demand_gets_the_fewest_hops(demand_per_s, expected_ranges):
    problem = DeploymentProblem.from_arrays(2, [[80, 40], [70]], 100, [1000, 0], demand_per_s=demand_per_s)
    assert uavsim.solve(problem).evaluation.ranges == expected_ranges
