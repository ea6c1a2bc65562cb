"""The DRL-RLD agent as published (Kim et al., 2024, section 4), whose single action allocates the whole swarm."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from uavsim.problems import Assignment, InputError, Ints, PlacementProblem, Request, Room

from .policy_file import ActorPolicy, Float32Array, read_policy

type Allocation = list[tuple[Request, list[int]]]  # each request with the host of each of its layers
_USAGE, _CAPACITY, _OPERABLE, _LAYERS = 2, 3, 4, 5  # column indices of a host's features; 0 and 1 are its cell


@dataclass(frozen=True)
class DrlRldSpec:
    """The dimensions that a policy requires. The field names are keys of the policy file format."""

    hosts: int
    model: str
    layers: int
    requests: int  # an action has one host for each layer of this many requests
    area_m: Sequence[float]
    cells: Sequence[int]

    @property
    def state_size(self) -> int:
        return self.hosts * (_LAYERS + self.layers) + 2 + self.cells[0] * self.cells[1]

    def decode_action(self, requests: Sequence[Request], action: Ints) -> Allocation:
        """Split `action` among `requests`. A resumed request gets only the hosts of its remaining layers."""
        rows = action.reshape(self.requests, self.layers).tolist()
        return [(request, row[request.model.first_layer :]) for request, row in zip(requests, rows, strict=False)]

    def build_idle_state(self, problem: PlacementProblem) -> Float32Array:
        """Return the state without an allocation: host features, the ground station's cell, and the hot cell mask.

        A host's features are its cell, memory usage, capacity, operability and layers. A hot cell contains a source.
        """
        assert problem.situation is not None
        shape, macs_per_s = np.array(self.cells), problem.hardware.macs_per_s
        cells = np.clip(problem.situation.positions_m[:, :2] / self.area_m * shape, 0, shape - 1).astype(np.int64)
        features, hot_cell_mask = np.zeros((self.hosts, _LAYERS + self.layers)), np.zeros(self.cells)
        features[:, :_USAGE] = (cells[: self.hosts] + 0.5) / shape
        features[:, _CAPACITY] = np.minimum(problem.budget, macs_per_s) / macs_per_s.max()
        destinations = sorted(set(map(problem.get_destination, problem.requests))) or [problem.num_uavs]
        has_route = np.isfinite(problem.network.get_s_per_bit_toward(destinations)[: self.hosts]).any(axis=1)
        features[:, _OPERABLE] = has_route & (problem.memory_bytes + problem.budget > 0)
        for request in problem.requests:
            hot_cell_mask[tuple(cells[request.source])] = 1
        return np.concatenate([features.ravel(), (cells[-1] + 0.5) / shape, hot_cell_mask.ravel()], dtype=np.float32)

    def build_state(self, idle_state: Float32Array, problem: PlacementProblem, allocation: Allocation) -> Float32Array:
        """Return a copy of `idle_state` with the memory usage and the layers of `allocation`."""
        state, used_bytes = idle_state.copy(), np.zeros(self.hosts)
        features = state[: self.hosts * (_LAYERS + self.layers)].reshape(self.hosts, -1)
        weights = problem.hardware.resident_weights
        size_bytes = weights.size_bytes if weights else np.zeros(0)
        is_resident = np.zeros((self.hosts, len(size_bytes)))
        for (model, *_), hosts in allocation:
            for segment in problem.hardware.get_segments(model, tuple(hosts)):
                used_bytes[segment.host] += segment.memory_bytes
                is_resident[segment.host, segment.resident_layers] = 1
            features[hosts, _LAYERS + np.arange(model.first_layer, self.layers)] += 1 / self.requests
        features[:, _USAGE] = (used_bytes + is_resident @ size_bytes) / np.maximum(problem.memory_bytes, 1)
        return np.minimum(state, 1, out=state)


class DrlRldAgent:
    """Selects the most probable action of `policy`. A request whose allocation is infeasible stays unplaced."""

    def __init__(self, policy: ActorPolicy) -> None:
        self._policy, self._spec = policy, DrlRldSpec(**policy.metadata)
        self._last_allocation: Allocation = []

    def check(self, problem: PlacementProblem) -> None:
        spec, hint = self._spec, "Train a policy for this scenario: uavsim train train_drl_rld --set scenario=FILE"
        if problem.situation is None or not problem.situation.positions_m.any():
            raise InputError("drl_rld requires the UAVs' cells, but a problem file has no positions. Use `uavsim run`.")
        if problem.num_hosts != spec.hosts:
            raise InputError(f"the drl_rld policy was trained for {spec.hosts} hosts, not {problem.num_hosts}. {hint}")
        for model in {request.model for request in problem.requests}:
            layer_count = model.first_layer + len(model.layers)
            if (model.name, layer_count) != (spec.model, spec.layers):
                expected, actual = f"{spec.model} ({spec.layers} layers)", f"{model.name} ({layer_count} layers)"
                raise InputError(f"the drl_rld policy was trained for {expected}, not {actual}. {hint}")

    def __call__(self, problem: PlacementProblem) -> Assignment:
        """Allocate the remaining capacity to batches of requests, oldest first, until an action places no request."""
        self.check(problem)
        spec, room = self._spec, Room(problem)
        assignment: list[list[int] | None] = []
        for start in range(0, len(problem.requests), spec.requests):
            batch, free_bytes = problem.requests[start : start + spec.requests], np.array(room.memory_bytes)
            subproblem = replace(problem, requests=batch, memory_bytes=free_bytes, budget=np.array(room.budget))
            state = spec.build_state(spec.build_idle_state(subproblem), subproblem, self._last_allocation)
            logits = self._policy.compute_logits(state, np.tanh).reshape(-1, spec.hosts)
            self._last_allocation = spec.decode_action(batch, logits.argmax(axis=1))
            assignment += [hosts if room.take(request, hosts) else None for request, hosts in self._last_allocation]
            if not any(assignment[start:]):
                break
        return assignment + [None] * (len(problem.requests) - len(assignment))


class DrlRldSolver(DrlRldAgent):
    """The DRL-RLD agent as published. Requires a `policy` trained for the swarm size and the model.

    In a run it takes its most probable action for the oldest requests, and repeats until an action places none.
    Requests with an infeasible allocation stay unplaced. It rejects problem files, which have no positions, and
    observes `compute` rather than measured layer times.

    Where the paper is silent: an action has a UAV for each layer of `problems.0.requests` requests; the state's memory
    usage and layers are those of the last allocation; a UAV is operable if it has a route to a destination; a hot cell
    is one that holds a source; the source never fails; and the actor has two tanh layers.
    """

    def __init__(self, policy: Path) -> None:
        super().__init__(read_policy(policy, "drl_rld"))
