"""Recovery of task graphs. Lost tasks are redone on another host, while the rest of the graph continues.

A node caches the tensors that it has computed or received for a request in its free memory. They reserve nothing, so
they never delay a placement. Only a restart reads them, and it first evicts those that do not fit.

A plan that is placed on an undetected failure restarts at the detection. Each restart counts once in `restarts`. The
critical path of a redone task continues that of the lost one, and the time between them is `lost_s`.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from uavsim.engine.jobs import DURATION_FIELDS, LATENCY_COMPONENTS, Job
from uavsim.engine.kernel.graph_submission import SKIPPED
from uavsim.engine.kernel.lifecycle import drop_job
from uavsim.engine.kernel.state import NONE, WAIT
from uavsim.missions.inference.dispatcher import RequestDispatcher
from uavsim.missions.inference.graph_run import GraphRun, find_members_by_request
from uavsim.missions.inference.records import Reason
from uavsim.missions.inference.recovery.members import MemberRecovery
from uavsim.missions.inference.recovery.replanning import GraphReplanner, Member, Remainder
from uavsim.problems import PlacementProblem, Request
from uavsim.problems.placement.task_graph import TRANSFER
from uavsim.scenario import TIME_EPSILON_S

type _JobIndices = dict[int, int]  # the kernel indices of a graph's unfinished jobs, by task


class GraphRecovery(MemberRecovery):
    """`requeue_run` must place a request anew from the input of its graph, if its lost tasks cannot be redone."""

    def __init__(
        self,
        dispatcher: RequestDispatcher,
        build_problem: Callable[[Request], PlacementProblem],
        requeue_run: Callable[[GraphRun], None],
    ) -> None:
        super().__init__(dispatcher)
        self._runs, self._adapter = dispatcher.graph_runs, dispatcher.engine.adapter
        self._build_problem, self._requeue_run = build_problem, requeue_run

    def handle_failure(self, uav: int, detection_s: float, request_ids: list[int] | None = None) -> None:
        """Apply the failure of `uav` to the graphs of `request_ids`, or to all graphs."""
        runs = self._runs.values() if request_ids is None else map(self._runs.__getitem__, request_ids)
        affected_runs = [run for run in runs if uav in run.nodes]
        members = find_members_by_request(self._adapter) if affected_runs else {}
        for run in affected_runs:
            if uav == run.graph.destination:
                self._schedule_failure(run.request_id)
            if self._stop_node(run, members[run.request_id], uav):
                self._interrupt_run(run, detection_s)

    def handle_lost_job(self, job: Job) -> None:
        assert job.failed_node is not None
        if run := self._runs.get(job.tag):
            self._record_loss(run, job)
            self._interrupt_run(run, self._dispatcher.get_detection_s(job.failed_node))

    def restart_unroutable_runs(self) -> None:
        """Restart each graph in which a transfer has no route. A transfer of the result waits for one."""
        snapshots = self._adapter.snapshot_jobs(self._adapter.find_graph_members(), self._engine.now_s)
        runs = {
            job.tag: run
            for job in snapshots
            if job.is_unroutable
            and (run := self._runs[job.tag]).graph.task_list[job.task].block < len(run.graph.plan.blocks)
        }
        for _, run in sorted(runs.items()):
            if not run.is_interrupted:
                self._restart_run(run)

    def release_reservations(self) -> None:
        """At the end of the run, also release those of the unfinished graphs."""
        super().release_reservations()
        for request_id, job_indices in find_members_by_request(self._adapter).items():
            job_graph = self._dispatcher.get_job_graph(self._runs[request_id].graph)
            self._dispatcher.host_state.reserve_steps(np.concatenate(list(map(job_graph.get_steps, job_indices))), -1)

    def _find_sink(self, request_id: int) -> int | None:
        self._dispatcher.record_finished_jobs()
        return run.sink_index if (run := self._runs.get(request_id)) else None

    def _stop_node(self, run: GraphRun, job_indices: _JobIndices, uav: int) -> bool:
        """Forget the results on `uav`, and keep its jobs from starting. Return whether any job needs `uav`."""
        run.record_results(job_indices)
        run.results = {key for key in run.results if key.node != uav}
        is_needed = False
        for task, job_index in job_indices.items():
            job = self._adapter.kernel.jobs[job_index]
            is_waiting_on_uav = job["kind"] == WAIT and job["node"] == uav
            is_needed |= is_waiting_on_uav or run.graph.task_list[task].target == uav
            if is_waiting_on_uav and job["predecessor_count"]:
                job["predecessor_count"] += 1
            elif is_waiting_on_uav:
                self._record_loss(run, self._adapter.cancel_job(job_index, self._engine.now_s))
        return is_needed

    def _record_loss(self, run: GraphRun, job: Job) -> None:
        run.record_lost_job(job)
        if run.graph.task_list[job.task].kind != TRANSFER:
            self._reserved_steps[job] = self._dispatcher.get_job_graph(run.graph).get_steps(job.task)

    def _interrupt_run(self, run: GraphRun, detection_s: float) -> None:
        """Schedule a restart after the detection of every failure that affects `run`."""
        restart_s, run.is_interrupted = max(run.restart_s, detection_s), True
        run.restart_s = self._schedule_restart(run.request_id, restart_s, True, partial(self._end_interruption, run))

    def _end_interruption(self, run: GraphRun) -> None:
        if run.is_interrupted and run.restart_s <= self._engine.now_s + TIME_EPSILON_S:
            for job in run.lost_jobs:
                self._release_reservation(job)
            self._restart_run(run)

    def _restart_run(self, run: GraphRun) -> None:
        was_interrupted, run.is_interrupted = run.is_interrupted, False
        self._dispatcher.record_finished_jobs()
        if self._runs.get(run.request_id) is not run or self._adapter.kernel.jobs["is_dropped"][run.sink_index]:
            return
        job_indices = find_members_by_request(self._adapter, run.request_id)[run.request_id]
        run.record_results(job_indices)
        problem, members = self._build_problem(run.request), self._list_members(run, job_indices)
        run.evict_results(self._divide_free_memory(problem, run))
        has_input = self._engine.last_failure_s[run.graph.source] < run.placed_s
        replanner = GraphReplanner(problem, run, members, has_input)
        remainder = replanner.find_remainder(run.graph)
        is_computed = all(run.graph.task_list[task].kind == TRANSFER for task in remainder.waiting_tasks)
        if self._dispatcher.is_overdue(run.request_id) and not is_computed:
            self._end_request(run.request_id, Reason.DEADLINE)
        elif new_remainder := replanner.replace_hosts(remainder):
            self._drop_members(run, members, set(new_remainder.job_indices.values()))
            self._submit_remainder(run, new_remainder)
        elif has_input or was_interrupted:  # otherwise only the return of its route can save the request
            self._drop_members(run, members, set())
            self._records.add_job_totals(self._adapter.cancel_job(run.sink_index, self._engine.now_s))
            self._requeue_run(self._runs.pop(run.request_id))

    def _divide_free_memory(self, problem: PlacementProblem, run: GraphRun) -> dict[int, float]:
        """Return the share of `run` in each host's free memory, which the graphs that compute there divide equally."""
        run_counts = Counter(host for other in self._runs.values() if other is not run for host in other.graph.hosts)
        return {host: size / (run_counts[host] + 1) for host, size in enumerate(problem.memory_bytes.tolist())}

    def _list_members(self, run: GraphRun, job_indices: _JobIndices) -> list[Member]:
        tasks, predecessor_counts = run.graph.task_list, self._adapter.kernel.jobs["predecessor_count"]
        return [
            Member(
                tasks[job.task], job.kernel_index, job.node, not predecessor_counts[job.kernel_index], job.is_unroutable
            )
            for job in self._adapter.snapshot_jobs(list(job_indices.values()), self._engine.now_s)
        ]

    def _drop_members(self, run: GraphRun, members: list[Member], kept_indices: set[int]) -> None:
        """Drop the members that are not kept, and give the sink the durations from which new jobs continue.

        They are those of the last lost job, or else of a dropped or a running one. The time since then is `lost_s`.
        """
        kernel, now_s = self._adapter.kernel, self._engine.now_s
        for member in members:
            if member.kernel_index not in kept_indices:
                drop_job(kernel, member.kernel_index, now_s)
        started_indices = [member.kernel_index for member in members if member.has_started]
        durations_s = dict.fromkeys(DURATION_FIELDS, 0.0)
        if run.lost_jobs:
            durations_s = {name: getattr(run.lost_jobs[-1], name) for name in DURATION_FIELDS}
        elif started_indices:
            job = kernel.jobs[min(started_indices, key=kept_indices.__contains__)]
            durations_s = {name: job[name] for name in DURATION_FIELDS}
        durations_s["lost_s"] += max(0.0, now_s - run.placed_s - sum(map(durations_s.__getitem__, LATENCY_COMPONENTS)))
        kernel.jobs[[*DURATION_FIELDS, "started_s"]][run.sink_index] = (*durations_s.values(), now_s)
        run.lost_jobs = []
        self._dispatcher.notify_release()

    def _submit_remainder(self, run: GraphRun, remainder: Remainder) -> None:
        dispatcher, request_id, graph = self._dispatcher, run.request_id, remainder.graph
        job_indices = np.full(len(graph.task_list), SKIPPED)
        job_indices[list(remainder.job_indices)] = list(remainder.job_indices.values())
        self._adapter.resubmit_graph(dispatcher.get_job_graph(graph), job_indices, run.sink_index, self._engine.now_s)
        if not run.graph.codec_uses <= graph.codec_uses:  # the results that are kept have those losses
            graph = replace(graph, codec_uses=graph.codec_uses | run.graph.codec_uses)
        run.graph, run.submitted_tasks = graph, remainder.job_indices
        dispatcher.answers.record_plan(np.array([request_id]), run.request.model.first_layer, graph)
        state = dispatcher.recovery_states.get(request_id)
        self._records.set_hosts(request_id, (state.completed_hosts if state else ()) + graph.hosts)
        if NONE in remainder.job_indices.values():
            self._record_restart(request_id)
        for uav in sorted(self._engine.failed_uavs & run.nodes):
            self.handle_failure(uav, dispatcher.get_detection_s(uav), [request_id])
