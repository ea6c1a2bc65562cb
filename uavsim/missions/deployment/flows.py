"""The flows of all streams through deployed ranges: a multi-commodity linear program, decomposed into paths."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import linprog
lazy from scipy.sparse import coo_array, hstack, vstack

from uavsim.arrays import Bools, Floats, Ints
from uavsim.errors import SolverError
from uavsim.missions.deployment.airtime import compute_airtime_s_per_bit, get_s_per_bit
from uavsim.missions.deployment.paths import Path, Stage, StageGraph
from uavsim.missions.deployment.problem_builder import MAX_UTILISATION
from uavsim.missions.deployment.workload import Stream
from uavsim.problems.deployment import TERMINAL
from uavsim.scenario.radio import RadioConfig

_LATENCY_WEIGHT = 1e-3  # the fraction of a flow that is worth the latency of the slowest stream's fastest path
_MAX_ARC_COUNT = 2_500  # of all streams, which bounds the time of a plan
_FLOW_TOLERANCE = 1e-6  # relative to a stream's flow

type PathFlows = dict[Path, float]


class FlowPlan(NamedTuple):
    """The flows by stream and path. A stream without a path has none."""

    graph: StageGraph
    maximum_flows: list[PathFlows]
    nominal_flows: list[PathFlows]  # for the offered rates, at MAX_UTILISATION. In overload, the maximum flows

    @property
    def throughput_per_s(self) -> float:
        return sum(sum(flows.values()) for flows in self.maximum_flows)

    @property
    def nominal_per_s(self) -> float:
        return sum(sum(flows.values()) for flows in self.nominal_flows)

    @property
    def latency_s(self) -> float:
        """The mean latency of the nominal flows without queueing, or NaN without any."""
        work_count = sum(flow * path.latency_s for flows in self.nominal_flows for path, flow in flows.items())
        return work_count / (self.nominal_per_s or np.nan)

    def sum_maximum_flows(self) -> PathFlows:
        """Return the flow of all streams through each sequence of stages, by the first stream's path over it."""
        paths, totals_per_s = dict[tuple[Stage, ...], Path](), defaultdict[Path, float](float)
        for flows in self.maximum_flows:
            for path, flow_per_s in flows.items():
                totals_per_s[paths.setdefault(path.stages, path)] += flow_per_s
        return dict(totals_per_s)


def plan_flows(graph: StageGraph, radio: RadioConfig, streams: Sequence[Stream]) -> FlowPlan:
    """Return the maximum and the nominal flows, each with the least latency.

    The maximum flow first serves the largest common multiple of all rates, and then any demand that is left.
    """
    paths = [graph.find_path(stream.source, stream.destination) for stream in streams]
    if not any(paths):
        return FlowPlan(graph, [{} for _ in streams], [{} for _ in streams])
    unit_s = max(path.latency_s for path in paths if path)
    program = _FlowProgram(graph, radio, streams, _list_arcs(graph, streams, paths), unit_s)
    demands_per_s = np.array([stream.rate_per_s for stream in streams]) * list(map(bool, paths)) / MAX_UTILISATION
    scale = program.maximise_scale(demands_per_s) * (1 - _FLOW_TOLERANCE)
    maximum_flows = program.minimise_latency(scale * demands_per_s, max(scale, 1) * demands_per_s)
    nominal_flows = program.minimise_latency(demands_per_s, demands_per_s) if scale > 1 else maximum_flows
    return FlowPlan(graph, maximum_flows, nominal_flows)


def _list_arcs(graph: StageGraph, streams: Sequence[Stream], fastest_paths: Sequence[Path | None]) -> Ints:
    """Return the rows stream index, tail and head. Tails and heads are indices of `graph.list_stages()`, or TERMINAL.

    Beyond _MAX_ARC_COUNT, a stream keeps its fastest path, and the arcs between the stages nearest to its source.
    """
    hosts, firsts, counts = np.array(graph.list_stages()).T
    ends, starts = np.append(firsts + counts, 0), np.append(firsts, graph.workload.layer_count)
    tails, heads = np.nonzero(ends[:, None] == starts)
    s_per_bit = get_s_per_bit(graph.links, np.array([[stream.source] for stream in streams]), hosts)
    ranks = np.zeros((len(streams), len(hosts) + 1), np.int64)
    for stream_ranks, times_s, path in zip(ranks, s_per_bit, fastest_paths, strict=True):
        is_on_path = np.isin(hosts, [stage.host for stage in path.stages] if path else [])
        stream_ranks[:-1] = np.where(is_on_path, 0, 1 + times_s.argsort(kind="stable").argsort())
    arc_ranks = np.maximum(ranks[:, tails], ranks[:, heads])
    stream_indices, arcs = np.nonzero(arc_ranks <= np.sort(arc_ranks, axis=None)[:_MAX_ARC_COUNT][-1])
    stages = np.stack([tails[arcs], heads[arcs]])
    return np.vstack([stream_indices, np.where(stages == len(hosts), TERMINAL, stages)])


