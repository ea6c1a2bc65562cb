"""CoEdge (Zeng et al., IEEE/ACM ToN 2021): strips sized to hosts and links, which exchange their halos."""

from collections.abc import Iterable

import numpy as np

from uavsim.problems import Assignment, Floats, Ints, PlacementProblem, Plan, PlanBuilder, in_order, splits_layers

from .cluster import Candidate, Cluster, divide_among_prefixes, place_best_candidates, rank_candidates


@splits_layers
@in_order
def place_exchanging_strips(problem: PlacementProblem) -> Assignment:
    """CoEdge: size one strip per host to its speed and link, exchange halos after each layer, and classify on one."""
    return place_best_candidates(problem, _list_candidates)


def _list_candidates(cluster: Cluster) -> Iterable[Candidate]:
    """Rank the plans by their weights, the number of layers in strips and the number of hosts.

    The strips equalise either the compute times, or those plus the times to receive the input.
    """
    if not cluster.strip_count:
        return ()
    compute_s, tail_ranks = cluster.time_s[: cluster.strip_count].sum(axis=0), cluster.find_tail_ranks()
    weights = 1 / np.maximum([compute_s, compute_s + cluster.cut_bits[0] * cluster.source_s_per_bit], 1e-12)

    def build_plan(weighting: int, last_layer: int, last_rank: int) -> Plan:
        builder, ranks = PlanBuilder(cluster.model), slice(last_rank + 1)
        builder.add_strips(cluster.hosts[ranks], last_layer + 1, weights=weights[weighting, ranks], exchange=True)
        return builder.add_segment(cluster.hosts[tail_ranks[last_layer + 1]]).build()

    return rank_candidates(np.array([_estimate_plans(cluster, row, tail_ranks) for row in weights]), build_plan)


def _estimate_plans(cluster: Cluster, weights: Floats, tail_ranks: Ints) -> Floats:
    """Return the latency by last layer in strips and last host. As in the paper, the layers are synchronous."""
    tables, layers, ranks = cluster.geometry.strip_tables, np.arange(cluster.strip_count), np.arange(len(weights))
    bounds = divide_among_prefixes(tables.row_counts[layers + 1], weights)  # by layer, last host and host
    cuts, columns = layers[:, None, None], tables.offsets[layers + 1, None, None] + bounds
    (input_starts, input_stops), (output_starts, output_stops) = (
        (tables.lower_bits[cut, columns[..., :-1]], tables.upper_bits[cut, columns[..., 1:]])
        for cut in (cuts, cuts + 1)
    )
    is_used = np.diff(bounds) > 0
    received_bits = input_stops - input_starts
    own_bits = np.minimum(input_stops[1:], output_stops[:-1]) - np.maximum(input_starts[1:], output_starts[:-1])
    received_bits[1:] -= np.maximum(own_bits, 0)
    received_bits *= is_used
    neighbour_s_per_bit = cluster.s_per_bit[np.abs(ranks - 1), ranks]
    halo_s = received_bits * neighbour_s_per_bit
    # Without a shared channel, a radio sends about as much as it receives.
    exchange_s = halo_s.sum(axis=2) if cluster.has_shared_channel else halo_s.max(axis=2) * (1 + cluster.has_contention)
    exchange_s[0] = cluster.combine_transfers(received_bits[0] * cluster.source_s_per_bit)
    compute_s = np.diff(bounds) / bounds[..., -1:] * cluster.time_s[layers, None] + is_used * cluster.delay_s
    tails = tail_ranks[layers + 1]
    gather_s = cluster.combine_transfers(is_used * (output_stops - output_starts) * cluster.s_per_bit.T[tails, None])
    tail_s = cluster.tail_s[layers + 1, tails] + cluster.delay_s[tails]
    start_s = np.maximum(np.maximum.accumulate(cluster.backlog_s), cluster.backlog_s[tails, None])
    estimates_s = start_s + (exchange_s + compute_s.max(axis=2)).cumsum(axis=0) + gather_s + tail_s[:, None]
    is_valid = np.logical_and.accumulate(cluster.can_hold[layers], axis=1) & (ranks > 0)
    return np.where(is_valid, estimates_s, np.inf)
