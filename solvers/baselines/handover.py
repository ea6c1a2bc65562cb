"""Baselines that select each layer's host by a simple rule."""

from collections.abc import Callable

import numpy as np

from uavsim.problems import Assignment, Bools, PlacementProblem, oldest_first

from ..common.placement_builder import PlacementBuilder, build_assignment


def _fill_hosts(builder: PlacementBuilder, filter_hosts: Callable[[PlacementBuilder, Bools], Bools]) -> None:
    """Assign layers to a host until its capacity is exhausted, then to the nearest host in `filter_hosts`' mask.

    A user runs a layer only if no other host can.
    """
    problem = builder.problem
    while builder.remaining_layer_count and (is_feasible := builder.compute_feasible_mask(1)).any():
        host = builder.current_host
        if host > problem.num_uavs and is_feasible[: problem.num_servers].any():
            is_feasible[host] = False
        if not is_feasible[host]:
            host = _find_nearest_host(problem, host, filter_hosts(builder, is_feasible))
        builder.assign_layers(host, 1)


def _find_nearest_host(problem: PlacementProblem, sender: int, is_candidate: Bools) -> int:
    """Return the candidate with the fastest route from `sender`. Distance breaks ties, if positions are known."""
    s_per_bit = np.where(is_candidate, problem.link_s_per_bit[sender], np.inf)
    fastest_hosts = np.flatnonzero(s_per_bit <= s_per_bit.min() * (1 + 1e-9))
    if problem.situation is None:
        return int(fastest_hosts[0])
    positions_m = problem.situation.positions_m
    return int(fastest_hosts[np.linalg.norm(positions_m[fastest_hosts] - positions_m[sender], axis=1).argmin()])


def fill_nearest_hosts(builder: PlacementBuilder) -> None:
    def filter_hosts(builder: PlacementBuilder, is_feasible: Bools) -> Bools:
        can_run_all_layers = builder.compute_feasible_mask(builder.remaining_layer_count) & is_feasible
        return can_run_all_layers if can_run_all_layers.any() else is_feasible

    _fill_hosts(builder, filter_hosts)


@oldest_first
def place_on_nearest(problem: PlacementProblem) -> Assignment:
    """DRL-RLD's Heuristic: fill a host, then use the nearest host, preferring those that can run all later layers.

    It stays on a host while layers fit. It then moves to the nearest host that fits all remaining layers or, failing
    that, the next layer. Nearest means the fastest route, then the shortest distance. A user runs only what no other
    host can.
    """
    return build_assignment(problem, fill_nearest_hosts)


@oldest_first
def place_by_residual_memory(problem: PlacementProblem) -> Assignment:
    """Highest residual memory: fill a host, then use the host with the most free memory."""

    def filter_hosts(builder: PlacementBuilder, is_feasible: Bools) -> Bools:
        has_most_memory: Bools = builder.free_memory_bytes == builder.free_memory_bytes[is_feasible].max()
        return is_feasible & has_most_memory

    return build_assignment(problem, lambda builder: _fill_hosts(builder, filter_hosts))


@oldest_first
def place_randomly(problem: PlacementProblem, rng: np.random.Generator) -> Assignment:
    """Sample each layer's host uniformly from the feasible hosts."""

    def place_request(builder: PlacementBuilder) -> None:
        while builder.remaining_layer_count and len(feasible_hosts := np.flatnonzero(builder.compute_feasible_mask(1))):
            builder.assign_layers(feasible_hosts[rng.integers(len(feasible_hosts))], 1)

    return build_assignment(problem, place_request)
