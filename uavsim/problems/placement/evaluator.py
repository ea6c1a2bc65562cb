"""The evaluator of placement feasibility and cost, used by both the solvers and the simulator."""

import math
import operator
import weakref
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from uavsim.arrays import Floats
from uavsim.models import ModelProfile
from uavsim.models.accuracy import find_accuracy_violation
from uavsim.problems.placement.costs import ResidentWeights, Segment
from uavsim.problems.placement.plan_compiler import compile_plan
from uavsim.problems.placement.plan_validation import PlanError
from uavsim.problems.placement.plans import Plan
from uavsim.problems.placement.problem import Assignment, Placement, PlacementProblem, Request
from uavsim.problems.placement.task_graph import TRANSFER, TaskGraph
from uavsim.problems.solving import InfeasibleError, ResourceError

_MEMORY_VIOLATION, _BUDGET_VIOLATION = ("memory capacity", "no_memory"), ("compute budget", "compute_window")
_HOST_LIST_TYPES = (list, tuple, np.ndarray, Sequence)

type _Interval = tuple[float, float]  # of a layer's weights, as fractions


class RequestPlan(NamedTuple):
    """One request's placement. `latency_s` excludes queueing, as in DRL-RLD. `cost` adds the weighted energy.

    A chain has `segments`. Any other plan has a `graph` instead, and `latency_s` is its critical path.
    """

    segments: tuple[Segment, ...]
    cost: float
    latency_s: float
    graph: TaskGraph | None = None


class PlacementEvaluation(NamedTuple):
    """An assignment's evaluation. `cost` sums the placed requests; `objective_s` adds finite `unplaced_penalty_s`."""

    plans: list[RequestPlan | None]
    unplaced: int
    cost: float
    objective_s: float


def plan(problem: PlacementProblem, request: Request, hosts: Placement) -> RequestPlan:
    """Evaluate `request` on `hosts`, a list or a Plan, ignoring capacities. Raise InfeasibleError without a route."""
    if type(hosts) is Plan:
        return _evaluate_plan(problem, request, hosts)
    try:
        if not isinstance(hosts, _HOST_LIST_TYPES) or bool in map(type, hosts):
            raise TypeError
        host_indices = tuple(map(operator.index, hosts))
    except TypeError:
        raise InfeasibleError(f"the hosts must be a list of integers, a Plan or None, not {hosts!r:.80}") from None
    # A solver's Room and the evaluator cost the same placement, and a static swarm repeats it in every decision.
    plan_cache, key = problem.hardware.get_plan_cache(problem.network), (request, host_indices)
    request_plan: RequestPlan | None = plan_cache.get(key)
    if request_plan is None:
        request_plan = plan_cache[key] = _compute_plan(problem, request, host_indices)
    return request_plan


def _compute_plan(problem: PlacementProblem, request: Request, host_indices: tuple[int, ...]) -> RequestPlan:
    model, node, _ = request
    if len(host_indices) != (layer_count := len(model.layers)):
        raise InfeasibleError(f"{model.name} requires a host for each of {layer_count} layers, not {len(host_indices)}")
    if min(host_indices) < 0 or max(host_indices) >= problem.num_hosts:
        raise InfeasibleError(f"hosts must be in the range 0 to {problem.num_hosts - 1}, not {list(host_indices)}")
    segments = problem.hardware.get_segments(model, host_indices)
    cost = latency_s = 0.0
    for segment in segments:
        if segment.host >= problem.num_uavs:
            _check_host(problem, segment.host, node)
        transfer_cost, transfer_s = _evaluate_transfer(problem, node, segment.host, segment.input_bits)
        cost += transfer_cost + segment.cost
        latency_s += transfer_s + segment.delay_s + segment.load_s + segment.time_s
        node = segment.host
    destination = problem.get_destination(request)
    transfer_cost, transfer_s = _evaluate_transfer(problem, node, destination, model.layers[-1].output_bits)
    return RequestPlan(segments, cost + transfer_cost, latency_s + transfer_s)


