"""The hosts near one request's source, and the choice of the search's slots among their cores."""

import math
from typing import NamedTuple

import numpy as np

from uavsim.problems import Floats, Ints, PlacementProblem, Request

from ..queue_aware.candidates import MAX_UNFILTERED_HOST_COUNT

MAX_SLOT_COUNT = 32
_SPLIT_SIZES = np.array([2, 3, 4, 5, 7, 10, 14, 19, 25])  # the dynamic program's part counts, besides the largest
_RANKING_FRACTION = 0.25  # slots are ranked by the time at which they would finish this fraction of a request


class Slots(NamedTuple):
    nodes: Ints  # by slot, without the destination's
    free_s: Floats  # by slot: the time until its core is free
    shares: Floats  # as in `construct_plan`


class Neighbourhood:
    """The source of `request`, followed by the nearest hosts that have a route to it."""

    def __init__(self, problem: PlacementProblem, request: Request, core_counts: Ints) -> None:
        source, costs, is_host = request.source, problem.costs(request.model), problem.hardware.is_host
        s_per_bit = problem.network.get_s_per_bit_toward([source])[: problem.num_hosts, 0]  # links are nearly symmetric
        hosts = np.flatnonzero((np.isfinite(s_per_bit) & is_host)[: problem.num_servers])
        hosts = hosts[np.argsort(s_per_bit[hosts], kind="stable")[:MAX_UNFILTERED_HOST_COUNT]]
        self.hosts = hosts = np.concatenate([[source], hosts[hosts != source]])
        self._whole_s = np.where(is_host[hosts], costs.time_s[:, hosts].sum(axis=0) + 1e-12, math.inf)
        self._input_s = s_per_bit[hosts] * request.model.input_bits + problem.hardware.delay_s[hosts]
        self._load_s = costs.load_s[:, hosts].sum(axis=0)
        self.min_whole_s = float(self._whole_s.min())  # the time of the whole request on the fastest core
        self.core_counts = core_counts[hosts]
        self.pool_fractions = np.zeros(problem.num_hosts)  # by host: one core's fraction of the speed of all cores
        self.pool_fractions[hosts] = 1 / self._whole_s
        self.pooled_whole_s = 1 / max(float(self.pool_fractions[hosts] @ self.core_counts), 1e-300)  # on all cores
        self.pool_fractions *= self.pooled_whole_s

    def select_slots(self, segment_counts: Ints, backlog_s: Floats, max_fraction: float) -> Slots:
        """Return the source's first core and the best others. The arrays are by node, and `backlog_s` is per core.

        They are at most `max_fraction` of all cores. With 0, they are for plans without strips or shards.
        """
        core_counts, segment_counts = self.core_counts, segment_counts[self.hosts]
        slot_counts = np.minimum(core_counts, MAX_SLOT_COUNT)
        indices = np.repeat(np.arange(len(self.hosts)), slot_counts)
        cores = np.arange(len(indices)) - np.searchsorted(indices, indices)
        busy_counts = np.clip(segment_counts, 1, core_counts)
        free_s = (backlog_s[self.hosts] * core_counts / busy_counts)[indices]
        free_s[cores < (core_counts - busy_counts)[indices]] = 0
        part_s = self._whole_s[indices] + self._input_s[indices]
        ranks_s = free_s + _RANKING_FRACTION * (part_s + self._load_s[indices])
        order = np.argsort(ranks_s, kind="stable")
        best = order[: min(MAX_SLOT_COUNT - 1, math.ceil((max_fraction or 1) * len(order)))]
        selected = np.concatenate([[0], best[best != 0]])
        shares = _compute_shares(ranks_s[selected], free_s[selected], part_s[selected])
        return Slots(self.hosts[indices[selected]], free_s[selected], shares if max_fraction else shares[:0])


class NeighbourhoodCache:
    """The neighbourhood of each request on the latest hardware and network. It keeps no earlier network alive."""

    def __init__(self) -> None:
        self._problem: PlacementProblem | None = None
        self._neighbourhoods: dict[Request, Neighbourhood] = {}

    def get_neighbourhood(self, problem: PlacementProblem, request: Request, core_counts: Ints) -> Neighbourhood:
        last_problem = self._problem
        if not (last_problem and last_problem.hardware is problem.hardware and last_problem.network is problem.network):
            self._problem, self._neighbourhoods = problem, {}
        if request not in self._neighbourhoods:
            self._neighbourhoods[request] = Neighbourhood(problem, request, core_counts)
        return self._neighbourhoods[request]


def _compute_shares(ranks_s: Floats, free_s: Floats, whole_s: Floats) -> Floats:
    """Return, for several counts of the best slots, the shares of a request with which they would end together."""
    split_sizes = np.append(_SPLIT_SIZES[len(ranks_s) > _SPLIT_SIZES], len(ranks_s))
    speeds = (np.argsort(np.argsort(ranks_s, kind="stable")) < split_sizes[:, None]) / whole_s
    end_s = (1 + speeds @ free_s) / np.maximum(speeds.sum(axis=1), 1e-300)
    return np.ascontiguousarray(speeds * np.maximum(end_s[:, None] - free_s, 0))
