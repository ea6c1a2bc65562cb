"""The `sinr` medium. A hop's `contender_load` is the interference at its receiver, relative to the noise power."""

import math

from uavsim.engine.kernel.coding import compute_rate_at_noise_bps, convert_to_snr
from uavsim.engine.kernel.state import NONE, Kernel, Record
from uavsim.jit import compiled


@compiled.inline
def _compute_interference(kernel: Kernel, job: Record, other_job: Record) -> float:
    return convert_to_snr(kernel.header[0], kernel.received_dbm[other_job.node, job.receiver])


@compiled.inline
def select_channel(kernel: Kernel, job: Record) -> None:
    """Give a starting hop the first of the channels with the least interference at its receiver."""
    min_interference = math.inf
    for channel in range(kernel.header[0].channel_count):
        interference, other_index = 0.0, kernel.header[0].head
        while other_index != NONE:
            other_job = kernel.jobs[other_index]
            if kernel.nodes[other_job.node].channel == channel:
                interference += _compute_interference(kernel, job, other_job)
            other_index = other_job.next
        if interference < min_interference:
            kernel.nodes[job.node].channel, min_interference = channel, interference
        if interference == 0:
            return


@compiled.outline
def add_sinr_contender(kernel: Kernel, job: Record, other_job: Record, sign: int) -> None:
    radio = kernel.nodes[job.node]
    if radio.channel == kernel.nodes[other_job.node].channel:
        radio.contender_count += sign
        interference = radio.contender_load + sign * _compute_interference(kernel, job, other_job)
        radio.contender_load = max(interference, 0.0) if radio.contender_count else 0.0  # discards rounding error


@compiled.inline
def compute_sinr_rate_bps(kernel: Kernel, job: Record) -> float:
    return compute_rate_at_noise_bps(kernel, job, 1 + kernel.nodes[job.node].contender_load)