def _evaluate_plan(problem: PlacementProblem, request: Request, placement: Plan) -> RequestPlan:
    graph = compile_plan(problem.hardware, request, problem.get_destination(request), placement)
    if hosts := graph.plan.list_hosts():
        return plan(problem, request, hosts)
    # The key is weak, so that only the bounded `graph_cache` keeps graphs in memory.
    plan_cache, key = problem.hardware.get_plan_cache(problem.network), weakref.ref(graph)
    if key not in plan_cache:
        _check_graph(problem, request, graph)
        plan_cache[key] = evaluate_graph(problem, graph)
    cost, latency_s = plan_cache[key]
    return RequestPlan((), cost, latency_s, graph)


def evaluate_graph(problem: PlacementProblem, graph: TaskGraph) -> tuple[float, float]:
    """Return the cost and the latency with the current routes, speeds, load times and energy cost rates."""
    hardware, tasks = problem.hardware, graph.task_list
    per_bit = {link: _evaluate_transfer(problem, *link, 1) for link in graph.links}  # the cost and the time
    speed_factors = hardware.speed_factors.tolist()
    durations_s = [
        task.amount * per_bit[task.node, task.target][1] + task.delay_s
        if task.kind == TRANSFER
        else task.amount / speed_factors[task.node]
        for task in tasks
    ]
    energy_cost = 0.0
    if rates := hardware.energy_cost_rates:
        energy_cost = sum(bits * (per_bit[link][0] - per_bit[link][1]) for link, bits in graph.links.items())
        pairs = zip(tasks, durations_s, strict=True)
        energy_cost += sum(rates[0].item(task.node) * time_s for task, time_s in pairs if task.kind != TRANSFER)
    if (weights := hardware.resident_weights) and weights.load_s.any():
        load_s = weights.load_s.T.tolist()
        for index, host, layers, (start, stop) in _iterate_weight_demands(graph, weights):
            for layer in layers:
                loaded_start, loaded_stop = weights.loaded_shards.get((host, layer), (0, 0))
                loaded_fraction = max(min(stop, loaded_stop) - max(start, loaded_start), 0)
                durations_s[index] += (stop - start - loaded_fraction) * load_s[host][layer]
    latency_s = graph.compute_critical_path_s(durations_s)
    return latency_s + energy_cost, latency_s


def _check_graph(problem: PlacementProblem, request: Request, graph: TaskGraph) -> None:
    if violation := find_accuracy_violation(request.model, graph.model, graph.codec_uses):
        raise InfeasibleError(violation.removesuffix("."))
    if problem.num_hosts == problem.num_uavs:
        return
    for task in graph.task_list:
        if task.target >= problem.num_uavs and task.block < len(graph.plan.blocks):
            _check_host(problem, task.target, task.node)


def _iterate_weight_demands(graph: TaskGraph, weights: ResidentWeights) -> Iterator[tuple[int, int, range, _Interval]]:
    """Yield each computation's index, its host, its layers of `weights`, and the interval that it needs of each."""
    offsets = [weights.offsets[name] for name in graph.weight_owners]
    for index, task in enumerate(graph.task_list):
        if task.stop:
            layers = range(offsets[task.owner] + task.start, offsets[task.owner] + task.stop)
            yield index, task.node, layers, (task.weight_start, task.weight_stop)


def _check_host(problem: PlacementProblem, host: int, sender: int) -> None:
    """Raise InfeasibleError unless `host` may run layers whose input is at `sender`."""
    if not problem.hardware.is_host[host]:
        raise InfeasibleError(f"{_format_node(problem, host)} (host {host}) does not compute")
    if host != sender and host > problem.num_uavs:
        rule = "runs only the first layers of its own requests"
        raise InfeasibleError(
            f"{_format_node(problem, host)} (host {host}) {rule}, but this input is at {_format_node(problem, sender)}"
        )


