"""The redistribution solvers against closed forms, brute force, and independent dense linear programs."""

import csv
import json
from itertools import permutations, product

import networkx as nx
import numpy as np
import pytest
from scipy.optimize import linprog
from support import PROBLEMS_DIRECTORY, REPOSITORY_ROOT, invoke_cli

import uavsim
from uavsim.problems.redistribution import Exchange, RedistributionProblem, random_redistribution, redistributes

REDISTRIBUTION_DIRECTORY = REPOSITORY_ROOT / "benchmarks" / "redistribution_problems"
REFERENCES = list(csv.DictReader((REDISTRIBUTION_DIRECTORY / "reference.csv").read_text().splitlines()))
PAPER_PROBLEM_PATH = REDISTRIBUTION_DIRECTORY / "paper-6uav.json"
SOLVERS = ("none", "ot", "ot_paper", "joint")


def compute_objective_s(problem, plan):
    uavs = range(problem.num_uavs)
    round_s = max(problem.fixed_s[uav] + problem.compute_s_per_sample[uav] * plan[:, uav].sum() for uav in uavs)
    airtimes_s = {arc: problem.transfer_s_per_sample[arc] * plan[arc] for arc in permutations(uavs, 2) if plan[arc]}
    radio_s = max(sum(airtime_s for arc, airtime_s in airtimes_s.items() if uav in arc) for uav in uavs)
    return problem.rounds * round_s + radio_s


def enumerate_feasible_plans(problem):
    rows = [
        [row for row in product(*(range(count + 1 if np.isfinite(cost) else 1) for cost in costs)) if sum(row) == count]
        for count, costs in zip(problem.samples, problem.transfer_s_per_sample, strict=True)
    ]
    plans = np.array(list(product(*rows)))
    return plans[(plans.sum(axis=1) - plans.diagonal(axis1=1, axis2=2) <= problem.room).all(axis=1)]


def compute_dense_bound_s(problem):
    uav_count, transfer_s = problem.num_uavs, problem.transfer_s_per_sample
    outflow_rows = np.kron(np.eye(uav_count), np.ones(uav_count))
    inflow_rows = np.kron(np.ones(uav_count), np.eye(uav_count))
    ones, zeros = np.ones((uav_count, 1)), np.zeros((uav_count, 1))
    matrix = np.block(
        [
            [problem.compute_s_per_sample[:, None] * inflow_rows, -ones, zeros],
            [(outflow_rows + inflow_rows) * np.nan_to_num(transfer_s, posinf=0).ravel(), zeros, -ones],
            [inflow_rows * (1 - np.eye(uav_count)).ravel(), zeros, zeros],
        ]
    )
    row_bounds = np.concatenate([-problem.fixed_s, np.zeros(uav_count), problem.room])
    bounds = [(0, None if np.isfinite(arc_s) else 0) for arc_s in transfer_s.ravel()] + [(0, None)] * 2
    objective_costs = [0] * uav_count**2 + [problem.rounds, 1]
    return linprog(
        objective_costs, matrix, row_bounds, np.hstack([outflow_rows, zeros, zeros]), problem.samples, bounds
    ).fun


def sample_problem(seed, uav_count, sample_count):
    rng = np.random.default_rng(seed)
    return random_redistribution(
        rng,
        uav_count,
        sample_count,
        alpha=rng.choice([0.3, 3]),
        transfer_s=10 ** rng.uniform(-4, -0.5),
        linked_share=rng.choice([1, 0.5, 0.15]),
        room=None if rng.random() < 0.7 else sample_count // uav_count,
    )


def test_ot_reproduces_equations_26_and_27():
    expected_counts = np.array([6121, 11699, 13326, 5873, 10549, 12432])
    problem = RedistributionProblem.from_arrays(10, [10_000] * 6, 70 / expected_counts, [1] * 6, np.full((6, 6), 1e-4))
    for solver, expected_moved_count in (("ot", 8006), ("ot_paper", 60_000)):
        evaluation = uavsim.solve(problem, solver).evaluation
        assert evaluation.samples_moved == expected_moved_count
        assert evaluation.final_sample_counts.tolist() == expected_counts.tolist()


def test_objective_uses_max_radio_time_and_equation_5_max_link_time():
    problem = RedistributionProblem.from_arrays(
        3, [30, 0, 0], [1, 1, 1], [2, 2, 2], [[0, 0.1, 0.2], [1, 0, 1], [1, 1, 0]]
    )
    output = uavsim.solve(problem, "ot").as_dict()
    assert output["plan"][0] == [10, 10, 10]
    assert [output[name] for name in ("objective_s", "equation_5_s", "no_exchange_s")] == pytest.approx([39, 38, 96])


