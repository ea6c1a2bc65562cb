"""The configured load of each source, as controllers see it."""

import math
from collections.abc import Sequence

import numpy as np

from uavsim.arrays import Ints, as_read_only_array
from uavsim.missions.inference.config import InferenceScenario
from uavsim.missions.inference.feasibility import find_eligible_hosts
from uavsim.missions.inference.hosts import HostResources
from uavsim.problems.control.model import Workload


def build_workload(scenario: InferenceScenario, hosts: HostResources, source_nodes: Sequence[int] | Ints) -> Workload:
    """Return the workload of each of `source_nodes`. A `hot_cells` stream is shared equally among the UAVs.

    Sizes are means over a source's requests. The other fields are those of its stream with the highest rate.
    """
    streams, uav_count, nodes = scenario.list_streams(), scenario.num_uavs, np.array(source_nodes, np.int64)
    # A last stream without requests gives the values of a node that has no stream.
    shares, rates_per_s = np.zeros((len(streams) + 1, len(nodes))), np.zeros(len(streams) + 1)
    destinations, sizes = np.full(shares.shape, uav_count), np.zeros((3, len(shares)))
    hardware, times_s = hosts.hardware, np.zeros((len(shares), len(hosts.configs)))
    is_divisible, deadlines_s = np.zeros(len(shares), np.bool_), np.full(len(shares), math.inf)
    for index, (stream, model) in enumerate(zip(streams, hosts.stream_models, strict=True)):
        config = stream.config
        shares[index] = (nodes < uav_count) / uav_count if stream.source == "hot_cells" else nodes == stream.source
        rates_per_s[index] = config.compute_expected_count(scenario) / scenario.duration_s
        sizes[:, index] = model.input_bits, model.layers[-1].output_bits, model.macs
        times_s[index] = hardware.get_layer_costs(model).time_s.sum(axis=0) + hardware.delay_s
        is_divisible[index] = bool(config.task and config.task.is_divisible)
        deadlines_s[index] = config.deadline_s or math.inf
        if config.deliver_to != "ground":
            destinations[index] = nodes if config.deliver_to == "source" else stream.user_destination
    source_rates_per_s = shares * rates_per_s[:, None]
    weights = shares * np.maximum(rates_per_s, 1e-30)[:, None]  # a stream without arrivals still has sizes
    weights[-1] = ~weights.any(axis=0)
    main_streams, weights = weights.argmax(axis=0), weights / weights.sum(axis=0)
    compute_s = np.full((len(nodes), uav_count + 1 + scenario.num_users), math.inf)
    is_eligible = find_eligible_hosts(hardware, uav_count, nodes[:, None])
    compute_s[:, : len(hosts.configs)] = np.where(is_eligible, weights.T @ times_s, math.inf)
    input_bits, result_bits, cycles = as_read_only_array(sizes @ weights)
    return Workload(
        as_read_only_array(source_rates_per_s.sum(axis=0)),
        input_bits,
        result_bits,
        cycles,
        is_divisible[main_streams],
        destinations[main_streams, np.arange(len(nodes))],
        as_read_only_array(deadlines_s[main_streams]),
        as_read_only_array(compute_s),
    )