def _evaluate_transfer(problem: PlacementProblem, source: int, target: int, bits: int) -> tuple[float, float]:
    """Return the cost and the duration of sending `bits` from `source` to `target`."""
    if source == target:
        return 0.0, 0.0
    if (s_per_bit := problem.network.get_s_per_bit(source, target)) == math.inf:
        source_name, target_name = _format_node(problem, source), _format_node(problem, target)
        raise ResourceError(f"there is no route from {source_name} to {target_name}", "no_route")
    time_s = bits * s_per_bit
    return bits * problem.get_cost_per_bit(source, target) if problem.hardware.energy_cost_rates else time_s, time_s


def _format_node(problem: PlacementProblem, node: int) -> str:
    if node > problem.num_uavs:
        return f"user{node - problem.num_uavs - 1}"
    return "the ground" if node == problem.num_uavs else f"UAV {node}"


class Room:
    """The remaining capacity of each host, for a solver that places requests incrementally."""

    def __init__(self, problem: PlacementProblem) -> None:
        self.memory_bytes: list[float] = problem.memory_bytes.tolist()
        self.budget: list[float] = problem.budget.tolist()
        self._problem, self._weights = problem, problem.hardware.resident_weights
        self._layer_count = len(self._weights.size_bytes) if self._weights else 0
        flags = problem.is_reserved
        self._reserved_flags = bytearray(len(self.budget) * self._layer_count if flags is None else flags.tobytes())
        self._reserved_shards = problem.reserved_shards

    def take(self, request: Request, hosts: Placement, count: int = 1) -> bool:
        """Reserve capacity on `hosts` for `count` copies of `request`, or change nothing and return False.

        A malformed Plan raises PlanError, because no capacity would make it feasible.
        """
        try:
            self.reserve_plan(plan(self._problem, request, hosts), count)
        except ResourceError as error:
            # A missing route is the reason only if no other was found.
            reasons, key = self._problem.unplaced_reasons, request.template
            reasons[key] = reasons.get(key, error.reason) if error.reason == "no_route" else error.reason
            return False
        except PlanError:
            raise
        except InfeasibleError:
            return False
        return True

    def compute_weight_bytes(self, model: ModelProfile) -> Floats:
        """Return, by layer and host, the memory that the layer's weights would add: 0 where they are reserved."""
        weight_bytes = self._problem.costs(model).weight_bytes[:, None]
        if not self._weights:
            return np.broadcast_to(weight_bytes, (len(weight_bytes), len(self.budget)))
        is_reserved = np.frombuffer(self._reserved_flags, np.bool_).reshape(len(self.budget), -1)
        return np.where(is_reserved[:, self._weights.get_layer_slice(model)].T, 0.0, weight_bytes)

    def reserve_plan(self, request_plan: RequestPlan, count: int = 1) -> None:
        """Reserve capacity for `count` copies of `request_plan`, or change nothing and raise ResourceError."""
        if request_plan.graph:
            self._reserve_graph(request_plan.graph, count)
            return
        memory_bytes, budget, flags, overloaded_host = self.memory_bytes, self.budget, self._reserved_flags, None
        new_weights: list[tuple[int, int, int, float]] = []
        for segment in request_plan.segments:
            host, weight_bytes = segment.host, 0.0
            if segment.resident_bytes:
                layers, offset = segment.resident_layers, host * self._layer_count
                start, stop = offset + layers.start, offset + layers.stop
                if missing_count := flags.count(0, start, stop):
                    is_absent = missing_count == stop - start and not self._reserved_shards
                    weight_bytes = segment.resident_bytes if is_absent else self._sum_missing_bytes(segment)
                    new_weights.append((host, start, stop, weight_bytes))
            memory_bytes[host] -= count * segment.memory_bytes + weight_bytes
            budget[host] -= count * segment.work
            if memory_bytes[host] < 0 or budget[host] < 0:
                overloaded_host = host
        if overloaded_host is None:
            for _, start, stop, _ in new_weights:
                flags[start:stop] = b"\1" * (stop - start)
            return
        error = self._create_error(overloaded_host, memory_bytes)
        for segment in request_plan.segments:
            memory_bytes[segment.host] += count * segment.memory_bytes
            budget[segment.host] += count * segment.work
        for host, _, _, weight_bytes in new_weights:
            memory_bytes[host] += weight_bytes
        raise error

    def _create_error(self, host: int, memory_bytes: list[float]) -> ResourceError:
        resource, reason = _MEMORY_VIOLATION if memory_bytes[host] < 0 else _BUDGET_VIOLATION
        return ResourceError(f"{_format_node(self._problem, host)} exceeds its {resource}", reason)

    def _reserve_graph(self, graph: TaskGraph, count: int) -> None:
        memory_bytes, budget = self.memory_bytes.copy(), self.budget.copy()
        for task in graph.task_list:
            if task.kind != TRANSFER:
                memory_bytes[task.node] -= count * task.memory_bytes
                budget[task.node] -= count * task.work
        flags, shards = self._reserved_flags.copy(), dict(self._reserved_shards)
        if weights := self._weights:
            size_bytes = weights.size_bytes.tolist()
            for _, host, layers, interval in _iterate_weight_demands(graph, weights):
                for layer in layers:
                    if flags[flag_index := host * self._layer_count + layer]:
                        continue
                    # A host holds one interval of a layer's weights, which grows to the hull of its reservations.
                    old_start, old_stop = shards.get((host, layer), (interval[0], interval[0]))
                    start, stop = shards[host, layer] = min(old_start, interval[0]), max(old_stop, interval[1])
                    memory_bytes[host] -= round(size_bytes[layer] * (stop - start - (old_stop - old_start)))
                    flags[flag_index] = stop - start == 1
        for host in graph.hosts:
            if memory_bytes[host] < 0 or budget[host] < 0:
                raise self._create_error(host, memory_bytes)
        self.memory_bytes[:], self.budget[:], self._reserved_flags = memory_bytes, budget, flags
        self._reserved_shards = shards

    def _sum_missing_bytes(self, segment: Segment) -> float:
        assert self._weights
        flags, layers = memoryview(self._reserved_flags)[segment.host * self._layer_count :], segment.resident_layers
        pairs = zip(self._weights.size_bytes[layers].tolist(), flags[layers], strict=True)
        missing_bytes = 0.0
        for layer, (size_bytes, is_reserved) in enumerate(pairs, layers.start):
            if not is_reserved:
                start, stop = self._reserved_shards.get((segment.host, layer), (0, 0))
                missing_bytes += size_bytes - round(size_bytes * (stop - start))
        return missing_bytes


