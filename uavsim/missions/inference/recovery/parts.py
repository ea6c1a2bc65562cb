"""Recovery of the parts of divided tasks. A lost part is redone alone, while the other part continues."""

from functools import partial

import numpy as np

from uavsim.engine.jobs import Job, JobSnapshot
from uavsim.engine.kernel.allocation import get_allocated_jobs
from uavsim.missions.inference.execution_plan import WHOLE_TASK, ExecutionPlan
from uavsim.missions.inference.records import Reason
from uavsim.missions.inference.recovery.members import MemberRecovery
from uavsim.problems import Request


class PartRecovery(MemberRecovery):
    """Sends a lost result again if its host is intact. Otherwise the source computes the part."""

    def handle_lost_part(self, job: Job) -> None:
        assert job.failed_node is not None
        self._record_loss(job, self._dispatcher.get_detection_s(job.failed_node), True)

    def interrupt_part(self, snapshot: JobSnapshot, is_host_failed: bool) -> None:
        """Cancel a part that has no route to its host, and redo it at once."""
        job = self._engine.adapter.cancel_job(snapshot.kernel_index, self._engine.now_s)
        self._record_loss(job, self._engine.now_s, is_host_failed)

    def fail_tasks_at_node(self, uav: int) -> None:
        """End each divided task that has a sink or a part on `uav`, which has failed and lost its other jobs."""
        jobs, fractions = get_allocated_jobs(self._engine.adapter.kernel), self._records.offloads["fraction"]
        is_selected = (jobs["is_sink"] != 0) | (jobs["part"] != WHOLE_TASK)
        request_ids = np.unique(jobs["tag"][is_selected & (jobs["node"] == uav) & (jobs["is_finished"] == 0)])
        for request_id in request_ids[fractions[request_ids] % 1 > 0].tolist():
            if request_id not in self._dispatcher.graph_runs:
                self._end_request(request_id, Reason.HOST_FAILED)

    def _find_sink(self, request_id: int) -> int | None:
        return None if self._dispatcher.has_ended(request_id) else self._records.offloads["sink"].item(request_id)

    def _record_loss(self, job: Job, restart_s: float, is_failure: bool) -> None:
        if not job.computation_count:
            self._reserved_steps[job] = self._dispatcher.get_plan(job.tag, job.part).steps.records
        self._schedule_restart(job.tag, restart_s, is_failure, partial(self._restart_part, job))

    def _restart_part(self, job: Job) -> None:
        dispatcher, records, request_id = self._dispatcher, self._records, job.tag
        self._release_reservation(job)
        if dispatcher.has_ended(request_id):
            return
        plan, source = dispatcher.get_plan(request_id, job.part), records.source_nodes.item(request_id)
        host, last_failure_s = plan.host_indices[0], self._engine.last_failure_s
        if job.computation_count and last_failure_s[host] < job.computation_end_s:
            result_request = Request(dispatcher.build_part_model(request_id, job.part), host, plan.destination)
            self._submit_part(job, dispatcher.build_execution_plan(result_request, (), 0.0))
        elif last_failure_s[source] >= records.arrivals.times_s[request_id]:
            self._end_request(request_id, Reason.HOST_FAILED)
        elif dispatcher.is_overdue(request_id):
            self._end_request(request_id, Reason.DEADLINE)
        else:
            records.offloads["host"][request_id], job.computation_count = source, 0
            self._submit_to_source(job, dispatcher.get_plan(request_id, job.part))

    def _submit_to_source(self, job: Job, plan: ExecutionPlan) -> None:
        (segment,), (free_bytes, budget, _) = plan.segments, self._dispatcher.host_state.read_free_capacity()
        has_memory = segment.memory_bytes <= free_bytes[segment.host]
        if has_memory and segment.work <= budget[segment.host]:
            self._submit_part(job, plan)
        else:
            self._records.rows["reason"][job.tag] = Reason.COMPUTE_WINDOW if has_memory else Reason.NO_MEMORY
            retry_s = self._engine.now_s + self._dispatcher.scenario.epoch_s
            self._schedule_restart(job.tag, retry_s, False, partial(self._restart_part, job))

    def _submit_part(self, job: Job, plan: ExecutionPlan) -> None:
        now_s = self._engine.now_s
        job.lost_s += now_s - job.end_s
        self._engine.adapter.replace_member(self._records.offloads["sink"].item(job.tag), plan.steps, job, now_s)
        self._record_restart(job.tag)
