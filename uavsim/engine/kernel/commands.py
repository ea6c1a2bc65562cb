"""The kernel's entry points that change its state."""

from uavsim.arrays import Floats, Ints
from uavsim.engine.kernel import graphs
from uavsim.engine.kernel.beacons import get_link_rate_bps
from uavsim.engine.kernel.containers import clear_timer, get_next_timer_s
from uavsim.engine.kernel.lifecycle import advance_job, drop_job, end_activity, free_job, start_job
from uavsim.engine.kernel.memory import clear_weights, update_reservation
from uavsim.engine.kernel.pools import add_to_plan_jobs, allocate_job, free_steps, has_capacity, remove_from_plan_jobs
from uavsim.engine.kernel.processors import mark_pending, rescale_computation, start_computations
from uavsim.engine.kernel.radios import (
    enqueue_hop,
    has_rate_sharing,
    set_hop_rate,
    start_hops,
    update_blocked_radios,
    update_next_hop,
)
from uavsim.engine.kernel.rate_sharing import rebuild_contention
from uavsim.engine.kernel.state import CANCELLED, COMPUTE, DELAY, LOAD, LOST, NONE, SEND, Kernel, Records
from uavsim.jit import compiled
from uavsim.scenario import TIME_EPSILON_S


@compiled.inline
def _reserve_steps(kernel: Kernel, steps: Records, count: int, now_s: float) -> None:
    for step in steps:
        if step.stop_layer:
            update_reservation(kernel, step.target, step, count, now_s)
            mark_pending(kernel, step.target)


@compiled.entry_point
def reserve_steps(kernel: Kernel, steps: Records, count: int, now_s: float) -> None:
    """Reserve the segments in `steps` `count` times, without starting them. A negative `count` releases them."""
    _reserve_steps(kernel, steps, count, now_s)


@compiled.entry_point
def submit_jobs(
    kernel: Kernel, node: int, steps: Records, tags: Ints, notifies: bool, frame_key: int, now_s: float
) -> int:
    """Reserve `steps` and start a job for each tag. Return the last job's index, or NONE if an array is full."""
    job_index = NONE
    if has_capacity(kernel, len(tags), len(tags) * len(steps)):
        _reserve_steps(kernel, steps, len(tags), now_s)
        for tag in tags:
            job_index = allocate_job(kernel, node, steps, tag, notifies)
            kernel.jobs[job_index].frame_key = frame_key
            if not notifies:
                add_to_plan_jobs(kernel, job_index)
            start_job(kernel, job_index, now_s)
    return job_index


@compiled.entry_point
def schedule_plan_job(kernel: Kernel, node: int, steps: Records, tag: int, start_s: float) -> bool:
    """Schedule a job that belongs to no graph. Return False if an array is full."""
    if not has_capacity(kernel, 1, len(steps)):
        return False
    job_index = graphs.allocate_waiting_job(kernel, node, steps, tag)
    job = kernel.jobs[job_index]
    job.ready_s, job.next = start_s, NONE
    graphs.schedule_graph(kernel, job_index, 1)
    return True


@compiled.entry_point
def replace_member(
    kernel: Kernel, sink_index: int, node: int, steps: Records, part: int, successors: Ints, now_s: float
) -> int:
    """Start a job in place of a lost predecessor of `successors`. Return its index, or NONE if an array is full."""
    if not has_capacity(kernel, 1, len(steps) + len(successors)):
        return NONE
    job_index = graphs.add_member(kernel, sink_index, node, steps, part)
    for successor_index in successors:
        graphs.add_edge(kernel, job_index, successor_index)
        kernel.jobs[successor_index].predecessor_count -= 1  # it has counted the lost member
    graphs.activate_member(kernel, job_index, now_s)
    return job_index


@compiled.entry_point
def withdraw_scheduled_graphs(kernel: Kernel) -> int:
    """Delete the graphs that have not started. Return the tag of the first, which must exist."""
    tag = kernel.jobs[kernel.header[0].first_scheduled].tag
    graphs.clear_schedule(kernel)
    return int(tag)


