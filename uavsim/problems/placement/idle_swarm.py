"""The situation of a placement problem outside a run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from uavsim.arrays import Floats, Ints, as_read_only_array
from uavsim.problems.placement.problem import RoutedNetwork
from uavsim.problems.placement.situation import Outcome, UnderWay


@dataclass(frozen=True, eq=False)
class IdleSwarm:
    """The Situation of a stationary swarm at time 0, in which every route is one hop."""

    positions_m: Floats
    direct_rate_bps: Floats
    numbers: Sequence[int]
    arrivals_s: Floats
    deadlines_s: Floats
    processor_backlog_s: Floats
    radio_backlog_s: Floats
    charge_j: Floats
    is_running: bool = False
    time_s: float = 0.0
    epoch_s: float = 1.0
    medium: str = "half_duplex"
    range_m: float = math.inf
    under_way: Sequence[UnderWay] = ()
    outcomes: Sequence[Outcome] = ()

    @classmethod
    def from_network(
        cls, network: RoutedNetwork, host_count: int, request_count: int, positions_m: Floats | None = None
    ) -> IdleSwarm:
        """Return the situation without backlogs or deadlines. By default, all nodes are at the origin."""
        s_per_bit = np.ascontiguousarray(network.all_s_per_bit)
        return cls(
            positions_m=as_read_only_array(np.zeros((len(s_per_bit), 3)) if positions_m is None else positions_m),
            direct_rate_bps=as_read_only_array(1 / np.where(s_per_bit > 0, s_per_bit, np.inf)),
            numbers=range(request_count),
            arrivals_s=as_read_only_array(np.zeros(request_count)),
            deadlines_s=as_read_only_array(np.full(request_count, np.inf)),
            processor_backlog_s=as_read_only_array(np.zeros(host_count)),
            radio_backlog_s=as_read_only_array(np.zeros(len(s_per_bit))),
            charge_j=as_read_only_array(np.full(len(s_per_bit) - 1, np.inf)),
        )

    def copy_kernel(self) -> None:
        return None

    def next_hops_toward(self, targets: Sequence[int]) -> Ints:
        return np.where(self.direct_rate_bps[:, list(targets)] > 0, targets, -1)

    def route(self, source: int, target: int) -> list[int] | None:
        if source == target:
            return [source]
        return [source, target] if self.direct_rate_bps[source, target] else None

    def predicted_rate_bps(self, horizon_s: float) -> Floats:
        return self.direct_rate_bps
