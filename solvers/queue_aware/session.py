"""The planner's state across the decisions of one run."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from uavsim.engine.kernel.state import NONE, Record, Records
from uavsim.engine.scratch import ScratchKernels
from uavsim.problems import Assignment, Floats, PlacementProblem, Plan, Request, Situation
from uavsim.problems.placement.situation import KernelView, StreamRules

from ..common.packed import UNPLACED, write_capacity
from .candidates import MAX_UNFILTERED_HOST_COUNT, select_candidate_hosts
from .planner import plan_requests
from .plans import initialise_groups
from .state import INFEASIBLE, Tables
from .tables import allocate_workspace, build_tables, create_group

type GroupKey = tuple[Request, int]  # a request with the mean sizes, and its stream index


@dataclass
class IdleKernelView:
    """The KernelView of a problem outside a run, in which no request has a deadline or can be deferred."""

    scratch: ScratchKernels
    stream_indices: Sequence[int]
    deadlines_s: Floats
    layer_offsets: Mapping[str, int] = field(default_factory=dict)
    delay_s: float = 0.0
    next_decision_s: float = math.inf

    @classmethod
    def from_problem(cls, problem: PlacementProblem) -> IdleKernelView:
        layer_count, count = max(len(request.model.layers) for request in problem.requests), len(problem.requests)
        return cls(ScratchKernels.from_idle_network(problem.network, layer_count), [0] * count, np.full(count, np.inf))

    def get_stream_rules(self, stream_index: int, source: int) -> StreamRules:
        return StreamRules(math.inf, NONE, False)


class PlanningSession:
    """Keeps each group's history, and the tables for as long as the groups, hardware and network are unchanged."""

    def __init__(self, view: KernelView, effort: float) -> None:
        self.view, self._workspace = view, allocate_workspace(len(view.scratch.base.nodes), 0, 0)
        self._workspace.context[["last_request_id", "effort", "delay_s"]] = NONE, effort, view.delay_s
        self._groups: dict[GroupKey, Records] = {}  # one-element arrays, which are views of the tables' groups
        self._group_indices: dict[GroupKey, int] = {}
        self._tables_source: tuple[object, object] = None, None
        self._deferred_requests: set[Request] = set()
        self.has_drawn_sizes = False  # whether any prepared offer is a task with drawn sizes
        self.tables: Tables

    def is_repeated_offer(self, problem: PlacementProblem, situation: Situation) -> bool:
        """Return whether a large, busy swarm offers only requests that were deferred a moment ago."""
        if len(problem.budget) <= MAX_UNFILTERED_HOST_COUNT or not self._deferred_requests:
            return False
        last_request_id, last_s, shortest_s = self._workspace.context[["last_request_id", "now_s", "shortest_s"]].item()
        is_repeated = 0 < situation.time_s - last_s < shortest_s < math.inf and situation.numbers[-1] <= last_request_id
        is_repeated = is_repeated and self._deferred_requests.issuperset(
            request.template for request in problem.requests
        )
        return bool(is_repeated and self.view.next_decision_s == last_s and situation.processor_backlog_s.any())

    def prepare_offers(self, problem: PlacementProblem, request_ids: Sequence[int]) -> None:
        """Write the requests of `problem` to the workspace, and rebuild the tables if necessary."""
        templates = tuple([request.template for request in problem.requests])
        keys = list(zip(templates, map(self.view.stream_indices.__getitem__, request_ids), strict=True))
        group_indices = list(map(self._group_indices.get, keys))
        hardware, network = self._tables_source
        is_stale = hardware is not problem.hardware or network is not problem.network or None in group_indices
        if len(problem.budget) > MAX_UNFILTERED_HOST_COUNT:  # new requests need their own candidate hosts
            is_stale |= request_ids[-1] > self._workspace.context["last_request_id"].item()
        if len(keys) > len(self._workspace.offers):
            self._grow_workspace(2 * len(keys), 0)
        if is_stale:
            self._rebuild_tables(problem, keys)
            group_indices = list(map(self._group_indices.get, keys))
        self._workspace.request_ids[: len(keys)] = request_ids
        self._workspace.group_indices[: len(keys)] = cast(list[int], group_indices)
        self.has_drawn_sizes = templates != problem.requests
        if self.has_drawn_sizes:
            self._workspace.task_sizes[: len(keys)] = [
                (model.input_bits, (layer := model.layers[0]).macs, layer.output_bits)
                for model, _, _ in problem.requests
            ]

    def plan_offers(self, problem: PlacementProblem, now_s: float) -> Assignment:
        """Return the assignment of the prepared offers, and defer the requests that wait by choice."""
        view, tables, workspace, requests = self.view, self.tables, self._workspace, problem.requests
        write_capacity(problem, tables.packed.host_indices, tables.packed.capacity)
        base, trial, request_count = view.scratch.base, view.scratch.trial, len(requests)
        plan_count = plan_requests(
            tables, workspace, base, trial, view.deadlines_s, request_count, now_s, view.next_decision_s
        )
        assignment: list[list[int] | None] = [None] * request_count
        paths = workspace.paths[:plan_count]
        if len(tables.hosts) < len(problem.budget):
            paths = tables.packed.host_indices.take(paths, mode="clip")
        for offer, path in zip(self._plan_offers[:plan_count].tolist(), paths.tolist(), strict=True):
            if offer != NONE:
                assignment[offer] = path[: len(requests[offer].model.layers)]
        if None in assignment:
            rows = tables.groups[["status", "waiting_count"]].tolist()
            for (request, _), (status, waiting_count) in zip(self._group_indices, rows, strict=True):
                if waiting_count and status != INFEASIBLE:
                    problem.defer(request)
        self._deferred_requests = set(problem.unplaced_reasons)
        return assignment

    def plan_from_seeds(self, problem: PlacementProblem, now_s: float, seeds: Assignment) -> Assignment:
        """Plan the offers both from nothing and from the assignment `seeds`, and keep the better result."""
        workspace, hosts = self._workspace, self.tables.packed.host_indices
        history = [workspace.context, workspace.use_counts, self.tables.groups]
        initial_history, outcomes = [array.copy() for array in history], []
        for index, path in enumerate(seeds):
            assert not isinstance(path, Plan)
            workspace.seeds[index, : len(path or [0])] = UNPLACED if path is None else hosts.searchsorted(path)
        for has_seeds in (False, True):
            for array, initial_array in zip(history, initial_history, strict=True):
                array[:] = initial_array
            workspace.context["has_seeds"] = has_seeds
            problem.unplaced_reasons.clear()
            assignment = self.plan_offers(problem, now_s)
            if not has_seeds and workspace.context["waits_for_capacity"].item():  # the seeds would place all that fits
                return assignment
            plans = workspace.plans[: workspace.context["plan_count"].item()]
            key = plans["is_late"].sum() - len(plans), (plans["end_s"] + plans["extra_cost"]).sum()
            outcomes.append((key, assignment, dict(problem.unplaced_reasons), [array.copy() for array in history]))
        _, assignment, reasons, final_history = min(outcomes, key=lambda outcome: outcome[0])
        for array, final_array in zip(history, final_history, strict=True):
            array[:] = final_array
        workspace.context["has_seeds"] = False
        problem.unplaced_reasons.clear()
        problem.unplaced_reasons.update(reasons)
        return assignment

    @property
    def context(self) -> Record:
        """The CONTEXT record of the last decision."""
        return self._workspace.context[0]

    @property
    def node_backlog_s(self) -> Floats:
        """By resource (RADIO, PROCESSOR) and node. Only the radios' backlogs include the last decision's plans."""
        return self._workspace.node_backlog_s

    @property
    def now_s(self) -> float:
        return float(self.context["now_s"])

    def get_slack_s(self, offer_index: int) -> float:
        """Return the time until the deadline of a planned offer."""
        return float(self._workspace.offers[offer_index]["deadline_s"]) - self.now_s

    def get_offer(self, offer_index: int) -> tuple[int, Record]:
        """Return the request ID of a prepared offer, and its GROUP record."""
        workspace = self._workspace
        return workspace.request_ids.item(offer_index), self.tables.groups[workspace.group_indices[offer_index]]

    def amend_history(self, offer_index: int, placed_change: int, late_change: int, *, is_on_time: bool) -> None:
        """Record that a caller has changed the numbers of placed and of late requests in an offer's group."""
        group = self.get_offer(offer_index)[1]
        group["waiting_count"] -= placed_change
        group["recent_miss_count"] = max(0.0, group["recent_miss_count"] + late_change)
        if is_on_time:
            group["last_on_time_s"] = self.context["now_s"]

    def _grow_workspace(self, offer_count: int, layer_count: int) -> None:
        old = self._workspace
        sizes = len(old.use_counts), max(offer_count, len(old.offers)), max(layer_count, old.paths.shape[1])
        self._workspace = allocate_workspace(*sizes)._replace(context=old.context, use_counts=old.use_counts)
        self._plan_offers = self._workspace.plans["offer"]

    def _rebuild_tables(self, problem: PlacementProblem, offered_keys: list[GroupKey]) -> None:
        """Build tables for the offered groups and, in a small swarm, for the others that may soon have requests."""
        keys, view = dict.fromkeys(offered_keys), self.view
        if problem.num_hosts <= MAX_UNFILTERED_HOST_COUNT and self._group_indices:
            is_active = self.tables.groups["rate_per_s"] > 0
            keys = {key: None for key, index in self._group_indices.items() if is_active[index]} | keys
        if keys.keys() == self._group_indices.keys():
            keys, groups = dict.fromkeys(self._group_indices), self.tables.groups
        else:
            for key, request in zip(offered_keys, problem.requests, strict=True):
                if key not in self._groups:
                    rules = view.get_stream_rules(key[1], request.source)
                    self._groups[key] = create_group(problem, request, rules, view.layer_offsets)
            groups = np.concatenate([self._groups[key] for key in keys])
            self._groups |= {key: groups[index : index + 1] for index, key in enumerate(keys)}
        self._group_indices = {key: index for index, key in enumerate(keys)}
        hosts = select_candidate_hosts(problem)
        self.tables = build_tables(problem, [request for request, _ in keys], groups, hosts)
        self._tables_source = problem.hardware, problem.network
        if (layer_count := self.tables.bits.shape[1] - 1) > self._workspace.paths.shape[1]:
            self._grow_workspace(0, layer_count)
        view.scratch.load_routes([*hosts.tolist(), *groups["destination"].tolist()])
        initialise_groups(self.tables, self._workspace, view.scratch.base)
