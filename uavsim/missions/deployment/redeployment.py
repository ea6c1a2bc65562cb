"""The cost of changing ranges, and whether a change is worth it."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
lazy from scipy.optimize import linear_sum_assignment

from uavsim.arrays import Floats, Ints
from uavsim.missions.deployment.flows import FlowPlan
from uavsim.missions.deployment.workload import Workload
from uavsim.problems.deployment import LayerRange

_MIN_THROUGHPUT_GAIN, _MIN_LATENCY_GAIN = 0.05, 0.2  # smaller relative gains could alternate with the links' noise

type HostRanges = Sequence[LayerRange | None]


def compute_load_s(workload: Workload, host: int, old_range: LayerRange | None, new_range: LayerRange | None) -> float:
    """Return the time that `host` needs to load the layers of `new_range` that are not in `old_range`."""
    load_s = workload.load_s[host].copy()
    if old_range:
        load_s[old_range.first_layer : old_range.stop_layer] = 0
    return float(load_s[new_range.first_layer : new_range.stop_layer].sum()) if new_range else 0.0


def compute_host_loads_s(workload: Workload, old_ranges: HostRanges, new_ranges: HostRanges) -> Floats:
    """Return `compute_load_s` by host."""
    pairs = enumerate(zip(old_ranges, new_ranges, strict=True))
    return np.array([compute_load_s(workload, host, *ranges) for host, ranges in pairs])


def match_equal_hosts(workload: Workload, hosts: Ints, old_ranges: HostRanges, new_ranges: HostRanges) -> HostRanges:
    """Permute `new_ranges` among the `hosts` with equal throughputs, for the least load time and the fewest changes."""
    groups, ranges = defaultdict(list), list(new_ranges)
    for host in hosts.tolist():
        groups[workload.throughput_per_s[host].tobytes()].append(host)
    for group in groups.values():
        costs = [
            [
                compute_load_s(workload, host, old_ranges[host], new_ranges[other])
                + 1e-6 * (old_ranges[host] != new_ranges[other])
                + 1e-9 * (host != other)
                for other in group
            ]
            for host in group
        ]
        for row, column in zip(*linear_sum_assignment(costs), strict=True):
            ranges[group[row]] = new_ranges[group[column]]
    return ranges


def estimate_gain(kept: FlowPlan, new: FlowPlan, horizon_s: float) -> tuple[float, float]:
    """Return the work that a change from `kept` to `new` gains over `horizon_s`, or else the latency that it saves.

    The change is worthwhile if the result is above (0, 0). While hosts load, the work that they served is interrupted.
    """
    old_ranges, new_ranges = kept.graph.ranges, new.graph.ranges
    if not new.nominal_per_s:
        return 0.0, 0.0
    loads_s = compute_host_loads_s(new.graph.workload, old_ranges, new_ranges)
    if not kept.nominal_per_s:
        return new.nominal_per_s * horizon_s**2 / (horizon_s + loads_s.max()), 0.0
    interrupted_per_s = sum(
        flow_per_s
        for flows in kept.nominal_flows
        for path, flow_per_s in flows.items()
        if any(old_ranges[stage.host] != new_ranges[stage.host] for stage in path.stages)
    )
    load_s, gain_per_s = loads_s.max(), new.nominal_per_s - kept.nominal_per_s
    if gain_per_s > _MIN_THROUGHPUT_GAIN * interrupted_per_s + 1e-4 * kept.nominal_per_s:
        return gain_per_s * (horizon_s - load_s) - interrupted_per_s * load_s, 0.0
    if gain_per_s < -1e-4 * kept.nominal_per_s:
        return 0.0, 0.0
    if not interrupted_per_s and new.throughput_per_s > (1 + _MIN_THROUGHPUT_GAIN) * kept.throughput_per_s:
        return 0.0, horizon_s  # capacity in reserve, at no cost
    saved_s = kept.latency_s - new.latency_s
    if saved_s < _MIN_LATENCY_GAIN * kept.latency_s:
        return 0.0, 0.0
    return 0.0, saved_s * kept.nominal_per_s * (horizon_s - load_s) - interrupted_per_s * load_s**2 / 2
