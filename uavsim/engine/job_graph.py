"""A task graph as the kernel's records, which any number of requests can submit."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from uavsim.arrays import Floats
from uavsim.engine.kernel.graph_submission import MEMBER, GraphArrays
from uavsim.engine.kernel.state import COMPUTE, DELAY, NONE, SEND, STEP, Records
from uavsim.problems.placement.task_graph import COMPUTATION, TRANSFER, TaskGraph


class JobGraph(NamedTuple):
    """One job for each task. A transfer to a distant server has a DELAY as its second step."""

    arrays: GraphArrays
    targets: frozenset[int]  # of its transfers

    @classmethod
    def from_task_graph(
        cls, graph: TaskGraph, layer_offsets: Mapping[str, int], speed_factors: Floats | None = None
    ) -> Self:
        """`layer_offsets` is as in ResidentWeights. Pass `speed_factors`, by host, only for a scratch kernel."""
        tasks, members = graph.tasks, _build_members(graph)
        steps = np.zeros(members["stop_step"][-1], STEP)
        steps["kind"], steps["amount"] = DELAY, tasks["delay_s"].repeat(members["stop_step"] - members["first_step"])
        first_steps = _build_first_steps(graph, layer_offsets)
        if speed_factors is not None:
            is_computed = tasks["kind"] != TRANSFER
            first_steps["amount"][is_computed] /= speed_factors[tasks["node"][is_computed]]
        steps[members["first_step"]] = first_steps
        targets = frozenset(tasks["target"][tasks["kind"] == TRANSFER].tolist())
        return cls(GraphArrays(members, steps, graph.predecessors, graph.destination), targets)

    @property
    def job_count(self) -> int:
        """The number of jobs, with the sink."""
        return len(self.arrays.members) + 1

    @property
    def max_step_count(self) -> int:
        """An upper bound on the records of `kernel.steps` that its steps and edges occupy."""
        return sum(map(len, self.arrays[:3]))

    def get_steps(self, task: int) -> Records:
        member = self.arrays.members[task]
        return self.arrays.steps[member["first_step"] : member["stop_step"]]


def _build_members(graph: TaskGraph) -> Records:
    tasks, blocks, offsets = graph.tasks, graph.plan.blocks, graph.predecessor_offsets
    members, step_counts = np.zeros(len(tasks), MEMBER), 1 + (tasks["delay_s"] > 0)
    members["node"], members["stop_step"] = tasks["node"], step_counts.cumsum()
    members["first_step"] = members["stop_step"] - step_counts
    members["first_predecessor"], members["stop_predecessor"] = offsets[:-1], offsets[1:]
    members["is_final"][graph.final_tasks] = True
    members["stage"] = np.array([0, *(block.stop for block in blocks)])[tasks["block"]]
    # A transfer belongs to the branch that it supplies or, at a join, to the one that it ends.
    is_split = np.array([*(len(block.parts) > 1 for block in blocks), False])
    producers = np.where(is_split[tasks["block"] - 1], tasks["producer"], NONE)
    members["part"] = np.where(is_split[tasks["block"]], tasks["part"], producers)
    return members


def _build_first_steps(graph: TaskGraph, layer_offsets: Mapping[str, int]) -> Records:
    tasks = graph.tasks
    steps, is_transfer, has_layers = np.zeros(len(tasks), STEP), tasks["kind"] == TRANSFER, tasks["kind"] == COMPUTATION
    steps["kind"] = np.where(is_transfer, SEND, COMPUTE)
    for name in ("target", "amount", "memory_bytes", "work"):
        steps[name] = tasks[name]
    # Encoding and decoding are segments without layers.
    offsets = np.array([layer_offsets[name] for name in graph.weight_owners])[tasks["owner"]]
    offsets = np.where(has_layers, offsets, ~is_transfer)
    steps["first_layer"], steps["stop_layer"] = offsets + tasks["start"], offsets + tasks["stop"]
    is_shard = tasks["weight_stop"] - tasks["weight_start"] < 1
    steps["shard_start"], steps["shard_stop"] = tasks["weight_start"], tasks["weight_stop"] * is_shard
    steps["batch_key"][has_layers] = _list_batch_keys(graph, tasks[["block", "part"]][has_layers].tolist())
    return steps


def _list_batch_keys(graph: TaskGraph, parts: list[tuple[int, int]]) -> list[int]:
    """Return for each of `parts` 0 if it is a whole block, or else a hash of its region and the cut of that."""
    blocks, first_layer = graph.plan.blocks, graph.model.first_layer
    return [
        hash((blocks[block].parts[part][1:], first_layer + blocks[block].stop)) if len(blocks[block].parts) > 1 else 0
        for block, part in parts
    ]
