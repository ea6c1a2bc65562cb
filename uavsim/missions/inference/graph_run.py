"""The progress of a request that runs as a task graph."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from uavsim.engine.jobs import Job
from uavsim.engine.kernel_adapter import KernelAdapter
from uavsim.problems import Request, TaskGraph
from uavsim.problems.placement.block_layouts import get_plan_layout
from uavsim.problems.placement.task_graph import COMPUTATION, TRANSFER, Task


class ResultKey(NamedTuple):
    """Identifies the result of a task, on the node that stores it, in every graph that differs only in hosts."""

    node: int
    identity: tuple[float, ...]

    @classmethod
    def from_task(cls, task: Task) -> Self:
        # The size of a transfer, and of its coding, changes if another part on its target receives the same rows.
        size = 0 if task.kind == COMPUTATION else task.amount
        return cls(task.target, (task.kind, task.block, task.part, task.producer, task.start, size))


@dataclass(slots=True, eq=False)
class GraphRun:
    """Only a failure or a lost route updates the progress, which the kernel tracks otherwise."""

    request_id: int
    request: Request
    graph: TaskGraph
    sink_index: int
    placed_s: float
    restart_s: float  # the earliest time of the next restart
    submitted_tasks: Collection[int]  # the tasks that had a job at the last update
    results: set[ResultKey] = field(default_factory=set)  # those that nodes stored at the last update
    lost_jobs: list[Job] = field(default_factory=list)  # since the last restart
    is_interrupted: bool = False  # whether it waits for the detection of a failure

    @property
    def nodes(self) -> set[int]:
        """The nodes that may store a tensor: the source, the destination, the plan's hosts and those of results."""
        hosts = (part.host for block in self.graph.plan.blocks for part in block.parts)
        return {self.graph.source, self.graph.destination, *hosts, *(key.node for key in self.results)}

    def record_results(self, unfinished_tasks: Collection[int]) -> None:
        """Add the result of each submitted task that has ended and was not lost."""
        ended_tasks = set(self.submitted_tasks).difference(unfinished_tasks, (job.task for job in self.lost_jobs))
        self.results.update(ResultKey.from_task(self.graph.task_list[task]) for task in ended_tasks)
        self.submitted_tasks = list(unfinished_tasks)

    def evict_results(self, free_bytes: Mapping[int, float]) -> None:
        """Keep the results that an unfinished task reads and, of the others, the newest that fit into `free_bytes`."""
        graph, remaining_bytes, kept_results = self.graph, defaultdict(float, free_bytes), set[ResultKey]()
        unfinished_tasks = (*self.submitted_tasks, *(job.task for job in self.lost_jobs))
        input_tasks = set(graph.final_tasks.tolist()).union(*(graph.predecessor_lists[i] for i in unfinished_tasks))
        for index, task in reversed(list(enumerate(graph.task_list))):
            if (key := ResultKey.from_task(task)) in self.results:
                size_bytes = 0 if index in input_tasks else self._count_result_bits(task) / 8
                if size_bytes <= remaining_bytes[key.node]:
                    remaining_bytes[key.node] -= size_bytes
                    kept_results.add(key)
        self.results = kept_results

    def _count_result_bits(self, task: Task) -> float:
        """Return infinity for an encoding or a decoding, whose result is a second form of a tensor and is not kept."""
        if task.kind != COMPUTATION:
            return task.amount if task.kind == TRANSFER else math.inf
        layout = get_plan_layout(self.graph.model, self.graph.plan, task.block)
        cut = task.stop - layout.model.first_layer
        return part.cut_bits[cut - layout.start] if (part := layout.parts[task.part]) else layout.model.cut_bits[cut]

    def record_lost_job(self, job: Job) -> None:
        self.lost_jobs.append(job)
        self.results.discard(ResultKey.from_task(self.graph.task_list[job.task]))  # if it ended before its report


def find_members_by_request(adapter: KernelAdapter, request_id: int | None = None) -> dict[int, dict[int, int]]:
    """Return the kernel index of each unfinished job of all task graphs or of one, by request id and task."""
    indices, jobs, members = adapter.find_graph_members(), adapter.kernel.jobs, defaultdict[int, dict[int, int]](dict)
    if request_id is not None:
        indices = indices[jobs["tag"][indices] == request_id]
    for tag, task, index in np.column_stack([jobs["tag"][indices], jobs["task"][indices], indices]).tolist():
        members[tag][task] = index
    return members
