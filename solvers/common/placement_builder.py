"""Incremental construction of feasible placements in layer order, shared by the baselines."""

from collections.abc import Callable

import numpy as np

from uavsim.problems import Assignment, Bools, Floats, PlacementProblem, Request, Room

from .failed_requests import FailedRequests


class PlacementBuilder:
    """The partial placement of one request. `current_host` holds the input of the next layer."""

    def __init__(self, problem: PlacementProblem, request: Request, room: Room) -> None:
        self.problem, self.current_host, self.costs = problem, request.source, problem.costs(request.model)
        self.hosts: list[int] = []
        self.remaining_layer_count = len(request.model.layers)
        self.free_memory_bytes, self._free_budget = np.array(room.memory_bytes), np.array(room.budget)
        self._weight_bytes = room.compute_weight_bytes(request.model)
        self._result_cost_per_bit = problem.compute_result_cost_per_bit(request)
        self._activation_bytes: list[float] = self.costs.activation_bytes.tolist()
        self._peak_bytes = 0.0  # the activation memory that the segment on `current_host` has reserved

    def compute_feasible_mask(self, layer_count: int) -> Bools:
        """Return a mask of the hosts with the capacity and the routes to run the next `layer_count` layers."""
        layers = slice(len(self.hosts), len(self.hosts) + layer_count)
        is_feasible: Bools = np.isfinite(self.problem.link_s_per_bit[self.current_host] + self._result_cost_per_bit)
        is_feasible &= self._compute_memory_bytes(layers) <= self.free_memory_bytes
        is_feasible &= self.costs.work[layers].sum(axis=0) <= self._free_budget
        return is_feasible

    def assign_layers(self, host: int, layer_count: int) -> None:
        layers = slice(len(self.hosts), len(self.hosts) + layer_count)
        old_peak_bytes = self._peak_bytes if host == self.current_host else 0.0
        self._peak_bytes = max([old_peak_bytes, *self._activation_bytes[layers]])
        self.free_memory_bytes[host] -= sum(
            self._weight_bytes[layers, host].tolist(), self._peak_bytes - old_peak_bytes
        )
        self._free_budget[host] -= sum(self.costs.work[layers, host].tolist())
        self.hosts += [int(host)] * layer_count
        self.remaining_layer_count -= layer_count
        self.current_host = int(host)

    def _compute_memory_bytes(self, layers: slice) -> Floats:
        """Return the memory that `layers` would add on each host. On `current_host`, they extend the last segment."""
        memory_bytes: Floats = self._weight_bytes[layers].sum(axis=0)
        if peak_bytes := max(self._activation_bytes[layers], default=0):
            memory_bytes += peak_bytes
            memory_bytes[self.current_host] -= min(peak_bytes, self._peak_bytes)
        return memory_bytes


def build_assignment(problem: PlacementProblem, place_request: Callable[[PlacementBuilder], None]) -> Assignment:
    """Call `place_request` for each request. If it fails, that request and its later duplicates stay unplaced."""
    room, failed_requests = Room(problem), FailedRequests()
    assignment: list[list[int] | None] = []
    for request in problem.requests:
        if request not in failed_requests:
            place_request(builder := PlacementBuilder(problem, request, room))
            if not builder.remaining_layer_count and room.take(request, builder.hosts):
                assignment.append(builder.hosts)
                continue
            failed_requests.add(request)
        assignment.append(None)
    return assignment
