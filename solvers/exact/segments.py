"""The segment model: integer flows of requests through segment arcs and transfer arcs.

Each model has a flow network. A segment arc counts the requests that run layers a to b on a host, and exists only if
the host has capacity for that segment. A transfer arc counts the tensors sent between two hosts at a cut. The requests
of a model share one flow, which removes the textbook model's symmetry between equal requests. A model has a
flow for each destination. With resident weights it has one for each source too, which tightens the LP relaxation, and
a binary variable for each layer and host must be 1 for any flow through that layer.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from uavsim.problems import Bools, Floats, Ints

from ..common.external import call_compiled
from ..common.lagrangian import DualVariables, compute_group_labels, solve_relaxation
from ..common.packed import MEMORY, NOT_RESIDENT, RESOURCE_COUNT, UNPLACED, PackedProblem
from ..common.paths import PathLabels, allocate_labels, create_empty_placement
from ..common.transfers import compute_transfer_cost
from .program import IntegerProgram, ProgramBuilder

_SINK = -1  # the destination, which has no flow conservation row

type SideConstraintCallback = Callable[[ProgramBuilder, Ints, Ints, Ints], None]
"""Adds constraints to the builder, given the capacity rows, the segment variables and the segments' hosts."""


def build_segment_program(
    problem: PackedProblem,
    unplaced_count: int,
    duals: DualVariables,
    cutoff: float,
    add_rows: SideConstraintCallback | None,
) -> IntegerProgram:
    """Build the program with only those arcs that a placement with a cost below `cutoff` could use.

    A placement costs at least the Lagrangian bound plus each request's reduced cost: its path's cost at `duals`
    minus its dual value. An arc is eliminated if every path through it has a reduced cost above `cutoff` − bound.
    """
    labels, builder = allocate_labels(problem), ProgramBuilder()
    placement, slack = create_empty_placement(problem), problem.capacity.copy()
    bound, dual_values, _ = call_compiled(solve_relaxation, problem, unplaced_count, duals, labels, placement, slack)
    request_keys = duals.group_indices * len(problem.host_indices) + problem.source_indices
    _, first_requests, demand_by_request, demands = np.unique_all(request_keys)
    max_reduced_cost = min(cutoff - bound, np.finfo(np.float64).max)
    network = _FlowNetwork(builder, problem, duals.multipliers, max_reduced_cost)
    demand_rows = builder.add_rows(demands.astype(np.float64), is_equality=True)
    for group, model in enumerate(problem.model_indices[duals.first_requests]):
        mask = duals.group_indices[first_requests] == group
        sources, group_values = problem.source_indices[first_requests[mask]], dual_values[first_requests[mask]]
        compute_group_labels(problem, duals, group, labels)
        network.add_flow(model, labels, sources, demand_rows[mask], group_values, demands[mask].sum())
    builder.add_unplaced_variables(problem.penalty, unplaced_count, demand_rows, demands.astype(np.float64))
    if len(problem.capacity) > RESOURCE_COUNT:
        network.add_residency_rows()
    if add_rows:
        _, _, hosts, _ = np.concatenate(network.arcs, axis=1)
        add_rows(builder, network.capacity_rows, np.flatnonzero(hosts != UNPLACED), hosts[hosts != UNPLACED])
    return builder.build_program(lambda values: network.decompose_flow(values, demand_rows[demand_by_request]))


class _Flow(NamedTuple):
    """The segment arcs of one group of requests."""

    weight_row: int  # the row of the model's first layer in `PackedProblem.capacity`
    request_count: int
    segments: Ints  # by attribute (variable, start cut, stop cut and host) and arc


