"""The optimal formation: the segment model over all sites, with a binary variable that opens each site."""

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from uavsim.problems import (
    Formation,
    FormationProblem,
    Hardware,
    Ints,
    Layer,
    MatrixNetwork,
    ModelProfile,
    PlacementProblem,
    Request,
    ResidentWeights,
)

from .solver import DEFAULT_MAX_WORK, PositiveFloat
lazy from ..common.packed import UNPLACED, PackedProblem, pack_problem, sort_neighbours
lazy from ..search.optimiser import PlacementOptimiser
lazy from .branch_and_bound import BranchAndBound
lazy from .program import ProgramBuilder


class FormationSolver:
    """Optimise the UAVs' cells and the layers' hosts jointly, to proven optimality.

    `mobility.formation = "optimal"` calls it before the run, whatever the solver (DRL-RLD's equations 11d and 11e). It
    puts at most one UAV in a cell and occupies the hot cells, for the direct links and the requests of the first epoch
    that has any. UAVs that it leaves idle take the free cells nearest the first hot cell.
    """

    problem_kind = "formation"

    def __init__(self, rng: np.random.Generator, max_work: PositiveFloat = DEFAULT_MAX_WORK) -> None:
        self._rng, self._max_work = rng, max_work

    def __call__(self, problem: FormationProblem) -> Formation:
        packed_problem = _pack_all_sites_problem(problem)
        optimiser = PlacementOptimiser(packed_problem, 1.0, self._rng)  # the relaxation in which every site is open
        optimiser.solve_problem()
        initial_cells = _select_cells(problem, optimiser.best_placement)
        optimiser = PlacementOptimiser(_close_empty_sites(problem, packed_problem, initial_cells), 1.0, self._rng)
        optimiser.solve_problem()
        method = BranchAndBound("highs", max_work=self._max_work, add_side_constraints=partial(_add_site_rows, problem))
        incumbent = optimiser.best_placement
        optimiser = PlacementOptimiser(packed_problem, 1.0, self._rng, method.solve_subproblem, incumbent)
        solution = optimiser.solve_problem()
        cells = _select_cells(problem, optimiser.best_placement)
        uav_by_site = {site: uav for uav, site in enumerate(problem.get_site_indices(cells))}
        site_lists = cast(list[list[int] | None], solution.assignment)
        assignment = [
            sites and [uav_by_site[site] for site in sites[1 : 1 + len(model.layers)]]
            for sites, (model, _) in zip(site_lists, problem.requests, strict=True)
        ]
        return Formation(cells, replace(solution, assignment=assignment))


def _pack_all_sites_problem(problem: FormationProblem) -> PackedProblem:
    all_sites_problem = _build_all_sites_problem(problem)
    packed_problem = pack_problem(all_sites_problem)
    packed_problem.segment_cost[problem.site_problem.num_hosts :] = np.inf  # virtual sources run no layers
    activation_bytes = np.zeros_like(packed_problem.activation_bytes)  # those of the extra layers stay 0
    for model, (profile, _), request in zip(
        packed_problem.model_indices, problem.requests, all_sites_problem.requests, strict=True
    ):
        layers = slice(1, 1 + len(profile.layers))
        activation_bytes[model, layers] = packed_problem.activation_bytes[model, layers]
        packed_problem.layer_counts[model] = layers.stop + (request.destination is not None)
    return packed_problem._replace(activation_bytes=activation_bytes)


def _build_all_sites_problem(problem: FormationProblem) -> PlacementProblem:
    """Return a placement problem whose hosts are all sites, followed by a virtual source per set of source sites.

    A request starts at its virtual source, which reaches its source sites at no cost. An extra first layer without
    demand forces the request to visit, and so to open, one of those sites before its input is forwarded. A result
    returns to the source through an extra last layer, which `_pack_all_sites_problem` removes from other requests.
    """
    sites, site_sets = problem.site_problem, list(dict.fromkeys(site_set for _, site_set in problem.requests))
    source_by_set = {site_set: source for source, site_set in enumerate(site_sets, start=sites.num_hosts)}
    host_count, padding = sites.num_hosts + len(site_sets), (0, len(site_sets))
    old_nodes, new_nodes = [*range(sites.num_hosts), sites.num_uavs], [*range(sites.num_hosts), host_count]
    s_per_bit = np.full((host_count + 1, host_count + 1), np.inf)
    s_per_bit[np.ix_(new_nodes, new_nodes)] = sites.network.all_s_per_bit[np.ix_(old_nodes, old_nodes)]
    for site_set, source in source_by_set.items():
        s_per_bit[source, [source, *site_set]] = 0
    layer_padding = (1, int(bool(problem.returning_requests)))
    requests, extended_models = [], dict[tuple[ModelProfile, bool], ModelProfile]()
    for index, (model, site_set) in enumerate(problem.requests):
        source, is_returning = source_by_set[site_set], index in problem.returning_requests
        layers = (Layer(0, 0, model.input_bits), *model.layers, *[Layer(0, 0, 0)] * layer_padding[1])
        extended_model = ModelProfile(model.name, 0, layers, is_task=model.is_task)
        extended_model = extended_models.setdefault((model, is_returning), extended_model)
        requests.append(Request(extended_model, source, source if is_returning else None))
        if is_returning:
            s_per_bit[list(site_set), source] = 0
    return replace(
        sites,
        requests=tuple(requests),
        memory_bytes=np.pad(sites.memory_bytes, padding),
        budget=np.pad(sites.budget, padding),
        num_uavs=host_count,
        hardware=_extend_hardware(
            sites.hardware.select_hosts(np.pad(np.arange(sites.num_hosts), padding)),
            {model.name: (model, extended_model) for (model, _), extended_model in extended_models.items()},
            layer_padding,
        ),
        network=MatrixNetwork(s_per_bit),
    )


