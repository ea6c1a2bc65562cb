"""The `csma` medium: 802.11 contention as a fluid, in which each contender sends one PPDU per round.

A hop's `contender_load` is the total duration of its contenders' frame exchanges, in seconds.
"""

import numpy as np

from uavsim.arrays import Floats
from uavsim.engine.kernel.beacons import is_beacon
from uavsim.engine.kernel.coding import find_mcs
from uavsim.engine.kernel.state import NONE, Kernel, Record
from uavsim.jit import compiled
from uavsim.scenario import TIME_EPSILON_S
from uavsim.world import wifi
from uavsim.world.wifi import AIFS_S, DATAGRAM_BYTES, MEAN_BACKOFF_S, SIFS_S, SLOT_S, SUBFRAME_BYTES

_MAX_STATION_COUNT = 256  # more stations have the collision probability of this count


def _solve_bianchi_model() -> Floats:
    """Return, for 1, 2, ... saturated stations, the collision probability, and idle slots and collisions per success.

    Bisection finds the fixed point of equations 7 and 9 in Bianchi (2000).
    """
    station_count, window = np.arange(1, _MAX_STATION_COUNT + 1), wifi.MIN_CONTENTION_WINDOW
    probability = np.zeros(_MAX_STATION_COUNT)
    for step in 0.5 ** np.arange(1, 41):
        trial = probability + step
        attempt = 2 / (1 + window + trial * window * np.polyval(np.ones(wifi.BACKOFF_STAGE_COUNT), 2 * trial))
        probability = np.where(1 - (1 - attempt) ** (station_count - 1) > trial, trial, probability)
    idle, success = (1 - attempt) ** station_count, station_count * attempt * (1 - attempt) ** (station_count - 1)
    table = np.column_stack([probability, idle / success, (1 - idle - success) / success])
    table[0] = 0, (window - 1) / 2, 0  # without rounding error
    return table


_CONTENTION_TABLE = _solve_bianchi_model()
_compute_ppdu_s = compiled.inline(wifi.compute_ppdu_s)


@compiled.inline
def _is_contender(kernel: Kernel, other_sender: int, sender: int, receiver: int) -> bool:
    """Return whether `sender` defers to `other_sender`, or backs off because its frames collide at `receiver`."""
    power_dbm = max(kernel.received_dbm[other_sender, sender], kernel.received_dbm[other_sender, receiver])
    return bool(power_dbm >= wifi.CARRIER_SENSE_DBM or other_sender == receiver)


@compiled.inline
def _compute_round_s(kernel: Kernel, radio: Record, station_count: int, exchanges_s: float) -> float:
    """Return the time in which each of `station_count` stations delivers a PPDU. Their exchanges take `exchanges_s`."""
    row = min(station_count, _MAX_STATION_COUNT) - 1
    probability, collision_count = _CONTENTION_TABLE[row, 0], _CONTENTION_TABLE[row, 2]
    idle_s = SLOT_S * _CONTENTION_TABLE[row, 1]
    if not kernel.header[0].has_aggregation:
        return float(exchanges_s * (1 + collision_count) + station_count * idle_s)
    # After a collision, the sender contends for a Block Ack Request and its Block Ack. So the fraction `probability`
    # of all attempts are such requests, and a collision is short only if both of its frames are.
    request_s = probability * (1 + collision_count * probability) * (AIFS_S + SIFS_S + 2 * radio.ack_s)
    data_s = exchanges_s * (1 + collision_count * (1 + probability))
    return float(data_s + station_count * (idle_s + request_s) / (1 - probability))


@compiled.inline
def is_deferring(kernel: Kernel, queue: Record) -> bool:
    """Return whether the first hop of `queue` must wait for a contender's exclusive PPDU."""
    job_index = kernel.header[0].head
    while job_index != NONE:
        job = kernel.jobs[job_index]
        if kernel.nodes[job.node].is_exclusive and _is_contender(kernel, job.node, queue.node, queue.receiver):
            return True
        job_index = job.next
    return False


@compiled.inline
def divide_into_ppdus(kernel: Kernel, job: Record) -> None:
    """Set the PPDU count and the frame durations of the hop of `job`, for the current MCS of its link."""
    header, radio = kernel.header[0], kernel.nodes[job.node]
    if is_beacon(job):  # a single PPDU, which neither a SIFS nor an acknowledgement follows
        radio.is_aggregated, radio.ppdu_count, radio.ack_s = False, 1.0, -SIFS_S
        radio.airtime_s = job.amount / header.beacon_rate_bps
        radio.exchange_s = AIFS_S + radio.airtime_s
        return
    mcs = max(0, find_mcs(header, kernel.received_dbm[job.node, job.receiver]))
    payload_bytes = max(1.0, np.ceil(job.amount / 8))
    byte_count = payload_bytes + wifi.SUBFRAME_OVERHEAD_BYTES * np.ceil(payload_bytes / DATAGRAM_BYTES)
    ppdu_bytes = header.subframes_per_ppdu[mcs] * SUBFRAME_BYTES
    full_ppdu_s = _compute_ppdu_s(header.preamble_s, header.bits_per_symbol[mcs], ppdu_bytes)
    if radio.is_aggregated:
        radio.ppdu_count = byte_count / ppdu_bytes
        radio.airtime_s = radio.ppdu_count * full_ppdu_s
    else:
        radio.ppdu_count = np.ceil(byte_count / ppdu_bytes)
        last_ppdu_bytes = byte_count - (radio.ppdu_count - 1) * ppdu_bytes
        last_ppdu_s = _compute_ppdu_s(header.preamble_s, header.bits_per_symbol[mcs], last_ppdu_bytes)
        radio.airtime_s = (radio.ppdu_count - 1) * full_ppdu_s + last_ppdu_s
    radio.ack_s, radio.step_rate_bps = header.ack_s[mcs], header.step_rate_bps[mcs]
    radio.exchange_s = AIFS_S + radio.airtime_s / radio.ppdu_count + SIFS_S + radio.ack_s


