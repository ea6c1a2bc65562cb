"""The airtime that routed transfers share, as linear constraints that approximate each `radio.medium`.

A medium is a set of nodes of which only one hop at a time can involve any: a single radio, or a clique of nodes that
block each other.
"""

import numpy as np
lazy from scipy.sparse import coo_array, csr_array

from uavsim.arrays import Bools, Floats, Ints
from uavsim.scenario.radio import RadioConfig
from uavsim.world import LinkState
from uavsim.world.wifi import CARRIER_SENSE_DBM


def get_s_per_bit(links: LinkState, senders: Ints, receivers: Ints) -> Floats:
    """Return the time per bit of the route from each of `senders` to each of `receivers`, which are broadcast."""
    targets, rows = np.unique(receivers, return_inverse=True)
    return links.get_routing_trees(targets.tolist()).s_per_bit[rows, senders]


def compute_airtime_s_per_bit(links: LinkState, radio: RadioConfig, senders: Ints, receivers: Ints) -> csr_array:
    """Return the airtime of the route between each pair of `senders` and `receivers`, by pair and medium."""
    pairs, hop_senders, hop_receivers = _list_hops(links, senders, receivers)
    if radio.medium == "ideal" or not len(pairs):
        return csr_array((len(senders), 0))
    nodes, endpoints = np.unique([hop_senders, hop_receivers], return_inverse=True)
    membership = csr_array(_build_media(links, radio, nodes))
    occupancy = membership[endpoints[0]].maximum(membership[endpoints[1]])
    hop_s_per_bit = 1 / links.rate_bps[hop_senders, hop_receivers]
    route_hops = coo_array((hop_s_per_bit, (pairs, np.arange(len(pairs)))), (len(senders), len(pairs)))
    return csr_array(route_hops @ occupancy)


def _list_hops(links: LinkState, senders: Ints, receivers: Ints) -> Ints:
    """Return the rows pair index, sender and receiver, with a column for each hop of each pair's route."""
    targets, rows = np.unique(receivers, return_inverse=True)
    next_hops = links.get_routing_trees(targets.tolist()).next_hop
    pairs, nodes, hops = np.arange(len(senders)), senders, [np.empty((3, 0), np.int64)]
    while len(pairs):
        successors = next_hops[rows[pairs], nodes]
        hops.append(np.stack([pairs, nodes, successors])[:, (successors >= 0) & (nodes != receivers[pairs])])
        pairs, _, nodes = hops[-1]
    return np.hstack(hops)


def _build_media(links: LinkState, radio: RadioConfig, nodes: Ints) -> Floats:
    """Return by node and medium the fraction of the medium that a hop from or to the node occupies."""
    radios, positions_m, pairs = np.eye(len(nodes)), links.positions_m[nodes], np.ix_(nodes, nodes)
    distances_m = np.linalg.norm(positions_m[:, None] - positions_m, axis=2)
    match radio.medium:
        case "shared":
            return _find_cliques(distances_m <= (radio.range_m or np.inf), distances_m)
        case "csma":
            return _find_cliques(links.received_dbm[pairs] >= CARRIER_SENSE_DBM, distances_m)
        case "sinr":  # interference between nodes with a link costs about as much as taking turns
            return np.hstack([radios, _find_cliques(links.rate_bps[pairs] > 0, distances_m) / radio.channels])
    return radios


def _find_cliques(is_blocking: Bools, distances_m: Floats) -> Floats:
    """Return the membership, by node and clique, of the maximal cliques that grow from each node, nearest first."""
    is_adjacent = is_blocking | is_blocking.T | np.eye(len(is_blocking), dtype=np.bool_)
    cliques, seeds = np.unique(is_adjacent, axis=0, return_index=True)
    for members, seed in zip(cliques, seeds, strict=True):
        for node in np.argsort(distances_m[seed], kind="stable").tolist():
            if members[node]:
                members &= is_adjacent[node]
    return np.unique(cliques, axis=0).T.astype(np.float64)
