"""The conversion of one request and the state of the swarm to the tables of the compiled search."""

import math
from typing import NamedTuple

import numpy as np

from uavsim.engine.kernel.state import Kernel
from uavsim.models import ModelProfile
from uavsim.problems import Floats, PlacementProblem, Request, Room
from uavsim.problems.medium import CSMA, IDEAL

from .model_tables import get_model_tables
from .neighbourhood import Slots
from .prices import IDLE_PRICE_FRACTION, Prices, has_shared_channel
from .state import CONTEXT, LOAD_TIME, SLOT, TIME, WEIGHT_BYTES, WORK, SearchTables

_CSMA_OVERHEAD_S = 2e-4  # for each transfer: about one preamble, acknowledgement and backoff beyond the goodput's
_CSMA_COLLISION_FACTOR = 1.15  # the airtime of a transfer that contends with others, relative to one that does not


class SearchInput(NamedTuple):
    """One request, and the state of the swarm without it."""

    problem: PlacementProblem
    request: Request
    kernel: Kernel
    room: Room
    slots: Slots
    pool_fractions: Floats  # as in Prices
    backlog_s: Floats  # by host and per core
    radio_backlog_s: Floats  # by node


def build_layer_costs(state: SearchInput, model: ModelProfile) -> Floats:
    problem, nodes, backbone = state.problem, state.slots.nodes, state.request.model
    costs = problem.costs(model)
    table = np.zeros((len(model.layers), len(nodes) + 1, 4))
    table[:, :-1, TIME] = np.where(problem.hardware.is_host[nodes], costs.time_s[:, nodes], math.inf)
    table[:, :-1, WORK], table[:, :-1, LOAD_TIME] = costs.work[:, nodes], costs.load_s[:, nodes]
    table[:, :-1, WEIGHT_BYTES] = state.room.compute_weight_bytes(model)[:, nodes]
    if model.backbone_name and (layers := slice(len(model.layers) - 1)):  # an exit shares all weights but its head's
        table[layers, :-1, LOAD_TIME] = problem.costs(backbone).load_s[layers, nodes]
        table[layers, :-1, WEIGHT_BYTES] = state.room.compute_weight_bytes(backbone)[layers, nodes]
    return table


def build_tables(state: SearchInput, prices: Prices) -> SearchTables:
    problem, nodes, model = state.problem, state.slots.nodes, state.request.model
    hardware, destination = problem.hardware, problem.get_destination(state.request)
    slots, all_nodes = np.zeros(len(nodes) + 1, SLOT), [*nodes.tolist(), destination]
    slots["host"] = list(map(all_nodes.index, all_nodes))
    speeds = hardware.macs_per_s[nodes] * hardware.speed_factors[nodes]
    slots["s_per_mac"][:-1] = np.where(hardware.is_host[nodes], 1 / speeds, math.inf)
    slots["delay_s"][:-1], slots["price"][:-1] = hardware.delay_s[nodes], prices.work * state.pool_fractions[nodes]
    hosts, positions = np.unique(nodes, return_inverse=True)
    s_per_bit = np.zeros((len(slots), len(slots)))
    s_per_bit[:-1, :-1] = problem.compute_link_times_s(hosts)[positions][:, positions]
    s_per_bit[:-1, -1] = problem.network.get_s_per_bit_toward([destination])[nodes, 0]
    has_route = np.isfinite(s_per_bit)
    cost_per_bit = prices.airtime * np.where(has_route, s_per_bit, 0)
    if rates := hardware.energy_cost_rates:
        slots["price"][:-1] += rates.compute_cost_per_s[nodes]
        total_costs = np.zeros_like(s_per_bit)
        total_costs[:-1] = problem.compute_cost_per_bit_toward(all_nodes)[nodes]
        cost_per_bit[has_route] += total_costs[has_route] - s_per_bit[has_route]
    context, medium = np.zeros(1, CONTEXT), state.kernel.header[0]["medium"]
    context["has_radio_queues"], context["has_shared_channel"] = medium != IDEAL, has_shared_channel(state.kernel)
    context[["transfer_overhead_s", "collision_factor"]] = (
        (_CSMA_OVERHEAD_S, _CSMA_COLLISION_FACTOR) if medium == CSMA else (0, 1)
    )
    context["idle_price"], slots["pool_fraction"][:-1] = IDLE_PRICE_FRACTION * prices.work, state.pool_fractions[nodes]
    context["bytes_per_activation_bit"] = 1 / 8 if hardware.resident_weights else 0
    layer_costs = build_layer_costs(state, model)
    return SearchTables(get_model_tables(model), context, slots, layer_costs, s_per_bit, cost_per_bit)