@compiled.inline
def add_csma_contender(kernel: Kernel, job: Record, other_job: Record, sign: int) -> None:
    if _is_contender(kernel, other_job.node, job.node, job.receiver):
        radio = kernel.nodes[job.node]
        radio.contender_count += sign
        radio.contender_load += sign * kernel.nodes[other_job.node].exchange_s


@compiled.inline
def prepare_csma_hop(kernel: Kernel, job: Record, now_s: float) -> None:
    """Divide a starting hop into PPDUs. It continues its sender's last A-MPDU if it was queued when that began."""
    radio = kernel.nodes[job.node]
    was_queued = now_s <= radio.last_hop_end_s + TIME_EPSILON_S and job.ready_s <= radio.last_ppdu_s + TIME_EPSILON_S
    radio.is_aggregated = kernel.header[0].has_aggregation != 0 and was_queued and job.receiver == radio.last_receiver
    radio.access_delay_s = max(0.0, radio.next_access_s - now_s)
    divide_into_ppdus(kernel, job)


@compiled.inline
def acquire_channel(kernel: Kernel, job: Record, now_s: float) -> None:
    """Make a starting hop exclusive if it is a single PPDU on an idle channel, since one PPDU cannot be shared."""
    radio = kernel.nodes[job.node]
    is_single_ppdu = radio.ppdu_count == 1 and not radio.is_aggregated
    # A sender with a backlog is never exclusive, or it would starve its contenders.
    radio.is_exclusive = is_single_ppdu and radio.contender_count == 0 and job.ready_s >= radio.last_hop_end_s
    if radio.is_exclusive and job.ready_s < now_s:  # it has deferred, and now contends with the others that did
        station_count = 1
        for index in range(kernel.header[0].hop_queue_count):
            sender = kernel.hop_queues[index].node
            if sender != job.node and kernel.nodes[sender].first_queue == index:
                station_count += _is_contender(kernel, sender, job.node, job.receiver)
        round_s = _compute_round_s(kernel, radio, station_count, station_count * radio.exchange_s)
        radio.access_delay_s = round_s / station_count - radio.airtime_s


@compiled.inline
def compute_csma_rate(kernel: Kernel, job: Record) -> tuple[float, float, float]:
    """Return the hop's rate, and the fractions of the time in which its sender sends and its receiver receives."""
    radio = kernel.nodes[job.node]
    station_count = radio.contender_count + 1
    round_s = _compute_round_s(kernel, radio, station_count, radio.exchange_s + radio.contender_load)
    duration_s = radio.ppdu_count * round_s
    if not radio.is_aggregated:  # the hop ends before its last acknowledgement, and has its own first access delay
        duration_s += radio.access_delay_s - (AIFS_S + MEAN_BACKOFF_S + SIFS_S + radio.ack_s)
    duty_cycle = radio.airtime_s / duration_s
    if is_beacon(job):  # it is never retransmitted
        return job.amount / duration_s, duty_cycle, 0.0
    attempt_count = 1 / (1 - _CONTENTION_TABLE[min(station_count, _MAX_STATION_COUNT) - 1, 0])
    forecast_factor = kernel.rate_bps[job.node, job.receiver] / radio.step_rate_bps  # 1, except with mean link rates
    rate_bps = forecast_factor * max(job.amount, 1.0) / duration_s
    return rate_bps, min(1.0, attempt_count * duty_cycle), duty_cycle


@compiled.inline
def release_channel(kernel: Kernel, job: Record, now_s: float) -> None:
    """Record when the sender and the receiver of an ending hop can next access the channel."""
    radio = kernel.nodes[job.node]
    kernel.nodes[job.receiver].next_access_s = now_s + SIFS_S + radio.ack_s + AIFS_S
    radio.next_access_s = now_s + SIFS_S + radio.ack_s + AIFS_S + MEAN_BACKOFF_S
    radio.last_receiver, radio.last_hop_end_s = job.receiver, now_s
    radio.last_ppdu_s = now_s - radio.airtime_s / max(1.0, radio.ppdu_count)
