"""The kernel's compiled containers: the timer heap, the linked queues and the activity log."""

import math

from uavsim.engine.kernel.state import BEACON_TAG, COMPUTE, NONE, Kernel, Record, Records
from uavsim.jit import compiled


@compiled.inline
def _is_due_before(job: Record, other_job: Record) -> bool:
    return bool(job.end_s < other_job.end_s or (job.end_s == other_job.end_s and job.tag < other_job.tag))


@compiled.outline
def _sift_timer(kernel: Kernel, job_index: int, heap_index: int) -> None:
    """Insert job `job_index` at the vacant `heap_index`, and move it up or down to restore the heap order."""
    jobs, timers, timer_count = kernel.jobs, kernel.timers, kernel.header[0].timer_count
    while True:
        swap_index, child_index = (heap_index - 1) // 2, 2 * heap_index + 1
        if heap_index == 0 or not _is_due_before(jobs[job_index], jobs[timers[swap_index]]):
            has_sibling = child_index + 1 < timer_count
            is_sibling_first = has_sibling and _is_due_before(jobs[timers[child_index + 1]], jobs[timers[child_index]])
            swap_index = child_index + is_sibling_first
            if swap_index >= timer_count or not _is_due_before(jobs[timers[swap_index]], jobs[job_index]):
                break
        timers[heap_index] = timers[swap_index]
        jobs[timers[heap_index]].timer_index = heap_index
        heap_index = swap_index
    timers[heap_index] = job_index
    jobs[job_index].timer_index = heap_index


@compiled.inline
def set_timer(kernel: Kernel, job_index: int, end_s: float) -> None:
    kernel.jobs[job_index].end_s = end_s
    kernel.header[0].timer_count += 1
    _sift_timer(kernel, job_index, kernel.header[0].timer_count - 1)


@compiled.inline
def clear_timer(kernel: Kernel, job_index: int) -> None:
    header, heap_index = kernel.header[0], kernel.jobs[job_index].timer_index
    kernel.jobs[job_index].timer_index = NONE
    header.timer_count -= 1
    if heap_index < header.timer_count:
        _sift_timer(kernel, kernel.timers[header.timer_count], heap_index)


@compiled.inline
def get_next_timer_s(kernel: Kernel) -> float:
    return kernel.jobs[kernel.timers[0]].end_s if kernel.header[0].timer_count else math.inf


@compiled.inline
def has_precedence(job: Record, other_job: Record) -> bool:
    """Return whether `job` is served before `other_job`: beacons first, then by ready time, tag and task."""
    if (job.tag == BEACON_TAG) != (other_job.tag == BEACON_TAG):
        return bool(job.tag == BEACON_TAG)
    if job.ready_s != other_job.ready_s:
        return bool(job.ready_s < other_job.ready_s)
    return bool(job.tag < other_job.tag or (job.tag == other_job.tag and job.task < other_job.task))


@compiled.inline
def _link_jobs(jobs: Records, queue: Record, previous_index: int, next_index: int) -> None:
    if previous_index == NONE:
        queue.head = next_index
    else:
        jobs[previous_index].next = next_index
    if next_index == NONE:
        queue.tail = previous_index
    else:
        jobs[next_index].previous = previous_index


@compiled.inline
def insert_job(jobs: Records, queue: Record, job_index: int) -> None:
    previous_index, next_index = queue.tail, NONE
    while previous_index != NONE and has_precedence(jobs[job_index], jobs[previous_index]):
        previous_index, next_index = jobs[previous_index].previous, previous_index
    _link_jobs(jobs, queue, previous_index, job_index)
    _link_jobs(jobs, queue, job_index, next_index)


@compiled.inline
def remove_job(jobs: Records, queue: Record, job_index: int) -> None:
    _link_jobs(jobs, queue, jobs[job_index].previous, jobs[job_index].next)


@compiled.outline
def find_older_frame(jobs: Records, job_index: int) -> int:
    """Return the job that precedes `job_index` in its queue, with equal `frame_key` and progress, or NONE.

    A member of a graph qualifies only if no hop or computation of that graph is running.
    """
    job, other_index = jobs[job_index], jobs[job_index].previous
    while other_index != NONE:
        other_job = jobs[other_index]
        is_equal = other_job.frame_key == job.frame_key and other_job.computation_count == job.computation_count
        if is_equal and other_job.tag < job.tag:
            member_index = other_job.next_member
            while member_index != other_index:
                if jobs[member_index].kind <= COMPUTE and jobs[member_index].timer_index != NONE:
                    break
                member_index = jobs[member_index].next_member
            if member_index == other_index:
                break
        other_index = other_job.previous
    return int(other_index)


@compiled.inline
def log_activity(kernel: Kernel, job: Record, outcome: int, now_s: float) -> None:
    """Log the job's current hop or computation if it overlaps the log's window, which ends when the log is full."""
    header = kernel.header[0]
    if job.started_s < header.log_end_s and now_s >= header.log_start_s:
        row = kernel.log[header.log_count]
        row.start_s, row.end_s, row.kind, row.outcome = job.started_s, now_s, job.kind, outcome
        row.node, row.peer, row.tag = job.node, NONE if job.kind == COMPUTE else job.receiver, job.tag
        row.part, row.ready_s = job.part, job.ready_s
        header.log_count += 1
        if header.log_count == header.max_log_count:
            header.log_end_s = now_s
