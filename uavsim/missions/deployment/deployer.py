"""The deployment of one model during a run: when its solver is called, and the log of its plans."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from uavsim.errors import SolverError
from uavsim.missions.deployment.airtime import get_s_per_bit
from uavsim.missions.deployment.flows import FlowPlan, plan_flows
from uavsim.missions.deployment.paths import Path, PathScheduler, StageGraph
from uavsim.missions.deployment.problem_builder import build_deployment_problem, select_hosts
from uavsim.missions.deployment.records import DeploymentRecord, convert_to_table
from uavsim.missions.deployment.redeployment import HostRanges, compute_host_loads_s, estimate_gain, match_equal_hosts
from uavsim.missions.deployment.workload import Stream, Workload
from uavsim.problems.deployment import DeploymentProblem, LayerRange, decide_deployment
from uavsim.results import ResultTable
from uavsim.scenario import TIME_EPSILON_S
from uavsim.world import LinkState, World

# Relative changes: of the paths' latencies, after which the flows are planned again, and of the planned throughput or
# latency, after which the solver is called again.
_FLOW_DRIFT, _RANGE_DRIFT = 0.05, 0.2


class Deployer:
    """Keeps the ranges and flows of one model up to date, and selects a path for each unit of work.

    `build_workload` is called for each plan. Links have their mean rates over `look_ahead_s`.
    """

    def __init__(
        self,
        world: World,
        solver: Callable[[DeploymentProblem], Any],
        build_workload: Callable[[], Workload],
        look_ahead_s: float = 0.0,
    ) -> None:
        self._world, self._solver, self._look_ahead_s = world, solver, look_ahead_s
        self._build_workload, self._workload = build_workload, build_workload()
        self.ranges: HostRanges = [None] * len(self._workload.memory_bytes)
        self.flows_by_path: dict[Path, float] = {}  # the maximum flows of all streams. Each plan replaces the dict
        self.records: list[DeploymentRecord] = []
        self._links = world.links(0.0, frozenset())
        self._streams: tuple[Stream, ...] = ()
        self._hosts = np.empty(0, np.int64)  # those that a source reaches
        self.plan = self._solved_plan = FlowPlan(StageGraph(self._links, self._workload, self.ranges), [], [])
        self._nominal_schedulers = self._maximum_schedulers = list[PathScheduler]()  # by stream
        self._next_check_s = self._deployed_s = 0.0
        self._pending_cause: str | None = "start"

    def invalidate(self, cause: str) -> None:
        """Plan again at the next `update`, because the workload has changed."""
        self._pending_cause = self._pending_cause or cause

    def update(self, time_s: float, streams: tuple[Stream, ...], failed_uavs: frozenset[int]) -> bool:
        """Follow `streams`, the detected `failed_uavs` and, once per epoch, the links. Return if ranges changed."""
        cause, known_failures = self._pending_cause, self._links.failed_uavs
        if not cause and failed_uavs != known_failures:
            cause = "failure" if failed_uavs - known_failures else "repair"
        cause = cause or ("sources" if streams != self._streams else None)
        if not cause and time_s < self._next_check_s:
            return False
        previous_links, self._links = self._links, self._world.predict_links(time_s, failed_uavs, self._look_ahead_s)
        self._next_check_s = time_s + self._world.scenario.epoch_s - TIME_EPSILON_S
        if not cause and self._links is previous_links:
            return False
        previous_hosts, self._streams, self._pending_cause = self._hosts, streams, None
        self._hosts = select_hosts(self._links, self._workload, streams) if streams else self._hosts[:0]
        has_same_count = len(self._hosts) == len(previous_hosts)  # in a large swarm, the nearest ones change often
        if not cause and has_same_count and not self._has_drifted(self._links):
            return False
        return self._replan(time_s, cause or "drift", is_minor=has_same_count)

    def select_path(
        self, stream_index: int, active_count: int = 0, is_usable: Callable[[Path], bool] | None = None
    ) -> Path | None:
        """Return the next usable path of a stream that has `active_count` units of work in progress, or None.

        The shares of the paths follow the nominal flows while those suffice, and otherwise the maximum flows.
        """
        nominal, maximum = self._nominal_schedulers[stream_index], self._maximum_schedulers[stream_index]
        if nominal is not maximum and active_count < nominal.window - 1 and (path := nominal.select_path(is_usable)):
            return path
        return maximum.select_path(is_usable)

    def get_window(self, stream_index: int) -> int:
        """Return the units of work in progress that saturate the maximum flow of a stream."""
        return self._maximum_schedulers[stream_index].window

    def get_stream_throughput_per_s(self, stream_index: int) -> float:
        """Return the maximum flow of one stream."""
        return sum(self.plan.maximum_flows[stream_index].values())

    def find_path(
        self, source: int, destination: int, first_layer: int = 0, links: LinkState | None = None
    ) -> Path | None:
        """Return the fastest path through `ranges` from the input of `first_layer`, on `links` or the last ones."""
        return replace(self.plan.graph, links=links or self._links).find_path(source, destination, first_layer)

    def compute_mean_throughput_per_s(self, start_s: float, end_s: float) -> float:
        """Return the time average of the planned throughput from `start_s` to `end_s`."""
        times_s = np.clip([*(record.time_s for record in self.records), end_s], start_s, end_s)
        throughputs_per_s = [record.planned_throughput_per_s for record in self.records]
        return float(np.diff(times_s) @ throughputs_per_s) / (end_s - start_s)

    def _has_drifted(self, links: LinkState) -> bool:
        """Return whether the flows' latencies have changed, or a stream without a path may have one now."""
        graph, change, total = replace(self.plan.graph, links=links), 0.0, 0.0
        for (source, destination, _), flows in zip(self._streams, self.plan.maximum_flows, strict=True):
            if not flows and graph.find_path(source, destination):
                return True
            for (stages, latency_s), flow_per_s in flows.items():
                change += flow_per_s * abs(graph.build_path(source, destination, stages).latency_s - latency_s)
                total += flow_per_s * latency_s
        return change > _FLOW_DRIFT * total if total else self._has_new_route(links)

    def _has_new_route(self, links: LinkState) -> bool:
        """Return whether `links` has a route among the hosts, sources and destinations that the plan's links lack."""
        if not self._streams:
            return False
        nodes = np.union1d(self._hosts, [stream[:2] for stream in self._streams])
        had_route = get_s_per_bit(self.plan.graph.links, nodes[:, None], nodes) < np.inf
        return bool((get_s_per_bit(links, nodes[:, None], nodes)[~had_route] < np.inf).any())

    def _replan(self, time_s: float, cause: str, *, is_minor: bool) -> bool:
        workload = self._workload = self._build_workload()
        kept_ranges = [layers if self._can_hold(host, layers) else None for host, layers in enumerate(self.ranges)]
        plan, solve_s, previous_ranges = self._plan_flows(kept_ranges), 0.0, self.ranges
        if len(self._hosts) and not (is_minor and _is_similar(plan, self._solved_plan)):
            ranges, solve_s = self._call_solver(time_s)
            plan = self._solved_plan = self._select_plan(plan, ranges, time_s, is_minor=is_minor)
        self.plan, self.ranges, self.flows_by_path = plan, plan.graph.ranges, plan.sum_maximum_flows()
        load_s = float(compute_host_loads_s(workload, kept_ranges, self.ranges).max())
        if has_changed := self.ranges != previous_ranges:
            self._deployed_s = time_s
        self._maximum_schedulers = self._nominal_schedulers = list(map(PathScheduler, plan.maximum_flows))
        if plan.nominal_flows is not plan.maximum_flows:
            self._nominal_schedulers = list(map(PathScheduler, plan.nominal_flows))
        self.records.append(DeploymentRecord.from_plan(plan, time_s, cause, load_s, solve_s))
        return has_changed

    def _can_hold(self, host: int, layers: LayerRange | None) -> bool:
        if not layers or host in self._links.failed_uavs:
            return False
        return bool(self._workload.throughput_per_s[host, layers.first_layer, layers.layer_count - 1])

    def _plan_flows(self, ranges: HostRanges) -> FlowPlan:
        return plan_flows(StageGraph(self._links, self._workload, ranges), self._world.scenario.radio, self._streams)

    def _call_solver(self, time_s: float) -> tuple[HostRanges, float]:
        radio = self._world.scenario.radio
        problem = build_deployment_problem(self._links, radio, self._workload, self._streams, self._hosts)
        try:
            decision = decide_deployment(self._solver, problem)
        except SolverError as error:
            raise SolverError(f"the deployment of {self._workload.name}, at {time_s:g} s: {error}.") from None
        ranges = dict(zip(self._hosts.tolist(), decision.evaluation.ranges, strict=True))
        return list(map(ranges.get, range(len(self.ranges)))), decision.solve_s

    def _select_plan(self, kept: FlowPlan, ranges: HostRanges, time_s: float, *, is_minor: bool) -> FlowPlan:
        """Return `kept`, or the plan of `ranges` or of their permutation among equal hosts if that is worthwhile."""
        candidates, scenario = [ranges], self._world.scenario
        if any(kept.graph.ranges):
            candidates.insert(0, match_equal_hosts(self._workload, self._hosts, kept.graph.ranges, ranges))
        # Links that drift are expected to last as long as the current ranges have.
        horizon_s = min(scenario.duration_s - time_s, time_s - self._deployed_s if is_minor else math.inf)
        best_plan, best_gain = kept, (0.0, 0.0)
        for candidate in dict.fromkeys(map(tuple, candidates)):
            if list(candidate) != kept.graph.ranges:
                plan = self._plan_flows(list(candidate))
                if (gain := estimate_gain(kept, plan, max(horizon_s, scenario.epoch_s))) > best_gain:
                    best_plan, best_gain = plan, gain
        return best_plan


def _is_similar(plan: FlowPlan, other: FlowPlan) -> bool:
    pairs = (plan.nominal_per_s, other.nominal_per_s), (plan.latency_s, other.latency_s)
    return all(math.isclose(*pair, rel_tol=_RANGE_DRIFT) for pair in pairs)


def build_deployment_table(deployers: Iterable[Deployer]) -> ResultTable:
    """Return the table `deployments`, with a row for each plan of each of `deployers`, in order of time."""
    return convert_to_table(record for deployer in deployers for record in deployer.records)
