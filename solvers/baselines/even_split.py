"""Layer-Avg and Comp-Avg: split the model into even blocks, and assign them round-robin, ignoring distance."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from uavsim.problems import Assignment, LayerCosts, PlacementProblem, oldest_first

from ..common.placement_builder import PlacementBuilder, build_assignment


@oldest_first
def place_equal_layers(problem: PlacementProblem) -> Assignment:
    """Layer-Avg: balance the number of layers across the hosts.

    The model is split into as many blocks as there are hosts or layers. They are assigned round-robin by host index,
    the source first. A host without capacity is skipped, and a block that fits on no host is halved.
    """
    return _assign_round_robin(problem, _split_by_layer_count)


@oldest_first
def place_equal_work(problem: PlacementProblem) -> Assignment:
    """Comp-Avg: balance the work across the hosts.

    The blocks are assigned as in `layer_avg`.
    """
    return _assign_round_robin(problem, _split_by_work)


def _split_by_layer_count(costs: LayerCosts, block_count: int) -> list[int]:
    return [len(block) for block in np.array_split(costs.memory_bytes, block_count)]


@lru_cache(maxsize=64)
def _split_by_work(costs: LayerCosts, block_count: int) -> list[int]:
    """Return the block sizes that minimise the maximum work of a block, by dynamic programming."""
    cumulative_work = np.append(0, costs.work.mean(axis=1).cumsum())
    block_work = np.subtract.outer(cumulative_work, cumulative_work)  # by stop cut and start cut
    block_work[np.triu_indices_from(block_work)] = np.inf
    bottleneck_work, best_starts = np.where(np.arange(len(block_work)) == 0, 0, np.inf), []
    for _ in range(block_count):
        candidate_work = np.maximum(block_work, bottleneck_work)
        best_starts.append(candidate_work.argmin(axis=1))
        bottleneck_work = candidate_work.min(axis=1)
    cuts = [len(block_work) - 1]
    for start_by_stop in reversed(best_starts):
        cuts.append(int(start_by_stop[cuts[-1]]))
    return [int(block_size) for block_size in np.diff(cuts[::-1])]


def _assign_round_robin(problem: PlacementProblem, split_model: Callable[[LayerCosts, int], list[int]]) -> Assignment:
    """Assign the blocks to the source and then to the other hosts by index, skipping hosts without capacity."""

    def place_request(builder: PlacementBuilder) -> None:
        hosts = np.flatnonzero(builder.compute_feasible_mask(0) & (problem.memory_bytes + problem.budget > 0))
        hosts = hosts[np.argsort(hosts != builder.current_host, kind="stable")]
        block_count = min(len(hosts), builder.remaining_layer_count)
        block_sizes = split_model(builder.costs, block_count)[::-1] if block_count else []
        while block_sizes:
            layer_count = block_sizes.pop()
            if len(feasible_indices := np.flatnonzero(builder.compute_feasible_mask(layer_count)[hosts])):
                builder.assign_layers(hosts[feasible_indices[0]], layer_count)
                hosts = np.roll(hosts, -1 - feasible_indices[0])
            elif layer_count > 1:  # no host has capacity for the block, so it is halved
                block_sizes += [layer_count // 2, layer_count - layer_count // 2]
            else:
                return

    return build_assignment(problem, place_request)
