"""The interface through which a mission offers its requests to controllers and environments."""

from typing import NamedTuple, Protocol

from uavsim.arrays import Bools, Floats, Ints
from uavsim.problems import Workload


class TaskState(NamedTuple):
    """Read-only arrays that stay valid. They exclude the requests that arrive in the current instant."""

    # By node.
    backlog_s: Floats  # the remaining processor time of placed work, per core, at the current frequency
    radio_backlog_s: Floats
    # By source, at the current time.
    waiting_count: Floats  # requests that wait for the solver
    unfinished_count: Floats  # requests that have arrived and not ended
    oldest_age_s: Floats  # of the oldest unfinished request, or 0 without one
    # By source, since time 0.
    arrived_count: Floats
    delivered_count: Floats
    on_time_count: Floats
    undelivered_count: Floats
    latency_sum_s: Floats  # of the delivered requests
    unfinished_integral_s: Floats  # the time integral of `unfinished_count`


class TaskPort(Protocol):
    source_nodes: Ints
    host_nodes: Ints  # the hosts that every source may use
    is_source_host: Bools  # by source: whether it can compute its own requests
    offload_hosts: Ints  # by source, in force: a node, or −1 if the solver places. Each change makes a new array
    offload_fractions: Floats

    @property
    def workload(self) -> Workload: ...

    def set_offload(self, hosts: Ints, fractions: Floats) -> None:
        """Copy the valid `hosts` and `fractions` by source, for the requests from now on. A host of −1 unsets both."""

    def begin_interval(self) -> None:
        """Apply `control.offloading` to the sources that are unset. Call this after each step's actions."""

    def read_state(self) -> TaskState: ...