@pytest.mark.parametrize("reference", REFERENCES, ids=lambda row: row["problem"])
def test_joint_is_near_stored_bound_and_no_worse_than_baselines(reference):
    evaluations = {
        name: uavsim.solve(REDISTRIBUTION_DIRECTORY / f"{reference['problem']}.json", name).evaluation
        for name in SOLVERS
    }
    assert evaluations["none"].objective_s == pytest.approx(float(reference["no_exchange_s"]), rel=1e-5)
    assert 1 <= evaluations["joint"].objective_s / float(reference["lower_bound_s"]) <= 1.005
    assert evaluations["joint"].objective_s <= min(evaluations["none"].objective_s, evaluations["ot"].objective_s)


@pytest.mark.parametrize("seed", range(25))
def test_solvers_match_brute_force(seed):
    problem = sample_problem(seed, 3 + seed % 2, 9 - 3 * (seed % 2))
    plans = enumerate_feasible_plans(problem)
    optimum_s = min(compute_objective_s(problem, plan) for plan in plans)
    solution, evaluation, _ = uavsim.solve(problem, options={"gap": 0})
    assert evaluation.objective_s == pytest.approx(compute_objective_s(problem, evaluation.plan))
    assert evaluation.objective_s == pytest.approx(optimum_s)
    assert solution.status == "optimal"

    # The balanced counts ignore links. `ot` minimises the distance to them, the round time and the transport cost.
    solution, evaluation, _ = uavsim.solve(problem, "ot")
    balanced_counts = np.zeros(problem.num_uavs, int)
    for _ in range(problem.samples.sum()):
        balanced_counts[problem.round_s(balanced_counts + 1).argmin()] += 1
    counts_by_plan = plans.sum(axis=1)
    min_distance = abs(counts_by_plan - balanced_counts).sum(axis=1).min()
    assert abs(evaluation.final_sample_counts - balanced_counts).sum() == min_distance
    assert evaluation.round_s == problem.round_s(counts_by_plan).max(axis=1).min()
    costs = (plans * np.nan_to_num(problem.transfer_s_per_sample, posinf=0)).sum(axis=(1, 2))
    has_same_counts = (counts_by_plan == evaluation.final_sample_counts).all(axis=1)
    assert evaluation.transport_cost_s == pytest.approx(costs[has_same_counts].min())
    assert (solution.note is None) == (evaluation.final_sample_counts == balanced_counts).all()


@pytest.mark.parametrize("seed", range(20))
def test_column_generation_matches_dense_programs(seed):
    problem = sample_problem(seed, 10 + seed, 60_000)
    solution, evaluation, _ = uavsim.solve(problem)
    bound_s = compute_dense_bound_s(problem)
    assert bound_s * (1 - 1e-6) <= solution.lower_bound_s <= evaluation.objective_s <= 1.005 * bound_s

    ot_evaluation = uavsim.solve(problem, "ot").evaluation
    assert evaluation.objective_s <= min(ot_evaluation.objective_s, evaluation.no_exchange_s)
    graph = nx.DiGraph()
    for uav in range(problem.num_uavs):
        graph.add_node(("from", uav), demand=-problem.samples[uav])
        graph.add_node(("stored", uav), demand=ot_evaluation.final_sample_counts[uav])
        graph.add_edge(("from", uav), ("stored", uav))
        graph.add_edge(("to", uav), ("stored", uav), capacity=problem.room[uav])
    for sender, receiver in np.argwhere(np.isfinite(problem.transfer_s_per_sample)).tolist():
        graph.add_edge(
            ("from", sender), ("to", receiver), weight=round(1e12 * problem.transfer_s_per_sample[sender, receiver])
        )
    assert ot_evaluation.transport_cost_s == pytest.approx(nx.min_cost_flow_cost(graph) / 1e12, rel=1e-6)


