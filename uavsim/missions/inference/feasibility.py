"""Whether a model fits into the swarm: the check at loading, and the reason why a request was not placed."""

from collections.abc import Sequence

import numpy as np

from uavsim.arrays import Bools, Floats, Ints
from uavsim.errors import InputError
from uavsim.models import ModelProfile
from uavsim.models.accuracy import list_permitted_alternatives
from uavsim.problems import Hardware, LayerCosts, PlacementProblem, Request, RequestPlan, Room

_MAX_PACKING_STEP_COUNT = 20_000


def find_eligible_hosts(hardware: Hardware, uav_count: int, source: int | Ints | str) -> Bools:
    """Return a mask of the hosts that may run layers of a request from `source`: all but the other users.

    `source` is a node, "hot_cells", or a column of nodes, which gives a row for each.
    """
    hosts = np.arange(len(hardware.is_host))
    is_source: Bools = hosts == (0 if isinstance(source, str) else source)
    return hardware.is_host & ((hosts <= uav_count) | is_source)


def check_model_feasibility(model: ModelProfile, hardware: Hardware, memory_bytes: Floats, budget: Floats) -> None:
    """Raise InputError if neither `model` nor a permitted exit or variant fits into `memory_bytes` and `budget`."""
    errors = []
    for alternative in list_permitted_alternatives(model):
        try:
            return _check_network_feasibility(alternative.model, hardware, memory_bytes, budget)
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _check_network_feasibility(model: ModelProfile, hardware: Hardware, memory_bytes: Floats, budget: Floats) -> None:
    costs, is_measured = hardware.get_layer_costs(model), model.name in hardware.measured_s
    total_bytes = costs.weight_bytes.sum() + costs.activation_bytes.max()
    if ((memory_bytes >= total_bytes) & (budget >= costs.work.sum(axis=0))).any():
        return
    has_times, speed_key = is_measured or model.is_task, "`frequency`" if model.is_task else "`compute`"
    memory_hint = "Increase `memory` on at least one UAV"
    budget_hint = f'Increase {"" if is_measured else f"{speed_key} or "}placement.compute_window, or set it to "none"'
    for index, layer in enumerate(model.layers):
        prefix = f"layer {index} of {model.name} exceeds the capacity of every UAV: it requires"
        if not (has_memory := memory_bytes >= costs.memory_bytes[index]).any():
            demand = f"{layer.memory_bytes / 1e6:g} MB"
            if activation_bytes := costs.activation_bytes[index]:
                demand += f" for weights and {activation_bytes / 1e6:g} MB for activations"
            capacity = f"the largest memory is {memory_bytes.max() / 1e6:g} MB"
            raise InputError(f"{prefix} {demand}, but {capacity}. {memory_hint}.")
        if not (has_memory & (budget >= costs.work[index])).any():
            max_budget, min_time_s = budget[has_memory].max(), costs.time_s[index, has_memory].min()
            demand = f"{layer.macs / 1e9:g} GMAC, but the largest budget is {max_budget / 1e9:g} GMAC"
            raise InputError(f"{prefix} {f'at least {min_time_s:g} s' if has_times else demand}. {budget_hint}.")
    if total_bytes > memory_bytes.sum() or _is_packing_infeasible(costs.weight_bytes, costs.work, memory_bytes, budget):
        demand = f"at least {costs.time_s.min(axis=1).sum():g} s" if is_measured else f"{model.macs / 1e9:g} GMAC"
        reason = f"{model.name} requires {total_bytes / 1e6:g} MB and {demand}, which exceed swarm capacity"
        hints = ["Add UAVs", memory_hint, *[budget_hint] * bool(np.isfinite(budget).any())]
        raise InputError(f"{reason}. {'. Or: '.join(hints)}.")


