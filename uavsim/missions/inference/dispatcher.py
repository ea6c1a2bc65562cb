"""The state of every request from its arrival to its end: in a backlog, running as a plan job, or interrupted."""

import math
from collections.abc import Callable
from functools import lru_cache

from uavsim.arrays import Ints
from uavsim.engine.engine import Engine
from uavsim.engine.jobs import JobSnapshot
from uavsim.engine.kernel.lifecycle import drop_job
from uavsim.engine.kernel.state import NONE
from uavsim.engine.scheduler import EventPriority
from uavsim.missions.inference.admission import RequestAdmission
from uavsim.missions.inference.answers import AnswerRecords
from uavsim.missions.inference.backlog import RequestBacklog
from uavsim.missions.inference.config import InferenceScenario, RequestStream
from uavsim.missions.inference.execution_plan import (
    LOCAL_PART,
    WHOLE_TASK,
    ExecutionPlan,
    RecoveryState,
    compute_part_size,
)
from uavsim.missions.inference.feasibility import diagnose_unplaced_request
from uavsim.missions.inference.graph_run import GraphRun
from uavsim.missions.inference.host_state import HostState
from uavsim.missions.inference.hosts import HostResources
from uavsim.missions.inference.records import Reason, RequestRecords, RequestStatus
from uavsim.models import ModelProfile
from uavsim.problems import Request, Segment, TaskGraph
from uavsim.problems.placement.problem import DEFERRED
from uavsim.scenario import TIME_EPSILON_S
lazy from uavsim.engine.job_graph import JobGraph

_DROP_FIELDS = ["tag", "computation_count", "is_dropped"]


