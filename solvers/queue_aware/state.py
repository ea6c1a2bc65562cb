"""The arrays that the compiled planner reads and writes. Hosts are indices into the packed problem."""

from typing import NamedTuple

from uavsim.engine.kernel.state import Records, define_record
from uavsim.jit import pass_by_reference
from uavsim.problems import Floats, Ints

from ..common.packed import PackedProblem
from ..common.paths import PathLabels

# Why a group's remaining requests stay unplaced in this decision.
OPEN, DEFERRED, INFEASIBLE = range(3)

# The equal requests of one stream. It is one request of the packed problem.
# - Settings: `deadline_s` is relative. `idle_s` and `idle_cost` are the optimum on an idle swarm, and `work_s` is the
#   time on the fastest host. `mean_cycles` is 0 unless the requests are tasks with drawn sizes.
# - History: `waiting_count`, and decayed sums over arrivals (`arrival_`, `gap_`) and over requests (`recent_`).
# - This decision: `head` and `tail` delimit its list of unplanned offers. `is_infeasible` means that even an idle
#   swarm would miss the deadline.
GROUP = define_record(
    "destination layer_offset frame_key cancels_late_requests is_whole_optimal is_task "
    "waiting_count has_optimal_plan "
    "head tail offer_count new_count status is_overloaded is_infeasible priority has_skipped_task",
    "deadline_s idle_s idle_cost work_s mean_cycles "
    "arrival_count arrival_span_s last_arrival_s last_gap_s gap_deviation_s "
    "recent_count recent_miss_count queue_length last_on_time_s overload_start_s "
    "rate_per_s miss_fraction",
)
# An offered request, in the list of its group.
OFFER = define_record("previous next", "deadline_s")
# A placement, with its latest evaluation. `extra_cost` is all that a forecast does not measure, `harm_count` the
# expected misses of future requests, and `imposed_s` and `miss_count` the forecast effect on other placed requests.
PLAN = define_record(
    "group offer shares_host is_late gains_from_delay should_defer",
    "idle_s airtime_s load_s energy_cost extra_cost harm_count batch_factor estimate_s "
    "score end_s wait_s imposed_s miss_count",
)
# `price` is the delay to later requests per second of computation. The fields from `utilisation` on describe the
# other groups that a computation on this host would block, and the `send_` fields those that a transfer to it would.
HOST = define_record(
    "segment_count is_tried",
    "backlog_s price estimate utilisation miss_rate_per_s tolerance_s victim_rate_per_s regret "
    "send_rate_per_s send_tolerance_s",
)
# The outcome of a forecast, as sums over its jobs. `delay_s` omits their computation times.
TOTALS = define_record("job_count", "latency_s delay_s miss_count risk first_end_s")
CONTEXT = define_record(
    "last_request_id offer_count plan_count has_seeds remaining_operation_count forecast_operation_count "
    "deferral_count waits_for_capacity sized_group mean_model",
    "now_s next_decision_s delay_s effort miss_cost shortest_s shortest_work_s max_miss_fraction "
    "radio_use_count radio_price radio_stretch max_weight_bytes eviction_discount load_gain_per_s",
)


@pass_by_reference
class Tables(NamedTuple):
    """What depends only on the groups, the hardware and the network. Times are cumulative, as in `packed`."""

    packed: PackedProblem  # path searches overwrite its `bits` and `segment_cost`
    labels: PathLabels
    bits: Floats  # by model and cut
    delay_s: Floats  # by host
    work_per_s: Floats  # by host; 0 for a node that does not compute
    work_per_cycle: Floats  # by host
    time_s: Floats  # by model, cut and host
    load_s: Floats  # by model, cut and host
    link_s_per_bit: Floats  # by sender and receiver
    result_s_per_bit: Floats  # by destination and host
    whole_s: Floats  # by group and host: the idle latency with all layers there, or infinity if they cannot fit
    optimal_paths: Ints  # by group and layer: the shortest path on an idle swarm
    multipliers: Floats  # scratch space, by resource and host
    groups: Records
    hosts: Records


@pass_by_reference
class Workspace(NamedTuple):
    context: Records  # a single CONTEXT record
    totals: Records  # two TOTALS records: without and with the plan that is being chosen
    use_counts: Floats  # by node: the decayed number of placements since its processor was last idle
    node_backlog_s: Floats  # by resource (radio, processor) and node
    request_ids: Ints  # by offer
    group_indices: Ints  # by offer
    task_sizes: Floats  # by offer: the input bits, cycles and result bits of a task with drawn sizes
    offers: Records
    seeds: Ints  # by offer and layer: an initial placement, if `has_seeds`
    plans: Records  # the last one is scratch space
    paths: Ints  # by plan and layer
    submissions: Records  # for the first plans; all others share the last one
    steps: Records  # by submission and step
    tags: Ints  # scratch space for `run_forecast`
