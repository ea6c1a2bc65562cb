"""Users as sources, destinations and hosts, under every placement solver."""

import math
from itertools import groupby, pairwise, product

import numpy as np
import pytest
from support import make_edge_scenario, make_layer, make_task_requests, simulate_requests

import uavsim
from uavsim.errors import SolverError
from uavsim.problems import Room, decide_placement, load_solver
from uavsim.problems.placement.generate import sample_user_problem

EXACT_SOLVERS = ["ilp", "highs", "cpsat"]
ADAPTIVE_SOLVERS = [
    *("queue_aware", "search", "greedy", "genetic", "earliest_finish", "neurosurgeon", "ppo"),
    *("nearest", "hrm", "layer_avg", "comp_avg", "random", *EXACT_SOLVERS),
]
NETWORK = {"input": "8 Mbit", "layers": [make_layer("0.1 GMAC", "0.1 Mbit"), make_layer("5 GMAC", "1 kbit")]}
DRAWN_TASK = {"input": ["0.1 Mbit", "1 Mbit"], "cycles_per_bit": 1000}


def place_on_any_host(problem, rng):
    """A solver that knows nothing of users: it tries every host index in random order."""
    room, assignment = Room(problem), []
    for request in problem.requests:
        paths = ([host] * len(request.model.layers) for host in rng.permutation(problem.num_hosts))
        assignment.append(next((path for path in paths if room.take(request, path)), None))
    return assignment


def list_paths(problem, request):
    """Yield the latency, the memory by host and the work by host of each valid path, without the evaluator."""
    model, hardware, s_per_bit = request.model, problem.hardware, problem.network.all_s_per_bit
    bits, ground = model.cut_bits, problem.num_uavs
    for path in product(np.flatnonzero(hardware.is_host), repeat=len(model.layers)):
        nodes = [request.source, *path, ground if request.destination is None else request.destination]
        hops = list(pairwise(nodes))
        if any(sender != host > ground for sender, host in hops[:-1]) or math.inf in map(s_per_bit.item, hops):
            continue
        latency_s, usage = sum(size * s_per_bit[hop] for size, hop in zip(bits, hops, strict=True)), np.zeros((2, 5))
        for layer, host in zip(model.layers, path, strict=True):
            time_s = layer.macs / (hardware.cycles_per_s if model.is_task else hardware.macs_per_s)[host]
            latency_s += time_s
            usage[:, host] += layer.memory_bytes, time_s * hardware.macs_per_s[host] - 1e-3
        for host, layers in groupby(range(len(path)), path.__getitem__) if hardware.resident_weights else ():
            usage[0, host] += max(bits[layer] + bits[layer + 1] for layer in layers) / 8
        yield 0, latency_s, usage


def find_optimum(problem):
    """Return the minimum unplaced count, and then the minimum latency."""
    options = [[(1, 0.0, 0), *list_paths(problem, request)] for request in problem.requests]
    totals = (tuple(map(sum, zip(*choice, strict=True))) for choice in product(*options))
    return min(total[:2] for total in totals if np.all(total[2] <= np.array([problem.memory_bytes, problem.budget])))


@pytest.fixture(scope="module")
def solved_problems():
    rng = np.random.default_rng(0)
    problems = [sample_user_problem(rng, has_resident_weights=index % 2 == 1) for index in range(16)]
    return [(problem, *find_optimum(problem)) for problem in problems]


@pytest.mark.parametrize(
    ("name", "options"),
    [*product(EXACT_SOLVERS, [{}, {"presolve": False}]), ("highs", {"formulation": "textbook"})],
    ids=str,
)
def test_exact_solver_matches_brute_force(name, options, solved_problems):
    solver, user_count = load_solver(name, options).build_solver(np.random.default_rng(0)), 0
    for problem, unplaced_count, latency_s in solved_problems:
        solution, evaluation, _ = decide_placement(solver, problem)
        assert (solution.status, evaluation.unplaced) == ("optimal", unplaced_count)
        assert evaluation.cost == pytest.approx(latency_s, rel=1e-6)
        user_count += sum(hosts[0] in problem.user_hosts for hosts in solution.assignment if hosts)
    assert user_count > 5


@pytest.mark.parametrize("name", sorted({*ADAPTIVE_SOLVERS, "local", "offload"} - {*EXACT_SOLVERS}))
def test_heuristic_is_feasible_and_no_better_than_brute_force(name, solved_problems):
    solver = load_solver(name).build_solver(np.random.default_rng(0))
    for problem, unplaced_count, latency_s in solved_problems:
        evaluation = decide_placement(solver, problem).evaluation
        assert (evaluation.unplaced, evaluation.cost) >= (unplaced_count, latency_s * (1 - 1e-9))


@pytest.mark.parametrize("weights", ["resident", "per_request"])
@pytest.mark.parametrize("solver", [*ADAPTIVE_SOLVERS, place_on_any_host])
def test_solver_serves_every_user_that_can_be_served(solver, weights):
    """No node reaches the ground. user2 and user3 are out of range, and user1 and user3 do not compute."""
    scenario = make_edge_scenario(
        duration=3, drain=15, models={"net": NETWORK}, ground={"position": [-900, 0]}, placement={"weights": weights}
    )
    scenario["uavs"][0]["memory"] = "1 GB"
    scenario["users"] += [{"frequency": "10 GHz", "positions": [[900, 0]]}, {"positions": [[900, 50]]}]
    stream = {"source": [0, "users"], "deliver_to": "source"}
    scenario["requests"] = [stream | {"task": DRAWN_TASK}, stream | {"model": "net", "arrivals": "times", "times": [1]}]
    for row in simulate_requests(scenario, solver=solver):
        if row["source"] == "user3":
            assert (row["status"], row["reason"]) == ("unfinished", "no_route")
        else:
            assert row["status"] == "completed"
            assert set(str(row["hosts"]).split()) <= {"0", str(row["source"])} - {"user1"}


