"""The search's objective: how far a layout is from carrying a target flow.

One pass over the cuts routes the target flow greedily. Flow that no host accepts takes a bypass, which costs one per
layer, and a penalty to leave. A shortfall of 0 thus proves the target, and unlike the maximum flow, the shortfall
changes with every bottleneck and not only with the worst.
"""

from uavsim.jit import compiled
from uavsim.problems import Ints

from .state import END, FIRST, SearchState, get_throughput_per_s

_FORWARDABLE, _CAPACITY = range(2)  # the rows of `limits_per_s`
_ROUNDING_TOLERANCE = 1e-12


@compiled.inline
def _index_hosts(state: SearchState, layout: Ints, target_per_s: float) -> None:
    """Build the lists of hosts by cut, and reset the flows."""
    heads, successors, terminal = state.list_heads, state.list_successors, state.host_count
    for cut in range(state.layer_count + 1):
        heads[FIRST, cut] = heads[END, cut] = -1
    heads[FIRST, state.layer_count] = heads[END, 0] = terminal
    successors[FIRST, terminal] = successors[END, terminal] = -1
    state.limits_per_s[_FORWARDABLE, terminal] = state.limits_per_s[_CAPACITY, terminal] = target_per_s
    state.inflow_per_s[terminal] = target_per_s
    for host in range(state.host_count):
        first, end = layout[FIRST, host], layout[END, host]
        if first < end:
            successors[FIRST, host], successors[END, host] = heads[FIRST, first], heads[END, end]
            heads[FIRST, first] = heads[END, end] = host
            state.limits_per_s[_CAPACITY, host] = get_throughput_per_s(state.throughput_per_s, host, first, end)
            state.inflow_per_s[host] = 0.0
    for medium in range(len(state.medium_loads)):
        state.medium_loads[medium] = 0.0


@compiled.inline
def _limit_to_forwardable_flow(state: SearchState) -> None:
    """Compute, from the sink backwards, the flow that each host could forward if no other host competed."""
    heads, successors, limits_per_s = state.list_heads, state.list_successors, state.limits_per_s
    link_count = 0
    for cut in range(state.layer_count, 0, -1):
        sender = heads[END, cut]
        while sender >= 0:
            total_per_s, receiver = 0.0, heads[FIRST, cut]
            while receiver >= 0:
                link_per_s = state.link_per_s[sender, receiver] / state.tensor_sizes[cut]
                total_per_s += min(link_per_s, limits_per_s[_FORWARDABLE, receiver])
                link_count += 1
                receiver = successors[FIRST, receiver]
            limits_per_s[_FORWARDABLE, sender] = min(limits_per_s[_CAPACITY, sender], total_per_s)
            sender = successors[END, sender]
    state.work_count[0] += 4 * state.host_count + state.layer_count + link_count * (4 + len(state.medium_loads) // 4)


@compiled.inline
def _send_flow(state: SearchState, sender: int, cut: int) -> float:
    """Divide the inflow of `sender` among the receivers at `cut` in proportion to their room. Return the remainder."""
    successors, inflow_per_s, sent_per_s = state.list_successors, state.inflow_per_s, state.sent_per_s
    remainder_per_s: float = inflow_per_s[sender]
    size = state.tensor_sizes[cut]
    inflow_per_s[sender] = 0.0
    for limit_row in range(2):
        total_per_s = fraction = 0.0
        for is_sending in range(2):  # the first iteration sums the room
            receiver = state.list_heads[FIRST, cut]
            while receiver >= 0:
                if limit_row == _FORWARDABLE:
                    sent_per_s[receiver] = 0.0
                link_room_per_s = state.link_per_s[sender, receiver] / size - sent_per_s[receiver]
                room_per_s = min(link_room_per_s, state.limits_per_s[limit_row, receiver] - inflow_per_s[receiver])
                if room_per_s > 0 and is_sending:
                    flow_per_s = sent_per_s[receiver] = fraction * room_per_s
                    inflow_per_s[receiver] += flow_per_s
                    for medium in range(len(state.medium_loads)):
                        state.medium_loads[medium] += flow_per_s * size * state.airtime_s[sender, receiver, medium]
                elif room_per_s > 0:
                    total_per_s += room_per_s
                receiver = successors[FIRST, receiver]
            fraction = remainder_per_s / total_per_s if total_per_s > remainder_per_s else 1.0
        remainder_per_s -= total_per_s
        if remainder_per_s <= 0:
            return 0.0
    return remainder_per_s


@compiled.outline
def compute_shortfall(
    state: SearchState, layout: Ints, target_per_s: float, penalties: tuple[float, float], cutoff: float
) -> float:
    """Return the layers that a request of the target flow bypasses on average, or any value above `cutoff`.

    `penalties` are the layers charged for leaving the bypass: to each request, and once for each host that it enters.
    A request that exceeds a medium's airtime bypasses all layers.
    """
    _index_hosts(state, layout, target_per_s)
    _limit_to_forwardable_flow(state)
    bypass_per_s = cost = 0.0
    for cut in range(state.layer_count + 1):
        sender = state.list_heads[END, cut]
        while sender >= 0:
            bypass_per_s += _send_flow(state, sender, cut)
            sender = state.list_successors[END, sender]
        if bypass_per_s > _ROUNDING_TOLERANCE * target_per_s:
            receiver = state.list_heads[FIRST, cut]
            while receiver >= 0:
                flow_per_s = min(bypass_per_s, state.limits_per_s[_CAPACITY, receiver] - state.inflow_per_s[receiver])
                state.inflow_per_s[receiver] += flow_per_s
                bypass_per_s -= flow_per_s
                cost += penalties[0] * flow_per_s + penalties[1] * target_per_s * (flow_per_s > 0)
                receiver = state.list_successors[FIRST, receiver]
            cost += bypass_per_s
            if cost > cutoff * target_per_s:
                return cost / target_per_s
    peak_load = 1.0
    for medium in range(len(state.medium_loads)):
        peak_load = max(peak_load, state.medium_loads[medium])
    return cost / target_per_s + state.layer_count * (1 - 1 / peak_load)
