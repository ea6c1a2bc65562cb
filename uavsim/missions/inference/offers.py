"""How much of a long backlog a solver is offered, so that a decision costs no more as an overload grows."""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from itertools import takewhile
from operator import itemgetter

from uavsim.missions.inference.backlog import MIN_OFFER_COUNT, OfferedGroup, RequestBacklog
from uavsim.missions.inference.problem_builder import SwarmLoad
from uavsim.problems import Request, RequestPlan
from uavsim.problems.registry import SolverSpec

_EPOCH_OFFER_COUNT = 256  # with `decide = "arrival"`, the oldest requests of a group that an epoch offers
_TASK_OFFER_FACTOR = 2  # more tasks fit if their drawn sizes are below the mean


class OfferPolicy:
    """An `in_order` solver receives a prefix of each group. Any other receives what could fit, or a group's ends."""

    def __init__(self, spec: SolverSpec, load: SwarmLoad, solver: object = None) -> None:
        self._load, self._is_reactive = load, load.hosts.config.decide == "arrival"
        # An instance whose options change its needs can set `takes_backlog_ends`, which overrides `oldest_first`.
        is_overridden = getattr(solver, "__dict__", {}).get("takes_backlog_ends") and not spec.takes_backlog_ends
        self._takes_backlog_ends = spec.takes_backlog_ends or bool(is_overridden)
        self.takes_in_order = spec.takes_in_order
        self._places_oldest_first = spec.places_oldest_first and not is_overridden
        self._prefix_length = 0
        self.first_new_id = 0  # no decision has seen this request or a later one
        self.is_epoch = False

    def pop_groups(self, backlogs: list[RequestBacklog]) -> list[OfferedGroup]:
        groups = []
        for backlog in backlogs:
            if backlog.groups:
                groups += backlog.pop_offer(self._compute_offer_size)
        return groups

    def _compute_offer_size(self, request: Request, request_ids: deque[int]) -> tuple[float, int]:
        """Return how many of the oldest `request_ids` to offer, and how many of the newest."""
        if self.takes_in_order:
            return self._prefix_length, 0
        new_count = max(MIN_OFFER_COUNT, len(list(takewhile(self.first_new_id.__le__, reversed(request_ids)))))
        if self._places_oldest_first:
            return min(self._count_fitting_requests(request), new_count if self._is_reactive else math.inf), 0
        if self._takes_backlog_ends:
            return MIN_OFFER_COUNT, new_count
        if self._is_reactive:
            return _EPOCH_OFFER_COUNT if self.is_epoch else MIN_OFFER_COUNT, new_count
        return math.inf, 0

    def is_prefix_sufficient(
        self, groups: list[OfferedGroup], request_ids: list[int], plans: Sequence[RequestPlan | None]
    ) -> bool:
        """Update the prefix length. Return False if it was binding: a truncated group's last request was placed."""
        for backlog, key, group_ids in groups:
            if key in backlog.groups and plans[bisect_left(request_ids, group_ids[-1])]:
                self._prefix_length = 4 * max(self._prefix_length, len(group_ids))
                return False
        self._prefix_length = 2 * (len(plans) - plans.count(None))
        return True

    def needs_another_offer(self, placed_count: int) -> bool:
        """Return whether to decide again at once, after `placed_count` requests of a truncated group were placed."""
        is_windowed = self._takes_backlog_ends or (self._is_reactive and not self.takes_in_order)
        return is_windowed and placed_count >= MIN_OFFER_COUNT

    def _count_fitting_requests(self, request: Request) -> float:
        """Return an upper bound on the number of copies of `request` that the free capacity can hold."""
        (memory_bytes, budget, *_), hardware = self._load.get_free_capacity(), self._load.hosts.hardware
        costs = hardware.get_layer_costs(request.model)
        request_bytes = costs.activation_bytes.max() if hardware.resident_weights else costs.memory_bytes.sum()
        totals = ((memory_bytes.sum(), request_bytes), (budget.sum(), costs.work.min(axis=1).sum()))
        count = min((float(capacity / demand) for capacity, demand in totals if demand), default=math.inf)
        return count * (_TASK_OFFER_FACTOR if request.model.is_task else 1)


def merge_groups(groups: list[OfferedGroup]) -> tuple[list[int], list[Request]]:
    """Return the request ids of all `groups` in ascending order, and the request of each id."""
    if len(groups) == 1:
        return groups[0].request_ids, groups[0].list_requests()
    pairs = [pair for group in groups for pair in zip(group.request_ids, group.list_requests(), strict=True)]
    pairs.sort(key=itemgetter(0))
    return [request_id for request_id, _ in pairs], [request for _, request in pairs]
