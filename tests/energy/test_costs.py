"""Measured times and the energy weight in the cost builder, against an independent brute-force implementation."""

import math
from itertools import pairwise, permutations, product

import numpy as np
import oracle
import pytest
from support import make_layer, make_line_scenario, make_timed_requests

import uavsim
from uavsim.problems import plan


def sample_measured_problem(seed):
    """Return a small problem with measured times for some UAVs and models, and an energy weight for odd seeds."""
    problem, rng = oracle.sample_small_problem(seed), np.random.default_rng([seed, 1])
    for uav in problem["uavs"]:
        uav["layer_times_s"] = {
            name: (rng.integers(0, 6, len(model["layers"])) * 1e9 / uav["macs_per_s"]).tolist()
            for name, model in problem["models"].items()
            if rng.random() < 0.6
        }
        uav |= dict(zip(("compute_w", "send_w", "receive_w"), rng.uniform(0, 10, 3).tolist(), strict=True))
    return problem | {"energy_weight_s_per_j": 0.2 * (seed % 2)}


def compute_path_cost(problem, request, hosts):
    """Extend `oracle.compute_path_cost` with measured times and energy, summed step by step."""
    uavs, model = problem["uavs"], problem["models"][request["model"]]
    demands, node, bits, time_s, energy_j = np.zeros((2, len(uavs))), request["source"], model["input_bits"], 0, 0
    for index, host in enumerate([*hosts, None]):
        if host != node:
            rate_bps = uavs[node]["ground_bps"] if host is None else problem["rate_bps"][node][host]
            if not rate_bps:
                return math.inf, demands
            time_s += bits / rate_bps
            energy_j += bits / rate_bps * (uavs[node]["send_w"] + (0 if host is None else uavs[host]["receive_w"]))
        if host is not None:
            uav, layer = uavs[host], model["layers"][index]
            measured_s = uav.get("layer_times_s", {}).get(request["model"])
            layer_s = measured_s[index] if measured_s else layer["macs"] / uav["macs_per_s"]
            time_s, energy_j = time_s + layer_s, energy_j + layer_s * uav["compute_w"]
            demands[:, host] += layer["memory_bytes"], round(layer_s * uav["macs_per_s"])
            node, bits = host, layer["output_bits"]
    return time_s + problem["energy_weight_s_per_j"] * energy_j, demands


@pytest.fixture(autouse=True)
def patch_oracle_path_cost(monkeypatch):
    monkeypatch.setattr(oracle, "compute_path_cost", compute_path_cost)


@pytest.mark.parametrize(
    ("solver", "options"),
    [("ilp", {}), ("cpsat", {}), ("highs", {"presolve": False}), ("highs", {"formulation": "textbook"})],
)
def test_exact_solvers_find_the_optimum(solver, options, tmp_path):
    for seed in range(16):
        problem = sample_measured_problem(seed)
        solution = uavsim.solve(oracle.write_problem_file(problem, tmp_path), solver, options=options).as_dict()
        assert solution["status"] == "optimal"
        assert solution["objective_s"] == pytest.approx(oracle.compute_optimum_s(problem), rel=2e-6)
        assert solution["objective_s"] == pytest.approx(oracle.compute_objective_s(problem, solution["assignment"]))


@pytest.mark.parametrize("solver", ["greedy", "search", "queue_aware"])
def test_heuristics_find_the_optimum_for_one_request(solver, tmp_path):
    for seed in range(30):
        problem = sample_measured_problem(seed)
        problem |= {"requests": problem["requests"][:1], "unplaced_penalty_s": 1e9}
        speedup_factor = 1e12 / problem["uavs"][0]["macs_per_s"]  # queue_aware penalises work that exceeds the epoch
        problem["rate_bps"] = (np.array(problem["rate_bps"]) * speedup_factor).tolist()
        for uav in problem["uavs"]:
            uav |= {"memory_bytes": 10**10, "budget_macs": 10**12}
            uav |= {name: uav[name] * speedup_factor for name in ("macs_per_s", "ground_bps")}
            for name, times_s in uav["layer_times_s"].items():
                uav["layer_times_s"][name] = [time_s / speedup_factor for time_s in times_s]
        assignment = uavsim.solve(oracle.write_problem_file(problem, tmp_path), solver).as_dict()["assignment"]
        expected_s = oracle.compute_optimum_s(problem)
        assert oracle.compute_objective_s(problem, assignment) == pytest.approx(expected_s, rel=1e-6)


