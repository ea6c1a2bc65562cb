"""The placement of coming arrivals from the decision cache, so that the kernel starts them without an instant each."""

from bisect import bisect_left
from dataclasses import dataclass, field

import numpy as np

from uavsim.missions.inference.decision_cache import DecisionCache
from uavsim.missions.inference.decision_log import DecisionLog
from uavsim.missions.inference.dispatcher import RequestDispatcher
from uavsim.missions.inference.execution_plan import ExecutionPlan
from uavsim.problems import PlacementDecision
from uavsim.scenario import TIME_EPSILON_S

_MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 3, 512
_MIN_GAP_S = 2 * TIME_EPSILON_S  # closer events may share an instant


@dataclass(slots=True)
class _StreamBatch:
    decision: PlacementDecision
    plan: ExecutionPlan
    planned_s: float
    request_bytes: float  # the memory that one request reserves, on all its hosts together
    empty_bytes: float  # the least memory, among those hosts, that is neither reserved nor cached
    request_ids: list[int] = field(default_factory=list)


class ArrivalBatcher:
    """A batch ends before other Python code can run, and neither loads nor evicts weights.

    Its results therefore equal those of a decision at each arrival.
    """

    def __init__(self, dispatcher: RequestDispatcher, cache: DecisionCache, log: DecisionLog, delay_s: float) -> None:
        self._dispatcher, self._engine, self._cache, self._log = dispatcher, dispatcher.engine, cache, log
        self._delay_s, arrivals, nodes = delay_s, dispatcher.records.arrivals, dispatcher.engine.adapter.kernel.nodes
        self._times_s, self._stream_indices = arrivals.times_s.data, arrivals.stream_indices.data
        self._memory_views = [nodes[name].data for name in ("memory_bytes", "reserved_bytes", "cached_bytes")]
        self._requests_by_stream = {
            index: dispatcher.admission.get_group_key(index, stream.source)[0]
            for index, stream in enumerate(dispatcher.streams)
            if stream.source != "hot_cells" and stream.config.queue == "fifo" and stream.config.on_deadline != "cancel"
        }

    def schedule_arrivals(self) -> None:
        """Place as many of the next arrivals as possible. No request may be waiting for a decision."""
        dispatcher, times_s, first_id = self._dispatcher, self._times_s, self._dispatcher.admission.admitted_count
        max_stop_id = min(first_id + _MAX_BATCH_SIZE, len(times_s) - 1)
        stop_id = bisect_left(times_s, self._engine.get_unobserved_until_s() - _MIN_GAP_S, first_id, max_stop_id)
        if stop_id - first_id < _MIN_BATCH_SIZE:
            return
        batches: dict[int, _StreamBatch] = {}
        added_bytes = 0.0
        for request_id, stream_index in enumerate(self._stream_indices[first_id:stop_id], first_id):
            if not (batch := batches.get(stream_index) or self._create_stream_batch(stream_index)):
                break
            batches[stream_index], time_s = batch, times_s[request_id]
            added_bytes += batch.request_bytes
            if added_bytes > batch.empty_bytes or times_s[request_id + 1] - time_s < _MIN_GAP_S:
                break
            self._engine.adapter.schedule_plan_job(batch.plan.steps, request_id, time_s)
            self._log.append_decision(batch.decision, time_s)
            batch.request_ids.append(request_id)
        for batch in batches.values():
            tags = np.array(batch.request_ids, np.int64)
            dispatcher.records.record_first_placement(tags, batch.plan.host_indices, batch.planned_s, 0.0)
            dispatcher.records.source_nodes[tags] = batch.plan.steps.node
            dispatcher.execution_plans.update(dict.fromkeys(batch.request_ids, batch.plan))
            dispatcher.admission.admitted_count += len(tags)

    def _create_stream_batch(self, stream_index: int) -> _StreamBatch | None:
        """Return None unless the stream has a cached list of hosts, which hold its weights."""
        request = self._requests_by_stream.get(stream_index)
        if not (request and (decision := self._cache.find_decision(request, frozenset()))):
            return None
        (placement,) = decision.evaluation.plans
        assert placement
        if placement.graph or any(segment.load_s for segment in placement.segments):
            return None
        plan = self._dispatcher.get_execution_plan(request, placement.segments, self._delay_s)
        memory_bytes, reserved_bytes, cached_bytes = self._memory_views
        empty_bytes = min(memory_bytes[host] - reserved_bytes[host] - cached_bytes[host] for host in plan.host_indices)
        request_bytes = sum(segment.memory_bytes for segment in plan.segments)
        return _StreamBatch(decision, plan, placement.latency_s, request_bytes, empty_bytes)
