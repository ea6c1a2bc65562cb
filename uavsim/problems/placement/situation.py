"""The state of the simulation that a solver can read at a decision."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from uavsim.arrays import Floats, Ints
from uavsim.problems.placement.costs import Segment
from uavsim.problems.placement.task_graph import TaskGraph


class Outcome(NamedTuple):
    """A finished request. `latency_s` is NaN unless it was delivered."""

    number: int
    status: str
    latency_s: float


class UnderWay(NamedTuple):
    """A placed request with its remaining `segments`, or else with its `graph` and `pending_tasks`."""

    number: int
    holder: int  # the node that stores the request's current tensor
    segments: tuple[Segment, ...]
    result_bits: int
    deadline_s: float
    ready_s: float  # the time at which the request entered its current queue
    busy_s: float  # the elapsed time of the current computation or hop
    destination: int | None = None  # as in Request
    graph: TaskGraph | None = None
    pending_tasks: tuple[int, ...] = ()  # the indices of the tasks that have not ended


class StreamRules(NamedTuple):
    """How the engine treats the requests of one stream at one source."""

    deadline_s: float  # relative to the arrival; may be infinite
    frame_key: int  # as in the kernel's JOB record
    cancels_late_requests: bool


class KernelView(Protocol):
    """A copy of the engine's state, without undetected failures, for a compiled solver to run forecasts on."""

    scratch: Any  # a `uavsim.engine.scratch.ScratchKernels`
    layer_offsets: Mapping[str, int]  # by model name: the kernel's index of its first layer
    stream_indices: Sequence[int]  # by the ID of each request that has arrived
    deadlines_s: Floats  # likewise
    delay_s: float  # the time until a decision takes effect; 0 if it is measured
    next_decision_s: float  # the earliest time at which a deferred request is offered again

    def get_stream_rules(self, stream_index: int, source: int) -> StreamRules: ...


class Situation(Protocol):
    """The swarm at a decision. Attributes are computed on first access, so read them before the solver returns.

    Nodes are the UAVs by index, then the ground station, then the users. No attribute depends on future events.
    """

    @property
    def is_running(self) -> bool:
        """Whether the decision is part of a run, in which requests queue, and not a problem on its own."""

    @property
    def time_s(self) -> float:
        """The time of the decision."""

    @property
    def epoch_s(self) -> float:
        """The scenario's `epoch`."""

    @property
    def medium(self) -> str:
        """The radio contention model: the value of `radio.medium`."""

    @property
    def range_m(self) -> float:
        """The radio range, which may be infinite."""

    @property
    def positions_m(self) -> Floats:
        """The position of each node, by node and axis."""

    @property
    def numbers(self) -> Sequence[int]:
        """The ID of each request, which is the same in every decision and in requests.csv."""

    @property
    def arrivals_s(self) -> Floats:
        """The arrival time of each request."""

    @property
    def deadlines_s(self) -> Floats:
        """The absolute deadline of each request, which may be infinite."""

    @property
    def processor_backlog_s(self) -> Floats:
        """The time that each host needs to finish its assigned work on all its cores, plus its running loads."""

    @property
    def radio_backlog_s(self) -> Floats:
        """The time that each node needs to finish the queued and active hops of its radio."""

    @property
    def charge_j(self) -> Floats:
        """The remaining battery energy of each UAV. It is infinite without a battery."""

    @property
    def under_way(self) -> Sequence[UnderWay]:
        """The placed requests that have layers left, in order of ID."""

    @property
    def outcomes(self) -> Sequence[Outcome]:
        """The requests that finished since the last solver call."""

    @property
    def direct_rate_bps(self) -> Floats:
        """The rate of the direct link, by sending and receiving node. It is 0 without a link."""

    def copy_kernel(self) -> KernelView | None:
        """Return the engine's current state, which the next call overwrites, or None outside a run."""

    def next_hops_toward(self, targets: Sequence[int]) -> Ints:
        """Return the next hop, by node and target. It is negative without a route."""

    def route(self, source: int, target: int) -> list[int] | None:
        """Return the nodes from `source` to `target`, inclusive."""

    def predicted_rate_bps(self, horizon_s: float) -> Floats:
        """Return `direct_rate_bps` averaged over the next `horizon_s`, assuming that every UAV keeps its velocity."""
