"""Free-space path loss, and Al-Hourani's air-to-ground model."""

import math
from typing import NamedTuple

import numpy as np

from uavsim.arrays import Bools, Floats, Ints
from uavsim.jit import compiled
from uavsim.scenario.radio import RadioConfig
from uavsim.world.channel.paths import Paths

SPEED_OF_LIGHT_MPS = 299_792_458.0
NEAR_FIELD_M = 1.0  # far-field loss formulas are invalid below this distance


class AlHouraniParameters(NamedTuple):
    """Al-Hourani et al. (2014): the sigmoid parameters of the line-of-sight probability, and the two excess losses."""

    los_a: float
    los_b: float
    los_loss_db: float
    nlos_loss_db: float


PARAMETERS_BY_ENVIRONMENT = {
    "suburban": AlHouraniParameters(4.88, 0.43, 0.1, 21),
    "urban": AlHouraniParameters(9.61, 0.16, 1.0, 20),
    "dense_urban": AlHouraniParameters(12.08, 0.11, 1.6, 23),
    "high_rise": AlHouraniParameters(27.23, 0.08, 2.3, 34),
}


def compute_free_space_loss_db(paths: Paths) -> Floats:
    loss_db = np.empty(len(paths.distance_m))
    _fill_free_space_losses(loss_db, paths.distance_m, paths.frequency_hz)
    return loss_db


@compiled.entry_point
def _fill_free_space_losses(loss_db: Floats, distance_m: Floats, frequency_hz: float) -> None:
    for path in range(len(loss_db)):
        far_field_m = NEAR_FIELD_M if distance_m[path] < NEAR_FIELD_M else distance_m[path]
        path_db = 20 * math.log10(far_field_m * (4 * math.pi * frequency_hz / SPEED_OF_LIGHT_MPS))
        loss_db[path] = 0.0 if path_db < 0 else path_db


class AlHouraniPathLoss:
    """The free-space loss plus a mean excess loss that decreases with the elevation angle."""

    def __init__(self, radio: RadioConfig) -> None:
        overrides = {name: value for name in AlHouraniParameters._fields if (value := getattr(radio, name)) is not None}
        self._parameters = np.array(PARAMETERS_BY_ENVIRONMENT[radio.environment]._replace(**overrides), np.float64)
        self._applies_between_uavs = radio.air_to_air == "same"

    def __call__(self, paths: Paths) -> Floats:
        loss_db = compute_free_space_loss_db(paths)
        positions_m = np.ascontiguousarray(paths.geometry.positions_m, np.float64)
        geometry = paths.distance_m, paths.endpoint_indices, positions_m, paths.radio_nodes.is_airborne
        _add_excess_loss(loss_db, *geometry, self._applies_between_uavs, self._parameters)
        return loss_db


@compiled.entry_point
def _add_excess_loss(
    loss_db: Floats,
    distance_m: Floats,
    endpoints: Ints,
    positions_m: Floats,
    is_airborne: Bools,
    applies_between_uavs: bool,
    parameters: Floats,
) -> None:
    los_a, los_b, los_db, nlos_db = parameters[0], parameters[1], parameters[2], parameters[3]
    last_sine, excess_db = -1.0, 0.0
    for path in range(len(loss_db)):
        if applies_between_uavs or not is_airborne[endpoints[1, path]]:
            height_m = abs(positions_m[endpoints[0, path], 2] - positions_m[endpoints[1, path], 2])
            sine = min(height_m / max(distance_m[path], NEAR_FIELD_M), 1.0)
            if sine != last_sine:  # all paths among nodes at one height have the same loss
                los_probability = 1 / (1 + los_a * np.exp(-los_b * (math.degrees(math.asin(sine)) - los_a)))
                last_sine, excess_db = sine, los_probability * los_db + (1 - los_probability) * nlos_db
            loss_db[path] += excess_db
