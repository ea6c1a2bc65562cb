"""The initial position and the bounding box of each UAV."""

from itertools import count

import numpy as np

from uavsim.arrays import Floats
from uavsim.errors import InputError
from uavsim.scenario import Scenario
from uavsim.scenario.swarm import UavGroupConfig
from uavsim.world.random_streams import RandomStream, create_rng

_MAX_ATTEMPT_COUNT = 1000


def sample_initial_positions_m(scenario: Scenario) -> Floats:
    """Return the configured positions. Unspecified coordinates are uniform over the area and the altitude range."""
    positions_m: list[Floats] = []
    for group in scenario.uavs:
        for configured_m in group.positions_m or [()] * group.count:
            rng = create_rng(scenario.seed, RandomStream.INITIAL_POSITIONS, len(positions_m))
            positions_m.append(_sample_position_m(rng, scenario, group))
            positions_m[-1][: len(configured_m)] = configured_m
    return np.array(positions_m)


def sample_separated_positions_m(scenario: Scenario, separation_m: float, *, is_horizontal: bool) -> Floats:
    """Like `sample_initial_positions_m`, but sample a position again if it is within `separation_m` of another."""
    positions_m, groups = sample_initial_positions_m(scenario), scenario.list_groups_by_uav()
    axes, is_placed = slice(2 if is_horizontal else 3), np.zeros(len(groups), dtype=bool)
    # Listed positions come first, since they cannot change.
    for uav in sorted(range(len(groups)), key=lambda uav: groups[uav].positions_m is None) if separation_m else ():
        for attempt in count(1):
            offsets_m = positions_m[:, axes] - positions_m[uav, axes]
            is_close = is_placed & (np.vecdot(offsets_m, offsets_m) < separation_m**2 * (1 - 1e-12))
            if not is_close.any():
                break
            if groups[uav].positions_m is not None:
                distance = f"{np.linalg.norm(offsets_m[other := is_close.argmax()]):g} m apart"
                reason = f"is {separation_m:g} m, but UAVs {other} and {uav} start {distance}"
                hint = " horizontally, which is what counts over terrain" * is_horizontal
                raise InputError(f"{reason}{hint}. Decrease it, or change their `positions`.", "control.min_separation")
            if attempt == _MAX_ATTEMPT_COUNT:
                reason = f"and random positions so far apart exist for only {is_placed.sum()} UAVs."
                hint = "Decrease it, increase area.size, or list `positions`."
                raise InputError(f"is {separation_m:g} m, {reason} {hint}", "control.min_separation")
            rng = create_rng(scenario.seed, RandomStream.INITIAL_POSITIONS, attempt << 32 | uav)
            positions_m[uav] = _sample_position_m(rng, scenario, groups[uav])
        is_placed[uav] = True
    return positions_m


def _sample_position_m(rng: np.random.Generator, scenario: Scenario, group: UavGroupConfig) -> Floats:
    (width_m, depth_m), (min_altitude_m, max_altitude_m) = scenario.area.size_m, group.altitude_m
    x, y, z = rng.random(3).tolist()
    return np.array([width_m * x, depth_m * y, min_altitude_m + (max_altitude_m - min_altitude_m) * z])


def compute_bounding_boxes_m(scenario: Scenario, initial_m: Floats) -> tuple[Floats, Floats]:
    """Return the lower and the upper corner of each UAV's bounding box, given the initial positions `initial_m`."""
    lower_m, upper_m = np.zeros_like(initial_m), np.zeros_like(initial_m)
    upper_m[:, :2] = scenario.area.size_m
    for uav, group in enumerate(scenario.list_groups_by_uav()):
        lower_m[uav, 2], upper_m[uav, 2] = (initial_m[uav, 2],) * 2 if group.has_explicit_heights else group.altitude_m
    return lower_m, upper_m


def compute_grid_positions_m(scenario: Scenario) -> Floats:
    """Return positions in distinct cells: the listed cells, or the hot cells and then Gaussian samples around them."""
    area, formation, positions_m = scenario.area, scenario.mobility.formation, sample_initial_positions_m(scenario)
    if formation == "optimal":
        raise InputError('"optimal" must be solved first: use uavsim.world_of.', "mobility.formation")
    if formation != "gaussian":
        positions_m[:, :2] = [area.compute_cell_centre_m(cell) for cell in formation]
        return positions_m
    centres_m = np.array([area.compute_cell_centre_m(cell) for cell in area.list_cells()])
    hot_cell_indices = [column * area.cells[1] + row for column, row in area.hot_cells]
    means_m = centres_m[hot_cell_indices] if hot_cell_indices else np.array([area.size_m]) / 2
    std_m = scenario.mobility.spread_m or max(area.size_m) / 4
    is_occupied = np.zeros(len(centres_m), dtype=bool)
    for uav in range(scenario.num_uavs):
        if uav < len(hot_cell_indices):
            cell_index = hot_cell_indices[uav]
        else:  # the Gumbel-max trick samples from the density even where its exponential would underflow
            log_density = -((centres_m - means_m[uav % len(means_m)]) ** 2).sum(axis=1) / (2 * std_m**2)
            noise = create_rng(scenario.seed, RandomStream.MOBILITY, uav).gumbel(size=len(centres_m))
            cell_index = int(np.where(is_occupied, -np.inf, log_density + noise).argmax())
        is_occupied[cell_index] = True
        positions_m[uav, :2] = centres_m[cell_index]
    return positions_m
