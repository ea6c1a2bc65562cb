"""Small models with geometry and problems with round numbers, for the tests of plans."""

from dataclasses import replace

import numpy as np

from uavsim.models.geometry.layers import FeatureMap, LayerGeometry, Sharding, Step, Tiling, Window
from uavsim.problems import (
    Hardware,
    IdleSwarm,
    Layer,
    MatrixNetwork,
    ModelProfile,
    PlacementProblem,
    Request,
    ResidentWeights,
)

POSITION_BITS, POSITION_MACS = 80, 100


def make_convolutions(windows, rows, columns):
    """Return layers with 1,000 bytes of weights, and POSITION_BITS and POSITION_MACS for each output position."""
    layers = []
    for index, window in enumerate(windows):
        source, rows, columns = FeatureMap(rows, columns), window.count_outputs(rows), window.count_outputs(columns)
        geometry = LayerGeometry(Tiling((source,), (Step((0,), rows, columns, 1, window, window),), (1,)))
        area = rows * columns
        layers.append(Layer(1000, area * POSITION_MACS, area * POSITION_BITS, f"conv{index}", geometry=geometry))
    return layers


def make_model(**fields):
    """Return two padded 3×3 convolutions of 10×10 positions, and a dense layer of 10 units.

    A row has 800 bits and 1,000 MACs. A unit has 8 bits, 2,000 MACs and 2,000 bytes of weights.
    """
    dense = Layer(20_000, 20_000, 80, "dense", geometry=LayerGeometry(sharding=Sharding(10)))
    return ModelProfile("net", 8000, (*make_convolutions([Window(3, 1, 1)] * 2, 10, 10), dense), **fields)


def make_problem(model=None, uav_count=3, rate_bps=800.0, *, is_resident=False, hardware=None, medium="csma", **fields):
    """Return a problem with one request from UAV 0. By default, a row takes 1 s to send and 1 s to compute."""
    model, hardware = model or make_model(), {"macs_per_s": np.full(uav_count, 1000.0)} | (hardware or {})
    host_count = len(hardware["macs_per_s"])
    if is_resident:
        profiles = [model, *model.exits.values(), *model.variants.values()]
        hardware["resident_weights"] = ResidentWeights.from_models(profiles, np.zeros(host_count))
    node_count = max(uav_count + 1, host_count)
    network = MatrixNetwork.from_node_rates(np.broadcast_to(rate_bps, (node_count, node_count)))
    situation = replace(IdleSwarm.from_network(network, host_count, 1), medium=medium)
    capacities = np.full(host_count, 1e10), np.full(host_count, np.inf)
    problem = PlacementProblem((Request(model, 0),), *capacities, uav_count, Hardware(**hardware), network)
    return replace(problem, situation=situation, **fields)