@pytest.mark.parametrize(
    ("solver", "expected_hosts"),
    [
        ("local", ["user0", None]),
        ("nearest", ["0", "0"]),
        ("earliest_finish", ["0", "0"]),
        *((name, ["user0 0", "0"]) for name in ("neurosurgeon", "queue_aware", "greedy", "ilp")),
    ],
)
def test_network_is_cut_between_user_and_uav(solver, expected_hosts):
    streams = [{"model": "net", "source": f"user{user}", "arrivals": "times", "times": [10 * user]} for user in (0, 1)]
    scenario = make_edge_scenario(models={"net": NETWORK}, requests=streams)
    scenario["uavs"][0]["memory"] = "1 GB"
    rows = simulate_requests(scenario, solver=solver)
    assert [str(row["hosts"]) if row["status"] == "completed" else None for row in rows] == expected_hosts
    if expected_hosts[0] == "user0 0":
        assert rows[0]["latency_s"] == pytest.approx(0.1 + 0.01 + 1 + 1e-4)


@pytest.mark.parametrize(
    ("source", "host", "message"),
    [
        ("user1", 2, r"user0 \(host 2\) runs only the first layers of its own requests, but this input is at user1"),
        (0, 2, "but this input is at UAV 0"),
        ("user1", 3, r"user1 \(host 3\) does not compute"),
        ("user0", 1, r"the ground \(host 1\) does not compute"),
    ],
)
def test_evaluator_names_an_invalid_host(source, host, message):
    with pytest.raises(SolverError, match=message):
        uavsim.run(make_edge_scenario(requests=[make_task_requests([0], source)]), solver=lambda problem: [[host]])


@pytest.mark.parametrize("solver", ["queue_aware", "greedy", "earliest_finish", "neurosurgeon"])
def test_energy_weight_includes_the_users_processor_and_radio(solver):
    """Locally, the task takes 0.1 s and κ f² × 1e9 cycles = 10 J. Offloading takes 0.4 s and less than 2 J."""
    user = {"frequency": "10 GHz", "capacitance": 1e-28, "positions": [[200, 0]]}
    stream = make_task_requests([0], task={"input": "2 Mbit", "cycles": 1e9}, deliver_to="source")
    scenario = make_edge_scenario(users=[user], requests=[stream])
    scenario["uavs"][0]["capacitance"] = 1e-30
    for weight_s_per_j, expected_host in ((0.01, "user0"), (0.1, "0")):
        (row,) = simulate_requests(scenario | {"placement": {"energy_weight": weight_s_per_j}}, solver=solver)
        assert str(row["hosts"]) == expected_host


@pytest.mark.parametrize("solver", ["queue_aware", "greedy", "earliest_finish"])
def test_solver_follows_a_frequency_change(solver):
    simulation = uavsim.Simulation(make_edge_scenario(requests=[make_task_requests([0, 5, 10])]), solver=solver)
    for time_s, frequency_hz in ((4, 2.5e9), (9, 0.5e9)):
        simulation.advance(until_s=time_s)
        simulation.set_frequency({0: frequency_hz})
    table = simulation.finish().table("requests")
    assert table.hosts.astype(str).tolist() == ["0", "0", "user0"]
    assert table.latency_s.tolist() == pytest.approx([0.6, 1.0, 2.0]) == table.planned_s.tolist()


def test_problem_has_the_current_backlog_budget_and_energy_costs():
    records = []

    def record_problem(problem):
        rates = np.array(problem.hardware.energy_cost_rates)[:, 2]
        records.append((problem.situation.processor_backlog_s[2], problem.budget[2], *rates[:2]))
        return [[2]]

    placement = {"energy_weight": 1, "compute_window": 10}
    energy = {"radio_power": "1 W", "amplifier_efficiency": 0.5}
    scenario = make_edge_scenario(requests=[make_task_requests([0, 2])], placement=placement, energy=energy)
    simulation = uavsim.Simulation(scenario, solver=record_problem)
    simulation.advance(until_s=1)
    simulation.set_frequency({"user0": 0.5e9})
    simulation.set_transmit_power({"user0": 2})
    simulation.finish()
    assert records[1] == pytest.approx((1, 5e9 - 0.5e9, 1e-28 * 0.5e9**3, 1 + 2 / 0.5))


def test_queue_aware_decides_by_the_drawn_size():
    """An upload takes 0.2 s and saves 0.8 ns per cycle, so it pays above 2.5e8 cycles."""
    task = {"input": "2 Mbit", "cycles": [1e7, 5e8]}
    table = uavsim.run(make_edge_scenario(requests=[make_task_requests(list(range(20)), task=task)])).table("requests")
    assert (table.hosts.astype(str) == "0").tolist() == (table.cycles > 2.5e8).tolist()
    assert table.hosts.nunique() == 2


def test_overload_keeps_one_backlog_group_for_each_stream():
    offer_sizes = []

    def decline_requests(problem):
        offer_sizes.append(len(problem.requests))
        return [None] * len(problem.requests)

    stream = {"source": "users", "task": DRAWN_TASK, "arrivals": "poisson", "rate": 20}
    result = uavsim.run(make_edge_scenario(requests=[stream], epoch=100), solver=decline_requests)
    assert result.summary["requests"] > 700
    assert max(offer_sizes) == 2 * 32
