"""Graphs of plan jobs, in which a job starts when all its predecessors have ended.

Every path of a graph ends at its sink, a job without steps. Only the sink appears in `finished_jobs`: with the
durations of the critical path, and the hop and computation counts of all the other jobs, its members. `part` is a
member's index among parallel branches, and `task` its index in a JobGraph; either may be NONE.
A ring through `next_member` holds the sink and the members that have not ended.

Until it starts, a job is in a WAIT step without a timer. If a sink's timer expires while it has predecessors, its
graph is dropped. A lost member signals no successor, so Python can replace it alone.

A graph, or a single plan job, can be scheduled for a later time. Until then it reserves nothing, and no query or
forecast sees it.
"""

import math

from uavsim.engine.kernel.containers import clear_timer, set_timer
from uavsim.engine.kernel.memory import update_reservation
from uavsim.engine.kernel.pools import add_to_plan_jobs, allocate_job, allocate_step, deallocate_job
from uavsim.engine.kernel.processors import mark_pending
from uavsim.engine.kernel.state import NONE, WAIT, Kernel, Record, Records
from uavsim.jit import compiled
from uavsim.scenario import TIME_EPSILON_S


@compiled.inline
def allocate_waiting_job(kernel: Kernel, node: int, steps: Records, tag: int) -> int:
    job_index = allocate_job(kernel, node, steps, tag, False)
    job = kernel.jobs[job_index]
    job.kind, job.target, job.stop_layer = WAIT, node, 0
    return job_index


@compiled.inline
def create_graph(kernel: Kernel, node: int, tag: int, start_s: float, expiry_s: float) -> int:
    """Return the sink of a new graph that ends at `node`. The graph is dropped if it has not ended by `expiry_s`."""
    sink_index = allocate_waiting_job(kernel, node, kernel.steps[:0], tag)
    sink = kernel.jobs[sink_index]
    sink.is_sink, sink.ready_s, sink.end_s, sink.next = True, start_s, expiry_s, NONE
    return sink_index


@compiled.inline
def add_member(kernel: Kernel, sink_index: int, node: int, steps: Records, part: int) -> int:
    """Add a job that starts at `node` to the graph of `sink_index`, and return its index."""
    sink = kernel.jobs[sink_index]
    job_index = allocate_waiting_job(kernel, node, steps, sink.tag)
    job = kernel.jobs[job_index]
    job.sink, job.part, job.previous_member, job.next_member = sink_index, part, sink.previous_member, sink_index
    kernel.jobs[job.previous_member].next_member = sink.previous_member = job_index
    return job_index


@compiled.inline
def add_edge(kernel: Kernel, job_index: int, successor_index: int) -> None:
    """Make job `successor_index` wait for job `job_index`. An edge occupies one record of `kernel.steps`."""
    job, edge_index = kernel.jobs[job_index], allocate_step(kernel)
    edge = kernel.steps[edge_index]
    edge.kind, edge.target, edge.next, job.first_edge = WAIT, successor_index, job.first_edge, edge_index
    kernel.jobs[successor_index].predecessor_count += 1


@compiled.inline
def wake_job(kernel: Kernel, job_index: int, now_s: float) -> None:
    """Make the timer of a waiting job expire in the current instant."""
    if kernel.jobs[job_index].timer_index != NONE:
        clear_timer(kernel, job_index)
    kernel.jobs[job_index].started_s = now_s
    set_timer(kernel, job_index, now_s)


@compiled.inline
def copy_durations(source: Record, target: Record) -> None:
    target.wait_s, target.queue_s, target.compute_s = source.wait_s, source.queue_s, source.compute_s
    target.transfer_s, target.lost_s, target.load_s = source.transfer_s, source.lost_s, source.load_s


@compiled.inline
def signal_successors(kernel: Kernel, job: Record, now_s: float) -> None:
    """Start each successor whose last predecessor is `job`. It continues from the durations of `job`."""
    edge_index = job.first_edge
    while edge_index != NONE:
        edge = kernel.steps[edge_index]
        successor, edge_index = kernel.jobs[edge.target], edge.next
        successor.predecessor_count -= 1
        if not successor.predecessor_count:
            copy_durations(job, successor)
            wake_job(kernel, edge.target, now_s)


@compiled.outline
def reserve_pending_steps(kernel: Kernel, job: Record, count: int, now_s: float) -> None:
    """Reserve the segments among the steps of `job` that have not started, or release them if `count` is -1."""
    step_index = job.next_step
    while step_index != NONE:
        step = kernel.steps[step_index]
        if step.stop_layer:
            update_reservation(kernel, step.target, step, count, now_s)
            if count > 0:
                mark_pending(kernel, step.target)
        step_index = step.next


@compiled.inline
def activate_member(kernel: Kernel, job_index: int, now_s: float) -> None:
    """Reserve the steps of job `job_index`, and start it unless it has predecessors."""
    reserve_pending_steps(kernel, kernel.jobs[job_index], 1, now_s)
    add_to_plan_jobs(kernel, job_index)
    if not kernel.jobs[job_index].predecessor_count:
        wake_job(kernel, job_index, now_s)


@compiled.inline
def schedule_graph(kernel: Kernel, sink_index: int, job_count: int) -> None:
    """Append a graph of `job_count` jobs, with its sink, to the schedule, which must stay in order of start time."""
    header = kernel.header[0]
    if header.first_scheduled == NONE:
        header.first_scheduled = sink_index
    else:
        kernel.jobs[header.last_scheduled].next = sink_index
    header.last_scheduled = sink_index
    header.scheduled_job_count += job_count


@compiled.inline
def get_next_start_s(kernel: Kernel) -> float:
    sink_index = kernel.header[0].first_scheduled
    return math.inf if sink_index == NONE else float(kernel.jobs[sink_index].ready_s)


@compiled.outline
def start_due_graphs(kernel: Kernel, now_s: float) -> None:
    header = kernel.header[0]
    while get_next_start_s(kernel) <= now_s + TIME_EPSILON_S:
        sink_index = header.first_scheduled
        sink = kernel.jobs[sink_index]
        header.first_scheduled, job_index = sink.next, sink.next_member
        header.scheduled_job_count -= 1
        while job_index != sink_index:
            activate_member(kernel, job_index, now_s)
            header.scheduled_job_count -= 1
            job_index = kernel.jobs[job_index].next_member
        if not sink.is_sink:
            activate_member(kernel, sink_index, now_s)
            sink.wait_s = max(0.0, now_s - sink.ready_s)
        elif sink.end_s < math.inf:
            set_timer(kernel, sink_index, sink.end_s)


@compiled.inline
def clear_schedule(kernel: Kernel) -> None:
    header = kernel.header[0]
    while header.first_scheduled != NONE:
        sink = kernel.jobs[header.first_scheduled]
        header.first_scheduled = sink.next
        while not sink.is_finished:
            deallocate_job(kernel, sink.next_member)
    header.scheduled_job_count = 0
