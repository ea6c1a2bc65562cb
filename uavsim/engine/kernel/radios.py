"""Store-and-forward transfers, hop by hop. The cost of an event does not grow with the length of a queue."""

import math

from uavsim.engine.kernel import rate_sharing
from uavsim.engine.kernel.beacons import get_link_rate_bps, is_beacon
from uavsim.engine.kernel.containers import clear_timer, has_precedence, insert_job, log_activity, remove_job, set_timer
from uavsim.engine.kernel.state import DONE, NONE, Kernel, Record
from uavsim.jit import compiled
from uavsim.problems.medium import CSMA, find_blocked_nodes


@compiled.inline
def has_rate_sharing(kernel: Kernel) -> bool:
    return bool(kernel.header[0].medium >= CSMA)


@compiled.inline
def _find_hop_queue(kernel: Kernel, job: Record) -> int:
    """Return the index of the queue for the node and target of `job`, or the first unused index."""
    queues, queue_count, index = kernel.hop_queues, kernel.header[0].hop_queue_count, 0
    while index < queue_count and (queues[index].node != job.node or queues[index].target != job.target):
        index += 1
    return index


@compiled.inline
def _add_waiting_time(queue: Record, job: Record, now_s: float) -> None:
    if queue.receiver < 0:
        job.wait_s += now_s - job.accounted_until_s
    else:
        job.queue_s += now_s - job.accounted_until_s
    job.accounted_until_s = now_s


@compiled.inline
def update_next_hop(kernel: Kernel, queue: Record, now_s: float) -> None:
    receiver = queue.node if queue.target == queue.node else kernel.next_hop[queue.target, queue.node]
    job_index = queue.head
    while job_index != NONE and (receiver < 0) != (queue.receiver < 0):
        _add_waiting_time(queue, kernel.jobs[job_index], now_s)
        job_index = kernel.jobs[job_index].next
    queue.receiver = receiver
    rate_sharing.invalidate_first_queue(kernel, queue.node)
    queue.rate_bps = get_link_rate_bps(kernel, queue.node, receiver) if receiver >= 0 else 0.0
    kernel.header[0].has_radio_change = True


@compiled.inline
def enqueue_hop(kernel: Kernel, job_index: int, now_s: float) -> int:
    """Queue job `job_index` at its node, and return the index of the queue."""
    job = kernel.jobs[job_index]
    queue_index = _find_hop_queue(kernel, job)
    queue = kernel.hop_queues[queue_index]
    if queue_index == kernel.header[0].hop_queue_count:
        kernel.header[0].hop_queue_count += 1
        queue.node, queue.target, queue.head, queue.tail, queue.bits = job.node, job.target, NONE, NONE, 0.0
        update_next_hop(kernel, queue, now_s)
    job.ready_s = job.accounted_until_s = now_s
    queue.bits += job.amount
    rate_sharing.invalidate_first_queue(kernel, job.node)
    insert_job(kernel.jobs, queue, job_index)
    return queue_index


@compiled.inline
def _dequeue_hop(kernel: Kernel, queue_index: int, job_index: int, now_s: float) -> None:
    queue = kernel.hop_queues[queue_index]
    remove_job(kernel.jobs, queue, job_index)
    queue.bits -= kernel.jobs[job_index].amount
    _add_waiting_time(queue, kernel.jobs[job_index], now_s)
    rate_sharing.invalidate_first_queue(kernel, queue.node)
    if queue.head == NONE:
        kernel.header[0].hop_queue_count -= 1
        kernel.hop_queues[queue_index] = kernel.hop_queues[kernel.header[0].hop_queue_count]
        radio = kernel.nodes[kernel.hop_queues[queue_index].node]
        if radio.first_queue == kernel.header[0].hop_queue_count:
            radio.first_queue = queue_index


@compiled.inline
def update_blocked_radios(kernel: Kernel, job: Record, increment: int) -> None:
    """Add `increment` to `blocking_hop_count` of each node that the current hop of `job` blocks."""
    header, nodes = kernel.header[0], kernel.blocked_nodes
    node_count = find_blocked_nodes(header.medium, kernel.positions_m, header.range_m, job.node, job.receiver, nodes)
    for index in range(node_count):
        kernel.nodes[nodes[index]].blocking_hop_count += increment