class _FlowProgram:
    """A variable for each of `arcs` that has a route, in units of work per `unit_s`."""

    def __init__(
        self, graph: StageGraph, radio: RadioConfig, streams: Sequence[Stream], arcs: Ints, unit_s: float
    ) -> None:
        self._graph, self._streams, self._unit_s, self._stages = graph, streams, unit_s, graph.list_stages()
        workload, (hosts, firsts, counts) = graph.workload, np.array(self._stages).T
        terminals = np.array([stream[:2] for stream in streams])[arcs[0]].T
        nodes = np.where(arcs[1:] == TERMINAL, terminals, hosts[arcs[1:]])
        is_routed = (s_per_bit := get_s_per_bit(graph.links, *nodes)) < np.inf
        (stream_indices, tails, heads), (senders, receivers) = arcs[:, is_routed], nodes[:, is_routed]
        self._arcs, bits = arcs.T[is_routed], workload.tensor_bits[np.append(firsts + counts, 0)[tails]]
        compute_s = np.append(workload.latency_s[hosts, firsts, counts - 1], 0)  # TERMINAL indexes the last entry
        self._latencies = (bits * s_per_bit[is_routed] + compute_s[heads]) / unit_s
        variables, stage_count = np.arange(len(bits)), len(hosts)

        def build_rows(is_included: Bools, rows: Ints, row_count: int) -> coo_array:
            indices = rows[is_included], variables[is_included]
            return coo_array((np.ones(is_included.sum()), indices), (row_count, len(variables)))

        inflow, outflow = (
            build_rows(stages != TERMINAL, stream_indices * stage_count + stages, len(streams) * stage_count)
            for stages in (heads, tails)
        )
        self._conservation = inflow - outflow
        self._stream_flows = build_rows(tails == TERMINAL, stream_indices, len(streams))
        capacities_per_s = workload.throughput_per_s[hosts, firsts, counts - 1]
        host_loads = build_rows(heads != TERMINAL, heads, stage_count) * (1 / capacities_per_s[heads])
        airtime_s = compute_airtime_s_per_bit(graph.links, radio, senders, receivers).T * bits
        self._loads = vstack([host_loads, airtime_s / workload.airtime_share]) / unit_s

    def maximise_scale(self, demands_per_s: Floats) -> float:
        """Return the largest factor of `demands_per_s` that can flow."""
        load_count, stream_count, total_per_s = self._loads.shape[0], len(demands_per_s), demands_per_s.sum()
        total_column = np.append(np.zeros(load_count), demands_per_s / total_per_s)[:, None]
        rows = hstack([vstack([self._loads, -self._stream_flows]), coo_array(total_column)])
        costs = np.append(np.zeros(len(self._arcs)), -1)
        total = self._solve(costs, rows, np.repeat([1.0, 0.0], [load_count, stream_count]))[-1]
        return float(total / self._unit_s / total_per_s)

    def minimise_latency(self, lower_per_s: Floats, upper_per_s: Floats) -> list[PathFlows]:
        """Return the most flow within these bounds by stream, on the paths with the least latency."""
        rows = vstack([self._loads, -self._stream_flows, self._stream_flows])
        limits = np.concatenate([np.ones(self._loads.shape[0]), *self._unit_s * np.array([-lower_per_s, upper_per_s])])
        costs = self._latencies - self._stream_flows.sum(axis=0) / _LATENCY_WEIGHT
        return self._decompose_flows(self._solve(costs, rows, limits) / self._unit_s)

    def _solve(self, costs: Floats, rows: coo_array, limits: Floats) -> Floats:
        conservation = self._conservation.copy()
        conservation.resize(conservation.shape[0], len(costs))
        result = linprog(costs, rows, limits, conservation, np.zeros(conservation.shape[0]))
        if result.x is None:
            raise SolverError(f"HiGHS failed on the flows of {self._graph.workload.name}: {result.message}")
        return np.asarray(result.x, np.float64)

    def _decompose_flows(self, flows_per_s: Floats) -> list[PathFlows]:
        outflows: list[dict[int, dict[int, float]]] = [{} for _ in self._streams]  # by stream, tail and head
        is_used = flows_per_s > 0
        for (index, tail, head), flow in zip(self._arcs[is_used].tolist(), flows_per_s[is_used].tolist(), strict=True):
            outflows[index].setdefault(tail, {})[head] = flow
        return list(map(self._extract_paths, self._streams, outflows, strict=True))

    def _extract_paths(self, stream: Stream, outflows: dict[int, dict[int, float]]) -> PathFlows:
        """Repeatedly follow the largest remaining flows from the source to the sink, and subtract that path."""
        min_flow_per_s, paths = _FLOW_TOLERANCE * sum(outflows.get(TERMINAL, {}).values()), dict[Path, float]()
        while True:
            arcs, tail = list[tuple[int, int]](), TERMINAL
            while not arcs or tail != TERMINAL:
                flows = outflows.setdefault(tail, {TERMINAL: 0.0})
                arcs.append((tail, tail := max(flows, key=flows.__getitem__)))
            if (flow_per_s := min(outflows[tail][head] for tail, head in arcs)) <= min_flow_per_s:
                return paths
            for tail, head in arcs:
                outflows[tail][head] -= flow_per_s
            stages = (self._stages[head] for _, head in arcs[:-1])
            paths[self._graph.build_path(stream.source, stream.destination, stages)] = flow_per_s