@compiled.inline
def _expire_timers(kernel: Kernel, instant_s: float, now_s: float) -> float:
    """Advance the jobs whose timers expire in the instant that starts at `instant_s`. Return the new time."""
    expired_count = 0
    while get_next_timer_s(kernel) <= instant_s + TIME_EPSILON_S:
        now_s, kernel.selected_jobs[expired_count] = max(now_s, get_next_timer_s(kernel)), kernel.timers[0]
        clear_timer(kernel, kernel.timers[0])
        expired_count += 1
    for job_index in kernel.selected_jobs[:expired_count]:
        job = kernel.jobs[job_index]
        if not job.predecessor_count and job.timer_index == NONE:
            advance_job(kernel, job_index, now_s)
    for job_index in kernel.selected_jobs[:expired_count]:  # so a graph that ends at its expiry time is not dropped
        sink = kernel.jobs[job_index]
        if sink.predecessor_count:
            sink.is_expired = not sink.is_dropped
            drop_job(kernel, job_index, now_s)
            kernel.header[0].is_woken |= kernel.header[0].wake_mask != 0
    return now_s


@compiled.entry_point
def advance_kernel(
    kernel: Kernel, now_s: float, instant_s: float, until_s: float, idle_job_count: int
) -> tuple[float, float, int]:
    """Expire the timers of the instant that starts at `instant_s`. If `instant_s` is negative, run complete instants.

    A complete instant first starts the due graphs and the queued jobs. The loop stops after an instant that has
    notifications, sets `is_woken` or ends with `idle_job_count` jobs, or before an instant that starts after
    `until_s`. Return the new time, the start of the instant at which the loop stopped, and its notification count, or
    NONE if it has not run.
    """
    header, is_single_instant = kernel.header[0], instant_s >= 0
    header.notification_count = 0
    while True:
        if not is_single_instant:
            if graphs.get_next_start_s(kernel) <= now_s + TIME_EPSILON_S:
                graphs.start_due_graphs(kernel, now_s)
            if get_next_timer_s(kernel) > now_s:  # otherwise more jobs join the queues at this time
                start_computations(kernel, now_s)
                start_hops(kernel, now_s)
            instant_s = min(get_next_timer_s(kernel), graphs.get_next_start_s(kernel))
            if instant_s > until_s:
                return now_s, instant_s, NONE
            start_s = graphs.get_next_start_s(kernel)
            now_s = max(now_s, start_s if start_s <= instant_s + TIME_EPSILON_S else instant_s)
        while get_next_timer_s(kernel) <= instant_s + TIME_EPSILON_S:  # a job that ends may wake its successors
            now_s = _expire_timers(kernel, instant_s, now_s)
        if is_single_instant or header.notification_count or header.is_woken or header.job_count == idle_job_count:
            return now_s, instant_s, header.notification_count


@compiled.entry_point
def _abort_job(kernel: Kernel, job_index: int, failed_node: int, now_s: float) -> None:
    kernel.jobs[job_index].notifies = True
    end_activity(kernel, job_index, CANCELLED if failed_node == NONE else LOST, now_s)
    free_job(kernel, job_index, failed_node)


@compiled.entry_point
def cancel_job(kernel: Kernel, job_index: int, now_s: float) -> None:
    kernel.header[0].notification_count = 0
    _abort_job(kernel, job_index, NONE, now_s)


@compiled.entry_point
def set_speed_factors(kernel: Kernel, factors: Floats, now_s: float) -> None:
    header, selected_count = kernel.header[0], 0
    for job_index in kernel.timers[: header.timer_count]:
        job = kernel.jobs[job_index]
        if job.kind == COMPUTE and factors[job.node] != kernel.nodes[job.node].speed_factor:
            kernel.selected_jobs[selected_count] = job_index
            selected_count += 1
    for job_index in kernel.selected_jobs[:selected_count]:
        node = kernel.jobs[job_index].node
        rescale_computation(kernel, job_index, kernel.nodes[node].speed_factor / factors[node], now_s)
    header.has_speed_factors = True
    for node in range(len(factors)):
        kernel.nodes[node].speed_factor = factors[node]


