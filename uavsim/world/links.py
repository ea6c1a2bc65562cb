"""The link graph at one point in time, and the routes over it."""

from collections.abc import Sequence
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray
lazy import networkx as nx

from uavsim.arrays import Floats, Ints, as_read_only_array
from uavsim.problems.solving import exclude_from_solve_time
from uavsim.world.nodes import NodeAttributes
from uavsim.world.radio import LinkMatrices
from uavsim.world.routing import CustomRouter, RoutingFunction, RoutingTree, ShortestPathRouter
from uavsim.world.routing_functions import LinkGraph

_ALL_TARGETS_MAX_NODES = 64  # up to this node count, call overhead exceeds the cost of building every tree at once


@cache
def get_node_prefix(node_count: int) -> frozenset[int]:
    """Return the indices of the first `node_count` nodes."""
    return frozenset(range(node_count))


class LinkState:
    """The direct links without `failed_uavs`, as in `LinkMatrices`. Routes are computed on first use."""

    def __init__(
        self,
        nodes: NodeAttributes,
        positions_m: Floats,
        matrices: LinkMatrices,
        failed_uavs: frozenset[int],
        routing: RoutingFunction | None,
    ) -> None:
        self.nodes, self.positions_m, self.failed_uavs, self._routing = nodes, positions_m, failed_uavs, routing
        rate_bps, self.received_dbm = matrices
        if failed_uavs:
            rate_bps = rate_bps.copy()
            rate_bps[list(failed_uavs)] = rate_bps[:, list(failed_uavs)] = 0
        self.rate_bps = as_read_only_array(rate_bps)
        self._trees_by_target: dict[int, RoutingTree] = {}
        self._route_table: RoutingTree | None = None
        self.routes_all_targets = routing is None and len(rate_bps) <= _ALL_TARGETS_MAX_NODES

    @cached_property
    def _router(self) -> ShortestPathRouter | CustomRouter:
        if self._routing is None:
            return ShortestPathRouter(self.rate_bps, self.nodes.is_relay)
        return CustomRouter(self._routing, self.build_graph(), self.nodes.labels)

    def build_graph(self) -> LinkGraph:
        """Return a new directed graph of the operational nodes. Edges have `rate_bps`, and `weight` in s/bit."""
        graph: LinkGraph = nx.DiGraph()
        labels = self.nodes.labels
        for node, position_m in enumerate(self.positions_m.tolist()):
            if node not in self.failed_uavs:
                graph.add_node(labels[node], position_m=tuple(position_m), relays=bool(self.nodes.is_relay[node]))
        for sender, receiver in np.argwhere(self.rate_bps).tolist():
            rate_bps = self.rate_bps.item(sender, receiver)
            graph.add_edge(labels[sender], labels[receiver], rate_bps=rate_bps, weight=1 / rate_bps)
        return graph

    def get_routing_tree(self, target: int) -> RoutingTree:
        """Return every node's route to `target`."""
        if target not in self._trees_by_target:
            if self.routes_all_targets:
                next_hop, s_per_bit = self._get_route_table(target)
                self._trees_by_target[target] = RoutingTree(next_hop[target], s_per_bit[target])
            else:
                self._build_routing_trees([target])
        return self._trees_by_target[target]

    def get_routing_trees(self, targets: Sequence[int] | Ints) -> RoutingTree:
        """Return the routes to `targets`, indexed by entry of `targets` and source node."""
        if self.routes_all_targets:
            next_hop, s_per_bit = self._get_route_table(max(targets, default=0))
            return RoutingTree(next_hop.take(targets, axis=0), s_per_bit.take(targets, axis=0))
        if uncached_targets := [target for target in dict.fromkeys(targets) if target not in self._trees_by_target]:
            self._build_routing_trees(uncached_targets)
        trees, shape = [self._trees_by_target[target] for target in targets], (len(targets), len(self.nodes))
        next_hop = np.array([tree.next_hop for tree in trees], np.int32).reshape(shape)
        return RoutingTree(next_hop, np.array([tree.s_per_bit for tree in trees]).reshape(shape))

    def copy_routes(
        self, targets: list[int], next_hop: NDArray[np.int32], s_per_bit: Floats | None = None
    ) -> frozenset[int]:
        """Write at least the routes to `targets` into arrays by target and source node. Return the targets written."""
        rows: slice | list[int] = targets
        if self.routes_all_targets:
            trees = self._get_route_table(max(targets, default=0))
            rows, written_targets = slice(len(trees.next_hop)), get_node_prefix(len(trees.next_hop))
        else:
            trees, written_targets = self.get_routing_trees(targets), frozenset(targets)
        next_hop[rows] = trees.next_hop
        if s_per_bit is not None:
            s_per_bit[rows] = trees.s_per_bit
        return written_targets

    def _get_route_table(self, max_target: int) -> RoutingTree:
        """Return the routes to the nodes up to at least `max_target`, by target and source node. Do not modify them.

        This requires `routes_all_targets`. Routes to sensors and users are rarely used, so they are built on demand.
        """
        if self._route_table is None or max_target >= len(self._route_table.next_hop):
            self._route_table = self._build_route_table(max_target)
        return self._route_table

    def get_s_per_bit(self, source: int, target: int) -> float:
        """Return the transfer time per bit from `source` to `target`, or infinity if there is no route."""
        return self.get_routing_tree(target).s_per_bit.item(source)

    def find_route(self, source: int, target: int) -> list[int] | None:
        """Return the nodes from `source` to `target` inclusive, or None if there is no route."""
        next_hop, route = self.get_routing_tree(target).next_hop, [source]
        while route[-1] != target:
            route.append(next_hop.item(route[-1]))
            if route[-1] < 0:
                return None
        return route

    def get_s_per_bit_toward(self, targets: Sequence[int]) -> Floats:
        """Return the transfer time per bit, indexed by source node and entry of `targets`."""
        return self.get_routing_trees(targets).s_per_bit.T

    def next_hops_toward(self, targets: Sequence[int]) -> Ints:
        """Return the next hop, indexed by source node and entry of `targets`. It is negative if there is no route."""
        return self.get_routing_trees(targets).next_hop.astype(np.int64).T

    @cached_property
    def all_s_per_bit(self) -> Floats:
        return as_read_only_array(self.get_s_per_bit_toward(range(len(self.nodes))))

    @exclude_from_solve_time
    def _build_route_table(self, max_target: int) -> RoutingTree:
        ground_index = self.nodes.ground_index
        return self._router.build_trees(
            np.arange(len(self.rate_bps) if max_target > ground_index else ground_index + 1)
        )

    @exclude_from_solve_time
    def _build_routing_trees(self, targets: list[int]) -> None:
        trees = self._router.build_trees(targets)
        self._trees_by_target.update(zip(targets, map(RoutingTree, *trees, strict=True), strict=True))
