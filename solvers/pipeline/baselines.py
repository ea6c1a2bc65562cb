"""The placement rules of deployed systems. Each tries its settings, and returns the deployment with the most flow."""

from collections.abc import Iterable

import numpy as np

from uavsim.problems import Floats, Ints
from uavsim.problems.deployment import DeploymentProblem, LayerRange, deploys

from .selection import order_by_links, select_best_ranges

_MEMORY_FRACTIONS = (1, 0.85, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2)
_MAX_REBALANCING_ROUNDS = 10
_MAX_REPLICA_COUNT = 16


@deploys
def split_by_memory(problem: DeploymentProblem) -> list[LayerRange | None]:
    """Pipelines in which each host's layer count is proportional to its memory, as in exo.

    It takes the best of two host orders and up to 16 replicas.
    """
    return select_best_ranges(problem, list_memory_splits(problem)).list_used_ranges()


def list_memory_splits(problem: DeploymentProblem) -> list[list[LayerRange | None]]:
    """Return the candidates of `split_by_memory`."""
    max_counts = problem.compute_max_layer_counts()
    memories = max_counts.max(axis=1)
    by_memory = np.argsort(-memories, kind="stable")
    by_links = order_by_links(problem.link_per_s, int(by_memory[0]))
    candidates = []
    for count in range(1, min(max(int(memories.sum()) // problem.layer_count, 1), _MAX_REPLICA_COUNT) + 1):
        candidates.append(_split_layers(max_counts, (by_memory[index::count] for index in range(count))))
        candidates.append(_split_layers(max_counts, np.array_split(by_links, count)))
    return candidates


def _split_layers(max_counts: Ints, pipelines: Iterable[Ints]) -> list[LayerRange | None]:
    host_count, layer_count = max_counts.shape
    ranges: list[LayerRange | None] = [None] * host_count
    for hosts in pipelines:
        memories, first = max_counts[hosts].max(axis=1), 0
        for index, host in enumerate(hosts):
            share = round((layer_count - first) * memories[index] / max(memories[index:].sum(), 1))
            if first < layer_count and (count := int(min(share, max_counts[host, first]))):
                ranges[host] = LayerRange(first, count)
                first += count
    return ranges


@deploys
def cover_weakest_windows(problem: DeploymentProblem) -> list[LayerRange | None]:
    """Petals' rule: each host takes the window of layers whose throughputs are lowest.

    Windows may overlap, so they are also trimmed to ranges that meet. It takes the best of eight window sizes.
    """
    max_counts = problem.compute_max_layer_counts()
    typical_counts = np.median(max_counts[:, : max(problem.layer_count - max_counts.max() + 1, 1)], axis=1)
    settings = np.unique(np.ceil(np.outer(_MEMORY_FRACTIONS, typical_counts)).astype(np.int64), axis=0)
    candidates = []
    for windows in (_choose_windows(problem, counts) for counts in settings):
        candidates += [list(map(windows.get, range(problem.host_count))), _trim_windows(problem, windows)]
    return select_best_ranges(problem, candidates).list_used_ranges()


def _choose_windows(problem: DeploymentProblem, layer_counts: Ints) -> dict[int, LayerRange]:
    """Let the hosts join in order, and then choose again until none moves. Windows may overlap."""
    windows: dict[int, LayerRange] = {}
    contributions = np.zeros((problem.host_count, problem.layer_count))
    for _ in range(_MAX_REBALANCING_ROUNDS):
        previous_windows = dict(windows)
        for host, count in enumerate(layer_counts.tolist()):
            if count and len(firsts := np.flatnonzero(problem.throughput_per_s[host, :, count - 1])):
                contributions[host] *= -1e-3  # as in Petals, a host prefers its current window in a near tie
                totals = np.sort(contributions.sum(axis=0)[firsts[:, None] + np.arange(count)])
                first = int(firsts[np.lexsort(totals.T[::-1])[0]])
                windows[host], contributions[host] = LayerRange(first, count), 0
                contributions[host, first : first + count] = problem.get_throughput_per_s(host, first, count)
        if windows == previous_windows:
            break
    return windows


def _trim_windows(problem: DeploymentProblem, windows: dict[int, LayerRange]) -> list[LayerRange | None]:
    """Cut overlapping `windows` to ranges that meet, because a Petals client can use any part of a window.

    The widest chain is extracted while one exists. Each remaining host then joins the weakest stage in its window.
    """
    ranges: dict[int, LayerRange] = {}
    while chain := _find_widest_chain(problem, {host: windows[host] for host in windows.keys() - ranges.keys()}):
        ranges |= chain
    stages_per_s: dict[LayerRange, float] = dict.fromkeys(ranges.values(), 0.0)
    for host, window in sorted(windows.items(), key=lambda item: item[0] not in ranges):
        stages = [
            stage
            for stage in stages_per_s
            if window.first_layer <= stage.first_layer < stage.stop_layer <= window.stop_layer
            and problem.get_throughput_per_s(host, *stage)
        ]
        if stages:
            stage = ranges.setdefault(host, min(stages, key=stages_per_s.__getitem__))
            stages_per_s[stage] += problem.get_throughput_per_s(host, *stage)
    return [ranges.get(host) for host in range(problem.host_count)]


def _find_widest_chain(problem: DeploymentProblem, windows: dict[int, LayerRange]) -> dict[int, LayerRange]:
    """Return the chain of parts of `windows`, in their order, with the widest bottleneck, or an empty one."""
    widths: Floats = np.zeros((problem.host_count, problem.layer_count + 1))  # by the last host and its end
    predecessors = {}
    for host in sorted(windows, key=lambda host: (windows[host], host)):
        window_end = windows[host].stop_layer
        for first in range(windows[host].first_layer, window_end):
            inflows = np.minimum(widths[:, first], problem.link_per_s[:, host] / problem.tensor_sizes[first])
            inflow = inflows.max() if first else problem.source_per_s[host]
            new_widths = np.minimum(inflow, problem.throughput_per_s[host, first, : window_end - first])
            for index in np.flatnonzero(new_widths > widths[host, first + 1 : window_end + 1]).tolist():
                widths[host, first + 1 + index] = new_widths[index]
                predecessors[host, first + 1 + index] = int(inflows.argmax()), first
    outflows = np.minimum(widths[:, -1], problem.sink_per_s)
    chain, host, end = {}, int(outflows.argmax()), problem.layer_count
    while end and outflows.any():
        sender, first = predecessors[host, end]
        chain[host] = LayerRange(first, end - first)
        host, end = sender, first
    return chain
