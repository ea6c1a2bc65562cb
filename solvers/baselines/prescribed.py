"""Solvers with predetermined hosts. They process requests in order, and skip those without capacity or a route."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Literal

from uavsim.problems import Assignment, InputError, PlacementProblem, Request, Room, prescribed

HostList = list[int | Literal["ground", "source"]]


def _place_requests(problem: PlacementProblem, get_hosts: Callable[[Request], Sequence[int]]) -> Assignment:
    room = Room(problem)
    assignment: list[Sequence[int] | None] = []
    for request, equal_requests in groupby(problem.requests):
        hosts, request_count = get_hosts(request), len(list(equal_requests))
        placed_count = request_count if room.take(request, hosts, request_count) else 0
        while placed_count < request_count and room.take(request, hosts):
            placed_count += 1
        assignment += [hosts] * placed_count + [None] * (request_count - placed_count)
    return assignment


@prescribed
def place_locally(problem: PlacementProblem) -> Assignment:
    """Place every layer on the request's source."""
    return _place_requests(problem, lambda request: [request.source] * len(request.model.layers))


@prescribed
class OffloadSolver:
    """Place every layer on the ground station's server."""

    def check(self, problem: PlacementProblem) -> None:
        if problem.ground_host is None:
            raise InputError("offload requires a ground server. Set ground.compute and ground.memory in the scenario.")

    def __call__(self, problem: PlacementProblem) -> Assignment:
        if (ground_host := problem.ground_host) is None:
            return [None] * len(problem.requests)
        return _place_requests(problem, lambda request: [ground_host] * len(request.model.layers))


@prescribed
class FixedSolver:
    """Place every request on `hosts`: a list with one host per layer, or a table of such lists by model.

    A list such as `["source", 1, "ground"]` names the source, UAV 1 and the ground server. Requests without capacity or
    a route are skipped.
    """

    def __init__(self, hosts: HostList | dict[str, HostList]) -> None:
        self._hosts = hosts

    def check(self, problem: PlacementProblem) -> None:
        for model, *_ in problem.requests:
            hosts, layer_count = self._get_host_list(model.name), model.first_layer + len(model.layers)
            if len(hosts) != layer_count:
                reason = f"has {len(hosts)} hosts for the {layer_count} layers of {model.name}. List one per layer."
                raise InputError(reason, "options.hosts")
            for host in hosts:
                if host == "source":
                    continue
                if problem.ground_host is None if host == "ground" else not 0 <= host < problem.num_hosts:
                    reason = f"{host} is not a host. Use a UAV index from 0 to {problem.num_uavs - 1}."
                    raise InputError(reason, "options.hosts")

    def __call__(self, problem: PlacementProblem) -> Assignment:
        def get_hosts(request: Request) -> list[int]:
            hosts = self._get_host_list(request.model.name)[request.model.first_layer :]
            named_hosts = {"ground": problem.num_uavs, "source": request.source}
            return [named_hosts[host] if isinstance(host, str) else host for host in hosts]

        return _place_requests(problem, get_hosts)

    def _get_host_list(self, model_name: str) -> HostList:
        return self._hosts.get(model_name, []) if isinstance(self._hosts, dict) else self._hosts
