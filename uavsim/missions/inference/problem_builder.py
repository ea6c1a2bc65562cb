"""Construction of the placement problem that a solver receives."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from uavsim.arrays import Bools, Floats, Ints, as_read_only_array
from uavsim.missions.inference.hosts import HostResources
from uavsim.problems import Hardware, Outcome, PlacementProblem, Request, UnderWay
from uavsim.problems.placement.situation import KernelView
from uavsim.problems.solving import exclude_from_solve_time
from uavsim.world import LinkState, World


class RequestMetadata(NamedTuple):
    """The ids of the offered requests, and the accessors of their times by id."""

    request_ids: Sequence[int]
    get_arrival_s: Callable[[int], float]
    get_deadline_s: Callable[[int], float]


class FreeCapacity(NamedTuple):
    """The fields of a PlacementProblem that reservations change, as new arrays."""

    memory_bytes: Floats
    budget: Floats
    is_reserved: Bools | None = None
    reserved_shards: Mapping[tuple[int, int], tuple[float, float]] = {}


class SwarmLoad:
    """The work that the swarm has already accepted. This base class describes an idle swarm."""

    is_running = False

    def __init__(self, world: World, hosts: HostResources) -> None:
        self._node_count, self.hosts = len(world.nodes), hosts

    def get_free_capacity(self) -> FreeCapacity:
        return FreeCapacity(self.hosts.memory_bytes.copy(), self.hosts.compute_budget.copy())

    def copy_kernel(self, known_links: LinkState) -> KernelView | None:
        return None

    def get_hardware(self) -> Hardware:
        """Return the hardware with the current load times."""
        return self.hosts.hardware

    def compute_processor_backlog_s(self) -> Floats:
        return np.zeros(len(self.hosts.compute_budget))

    def compute_radio_backlog_s(self) -> Floats:
        return np.zeros(self._node_count)

    def get_charge_j(self) -> Floats:
        return self.hosts.battery_j

    def list_active_requests(self) -> list[UnderWay]:
        return []

    def list_new_outcomes(self) -> list[Outcome]:
        return []


class SituationSnapshot:
    """The `Situation` of one decision. After `close`, the load may have changed, so reading it raises RuntimeError."""

    def __init__(
        self, world: World, time_s: float, failed_uavs: frozenset[int], metadata: RequestMetadata, load: SwarmLoad
    ) -> None:
        self.time_s, self.epoch_s = time_s, world.scenario.epoch_s
        self.is_running = load.is_running
        self.medium: str = world.scenario.radio.medium
        self.range_m = world.scenario.radio.range_m or math.inf
        self.links = world.predict_links(time_s, failed_uavs, load.hosts.config.look_ahead_s)
        self.positions_m, self.direct_rate_bps = self.links.positions_m, self.links.rate_bps
        self._world, self._metadata = world, metadata
        self._open_load: SwarmLoad | None = load

    def close(self) -> None:
        self._open_load = None

    @property
    def _load(self) -> SwarmLoad:
        if self._open_load is None:
            raise RuntimeError("problem.situation was accessed after the solver call returned; read it during the call")
        return self._open_load

    @cached_property
    def numbers(self) -> tuple[int, ...]:
        return tuple(self._metadata.request_ids)

    @cached_property
    def arrivals_s(self) -> Floats:
        return as_read_only_array(list(map(self._metadata.get_arrival_s, self.numbers)))

    @cached_property
    def deadlines_s(self) -> Floats:
        return as_read_only_array(list(map(self._metadata.get_deadline_s, self.numbers)))

    @cached_property
    @exclude_from_solve_time
    def processor_backlog_s(self) -> Floats:
        return as_read_only_array(self._load.compute_processor_backlog_s())

    @cached_property
    @exclude_from_solve_time
    def radio_backlog_s(self) -> Floats:
        return as_read_only_array(self._load.compute_radio_backlog_s())

    @cached_property
    @exclude_from_solve_time
    def charge_j(self) -> Floats:
        return as_read_only_array(self._load.get_charge_j())

    @cached_property
    @exclude_from_solve_time
    def under_way(self) -> Sequence[UnderWay]:
        return self._load.list_active_requests()

    @cached_property
    @exclude_from_solve_time
    def outcomes(self) -> Sequence[Outcome]:
        return self._load.list_new_outcomes()

    @exclude_from_solve_time
    def copy_kernel(self) -> KernelView | None:
        return self._load.copy_kernel(self.links)

    def route(self, source: int, target: int) -> list[int] | None:
        return self.links.find_route(source, target)

    def next_hops_toward(self, targets: Sequence[int]) -> Ints:
        return self.links.next_hops_toward(targets)

    @exclude_from_solve_time
    def predicted_rate_bps(self, horizon_s: float) -> Floats:
        return self._world.predict_links(self.time_s, self.links.failed_uavs, horizon_s).rate_bps


def build_placement_problem(
    world: World,
    hosts: HostResources,
    time_s: float,
    requests: Sequence[Request],
    metadata: RequestMetadata | None = None,
    load: SwarmLoad | None = None,
    failed_uavs: frozenset[int] | None = None,
) -> PlacementProblem:
    """Return the problem at `time_s`, in which `failed_uavs` have no capacity or links. No argument is modified.

    By default the requests have just arrived, the swarm is idle, and every failure is detected.
    """
    load = load or SwarmLoad(world, hosts)
    failed_uavs = world.get_failed_uavs(time_s) if failed_uavs is None else failed_uavs
    metadata = metadata or RequestMetadata(range(len(requests)), lambda _: time_s, lambda _: math.inf)
    memory_bytes, budget, is_reserved, shards = load.get_free_capacity()
    if failed_uavs:
        memory_bytes[list(failed_uavs)] = budget[list(failed_uavs)] = 0
    snapshot, ground_index = SituationSnapshot(world, time_s, failed_uavs, metadata, load), world.ground_index
    memory_bytes, budget = as_read_only_array(memory_bytes), as_read_only_array(budget)
    hardware, links = load.get_hardware(), snapshot.links
    if hosts.config.battery_exponent and hosts.energy_cost_model:
        hardware = hosts.energy_cost_model.apply_cost_rates(hardware, world.transmit_power_w, load.get_charge_j())
    fields = tuple(requests), memory_bytes, budget, ground_index, hardware, links, math.inf, snapshot, is_reserved
    return PlacementProblem(*fields, reserved_shards=shards)
