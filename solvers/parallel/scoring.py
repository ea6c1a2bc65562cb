"""The comparison of one request's candidate plans by forecasts, which run the engine's kernel."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from uavsim.engine.graph_forecast import GraphForecaster, GraphSubmission
from uavsim.engine.job_graph import JobGraph
from uavsim.problems import (
    Block,
    Floats,
    Hardware,
    Part,
    Placement,
    PlacementProblem,
    Plan,
    Request,
    RequestPlan,
    TaskGraph,
    compile_plan,
    plan,
)
from uavsim.problems.placement.task_graph import TRANSFER
from uavsim.problems.solving import exclude_from_solve_time

from ..queue_aware.scoring import DEADLINE_TOLERANCE_S
from ..queue_aware.session import PlanningSession


class Candidate(NamedTuple):
    """A placement of one request. A chain has a `graph` too, so that one forecast runs both."""

    placement: Placement
    request_plan: RequestPlan
    graph: TaskGraph

    @classmethod
    def from_placement(cls, problem: PlacementProblem, request: Request, placement: Placement) -> Candidate:
        request_plan = plan(problem, request, placement)
        if graph := request_plan.graph:
            return cls(placement, request_plan, graph)
        segments, first_layer = request_plan.segments, request.model.first_layer
        chain = Plan(tuple(Block(segment.stop - first_layer, (Part(segment.host),)) for segment in segments))
        graph = compile_plan(problem.hardware, request, problem.get_destination(request), chain)
        return cls(chain.list_hosts() or chain, request_plan, graph)


@lru_cache(maxsize=512)
def sum_node_times_s(graph: TaskGraph, hardware: Hardware) -> Floats:
    """Return the time of the graph's computations, by host."""
    tasks, host_count = graph.tasks[graph.tasks["kind"] != TRANSFER], len(hardware.speed_factors)
    return np.bincount(tasks["node"], tasks["amount"], host_count) / hardware.speed_factors


class Forecast(NamedTuple):
    """The sums over all placed requests, and the outcome of one of them. Latencies count from now."""

    total_latency_s: float
    miss_count: int
    other_count: int
    latency_s: float
    is_late: bool


class Forecaster:
    def __init__(self, session: PlanningSession) -> None:
        self._session, self._forecaster = session, GraphForecaster()
        self._get_job_graph = lru_cache(maxsize=512)(self._build_job_graph)
        self._is_loaded = False

    def run_forecast(self, problem: PlacementProblem, candidates: dict[int, Candidate], index: int) -> Forecast:
        """Run `candidates`, by request index, with the requests in progress. Report the outcome of request `index`."""
        session, view, now_s, submissions = self._session, self._session.view, self._session.now_s, []
        for request_index, candidate in candidates.items():
            request_id, group = session.get_offer(request_index)
            graph = self._get_job_graph(candidate.graph, problem.hardware)
            submissions.append(GraphSubmission(graph, request_id, group["frame_key"]))
        if submissions and not self._is_loaded:  # the first call loads the machine code
            exclude_from_solve_time(self._forecaster.run_forecast)(view.scratch, submissions, now_s)
            self._is_loaded = True
        jobs = self._forecaster.run_forecast(view.scratch, submissions, now_s, view.delay_s)
        latencies_s, is_own = jobs["end_s"] - now_s, jobs["tag"] == session.get_offer(index)[0]
        deadlines_s = view.deadlines_s.take(jobs["tag"], mode="clip")
        is_missed = (jobs["is_dropped"] != 0) | (jobs["end_s"] > deadlines_s + DEADLINE_TOLERANCE_S)
        own_outcome = float(latencies_s[is_own].min(initial=math.inf)), bool(is_missed[is_own].any())
        return Forecast(float(latencies_s.sum()), int(is_missed.sum()), int((~is_own).sum()), *own_outcome)

    def forecast_remaining_times_s(self) -> dict[int, float]:
        """Return by request ID the time until each request in progress ends, if no other is placed."""
        now_s = self._session.now_s
        jobs = self._forecaster.run_forecast(self._session.view.scratch, [], now_s)
        return dict(zip(jobs["tag"].tolist(), (jobs["end_s"] - now_s).tolist(), strict=True))

    def estimate_forecast(
        self, candidate: Candidate | None, index: int, backlog_s: Floats, other_count: int
    ) -> Forecast:
        """Return a forecast of request `index` alone, in which `candidate` waits for its busiest host."""
        if candidate is None:
            return Forecast(0.0, 0, other_count, math.inf, False)
        latency_s = candidate.request_plan.latency_s + float(backlog_s.take(candidate.graph.hosts).max())
        is_late = latency_s > self._session.get_slack_s(index)
        return Forecast(latency_s, is_late, other_count, latency_s, is_late)

    def _build_job_graph(self, graph: TaskGraph, hardware: Hardware) -> JobGraph:
        offsets = {name: self._session.view.layer_offsets.get(name, 0) for name in graph.weight_owners}
        return JobGraph.from_task_graph(graph, offsets, hardware.speed_factors)