@compiled.inline
def _select_hop_queue(kernel: Kernel) -> int:
    """Return the index of the unblocked queue whose first job has the earliest ready time, or NONE."""
    jobs, nodes, queues, best_index = kernel.jobs, kernel.nodes, kernel.hop_queues, NONE
    for index in range(kernel.header[0].hop_queue_count):
        queue = queues[index]
        if queue.receiver < 0 or nodes[queue.node].blocking_hop_count or nodes[queue.receiver].blocking_hop_count:
            continue
        if best_index == NONE or has_precedence(jobs[queue.head], jobs[queues[best_index].head]):
            best_index = index
    return best_index


@compiled.inline
def start_hops(kernel: Kernel, now_s: float) -> None:
    """Start every queued hop whose radios are free, in order of waiting time. Then update any shared rates."""
    while kernel.header[0].has_radio_change:
        is_shared = has_rate_sharing(kernel)
        queue_index = rate_sharing.select_concurrent_queue(kernel) if is_shared else _select_hop_queue(kernel)
        if queue_index == NONE:
            kernel.header[0].has_radio_change = False
            rate_sharing.update_rates(kernel, now_s)
            return
        queue = kernel.hop_queues[queue_index]
        job_index = queue.head
        job = kernel.jobs[job_index]
        job.sender, job.receiver, job.rate_bps, job.started_s = job.node, queue.receiver, queue.rate_bps, now_s
        if is_shared:
            rate_sharing.start_concurrent_hop(kernel, job, now_s)
        _dequeue_hop(kernel, queue_index, job_index, now_s)
        if is_shared:  # the job's links now belong to the list of running hops
            insert_job(kernel.jobs, kernel.header[0], job_index)
        else:
            update_blocked_radios(kernel, job, 1)
        set_timer(kernel, job_index, now_s + job.amount / job.rate_bps if job.rate_bps else math.inf)


@compiled.inline
def compute_remaining_bits(kernel: Kernel, job: Record, now_s: float) -> float:
    if has_rate_sharing(kernel):
        return rate_sharing.compute_unsent_bits(kernel, job, now_s)
    return float(min(job.amount, max(0.0, (job.end_s - now_s) * job.rate_bps)))


@compiled.inline
def set_hop_rate(kernel: Kernel, job_index: int, rate_bps: float, now_s: float) -> None:
    """Send the remaining bits of a running hop at `rate_bps`."""
    job = kernel.jobs[job_index]
    clear_timer(kernel, job_index)
    set_timer(kernel, job_index, now_s + compute_remaining_bits(kernel, job, now_s) / rate_bps)
    job.rate_bps = rate_bps


@compiled.inline
def end_hop(kernel: Kernel, job_index: int, outcome: int, now_s: float) -> None:
    """End the running hop of job `job_index`, or dequeue it. If `outcome` is DONE, move the job to the receiver."""
    job = kernel.jobs[job_index]
    if outcome != DONE and job.timer_index == NONE:
        _dequeue_hop(kernel, _find_hop_queue(kernel, job), job_index, now_s)
        return
    elapsed_s, sender = now_s - job.started_s, kernel.nodes[job.node]
    if has_rate_sharing(kernel):
        rate_sharing.end_concurrent_hop(kernel, job_index, now_s)
    else:
        sender.send_s += elapsed_s
        kernel.nodes[job.receiver].receive_s += 0.0 if is_beacon(job) else elapsed_s
        update_blocked_radios(kernel, job, -1)
    kernel.header[0].has_radio_change = True
    log_activity(kernel, job, outcome, now_s)
    if outcome == DONE:
        sender.sent_bits += job.amount
        job.transfer_s += elapsed_s
        job.hop_count += 1
        job.node = job.receiver
    else:
        sender.sent_bits += job.amount - compute_remaining_bits(kernel, job, now_s)
        job.lost_s += elapsed_s
        clear_timer(kernel, job_index)
