"""The load of a running swarm, as reported to the solver."""

from collections.abc import Callable, Iterator
from operator import attrgetter

from uavsim.arrays import Floats
from uavsim.missions.inference.dispatcher import RequestDispatcher
from uavsim.missions.inference.graph_run import find_members_by_request
from uavsim.missions.inference.hosts import HostResources
from uavsim.missions.inference.kernel_view import RunningKernelView
from uavsim.missions.inference.problem_builder import FreeCapacity, SwarmLoad
from uavsim.missions.inference.records import STATUS_NAMES
from uavsim.problems import Hardware, Outcome, UnderWay
from uavsim.world import LinkState


class RunningSwarmLoad(SwarmLoad):
    is_running = True

    def __init__(self, dispatcher: RequestDispatcher, hosts: HostResources, get_charge_j: Callable[[], Floats]) -> None:
        super().__init__(dispatcher.engine.world, hosts)
        self._dispatcher, self._engine, self._get_charge_j = dispatcher, dispatcher.engine, get_charge_j
        self._kernel_view = RunningKernelView(dispatcher)
        self.reported_outcome_count = 0  # the number of finished requests at the last decision

    def get_charge_j(self) -> Floats:
        return self._get_charge_j()

    def copy_kernel(self, known_links: LinkState) -> RunningKernelView:
        self._kernel_view.refresh(known_links)
        return self._kernel_view

    def get_free_capacity(self) -> FreeCapacity:
        host_state = self._dispatcher.host_state
        return FreeCapacity(*host_state.read_free_capacity(), host_state.read_shards("reserved"))

    def get_hardware(self) -> Hardware:
        return self._dispatcher.host_state.get_hardware()

    def compute_processor_backlog_s(self) -> Floats:
        return self._dispatcher.host_state.read_processor_backlog_s()

    def compute_radio_backlog_s(self) -> Floats:
        return self._engine.adapter.compute_radio_backlog_s(self._engine.now_s)

    def list_active_requests(self) -> list[UnderWay]:
        requests = (request for request in self._iterate_active_requests() if request.segments or request.graph)
        return sorted(requests, key=attrgetter("number"))

    def list_new_outcomes(self) -> list[Outcome]:
        records = self._dispatcher.records
        request_ids = records.finished_request_ids[self.reported_outcome_count : records.finished_count]
        rows = zip(request_ids.tolist(), records.rows[["status", "latency_s"]][request_ids].tolist(), strict=True)
        return [Outcome(request_id, STATUS_NAMES[status], latency_s) for request_id, (status, latency_s) in rows]

    def _iterate_active_requests(self) -> Iterator[UnderWay]:
        """Yield each request that may hold reservations."""
        dispatcher, get_deadline_s = self._dispatcher, self._dispatcher.records.get_deadline_s
        for job in self._engine.adapter.snapshot_plan_jobs(self._engine.now_s):
            plan, times_s = dispatcher.get_plan(job.tag, job.part), (get_deadline_s(job.tag), job.ready_s, job.busy_s)
            segments = plan.segments[job.computation_count :]
            yield UnderWay(job.tag, job.node, segments, plan.result_bits, *times_s, plan.destination)
        if dispatcher.graph_runs:
            yield from self._iterate_active_graphs()
        truncated_jobs, now_s = dispatcher.snapshot_interrupted_jobs(), self._engine.now_s
        for request_id, state in dispatcher.interrupted_requests.items():
            step, segments = truncated_jobs.get(request_id), tuple(state.pending_segments)
            node, result_bits = step.node if step else state.current_copy.node, state.model.layers[-1].output_bits
            times_s = get_deadline_s(request_id), step.ready_s if step else now_s, step.busy_s if step else 0.0
            yield UnderWay(request_id, node, segments, result_bits, *times_s, state.destination)

    def _iterate_active_graphs(self) -> Iterator[UnderWay]:
        dispatcher, now_s = self._dispatcher, self._engine.now_s
        members = find_members_by_request(self._engine.adapter)
        for request_id, run in dispatcher.graph_runs.items():
            if tasks := sorted([*members.get(request_id, ()), *(job.task for job in run.lost_jobs)]):
                graph, times_s = run.graph, (dispatcher.records.get_deadline_s(request_id), now_s, 0.0)
                holder, result_bits = graph.task_list[tasks[0]].node, graph.model.layers[-1].output_bits
                destination = run.request.destination
                yield UnderWay(request_id, holder, (), result_bits, *times_s, destination, graph, tuple(tasks))
