"""The Python interface of the kernel: it allocates the arrays, supplies routes and decodes notifications."""

import math
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from uavsim.arrays import Floats, Ints, as_read_only_array
from uavsim.engine.jobs import DURATION_FIELDS, Hop, Job, JobSnapshot, LostJob, StepSequence
from uavsim.engine.kernel import commands, queries, state
from uavsim.engine.kernel.allocation import JOB_ARRAYS, allocate_kernel, get_allocated_jobs, get_link_arrays
from uavsim.engine.kernel.state import COMPUTE, HEADER, JOB, NONE, SEND, Kernel, Records
from uavsim.problems.medium import MEDIUM_CODES
from uavsim.scenario import Scenario
from uavsim.scenario.radio import RadioConfig
from uavsim.world import LinkState
from uavsim.world.radio import compute_thermal_noise_dbm, get_mcs_table
lazy from uavsim.engine.job_graph import JobGraph
lazy from uavsim.engine.kernel.graph_submission import submit_graph

_INITIAL_JOB_CAPACITY = 256
_MAX_SCANNED_JOB_COUNT = 1000  # with more plan jobs, a link change keeps the routed targets instead of scanning them
_PROGRESS_FIELDS = (*DURATION_FIELDS, "computation_count", "computation_end_s")
_JOB_BYTES = JOB.itemsize
_FINISHED_COUNT, _JOB_COUNT, _PLAN_COUNT, _WAKE_MASK, _IS_WOKEN, _SCHEDULED_JOB_COUNT = map(
    list(HEADER.names or ()).index,
    ("finished_count", "job_count", "plan_count", "wake_mask", "is_woken", "scheduled_job_count"),
)


def _build_field_reader(first_field: str, last_field: str) -> Callable[[Any, int], tuple[Any, ...]]:
    """Return a function that unpacks a range of fields of the JOB at a byte offset, much faster than numpy does."""
    names = list(JOB.names or ())
    start, stop = names.index(first_field), names.index(last_field) + 1
    codes = "".join("q" if JOB[name].kind == "i" else "d" for name in names[start:stop])
    return struct.Struct(f"={8 * start}x{codes}").unpack_from


_read_integers, _read_floats = _build_field_reader("tag", "sender"), _build_field_reader("wait_s", "end_s")