def test_route_cost_includes_energy_of_each_relay():
    """Compare with a hop-by-hop sum, on a line where each UAV has links only to its neighbours."""
    batteries_j, compute_w, checked_problems = [900, 100, 400, 50, 700, 300], [3, 5, 7, 11, 13, 17], []
    uavs = [
        {"memory": "1 GB", "compute": 1e10, "positions": [[100 * uav + 100, 0, 0]]}
        | {"battery": batteries_j[uav], "compute_power": compute_w[uav]}
        for uav in range(6)
    ]
    weights_s_per_j = 0.5 * (np.mean(batteries_j) / np.array(batteries_j)) ** 2

    def compute_cost_per_bit(source, target):
        """The ground station is node -1. A bit takes 0.1 us, at 1.4 W to send and 1 W to receive."""
        route = range(source, target + 1) if source < target else range(source, target - 1, -1)
        energy_costs = (
            1.4 * weights_s_per_j[node] + (weights_s_per_j[peer] if peer >= 0 else 0) for node, peer in pairwise(route)
        )
        return sum(1e-7 * (1 + energy_cost) for energy_cost in energy_costs)

    def check_costs(problem):
        link_costs = [[compute_cost_per_bit(source, target) for target in range(6)] for source in range(6)]
        ground_costs = [compute_cost_per_bit(source, -1) for source in range(6)]
        assert problem.link_cost_per_bit == pytest.approx(np.array(link_costs), rel=1e-12)
        assert problem.ground_cost_per_bit == pytest.approx(ground_costs, rel=1e-12)
        for first_host, last_host in product(range(6), repeat=2):
            request_plan = plan(problem, problem.requests[0], [first_host, last_host])
            compute_cost = 0.2 + 0.1 * sum(weights_s_per_j[host] * compute_w[host] for host in (first_host, last_host))
            transfer_cost = 2e6 * (
                link_costs[5][first_host] + link_costs[first_host][last_host] + ground_costs[last_host]
            )
            hop_count = 5 - first_host + abs(first_host - last_host) + last_host + 1
            assert request_plan.cost == pytest.approx(compute_cost + transfer_cost)
            assert request_plan.latency_s == pytest.approx(0.2 + 0.2 * hop_count)
        checked_problems.append(problem)
        return [[5, 5]]

    scenario = make_line_scenario(
        layers=[make_layer()] * 2,
        duration=0.1,
        uavs=uavs,
        radio={"model": "fixed", "rate": "10 Mbit/s", "range": 150},
        requests=[make_timed_requests([0], source=5)],
        placement={"energy_weight": "0.5 s/J", "battery_exponent": 2},
    )
    uavsim.run(scenario, solver=check_costs)
    assert len(checked_problems) == 1


@pytest.mark.parametrize("seed", range(3))
def test_optimal_formation_distinguishes_device_types(seed, tmp_path):
    """Three UAVs have equal speed and memory, and differ only in their measured times or compute power."""
    rng = np.random.default_rng(seed)
    times_s, compute_w = rng.integers(1, 9, 2) / 20, [2.0, 9.0, 9.0]
    (tmp_path / "times.csv").write_text("layer,time_s\n0,{}\n1,{}\n".format(*times_s))
    uavs = [{"memory": "1 GB", "compute": 1e10, "compute_power": power_w} for power_w in compute_w]
    uavs[2]["layer_times"] = tmp_path / "times.csv"
    result = uavsim.run(
        make_line_scenario(
            layers=[make_layer("3 GMAC", "1 Mbit"), make_layer("3 GMAC", "1 kbit")],
            duration=1,
            area={"size": [400, 100], "cells": [4, 1], "hot_cells": [[3, 0]]},
            uavs=uavs,
            mobility={"model": "grid", "formation": "optimal"},
            radio={"model": "fixed", "rate": "20 Mbit/s", "range": 270},
            requests=[{"model": "net", "source": "hot_cells", "count": 2}],
            placement={"solver": "local", "energy_weight": 0.05},
        )
    )

    def compute_optimum_s(cells):
        layers = [{"memory_bytes": 10**7, "macs": 3e9, "output_bits": bits} for bits in (10**6, 10**3)]
        hosts = [
            {"memory_bytes": 1e9, "budget_macs": 1e10, "macs_per_s": 1e10, "ground_bps": 2e7 * (cell < 3)}
            | {"compute_w": power_w, "send_w": 1.4, "receive_w": 1}
            for cell, power_w in zip(cells, compute_w, strict=True)
        ]
        hosts[2]["layer_times_s"] = {"net": times_s.tolist()}
        return oracle.compute_optimum_s(
            {
                "uavs": hosts,
                "rate_bps": [[2e7 * (abs(cell - peer_cell) < 3) for peer_cell in cells] for cell in cells],
                "models": {"net": {"input_bits": 2 * 10**6, "layers": layers}},
                "requests": [{"model": "net", "source": cells.index(3)}] * 2,
                "unplaced_penalty_s": 1e6,
                "energy_weight_s_per_j": 0.05,
            }
        )

    expected_s = min(compute_optimum_s(cells) for cells in permutations(range(4), 3) if 3 in cells)
    assert result.summary["formation"]["objective_s"] == pytest.approx(expected_s, rel=2e-6)
