"""A compiled plan: the transfers and computations of one request, and their dependencies."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from uavsim.arrays import Ints
from uavsim.models import ModelProfile
from uavsim.models.accuracy import compute_accuracy
from uavsim.problems.placement.plans import Plan

TRANSFER, COMPUTATION, ENCODING, DECODING = range(4)  # all but TRANSFER run on a processor


class Task(NamedTuple):
    """One record of `TaskGraph.tasks`. The first four fields and `start` identify it across changes of hosts."""

    kind: int
    block: int  # the index of the block that it computes or supplies; the block count for the result
    part: int  # likewise, in that block
    producer: int  # the part of the previous block whose output it handles: 0 for the source, -1 for a COMPUTATION
    node: int
    target: int  # the receiver of a TRANSFER, else `node`
    amount: float  # the encoded bits of a TRANSFER, else seconds at the host's configured frequency
    delay_s: float = 0.0  # the latency of the wired link that follows a TRANSFER
    work: float = 0.0  # in the unit of the hosts' budgets
    macs: float = 0.0
    memory_bytes: float = 0.0  # as in Segment
    start: int = 0  # the layers of a COMPUTATION, in the whole model
    stop: int = 0
    owner: int = 0  # the index in `TaskGraph.weight_owners` of the model to which their weights belong
    weight_start: float = 0.0  # the interval of each layer's weights that it needs, as fractions
    weight_stop: float = 1.0


TASK: Final = np.dtype([(name, np.dtype(field_type)) for name, field_type in Task.__annotations__.items()])


@dataclass(frozen=True, eq=False)
class TaskGraph:
    """The tasks of a request in topological order. It does not depend on links, and compares by identity.

    A task starts when all its predecessors have ended. The request ends with the last of `final_tasks`.
    A solver gets it as `plan(problem, request, placement).graph`, which is None if the plan equals a list of hosts.
    In `situation.under_way`, a request that runs as a graph has its `graph` and `pending_tasks`, and no `segments`.
    """

    plan: Plan
    model: ModelProfile  # the plan's exit or variant, if it names one
    source: int
    destination: int  # a node
    codec_uses: frozenset[tuple[int, str]]  # the cuts at which something is sent encoded, with the codecs' names
    weight_owners: tuple[str, ...]
    task_list: list[Task] = field(repr=False)
    predecessor_lists: list[list[int]] = field(repr=False)  # by task

    @cached_property
    def accuracy(self) -> float | None:
        """The accuracy of `model` minus the losses of the codecs, or None if one of them is unknown."""
        return compute_accuracy(self.model, self.codec_uses)

    @cached_property
    def tasks(self) -> NDArray[np.void]:
        """`task_list` as a structured array."""
        return np.fromiter(self.task_list, TASK, len(self.task_list))

    @cached_property
    def predecessors(self) -> Ints:
        """The concatenated `predecessor_lists`, which `predecessor_offsets` delimit."""
        return np.array([index for indices in self.predecessor_lists for index in indices], np.int64)

    @cached_property
    def predecessor_offsets(self) -> Ints:
        return np.cumsum([0, *map(len, self.predecessor_lists)], dtype=np.int64)

    @cached_property
    def final_tasks(self) -> Ints:
        """The tasks without successors."""
        return np.flatnonzero(np.bincount(self.predecessors, minlength=len(self.task_list)) == 0)

    @cached_property
    def hosts(self) -> tuple[int, ...]:
        """The distinct nodes that compute, in order of first use."""
        return tuple(dict.fromkeys(task.node for task in self.task_list if task.kind != TRANSFER))

    @cached_property
    def links(self) -> dict[tuple[int, int], float]:
        """The bits of the transfers, by sender and receiver."""
        bits_by_link: dict[tuple[int, int], float] = {}
        for task in self.task_list:
            if task.kind == TRANSFER:
                bits_by_link[task[4:6]] = bits_by_link.get(task[4:6], 0) + task.amount
        return bits_by_link

    @property
    def macs(self) -> int:
        """The MACs of all layers, with the halos that are recomputed."""
        return round(sum(task.macs for task in self.task_list))

    def compute_critical_path_s(self, durations_s: list[float]) -> float:
        """Return the duration of the longest path, given that of each task."""
        ends_s: list[float] = []
        for duration_s, indices in zip(durations_s, self.predecessor_lists, strict=True):
            start_s = 0.0
            for index in indices:
                if ends_s[index] > start_s:
                    start_s = ends_s[index]
            ends_s.append(start_s + duration_s)
        return max(ends_s)
