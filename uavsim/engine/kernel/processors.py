"""Each node's processor: one first-come, first-served queue for its cores, which may run batches of equal segments."""

from uavsim.engine.kernel.containers import clear_timer, insert_job, log_activity, remove_job, set_timer
from uavsim.engine.kernel.memory import evict_weights, update_reservation
from uavsim.engine.kernel.state import DONE, NONE, Kernel
from uavsim.jit import compiled

_MAX_SKIPPED_JOB_COUNT = 1000  # bounds the search for a batch in a long queue


@compiled.inline
def mark_pending(kernel: Kernel, node_index: int) -> None:
    if not kernel.nodes[node_index].is_pending:
        kernel.nodes[node_index].is_pending = True
        kernel.pending_nodes[kernel.header[0].pending_node_count] = node_index
        kernel.header[0].pending_node_count += 1


@compiled.inline
def enqueue_computation(kernel: Kernel, job_index: int, now_s: float) -> None:
    job = kernel.jobs[job_index]
    job.ready_s = job.accounted_until_s = now_s
    insert_job(kernel.jobs, kernel.nodes[job.node], job_index)
    mark_pending(kernel, job.node)


@compiled.inline
def _start_batch(kernel: Kernel, node_index: int, now_s: float) -> None:
    """Start the first queued job with its equals on a free core. They form a ring, in which one job holds the core."""
    jobs, node = kernel.jobs, kernel.nodes[node_index]
    first_index = last_index = job_index = node.head
    first_job, batch_size, skipped_count = jobs[first_index], 0, 0
    max_size = node.max_batch_size if first_job.stop_layer > first_job.first_layer else 1
    while job_index != NONE and batch_size < max_size and skipped_count < _MAX_SKIPPED_JOB_COUNT:
        job, next_index = jobs[job_index], jobs[job_index].next
        has_equal_layers = job.first_layer == first_job.first_layer and job.stop_layer == first_job.stop_layer
        if has_equal_layers and job.batch_key == first_job.batch_key:
            remove_job(jobs, node, job_index)
            job.previous, job.next, job.holds_core = last_index, first_index, job_index == first_index
            jobs[last_index].next = first_job.previous = job_index
            last_index, batch_size = job_index, batch_size + 1
        else:
            skipped_count += 1
        job_index = next_index
    node.free_core_count -= 1
    duration_s = first_job.amount * (1 + node.marginal_cost * (batch_size - 1)) / node.speed_factor
    job_index = first_index
    for _ in range(batch_size):
        job = jobs[job_index]
        job.queue_s += now_s - job.accounted_until_s
        job.started_s = job.accounted_until_s = now_s
        set_timer(kernel, job_index, now_s + duration_s)
        job_index = job.next


@compiled.inline
def start_computations(kernel: Kernel, now_s: float) -> None:
    """Evict weights and start queued computations. This runs after all events of an instant, so tags break ties."""
    for node_index in kernel.pending_nodes[: kernel.header[0].pending_node_count]:
        node = kernel.nodes[node_index]
        node.is_pending = False
        evict_weights(kernel, node_index)
        while node.free_core_count and node.head != NONE:
            _start_batch(kernel, node_index, now_s)
    kernel.header[0].pending_node_count = 0


@compiled.inline
def rescale_computation(kernel: Kernel, job_index: int, time_factor: float, now_s: float) -> None:
    """Multiply the remaining time of a running computation by `time_factor`.

    Its `accounted_until_s` becomes the time at which it would have started, had it always run at the new speed.
    """
    job = kernel.jobs[job_index]
    job.accounted_until_s = now_s - (now_s - job.accounted_until_s) * time_factor
    clear_timer(kernel, job_index)
    set_timer(kernel, job_index, now_s + (job.end_s - now_s) * time_factor)


@compiled.inline
def end_computation(kernel: Kernel, job_index: int, outcome: int, now_s: float) -> None:
    """Remove job `job_index` from its batch, or from the queue if it has not started."""
    job = kernel.jobs[job_index]
    node = kernel.nodes[job.node]
    if outcome != DONE and job.timer_index == NONE:
        remove_job(kernel.jobs, node, job_index)
        job.queue_s += now_s - job.accounted_until_s
        return
    if job.next == job_index:
        node.free_core_count += 1
        node.compute_s += (now_s - job.started_s) / node.core_count
        mark_pending(kernel, job.node)
    else:
        kernel.jobs[job.previous].next, kernel.jobs[job.next].previous = job.next, job.previous
        kernel.jobs[job.next].holds_core |= job.holds_core
    log_activity(kernel, job, outcome, now_s)
    if outcome == DONE:
        job.compute_s += now_s - job.started_s
        job.computation_count += 1
        job.computation_end_s = now_s
        if job.stop_layer:
            update_reservation(kernel, job.node, job, -1, now_s)
    else:
        job.lost_s += now_s - job.started_s
        clear_timer(kernel, job_index)
