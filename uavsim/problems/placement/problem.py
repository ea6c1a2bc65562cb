"""The placement problem and its solution."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, Protocol

import numpy as np

from uavsim.arrays import Bools, Floats, Ints, as_read_only_array
from uavsim.models import ModelProfile
from uavsim.problems.placement.costs import Hardware, LayerCosts
from uavsim.problems.placement.plans import Plan
from uavsim.problems.placement.situation import Situation

DEFAULT_PLACEMENT_SOLVER = "queue_aware"
DEFERRED = "deferred"

type Placement = Sequence[int] | Plan  # a host per layer, or a plan
type Assignment = Sequence[Placement | None]  # by request; None if it is unplaced


class Request(NamedTuple):
    """The layers to run, and the host that stores their input. Requests compare by value.

    The `model` of a request that resumes after a failure has only the layers from `model.first_layer` on. A generic
    task is a model of one layer, with `is_task`, its drawn sizes, and its cycles as `macs`.
    """

    model: ModelProfile
    source: int
    destination: int | None = None  # the UAV or user that receives the result, or None for the ground station

    @property
    def min_accuracy(self) -> float | None:
        """The accuracy that a plan with codecs, an exit or a variant must keep."""
        return self.model.min_accuracy

    @property
    def template(self) -> Request:
        """The request that represents this one's group: itself, or for drawn sizes the one with the mean sizes."""
        return Request(model, self.source, self.destination) if (model := self.model.template) else self


class RoutedNetwork(Protocol):
    """Times per bit along the best routes between nodes: infinite without a route, and 0 from a node to itself."""

    def get_s_per_bit(self, source: int, target: int) -> float: ...

    def get_s_per_bit_toward(self, targets: Sequence[int]) -> Floats:
        """Return the time per bit, by node and target."""

    def next_hops_toward(self, targets: Sequence[int]) -> Ints:
        """Return the next hop, by node and target. It is negative at the target, and without a route."""

    @property
    def all_s_per_bit(self) -> Floats: ...


@dataclass(frozen=True, eq=False)
class MatrixNetwork:
    """A RoutedNetwork defined by a matrix, in which every route is one hop."""

    all_s_per_bit: Floats

    @classmethod
    def from_uav_rates(cls, rate_bps: Floats, ground_bps: Floats) -> MatrixNetwork:
        """Build from `rate_bps` between UAVs and `ground_bps` from each UAV to the ground. 0 means no route."""
        node_rate_bps = np.zeros((len(ground_bps) + 1, len(ground_bps) + 1))
        node_rate_bps[:-1, :-1], node_rate_bps[:-1, -1] = rate_bps, ground_bps
        return cls.from_node_rates(node_rate_bps)

    @classmethod
    def from_node_rates(cls, rate_bps: Floats) -> MatrixNetwork:
        """Build from `rate_bps` between all nodes, of which the last is the ground station."""
        with np.errstate(divide="ignore", over="ignore"):
            return cls(as_read_only_array(np.where(np.eye(len(rate_bps), dtype=bool), 0, 1 / rate_bps)))

    def get_s_per_bit(self, source: int, target: int) -> float:
        return self.all_s_per_bit.item(source, target)

    def get_s_per_bit_toward(self, targets: Sequence[int]) -> Floats:
        return self.all_s_per_bit[:, list(targets)]

    def next_hops_toward(self, targets: Sequence[int]) -> Ints:
        is_remote = np.arange(len(self.all_s_per_bit))[:, None] != targets
        return np.where(is_remote & np.isfinite(self.get_s_per_bit_toward(targets)), targets, -1)


