"""The reuse of a `prescribed` solver's decisions, which saves building and evaluating a problem for each arrival."""

from collections import Counter
from typing import NamedTuple

from uavsim.missions.inference.dispatcher import RequestDispatcher
from uavsim.problems import PlacementDecision, PlacementProblem, Request


class _CacheEntry(NamedTuple):
    decision: PlacementDecision
    max_reserved_bytes: list[tuple[int, float]]  # for each host of the plan, a load at which the plan certainly fits


class DecisionCache:
    """The latest decision that placed a single request, by request. A task with drawn sizes is never repeated."""

    def __init__(self, dispatcher: RequestDispatcher) -> None:
        self._engine, self._host_state, self._hosts = dispatcher.engine, dispatcher.host_state, dispatcher.hosts
        self._reserved_bytes = dispatcher.engine.adapter.kernel.nodes["reserved_bytes"].data
        self._entries: dict[Request, _CacheEntry] = {}
        self._context: tuple[object, ...] = ()  # the links, the hardware and the detected failures of all entries

    @staticmethod
    def is_applicable(dispatcher: RequestDispatcher) -> bool:
        """Return whether a plan's feasibility and cost depend only on the cache's context and the reserved memory."""
        config = dispatcher.hosts.config
        return config.compute_window_s == "none" and not (config.look_ahead_s or config.battery_exponent)

    def find_decision(self, request: Request, failed_uavs: frozenset[int]) -> PlacementDecision | None:
        entry = self._entries.get(request)
        if entry is None or self._context != (self._engine.links, self._host_state.get_hardware(), failed_uavs):
            return None
        for host, max_bytes in entry.max_reserved_bytes:
            if self._reserved_bytes[host] > max_bytes:
                return None
        return entry.decision

    def store_decision(
        self, problem: PlacementProblem, decision: PlacementDecision, failed_uavs: frozenset[int]
    ) -> None:
        plans = decision.evaluation.plans
        if len(plans) == 1 and plans[0] and plans[0].segments and not problem.requests[0].model.template:
            demand_bytes = Counter[int]()
            for segment in plans[0].segments:
                demand_bytes[segment.host] += segment.memory_bytes + segment.resident_bytes
            limits = [(host, self._hosts.memory_bytes.item(host) - size) for host, size in demand_bytes.items()]
            context = self._engine.links, problem.hardware, failed_uavs
            if context != self._context:
                self._context, self._entries = context, {}
            self._entries[problem.requests[0]] = _CacheEntry(decision._replace(solve_s=0.0), limits)
