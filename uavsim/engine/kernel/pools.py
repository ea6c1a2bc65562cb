"""The pools of job and step records. Free records are reused first, so memory is proportional to the peak load."""

from uavsim.engine.kernel.state import NONE, Kernel, Records
from uavsim.jit import compiled


@compiled.outline
def has_capacity(kernel: Kernel, job_count: int, step_count: int) -> bool:
    header = kernel.header[0]
    has_job_capacity = header.job_count + header.finished_count + job_count <= len(kernel.jobs)
    return bool(has_job_capacity and header.step_count + step_count <= len(kernel.steps))


@compiled.inline
def append_step(steps: Records, step_count: int, kind: int, target: int, amount: float) -> int:
    """Write a step that reserves nothing to `steps[step_count]`, in a job's template. Return the new step count."""
    step = steps[step_count]
    step.kind, step.target, step.amount = kind, target, amount
    step.first_layer = step.stop_layer = 0
    step.memory_bytes = step.work = 0.0
    return step_count + 1


@compiled.inline
def allocate_step(kernel: Kernel) -> int:
    header = kernel.header[0]
    step_index = header.free_step
    if step_index == NONE:
        step_index = header.allocated_step_count
        header.allocated_step_count += 1
    else:
        header.free_step = kernel.steps[step_index].next
    header.step_count += 1
    return int(step_index)


@compiled.inline
def free_steps(kernel: Kernel, step_index: int, max_count: int) -> int:
    """Free up to `max_count` steps of the list that starts at `step_index`. Return the first remaining step."""
    header = kernel.header[0]
    while step_index != NONE and max_count:
        step = kernel.steps[step_index]
        step_index, step.next, header.free_step = step.next, header.free_step, step_index
        header.step_count -= 1
        max_count -= 1
    return step_index


@compiled.inline
def allocate_job(kernel: Kernel, node: int, steps: Records, tag: int, notifies: bool) -> int:
    """Return the index of a new job, which belongs to no graph."""
    header = kernel.header[0]
    job_index = header.free_job
    if job_index == NONE:
        job_index = header.allocated_job_count
        header.allocated_job_count += 1
    else:
        header.free_job = kernel.jobs[job_index].next
    header.job_count += 1
    job = kernel.jobs[job_index]
    job.tag, job.node, job.notifies, job.previous_member, job.next_member = tag, node, notifies, job_index, job_index
    job.is_finished = job.is_dropped = job.is_sink = job.is_expired = False
    job.failed_node = job.timer_index = job.plan_index = job.next_step = job.frame_key = NONE
    job.part = job.task = job.sink = job.first_edge = NONE
    job.computation_count = job.hop_count = job.predecessor_count = 0
    job.wait_s = job.queue_s = job.compute_s = job.transfer_s = job.lost_s = job.load_s = 0.0
    for source_index in range(len(steps) - 1, -1, -1):
        step_index = allocate_step(kernel)
        kernel.steps[step_index] = steps[source_index]
        kernel.steps[step_index].next, job.next_step = job.next_step, step_index
    return int(job_index)


@compiled.inline
def deallocate_job(kernel: Kernel, job_index: int) -> None:
    """Free the job's record, steps and edges. The record stays readable until the next job is allocated."""
    job, header = kernel.jobs[job_index], kernel.header[0]
    free_steps(kernel, job.next_step, len(kernel.steps))
    free_steps(kernel, job.first_edge, len(kernel.steps))
    kernel.jobs[job.previous_member].next_member = job.next_member
    kernel.jobs[job.next_member].previous_member = job.previous_member
    job.is_finished, job.next, header.free_job = True, header.free_job, job_index
    header.job_count -= 1


@compiled.inline
def add_to_plan_jobs(kernel: Kernel, job_index: int) -> None:
    header = kernel.header[0]
    kernel.jobs[job_index].plan_index, kernel.plan_jobs[header.plan_count] = header.plan_count, job_index
    header.plan_count += 1


@compiled.inline
def remove_from_plan_jobs(kernel: Kernel, job_index: int) -> None:
    plan_index = kernel.jobs[job_index].plan_index
    if plan_index != NONE:
        kernel.header[0].plan_count -= 1
        moved_job_index = kernel.plan_jobs[plan_index] = kernel.plan_jobs[kernel.header[0].plan_count]
        kernel.jobs[moved_job_index].plan_index = plan_index
        kernel.jobs[job_index].plan_index = NONE
