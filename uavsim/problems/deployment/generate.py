"""Random deployment problems, for testing solvers."""

import numpy as np

from uavsim.problems.deployment.problem import DeploymentProblem


def sample_deployment_problem(
    rng: np.random.Generator,
    host_count: int = 15,
    layer_count: int = 32,
    *,
    device_count: int | None = None,
    memory_ratio: float = 3.0,
    link_ratio: float = 100.0,
    cluster_count: int = 1,
    linked_fraction: float = 1.0,
    has_unequal_layers: bool = False,
    shares_airtime: bool = False,
) -> DeploymentProblem:
    """Return a problem whose hosts could pass about 100 requests per second, and hold `memory_ratio` models in all.

    The hosts are of `device_count` types, or all different. A link has about `link_ratio` times that throughput, or
    0.2 times between clusters. The nearest `linked_fraction` of all pairs have a link. With `shares_airtime`, each
    host's radio is a medium.
    """
    devices = rng.integers(device_count, size=host_count) if device_count else np.arange(host_count)
    speeds, memories = rng.lognormal(0, 0.5, (2, device_count or host_count))[:, devices]
    work, weights, sizes = rng.lognormal(0, 0.7 * has_unequal_layers, (3, layer_count + 1))
    first_layers = np.arange(layer_count)[:, None]
    end_layers = np.minimum(first_layers + np.arange(1, layer_count + 1), layer_count)
    work_fractions, weight_fractions = (
        (totals[end_layers] - totals[first_layers]) / (totals[-1] - totals[0])
        for totals in (work.cumsum(), weights.cumsum())
    )
    memory_usage = weight_fractions / (memory_ratio * memories / memories.sum())[:, None, None]
    # A fuller host has less memory for batches, and is therefore less efficient.
    throughput = (100 * speeds / speeds.sum())[:, None, None] / work_fractions * (1 - 0.3 * memory_usage)
    throughput[memory_usage > 1] = 0
    max_count = (throughput > 0).sum(axis=2).max()

    positions, clusters = rng.random((host_count, 2)), rng.integers(cluster_count, size=host_count)
    distances = np.linalg.norm(positions[:, None] - positions, axis=2)
    links = 100 * np.where(clusters[:, None] == clusters, link_ratio, 0.2) / (0.5 + distances)
    airtime_s = np.zeros((host_count + 1, host_count + 1, host_count * shares_airtime))
    for host in range(airtime_s.shape[2]):
        airtime_s[host, :-1, host] = airtime_s[:-1, host, host] = 1 / links[host]
    links[distances > np.quantile(distances, linked_fraction)] = 0
    return DeploymentProblem.from_arrays(
        layer_count, throughput[:, :, :max_count], links, tensor_sizes=sizes, airtime_s=airtime_s
    )
