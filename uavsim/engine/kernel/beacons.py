"""Beacons: unacknowledged broadcasts at the radio's slowest rate.

Each node has one permanent job, so it has at most one beacon. The job waits in a BEACON step, and then runs a hop whose
receiver is the node itself. That hop contends like any other, but it precedes the node's queued data.
"""

import math

from uavsim.arrays import Bools, Floats, Ints
from uavsim.engine.kernel.containers import clear_timer, set_timer
from uavsim.engine.kernel.state import BEACON, BEACON_TAG, NONE, Kernel, Record
from uavsim.jit import compiled


@compiled.inline
def is_beacon(job: Record) -> bool:
    return bool(job.tag == BEACON_TAG)


@compiled.inline
def get_link_rate_bps(kernel: Kernel, sender: int, receiver: int) -> float:
    return float(kernel.header[0].beacon_rate_bps if sender == receiver else kernel.rate_bps[sender, receiver])


@compiled.inline
def finish_beacon(kernel: Kernel, job_index: int) -> None:
    """Count the beacon whose hop has ended, and add its airtime to each listener. The job waits for the next round."""
    job = kernel.jobs[job_index]
    kernel.nodes[job.node].beacon_count += 1
    for node in range(len(kernel.nodes)):
        if kernel.rate_bps[job.node, node] > 0:
            kernel.nodes[node].receive_s += job.amount / kernel.header[0].beacon_rate_bps
    job.kind = BEACON
    set_timer(kernel, job_index, math.inf)


@compiled.entry_point
def schedule_beacons(kernel: Kernel, job_indices: Ints, bits: float, ready_s: Floats, is_updated: Bools) -> None:
    """Make each node's job in `job_indices` queue a beacon at `ready_s`, unless it has one or is NONE.

    `is_updated` is set for the nodes whose next beacon has not started, and so can take a new content.
    """
    for node in range(len(job_indices)):
        job_index = job_indices[node]
        is_updated[node] = False
        if job_index != NONE:
            job = kernel.jobs[job_index]
            is_updated[node] = job.kind == BEACON or job.timer_index == NONE
            if job.kind == BEACON:
                job.amount = bits
                clear_timer(kernel, job_index)
                set_timer(kernel, job_index, ready_s[node])