def _is_packing_infeasible(size_bytes: Floats, work: Floats, memory_bytes: Floats, budget: Floats) -> bool:
    """Bin-pack the layers by depth-first search, largest first. Return False after _MAX_PACKING_STEP_COUNT steps."""
    if work.min(axis=1).sum() > budget.sum():
        return True
    demands = size_bytes / max(memory_bytes.max(), 1) + work.min(axis=1) / max(budget.max(), 1)
    layer_order, capacity = np.argsort(-demands), np.array([memory_bytes, budget])
    host_types = np.zeros(len(memory_bytes), np.intp)
    if (work != work[:, :1]).any():
        host_types = np.unique(work, axis=1, return_inverse=True)[1].ravel()
    assigned_hosts: list[int] = []
    min_host = 0
    for _ in range(_MAX_PACKING_STEP_COUNT):
        if len(assigned_hosts) == len(layer_order):
            break
        layer = layer_order[len(assigned_hosts)]
        candidates = np.flatnonzero((capacity[0] >= size_bytes[layer]) & (capacity[1] >= work[layer]))
        if min_host:  # symmetry breaking: try only the first of the hosts with equal type and free capacity
            _, unique_indices = np.unique([*capacity[:, candidates], host_types[candidates]], axis=1, return_index=True)
            candidates = np.sort(candidates[unique_indices])
        if len(candidates := candidates[candidates >= min_host]):
            assigned_hosts.append(host := int(candidates[0]))
            capacity[:, host] -= size_bytes[layer], work[layer, host]
            min_host = 0
        elif assigned_hosts:
            host = assigned_hosts.pop()
            layer = layer_order[len(assigned_hosts)]
            capacity[:, host] += size_bytes[layer], work[layer, host]
            min_host = host + 1
        else:
            return True
    return False


def diagnose_unplaced_request(problem: PlacementProblem, plans: Sequence[RequestPlan | None], request: Request) -> str:
    """Return the resource that `request` lacks in `problem` after `plans` are reserved, or `solver_declined`."""
    s_per_bit = problem.network.get_s_per_bit_toward([problem.get_destination(request), request.source])
    if s_per_bit[request.source, 0] == np.inf:
        return "no_route"
    is_reachable = np.isfinite(s_per_bit[: problem.num_hosts]).all(axis=1)
    is_reachable[problem.num_uavs :] = np.isfinite(s_per_bit[problem.num_uavs : problem.num_hosts, 0])
    is_eligible = find_eligible_hosts(problem.hardware, problem.num_uavs, request.source)
    room, costs = Room(problem), problem.costs(request.model)
    for request_plan in filter(None, plans):
        room.reserve_plan(request_plan)
    reachable_bytes = np.where(is_reachable & is_eligible, room.memory_bytes, -1)
    weight_bytes = room.compute_weight_bytes(request.model)
    relaxations = {
        "solver_declined": (reachable_bytes, np.array(room.budget)),
        "compute_window": (reachable_bytes.copy(), np.full(problem.num_hosts, np.inf)),
        "no_route": (np.where(is_eligible, room.memory_bytes, -1), np.array(room.budget)),
    }
    reasons = (reason for reason, capacity in relaxations.items() if _can_fit_greedily(costs, weight_bytes, *capacity))
    return next(reasons, "no_memory")


def _can_fit_greedily(costs: LayerCosts, weight_bytes: Floats, free_bytes: Floats, budget: Floats) -> bool:
    """Subtract each layer, largest first, from the capacity of the host on which it leaves the most memory."""
    activation_bytes = np.zeros(len(budget))
    for layer in np.argsort(-costs.memory_bytes):
        spare_bytes = free_bytes - weight_bytes[layer] - np.maximum(activation_bytes, costs.activation_bytes[layer])
        spare_bytes[budget < costs.work[layer]] = -1
        if spare_bytes[host := spare_bytes.argmax()] < 0:
            return False
        free_bytes[host] -= weight_bytes[layer, host]
        budget[host] -= costs.work[layer, host]
        activation_bytes[host] = max(activation_bytes[host], costs.activation_bytes[layer])
    return True