class RequestDispatcher:
    """Arrivals, deliveries and deadlines are not events: `process_pending_events` applies them in batches."""

    def __init__(self, engine: Engine, scenario: InferenceScenario, hosts: HostResources) -> None:
        self.engine, self.scenario, self.records = engine, scenario, RequestRecords(scenario)
        self.hosts, self.host_state, self.streams = hosts, HostState(engine, hosts), scenario.list_streams()
        self.answers = AnswerRecords(hosts.stream_models, self.records.arrivals.stream_indices)
        self.new_backlog = RequestBacklog(self.records.get_deadline_s, self.records.arrivals)
        self.resumed_backlog = RequestBacklog(self.records.get_deadline_s, self.records.arrivals)
        self.admission = RequestAdmission(engine.world, self.records, self.new_backlog, self.streams, hosts)
        self.execution_plans: dict[int, ExecutionPlan] = {}  # by id of each request with a plan job but no sink
        self.graph_runs: dict[int, GraphRun] = {}  # by id of each request that runs as a task graph
        self.recovery_states: dict[int, RecoveryState] = {}
        self.interrupted_requests: dict[int, RecoveryState] = {}  # truncated requests that still hold reservations
        self.on_release: list[Callable[[], None]] = []  # called when reservations end without a computation
        self.on_reserve: list[Callable[[], None]] = []  # called after a placement or restart
        self.has_cancellation = any(config.on_deadline == "cancel" for config in scenario.requests)
        self.get_execution_plan = lru_cache(maxsize=4096)(self.build_execution_plan)
        self.get_job_graph = lru_cache(maxsize=256)(self._build_job_graph)
        self._job_indices: dict[int, int] = {}  # by request id, if `has_cancellation`
        self._has_deadlines = any(config.deadline_s for config in scenario.requests)
        self._failed_uavs = engine.failed_uavs  # at the last `process_pending_events` call
        self._is_draining, self._drain_timer_s = False, math.inf

    def process_pending_events(self, until_s: float) -> None:
        """Record deliveries, and apply arrivals and deadlines up to `until_s`. Call this at each failure and repair."""
        self.record_finished_jobs()
        if not self.admission.offload_request:
            self.admission.admit_requests(until_s, self._failed_uavs)
        self._failed_uavs = self.engine.failed_uavs
        for backlog in (self.new_backlog, self.resumed_backlog) if self._has_deadlines else ():
            for request, request_id in backlog.pop_expired_requests(until_s) if backlog.groups else ():
                reason = self._find_unplaced_reason(backlog, request, request_id) or Reason.DEADLINE
                deadline_s = self.records.get_deadline_s(request_id)
                self.mark_undelivered(request_id, RequestStatus.DROPPED, reason, deadline_s)

    def record_finished_jobs(self) -> bool:
        """End the requests whose plan jobs were delivered or dropped since the last call. Return whether any were."""
        if not len(jobs := self.engine.adapter.pop_finished_plan_jobs()):
            return False
        plans, states = self.execution_plans, self.recovery_states
        request_ids, has_dropped_job = self.records.record_finished_jobs(jobs)
        for request_id, count, is_dropped in jobs[_DROP_FIELDS].tolist() if has_dropped_job and plans else ():
            if is_dropped and request_id in plans:
                earlier_hosts = states[request_id].completed_hosts if request_id in states else ()
                self.records.set_hosts(request_id, earlier_hosts + plans[request_id].host_indices[:count])
        for request_id in request_ids.tolist() if plans else ():
            if plans.pop(request_id, None) and states:
                states.pop(request_id, None)
        for request_id, _, is_dropped in jobs[_DROP_FIELDS].tolist() if self.graph_runs else ():
            if self.graph_runs.pop(request_id, None):
                state = states.pop(request_id, None)
                if is_dropped:
                    self.records.set_hosts(request_id, state.completed_hosts if state else ())
        return True

    def has_ended(self, request_id: int) -> bool:
        self.record_finished_jobs()
        return bool(self.records.rows["status"][request_id] != RequestStatus.UNFINISHED)

    def get_detection_s(self, uav: int) -> float:
        """Return the time at which the latest failure of `uav` is detected."""
        return self.engine.last_failure_s[uav] + self.scenario.failures.detection_s

    def is_overdue(self, request_id: int) -> bool:
        """Return whether the request's deadline has passed, so that none of its computations may restart."""
        return self.records.get_deadline_s(request_id) <= self.engine.now_s + TIME_EPSILON_S

    def get_stream(self, request_id: int) -> RequestStream:
        return self.streams[self.records.arrivals.stream_indices.item(request_id)]

    def get_model(self, request_id: int) -> ModelProfile:
        arrivals = self.records.arrivals
        return arrivals.get_model(request_id, self.hosts.stream_models[arrivals.stream_indices.item(request_id)])

    def build_part_model(self, request_id: int, part: int) -> ModelProfile:
        """Return the profile of a part of an offloaded task."""
        model, fraction = self.get_model(request_id), self.records.offloads["fraction"].item(request_id)
        sizes = model.input_bits, model.macs, model.layers[-1].output_bits
        input_bits, cycles, result_bits = (compute_part_size(size, fraction, part) for size in sizes)
        return ModelProfile.from_task(model.name, input_bits, cycles, result_bits)

    def get_plan_nodes(self, request_id: int) -> tuple[tuple[int, ...], int | None]:
        """Return the `host_indices` and `destination` of a running request's plan, without building that."""
        if plan := self.execution_plans.get(request_id):
            return plan.host_indices, plan.destination
        destination = self.get_stream(request_id).get_destination(self.records.source_nodes.item(request_id))
        return (self.records.offloads["host"].item(request_id),), destination

    def get_plan(self, request_id: int, part: int = WHOLE_TASK) -> ExecutionPlan:
        """Return the plan of a running job. That of an offloaded task is built from its record."""
        if plan := self.execution_plans.get(request_id):
            return plan
        (hosts, destination), source = self.get_plan_nodes(request_id), self.records.source_nodes.item(request_id)
        model = self.build_part_model(request_id, part)
        segments = self.host_state.get_hardware().get_segments(model, (source,) if part == LOCAL_PART else hosts)
        return self.build_execution_plan(Request(model, source, destination), segments, 0.0)

    def build_execution_plan(self, request: Request, segments: tuple[Segment, ...], wait_s: float) -> ExecutionPlan:
        layer_offset = self.hosts.weights.offsets[request.model.name]
        return ExecutionPlan.from_segments(request, segments, layer_offset, self.engine.world.ground_index, wait_s)

    def submit_requests(self, plan: ExecutionPlan, request_ids: Ints) -> None:
        """Reserve `plan` and start a plan job for each of `request_ids`."""
        if not (self.admission.newest_streams or self.has_cancellation):
            self.execution_plans.update(dict.fromkeys(request_ids.tolist(), plan))
            self.engine.submit_plan_jobs(plan.steps, request_ids)
            return
        for index, request_id in enumerate(request_ids.tolist()):
            self.execution_plans[request_id], frame_key = plan, self._get_frame_key(request_id)
            job_index = self.engine.submit_plan_jobs(plan.steps, request_ids[index : index + 1], frame_key)
            if self.get_stream(request_id).config.on_deadline == "cancel":
                self._job_indices[request_id] = job_index

    def submit_graphs(self, request: Request, graph: TaskGraph, request_ids: list[int], delay_s: float) -> None:
        """Reserve `graph` for each of `request_ids`, and start it after `delay_s`."""
        job_graph, adapter, now_s = self.get_job_graph(graph), self.engine.adapter, self.engine.now_s
        for request_id in request_ids:
            sink_index = adapter.submit_graph(job_graph, request_id, now_s, delay_s, self._get_frame_key(request_id))
            run = GraphRun(request_id, request, graph, sink_index, now_s, now_s + delay_s, range(len(graph.task_list)))
            self.graph_runs[request_id] = run
        self.engine.notify_submission()

    def compute_frame_key(self, stream_index: int, source: int) -> int:
        """Return the kernel's key of the frames that replace each other, or NONE unless `queue = "newest"`."""
        is_newest = stream_index in self.admission.newest_streams
        return stream_index * len(self.hosts.configs) + source if is_newest else NONE

    def drop_plan_job(self, request_id: int) -> None:
        """Stop the plan job or graph of a request with `on_deadline = "cancel"`, if it has one."""
        if (job_index := self._job_indices.pop(request_id, NONE)) != NONE and request_id in self.execution_plans:
            self.end_job(request_id, job_index, Reason.DEADLINE)
        elif run := self.graph_runs.get(request_id):
            self.end_job(request_id, run.sink_index, Reason.DEADLINE)
            self.record_finished_jobs()

    def end_job(self, request_id: int, job_index: int, reason: Reason) -> None:
        """End a request for `reason`, by dropping its plan job or the sink of its graph."""
        self.records.rows["reason"][request_id] = reason
        drop_job(self.engine.adapter.kernel, job_index, self.engine.now_s)
        self.notify_release()

    def notify_reservation(self) -> None:
        for listener in self.on_reserve:
            listener()

    def notify_release(self) -> None:
        for listener in self.on_release:
            listener()

    def requeue_request(self, request: Request, request_id: int) -> None:
        stream_index = self.records.arrivals.stream_indices.item(request_id)
        self.resumed_backlog.insert_request((request, stream_index), request_id)

    def mark_undelivered(
        self, request_id: int, status: RequestStatus, reason: Reason, time_s: float | None = None
    ) -> None:
        """Record the final `status` of a request at `time_s` or now, and stop the run if that completes the drain."""
        if state := self.recovery_states.pop(request_id, None):
            self.records.set_hosts(request_id, state.completed_hosts)
        self.records.mark_undelivered(request_id, status, reason, self.engine.now_s if time_s is None else time_s)
        if self._is_draining and not self.records.unfinished_count:
            self.engine.scheduler.stop()

    def record_unfinished_reasons(self) -> None:
        """At the end of the run, record which waiting requests lack a resource, and which placed ones a route."""
        reasons = self.records.rows["reason"]
        for backlog in (self.new_backlog, self.resumed_backlog):
            for (request, _), ids in backlog.groups.items():
                reasons[list(ids)] = self._find_unplaced_reason(backlog, request, ids[0]) or Reason.RUN_ENDED
        if self.engine.adapter.has_unroutable_jobs():
            job_indices = self.engine.adapter.find_unfinished_plan_jobs()
            for job in self.engine.adapter.snapshot_jobs(job_indices, self.engine.now_s):
                if job.is_unroutable:
                    reasons[job.tag] = Reason.NO_ROUTE

    def snapshot_interrupted_jobs(self) -> dict[int, JobSnapshot]:
        """Return by request id the truncated plan jobs whose last step has not ended."""
        indices = [state.job.kernel_index for state in self.interrupted_requests.values() if state.job]
        snapshots = self.engine.adapter.snapshot_jobs(indices, self.engine.now_s) if indices else []
        return {snapshot.tag: snapshot for snapshot in snapshots}

    def start_drain(self) -> None:
        """Stop the run as soon as every request has ended. Call this after the last arrival."""
        self._is_draining = True
        self.engine.scheduler.on_idle.append(self._stop_if_drained)
        self._stop_if_drained()

    def _build_job_graph(self, graph: TaskGraph) -> JobGraph:
        job_graph = JobGraph.from_task_graph(graph, self.hosts.weights.offsets)
        self.host_state.has_shards |= bool(job_graph.arrays.steps["shard_stop"].any())
        return job_graph

    def _get_frame_key(self, request_id: int) -> int:
        """Return the frame key of a request that starts now. A resumed request is not replaced."""
        if request_id in self.recovery_states:
            return NONE
        stream_index = self.records.arrivals.stream_indices.item(request_id)
        return self.compute_frame_key(stream_index, self.records.source_nodes.item(request_id))

    def _stop_if_drained(self) -> None:
        scheduler = self.engine.scheduler
        self.process_pending_events(scheduler.now_s + TIME_EPSILON_S)
        deadline_s = min(self.new_backlog.find_earliest_deadline_s(), self.resumed_backlog.find_earliest_deadline_s())
        if not self.records.unfinished_count:
            scheduler.stop()
        elif deadline_s < math.inf and deadline_s != self._drain_timer_s:
            self._drain_timer_s = deadline_s
            scheduler.schedule(deadline_s, EventPriority.DEADLINE, lambda _: None)  # this no-op triggers `on_idle`

    def _find_unplaced_reason(self, backlog: RequestBacklog, request: Request, request_id: int) -> Reason | None:
        """Return why the last decision left `request` unplaced. It is None if that deferred it, or predates it."""
        decision, arrival_s = backlog.last_decision, self.records.arrivals.times_s.item(request_id)
        if decision is None or decision.time_s < arrival_s - TIME_EPSILON_S:
            return None
        if request not in (reasons := decision.problem.unplaced_reasons):
            reasons[request] = diagnose_unplaced_request(decision.problem, decision.plans, request)
        return None if reasons[request] == DEFERRED else Reason[reasons[request].upper()]