def test_ot_avoids_missing_links_and_reports_infeasible_target_counts(tmp_path):
    costs = [[0, 1e-3, None], [1e-3, 0, None], [None, None, 0]]
    fields = {"rounds": 1, "samples": [90, 0, 0], "compute_s_per_sample": [1] * 3, "fixed_s": [0] * 3}
    (path := tmp_path / "cut.json").write_text(json.dumps(fields | {"transfer_s_per_sample": costs}))
    output = json.loads(invoke_cli("solve", path, "--solver", "ot", "--json").output)
    assert output["plan"] == [[45, 45, 0], [0, 0, 0], [0, 0, 0]]
    assert "differ by 30" in output["note"]
    assert output["note"] in invoke_cli("solve", path, "--solver", "ot").output


def test_joint_moves_samples_only_below_break_even_transfer_time():
    def count_moved_samples(transfer_s):
        costs = [[0, transfer_s], [transfer_s, 0]]
        problem = RedistributionProblem.from_arrays(10, [100, 0], [1, 1], [0, 0], costs)
        return uavsim.solve(problem).evaluation.samples_moved

    assert (count_moved_samples(9.9), count_moved_samples(10), count_moved_samples(1e12)) == (50, 0, 0)


def test_cli_distinguishes_problem_kinds():
    mixed_result = invoke_cli(
        "solve", PAPER_PROBLEM_PATH, PROBLEMS_DIRECTORY / "overload-4uav.json", "--solver", "none"
    )
    assert mixed_result.exit_code == 2
    assert "none solves redistribution problems" in mixed_result.output
    assert "joint" in invoke_cli("solve", PAPER_PROBLEM_PATH, "--solver", "greedy").output
    assert json.loads(invoke_cli("solve", PAPER_PROBLEM_PATH, "--json").output)["status"] == "optimal"
    solver_list_output = invoke_cli("solvers").output
    assert all(name in solver_list_output for name in (*SOLVERS, "greedy"))
    assert set(uavsim.solvers("redistribution")) == set(SOLVERS)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"kind": "routing"}, 'kind: there are no "routing" problems'),
        ({"rounds": 0}, "rounds: must be greater"),
        ({"samples": [1.5] * 6}, "samples.0: must be a valid integer"),
        ({"samples": [10**9] * 6}, "limit is 1,000,000,000"),
        ({"samples": [1] * 1001}, "at most 1000"),
        ({"fixed_s": [1]}, "fixed_s: has 1 entries"),
        ({"fixed_s": [float("nan")] * 6}, "fixed_s.0"),
        ({"compute_s_per_sample": [0] * 6}, "compute_s_per_sample.0"),
        ({"transfer_s_per_sample": [[0] * 5] * 6}, "transfer_s_per_sample.0: has 5 entries"),
        ({"transfer_s_per_sample": [[1000] * 6] * 6}, "keeping a sample takes no time"),
    ],
)
def test_invalid_file_error_names_file_and_field(tmp_path, overrides, message):
    (path := tmp_path / "invalid.json").write_text(json.dumps(json.loads((PAPER_PROBLEM_PATH).read_text()) | overrides))
    with pytest.raises(uavsim.InputError, match=f"invalid.json.*{message}"):
        uavsim.solve(path)


@pytest.mark.parametrize("solver", SOLVERS)
def test_builtin_solvers_pass_check_solver(solver):
    assert uavsim.check_solver(solver) == 18


@pytest.mark.parametrize(
    ("solver", "message"),
    [
        (lambda problem: None, "expected 3 rows of 3"),
        (lambda problem: problem.keep_all() / 2, "not a non-negative integer"),
        (lambda problem: 2 * problem.keep_all(), "sums to"),
        (lambda problem: np.roll(problem.keep_all(), 1, axis=1), "no link"),
        (lambda problem: Exchange(problem.keep_all(), "optimal"), "brute force finds a better"),
        (lambda problem: Exchange(problem.keep_all(), lower_bound_s=1e9), "lower bound"),
    ],
)
def test_check_solver_rejects_invalid_solver(solver, message):
    with pytest.raises(uavsim.SolverError, match=message):
        uavsim.check_solver(solver, kind="redistribution")
    with pytest.raises(uavsim.SolverError, match=message):
        uavsim.check_solver(redistributes(solver))


def test_received_samples_do_not_exceed_free_capacity():
    problem = RedistributionProblem.from_arrays(10, [100, 0], [1, 1], [0, 0], [[0, 0.01], [0.01, 0]], room=[None, 20])
    assert [uavsim.solve(problem, solver).evaluation.samples_moved for solver in SOLVERS] == [0, 20, 20, 20]
    with pytest.raises(uavsim.SolverError, match="free capacity is 20"):
        uavsim.solve(problem, lambda problem: [[50, 50], [0, 0]])
