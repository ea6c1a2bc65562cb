"""Routers, which compute each node's next hop toward a target."""

from collections.abc import Callable, Sequence
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import networkx as nx

from uavsim.arrays import Bools, Floats, Ints
from uavsim.errors import InputError
from uavsim.world.routing_functions import ROUTING_FUNCTIONS, LinkGraph
from uavsim.world.shortest_paths import build_in_edges, fill_trees, prune_links

_MIN_PRUNING_TARGET_COUNT = 200
_SAMPLE_TARGET_COUNT = 4
_PRUNING_COST_FACTOR = 30  # the time of `prune_links` per pair of nodes, relative to one edge relaxation

type RoutingFunction = Callable[[LinkGraph, int | str, int | str], Sequence[int | str] | None]
"""A user's `route(graph, source, target)`, which returns the node labels of a route, or None."""


class RoutingTree(NamedTuple):
    """Each node's next hop toward a target (negative if there is none), and its route's transfer time per bit.

    The trees of several targets are stacked, so that both arrays are indexed by target and node.
    """

    next_hop: NDArray[np.int32]
    s_per_bit: Floats


class ShortestPathRouter:
    """Minimizes the total time per bit, with Dijkstra's algorithm from the target on the reversed graph."""

    def __init__(self, rate_bps: Floats, is_relay: Bools) -> None:
        self._rate_bps, self._is_relay, self._edges = rate_bps, is_relay, build_in_edges(rate_bps, is_relay)

    def build_trees(self, targets: Sequence[int] | Ints) -> RoutingTree:
        if len(targets) >= _MIN_PRUNING_TARGET_COUNT and self._should_prune_links(np.asarray(targets)):
            self._edges = build_in_edges(prune_links(self._rate_bps, self._is_relay), self._is_relay)
        shape = len(targets), len(self._is_relay)
        trees = RoutingTree(np.empty(shape, np.int32), np.empty(shape))
        fill_trees(
            trees.next_hop, trees.s_per_bit, np.ascontiguousarray(targets, np.int64), self._is_relay, *self._edges
        )
        return trees

    def _should_prune_links(self, targets: Ints) -> bool:
        """Return whether the searches for `targets` would spend more time on unused links than pruning takes."""
        sample = targets[:_SAMPLE_TARGET_COUNT]
        used_counts = (self.build_trees(sample).next_hop == sample[:, None]).sum(axis=1)
        unused_counts = np.diff(self._edges.offsets)[sample] - used_counts
        return bool(unused_counts.mean() * len(targets) > _PRUNING_COST_FACTOR * len(self._is_relay))


class CustomRouter:
    """Calls a routing function for each node, and uses the first hop of the returned route."""

    def __init__(self, find_route: RoutingFunction, graph: LinkGraph, labels: Sequence[int | str]) -> None:
        self._find_route, self._graph, self._labels = find_route, graph, labels
        self._index_by_label = {label: index for index, label in enumerate(labels)}

    def build_trees(self, targets: Sequence[int] | Ints) -> RoutingTree:
        trees = [self._build_tree(self._labels[target]) for target in targets]
        return RoutingTree(np.array([tree.next_hop for tree in trees]), np.array([tree.s_per_bit for tree in trees]))

    def _build_graph_toward(self, target: int | str | None) -> LinkGraph:
        """Return a copy of the graph in which only the relays and `target` have incoming edges."""
        graph = self._graph.copy()
        non_relays = [label for label in graph if not graph.nodes[label]["relays"] and label != target]
        graph.remove_edges_from(list(graph.in_edges(non_relays)))
        return graph

    @cached_property
    def _relay_graph(self) -> LinkGraph:
        return self._build_graph_toward(None)

    def _build_tree(self, target: int | str) -> RoutingTree:
        next_hop, s_per_bit = np.full(len(self._labels), -1, dtype=np.int32), np.full(len(self._labels), np.inf)
        s_per_bit[self._index_by_label[target]] = 0
        if target not in self._graph:
            return RoutingTree(next_hop, s_per_bit)
        # A user's function may modify its graph, so it gets a copy for each target.
        is_shared = self._graph.nodes[target]["relays"] and self._find_route in ROUTING_FUNCTIONS.values()
        graph = self._relay_graph if is_shared else self._build_graph_toward(target)
        first_hops: dict[int | str, int | str] = {}
        for source in sorted(nx.ancestors(graph, target), key=self._index_by_label.__getitem__):
            if (route := self._find_route(graph, source, target)) is None:
                continue
            if len(route) < 2 or route[0] != source or route[-1] != target or not nx.is_path(graph, list(route)):
                raise InputError(f"returned {route}, which is not a path from {source} to {target}.", "radio.routing")
            first_hops[source] = route[1]
        try:
            senders = list(TopologicalSorter({source: [hop] for source, hop in first_hops.items()}).static_order())
        except CycleError:
            reason = f"has a routing loop toward {target}. Return consistent routes."
            raise InputError(reason, "radio.routing") from None
        for sender in filter(first_hops.__contains__, senders):
            node, parent = self._index_by_label[sender], self._index_by_label[first_hops[sender]]
            if s_per_bit[parent] < np.inf:
                next_hop[node] = parent
                s_per_bit[node] = s_per_bit[parent] + 1 / graph.edges[sender, first_hops[sender]]["rate_bps"]
        return RoutingTree(next_hop, s_per_bit)
