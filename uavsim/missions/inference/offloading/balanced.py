"""`control.offloading = "balanced"`: each source's host and fraction, from the backlogs, routes and mean task sizes.

Every processor and radio is a queue. A request waits there for what remains of the current backlog, plus the
Pollaczek-Khinchine mean wait under the load of all sources' settings. A hop also counts the wait that it causes for
others, without which the sources congest the relays.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from uavsim.arrays import Floats, Ints
from uavsim.engine.kernel.state import NONE, Record, Records, define_record
from uavsim.jit import compiled
from uavsim.missions.inference.dispatcher import RequestDispatcher
from uavsim.problems import Workload
from uavsim.problems.medium import CSMA, IDEAL, SHARED

# A source is synchronous if its requests arrive at fixed times. `host` and `fraction` are its latest setting.
_SOURCE = define_record(
    "node destination is_divisible is_synchronous host", "rate_per_s input_bits result_bits fraction"
)
_PROCESSOR, _RADIO = range(2)
_UTILISATION, _RESIDUAL_S = range(2)  # the latter is the mean remaining service time that an arrival finds
_REMOVE_LOAD, _ESTIMATE, _ADD_LOAD = -1, 0, 1
_MAX_UTILISATION = 0.95  # keeps the mean wait at an overloaded queue finite
_MIN_TRIAL_FRACTION = 0.25  # hosts are compared at the source's latest fraction, and at least at this
_BISECTION_STEP_COUNT = 4


class QueueModel(NamedTuple):
    sources: Records  # from `build_source_table`
    nodes: Records  # the kernel's
    compute_s: Floats  # as in Workload
    next_hop: NDArray[np.int32]  # by target and node, like `s_per_bit`
    s_per_bit: Floats
    rate_bps: Floats
    backlog_s: Floats  # by resource (processor, radio) and node
    load: Floats  # scratch space, by quantity (utilisation, residual time), resource and node
    medium: int
    interval_s: float


def build_source_table(dispatcher: RequestDispatcher, source_nodes: Ints, workload: Workload) -> Records:
    sources = np.zeros(len(source_nodes), _SOURCE)
    for name in ("destination", "is_divisible", "rate_per_s", "input_bits", "result_bits"):
        sources[name] = getattr(workload, name)
    sources["node"], sources["is_synchronous"], sources["host"] = source_nodes, True, NONE
    for stream in dispatcher.streams:
        if stream.config.arrivals == "poisson" or stream.config.jitter_s:
            sources["is_synchronous"] &= stream.source != "hot_cells" and source_nodes != stream.source
    return sources


@compiled.inline
def _visit_queue(model: QueueModel, source: Record, resource: int, node: int, service_s: float, mode: int) -> float:
    """Add or remove the load of `source` at one queue, or under _ESTIMATE return the mean wait of its requests."""
    load, backlog_s, interval_s = model.load, model.backlog_s[resource, node], model.interval_s
    utilisation = source.rate_per_s * service_s
    residual_s = utilisation * (interval_s if source.is_synchronous else service_s) / 2
    if mode != _ESTIMATE:
        load[_UTILISATION, resource, node] += mode * utilisation
        load[_RESIDUAL_S, resource, node] += mode * residual_s
        return 0.0
    if source.is_synchronous:
        return float(backlog_s + load[_RESIDUAL_S, resource, node])
    residual_s += load[_RESIDUAL_S, resource, node]
    if resource == _RADIO:
        residual_s += service_s * load[_UTILISATION, resource, node]
    wait_s = residual_s / (1 - min(load[_UTILISATION, resource, node] + utilisation, _MAX_UTILISATION))
    return float(wait_s + (backlog_s - interval_s / 2 if backlog_s > interval_s else backlog_s**2 / (2 * interval_s)))


@compiled.inline
def _visit_route(model: QueueModel, source: Record, node: int, target: int, bits: float, mode: int) -> float:
    """Visit the radios from `node` to `target`, which must have a route. Return the time to send `bits`."""
    time_s = bits * model.s_per_bit[target, node]
    loads_listeners = mode != _ESTIMATE and (model.medium == CSMA or model.medium == SHARED)
    while node != target and model.medium != IDEAL:
        receiver = int(model.next_hop[target, node])
        hop_s = bits * (model.s_per_bit[target, node] - model.s_per_bit[target, receiver])
        sender_wait_s = _visit_queue(model, source, _RADIO, node, hop_s, mode)
        time_s += max(sender_wait_s, _visit_queue(model, source, _RADIO, receiver, hop_s, mode))
        for listener in range(len(model.nodes) if loads_listeners else 0):
            if listener != receiver and model.rate_bps[node, listener] > 0:
                _visit_queue(model, source, _RADIO, listener, hop_s, mode)
        node = receiver
    return float(time_s)


@compiled.inline
def _compute_idle_s(model: QueueModel, index: int, host: int) -> float:
    """Return the latency of a whole request of source `index` on `host` without waits, or infinity without a route."""
    source = model.sources[index]
    upload_s = max(source.input_bits, 1.0) * model.s_per_bit[host, source.node]
    result_s = max(source.result_bits, 1.0) * model.s_per_bit[source.destination, host]
    return float(upload_s + model.compute_s[index, host] / model.nodes[host].speed_factor + result_s)


@compiled.inline
def _visit_part(model: QueueModel, index: int, host: int, share: float, mode: int) -> float:
    """Visit the queues of `share` of a mean request of source `index` on `host`. Return its latency."""
    if _compute_idle_s(model, index, host) == math.inf:
        return math.inf
    source, node = model.sources[index], model.nodes[host]
    time_s = share * model.compute_s[index, host] / node.speed_factor
    time_s += _visit_queue(model, source, _PROCESSOR, host, time_s / node.core_count, mode)
    time_s += _visit_route(model, source, source.node, host, share * source.input_bits, mode)
    return float(time_s + _visit_route(model, source, host, source.destination, share * source.result_bits, mode))


@compiled.inline
def _update_load(model: QueueModel, index: int, mode: int) -> None:
    source = model.sources[index]
    fraction = source.fraction if model.compute_s[index, source.node] < math.inf else 1.0
    for host, share in ((source.host, fraction), (source.node, 1 - fraction)):
        if source.host != NONE:
            _visit_part(model, index, host, share, mode)


@compiled.inline
def _select_host(model: QueueModel, index: int, share: float, includes_source: bool) -> int:
    """Return the host with the least latency for `share` of a request of source `index`, or NONE."""
    best_host, best_s = NONE, math.inf
    for host in range(len(model.nodes)):
        is_candidate = model.compute_s[index, host] < math.inf and (
            includes_source or host != model.sources[index].node
        )
        if is_candidate and share * _compute_idle_s(model, index, host) < best_s:
            time_s = _visit_part(model, index, host, share, _ESTIMATE)
            if time_s < best_s:
                best_host, best_s = host, time_s
    return best_host


@compiled.inline
def _equalise_parts(model: QueueModel, index: int, host: int) -> float:
    """Return the fraction with which the parts on the source and on `host` take equally long."""
    low, high, low_gap_s, high_gap_s = 0.0, 1.0, 0.0, 0.0
    for step in range(-2, _BISECTION_STEP_COUNT):  # the first two evaluate the ends
        fraction = (low + high) / 2 if step >= 0 else step + 2.0
        gap_s = _visit_part(model, index, host, fraction, _ESTIMATE)
        gap_s -= _visit_part(model, index, model.sources[index].node, 1 - fraction, _ESTIMATE)
        if gap_s < 0:
            low, low_gap_s = fraction, gap_s
        else:
            high, high_gap_s = fraction, gap_s
        if low == high:
            return low
    return low + (high - low) * low_gap_s / (low_gap_s - high_gap_s)


@compiled.inline
def _select_target(model: QueueModel, index: int) -> None:
    source = model.sources[index]
    is_divided = source.is_divisible != 0 and _compute_idle_s(model, index, source.node) < math.inf
    host = _select_host(model, index, max(source.fraction, _MIN_TRIAL_FRACTION) if is_divided else 1.0, not is_divided)
    source.fraction = 0.0
    if host != NONE and host != source.node:
        source.fraction = _equalise_parts(model, index, host) if is_divided else 1.0
    source.host = source.node if not source.fraction and model.compute_s[index, source.node] < math.inf else host


@compiled.entry_point
def select_balanced_targets(model: QueueModel, hosts: Ints, fractions: Floats) -> None:
    """Set each entry of `hosts` that is NONE, and its fraction: the best response to the others' latest settings."""
    model.load.fill(0.0)
    for index, source in enumerate(model.sources):
        if hosts[index] != NONE:
            source.host, source.fraction = hosts[index], fractions[index]
        _update_load(model, index, _ADD_LOAD)
    for index, source in enumerate(model.sources):
        if hosts[index] == NONE:
            _update_load(model, index, _REMOVE_LOAD)
            _select_target(model, index)
            _update_load(model, index, _ADD_LOAD)
            hosts[index], fractions[index] = source.host, source.fraction
