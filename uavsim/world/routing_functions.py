"""The routing functions `min_hops` and `widest`. Like a user's function, they see only the networkx graph."""

import math
from collections.abc import Callable
from heapq import heappop, heappush
from typing import Any

lazy import networkx as nx

type LinkGraph = nx.DiGraph[Any]  # an alias is lazy, and `nx.DiGraph` is not subscriptable at run time
type Node = int | str
type Cost = tuple[float, float]  # the objective, then the airtime per bit, which breaks ties


def find_min_hop_route(graph: LinkGraph, source: Node, target: Node) -> list[Node] | None:
    """Return a route with the fewest hops."""
    return _find_route(graph, source, target, _add_hop)


def find_widest_route(graph: LinkGraph, source: Node, target: Node) -> list[Node] | None:
    """Return a route whose slowest link is fastest."""
    return _find_route(graph, source, target, max)


ROUTING_FUNCTIONS = {"min_hops": find_min_hop_route, "widest": find_widest_route}


def _add_hop(hop_count: float, _: float) -> float:
    return hop_count + 1


def _find_route(
    graph: LinkGraph, source: Node, target: Node, add_edge_weight: Callable[[float, float], float]
) -> list[Node] | None:
    """Follow the routing tree of `target`, which is cached in the graph's attributes."""
    trees = graph.graph.setdefault("routing_trees", {})
    if (next_hops := trees.get((add_edge_weight, target))) is None:
        next_hops = trees[add_edge_weight, target] = _find_next_hops(graph, target, add_edge_weight)
    route = [source]
    while route[-1] in next_hops:
        route.append(next_hops[route[-1]])
    return route if route[-1] == target else None


def _find_next_hops(
    graph: LinkGraph, target: Node, add_edge_weight: Callable[[float, float], float]
) -> dict[Node, Node]:
    """Run Dijkstra's algorithm backward from `target`. `add_edge_weight` extends a route's objective by one edge."""
    if (in_edges := graph.graph.get("in_edges")) is None:  # plain lists are several times faster than graph views
        in_edges = {node: [(sender, edge["weight"]) for sender, edge in graph.pred[node].items()] for node in graph}
        graph.graph["in_edges"] = in_edges
    next_hops: dict[Node, Node] = {}
    open_costs: dict[Node, Cost] = dict.fromkeys(graph, (math.inf, math.inf))
    heap = [((0.0, 0.0), False, target)]  # the flag keeps integer and string labels from being compared
    while heap:
        (objective, s_per_bit), _, node = heappop(heap)
        if open_costs.pop(node, None) is None:
            continue
        for sender, weight in in_edges[node]:
            if sender in open_costs:
                cost = add_edge_weight(objective, weight), s_per_bit + weight
                if cost < open_costs[sender]:
                    open_costs[sender], next_hops[sender] = cost, node
                    heappush(heap, (cost, isinstance(sender, str), sender))
    return next_hops
