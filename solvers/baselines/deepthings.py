"""DeepThings (Zhao et al., IEEE TCAD 2018): a grid of fused tiles, and a gateway that runs the other layers."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from uavsim.models import ModelProfile
from uavsim.problems import Assignment, Floats, Ints, PlacementProblem, Plan, PlanBuilder, in_order, splits_layers
from uavsim.problems.placement.plan_builder import divide_by_weights

from .cluster import Candidate, Cluster, place_best_candidates, rank_candidates

_MAX_GRID_SIDE = 6  # the limit of the authors' implementation, which also fuses at most 16 layers
_MAX_DEPTH_COUNT = 32


class _Grids(NamedTuple):
    """The candidate grids of a model. The arrays are by grid and tile, padded with zeros."""

    settings: Ints  # by grid: the number of fused layers, and the rows and the columns of tiles
    input_bits: Floats
    output_bits: Floats
    fractions: Floats  # also by layer: the tile's share of its MACs


@splits_layers
@in_order
def place_fused_tiles(problem: PlacementProblem) -> Assignment:
    """DeepThings: fuse the first layers into a grid of tiles that idle hosts take, and run the rest on a gateway."""
    return place_best_candidates(problem, _list_candidates)


@lru_cache(maxsize=64)
def _get_grids(model: ModelProfile, max_depth: int) -> _Grids:
    geometry = model.geometry
    assert geometry
    settings = [
        (depth, row_count, column_count)
        for depth in range(max_depth, 0, -max_depth // _MAX_DEPTH_COUNT)
        for row_count in range(2, min(_MAX_GRID_SIDE, geometry.row_counts[depth]) + 1)
        for column_count in range(1, min(row_count, geometry.column_counts[depth]) + 1)
    ]
    bits = np.zeros((2, len(settings), _MAX_GRID_SIDE**2))
    macs = np.zeros((*bits.shape[1:], max_depth))
    for grid, (depth, row_count, column_count) in enumerate(settings):
        row_spans = divide_by_weights(geometry.row_counts[depth], [1] * row_count)
        column_spans = divide_by_weights(geometry.column_counts[depth], [1] * column_count)
        for tile, (rows, columns) in enumerate(product(row_spans, column_spans)):
            costs = geometry.compute_tile(0, depth, range(*rows), range(*columns))
            bits[:, grid, tile], macs[grid, tile, :depth] = (costs.cut_bits[0], costs.cut_bits[-1]), costs.layer_macs
    layer_macs = np.maximum([layer.macs for layer in model.layers[:max_depth]], 1)
    return _Grids(np.array(settings, np.int64).reshape(-1, 3), bits[0], bits[1], macs / layer_macs)


def _list_candidates(cluster: Cluster) -> Iterable[Candidate]:
    grids = _get_grids(cluster.model, cluster.strip_count) if cluster.strip_count else None
    if not grids or not len(grids.settings):
        return ()
    gateways = cluster.find_tail_ranks()[grids.settings[:, 0]]
    estimates_s, ranks = _schedule_tiles(cluster, grids, gateways)

    def build_plan(grid: int) -> Plan:
        depth, row_count, column_count = grids.settings[grid].tolist()
        hosts = cluster.hosts[ranks[grid, : row_count * column_count]].reshape(row_count, column_count)
        return PlanBuilder(cluster.model).add_grid(hosts, depth).add_segment(cluster.hosts[gateways[grid]]).build()

    return rank_candidates(estimates_s, build_plan)


def _schedule_tiles(cluster: Cluster, grids: _Grids, gateways: Ints) -> tuple[Floats, Ints]:
    """Give each tile to the host that would finish it first, which stands for work stealing.

    Return the latency of each grid, and the rank of each tile's host.
    """
    depths, indices = grids.settings[:, 0], np.arange(len(gateways))
    tile_counts = grids.settings[:, 1] * grids.settings[:, 2]
    compute_s = grids.fractions @ cluster.time_s[: cluster.strip_count]
    free_s = np.where(cluster.can_hold[depths - 1], cluster.backlog_s, np.inf)
    # Unless weights are resident, each tile reserves its own copy.
    tile_bytes = cluster.weight_bytes.cumsum(axis=0)[depths - 1] * (not cluster.has_resident_weights)
    free_bytes = cluster.free_bytes - tile_bytes
    upload_s_per_bit, sent_s = cluster.s_per_bit.T[gateways], np.zeros(len(gateways))
    ranks = np.zeros(grids.input_bits.shape, np.int64)
    ends_s, uploads_s = np.zeros((2, *ranks.shape))
    for tile in range(tile_counts.max()):
        download_s = grids.input_bits[:, tile, None] * cluster.source_s_per_bit
        ready_s = (sent_s[:, None] + download_s + cluster.delay_s) * (cluster.source_s_per_bit > 0)
        end_s = np.maximum(ready_s, free_s) + compute_s[:, tile]
        upload_s = grids.output_bits[:, tile, None] * upload_s_per_bit
        ranks[:, tile] = (end_s + upload_s).argmin(axis=1)
        chosen = indices, ranks[:, tile]
        free_bytes[chosen] -= tile_bytes[chosen]
        free_s[chosen] = np.where(free_bytes[chosen] < 0, np.inf, end_s[chosen])
        ends_s[:, tile], uploads_s[:, tile] = np.where(tile < tile_counts, end_s[chosen], 0), upload_s[chosen]
        sent_s += download_s[chosen] * cluster.has_contention
    if cluster.has_contention:  # the gateway receives the tiles one at a time, in the order of their ends
        order = indices[:, None], np.argsort(-ends_s, axis=1, kind="stable")
        ends_s, uploads_s = ends_s[order], uploads_s[order].cumsum(axis=1)
    gathered_s = np.maximum((ends_s + uploads_s).max(axis=1), cluster.backlog_s[gateways])
    if cluster.has_shared_channel:
        gathered_s = np.maximum(gathered_s, sent_s + uploads_s[:, -1])
    return gathered_s + cluster.delay_s[gateways] + cluster.tail_s[depths, gateways], ranks