@compiled.entry_point
def repair_node(kernel: Kernel, node: int) -> None:
    """Empty the memory of `node`. Doing so at the failure would reveal an undetected failure to solvers."""
    clear_weights(kernel, node)


@compiled.entry_point
def truncate_job(kernel: Kernel, job_index: int) -> None:
    """Delete the job's pending steps, except the step after a running DELAY, and enable its notifications."""
    job = kernel.jobs[job_index]
    job.notifies, job.frame_key, job.sink = True, NONE, NONE
    remove_from_plan_jobs(kernel, job_index)
    if job.kind == DELAY:
        step = kernel.steps[job.next_step]
        step.next = free_steps(kernel, step.next, len(kernel.steps))
    else:
        job.next_step = free_steps(kernel, job.next_step, len(kernel.steps))


@compiled.inline
def _select_queued_jobs(kernel: Kernel, job_index: int, selected_count: int) -> int:
    while job_index != NONE:
        kernel.selected_jobs[selected_count], job_index = job_index, kernel.jobs[job_index].next
        selected_count += 1
    return selected_count


@compiled.entry_point
def fail_node(kernel: Kernel, node: int, now_s: float) -> int:
    """Abort the computations on `node` and the transfers located at or sent to it. Return the notification count."""
    header = kernel.header[0]
    header.notification_count = 0
    lost_count = _select_queued_jobs(kernel, kernel.nodes[node].head, 0)
    for index in range(header.hop_queue_count):
        queue = kernel.hop_queues[index]
        if node == queue.node or node == queue.target:
            lost_count = _select_queued_jobs(kernel, queue.head, lost_count)
    for index in range(header.timer_count):
        job = kernel.jobs[kernel.timers[index]]
        # A hop between two other nodes continues even if its target is `node`; the job is lost when the hop ends.
        uses_node = node == job.node or (job.kind == SEND and node == job.receiver == job.target)
        if uses_node and (job.kind <= COMPUTE or job.kind >= LOAD):
            kernel.selected_jobs[lost_count] = kernel.timers[index]
            lost_count += 1
    for index in range(lost_count):
        _abort_job(kernel, kernel.selected_jobs[index], node, now_s)
    return lost_count


@compiled.entry_point
def update_links(kernel: Kernel, now_s: float) -> int:
    """Apply new routes to queued hops and new rates to running hops. Return the notification count."""
    header = kernel.header[0]
    header.notification_count = running_count = 0
    for index in range(header.hop_queue_count):
        update_next_hop(kernel, kernel.hop_queues[index], now_s)
    for node in range(len(kernel.nodes)):
        kernel.nodes[node].blocking_hop_count = 0
    for index in range(header.timer_count):
        if kernel.jobs[kernel.timers[index]].kind == SEND:
            update_blocked_radios(kernel, kernel.jobs[kernel.timers[index]], 1)
            kernel.selected_jobs[running_count] = kernel.timers[index]
            running_count += 1
    rebuild_contention(kernel)
    for index in range(running_count):
        job_index = int(kernel.selected_jobs[index])
        job = kernel.jobs[job_index]
        rate_bps = get_link_rate_bps(kernel, job.node, job.receiver)
        if rate_bps == 0 and kernel.nodes[job.target].is_failed:
            _abort_job(kernel, job_index, job.target, now_s)
        elif rate_bps == 0:
            end_activity(kernel, job_index, LOST, now_s)
            enqueue_hop(kernel, job_index, now_s)
        elif rate_bps != job.rate_bps and not has_rate_sharing(kernel):
            set_hop_rate(kernel, job_index, rate_bps, now_s)
    return int(header.notification_count)
