"""What the baselines that split within layers share: a request's view of the hosts, and the choice among plans."""

from collections.abc import Callable, Iterable
from functools import partial
from heapq import merge
from itertools import islice
from operator import itemgetter

import numpy as np

from uavsim.models.geometry import Geometry
from uavsim.problems import (
    Assignment,
    Floats,
    IdleSwarm,
    Ints,
    Placement,
    PlacementProblem,
    PlanBuilder,
    Request,
    Room,
    plan,
)

from ..common.failed_requests import FailedRequests
from ..common.placement_builder import PlacementBuilder
from .handover import fill_nearest_hosts

type Candidate = tuple[float, Callable[[], Placement]]  # the estimated latency, and a function that builds the plan

MAX_HOST_COUNT = 36  # the largest grid of DeepThings
NO_ROUTE_S_PER_BIT = 1e30  # finite, so that no bits cost no time
MAX_ESTIMATE_S = 1e20
_MAX_ATTEMPT_COUNT = 8  # the split plans that are compiled for a request, before only chains remain


class Cluster:
    """The `hosts` that can share a request, best first. Other arrays are indexed like `hosts`, by rank.

    Hosts are ranked by the layers whose weights they can hold, and then by the time to receive and run the model.
    """

    def __init__(self, problem: PlacementProblem, request: Request, room: Room, backlog_s: Floats, medium: str) -> None:
        self.model, costs = request.model, problem.costs(request.model)
        self.has_shared_channel, self.has_contention = medium in ("csma", "shared"), medium != "ideal"
        hosts = problem.find_hosts(request)
        free_bytes, budget = np.array(room.memory_bytes)[hosts], np.array(room.budget)[hosts]
        weight_bytes = room.compute_weight_bytes(self.model)[:, hosts]
        can_hold = (weight_bytes.cumsum(axis=0) <= free_bytes) & (budget > 0)
        source_s_per_bit = problem.link_s_per_bit[request.source, hosts]
        alone_s = backlog_s[hosts] + costs.bits[0] * source_s_per_bit + costs.time_s[:, hosts].sum(axis=0)
        strip_count = PlanBuilder(self.model).find_stop()
        ranks = np.lexsort((alone_s, -can_hold[:strip_count].sum(axis=0)))[:MAX_HOST_COUNT]
        self.hosts: Ints = hosts[ranks]
        self.strip_count = strip_count  # the number of leading layers that can be split into strips
        self.can_hold = can_hold[:, ranks]  # by layer: whether the weights up to that layer fit
        self.has_resident_weights = problem.hardware.resident_weights is not None
        self.free_bytes, self.weight_bytes = free_bytes[ranks], weight_bytes[:, ranks]
        self.backlog_s, self.delay_s = backlog_s[self.hosts], problem.segment_cost[self.hosts]
        self.time_s, self.cut_bits = costs.time_s[:, self.hosts], costs.bits
        self.source_s_per_bit = source_s_per_bit[ranks]
        self.s_per_bit = np.minimum(problem.link_s_per_bit[np.ix_(self.hosts, self.hosts)], NO_ROUTE_S_PER_BIT)
        self.result_s_per_bit = problem.compute_result_cost_per_bit(request)[self.hosts]
        activation_bytes = np.maximum.accumulate(costs.activation_bytes[::-1])[::-1, None]
        can_finish = _sum_suffixes(self.weight_bytes)[:-1] + activation_bytes <= self.free_bytes
        can_finish &= _sum_suffixes(costs.work[:, self.hosts])[:-1] <= budget[ranks]
        # By cut: the time to run all later layers and to deliver the result.
        self.tail_s = _sum_suffixes(self.time_s) + costs.bits[-1] * self.result_s_per_bit
        self.tail_s[:-1][~can_finish] = np.inf

    @property
    def geometry(self) -> Geometry:
        assert self.model.geometry
        return self.model.geometry

    def find_tail_ranks(self) -> Ints:
        """Return by cut the best host to collect its tensors from the first host, and to run the later layers."""
        ready_s = self.cut_bits[:, None] * self.s_per_bit[0] + self.delay_s + self.backlog_s
        return np.asarray((ready_s + self.tail_s).argmin(axis=1))

    def combine_transfers(self, times_s: Floats) -> Floats:
        """Return the duration of transfers, along the last axis, that one radio sends or receives."""
        return np.asarray(times_s.sum(axis=-1) if self.has_contention else times_s.max(axis=-1))


