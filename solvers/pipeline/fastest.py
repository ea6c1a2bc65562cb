"""The pipelines with the least latency, for a demand that does not need the maximum flow."""

import numpy as np

from uavsim.problems import Bools
from uavsim.problems.deployment import DeploymentProblem, LayerRange


def build_fastest_pipelines(problem: DeploymentProblem) -> list[LayerRange | None]:
    """Repeatedly give the hosts that are still idle the fastest pipeline that they can form."""
    ranges: dict[int, LayerRange] = {}
    is_idle = np.ones(problem.host_count, np.bool_)
    while pipeline := _find_fastest_pipeline(problem, is_idle):
        ranges |= pipeline
        is_idle[list(pipeline)] = False
    return list(map(ranges.get, range(problem.host_count)))


def _find_fastest_pipeline(problem: DeploymentProblem, is_idle: Bools) -> dict[int, LayerRange]:
    """Find a shortest path over cuts and hosts that visits no host twice. Each state keeps only its best prefix."""
    hosts, layer_count = np.flatnonzero(is_idle), problem.layer_count
    if not len(hosts):
        return {}
    with np.errstate(divide="ignore"):
        link_s, source_s = 1 / problem.link_per_s[np.ix_(hosts, hosts)], 1 / problem.source_per_s[hosts]
        sink_s = 1 / problem.sink_per_s[hosts]
    prefix_s = np.full((len(hosts), layer_count + 1), np.inf)  # by the last host and its end
    firsts, senders = np.zeros((2, *prefix_s.shape), np.int64)  # by host and end, and by host and first layer
    is_visited = np.zeros((layer_count, len(hosts), len(hosts)), np.bool_)  # by first layer, host, and earlier host
    indices, arrival_s = np.arange(len(hosts)), source_s
    for cut in range(layer_count):
        if cut:
            is_excluded = is_visited[firsts[:, cut], indices]
            totals_s = np.where(is_excluded, np.inf, prefix_s[:, cut, None] + problem.tensor_sizes[cut] * link_s)
            senders[:, cut], arrival_s = totals_s.argmin(axis=0), totals_s.min(axis=0)
            is_visited[cut] = is_excluded[senders[:, cut]]
        is_visited[cut, indices, indices] = True
        end_s = arrival_s[:, None] + problem.latency_s[hosts, cut, : layer_count - cut]
        ends = slice(cut + 1, cut + 1 + end_s.shape[1])
        is_faster = end_s < prefix_s[:, ends]
        prefix_s[:, ends][is_faster], firsts[:, ends][is_faster] = end_s[is_faster], cut
    total_s = prefix_s[:, -1] + sink_s
    pipeline, index, end = {}, total_s.argmin(), layer_count
    while end and total_s.min() < np.inf:
        first = firsts.item(index, end)
        pipeline[hosts.item(index)] = LayerRange(first, end - first)
        index, end = senders[index, first], first
    return pipeline
