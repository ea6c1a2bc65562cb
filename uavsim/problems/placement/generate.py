"""Small random placement problems with edge cases, for testing solvers."""

from dataclasses import replace

import numpy as np

from uavsim.arrays import as_read_only_array
from uavsim.models import Layer, ModelProfile
from uavsim.models.geometry.layers import FeatureMap, LayerGeometry, Sharding, Step, Tiling, Window
from uavsim.problems.placement.costs import Hardware, ResidentWeights
from uavsim.problems.placement.idle_swarm import IdleSwarm
from uavsim.problems.placement.problem import MatrixNetwork, PlacementProblem, Request

_TENSOR_SCALE = 200
_WINDOW = Window(kernel=3, padding=1)
_CONVOLUTION = LayerGeometry(Tiling((FeatureMap(12, 12),), (Step((0,), 12, 12, 1, _WINDOW, _WINDOW),), (1,)))
_DENSE_LAYER = LayerGeometry(sharding=Sharding(10))


def sample_placement_problem(
    rng: np.random.Generator,
    uav_count: int = 4,
    request_count: int = 3,
    layer_count: int = 3,
    *,
    has_ground_host: bool = False,
    has_resident_weights: bool = False,
    has_destinations: bool = False,
) -> PlacementProblem:
    """Return a random problem with two models, tight capacities, missing routes and failed UAVs.

    `has_resident_weights` adds reserved layers, load times, resumed requests and a variant of each model with other
    tensor sizes. With `has_destinations`, some results are delivered to UAVs.
    """
    host_count = uav_count + has_ground_host
    models = [_sample_model(rng, "long", layer_count), _sample_model(rng, "short", (layer_count + 1) // 2)]
    is_operational = np.append(rng.random(uav_count) > 0.15, True)
    has_link = np.outer(is_operational, is_operational) & (rng.random((uav_count + 1, uav_count + 1)) > 0.15)
    network = MatrixNetwork.from_node_rates(has_link * rng.uniform(5e6, 50e6, has_link.shape))
    layers_per_host = max(1.0, request_count * layer_count / host_count) * rng.uniform(0.6, 2.5)
    requests = [Request(models[rng.integers(2)], int(rng.integers(min(uav_count, 2)))) for _ in range(request_count)]
    capacities = is_operational[:host_count] * np.round(rng.uniform(2, 10, (2, host_count)) * layers_per_host)
    problem = PlacementProblem(
        requests=tuple(requests),
        memory_bytes=as_read_only_array(capacities[0] * 1e7),
        budget=as_read_only_array(capacities[1] * 1e8),
        num_uavs=uav_count,
        hardware=Hardware(rng.uniform(2e9, 20e9, host_count), np.where(np.arange(host_count) < uav_count, 0, 0.02)),
        network=network,
        situation=IdleSwarm.from_network(network, host_count, request_count, rng.uniform(0, 100, (uav_count + 1, 3))),
    )
    if has_resident_weights:
        problem = _sample_resident_weights(rng, problem, models)
    if has_destinations:
        choices = [(None, request.source, int(rng.integers(uav_count))) for request in requests]
        pairs = zip(problem.requests, choices, strict=True)
        requests = [request._replace(destination=nodes[rng.integers(3)]) for request, nodes in pairs]
        problem = replace(problem, requests=tuple(requests))
    return problem


def sample_user_problem(rng: np.random.Generator, *, has_resident_weights: bool = False) -> PlacementProblem:
    """Return a random problem of two UAVs and two users, with a network and two tasks of drawn sizes.

    The ground station and each user may have no processor. Results go to the ground, to the source or to a user.
    """
    uav_count, node_count = 2, 5
    is_host = (rng.random(node_count) < 0.6) | (np.arange(node_count) < uav_count)
    has_link = rng.random((node_count, node_count)) > 0.15
    network = MatrixNetwork.from_node_rates(has_link * rng.uniform(5e6, 50e6, has_link.shape))
    mean_task = ModelProfile.from_task("task", 5 * 10**5, 5 * 10**8, 10**5)
    task_sizes = rng.integers((1, 1, 0), (10, 10, 2), (2, 3)) * (10**5, 10**8, 10**5)
    tasks = [
        ModelProfile.from_task("task", bits, cycles, result, mean_task) for bits, cycles, result in task_sizes.tolist()
    ]
    models = [_sample_model(rng, "network", 2), *tasks]
    requests = [
        Request(model, source, (None, source, node_count - 1)[rng.integers(3)])
        for model, source in zip(models, rng.choice([0, 3, 3, 4], len(models)).tolist(), strict=True)
    ]
    capacities = is_host * rng.integers(3, 20, (2, node_count))
    macs_per_s, cycles_per_s = as_read_only_array(np.where(is_host, rng.uniform(5e9, 10e9, (2, node_count)), 1))
    weights = (
        ResidentWeights.from_models([models[0], mean_task], np.zeros(node_count)) if has_resident_weights else None
    )
    return PlacementProblem(
        requests=tuple(requests),
        memory_bytes=as_read_only_array(capacities[0] * 1e7),
        budget=as_read_only_array(capacities[1] * 1e8),
        num_uavs=uav_count,
        hardware=Hardware(macs_per_s, resident_weights=weights, cycles_per_s=cycles_per_s, is_host=is_host),
        network=network,
        situation=replace(
            IdleSwarm.from_network(network, node_count, len(requests)),
            charge_j=as_read_only_array(np.full(uav_count, np.inf)),
        ),
    )


def _sample_resident_weights(
    rng: np.random.Generator, problem: PlacementProblem, models: list[ModelProfile]
) -> PlacementProblem:
    variants = {}
    for model in models:
        # Larger tensors make the activations comparable with the weights. The rates are scaled to match.
        layers = tuple(replace(layer, output_bits=_TENSOR_SCALE * layer.output_bits) for layer in model.layers)
        base = replace(model, input_bits=_TENSOR_SCALE * model.input_bits, layers=layers)
        suffix = base.slice_layers(int(rng.integers(len(layers))))
        variants[model] = base, base, suffix, replace(base, input_bits=base.input_bits // 10)
    requests = [request._replace(model=variants[request.model][rng.integers(4)]) for request in problem.requests]
    weights = ResidentWeights.from_models(models, rng.uniform(0, 2e-9, problem.num_hosts))
    is_reserved, is_cached = rng.random((2, *weights.load_s.shape)) < 0.3
    weights = weights._replace(load_s=as_read_only_array(np.where(is_reserved | is_cached, 0, weights.load_s)))
    network = MatrixNetwork(as_read_only_array(problem.network.all_s_per_bit / _TENSOR_SCALE))
    positions_m = problem.situation.positions_m if problem.situation else None
    return replace(
        problem,
        requests=tuple(requests),
        memory_bytes=as_read_only_array(np.round(problem.memory_bytes * rng.uniform(0.4, 1))),
        hardware=problem.hardware.replace_resident_weights(weights),
        network=network,
        situation=IdleSwarm.from_network(network, problem.num_hosts, len(requests), positions_m),
        is_reserved=is_reserved.T & (problem.memory_bytes > 0)[:, None],
    )


def _sample_model(rng: np.random.Generator, name: str, layer_count: int) -> ModelProfile:
    layer_costs = rng.integers(1, 10, (layer_count, 3)) * (10**7, 10**8, 10**5)
    geometries = [_CONVOLUTION] * (layer_count - 1) + [_DENSE_LAYER]
    pairs = zip(layer_costs.tolist(), geometries, strict=True)
    layers = (replace(Layer(*row), geometry=geometry) for row, geometry in pairs)
    return ModelProfile(name, int(rng.integers(1, 10)) * 10**5, tuple(layers))
