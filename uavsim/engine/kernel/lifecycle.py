"""The life cycle of a job: the transitions between its steps, and its end."""

from uavsim.engine.kernel.beacons import finish_beacon, is_beacon
from uavsim.engine.kernel.containers import clear_timer, find_older_frame, insert_job, remove_job, set_timer
from uavsim.engine.kernel.graphs import reserve_pending_steps, signal_successors, wake_job
from uavsim.engine.kernel.memory import load_weights, update_reservation
from uavsim.engine.kernel.pools import deallocate_job, free_steps, remove_from_plan_jobs
from uavsim.engine.kernel.processors import end_computation, enqueue_computation
from uavsim.engine.kernel.radios import end_hop, enqueue_hop
from uavsim.engine.kernel.state import CANCELLED, COMPUTE, DELAY, DONE, LOAD, NONE, SEND, Kernel, Record, Records
from uavsim.jit import compiled


@compiled.inline
def _enqueue_notification(kernel: Kernel, job_index: int) -> None:
    kernel.notifications[kernel.header[0].notification_count] = job_index
    kernel.header[0].notification_count += 1


@compiled.inline
def free_job(kernel: Kernel, job_index: int, failed_node: int) -> None:
    """Report the end of job `job_index`, and free it."""
    job, header = kernel.jobs[job_index], kernel.header[0]
    job.failed_node = failed_node
    remove_from_plan_jobs(kernel, job_index)
    deallocate_job(kernel, job_index)
    if job.sink != NONE:
        kernel.jobs[job.sink].hop_count += job.hop_count
        kernel.jobs[job.sink].computation_count += job.computation_count
    if job.notifies or failed_node != NONE:
        _enqueue_notification(kernel, job_index)
    elif job.sink == NONE:
        kernel.finished_jobs[header.finished_count] = job
        header.finished_count += 1


@compiled.inline
def end_activity(kernel: Kernel, job_index: int, outcome: int, now_s: float) -> None:
    """End the running or queued hop, computation or wait of job `job_index`."""
    job = kernel.jobs[job_index]
    if job.kind == SEND:
        end_hop(kernel, job_index, outcome, now_s)
    elif job.kind == COMPUTE:
        end_computation(kernel, job_index, outcome, now_s)
    else:
        if job.kind == DELAY:
            job.transfer_s += now_s - job.started_s
        else:
            job.wait_s += now_s - job.started_s
            job.load_s += now_s - job.started_s if job.kind == LOAD else 0.0
        if job.timer_index != NONE:
            clear_timer(kernel, job_index)
    job.end_s = now_s


@compiled.entry_point
def drop_job(kernel: Kernel, job_index: int, now_s: float) -> None:
    """End the plan job `job_index` with `is_dropped`, and release its reservations. A sink ends after its members."""
    dropped_index = NONE
    while dropped_index != job_index:
        dropped_index = kernel.jobs[job_index].next_member if kernel.jobs[job_index].is_sink else job_index
        job = kernel.jobs[dropped_index]
        end_activity(kernel, dropped_index, CANCELLED, now_s)
        if job.stop_layer:
            update_reservation(kernel, job.node, job, -1, now_s)
        reserve_pending_steps(kernel, job, -1, now_s)
        job.is_dropped = True
        free_job(kernel, dropped_index, NONE)


@compiled.inline
def _take_older_position(jobs: Records, queue: Record, job_index: int) -> int:
    """Move job `job_index` up to the older frame in `queue`, if there is one. Return that frame's job, or NONE."""
    older_index = find_older_frame(jobs, job_index) if jobs[job_index].frame_key != NONE else NONE
    if older_index != NONE:
        remove_job(jobs, queue, job_index)
        jobs[job_index].ready_s = jobs[older_index].ready_s
        insert_job(jobs, queue, job_index)
    return older_index


@compiled.inline
def _enqueue_job(kernel: Kernel, job_index: int, now_s: float) -> None:
    job = kernel.jobs[job_index]
    if job.kind == SEND:
        queue = kernel.hop_queues[enqueue_hop(kernel, job_index, now_s)]
        older_index = _take_older_position(kernel.jobs, queue, job_index)
    else:
        enqueue_computation(kernel, job_index, now_s)
        older_index = _take_older_position(kernel.jobs, kernel.nodes[job.node], job_index)
    if older_index != NONE:
        sink_index = kernel.jobs[older_index].sink
        drop_job(kernel, older_index, now_s)
        if sink_index != NONE:  # the other members are dropped later, since their timers may have expired just now
            kernel.jobs[sink_index].is_dropped = True
            wake_job(kernel, sink_index, now_s)


@compiled.inline
def _load_next_step(kernel: Kernel, job_index: int, now_s: float) -> None:
    """Make the job's next step its current one, and start the timer of a WAIT, DELAY or LOAD."""
    job = kernel.jobs[job_index]
    step = kernel.steps[job.next_step]
    job.kind, job.target, job.amount = step.kind, step.target, step.amount
    job.memory_bytes, job.work = step.memory_bytes, step.work
    job.first_layer, job.stop_layer, job.batch_key = step.first_layer, step.stop_layer, step.batch_key
    job.shard_start, job.shard_stop = step.shard_start, step.shard_stop
    job.next_step = free_steps(kernel, job.next_step, 1)
    end_s = now_s + job.amount
    if job.kind == SEND and job.next_step == NONE:
        remove_from_plan_jobs(kernel, job_index)
    elif job.kind == COMPUTE:
        end_s = load_weights(kernel, job, now_s)
        job.kind = LOAD if end_s > now_s else COMPUTE
    if job.kind > COMPUTE:
        job.ready_s = job.started_s = now_s
        set_timer(kernel, job_index, end_s)


@compiled.inline
def start_job(kernel: Kernel, job_index: int, now_s: float) -> None:
    _load_next_step(kernel, job_index, now_s)
    if kernel.jobs[job_index].kind <= COMPUTE:
        _enqueue_job(kernel, job_index, now_s)


@compiled.inline
def advance_job(kernel: Kernel, job_index: int, now_s: float) -> None:
    """Finish the current hop or step of job `job_index`, whose timer has expired, and start its next hop or step."""
    job, header = kernel.jobs[job_index], kernel.header[0]
    end_activity(kernel, job_index, DONE, now_s)
    if is_beacon(job) and job.kind == SEND:
        finish_beacon(kernel, job_index)
        return
    header.is_woken |= header.wake_mask >> job.kind & 1
    if is_beacon(job):
        job.kind = SEND
    elif job.kind == SEND and job.node != job.target:
        if kernel.nodes[job.target].is_failed:
            free_job(kernel, job_index, job.target)
            return
        if job.notifies:
            _enqueue_notification(kernel, job_index)
    elif job.kind == LOAD:
        job.kind = COMPUTE
    elif job.next_step == NONE:
        if job.sink != NONE:
            signal_successors(kernel, job, now_s)
        free_job(kernel, job_index, NONE)
        return
    else:
        _load_next_step(kernel, job_index, now_s)
    if job.kind <= COMPUTE:
        _enqueue_job(kernel, job_index, now_s)
