"""The evaluator of a deployment: its maximum flow, and the flow on each link."""

import operator
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
lazy import networkx as nx
lazy from scipy.optimize import linprog
lazy from scipy.sparse import coo_array, vstack

from uavsim.arrays import Floats
from uavsim.errors import SolverError
from uavsim.problems.deployment.problem import TERMINAL, DeploymentProblem, LayerRange, Ranges
from uavsim.problems.solving import InfeasibleError

_FLOW_TOLERANCE = 1e-9  # relative to the throughput. A smaller flow is rounding error


class DeploymentEvaluation(NamedTuple):
    """Validated ranges, and a maximum flow through them."""

    ranges: list[LayerRange | None]
    throughput_per_s: float
    flows_per_s: dict[tuple[int, int], float]  # the positive flows, by sender and receiver, which may be TERMINAL

    def list_used_ranges(self) -> list[LayerRange | None]:
        """Return `ranges`, with None for each host that has no flow."""
        senders = {sender for sender, _ in self.flows_per_s}
        return [layer_range if host in senders else None for host, layer_range in enumerate(self.ranges)]


class _Link(NamedTuple):
    sender: int
    receiver: int
    cut: int
    capacity_per_s: float


def evaluate_deployment(problem: DeploymentProblem, ranges: Ranges) -> DeploymentEvaluation:
    """Return the throughput and flows of `ranges`, or raise InfeasibleError that names an invalid range."""
    valid_ranges = _validate_ranges(problem, ranges)
    active_ranges = {host: layer_range for host, layer_range in enumerate(valid_ranges) if layer_range}
    capacities = {host: problem.get_throughput_per_s(host, *layers) for host, layers in active_ranges.items()}
    links = _list_links(problem, active_ranges)
    flows = _compute_maximum_flow(capacities, links)
    if problem.medium_count and flows.any():
        airtime_s = np.array([problem.airtime_s[link[:2]] * problem.tensor_sizes[link.cut] for link in links])
        if (peak_load := (flows @ airtime_s).max()) > 1:
            flows = _compute_airtime_limited_flow(capacities, links, airtime_s, flows.max() / peak_load)
    flows_per_s = {(link.sender, link.receiver): flow for link, flow in zip(links, flows.tolist(), strict=True)}
    throughput_per_s = float(sum(flow for (sender, _), flow in flows_per_s.items() if sender == TERMINAL))
    positive_flows = {pair: flow for pair, flow in flows_per_s.items() if flow > _FLOW_TOLERANCE * throughput_per_s}
    return DeploymentEvaluation(valid_ranges, throughput_per_s, positive_flows)


def _validate_ranges(problem: DeploymentProblem, ranges: Any) -> list[LayerRange | None]:
    try:
        valid_ranges = [None if entry is None else LayerRange(*map(operator.index, entry)) for entry in ranges]
    except TypeError:
        reason = "expected a list with two integers [first_layer, layer_count], or None, for each host"
        raise InfeasibleError(f"{reason}, not {ranges!r:.60}") from None
    if len(valid_ranges) != problem.host_count:
        raise InfeasibleError(f"expected {problem.host_count} ranges, one for each host, not {len(valid_ranges)}")
    for host, layers in enumerate(valid_ranges):
        if layers and not problem.get_throughput_per_s(host, *layers):
            raise InfeasibleError(f"host {host} cannot hold {layers.layer_count} layers from layer {layers[0]}")
    return valid_ranges


def _list_links(problem: DeploymentProblem, ranges: dict[int, LayerRange]) -> list[_Link]:
    hosts_by_first_layer = defaultdict(list)
    for host, layer_range in ranges.items():
        hosts_by_first_layer[layer_range.first_layer].append(host)
    links = [_Link(TERMINAL, host, 0, problem.source_per_s.item(host)) for host in hosts_by_first_layer[0]]
    for host, layer_range in ranges.items():
        if (cut := layer_range.stop_layer) == problem.layer_count:
            links.append(_Link(host, TERMINAL, cut, problem.sink_per_s.item(host)))
        capacities = problem.link_per_s[host] / problem.tensor_sizes[cut]
        links += [_Link(host, receiver, cut, capacities.item(receiver)) for receiver in hosts_by_first_layer[cut]]
    return [link for link in links if link.capacity_per_s > 0]


def _compute_maximum_flow(capacities: dict[int, float], links: list[_Link]) -> Floats:
    """Return the flow on each of `links`. A host is an edge from node 2 × host to the next node."""
    graph: nx.DiGraph[int] = nx.DiGraph()
    source, sink = 2 * TERMINAL + 1, 2 * TERMINAL
    graph.add_nodes_from([source, sink])
    graph.add_weighted_edges_from(((2 * host, 2 * host + 1, value) for host, value in capacities.items()), "capacity")
    edges = [(2 * link.sender + 1, 2 * link.receiver, link.capacity_per_s) for link in links]
    graph.add_weighted_edges_from(edges, "capacity")
    _, flows = nx.maximum_flow(graph, source, sink, flow_func=nx.flow.shortest_augmenting_path)
    return np.array([flows[tail][head] for tail, head, _ in edges], np.float64)


def _compute_airtime_limited_flow(
    capacities: dict[int, float], links: list[_Link], airtime_s: Floats, unit_per_s: float
) -> Floats:
    """Solve the maximum flow as a linear program, in which no medium is busy for more than a second per second."""
    senders, receivers, _, link_capacities = map(np.array, zip(*links, strict=True))
    hosts = np.array(list(capacities))[:, None]
    outflow, inflow = coo_array(hosts == senders, dtype=np.float64), coo_array(hosts == receivers, dtype=np.float64)
    result = linprog(
        np.where(senders == TERMINAL, -1.0, 0.0),
        A_ub=vstack([outflow, coo_array(airtime_s.T * unit_per_s)]),
        b_ub=np.concatenate([np.array(list(capacities.values())) / unit_per_s, np.ones(airtime_s.shape[1])]),
        A_eq=outflow - inflow,
        b_eq=np.zeros(len(hosts)),
        bounds=[(0, capacity / unit_per_s) for capacity in link_capacities],
    )
    if result.x is None:
        raise SolverError(f"HiGHS failed on the flow under shared airtime: {result.message}")
    return np.asarray(result.x * unit_per_s, np.float64)
