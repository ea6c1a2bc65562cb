"""What `csma`, `sinr` and `ofdma` have in common: hops run concurrently, at rates that depend on each other.

A sender runs one hop at a time, so the hop's state is in the sender's NODE record. The running hops are a linked list
from the header. Starting or ending a hop costs one pass over that list.
"""

import math

from uavsim.engine.kernel import csma, ofdma, sinr
from uavsim.engine.kernel.beacons import is_beacon
from uavsim.engine.kernel.containers import clear_timer, has_precedence, remove_job, set_timer
from uavsim.engine.kernel.state import NONE, Kernel, Record
from uavsim.jit import compiled
from uavsim.problems.medium import CSMA, SINR


@compiled.inline
def invalidate_first_queue(kernel: Kernel, node: int) -> None:
    """Call this whenever the head or the route of a queue of `node` changes."""
    kernel.nodes[node].first_queue, kernel.nodes[node].is_first_queue_valid = NONE, False
    kernel.header[0].needs_queue_scan |= not kernel.nodes[node].is_sending


@compiled.inline
def _mark_first_queues(kernel: Kernel) -> None:
    """Set each idle node's invalid `first_queue` to its routable queue with the oldest hop, if it has one."""
    jobs, queues = kernel.jobs, kernel.hop_queues
    for index in range(kernel.header[0].hop_queue_count):
        queue = queues[index]
        radio = kernel.nodes[queue.node]
        if radio.is_first_queue_valid | radio.is_sending | (queue.receiver < 0):
            continue
        if radio.first_queue == NONE or has_precedence(jobs[queue.head], jobs[queues[radio.first_queue].head]):
            radio.first_queue = index


@compiled.inline
def _is_blocked(kernel: Kernel, queue: Record) -> bool:
    if kernel.header[0].medium == CSMA:
        return csma.is_deferring(kernel, queue)
    if queue.receiver == queue.node or not kernel.jobs[queue.head].amount:  # a beacon, or a hop without airtime
        return False
    receiver = kernel.nodes[queue.receiver]
    if kernel.nodes[queue.node].incoming_hop_count or receiver.is_sending:
        return True
    # Overlapping receptions would starve the receiver's own hops, so none joins them while an older one waits.
    if receiver.incoming_hop_count and receiver.first_queue != NONE:
        return has_precedence(kernel.jobs[kernel.hop_queues[receiver.first_queue].head], kernel.jobs[queue.head])
    return False


@compiled.inline
def select_concurrent_queue(kernel: Kernel) -> int:
    """Return the index of the queue with the oldest hop that is first at an idle sender and not blocked, or NONE."""
    header, jobs, queues, best_index = kernel.header[0], kernel.jobs, kernel.hop_queues, NONE
    if header.needs_queue_scan:
        _mark_first_queues(kernel)
        header.needs_queue_scan = False
    is_by_node = len(kernel.nodes) < header.hop_queue_count  # whichever loop is shorter
    for position in range(len(kernel.nodes) if is_by_node else header.hop_queue_count):
        index = kernel.nodes[position if is_by_node else queues[position].node].first_queue
        if index == NONE or not (is_by_node or index == position):
            continue
        queue = queues[index]
        kernel.nodes[queue.node].is_first_queue_valid = True
        is_older = best_index == NONE or has_precedence(jobs[queue.head], jobs[queues[best_index].head])
        if is_older and not _is_blocked(kernel, queue):
            best_index = index
    return best_index


@compiled.outline
def _add_contender(kernel: Kernel, job: Record, other_job: Record, sign: int) -> None:
    """Add the effect of the hop of `other_job` on the hop of `job`, or remove it if `sign` is -1."""
    if kernel.header[0].medium == CSMA:
        csma.add_csma_contender(kernel, job, other_job, sign)
    elif kernel.header[0].medium == SINR:
        sinr.add_sinr_contender(kernel, job, other_job, sign)
    else:
        ofdma.add_ofdma_contender(kernel, job, other_job, sign)


@compiled.inline
def _is_paused(kernel: Kernel, job: Record) -> bool:
    """Return whether the sender of `job` has no bandwidth. Such a hop is not part of `incoming_hop_count`."""
    return bool(kernel.nodes[job.node].bandwidth_fraction == 0)


@compiled.inline
def _add_to_contention(kernel: Kernel, job: Record, stop_index: int) -> None:
    """Make the hop of `job` contend with the running hops that precede `stop_index` in their list."""
    radio, other_index = kernel.nodes[job.node], kernel.header[0].head
    radio.contender_count, radio.contender_load = 0, 0.0
    kernel.nodes[job.receiver].incoming_hop_count += not _is_paused(kernel, job)
    while other_index != stop_index:
        other_job = kernel.jobs[other_index]
        _add_contender(kernel, job, other_job, 1)
        _add_contender(kernel, other_job, job, 1)
        other_index = other_job.next


