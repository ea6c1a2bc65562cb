"""Construction of the deployment problem from the live swarm."""

from collections.abc import Sequence

import numpy as np

from uavsim.arrays import Ints
from uavsim.missions.deployment.airtime import compute_airtime_s_per_bit, get_s_per_bit
from uavsim.missions.deployment.workload import Stream, Workload
from uavsim.problems.deployment import DeploymentProblem
from uavsim.problems.deployment.problem import MAX_RANGE_COUNT
from uavsim.scenario.radio import RadioConfig
from uavsim.world import LinkState

MAX_UTILISATION = 0.7  # of a host or medium, for a stream that the swarm can carry with short queues
_MAX_HOST_COUNT = 100  # the size of the airtime table is cubic in the host count


def select_hosts(links: LinkState, workload: Workload, streams: Sequence[Stream]) -> Ints:
    """Return in order the hosts that a source reaches. In a large swarm, those are the nearest ones."""
    hosts = np.setdiff1d(np.flatnonzero(workload.memory_bytes), list(links.failed_uavs))
    sources = np.array([[stream.source] for stream in streams])
    if len(hosts) > (max_count := min(_MAX_HOST_COUNT, MAX_RANGE_COUNT // workload.layer_count**2)):
        s_per_bit = get_s_per_bit(links, hosts, sources).min(axis=0)  # needs fewer routing trees than the reverse
        hosts = np.sort(hosts[np.argsort(s_per_bit, kind="stable")[:max_count]])
    return np.compress(np.isfinite(get_s_per_bit(links, sources, hosts)).any(axis=0), hosts)


def build_deployment_problem(
    links: LinkState, radio: RadioConfig, workload: Workload, streams: Sequence[Stream], hosts: Ints
) -> DeploymentProblem:
    """Return the problem on `hosts`. It has one source and one sink: for each host, those of the nearest stream."""
    sources, destinations = np.array([stream[:2] for stream in streams]).T
    senders, receivers = np.meshgrid(np.append(hosts, 0), np.append(hosts, 0), indexing="ij")
    senders[-1, :-1] = sources[get_s_per_bit(links, sources[:, None], hosts).argmin(axis=0)]
    receivers[:-1, -1] = destinations[get_s_per_bit(links, hosts, destinations[:, None]).argmin(axis=0)]
    with np.errstate(divide="ignore"):
        rates_bps = 1 / get_s_per_bit(links, senders, receivers)
    airtime_s = compute_airtime_s_per_bit(links, radio, senders.ravel(), receivers.ravel()).toarray()
    tensor_bits = np.maximum(workload.tensor_bits, 1)
    return DeploymentProblem.from_arrays(
        workload.layer_count,
        workload.throughput_per_s[hosts],
        rates_bps[:-1, :-1],
        rates_bps[-1, :-1] / tensor_bits[0],
        rates_bps[:-1, -1] / tensor_bits[-1],
        tensor_bits,
        airtime_s.reshape(*senders.shape, airtime_s.shape[1]) / workload.airtime_share,
        demand_per_s=sum(stream.rate_per_s for stream in streams) / MAX_UTILISATION,
        latency_s=workload.latency_s[hosts],
    )
