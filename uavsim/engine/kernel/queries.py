"""The kernel's read-only entry points. Each writes its result into an array that the caller provides."""

import numpy as np

from uavsim.arrays import Bools, Floats
from uavsim.engine.kernel.beacons import is_beacon
from uavsim.engine.kernel.radios import compute_remaining_bits, has_rate_sharing
from uavsim.engine.kernel.state import COMPUTE, NONE, SEND, Kernel
from uavsim.jit import compiled


@compiled.entry_point
def mark_targets(kernel: Kernel, is_target: Bools) -> None:
    """Set `is_target` for the target of every queued, running or future transfer."""
    header = kernel.header[0]
    for index in range(header.hop_queue_count):
        is_target[kernel.hop_queues[index].target] = True
    for index in range(header.timer_count):
        job = kernel.jobs[kernel.timers[index]]
        is_target[job.target] |= job.kind == SEND
    for index in range(header.plan_count):
        step_index = kernel.jobs[kernel.plan_jobs[index]].next_step
        while step_index != NONE:
            step = kernel.steps[step_index]
            is_target[step.target] |= step.kind == SEND
            step_index = step.next


@compiled.entry_point
def select_unroutable_plan_jobs(kernel: Kernel) -> int:
    """Write the entries of `plan_jobs` that wait for a route to `selected_jobs`, and return their count."""
    header, has_unroutable_queue, selected_count = kernel.header[0], False, 0
    for queue in kernel.hop_queues[: header.hop_queue_count]:
        has_unroutable_queue |= queue.receiver < 0
    for job_index in kernel.plan_jobs[: header.plan_count if has_unroutable_queue else 0]:
        job = kernel.jobs[job_index]
        if job.kind == SEND and job.timer_index == NONE and kernel.next_hop[job.target, job.node] < 0:
            kernel.selected_jobs[selected_count] = job_index
            selected_count += 1
    return selected_count


@compiled.entry_point
def read_usage(kernel: Kernel, usage: Floats, now_s: float) -> None:
    """Fill `usage`, whose rows are the fields of NodeUsage and whose columns are nodes."""
    for index in range(len(kernel.nodes)):
        node = kernel.nodes[index]
        usage[0, index], usage[1, index], usage[2, index] = node.compute_s, node.send_s, node.receive_s
        usage[3, index] = node.sent_bits
    for index in range(kernel.header[0].timer_count):
        job = kernel.jobs[kernel.timers[index]]
        if job.kind == COMPUTE and job.holds_core:
            usage[0, job.node] += (now_s - job.started_s) / kernel.nodes[job.node].core_count
            usage[4, job.node] += 1 / kernel.nodes[job.node].core_count
        elif job.kind == SEND:
            radio, since_s, send_duty, receive_duty = kernel.nodes[job.node], job.started_s, 1.0, 1.0 - is_beacon(job)
            if has_rate_sharing(kernel):
                since_s, send_duty, receive_duty = radio.accounted_s, radio.send_duty, radio.receive_duty
            usage[1, job.node] += send_duty * (now_s - since_s)
            usage[5, job.node] += send_duty
            usage[2, job.receiver] += receive_duty * (now_s - since_s)
            usage[6, job.receiver] += receive_duty
            usage[3, job.node] += job.amount - compute_remaining_bits(kernel, job, now_s)


@compiled.entry_point
def read_free_capacity(
    kernel: Kernel, budget: Floats, free_bytes: Floats, free_work: Floats, is_reserved: Bools, now_s: float
) -> None:
    """Write each host's unreserved memory to `free_bytes` and its remaining `budget` to `free_work`.

    The finished part of a running computation is not reserved. `is_reserved`, by host and layer, must be all False
    before the call.
    """
    for host in range(len(budget)):
        node = kernel.nodes[host]
        free_bytes[host], free_work[host] = node.memory_bytes - node.reserved_bytes, budget[host]
        for layer in range(is_reserved.shape[1] if node.segment_count else 0):
            weights = kernel.weights[host, layer]
            is_whole = weights.reserved_stop - weights.reserved_start == weights.size_bytes
            is_reserved[host, layer] = weights.reservation_count > 0 and is_whole
    for index in range(kernel.header[0].timer_count):
        job = kernel.jobs[kernel.timers[index]]
        if job.kind == COMPUTE and job.amount and job.node < len(budget):
            finished_s = (now_s - job.accounted_until_s) * kernel.nodes[job.node].speed_factor
            free_work[job.node] += np.rint(job.work * min(1.0, finished_s / job.amount))
    for host in range(len(budget)):
        free_work[host] = max(free_work[host] - kernel.nodes[host].reserved_work, 0.0)


@compiled.entry_point
def read_processor_backlog(kernel: Kernel, backlog_s: Floats, now_s: float) -> None:
    """Write the remaining time of each host's reserved segments, per core, plus that of its running loads."""
    for host in range(len(backlog_s)):
        backlog_s[host] = kernel.nodes[host].assigned_s / kernel.nodes[host].speed_factor
    for index in range(kernel.header[0].timer_count):
        job = kernel.jobs[kernel.timers[index]]
        if job.kind == COMPUTE and job.stop_layer:
            reserved_s = job.amount / kernel.nodes[job.node].speed_factor
            backlog_s[job.node] += (job.end_s - now_s if job.holds_core else 0.0) - reserved_s
    for host in range(len(backlog_s)):
        node = kernel.nodes[host]
        backlog_s[host] = max(backlog_s[host], 0.0) / node.core_count + max(node.storage_free_s - now_s, 0.0)


@compiled.entry_point
def read_radio_backlog(kernel: Kernel, backlog_s: Floats, now_s: float) -> None:
    for index in range(kernel.header[0].timer_count):
        job = kernel.jobs[kernel.timers[index]]
        if job.kind == SEND and not is_beacon(job):
            remaining_s = job.end_s - now_s
            if has_rate_sharing(kernel):  # without contention, as for the queued hops
                remaining_s = compute_remaining_bits(kernel, job, now_s) / kernel.rate_bps[job.node, job.receiver]
            backlog_s[job.node] += remaining_s
            backlog_s[job.receiver] += remaining_s
    for index in range(kernel.header[0].hop_queue_count):
        queue = kernel.hop_queues[index]
        if queue.receiver >= 0 and queue.receiver != queue.node:
            backlog_s[queue.node] += queue.bits / queue.rate_bps
            backlog_s[queue.receiver] += queue.bits / queue.rate_bps
