"""The remaining work of an interrupted task graph, and new hosts for its parts on unusable nodes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from uavsim.engine.kernel.state import NONE
from uavsim.missions.inference.graph_run import GraphRun, ResultKey
from uavsim.models.accuracy import find_accuracy_violation
from uavsim.problems import InfeasibleError, PlacementProblem, RequestPlan, Room, TaskGraph
from uavsim.problems.placement.evaluator import evaluate_graph
from uavsim.problems.placement.plan_compiler import compile_plan
from uavsim.problems.placement.task_graph import ENCODING, TRANSFER, Task

MAX_CANDIDATE_COUNT = 16  # the number of replacement hosts that are evaluated

type _PartIndex = tuple[int, int]  # a block, and a part of it


class Member(NamedTuple):
    """An unfinished job of the interrupted graph."""

    task: Task
    kernel_index: int
    node: int  # which may be a relay
    has_started: bool  # whether all its predecessors have ended
    is_unroutable: bool


class Remainder(NamedTuple):
    """The tasks of `graph` that the request still needs."""

    graph: TaskGraph
    job_indices: dict[int, int]  # by task: the kernel index of its existing job, or NONE
    waiting_tasks: list[int]  # in order: those that have not started


class GraphReplanner:
    """`problem` is the swarm as a solver would see it. A node without a route to the destination is unusable."""

    def __init__(self, problem: PlacementProblem, run: GraphRun, members: Sequence[Member], has_input: bool) -> None:
        self._problem, self._run, self._has_input = problem, run, has_input
        s_per_bit = problem.network.get_s_per_bit_toward([run.graph.destination])[:, 0]
        unusable = self._unusable_nodes = set(np.flatnonzero(s_per_bit == math.inf).tolist())
        targets = {member.task.target for member in members if member.is_unroutable and member.node not in unusable}
        unusable |= targets - {run.graph.destination}
        self._members = {
            ResultKey.from_task(member.task): member
            for member in members
            if unusable.isdisjoint((member.node, member.task.target))
        }

    def find_remainder(self, graph: TaskGraph) -> Remainder:
        """Search backward from the final tasks, up to stored results and started jobs."""
        job_indices, waiting_tasks, stack = dict[int, int](), list[int](), graph.final_tasks.tolist()
        while stack:
            if (index := stack.pop()) in job_indices:
                continue
            key = ResultKey.from_task(task := graph.task_list[index])
            member = self._members.get(key)
            if member and member.has_started:
                job_indices[index] = member.kernel_index
            elif key not in self._run.results or key.node in self._unusable_nodes:
                job_indices[index] = member.kernel_index if member and member.node == task.node else NONE
                waiting_tasks.append(index)
                stack += graph.predecessor_lists[index]
        return Remainder(graph, job_indices, sorted(waiting_tasks))

    def replace_hosts(self, remainder: Remainder) -> Remainder | None:
        """Return a feasible remainder without unusable nodes, or None.

        The needed parts of one node move to one host. If none has room for them all, they are divided.
        """
        if self._lacks_input(remainder):
            return None
        while parts := self._list_unusable_parts(remainder):
            while not (moved_remainder := self._move_parts(remainder.graph, parts)):
                if not (parts := parts[: len(parts) // 2]):
                    return None
            remainder = moved_remainder
        return remainder if self._estimate_latency_s(remainder) < math.inf else None

    def _lacks_input(self, remainder: Remainder) -> bool:
        graph = remainder.graph
        is_available = self._has_input and graph.source not in self._unusable_nodes
        return not (is_available or all(graph.predecessor_lists[index] for index in remainder.waiting_tasks))

    def _list_unusable_parts(self, remainder: Remainder) -> list[_PartIndex]:
        """Return the needed parts of one unusable node, in order."""
        parts_by_node: dict[int, set[_PartIndex]] = {}
        for task in (remainder.graph.task_list[index] for index in remainder.waiting_tasks):
            if task.kind in (TRANSFER, ENCODING) and task.node in self._unusable_nodes:
                parts_by_node.setdefault(task.node, set()).add((task.block - 1, task.producer))
            if task.kind != ENCODING and task.target in self._unusable_nodes:
                parts_by_node.setdefault(task.target, set()).add((task.block, task.part))
        return sorted(next(iter(parts_by_node.values()), ()))

    def _move_parts(self, graph: TaskGraph, parts: list[_PartIndex]) -> Remainder | None:
        """Move `parts` to the host with the least sum of backlog and remaining latency, if one is feasible."""
        problem, best_remainder, min_time_s = self._problem, None, math.inf
        assert problem.situation
        backlog_s = problem.situation.processor_backlog_s
        for host in self._list_candidates(graph):
            plan = graph.plan
            for block, part in parts:
                plan = plan.replace_host(block, part, host)
            remainder = self.find_remainder(compile_plan(problem.hardware, self._run.request, graph.destination, plan))
            if (time_s := backlog_s[host] + self._estimate_latency_s(remainder)) < min_time_s:
                best_remainder, min_time_s = remainder, time_s
        return best_remainder

    def _list_candidates(self, graph: TaskGraph) -> list[int]:
        """Return the usable hosts that have the shortest backlogs and are nearest to the graph."""
        problem = self._problem
        assert problem.situation
        usable_nodes = (node for node in (graph.source, *graph.hosts) if node not in self._unusable_nodes)
        s_per_bit = problem.network.get_s_per_bit_toward([next(usable_nodes, graph.destination)])[:, 0]
        input_times_s = s_per_bit[: problem.num_hosts] * max(graph.model.input_bits, 1)
        times_s = problem.situation.processor_backlog_s + input_times_s
        hosts = np.argsort(times_s[: problem.num_servers], kind="stable").tolist()
        usable_hosts = [host for host in hosts if problem.hardware.is_host[host] and host not in self._unusable_nodes]
        return usable_hosts[:MAX_CANDIDATE_COUNT]

    def _estimate_latency_s(self, remainder: Remainder) -> float:
        """Return the critical path of the waiting tasks on usable nodes, or infinity if they are infeasible."""
        graph, run = remainder.graph, self._run
        violation = find_accuracy_violation(run.request.model, graph.model, graph.codec_uses | run.graph.codec_uses)
        if violation or self._lacks_input(remainder):
            return math.inf
        tasks, unusable = graph.task_list, self._unusable_nodes
        indices = [
            index for index in remainder.waiting_tasks if unusable.isdisjoint((tasks[index].node, tasks[index].target))
        ]
        if not indices:
            return 0.0
        try:
            cost, latency_s = evaluate_graph(self._problem, _select_tasks(graph, indices))
            new_tasks = _select_tasks(graph, [index for index in indices if remainder.job_indices[index] == NONE])
            Room(self._problem).reserve_plan(RequestPlan((), cost, latency_s, new_tasks))
        except InfeasibleError:
            return math.inf
        return latency_s


def _select_tasks(graph: TaskGraph, indices: list[int]) -> TaskGraph:
    """Return the subgraph of the tasks in the sorted `indices`."""
    new_indices = {index: new_index for new_index, index in enumerate(indices)}
    predecessor_lists = [
        [new_indices[other] for other in graph.predecessor_lists[index] if other in new_indices] for index in indices
    ]
    return replace(graph, task_list=[graph.task_list[index] for index in indices], predecessor_lists=predecessor_lists)
