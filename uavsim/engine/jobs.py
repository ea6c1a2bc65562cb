"""Jobs: the units of work that the engine executes, and their results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
import simpy

from uavsim.engine.kernel.state import NONE, SEND, STEP

LATENCY_COMPONENTS = ("wait_s", "queue_s", "compute_s", "transfer_s", "lost_s")  # their sum is a job's latency
DURATION_FIELDS = (*LATENCY_COMPONENTS, "load_s")


class Step(NamedTuple):
    """One step of a job. `amount` is in bits for SEND, and otherwise in seconds, at a speed factor of 1.

    DELAY is the latency of a wired link before a computation, and counts as transfer time. A computation of the
    layers from `first_layer` to `stop_layer` reserves their weights, `memory_bytes` and `work` on `target`.
    """

    kind: int
    target: int
    amount: float
    memory_bytes: float = 0.0
    work: float = 0.0
    first_layer: int = 0
    stop_layer: int = 0


class StepSequence:
    """Job steps that start at `node`, as reusable STEP records. Each computation runs on the job's current node."""

    __slots__ = ("node", "records", "targets")

    def __init__(self, node: int, steps: Sequence[Step]) -> None:
        self.node = node
        self.records = np.array([(*step[:2], NONE, *step[5:], 0, *step[2:5], 0, 0) for step in steps], STEP)
        self.targets = frozenset(step.target for step in steps if step.kind == SEND)


class Hop(NamedTuple):
    """A completed transmission over one link."""

    sender: int
    receiver: int
    rate_bps: float  # the link rate at the end of the hop
    end_s: float


@dataclass(slots=True, eq=False)
class Job:
    """A transfer or computation, and the value of its event. The durations are set when the job ends."""

    node: int  # the node that runs the computation or stores the data
    tag: int
    on_end: Callable[[Job], None] | simpy.Event | None = field(repr=False)
    start_s: float = 0.0  # the time of submission
    end_s: float = 0.0
    outcome: Literal["done", "lost", "cancelled"] | None = None
    failed_node: int | None = None  # the node whose failure aborted the job
    wait_s: float = 0.0  # the time without a route, in a WAIT step, or waiting for weights
    queue_s: float = 0.0  # the time queued for a processor or a radio
    compute_s: float = 0.0
    transfer_s: float = 0.0  # the time in completed hops
    lost_s: float = 0.0  # the time in aborted hops and computations
    load_s: float = field(default=0.0, repr=False)  # the part of `wait_s` spent waiting for weights
    hops: list[Hop] = field(default_factory=list)  # the completed hops of which the kernel notified Python
    hop_count: int = 0
    computation_count: int = field(default=0, repr=False)
    computation_end_s: float = field(default=0.0, repr=False)  # the end of the latest finished computation
    last_step_kind: int = field(default=NONE, repr=False)
    kernel_index: int = field(default=NONE, repr=False)  # NONE once the job has ended
    part: int = field(default=NONE, repr=False)  # as in kernel/graphs.py
    task: int = field(default=NONE, repr=False)  # likewise


class LostJob(NamedTuple):
    """A row of lost_jobs.csv: the failure of `uav` ended or interrupted the job `tag` at `time_s`."""

    time_s: float
    uav: int
    tag: int
    lost_s: float = 0.0  # the time in aborted hops and computations


class JobSnapshot(NamedTuple):
    """The state of a job that has not ended."""

    kernel_index: int
    tag: int
    part: int
    task: int
    node: int
    target: int
    computation_count: int
    computation_end_s: float
    ready_s: float  # the time at which the job entered its current queue
    busy_s: float  # the elapsed time of the job's running computation or hop
    is_unroutable: bool