def evaluate(
    problem: PlacementProblem, assignment: Assignment, violations: dict[int, str] | None = None
) -> PlacementEvaluation:
    """Return the cost of `assignment`, or raise InfeasibleError that names the violated constraint.

    With `violations`, a request that lacks a resource is unplaced instead, and its index and reason are added there.
    """
    requests = problem.requests
    if len(assignment) != len(requests):
        raise InfeasibleError(f"the assignment has {len(assignment)} entries for {len(requests)} requests")
    room, cost, unplaced_count = Room(problem), 0.0, 0
    plans: list[RequestPlan | None] = []
    while (index := len(plans)) < len(requests):
        request, hosts, request_plan, stop = requests[index], assignment[index], None, index + 1
        while violations is None and stop < len(requests) and assignment[stop] is hosts and requests[stop] == request:
            stop += 1  # consecutive equal requests on the same hosts are evaluated once
        try:
            if hosts is not None:
                room.reserve_plan(request_plan := plan(problem, request, hosts), stop - index)
                cost += (stop - index) * request_plan.cost
        except InfeasibleError as error:
            if violations is None or not isinstance(error, ResourceError):
                raise InfeasibleError(f"request {stop - 1}: {error}") from None
            request_plan, violations[index] = None, error.reason
        plans += [request_plan] * (stop - index)
        unplaced_count += 0 if request_plan else stop - index
    penalty_s = problem.unplaced_penalty_s if math.isfinite(problem.unplaced_penalty_s) else 0.0
    return PlacementEvaluation(plans, unplaced_count, cost, cost + unplaced_count * penalty_s)
