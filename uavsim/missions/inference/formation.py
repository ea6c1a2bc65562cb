"""`mobility.formation = "optimal"`: solve the formation problem, and assign the cells before the world is built."""

from itertools import cycle
from typing import Any

import numpy as np

from uavsim.arrays import as_read_only_array
from uavsim.missions.inference.arrivals import RequestArrivals
from uavsim.missions.inference.config import InferenceScenario
from uavsim.missions.inference.hosts import HostResources
from uavsim.problems import FormationProblem, MatrixNetwork, PlacementProblem, evaluate, load_solver
from uavsim.scenario import TIME_EPSILON_S, limits
from uavsim.world.mobility.initial_positions import sample_initial_positions_m
from uavsim.world.nodes import NodeAttributes
from uavsim.world.radio import compute_link_rates_bps
from uavsim.world.terrain import load_terrain

_KEY = "mobility.formation"


def apply_optimal_formation(
    scenario: InferenceScenario, hosts: HostResources
) -> tuple[InferenceScenario, dict[str, Any]]:
    """Return `scenario` with the optimal cells as its formation, and the `formation` entry of the summary."""
    problem = _build_formation_problem(scenario, hosts)
    solver: Any = load_solver("formation", kind="formation").build_solver(np.random.default_rng(0))
    cell_indices, solution = solver(problem)
    evaluation = evaluate(problem.build_placement_problem(cell_indices), solution.assignment)
    grid_cells = scenario.area.list_cells()
    mobility = scenario.mobility.model_copy(update={"formation": tuple(grid_cells[index] for index in cell_indices)})
    return scenario.model_copy(update={"mobility": mobility}), {
        "cells": [list(grid_cells[index]) for index in cell_indices],
        "status": solution.status,
        "objective_s": evaluation.objective_s,
        "lower_bound_s": solution.lower_bound_s,
        "unplaced": evaluation.unplaced,
    }


def _build_formation_problem(scenario: InferenceScenario, hosts: HostResources) -> FormationProblem:
    """Return the problem with one candidate site for each pair of a UAV type and a cell."""
    area, uav_count, hardware, sources = scenario.area, scenario.num_uavs, hosts.hardware, scenario.request_sources
    cells, altitudes_m = area.list_cells(), sample_initial_positions_m(scenario)[:, 2]
    device_rows = np.vstack([hardware.macs_per_s, *hardware.measured_s.values(), *(hardware.energy_cost_rates or ())])
    source_ids = [uav if uav in sources else -1 for uav in range(uav_count)]  # a fixed source has a type of its own
    host_rows = np.vstack([hosts.memory_bytes, np.nan_to_num(device_rows, nan=-1)])[:, :uav_count]
    uav_power_w = [group.power_w or scenario.radio.power_w for group in scenario.list_groups_by_uav()]
    load_rows = hardware.resident_weights.load_s[:, :uav_count] if hardware.resident_weights else ()
    cycles_per_s = hardware.cycles_per_s[:uav_count]
    attributes = np.column_stack([*host_rows, altitudes_m, source_ids, uav_power_w, *load_rows, cycles_per_s])
    _, representative_uavs, uav_types = np.unique(attributes, axis=0, return_index=True, return_inverse=True)
    site_count, hint = len(representative_uavs) * len(cells), "Use fewer cells, or fewer different UAVs and altitudes."
    limits.check_limit(limits.MAX_FORMATION_SITE_COUNT, site_count, "sites (cells × UAV types)", _KEY, hint)

    sites = np.arange(site_count).reshape(len(representative_uavs), len(cells))
    hot_cells = tuple(cells.index(cell) for cell in area.hot_cells)
    streams, stream_indices = scenario.list_streams(), _sample_first_epoch_streams(scenario)
    source_site_cycles = [
        cycle(sites.T[list(hot_cells)] if stream.source == "hot_cells" else [sites[uav_types[stream.source]]])
        for stream in streams
    ]
    requests = tuple(
        (hosts.stream_models[index], tuple(next(source_site_cycles[index]).tolist())) for index in stream_indices
    )
    returning_requests = frozenset(
        request for request, index in enumerate(stream_indices) if streams[index].config.deliver_to == "source"
    )

    site_nodes = np.append(np.repeat(representative_uavs, len(cells)), uav_count)  # by site, a node of the site's type
    centres_m, nodes = np.array(list(map(area.compute_cell_centre_m, cells))), NodeAttributes.from_scenario(scenario)
    positions_m = np.column_stack([np.tile(centres_m, (len(representative_uavs), 1)), altitudes_m[site_nodes[:-1]]])
    terrain = load_terrain(scenario)
    positions_m = terrain.add_elevations(np.vstack([positions_m, scenario.ground.position_3d_m]))
    power_w, is_airborne = nodes.transmit_power_w[site_nodes], nodes.is_airborne[site_nodes]
    rate_bps = compute_link_rates_bps(scenario.radio, positions_m, power_w, is_airborne, site_nodes, terrain=terrain)
    rate_bps[sites[:, None], sites] = 0  # two UAVs never share a cell
    site_hosts, network = site_nodes[site_nodes < len(hosts.compute_budget)], MatrixNetwork.from_node_rates(rate_bps)
    memory_bytes, budget = (as_read_only_array(row[site_hosts]) for row in (hosts.memory_bytes, hosts.compute_budget))
    site_problem = PlacementProblem((), memory_bytes, budget, site_count, hardware.select_hosts(site_hosts), network)
    centres_m = as_read_only_array(centres_m)
    return FormationProblem(uav_types, centres_m, hot_cells, site_problem, requests, returning_requests)


def _sample_first_epoch_streams(scenario: InferenceScenario) -> list[int]:
    """Return the stream index of each request in the first epoch that has arrivals."""
    arrivals = RequestArrivals.sample_from_scenario(scenario)
    epochs = (arrivals.times_s + TIME_EPSILON_S) // scenario.epoch_s
    indices: list[int] = arrivals.stream_indices[epochs == epochs.min(initial=np.inf)].tolist()
    hint = "Decrease the load or `epoch`, or choose another formation."
    limits.check_limit(limits.MAX_FORMATION_REQUEST_COUNT, len(indices), "requests in the first epoch", _KEY, hint)
    return indices