def _sum_suffixes(values: Floats) -> Floats:
    """Return by cut the sum of `values` over the later layers."""
    return np.vstack([values[::-1].cumsum(axis=0)[::-1], np.zeros(values.shape[1])])


def divide_among_prefixes(counts: Ints, weights: Floats) -> Ints:
    """Return the bounds of `PlanBuilder`'s shares of each of `counts`, by count, number of hosts − 1, and host + 1."""
    cumulative = np.append(0, weights.cumsum())
    fractions = np.minimum(cumulative / cumulative[1:, None], 1)
    return np.asarray(np.floor(counts[:, None, None] * fractions + 1e-9), np.int64)


def rank_candidates(estimates_s: Floats, build_plan: Callable[..., Placement]) -> Iterable[Candidate]:
    """Yield the finite estimates in ascending order. `build_plan` takes the indices of one."""
    for flat_index in np.argsort(estimates_s, axis=None, kind="stable").tolist():
        if not estimates_s.flat[flat_index] < MAX_ESTIMATE_S:
            return
        indices = map(int, np.unravel_index(flat_index, estimates_s.shape))
        yield estimates_s.item(flat_index), partial(build_plan, *indices)


def place_best_candidates(
    problem: PlacementProblem, list_candidates: Callable[[Cluster], Iterable[Candidate]]
) -> Assignment:
    """Give each request the best plan that fits, of the sorted `list_candidates` and those with a single host.

    If none fits, the layers fill the nearest hosts.
    """
    situation = problem.situation or IdleSwarm.from_network(problem.network, problem.num_hosts, len(problem.requests))
    room, failed_requests, backlog_s = Room(problem), FailedRequests(), situation.processor_backlog_s.copy()
    assignment: list[Placement | None] = []
    for request in problem.requests:
        placement = None
        if request not in failed_requests:
            cluster = Cluster(problem, request, room, backlog_s, situation.medium)
            placements = _iterate_placements(cluster, list_candidates, PlacementBuilder(problem, request, room))
            if placement := next(filter(partial(room.take, request), placements), None):
                _add_backlog(problem, request, placement, backlog_s)
            else:
                failed_requests.add(request)
        assignment.append(placement)
    return assignment


def _iterate_placements(
    cluster: Cluster, list_candidates: Callable[[Cluster], Iterable[Candidate]], chain_builder: PlacementBuilder
) -> Iterable[Placement]:
    whole_s = cluster.cut_bits[0] * cluster.source_s_per_bit + cluster.delay_s + cluster.backlog_s + cluster.tail_s[0]
    whole_candidates = rank_candidates(whole_s, lambda rank: [cluster.hosts.item(rank)] * len(cluster.model.layers))
    split_candidates = list_candidates(cluster) if cluster.model.geometry and len(cluster.hosts) > 1 else ()
    for _, build_plan in merge(whole_candidates, islice(split_candidates, _MAX_ATTEMPT_COUNT), key=itemgetter(0)):
        yield build_plan()
    fill_nearest_hosts(chain_builder)
    if not chain_builder.remaining_layer_count:
        yield chain_builder.hosts


def _add_backlog(problem: PlacementProblem, request: Request, placement: Placement, backlog_s: Floats) -> None:
    segments, _, _, graph = plan(problem, request, placement)
    for segment in segments:
        backlog_s[segment.host] += segment.time_s
    for task in graph.task_list if graph else ():
        if task.stop:
            backlog_s[task.node] += task.amount / problem.hardware.speed_factors[task.node]
