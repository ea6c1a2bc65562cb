"""The earliest-finish rule: the strongest simple baseline that sees queues."""

import numpy as np

from uavsim.problems import Assignment, IdleSwarm, PlacementProblem, Room, backlog_ends

from ..common.failed_requests import FailedRequests
from ..common.transfers import compute_transfer_cost


@backlog_ends
def place_at_earliest_finish(problem: PlacementProblem, skip_late: bool = False) -> Assignment:
    """Place each whole request on the host where it would finish first, given the processor and radio backlogs.

    With `skip_late`, a request that would miss its deadline even there stays unplaced.
    """
    situation = problem.situation or IdleSwarm.from_network(problem.network, problem.num_hosts, len(problem.requests))
    processor_free_s, radio_free_s = situation.processor_backlog_s.copy(), situation.radio_backlog_s.copy()
    room, hosts, failed_requests = Room(problem), np.arange(problem.num_hosts), FailedRequests()
    assignment: list[list[int] | None] = [None] * len(problem.requests)
    for index, request in enumerate(problem.requests):
        if request in failed_requests:
            continue
        costs, source = problem.costs(request.model), request.source
        upload_s = compute_transfer_cost(costs.bits[0], problem.link_cost_per_bit[source])
        send_s = np.maximum(radio_free_s[hosts], radio_free_s[source]) * (hosts != source)
        ready_s = upload_s + (0 if situation.medium == "ideal" else send_s)
        computed_s = np.maximum(ready_s + problem.segment_cost, processor_free_s) + costs.cost.sum(axis=0)
        finish_s = computed_s + compute_transfer_cost(costs.bits[-1], problem.compute_result_cost_per_bit(request))
        max_finish_s = situation.deadlines_s[index] - situation.time_s if skip_late else np.inf
        reachable_count = np.count_nonzero(finish_s < np.inf)  # one more attempt records the reason `no_route`
        for host in np.argsort(finish_s, kind="stable")[: reachable_count + 1].tolist():
            if max_finish_s < finish_s[host] < np.inf:
                problem.defer(request)
                break
            if room.take(request, path := [host] * len(request.model.layers)):
                assignment[index], processor_free_s[host] = path, computed_s[host]
                if host != source:
                    radio_free_s[[source, host]] = ready_s[host]
                break
        else:
            failed_requests.add(request)
    return assignment
