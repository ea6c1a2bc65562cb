"""The kernel's state, as arrays of records. Records refer to each other by index, and NONE is the null index."""

from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from uavsim.arrays import Floats, Ints
from uavsim.jit import pass_by_reference
from uavsim.world.wifi import MCS_COUNT

NONE: Final = -1
# Step kinds. WAIT and DELAY use no resource. A COMPUTE step has the kind LOAD while it waits for its weights.
SEND, COMPUTE, WAIT, DELAY, LOAD, BEACON = range(6)
BEACON_TAG: Final = -1  # the tag of the jobs of beacons.py
DONE, LOST, CANCELLED = range(3)

Record = Any  # numba reads a record's fields as attributes
Records = NDArray[np.void]


def define_record(integer_fields: str, float_fields: str, fields_by_mcs: str = "") -> np.dtype[np.void]:
    formats = {integer_fields: "i8", float_fields: "f8", fields_by_mcs: f"({MCS_COUNT},)f8"}
    return np.dtype([(name, field_format) for names, field_format in formats.items() for name in names.split()])


# A node's radio and its one running hop under rate sharing. `remaining_bits` and the airtime totals are valid at
# `accounted_s`. `bandwidth_fraction` is NaN unless it was set. From `is_exclusive` and `ppdu_count` on, see csma.py.
_RADIO_INTEGER_FIELDS = (
    "beacon_count is_sending incoming_hop_count first_queue contender_count channel is_exclusive is_aggregated "
    "last_receiver is_first_queue_valid"
)
_RADIO_FLOAT_FIELDS = (
    "contender_load remaining_bits accounted_s send_duty receive_duty bandwidth_fraction "
    "ppdu_count airtime_s exchange_s ack_s step_rate_bps access_delay_s next_access_s last_ppdu_s last_hop_end_s"
)

# `amount` is in bits for SEND, otherwise in seconds. A COMPUTE step takes `amount` / its node's `speed_factor`.
# With `stop_layer` > 0 it is a segment, and reserves `memory_bytes`, `work` and the weights of its layers until it is
# done. Layers are numbered across all models. A generic task is a segment without layers.
# A shard needs only the fractions from `shard_start` to `shard_stop` of those weights; otherwise both are 0.
# Segments of the same layers form a batch only if they have the same `batch_key`, which is 0 for whole layers.
STEP = define_record(
    "kind target next first_layer stop_layer batch_key", "amount memory_bytes work shard_start shard_stop"
)
# The durations are cumulative over the job's steps. `previous` and `next` link the job into a queue or the free list.
# `sender`, `receiver` and `rate_bps` describe the latest hop that started.
# A job that enters a queue replaces an older job there that has the same `frame_key`, unless that is NONE.
# For `part`, `task`, and the integer fields from `sink` on, see graphs.py.
JOB = define_record(
    "tag part task kind node target is_finished failed_node computation_count hop_count sender receiver previous next "
    "timer_index plan_index next_step notifies first_layer stop_layer batch_key holds_core frame_key is_dropped "
    "sink is_sink is_expired previous_member next_member first_edge predecessor_count",
    "wait_s queue_s compute_s transfer_s lost_s load_s computation_end_s rate_bps end_s ready_s started_s "
    "accounted_until_s amount memory_bytes work shard_start shard_stop",
)
# `head` and `tail` delimit the processor's queue. `blocking_hop_count` is the number of hops that block the radio.
# `compute_s` is the mean busy time of the cores, and `assigned_s` the total time of the `segment_count` reserved
# segments. `cached_bytes` are weights that can be evicted, and `unused_bytes` is memory that was never occupied.
NODE = define_record(
    "head tail core_count free_core_count max_batch_size segment_count is_pending blocking_hop_count is_failed "
    + _RADIO_INTEGER_FIELDS,
    "compute_s send_s receive_s sent_bits marginal_cost assigned_s reserved_work memory_bytes reserved_bytes "
    "cached_bytes unused_bytes peak_bytes load_bytes_per_s storage_free_s speed_factor " + _RADIO_FLOAT_FIELDS,
)
# One layer's weights on one host. `ready_s` is the end of their load, or infinite if that has not started.
# The reserved and the loaded part of the weights are each one range of byte offsets.
WEIGHTS = define_record(
    "reservation_count", "size_bytes ready_s released_s reserved_start reserved_stop loaded_start loaded_stop"
)
# The transfers that wait at `node` for `target`. They share the next hop `receiver`, so only the head can start.
HOP_QUEUE = define_record("head tail node target receiver", "rate_bps bits")
ACTIVITY = define_record("kind node peer tag part outcome", "ready_s start_s end_s")
# The used length of each array, the heads of the free lists, and the settings. `residency_version` changes whenever
# the layers that require a load may have changed. Bit k of `wake_mask` requests a return when a step of kind k ends.
# `first_scheduled` and `last_scheduled` delimit the list of scheduled graphs, whose jobs are part of `job_count`.
# Under rate sharing, `head` and `tail` delimit the list of running hops. `mcs_count` is 0 under `shannon`.
HEADER = define_record(
    "timer_count hop_queue_count plan_count pending_node_count notification_count finished_count log_count job_count "
    "step_count allocated_job_count allocated_step_count free_job free_step has_radio_change medium max_log_count "
    "residency_version wake_mask is_woken first_scheduled last_scheduled scheduled_job_count has_speed_factors "
    "head tail channel_count has_aggregation mcs_count beacon_job_count needs_queue_scan",
    "range_m log_start_s log_end_s max_weight_bytes noise_dbm preamble_s beacon_rate_bps",
    "sensitivity_dbm bits_per_symbol subframes_per_ppdu ack_s step_rate_bps",
)


@pass_by_reference
class Kernel(NamedTuple):
    header: Records  # a single HEADER record
    nodes: Records
    weights: Records  # by host and layer. It has no columns unless weights are resident
    pending_nodes: Ints  # nodes that may have both a free core and queued work, or weights to evict
    blocked_nodes: Ints  # scratch space
    next_hop: NDArray[np.int32]  # by target and node; only the rows of routed targets are valid
    rate_bps: Floats
    received_dbm: Floats  # empty without rate sharing
    positions_m: Floats
    steps: Records  # steps that have not started, in one linked list per job; and the edges of graphs
    log: Records
    # Each array below has at most one entry per job.
    jobs: Records
    hop_queues: Records  # only non-empty queues
    timers: Ints  # a binary heap of the running jobs, by end time
    plan_jobs: Ints  # jobs that do not notify Python; a job is removed when its last transfer is queued
    selected_jobs: Ints  # scratch space
    notifications: Ints  # jobs whose state Python must read
    finished_jobs: Records  # copies of the jobs that finished without a notification