def _extend_hardware(
    hardware: Hardware, model_pairs: dict[str, tuple[ModelProfile, ModelProfile]], layer_padding: tuple[int, int]
) -> Hardware:
    """Return `hardware` for the second model of each pair, which is the first with `layer_padding` extra layers."""
    padding = layer_padding, (0, 0)
    measured_s = {name: np.pad(times_s, padding) for name, times_s in hardware.measured_s.items()}
    if (weights := hardware.resident_weights) and model_pairs:
        models, extended_models = zip(*model_pairs.values(), strict=True)
        load_s = np.vstack([np.pad(weights.load_s[weights.get_layer_slice(model)], padding) for model in models])
        weights = ResidentWeights.from_models(extended_models, np.zeros(1))._replace(load_s=load_s)
    rates, cycles_per_s = hardware.energy_cost_rates, hardware.cycles_per_s
    return Hardware(hardware.macs_per_s, hardware.delay_s, measured_s, rates, weights, cycles_per_s=cycles_per_s)


def _close_empty_sites(problem: FormationProblem, packed_problem: PackedProblem, cells: list[int]) -> PackedProblem:
    """Return `packed_problem` without the links into the sites that the formation `cells` leaves empty."""
    link_cost = packed_problem.link_cost.copy()
    link_cost[:, np.setdiff1d(np.arange(problem.site_problem.num_uavs), problem.get_site_indices(cells))] = np.inf
    return packed_problem._replace(link_cost=link_cost, neighbours=sort_neighbours(link_cost))


def _select_cells(problem: FormationProblem, placement: Ints) -> list[int]:
    """Return UAV cells that cover the most used sites. Idle UAVs are placed near the first hot cell or used site."""
    centres_m, uav_kinds, hot_cells = problem.cell_centres_m, problem.uav_kinds, problem.hot_cells
    site_usage = Counter(site for path in placement.tolist() if path[0] != UNPLACED for site in path)
    used_sites = [site for site, _ in site_usage.most_common() if 0 <= site < problem.site_problem.num_uavs]
    candidates = [divmod(site, len(centres_m)) for site in used_sites]
    centre_cell = next(iter([*hot_cells, *(cell for _, cell in candidates), 0]))
    nearest_cells = np.linalg.norm(centres_m - centres_m[centre_cell], axis=1).argsort(kind="stable").tolist()
    candidates += [(kind, cell) for cell in [*hot_cells, *nearest_cells] for kind in np.unique(uav_kinds)]
    cell_by_uav: dict[int, int] = {}
    for kind, cell in candidates:
        free_uavs = [uav for uav in np.flatnonzero(uav_kinds == kind).tolist() if uav not in cell_by_uav]
        empty_hot_cells = set(hot_cells) - {cell, *cell_by_uav.values()}
        if free_uavs and cell not in cell_by_uav.values() and len(uav_kinds) - len(cell_by_uav) > len(empty_hot_cells):
            cell_by_uav[free_uavs[0]] = cell
    return [cell_by_uav[uav] for uav in range(len(uav_kinds))]


def _add_site_rows(
    problem: FormationProblem, builder: ProgramBuilder, capacity_rows: Ints, segments: Ints, hosts: Ints
) -> None:
    """Require a cell per UAV (11d), at most one UAV per cell (11e), occupied hot cells and an open site per segment."""
    uav_counts, hot_cells = np.bincount(problem.uav_kinds).astype(np.float64), list(problem.hot_cells)
    is_open = builder.add_variables(np.zeros((len(uav_counts), len(problem.cell_centres_m))), 1.0)
    builder.add_terms(builder.add_rows(uav_counts, is_equality=True)[:, None], is_open, 1.0)
    builder.add_terms(builder.add_rows(np.ones(is_open.shape[1]), is_equality=False), is_open, 1.0)
    builder.add_terms(builder.add_rows(np.ones(len(hot_cells)), is_equality=True), is_open[:, hot_cells], 1.0)
    # An empty site consumes its own capacity. This is redundant for integer solutions, but tightens the relaxation.
    site_count, is_empty = is_open.size, builder.add_variables(np.zeros(is_open.size), 1.0)
    complement_rows = builder.add_rows(np.ones(site_count), is_equality=True)
    builder.add_terms(complement_rows, np.array([is_open.ravel(), is_empty]), 1.0)
    capacity = np.array([problem.site_problem.memory_bytes, problem.site_problem.budget])[:, :site_count]
    builder.add_terms(capacity_rows[:, :site_count], is_empty, np.nan_to_num(capacity, posinf=0))
    segments, hosts = segments[hosts < site_count], hosts[hosts < site_count]
    linking_rows = builder.add_rows(np.zeros(len(segments)), is_equality=False)
    builder.add_terms(linking_rows, segments, 1.0)
    builder.add_terms(linking_rows, is_open.ravel()[hosts], -builder.get_upper_bounds(segments))
