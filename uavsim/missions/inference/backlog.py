"""The requests that wait for a placement decision."""

import math
from bisect import bisect_left, insort
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from uavsim.missions.inference.arrivals import RequestArrivals
from uavsim.problems import PlacementProblem, Request, RequestPlan

MIN_OFFER_COUNT = 16
type GroupKey = tuple[Request, int]  # a request (remaining layers and input node), and its stream index
type OfferSizeFunction = Callable[[Request, deque[int]], tuple[float, int]]
"""Returns how many of a group's oldest ids to offer, and how many of its newest."""


class OfferedGroup(NamedTuple):
    backlog: RequestBacklog
    key: GroupKey
    request_ids: list[int]  # ascending

    def list_requests(self) -> list[Request]:
        """Return the request of each id, with its drawn sizes if it has any."""
        backlog, (request, stream_index), request_ids = self
        if backlog.is_drawn_by_stream[stream_index]:
            return [backlog.get_drawn_request(request, request_id) for request_id in request_ids]
        return [request] * len(request_ids)


class PastDecision(NamedTuple):
    time_s: float
    problem: PlacementProblem
    plans: Sequence[RequestPlan | None]


def _build_drawn_request(arrivals: RequestArrivals, template: Request, request_id: int) -> Request:
    return Request(arrivals.get_model(request_id, template.model), template.source, template.destination)


class RequestBacklog:
    """Request ids in groups of equal requests, so that a decision reads only the ends of a long backlog.

    Tasks that differ only in their drawn sizes form one group, whose key has the mean sizes.
    """

    def __init__(self, get_deadline_s: Callable[[int], float], arrivals: RequestArrivals) -> None:
        self.is_drawn_by_stream = arrivals.is_drawn_by_stream
        # Profiles compare by identity, so a task that is offered again keeps its cached costs.
        self.get_drawn_request = lru_cache(maxsize=4096)(partial(_build_drawn_request, arrivals))
        self.groups: defaultdict[GroupKey, deque[int]] = defaultdict(deque)  # ascending ids; no group is empty
        self.last_decision: PastDecision | None = None  # the latest one that left a request unplaced
        self._get_deadline_s = get_deadline_s  # non-decreasing in the request id within a group

    def insert_request(self, key: GroupKey, request_id: int) -> None:
        insort(self.groups[key[0].template, key[1]], request_id)

    def pop_offer(self, compute_offer_size: OfferSizeFunction) -> list[OfferedGroup]:
        """Pop the ids to offer from each group, which are at least its MIN_OFFER_COUNT oldest."""
        offer = []
        for key, ids in list(self.groups.items()):
            head_count, tail_count = compute_offer_size(key[0], ids) if len(ids) > MIN_OFFER_COUNT else (math.inf, 0)
            if head_count + tail_count >= len(ids):
                offered_ids = list(self.groups.pop(key))
            else:
                offered_ids = [ids.popleft() for _ in range(max(MIN_OFFER_COUNT, int(head_count)))]
                offered_ids += reversed([ids.pop() for _ in range(tail_count)])
            offer.append(OfferedGroup(self, key, offered_ids))
        return offer

    def restore_requests(self, key: GroupKey, request_ids: list[int]) -> None:
        """Put back `request_ids`, an ascending and non-empty part of the group's last offer."""
        ids = self.groups[key]
        head_count = bisect_left(request_ids, ids[0]) if ids else 0
        ids.extendleft(reversed(request_ids[:head_count]))
        ids.extend(request_ids[head_count:])

    def pop_requests_of_node(self, node: int) -> list[int]:
        """Pop the requests whose tensor is at `node`, or whose result is for `node`."""
        keys = [key for key in self.groups if node in (key[0].source, key[0].destination)]
        return sorted(request_id for key in keys for request_id in self.groups.pop(key))

    def pop_expired_requests(self, time_s: float) -> list[tuple[Request, int]]:
        expired_requests = []
        for key, ids in list(self.groups.items()):
            while ids and self._get_deadline_s(ids[0]) <= time_s:
                expired_requests.append((key[0], ids.popleft()))
            if not ids:
                del self.groups[key]
        return expired_requests

    def find_earliest_deadline_s(self) -> float:
        return min((self._get_deadline_s(ids[0]) for ids in self.groups.values()), default=math.inf)