@compiled.inline
def start_concurrent_hop(kernel: Kernel, job: Record, now_s: float) -> None:
    """Start the hop of `job`, whose queue still holds it, at a rate of 0 until `update_rates`."""
    header, radio = kernel.header[0], kernel.nodes[job.node]
    radio.is_sending, radio.remaining_bits, radio.accounted_s, job.rate_bps = True, job.amount, now_s, 0.0
    if header.medium == CSMA:
        csma.prepare_csma_hop(kernel, job, now_s)
    elif header.medium == SINR:
        sinr.select_channel(kernel, job)
    _add_to_contention(kernel, job, NONE)
    if header.medium == CSMA:
        csma.acquire_channel(kernel, job, now_s)


@compiled.inline
def compute_unsent_bits(kernel: Kernel, job: Record, now_s: float) -> float:
    radio = kernel.nodes[job.node]
    return float(max(0.0, radio.remaining_bits - job.rate_bps * (now_s - radio.accounted_s)))


@compiled.inline
def _account_progress(kernel: Kernel, job: Record, now_s: float) -> None:
    radio = kernel.nodes[job.node]
    radio.send_s += radio.send_duty * (now_s - radio.accounted_s)
    kernel.nodes[job.receiver].receive_s += radio.receive_duty * (now_s - radio.accounted_s)
    radio.remaining_bits, radio.accounted_s = compute_unsent_bits(kernel, job, now_s), now_s


@compiled.inline
def end_concurrent_hop(kernel: Kernel, job_index: int, now_s: float) -> None:
    header, job = kernel.header[0], kernel.jobs[job_index]
    _account_progress(kernel, job, now_s)
    kernel.nodes[job.node].is_sending, header.needs_queue_scan = False, True
    kernel.nodes[job.receiver].incoming_hop_count -= not _is_paused(kernel, job)
    remove_job(kernel.jobs, header, job_index)
    other_index = header.head
    while other_index != NONE:
        _add_contender(kernel, kernel.jobs[other_index], job, -1)
        other_index = kernel.jobs[other_index].next
    if header.medium == CSMA:
        csma.release_channel(kernel, job, now_s)


@compiled.inline
def _compute_rate(kernel: Kernel, job: Record) -> tuple[float, float, float]:
    """Return the hop's rate, and its shares of the time for which its sender sends and its receiver receives."""
    if kernel.header[0].medium == CSMA:
        return csma.compute_csma_rate(kernel, job)
    if is_beacon(job):
        return kernel.header[0].beacon_rate_bps, 1.0, 0.0
    if not job.amount:
        return kernel.rate_bps[job.node, job.receiver], 0.0, 0.0
    if kernel.nodes[job.receiver].is_sending or _is_paused(kernel, job):  # a beacon suspends its sender's receptions
        return 0.0, 0.0, 0.0
    if kernel.header[0].medium == SINR:
        rate_bps = sinr.compute_sinr_rate_bps(kernel, job)
    else:
        rate_bps = ofdma.compute_ofdma_rate_bps(kernel, job)
    return rate_bps, 1.0 if rate_bps else 0.0, 1 / kernel.nodes[job.receiver].incoming_hop_count


@compiled.inline
def update_rates(kernel: Kernel, now_s: float) -> None:
    """Reschedule each running hop whose rate has changed. At a rate of 0, its timer is at infinity."""
    job_index = kernel.header[0].head
    while job_index != NONE:
        job = kernel.jobs[job_index]
        radio = kernel.nodes[job.node]
        rate_bps, send_duty, receive_duty = _compute_rate(kernel, job)
        if rate_bps != job.rate_bps or receive_duty != radio.receive_duty or send_duty != radio.send_duty:
            _account_progress(kernel, job, now_s)
            job.rate_bps, radio.send_duty, radio.receive_duty = rate_bps, send_duty, receive_duty
            clear_timer(kernel, job_index)
            set_timer(kernel, job_index, now_s + radio.remaining_bits / rate_bps if rate_bps else math.inf)
        job_index = job.next


@compiled.inline
def rebuild_contention(kernel: Kernel) -> None:
    """Recompute the running hops' effects on each other, after a change of the links or the bandwidth fractions."""
    header = kernel.header[0]
    job_index, header.has_radio_change = header.head, True
    for node in range(len(kernel.nodes)):
        kernel.nodes[node].incoming_hop_count = 0
    while job_index != NONE:
        job = kernel.jobs[job_index]
        if header.medium == CSMA:
            csma.divide_into_ppdus(kernel, job)
        _add_to_contention(kernel, job, job_index)
        job_index = job.next