class _FlowNetwork:
    """Arc i is variable i. Its attributes are its tail row, head row, host (UNPLACED for a transfer) and stop cut."""

    def __init__(
        self, builder: ProgramBuilder, problem: PackedProblem, multipliers: Floats, max_reduced_cost: float
    ) -> None:
        self._builder, self._problem = builder, problem
        self._multipliers, self._max_reduced_cost = multipliers, max_reduced_cost
        self.capacity_rows = builder.add_rows(problem.capacity[:RESOURCE_COUNT], is_equality=False)
        self._flows: list[_Flow] = []
        self.arcs: list[list[Ints]] = []  # one block per `_add_arcs` call, indexed by attribute and arc

    def add_flow(
        self, model: int, labels: PathLabels, sources: Ints, demand_rows: Ints, dual_values: Floats, request_count: int
    ) -> None:
        """Add the arcs of `model` cut by cut, tracking the minimum reduced cost (distance) to each node."""
        problem, capacity, segments = self._problem, self._problem.capacity[:RESOURCE_COUNT, None], []
        last_cut, hosts = problem.layer_counts[model], np.arange(len(problem.link_cost))
        # Flow is conserved at the nodes where segments start and at those where they stop.
        enter_rows, leave_rows = self._builder.add_rows(np.zeros((2, last_cut + 1, len(hosts))), is_equality=True)
        leave_rows[last_cut] = _SINK
        leave_distances = np.full(leave_rows.shape, np.inf)
        for cut in range(last_cut):
            senders = np.flatnonzero(np.isfinite(leave_distances[cut])) if cut else sources
            tails = leave_rows[cut, senders] if cut else demand_rows
            cost = compute_transfer_cost(problem.bits[model, cut], problem.link_cost[senders])
            cost[(senders[:, None] == hosts) & (cut > 0)] = np.inf
            head_distances = (leave_distances[cut, senders] if cut else -dual_values)[:, None] + cost
            reduced_cost = head_distances + labels.enter_cost[cut]
            self._add_arcs(cost, reduced_cost, request_count, (tails[:, None], enter_rows[cut], UNPLACED, cut))

            stops = np.arange(cut + 1, last_cut + 1)
            demand, priced_demand, shared_bytes = self._compute_demand(model, labels, cut)
            available = capacity - np.array([shared_bytes, 0 * shared_bytes])
            cost = problem.cost[model, stops] - problem.cost[model, cut] + problem.segment_cost
            cost[(demand > available).any(axis=0)] = np.inf
            resource_cost = (self._multipliers[:, None] * priced_demand).sum(axis=0)
            head_distances = head_distances.min(axis=0, initial=np.inf) + cost + resource_cost
            reduced_cost = head_distances + labels.leave_cost[stops]
            cost[-1] += labels.leave_cost[last_cut]
            with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
                max_flow = np.fmin(request_count, np.fmin(*(available / demand)))
            attributes = enter_rows[cut], leave_rows[stops], hosts, stops[:, None]
            is_kept, variables = self._add_arcs(cost, reduced_cost, max_flow, attributes)
            stop_indices, segment_hosts = is_kept.nonzero()
            segments.append([variables, np.full(len(variables), cut), stops[stop_indices], segment_hosts])
            self._builder.add_terms(self.capacity_rows[:, segment_hosts], variables, demand[:, is_kept])
            leave_distances[stops] = np.minimum(leave_distances[stops], np.where(is_kept, head_distances, np.inf))
        self._flows.append(_Flow(problem.weight_rows[model], request_count, np.concatenate(segments, axis=1)))

    def _compute_demand(self, model: int, labels: PathLabels, cut: int) -> tuple[Floats, Floats, Floats]:
        """Return the demand of each request, that demand in the relaxation, and the size of the new resident weights.

        Each is by stop cut and host, for the segments that start at `cut`. The first two are also by resource.
        """
        problem, stops = self._problem, slice(cut + 1, self._problem.layer_counts[model] + 1)
        peak_bytes = np.maximum.accumulate(problem.activation_bytes[model, cut : stops.stop - 1])[:, None]
        new_bytes = labels.new_bytes[stops] - labels.new_bytes[cut]
        shared_bytes = new_bytes * (problem.weight_rows[model] != NOT_RESIDENT)
        priced_bytes = labels.priced_bytes[stops] - labels.priced_bytes[cut] + peak_bytes
        work = problem.work[model, stops] - problem.work[model, cut]
        return np.array([new_bytes - shared_bytes + peak_bytes, work]), np.array([priced_bytes, work]), shared_bytes

    def add_residency_rows(self) -> None:
        """Limit each flow through a layer and host to its request count × the residency variable."""
        builder, is_used, masks = self._builder, np.zeros(self._problem.capacity.shape, np.bool_), []
        for weight_row, _, (_, starts, stops, hosts) in self._flows:
            arc_counts = np.zeros((len(is_used) + 1, is_used.shape[1]))
            np.add.at(arc_counts, (weight_row + starts, hosts), 1)
            np.add.at(arc_counts, (weight_row + stops, hosts), -1)
            masks.append(np.nonzero(arc_counts.cumsum(axis=0)))
            is_used[masks[-1]] = True
        is_resident = builder.add_residency_variables(self._problem, self.capacity_rows[MEMORY], is_used)
        for (weight_row, request_count, segments), (rows, hosts) in zip(self._flows, masks, strict=True):
            # From one layer to the next, the flow changes by the segments that start minus the segments that stop.
            variables, starts, stops, segment_hosts = segments
            layer_flows = builder.add_variables(np.zeros(len(rows)), float(request_count))
            balance_rows = np.empty((len(is_used) + 1, is_used.shape[1]), np.int64)
            balance_rows[rows + 1, hosts] = builder.add_rows(np.zeros(len(rows)), is_equality=True)
            balance_rows[rows, hosts] = builder.add_rows(np.zeros(len(rows)), is_equality=True)
            builder.add_terms(balance_rows[weight_row + starts, segment_hosts], variables, 1.0)
            builder.add_terms(balance_rows[weight_row + stops, segment_hosts], variables, -1.0)
            builder.add_terms(balance_rows[rows, hosts], layer_flows, -1.0)
            builder.add_terms(balance_rows[rows + 1, hosts], layer_flows, 1.0)
            builder.add_residency_limits(layer_flows, is_resident[rows, hosts], request_count)

    def _add_arcs(
        self, cost: Floats, reduced_cost: Floats, max_flow: Floats | int, attributes: tuple[Ints | int, ...]
    ) -> tuple[Bools, Ints]:
        """Add the arcs whose `reduced_cost` is at most `_max_reduced_cost`. Return their mask and their variables."""
        is_kept = reduced_cost <= self._max_reduced_cost
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            upper_bounds = np.fmin(max_flow, self._max_reduced_cost / np.maximum(reduced_cost, 0))
        variables = self._builder.add_variables(cost[is_kept], np.floor(upper_bounds[is_kept]))
        self.arcs.append([np.broadcast_to(attribute, cost.shape)[is_kept] for attribute in attributes])
        tails, heads, _, _ = self.arcs[-1]
        self._builder.add_terms(tails, variables, 1.0)
        self._builder.add_terms(heads[heads != _SINK], variables[heads != _SINK], -1.0)
        return is_kept, variables

    def decompose_flow(self, flows: Ints, start_nodes: Ints) -> Ints:
        """Decompose `flows` into one path per request. A request without flow from its start node stays unplaced."""
        arcs, outgoing_arcs = np.concatenate(self.arcs, axis=1), defaultdict(list)
        for tail, head, host, stop in np.repeat(arcs, flows[: arcs.shape[1]], axis=1).T.tolist():
            outgoing_arcs[tail].append((head, host, stop))
        placement = create_empty_placement(self._problem)
        for path, node in zip(placement, start_nodes.tolist(), strict=True):
            cut = 0
            while outgoing_arcs[node]:
                node, host, stop = outgoing_arcs[node].pop()
                path[cut:stop], cut = host, stop
        return placement
