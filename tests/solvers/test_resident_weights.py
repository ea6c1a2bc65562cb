"""The compiled routines and the problem file format, with resident weights and destinations."""

import math
from dataclasses import replace
from itertools import groupby, product

import numpy as np
import oracle
import pytest
from uavsim_solvers.common import paths
from uavsim_solvers.common.jit import compiled
from uavsim_solvers.common.packed import MEMORY, RESOURCE_COUNT, UNPLACED, pack_problem

import uavsim
from uavsim.problems import InputError, MatrixNetwork, Room, plan, read_problem, sample_placement_problem


def sample_problems(problem_count, *arguments):
    rng = np.random.default_rng(0)
    for _ in range(problem_count):
        yield rng, sample_placement_problem(rng, *arguments, has_resident_weights=True, has_destinations=True)


def test_reserved_paths_use_the_same_memory_as_room_and_are_reversible():
    for _, problem in sample_problems(100, 4, 6, 5):
        packed_problem, room = pack_problem(problem), Room(problem)
        placement, capacity = paths.place_in_order(packed_problem), packed_problem.capacity.copy()
        for request, path in zip(problem.requests, placement.tolist(), strict=True):
            assert path[0] == UNPLACED or room.take(request, path[: len(request.model.layers)])
        reserve_paths(packed_problem, placement, capacity, 1.0)
        assert capacity[:RESOURCE_COUNT].tolist() == [room.memory_bytes, room.budget]
        reserve_paths(packed_problem, placement, capacity, -1.0)
        assert (capacity == packed_problem.capacity).all()


@compiled
def reserve_paths(problem, placement, capacity, sign):
    paths.reserve_paths(problem, np.arange(len(placement)), placement, capacity, sign)


@compiled
def compute_labels(problem, multipliers, labels):
    paths.compute_labels(problem, 0, problem.capacity, multipliers, labels)


def test_labels_match_enumeration_at_random_memory_multipliers():
    """The peak activation size is not additive over layers, so the path search cannot skip every stop cut."""
    for rng, problem in sample_problems(60, 2, 1, 7):
        network = MatrixNetwork.from_node_rates(np.full((3, 3), 1e10))
        problem = replace(problem, network=network, budget=np.full(2, np.inf))
        (request,), packed_problem = problem.requests, pack_problem(problem)
        multipliers, labels = rng.uniform(0, 2e-8, (2, 2)) * [[1], [0]], paths.allocate_labels(packed_problem)
        compute_labels(packed_problem, multipliers, labels)
        weight_bytes = Room(problem).compute_weight_bytes(request.model)
        activation_bytes, expected_cost = problem.costs(request.model).activation_bytes, math.inf
        for hosts in product(range(2), repeat=len(request.model.layers)):
            cost = plan(problem, request, hosts).cost
            for host, pairs in groupby(enumerate(hosts), key=lambda pair: pair[1]):
                layers = [layer for layer, _ in pairs]
                size_bytes = weight_bytes[layers, host].sum() + activation_bytes[layers].max()
                cost += multipliers[MEMORY, host] * size_bytes if size_bytes <= problem.memory_bytes[host] else math.inf
            expected_cost = min(expected_cost, cost)
        actual_cost = min(labels.enter_cost[0, request.source], labels.leave_cost[0, request.source])
        assert actual_cost == pytest.approx(expected_cost)


@pytest.mark.parametrize("options", [{}, {"formulation": "textbook"}])
def test_segment_on_a_revisited_host_has_its_own_activations(options, tmp_path):
    """UAV 1 is fast only for the middle layer, but UAV 0 has memory for the activations of one segment."""
    uav = {"memory_bytes": 3, "budget_macs": 1e9, "macs_per_s": 1, "ground_bps": 1e9}
    problem = {
        "weights": "resident",
        "uavs": [uav | {"layer_times_s": {"m": times_s}} for times_s in ([1, 5, 1], [50, 1, 50])],
        "rate_bps": [[1e9] * 2] * 2,
        "models": {"m": {"input_bits": 8, "layers": [{"memory_bytes": 0, "macs": 1, "output_bits": 8}] * 3}},
        "requests": [{"model": "m", "source": 0}],
        "unplaced_penalty_s": 1000,
    }
    for memory_bytes, expected_hosts in ((3, [0, 0, 0]), (4, [0, 1, 0])):
        problem["uavs"][0]["memory_bytes"] = memory_bytes
        path = oracle.write_problem_file(problem, tmp_path)
        assert uavsim.solve(path, "greedy").solution.assignment == [expected_hosts]
        solution = uavsim.solve(path, "highs", options=options).solution
        assert (solution.assignment, solution.status) == ([expected_hosts], "optimal")


@pytest.mark.parametrize(
    ("get_entry", "fields", "message"),
    [
        (lambda problem: problem, {"weights": "per_request"}, 'uavs.0.load_bps: requires "weights": "resident"'),
        (lambda problem: problem["uavs"][1], {"load_bps": 0}, "uavs.1.load_bps"),
        (lambda problem: problem["uavs"][1], {"cached_layers": {"c": []}}, "uavs.1.cached_layers.c: is not a model"),
        (lambda problem: problem["uavs"][1], {"reserved_layers": {"b": [2]}}, "reserved_layers.b: there is no layer 2"),
        (lambda problem: problem["requests"][0], {"first_layer": 3}, "requests.0.first_layer: there is no layer 3"),
        (lambda problem: problem["requests"][0], {"destination": 3}, "requests.0.destination: there is no UAV 3"),
    ],
)
def test_invalid_field_of_a_problem_file_is_named(get_entry, fields, message, tmp_path):
    get_entry(problem := oracle.sample_resident_problem(1)).update(fields)
    with pytest.raises(InputError, match=message):
        read_problem(oracle.write_problem_file(problem, tmp_path))
