"""A steady-state estimate of the tasks' latency, from the link rates and the mean workload."""

from typing import NamedTuple

import numpy as np

from uavsim import jit
from uavsim.problems import Floats, Ints, Workload

from ..common.jit import compiled, compiled_inner
from .scene import Scene

type _Routes = tuple[Floats, Floats, Floats]  # seconds per bit: around one UAV, to it and from it

_MAX_LOAD = 0.8  # above it, the waiting time is extrapolated linearly
_NO_ROUTE_S = 100.0  # the cost of a transfer without a route
_NO_HOST_S = 1e6  # replaces an infinite latency
_MIN_RATE_BPS = 1e-6  # replaces a rate of 0, so that every time per bit is finite


class _Nodes(NamedTuple):
    """The available nodes."""

    sources: Ints
    relays: Ints
    servers: Ints  # the hosts, without the users
    core_count: Floats  # by node


class LatencyEstimator:
    """Estimates the sum over the sources of arrival rate × latency, which is the mean number of unfinished tasks."""

    def __init__(self, scene: Scene) -> None:
        observation, model, is_available = scene.observation, scene.observation.model, scene.is_available
        is_included = is_available[observation.sources] & is_available[model.workload.destination]
        self._workload = Workload._make(column[is_included] for column in model.workload)
        servers = observation.hosts[is_available[observation.hosts] & (observation.hosts <= observation.ground_index)]
        self._nodes = _Nodes(observation.sources[is_included], scene.uavs, servers, model.core_count.astype(float))

    def estimate_costs(self, rate_bps: Floats, uav: int, candidate_rates_bps: Floats) -> Floats:
        """Return the estimate for each candidate, which replaces the links of `uav` in `rate_bps`.

        `candidate_rates_bps` is indexed by direction (from `uav`, to `uav`), candidate and node.
        """
        s_per_bit = 1 / np.maximum(rate_bps, _MIN_RATE_BPS)
        candidates = 1 / np.maximum(candidate_rates_bps, _MIN_RATE_BPS, order="C")
        return _estimate_costs(self._workload, self._nodes, s_per_bit, uav, candidates)


@compiled
def _estimate_costs(workload: Workload, nodes: _Nodes, s_per_bit: Floats, uav: int, candidates: Floats) -> Floats:
    """Route around `uav` once, in place. Each candidate then adds only the routes through `uav`."""
    node_count = len(s_per_bit)
    for node in range(node_count):
        s_per_bit[uav, node] = s_per_bit[node, uav] = 1 / _MIN_RATE_BPS
        s_per_bit[node, node] = 0
    for relay in nodes.relays:
        for node in range(node_count):
            _relax_row(s_per_bit[node], s_per_bit[node, relay], s_per_bit[relay])
    reversed_s_per_bit, costs = s_per_bit.T.copy(), np.empty(candidates.shape[1])
    for index in range(len(costs)):
        from_uav, to_uav = candidates[0, index], candidates[1, index]
        from_uav[uav] = to_uav[uav] = 0
        for relay in nodes.relays:
            _relax_row(from_uav, from_uav[relay], s_per_bit[relay])
            _relax_row(to_uav, to_uav[relay], reversed_s_per_bit[relay])
        costs[index] = _assign_tasks(workload, nodes, (s_per_bit, to_uav, from_uav))
    return costs


@jit.compiled.inline
def _relax_row(s_per_bit: Floats, relay_s_per_bit: float, onward_s_per_bit: Floats) -> None:
    for node in range(len(s_per_bit)):
        s_per_bit[node] = min(s_per_bit[node], relay_s_per_bit + onward_s_per_bit[node])


@compiled_inner
def _assign_tasks(workload: Workload, nodes: _Nodes, routes: _Routes) -> float:
    """Give each source in turn the server with the least marginal cost, and return the sum of those costs.

    At the utilisation u of earlier sources, a step of length t waits u × t, and delays those sources as much.
    """
    radio_utilisation, processor_utilisation = np.zeros(len(nodes.core_count)), np.zeros(len(nodes.core_count))
    total_cost = 0.0
    for task, source in enumerate(nodes.sources):
        destination, result_bits = workload.destination[task], workload.result_bits[task]
        local_s = workload.compute_s[task, source] + _compute_transfer_s(routes, result_bits, source, destination)
        local_s, gateway = min(local_s, _NO_HOST_S), _find_gateway(routes, nodes.relays, source)
        best_s, best_route, best_upload_s = _NO_HOST_S, (source, source), 0.0
        for server in nodes.servers:
            upload_s = _compute_transfer_s(routes, workload.input_bits[task], source, server)
            gateway_s_per_bit = _get_s_per_bit(routes, source, gateway) + _get_s_per_bit(routes, gateway, server)
            receiver = gateway if gateway_s_per_bit <= _get_s_per_bit(routes, source, server) * (1 + 1e-9) else server
            remote_s = upload_s * (1 + 2 * radio_utilisation[receiver])
            remote_s += workload.compute_s[task, server] * (1 + 2 * processor_utilisation[server])
            remote_s += _compute_transfer_s(routes, result_bits, server, destination)
            if remote_s < best_s and server != source:
                best_s, best_route, best_upload_s = remote_s, (receiver, server), upload_s
        # Both parts of a divisible task end together.
        fraction = local_s / (local_s + best_s) if workload.is_divisible[task] else 1.0 * (best_s < local_s)
        load = workload.rate_per_s[task] * max(fraction * best_s, (1 - fraction) * local_s)
        total_cost += load * (1 + min(load, _MAX_LOAD) / (2 - 2 * min(load, _MAX_LOAD)))  # an M/D/1 queue
        if best_s < _NO_HOST_S:
            (receiver, server), rate_per_s = best_route, fraction * workload.rate_per_s[task]
            radio_utilisation[receiver] += rate_per_s * best_upload_s
            processor_utilisation[server] += rate_per_s * workload.compute_s[task, server] / nodes.core_count[server]
    return total_cost


@jit.compiled.inline
def _find_gateway(routes: _Routes, relays: Ints, source: int) -> int:
    """Return the relay to which `source` has its fastest link."""
    gateway = relays[0]
    for relay in relays:
        if _get_s_per_bit(routes, source, relay) < _get_s_per_bit(routes, source, gateway):
            gateway = relay
    return int(gateway)


@jit.compiled.inline
def _get_s_per_bit(routes: _Routes, sender: int, receiver: int) -> float:
    s_per_bit, to_uav, from_uav = routes
    return float(min(s_per_bit[sender, receiver], to_uav[sender] + from_uav[receiver]))


@jit.compiled.inline
def _compute_transfer_s(routes: _Routes, bits: float, sender: int, receiver: int) -> float:
    return min(bits * _get_s_per_bit(routes, sender, receiver), _NO_ROUTE_S)
