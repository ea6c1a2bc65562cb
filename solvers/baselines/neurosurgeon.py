"""Neurosurgeon (Kang et al., ASPLOS 2017): one cut between the source and a server."""

from collections.abc import Iterator

import numpy as np

from uavsim.problems import Assignment, PlacementProblem, Request, Room, in_order

from ..common.failed_requests import FailedRequests
from ..common.transfers import compute_transfer_cost


@in_order
def place_at_best_cut(problem: PlacementProblem) -> Assignment:
    """Neurosurgeon: run the first layers on the source and the rest on the strongest other host, at the best cut.

    The server is the fastest other reachable host for the model, and then the nearest (Kang et al., ASPLOS 2017).
    """
    room, failed_requests = Room(problem), FailedRequests()
    assignment: list[list[int] | None] = []
    for request in problem.requests:
        paths = () if (has_failed := request in failed_requests) else _rank_paths(problem, request)
        assignment.append(next((path for path in paths if room.take(request, path)), None))
        if assignment[-1] is None and not has_failed:
            failed_requests.add(request)
    return assignment


def _rank_paths(problem: PlacementProblem, request: Request) -> Iterator[list[int]]:
    """Yield the placement of each cut, cheapest first. The server is the fastest reachable host, then the nearest."""
    costs, source, layer_count = problem.costs(request.model), request.source, len(request.model.layers)
    link_cost, result_cost = problem.link_cost_per_bit[source], problem.compute_result_cost_per_bit(request)
    is_server = np.isfinite(link_cost + result_cost) & (np.arange(problem.num_hosts) != source)
    if not is_server.any():
        yield [source] * layer_count
        return
    server = int(np.lexsort((link_cost, costs.time_s.sum(axis=0), ~is_server))[0])
    head_cost = np.append(0, problem.segment_cost[source] + costs.cost[:, source].cumsum())
    tail_cost = problem.segment_cost[server] + costs.cost[::-1, server].cumsum()[::-1]
    remote_cost = costs.bits[:-1] * link_cost[server] + tail_cost + costs.bits[-1] * result_cost[server]
    local_cost = compute_transfer_cost(costs.bits[-1], result_cost)[source]
    for cut in np.argsort(head_cost + np.append(remote_cost, local_cost), kind="stable").tolist():
        yield [source] * cut + [server] * (layer_count - cut)
