"""The papers' model: a binary variable per request, layer and host, and a linearised product per transfer."""

import numpy as np

from uavsim.problems import Floats, Ints

from ..common.packed import MEMORY, RESOURCE_COUNT, UNPLACED, WORK, PackedProblem
from ..common.paths import create_empty_placement
from ..common.transfers import compute_transfer_cost
from .program import IntegerProgram, ProgramBuilder


def build_textbook_program(problem: PackedProblem, unplaced_count: int) -> IntegerProgram:
    """Build DRL-RLD's equation 11 with 11a to 11c, plus the transfer of the input to the first host.

    Resident weights add a binary variable per layer and host, and `_add_activations`.
    """
    builder, demands, variables_by_request = ProgramBuilder(), np.ones(len(problem.model_indices)), []
    capacity_rows = builder.add_rows(problem.capacity[:RESOURCE_COUNT], is_equality=False)
    demand_rows = builder.add_rows(demands, is_equality=True)
    if has_resident_weights := len(problem.capacity) > RESOURCE_COUNT:
        is_used = np.ones(problem.capacity.shape, np.bool_)
        is_resident = builder.add_residency_variables(problem, capacity_rows[MEMORY], is_used)
    requests = problem.model_indices, problem.source_indices, problem.destination_indices
    for demand_row, model, source, destination in zip(demand_rows, *requests, strict=True):
        cuts = slice(problem.layer_counts[model] + 1)
        bits, cost = problem.bits[model, cuts], np.diff(problem.cost[model, cuts], axis=0)
        cost[0] += compute_transfer_cost(bits[0], problem.link_cost[source]) + problem.segment_cost
        cost[-1] += compute_transfer_cost(bits[-1], problem.result_cost[destination])
        is_assigned = builder.add_variables(np.nan_to_num(cost, posinf=0), np.isfinite(cost).ravel().astype(np.float64))
        if has_resident_weights:
            builder.add_residency_limits(is_assigned, is_resident[problem.weight_rows[model] :][: len(cost)], 1)
            _add_activations(builder, capacity_rows[MEMORY], is_assigned, problem.activation_bytes[model, : len(cost)])
        else:
            builder.add_terms(capacity_rows[MEMORY], is_assigned, np.diff(problem.weight_bytes[model, cuts])[:, None])
        builder.add_terms(capacity_rows[WORK], is_assigned, np.diff(problem.work[model, cuts], axis=0))
        builder.add_terms(demand_row, is_assigned[0], 1.0)
        layer_rows = builder.add_rows(np.zeros((len(cost) - 1, 1)), is_equality=True)  # all layers are placed, or none
        builder.add_terms(layer_rows, is_assigned[1:], 1.0)
        builder.add_terms(layer_rows, is_assigned[0], -1.0)
        for cut in range(1, len(cost)):
            transfer_cost = compute_transfer_cost(bits[cut], problem.link_cost) + problem.segment_cost
            _add_transfers(builder, is_assigned[cut - 1], is_assigned[cut], transfer_cost)
        variables_by_request.append(is_assigned)
    builder.add_unplaced_variables(problem.penalty, unplaced_count, demand_rows, demands)

    def decode_placement(values: Ints) -> Ints:
        placement = create_empty_placement(problem)
        for path, variables in zip(placement, variables_by_request, strict=True):
            path[: len(variables)] = values[variables].argmax(axis=1) if values[variables].any() else UNPLACED
        return placement

    return builder.build_program(decode_placement)


def _add_activations(builder: ProgramBuilder, memory_rows: Ints, is_assigned: Ints, activation_bytes: Floats) -> None:
    """Charge each layer's activations to its host, unless its segment extends to a layer with larger activations."""
    ranks, zeros = activation_bytes.argsort(kind="stable").argsort(), np.zeros(len(memory_rows))
    for layer, rank in enumerate(ranks):
        is_charged, cover_rows = builder.add_variables(zeros, 1.0), builder.add_rows(zeros, is_equality=False)
        builder.add_terms(memory_rows, is_charged, activation_bytes[layer])
        builder.add_terms(cover_rows, is_assigned[layer], 1.0)
        builder.add_terms(cover_rows, is_charged, -1.0)
        larger_layers = np.flatnonzero(ranks > rank)
        for other_layer in (*larger_layers[larger_layers < layer][-1:], *larger_layers[larger_layers > layer][:1]):
            span = is_assigned[min(layer, other_layer) : max(layer, other_layer) + 1]
            has_span, span_rows = builder.add_variables(zeros, 1.0), builder.add_rows(zeros, is_equality=False)
            builder.add_terms(cover_rows, has_span, -1.0)
            builder.add_terms(span_rows, has_span, len(span))
            builder.add_terms(span_rows, span, -1.0)


def _add_transfers(builder: ProgramBuilder, is_sender: Ints, is_receiver: Ints, cost: Floats) -> None:
    """Add y = x₁ x₂ for each pair of hosts, as y ≥ x₁ + x₂ − 1, y ≤ x₁ and y ≤ x₂. Without a route, y is 0."""
    senders, receivers = np.nonzero(~np.eye(len(cost), dtype=bool))
    has_route = np.isfinite(cost[senders, receivers])
    products = builder.add_variables(cost[senders, receivers][has_route], 1.0)
    lower_bound_rows = builder.add_rows(np.ones(len(senders)), is_equality=False)
    builder.add_terms(lower_bound_rows[has_route], products, -1.0)
    for factors in (is_sender[senders], is_receiver[receivers]):
        builder.add_terms(lower_bound_rows, factors, 1.0)
        upper_bound_rows = builder.add_rows(np.zeros(len(products)), is_equality=False)
        builder.add_terms(upper_bound_rows, products, 1.0)
        builder.add_terms(upper_bound_rows, factors[has_route], -1.0)
