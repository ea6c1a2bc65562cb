"""Recovery of the requests that depend on a failed UAV or have lost their route."""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from uavsim.engine.jobs import Job, JobSnapshot, LostJob
from uavsim.engine.kernel.state import NONE, WAIT
from uavsim.engine.scheduler import EventPriority
from uavsim.missions.inference.dispatcher import RequestDispatcher
from uavsim.missions.inference.execution_plan import WHOLE_TASK, ExecutionPlan, RecoveryState, TensorCopy
from uavsim.missions.inference.graph_run import GraphRun
from uavsim.missions.inference.records import Reason, RequestStatus
from uavsim.missions.inference.recovery.graphs import GraphRecovery
from uavsim.missions.inference.recovery.parts import PartRecovery
from uavsim.models import ModelProfile
from uavsim.problems import PlacementProblem, Request
from uavsim.scenario import TIME_EPSILON_S


class RecoveryController:
    """Truncates the affected plan jobs and requeues their requests. `on_requeue` must schedule a decision."""

    def __init__(
        self,
        dispatcher: RequestDispatcher,
        on_requeue: Callable[[], None],
        build_problem: Callable[[Request], PlacementProblem],
    ) -> None:
        self._dispatcher, self._engine, self._records = dispatcher, dispatcher.engine, dispatcher.records
        self._states, self._interrupted_requests = dispatcher.recovery_states, dispatcher.interrupted_requests
        self._config, self._on_requeue = dispatcher.scenario.failures, on_requeue
        self._slice_layers = lru_cache(maxsize=4096)(ModelProfile.slice_layers)  # profiles compare by identity
        self.detected_failures: frozenset[int] = frozenset()
        self.on_detection: list[Callable[[], None]] = []
        self._get_detection_s = dispatcher.get_detection_s
        self._parts = PartRecovery(dispatcher)
        self._graphs = GraphRecovery(dispatcher, build_problem, self._requeue_run)
        self._engine.on_failure.append(self._handle_failure)
        self._engine.on_repair.append(self._handle_repair)
        self._engine.on_plan_lost.append(self._handle_lost_job)
        self._engine.on_end.append(self._finalize_records)

    def interrupt_unroutable_requests(self) -> None:
        """Release the reservations of requests without a route. A fully computed request waits for a route."""
        for snapshot in self._engine.adapter.snapshot_unroutable_plan_jobs(self._engine.now_s):
            if snapshot.target not in self._engine.failed_uavs:  # otherwise the failure's detection interrupts it
                self._interrupt_unroutable_job(snapshot)
        if self._interrupted_requests:
            self._cancel_unroutable_jobs()
        if self._dispatcher.graph_runs and self._engine.adapter.has_unroutable_jobs():
            self._graphs.restart_unroutable_runs()

    def interrupt_graphs(self, request_ids: list[int], delay_s: float) -> None:
        """Apply the existing failures to graphs that were just submitted with `delay_s`."""
        for uav in sorted(self._engine.failed_uavs):
            self._graphs.handle_failure(uav, self._get_redetection_s(uav, delay_s), request_ids)

    def interrupt_placement(self, plan: ExecutionPlan, request_ids: list[int], delay_s: float) -> None:
        """Interrupt the requests of a reserved `plan` that uses a failed UAV, when it takes effect after `delay_s`."""
        now_s, hosts = self._engine.now_s, self._engine.failed_uavs.intersection(plan.host_indices)
        resume_s = max(self._get_redetection_s(uav, delay_s) for uav in hosts)
        for request_id in request_ids:
            state = self._begin_interruption(request_id, plan, 0, 0.0)
            state.idle_since_s = now_s
            state.defer_resume(resume_s)
            for uav in sorted(hosts):
                self._log_interruption(request_id, uav)
            if delay_s:
                self._engine.scheduler.schedule(now_s + delay_s, EventPriority.WORK + request_id, self._end_wait, state)
            else:
                self._start_recovery(state)

    def schedule_cancellations(self, request_ids: list[int]) -> None:
        """Drop each of `request_ids` at its deadline, if it has `on_deadline = "cancel"` and has not ended by then."""
        for request_id in request_ids:
            if self._dispatcher.get_stream(request_id).config.on_deadline == "cancel":
                deadline_s = self._records.get_deadline_s(request_id)
                self._engine.scheduler.schedule(deadline_s, EventPriority.DEADLINE, self._cancel_request, request_id)

    def record_restart(self, state: RecoveryState, hosts: tuple[int, ...]) -> None:
        row = self._records.rows[state.request_id]
        row["restarts"] += 1
        row["wait_s"] += self._engine.now_s - state.idle_since_s
        self._records.set_hosts(state.request_id, state.completed_hosts + hosts)

    def _log_interruption(self, request_id: int, uav: int) -> None:
        self._engine.adapter.lost_jobs.append(LostJob(self._engine.now_s, uav, request_id))

    def _interrupt_unroutable_job(self, snapshot: JobSnapshot) -> None:
        if is_host_failed := snapshot.target in self._engine.failed_uavs:
            self._log_interruption(snapshot.tag, snapshot.target)
        if snapshot.part != WHOLE_TASK:
            if not self._dispatcher.has_ended(snapshot.tag):
                self._parts.interrupt_part(snapshot, is_host_failed)
        elif is_host_failed:
            self._truncate_job(snapshot).defer_resume(0.0)
        else:
            self._truncate_job(snapshot)

    def _handle_lost_job(self, job: Job) -> None:
        if job.task != NONE:
            self._graphs.handle_lost_job(job)
            return
        # The kernel may have dropped the sink of an offloaded task in the same instant.
        is_offloaded = job.tag not in self._dispatcher.execution_plans
        if is_offloaded and (job.part != WHOLE_TASK or self._dispatcher.has_ended(job.tag)):
            self._parts.handle_lost_part(job)
        else:
            self._finish_job(self._detach_plan(job), job)

    def _cancel_request(self, request_id: int) -> None:
        dispatcher = self._dispatcher
        dispatcher.process_pending_events(self._engine.now_s + TIME_EPSILON_S)
        dispatcher.drop_plan_job(request_id)
        if request_id not in dispatcher.execution_plans and (state := self._states.get(request_id)):
            if job := state.job:
                self._engine.cancel_job(job)
                self._record_job(state, job)
            self._release_reservations(state)
            dispatcher.mark_undelivered(request_id, RequestStatus.DROPPED, Reason.DEADLINE)

    def _get_redetection_s(self, uav: int, delay_s: float) -> float:
        """Return the time at which a placement that takes effect after `delay_s` is known to use the failed `uav`."""
        if uav in self.detected_failures:  # the solver ignored it (sees_failures = false)
            return self._engine.now_s + delay_s + self._config.detection_s
        return self._get_detection_s(uav)

    def _is_intact(self, tensor: TensorCopy) -> bool:
        return self._engine.last_failure_s[tensor.node] < tensor.stored_s

    def _has_destination(self, state: RecoveryState) -> bool:
        """Return False if the result is for the request's source, and that has failed since the arrival."""
        return state.destination != state.source_copy.node or self._is_intact(state.source_copy)

    def _handle_failure(self, uav: int) -> None:
        engine, dispatcher, detection_s = self._engine, self._dispatcher, self._get_detection_s(uav)
        dispatcher.process_pending_events(engine.now_s - TIME_EPSILON_S)
        engine.scheduler.schedule(detection_s, EventPriority.DETECTION, self._handle_detection, (uav, engine.now_s))
        self._truncate_dependent_jobs(uav)
        if dispatcher.graph_runs:
            self._graphs.handle_failure(uav, detection_s)
        if dispatcher.admission.offload_request:
            self._parts.fail_tasks_at_node(uav)
        for state in self._interrupted_requests.values():
            if any(segment.host == uav for segment in state.pending_segments):
                state.defer_resume(detection_s)
                self._log_interruption(state.request_id, uav)
        for request_id in dispatcher.new_backlog.pop_requests_of_node(uav):
            dispatcher.mark_undelivered(request_id, RequestStatus.FAILED, Reason.HOST_FAILED)
        for request_id in dispatcher.resumed_backlog.pop_requests_of_node(uav):
            self._end_wait(self._states[request_id])

    def _truncate_dependent_jobs(self, uav: int) -> None:
        """Truncate each plan job of a whole request that still needs the failed `uav`."""
        adapter, dispatcher, now_s = self._engine.adapter, self._dispatcher, self._engine.now_s
        for snapshot in adapter.snapshot_plan_jobs(now_s):
            hosts, destination = dispatcher.get_plan_nodes(snapshot.tag)
            # A job that is still on `uav` is in its decision delay.
            needed_nodes = snapshot.node, destination, *hosts[snapshot.computation_count :]
            if snapshot.part == WHOLE_TASK and uav in needed_nodes:
                self._truncate_job(snapshot).defer_resume(0.0)
        if any(config.deliver_to == "source" for config in dispatcher.scenario.requests):
            # A result that is between two relays must not be delivered, even if `uav` is repaired before it arrives.
            for snapshot in adapter.snapshot_jobs(adapter.find_unfinished_plan_jobs(), now_s):
                is_chain = snapshot.part == WHOLE_TASK and snapshot.task == NONE
                if is_chain and dispatcher.get_plan_nodes(snapshot.tag)[1] == uav:
                    self._truncate_job(snapshot)

    def _handle_detection(self, failure: tuple[int, float]) -> None:
        uav, failure_s = failure
        is_failed = uav in self._engine.failed_uavs and self._engine.last_failure_s[uav] == failure_s
        for snapshot in self._engine.adapter.snapshot_unroutable_plan_jobs(self._engine.now_s) if is_failed else ():
            if snapshot.target == uav:  # a task that was offloaded to `uav` after its failure
                self._interrupt_unroutable_job(snapshot)
        self._cancel_unroutable_jobs()
        if is_failed:
            self.detected_failures |= {uav}
            for listener in self.on_detection:
                listener()
            self._dispatcher.notify_release()

    def _handle_repair(self, uav: int) -> None:
        """Release every reservation on `uav`. Its failure has already interrupted the requests that hold them."""
        self._dispatcher.process_pending_events(self._engine.now_s - TIME_EPSILON_S)
        self.detected_failures -= {uav}
        host_state = self._dispatcher.host_state
        for state in self._interrupted_requests.values():
            segments = state.pending_segments
            host_state.reserve_segments(state.model, [segment for segment in segments if segment.host == uav], -1)
            state.pending_segments = [segment for segment in segments if segment.host != uav]
        host_state.clear_memory(uav)

    def _finalize_records(self) -> None:
        """Record the hosts that completed a segment of each request that is unfinished at the end of the run."""
        self._dispatcher.process_pending_events(self._engine.now_s + TIME_EPSILON_S)
        self._dispatcher.record_unfinished_reasons()
        for snapshot in self._engine.adapter.snapshot_plan_jobs(self._engine.now_s):
            if snapshot.tag in self._dispatcher.execution_plans:
                self._truncate_job(snapshot)
            else:
                self._records.set_hosts(snapshot.tag, ())
        for request_id in self._dispatcher.graph_runs:
            self._records.set_hosts(request_id, ())
        self._parts.release_reservations()
        self._graphs.release_reservations()
        for request_id, state in self._states.items():
            self._release_reservations(state)
            if request_id not in self._dispatcher.execution_plans:
                self._records.set_hosts(request_id, state.completed_hosts)

    def _requeue_run(self, run: GraphRun) -> None:
        state = self._get_state(run.request_id, run.request.destination)
        state.idle_since_s = self._engine.now_s
        self._resume_request(state)

    def _get_state(self, request_id: int, destination: int | None) -> RecoveryState:
        """Return the state of a request, which its first interruption creates."""
        if (state := self._states.get(request_id)) is None:
            arrivals = self._records.arrivals
            model = self._dispatcher.get_model(request_id)
            tensor = TensorCopy(self._records.source_nodes.item(request_id), arrivals.times_s.item(request_id))
            state = RecoveryState(request_id, model, destination, tensor, tensor, tensor, tensor.stored_s)
            self._states[request_id] = state
        return state

    def _begin_interruption(
        self, request_id: int, plan: ExecutionPlan, computation_count: int, computation_end_s: float
    ) -> RecoveryState:
        state = self._get_state(request_id, plan.destination)
        state.plan_segments, state.pending_segments, state.computation_count = plan.segments, list(plan.segments), 0
        state.record_computations(computation_count, computation_end_s)
        if state.pending_segments:
            self._interrupted_requests[request_id] = state
        return state

    def _detach_plan(self, job: Job | JobSnapshot) -> RecoveryState:
        if (plan := self._dispatcher.execution_plans.pop(job.tag, None)) is None:
            # An offloaded task continues like a request of the solver, which has no sink.
            plan = self._dispatcher.get_plan(job.tag)
            self._engine.adapter.cancel_job(self._records.offloads["sink"].item(job.tag), self._engine.now_s)
            self.schedule_cancellations([job.tag])
        return self._begin_interruption(job.tag, plan, job.computation_count, job.computation_end_s)

    def _truncate_job(self, snapshot: JobSnapshot) -> RecoveryState:
        state = self._detach_plan(snapshot)
        state.job = self._engine.adapter.truncate_job(snapshot, partial(self._finish_job, state))
        return state

    def _cancel_unroutable_jobs(self) -> None:
        """Cancel each truncated job that has no route, so that its request is placed again from its current node."""
        for request_id, snapshot in sorted(self._dispatcher.snapshot_interrupted_jobs().items()):
            if snapshot.is_unroutable and (job := (state := self._interrupted_requests[request_id]).job):
                self._engine.cancel_job(job)
                self._record_job(state, job)
                state.idle_since_s = self._engine.now_s
                (self._resume_request if state.resume_time_s is None else self._start_recovery)(state)

    def _record_job(self, state: RecoveryState, job: Job) -> None:
        state.job = None
        self._records.add_job_totals(job)
        state.record_computations(job.computation_count, job.computation_end_s)
        if job.last_step_kind != WAIT:
            state.current_copy = TensorCopy(job.node, self._engine.now_s)

    def _finish_job(self, state: RecoveryState, job: Job) -> None:
        self._record_job(state, job)
        if job.failed_node is not None:
            state.defer_resume(self._get_detection_s(job.failed_node))
        self._start_recovery(state)

    def _end_wait(self, state: RecoveryState) -> None:
        """Start the recovery of a request that was in a backlog, or in the delay of a placement decision."""
        if state.request_id not in self._states:  # it was dropped at its deadline
            return
        self._records.rows[state.request_id]["wait_s"] += max(0.0, self._engine.now_s - state.idle_since_s)
        self._start_recovery(state)

    def _start_recovery(self, state: RecoveryState) -> None:
        """Roll back to the newest intact tensor, and schedule the resumption. If none is intact, fail the request."""
        state.idle_since_s = self._engine.now_s
        if self._config.recovery == "replace" and self._has_destination(state) and self._restore_tensor(state):
            resume_s, priority = max(state.resume_time_s or 0.0, state.idle_since_s), EventPriority.DETECTION
            self._engine.scheduler.schedule(resume_s, priority + state.request_id, self._resume_request, state)
        else:
            self._release_reservations(state)
            self._dispatcher.mark_undelivered(state.request_id, RequestStatus.FAILED, Reason.HOST_FAILED)

    def _restore_tensor(self, state: RecoveryState) -> bool:
        completed_copies = [(copy, state.completed_layer_count) for copy in (state.current_copy, state.producer_copy)]
        for tensor, layer_count in (*completed_copies, (state.source_copy, 0)):
            if self._is_intact(tensor):
                state.current_copy, state.completed_layer_count = tensor, layer_count
                return True
            state.defer_resume(self._get_detection_s(tensor.node))
        return False

    def _release_reservations(self, state: RecoveryState) -> None:
        self._dispatcher.host_state.reserve_segments(state.model, state.pending_segments, -1)
        state.pending_segments = []
        self._interrupted_requests.pop(state.request_id, None)
        self._dispatcher.notify_release()

    def _resume_request(self, state: RecoveryState) -> None:
        request_id, model, node, now_s = state.request_id, state.model, state.current_copy.node, self._engine.now_s
        if request_id not in self._states:  # it was dropped at its deadline
            return
        self._records.rows[request_id]["lost_s"] += now_s - state.idle_since_s
        state.idle_since_s = now_s
        is_intact = self._is_intact(state.current_copy) and self._has_destination(state)
        if not is_intact or (state.resume_time_s or 0.0) > now_s + TIME_EPSILON_S:
            self._start_recovery(state)  # another UAV failed during the wait
            return
        self._release_reservations(state)
        state.resume_time_s = None
        if state.completed_layer_count == len(model.layers):  # only the result remains to be sent
            plan = self._dispatcher.get_execution_plan(Request(model, node, state.destination), (), 0.0)
            self.record_restart(state, ())
            self._dispatcher.submit_requests(plan, np.array([request_id], np.int64))
        elif self._dispatcher.is_overdue(request_id):
            self._dispatcher.mark_undelivered(request_id, RequestStatus.DROPPED, Reason.DEADLINE)
        else:
            remaining_model = self._slice_layers(model, state.completed_layer_count)
            self._dispatcher.requeue_request(Request(remaining_model, node, state.destination), request_id)
            self._on_requeue()
