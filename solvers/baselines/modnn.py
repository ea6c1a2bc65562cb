"""MoDNN (Mao et al., DATE 2017): a group owner scatters and gathers every layer."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from uavsim.problems import Assignment, Bools, Floats, PlacementProblem, Plan, PlanBuilder, in_order, splits_layers

from .cluster import Candidate, Cluster, divide_among_prefixes, place_best_candidates


@splits_layers
@in_order
def place_layerwise(problem: PlacementProblem) -> Assignment:
    """MoDNN: split each layer into strips or shards in proportion to the hosts' speeds, and gather it on one host."""
    return place_best_candidates(problem, _list_candidates)


def _list_candidates(cluster: Cluster) -> Iterable[Candidate]:
    """Yield the plan with the best number of workers for each layer, and then one that saves memory.

    The group owner is the first host.
    """
    speeds = 1 / np.maximum(cluster.time_s.sum(axis=0), 1e-12)
    times_s, is_shard = _estimate_layers(cluster, speeds)
    start_s = np.maximum.accumulate(cluster.backlog_s)  # every layer waits for its slowest worker
    fixed_s = cluster.cut_bits[0] * cluster.source_s_per_bit[0] + cluster.delay_s[0] + cluster.tail_s[-1, 0]
    max_index = (start_s + np.minimum.accumulate(times_s, axis=1).sum(axis=0)).argmin()
    best_counts = times_s[:, : max_index + 1].argmin(axis=1) + 1
    for counts in (best_counts, np.where(is_shard, len(speeds), best_counts)):
        estimate_s = fixed_s + start_s[counts.max() - 1] + times_s[np.arange(len(counts)), counts - 1].sum()
        if counts.max() > 1 and estimate_s < np.inf:
            yield estimate_s, partial(_build_plan, cluster, speeds, counts.tolist(), is_shard.tolist())


def _estimate_layers(cluster: Cluster, speeds: Floats) -> tuple[Floats, Bools]:
    """Return the time of each layer by the number of workers − 1, and whether it is split into shards."""
    tables, layers = cluster.geometry.strip_tables, np.arange(len(cluster.time_s))
    is_strip = tables.first_starts[1:] <= layers
    is_shard = ~is_strip & (tables.unit_counts > 0)
    bounds = divide_among_prefixes(np.where(is_strip, tables.row_counts[1:], tables.unit_counts), speeds)
    fractions = np.diff(bounds) / np.maximum(bounds[..., -1:], 1)
    input_bits, output_bits = (
        terms[:, :1, None] + fractions * terms[:, 1:, None]
        for terms in (tables.shard_input_bits, tables.shard_output_bits)
    )
    strips = np.flatnonzero(is_strip)
    cuts, columns = strips[:, None, None], tables.offsets[strips + 1, None, None] + bounds[strips]
    for bits, cut in ((input_bits, cuts), (output_bits, cuts + 1)):
        bits[strips] = tables.upper_bits[cut, columns[..., 1:]] - tables.lower_bits[cut, columns[..., :-1]]
    is_used = fractions > 0
    times_s = _estimate_round_s(
        cluster,
        is_used * input_bits * cluster.s_per_bit[0],
        is_used * cluster.delay_s * (cluster.s_per_bit[0] > 0) + fractions * cluster.time_s[:, None],
        is_used * output_bits * cluster.s_per_bit[:, 0],
    )
    # A strip needs all the weights of its layer, and a shard its fraction.
    strip_bytes = (cluster.weight_bytes * ~is_shard[:, None]).cumsum(axis=0)[:, None]
    needed_bytes = strip_bytes + is_shard[:, None, None] * fractions * cluster.weight_bytes[:, None]
    times_s[(is_used & (needed_bytes > cluster.free_bytes)).any(axis=2)] = np.inf
    is_whole = ~is_strip & ~is_shard
    times_s[is_whole] = np.inf
    times_s[is_whole, 0] = cluster.time_s[is_whole, 0]
    return times_s, is_shard


def _estimate_round_s(cluster: Cluster, scatter_s: Floats, compute_s: Floats, gather_s: Floats) -> Floats:
    """Return the time of a round, with the workers on the last axis. They compute while the owner serves others."""
    if not cluster.has_contention:
        return np.asarray((scatter_s + compute_s + gather_s).max(axis=-1))
    ends_s = scatter_s.cumsum(axis=-1) + compute_s + gather_s[..., ::-1].cumsum(axis=-1)[..., ::-1]
    ends_s[..., 0] = compute_s[..., 0]  # the owner's own part needs no transfer
    return np.asarray(np.maximum(ends_s.max(axis=-1), (scatter_s + gather_s).sum(axis=-1)))


def _build_plan(cluster: Cluster, speeds: Floats, counts: list[int], is_shard: list[bool]) -> Plan:
    builder, owner = PlanBuilder(cluster.model), cluster.hosts.item(0)
    for layer, count in enumerate(counts):
        if count > 1:
            add_parts = builder.add_shards if is_shard[layer] else builder.add_strips
            builder.add_gather(owner)
            add_parts(cluster.hosts[:count], layer + 1, weights=speeds[:count])
        elif layer + 1 == len(counts) or counts[layer + 1] > 1:
            builder.add_segment(owner, layer + 1)
    return builder.add_gather(owner).build()