class KernelAdapter:
    """Owns one kernel. A job notifies Python if it has a Job object; a plan job has no Job until it is lost."""

    def __init__(self, scenario: Scenario, links: LinkState, on_plan_lost: Callable[[Job], None]) -> None:
        node_count, output = len(links.nodes), scenario.output
        template = {
            "weights": np.zeros((node_count, 0), state.WEIGHTS),
            "next_hop": np.zeros((node_count, node_count), np.int32),
            **get_link_arrays(links),
        }
        capacity = _INITIAL_JOB_CAPACITY
        self.kernel = allocate_kernel(template, capacity, capacity, output.max_rows + capacity)
        header = self.kernel.header
        _initialise_medium(self.kernel, scenario.radio)
        log_end_s = math.inf if output.max_rows else -math.inf
        header[["max_log_count", "log_start_s", "log_end_s"]] = output.max_rows, output.start_s, log_end_s
        self._counts = header.view(np.int64).data  # a memoryview is much faster than numpy for single values
        self._links, self._on_plan_lost = links, on_plan_lost
        self._routed_targets = frozenset[int]()
        self._notifying_jobs: dict[int, Job] = {}  # by kernel index
        self.lost_jobs: list[LostJob] = []  # a mission adds the plan jobs that it interrupts
        self.single_step_jobs: dict[int, Job] = {}  # the jobs that `submit_job` started, by kernel index
        self._tag_buffer, self._step_buffer = np.zeros(1, np.int64), np.zeros(1, state.STEP)
        self.speed_factors = as_read_only_array(np.ones(node_count))

    @property
    def job_count(self) -> int:
        return self._counts[_JOB_COUNT]

    @property
    def has_notifying_jobs(self) -> bool:
        return bool(self._notifying_jobs)

    def submit_job(self, job: Job, kind: int, target: int, amount: float) -> None:
        """Start `job` at its `start_s`, with one step."""
        if kind == SEND and target not in self._routed_targets:
            self.load_routes([target])
        self._tag_buffer[0], self._step_buffer[0] = job.tag, (kind, target, NONE, 0, 0, 0, amount, 0.0, 0.0, 0.0, 0.0)
        job.kernel_index = index = self._submit(job.node, self._step_buffer, self._tag_buffer, True, NONE, job.start_s)
        self._notifying_jobs[index] = self.single_step_jobs[index] = job

    def submit_plan_jobs(self, steps: StepSequence, tags: Ints, now_s: float, frame_key: int = NONE) -> int:
        self.require_routes(steps.targets)
        return self._submit(steps.node, steps.records, tags, False, frame_key, now_s)

    def schedule_plan_job(self, steps: StepSequence, tag: int, start_s: float) -> None:
        """Reserve `steps` and start a plan job at `start_s`, which must not precede that of any scheduled job."""
        self.require_routes(steps.targets)
        while not commands.schedule_plan_job(self.kernel, steps.node, steps.records, tag, start_s):
            self.grow_arrays(1, len(steps.records))

    def submit_graph(self, graph: JobGraph, tag: int, now_s: float, delay_s: float = 0.0, frame_key: int = NONE) -> int:
        """Reserve `graph` at once, and start it after `delay_s`. Return the kernel index of its sink."""
        return self._submit_graph(graph, np.full(graph.job_count - 1, NONE), NONE, tag, frame_key, delay_s, now_s)

    def submit_graph_tasks(self, graph: JobGraph, job_indices: Ints, tag: int, now_s: float) -> int:
        """Start the tasks whose `job_indices` are not SKIPPED, and write their indices there. Return the sink's."""
        return self._submit_graph(graph, job_indices, NONE, tag, NONE, 0.0, now_s)

    def get_first_unfinished_task(self, sink_index: int) -> int:
        """Return the least task that has not ended, in a graph that has one and was not resubmitted."""
        jobs = self.kernel.jobs
        return int(jobs["task"][jobs["next_member"][sink_index]])

    def resubmit_graph(self, graph: JobGraph, job_indices: Ints, sink_index: int, now_s: float) -> None:
        """Continue the graph of `sink_index` as `graph`. `job_indices` is as in `graph_submission.submit_graph`."""
        self._submit_graph(graph, job_indices, sink_index, NONE, NONE, 0.0, now_s)

    def find_graph_members(self) -> Ints:
        """Return the kernel indices of the unfinished jobs of all JobGraphs."""
        jobs = get_allocated_jobs(self.kernel)
        return np.flatnonzero((jobs["task"] != NONE) & (jobs["is_finished"] == 0))

    def replace_member(self, sink_index: int, steps: StepSequence, lost_job: Job, now_s: float) -> None:
        """Start `steps` in place of `lost_job`, which preceded only its sink, and continue from its durations."""
        self.require_routes(steps.targets)
        arguments = sink_index, steps.node, steps.records, lost_job.part, np.array([sink_index]), now_s
        while (index := commands.replace_member(self.kernel, *arguments)) == NONE:
            self.grow_arrays(1, len(steps.records) + 1)
        for name in _PROGRESS_FIELDS:
            self.kernel.jobs[index][name] = getattr(lost_job, name)

    def withdraw_scheduled_graphs(self) -> int:
        """Delete the graphs that have not started. Return the tag of the first, or NONE if there are none."""
        return commands.withdraw_scheduled_graphs(self.kernel) if self._counts[_SCHEDULED_JOB_COUNT] else NONE

    def set_speed_factors(self, factors: Floats, now_s: float) -> None:
        """From `now_s` on, run each node's computations at its entry of `factors` times their nominal speed."""
        self.speed_factors = as_read_only_array(np.array(factors, np.float64))
        commands.set_speed_factors(self.kernel, self.speed_factors, now_s)

    def truncate_job(self, snapshot: JobSnapshot, on_end: Callable[[Job], None]) -> Job:
        """Delete the pending steps of the plan job `snapshot`. `on_end` is called when its current step ends."""
        return self.watch_job(Job(snapshot.node, snapshot.tag, on_end, kernel_index=snapshot.kernel_index))

    def watch_job(self, job: Job) -> Job:
        """Truncate the plan job at `job.kernel_index`, and report its end through `job`. It starts no successor."""
        commands.truncate_job(self.kernel, job.kernel_index)
        self._notifying_jobs[job.kernel_index] = job
        return job

    def cancel_job(self, kernel_index: int, now_s: float) -> Job:
        commands.cancel_job(self.kernel, kernel_index, now_s)
        (job,) = self.read_notifications(1)
        job.outcome = "cancelled"
        return job

    def cancel_running_jobs(self, now_s: float) -> list[Job]:
        """Cancel all running jobs, so that the log and the usage totals include them, and queued single-step jobs."""
        running_indices = self.kernel.timers[: self.kernel.header["timer_count"].item()].tolist()
        return [self.cancel_job(index, now_s) for index in dict.fromkeys([*running_indices, *self.single_step_jobs])]

    def fail_node(self, node: int, now_s: float) -> list[Job]:
        return self.read_notifications(commands.fail_node(self.kernel, node, now_s))

    def update_links(self, links: LinkState, now_s: float) -> list[Job]:
        """Apply `links`. Return the transfers that are lost because their link is down and their target has failed."""
        kernel = self.kernel = self.kernel._replace(**get_link_arrays(links))
        if links.failed_uavs != self._links.failed_uavs:
            kernel.nodes["is_failed"] = False
            kernel.nodes["is_failed"][list(links.failed_uavs)] = True
        self._links, targets, self._routed_targets = links, list(self._routed_targets), frozenset()
        if not self.job_count:
            return []
        if not links.routes_all_targets and self._counts[_PLAN_COUNT] <= _MAX_SCANNED_JOB_COUNT:
            queries.mark_targets(kernel, is_target := np.zeros(len(kernel.nodes), np.bool_))
            targets = np.flatnonzero(is_target).tolist()
        self.load_routes(targets)
        return self.read_notifications(commands.update_links(kernel, now_s))

    def read_notifications(self, notification_count: int) -> list[Job]:
        """Update the Job of each of the first `notification_count` notifications. Return the ended jobs."""
        ended_jobs, records = [], self.kernel.jobs
        for index in self.kernel.notifications[:notification_count].tolist():
            integers = _read_integers(records, index * _JOB_BYTES)
            tag, part, task, kind, node, _, is_finished, failed_node, computation_count, hop_count, sender = integers
            *times_s, computation_end_s, rate_bps, end_s = _read_floats(records, index * _JOB_BYTES)
            job = self._notifying_jobs.get(index) or Job(node, tag, self._on_plan_lost, part=part, task=task)
            if kind == SEND and node != job.node:
                job.hops.append(Hop(sender, node, rate_bps, end_s))
            job.node = node
            if is_finished:
                self._notifying_jobs.pop(index, None)
                self.single_step_jobs.pop(index, None)
                job.outcome, job.failed_node = ("done", None) if failed_node == NONE else ("lost", failed_node)
                job.kernel_index, job.last_step_kind, job.end_s = NONE, kind, end_s
                job.computation_count, job.hop_count = computation_count, hop_count
                job.wait_s, job.queue_s, job.compute_s, job.transfer_s, job.lost_s, job.load_s = times_s
                job.computation_end_s = computation_end_s
                ended_jobs.append(job)
                if failed_node != NONE:
                    self.lost_jobs.append(LostJob(end_s, failed_node, tag, job.lost_s))
        return ended_jobs

    def pop_finished_plan_jobs(self) -> Records:
        """Return the JOB records of the plan jobs that finished since the last call. The next event overwrites them."""
        finished_count, self._counts[_FINISHED_COUNT] = self._counts[_FINISHED_COUNT], 0
        return self.kernel.finished_jobs[:finished_count]

    def snapshot_plan_jobs(self, now_s: float) -> list[JobSnapshot]:
        """Return a snapshot of each plan job, except those of JobGraphs and those in their last transfer."""
        return self._snapshot_chains(self.kernel.plan_jobs[: self._counts[_PLAN_COUNT]], now_s)

    def snapshot_unroutable_plan_jobs(self, now_s: float) -> list[JobSnapshot]:
        """Return those of `snapshot_plan_jobs` that wait for a route."""
        job_count = queries.select_unroutable_plan_jobs(self.kernel) if self._counts[_PLAN_COUNT] else 0
        return self._snapshot_chains(self.kernel.selected_jobs[:job_count], now_s) if job_count else []

    def find_unfinished_plan_jobs(self) -> Ints:
        """Return the kernel indices of the plan jobs that are not truncated, including those in their last transfer."""
        jobs = get_allocated_jobs(self.kernel)
        return np.flatnonzero((jobs["is_finished"] | jobs["notifies"] | jobs["is_sink"]) == 0)

    def snapshot_jobs(self, kernel_indices: Ints | list[int], now_s: float) -> list[JobSnapshot]:
        jobs = self.kernel.jobs.take(kernel_indices)
        kind, is_running = jobs["kind"], (jobs["timer_index"] != NONE) & (jobs["kind"] <= COMPUTE)
        columns = (
            np.asarray(kernel_indices),
            *(jobs[name] for name in JobSnapshot._fields[1:8]),
            np.where(kind <= COMPUTE, jobs["ready_s"], now_s),
            np.where(is_running, now_s - jobs["started_s"], 0.0),
            (kind == SEND) & ~is_running & (self.kernel.next_hop[jobs["target"], jobs["node"]] < 0),
        )
        return list(map(JobSnapshot._make, zip(*(column.tolist() for column in columns), strict=True)))

    def has_unroutable_jobs(self) -> bool:
        if not self.job_count:
            return False
        return bool((self.kernel.hop_queues["receiver"][: self.kernel.header["hop_queue_count"].item()] < 0).any())

    def set_wake_mask(self, wake_mask: int) -> None:
        """Make the kernel return to Python whenever a step of kind k ends, if bit k of `wake_mask` is set."""
        self._counts[_WAKE_MASK] = wake_mask

    def pop_wake_flag(self) -> bool:
        """Return whether a step in the wake mask has ended since the last call."""
        is_woken, self._counts[_IS_WOKEN] = self._counts[_IS_WOKEN], 0
        return bool(is_woken)

    def compute_radio_backlog_s(self, now_s: float) -> Floats:
        """Return, for each node, the remaining time of the running and queued hops that use its radio."""
        backlog_s = np.zeros(len(self.kernel.nodes))
        queries.read_radio_backlog(self.kernel, backlog_s, now_s)
        return backlog_s

    def compute_single_step_backlog_s(self, now_s: float) -> Floats:
        """Return, for each node, the remaining time per core of the computations that `submit_job` started."""
        jobs = self.kernel.jobs.take(list(self.single_step_jobs))
        duration_s = jobs["amount"] / self.speed_factors[jobs["node"]]
        remaining_s = np.where(jobs["timer_index"] == NONE, duration_s, jobs["end_s"] - now_s)
        core_counts: Ints = self.kernel.nodes["core_count"]
        backlog_s = np.bincount(jobs["node"], np.where(jobs["kind"] == COMPUTE, remaining_s, 0.0), len(core_counts))
        return backlog_s / core_counts

    def require_routes(self, targets: frozenset[int]) -> None:
        if targets is not self._routed_targets and not targets <= self._routed_targets:
            self.load_routes(list(targets - self._routed_targets))

    def load_routes(self, targets: list[int]) -> None:
        loaded_targets = self._links.copy_routes(targets, self.kernel.next_hop)
        self._routed_targets = self._routed_targets | loaded_targets if self._routed_targets else loaded_targets

    def _snapshot_chains(self, kernel_indices: Ints, now_s: float) -> list[JobSnapshot]:
        return self.snapshot_jobs(kernel_indices[self.kernel.jobs["task"][kernel_indices] == NONE], now_s)

    def _submit_graph(self, graph: JobGraph, *arguments: Any) -> int:
        self.require_routes(graph.targets)
        while (sink_index := submit_graph(self.kernel, graph.arrays, *arguments)) == NONE:
            self.grow_arrays(graph.job_count, graph.max_step_count)
        return sink_index

    def _submit(self, node: int, steps: Records, tags: Ints, notifies: bool, frame_key: int, now_s: float) -> int:
        while (index := commands.submit_jobs(self.kernel, node, steps, tags, notifies, frame_key, now_s)) == NONE:
            self.grow_arrays(len(tags), len(tags) * len(steps))
        return index

    def grow_arrays(self, new_job_count: int, new_step_count: int) -> None:
        kernel, header = self.kernel, self.kernel.header[0]
        job_count = header["job_count"] + header["finished_count"] + new_job_count
        step_count = header["step_count"] + new_step_count
        new_capacities = {"steps": (2 * step_count, "allocated_step_count")} if step_count > len(kernel.steps) else {}
        if job_count > len(kernel.jobs):
            new_capacities |= {name: (2 * job_count, length_field) for name, (_, length_field) in JOB_ARRAYS.items()}
            new_capacities["log"] = header["max_log_count"] + 2 * job_count, "log_count"
        arrays: dict[str, Any] = {}
        for name, (capacity, length_field) in new_capacities.items():
            old_array, length = getattr(kernel, name), header[length_field]
            arrays[name] = np.zeros(capacity, old_array.dtype)  # pages that are never written use no memory
            arrays[name][:length].view(np.int64)[:] = old_array[:length].view(np.int64)  # faster than by field
        self.kernel = kernel._replace(**arrays)


def _initialise_medium(kernel: Kernel, radio: RadioConfig) -> None:
    header = kernel.header[0]
    header["medium"], header["range_m"] = MEDIUM_CODES[radio.medium], radio.range_m or math.inf
    kernel.nodes["last_receiver"] = NONE
    header["channel_count"], header["has_aggregation"] = radio.channels, radio.aggregation
    header["noise_dbm"], kernel.nodes["bandwidth_fraction"] = compute_thermal_noise_dbm(radio), math.nan
    if mcs_table := get_mcs_table(radio):
        header["noise_dbm"], header["preamble_s"] = mcs_table.noise_dbm, mcs_table.preamble_s
        header["mcs_count"] = mcs_count = len(mcs_table.sensitivity_dbm)
        for name in ("sensitivity_dbm", "bits_per_symbol", "subframes_per_ppdu", "ack_s"):
            header[name][:mcs_count] = getattr(mcs_table, name)
        header["step_rate_bps"][:mcs_count] = mcs_table.get_rates_bps(radio.medium)