@dataclass(frozen=True, eq=False)
class PlacementProblem:
    """Assign a host to each layer of each request, within every host's memory and budget, at minimum total cost.

    A host's index is its node's: the UAVs, then the ground station if it computes or if there are users, then the
    users. A failed UAV has no capacity and no routes, and a node that does not compute has no capacity. A user runs
    only the first layers of its own requests, so the link costs toward it are infinite.

    In a run `unplaced_penalty_s` is infinite, so placing more requests takes priority over cost.
    """

    requests: tuple[Request, ...]  # oldest first
    memory_bytes: Floats  # by host, the memory that is not reserved. Weights that can be evicted count as free
    budget: Floats  # the work that each host can still accept; may be infinite
    num_uavs: int
    hardware: Hardware = field(repr=False)
    network: RoutedNetwork = field(repr=False)
    unplaced_penalty_s: float = math.inf
    situation: Situation | None = field(default=None, repr=False)  # an IdleSwarm for a problem file
    # By host and layer of `hardware.resident_weights`: whether earlier requests have reserved it. None means no layer.
    is_reserved: Bools | None = field(default=None, repr=False)
    # By `Request.template`: why requests are unplaced, as `Room.take` and `defer` record it. Copies share it.
    unplaced_reasons: dict[Request, str] = field(default_factory=dict, repr=False)
    # By host and layer, as `is_reserved`: the interval of the layer's weights that shards have reserved, as fractions.
    reserved_shards: Mapping[tuple[int, int], tuple[float, float]] = field(default_factory=dict, repr=False)

    @property
    def num_hosts(self) -> int:
        """The length of every array that is indexed by host."""
        return len(self.memory_bytes)

    @property
    def ground_host(self) -> int | None:
        """The ground station's host index, or None if it does not compute."""
        return self.num_uavs if self.num_hosts > self.num_uavs and self.hardware.is_host[self.num_uavs] else None

    @property
    def user_hosts(self) -> range:
        """The host index of each user, whether or not it computes."""
        return range(self.num_uavs + 1, self.num_hosts)

    @property
    def num_servers(self) -> int:
        """The number of hosts that accept other nodes' layers. They come first: the UAVs, and `ground_host`."""
        return self.num_uavs + (self.ground_host is not None)

    def costs(self, model: ModelProfile) -> LayerCosts:
        """Return the sizes of the layers of `model`, and their times and costs on each host."""
        return self.hardware.get_layer_costs(model)

    def defer(self, request: Request) -> None:
        """Record that the solver leaves requests equal to `request` unplaced because queues are long.

        With `decide = "arrival"`, the solver is then also called whenever a hop ends.
        """
        self.unplaced_reasons[request.template] = DEFERRED

    def get_destination(self, request: Request) -> int:
        """Return the node that receives the result of `request`. The ground station is node `num_uavs`."""
        return self.num_uavs if request.destination is None else request.destination

    def compute_result_cost_per_bit(self, request: Request) -> Floats:
        """Return the cost per bit from each host to the destination of `request`. It is infinite without a route."""
        if request.destination is None:
            return self.ground_cost_per_bit
        return self.compute_cost_per_bit_toward([request.destination])[: self.num_hosts, 0]

    @property
    def link_s_per_bit(self) -> Floats:
        """The time per bit, by sending and receiving host. It is infinite without a route, and toward a user."""
        if not self.user_hosts:
            return self.network.all_s_per_bit[: self.num_hosts, : self.num_hosts]
        cache = self.hardware.get_plan_cache(self.network)
        if (s_per_bit := cache.get("link_s_per_bit")) is None:
            s_per_bit = cache["link_s_per_bit"] = self.compute_link_times_s(np.arange(self.num_hosts))
        return as_read_only_array(s_per_bit)

    @cached_property
    def ground_s_per_bit(self) -> Floats:
        """The time per bit from each host to the ground station. It is infinite without a route."""
        return as_read_only_array(self.network.get_s_per_bit_toward([self.num_uavs])[: self.num_hosts, 0])

    def compute_cost_per_bit_toward(self, targets: Sequence[int]) -> Floats:
        """Return the route's time plus its weighted energy, per bit, by node and target."""
        s_per_bit, cost_rates = self.network.get_s_per_bit_toward(targets), self.hardware.energy_cost_rates
        if cost_rates is None or not len(targets):
            return s_per_bit
        return s_per_bit + cost_rates.compute_route_cost_per_bit(s_per_bit, self.network.next_hops_toward(targets))

    def get_cost_per_bit(self, source: int, target: int) -> float:
        """Return the time plus the weighted energy, per bit, of the route from node `source` to node `target`."""
        if target not in self._cost_per_bit_cache:
            self._cost_per_bit_cache[target] = self.compute_cost_per_bit_toward([target])
        return self._cost_per_bit_cache[target].item(source)

    @cached_property
    def _cost_per_bit_cache(self) -> dict[int, Floats]:
        return {}

    @cached_property
    def link_cost_per_bit(self) -> Floats:
        """`link_s_per_bit` plus the weighted energy of each route."""
        if self.hardware.energy_cost_rates is None:
            return self.link_s_per_bit
        return as_read_only_array(self.compute_link_costs(np.arange(self.num_hosts)))

    def compute_link_costs(self, hosts: Ints) -> Floats:
        """Return the submatrix of `link_cost_per_bit` for the sorted `hosts`, without the routes to other hosts."""
        return self._build_link_matrix(hosts, self.compute_cost_per_bit_toward)

    def compute_link_times_s(self, hosts: Ints) -> Floats:
        """Return the submatrix of `link_s_per_bit` for the sorted `hosts`."""
        return self._build_link_matrix(hosts, self.network.get_s_per_bit_toward)

    def _build_link_matrix(self, hosts: Ints, compute_columns: Callable[[Sequence[int]], Floats]) -> Floats:
        if not self.user_hosts:
            return compute_columns(hosts.tolist())[hosts]
        matrix, servers = np.full((len(hosts), len(hosts)), np.inf), hosts[hosts < self.num_servers].tolist()
        np.fill_diagonal(matrix, 0)
        matrix[:, : len(servers)] = compute_columns(servers)[hosts]
        return matrix

    def find_hosts(self, request: Request) -> Ints:
        """Return the hosts that may run all of `request`: those that compute and have its routes, whatever is free."""
        has_routes = np.isfinite(self.link_s_per_bit[request.source] + self.compute_result_cost_per_bit(request))
        return np.flatnonzero(has_routes & self.hardware.is_host)

    @cached_property
    def ground_cost_per_bit(self) -> Floats:
        """`ground_s_per_bit` plus the weighted energy of each route."""
        return as_read_only_array(self.compute_cost_per_bit_toward([self.num_uavs])[: self.num_hosts, 0])

    @property
    def segment_cost(self) -> Floats:
        """The fixed cost per segment, by host: the round-trip time of a remote server."""
        return self.hardware.delay_s


@dataclass(frozen=True)
class Solution:
    """An assignment, with the status and lower bound that the solver proved. A solver may also return a list."""

    assignment: Assignment
    status: Literal["optimal", "feasible"] = "feasible"
    lower_bound_s: float | None = None
