"""The arrays of the compiled search. Index `host_count` is the source as a sender, and the sink as a receiver."""

from typing import NamedTuple

import numpy as np

from uavsim.jit import compiled, pass_by_reference
from uavsim.problems import Floats, Ints
from uavsim.problems.deployment import DeploymentProblem, LayerRange

# The rows of a layout, which has a column per host. An idle host has FIRST = END. Moves that shift cuts affect only
# the hosts with one PIPELINE label, so that parallel pipelines have independent cuts.
FIRST, END, PIPELINE = range(3)


@pass_by_reference
class SearchState(NamedTuple):
    """A problem, and the scratch arrays of its evaluation."""

    host_count: int
    layer_count: int
    throughput_per_s: Floats
    link_per_s: Floats  # includes the source and the sink
    tensor_sizes: Floats
    airtime_s: Floats
    list_heads: Ints  # by FIRST or END and cut, the head of a linked list of the hosts with that boundary, or −1
    list_successors: Ints  # by FIRST or END and host
    limits_per_s: Floats  # by pass and host, the inflow that a pass of `_send_flow` may reach
    inflow_per_s: Floats
    sent_per_s: Floats  # by receiver, from the current sender
    medium_loads: Floats
    coverage_steps: Floats  # by added layer count (0 or 1) and layer, the differences of the hosts' total throughput
    work_count: Ints  # one element: the inner-loop iterations so far


def create_search_state(problem: DeploymentProblem) -> SearchState:
    node_count, cut_count = problem.host_count + 1, problem.layer_count + 1
    link_per_s = np.pad(problem.link_per_s, (0, 1))
    link_per_s[-1, :-1] = problem.source_per_s * problem.tensor_sizes[0]
    link_per_s[:-1, -1] = problem.sink_per_s * problem.tensor_sizes[-1]
    return SearchState(
        problem.host_count,
        problem.layer_count,
        problem.throughput_per_s.copy(),
        link_per_s,
        problem.tensor_sizes.copy(),
        problem.airtime_s.copy(),
        list_heads=np.zeros((2, cut_count), np.int64),
        list_successors=np.zeros((2, node_count), np.int64),
        limits_per_s=np.zeros((2, node_count)),
        inflow_per_s=np.zeros(node_count),
        sent_per_s=np.zeros(node_count),
        medium_loads=np.zeros(problem.medium_count),
        coverage_steps=np.zeros((2, cut_count)),
        work_count=np.zeros(1, np.int64),
    )


def decode_layout(problem: DeploymentProblem, layout: Ints) -> list[LayerRange | None]:
    """Return the ranges of `layout`, with None for a host that is idle or cannot hold its range."""
    ranges = [LayerRange(first, end - first) for first, end, _ in layout.T.tolist()]
    return [layers if problem.get_throughput_per_s(host, *layers) else None for host, layers in enumerate(ranges)]


@compiled.inline
def get_throughput_per_s(throughput_per_s: Floats, host: int, first: int, end: int) -> float:
    """Return the throughput of `host` on a non-empty range, which may exceed its memory."""
    return throughput_per_s[host, first, end - first - 1] if end - first <= throughput_per_s.shape[2] else 0.0
