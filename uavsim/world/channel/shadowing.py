"""Spatially correlated log-normal shadowing."""

from collections.abc import Callable

import numpy as np

from uavsim.arrays import Floats
from uavsim.scenario.channel import ShadowingConfig
from uavsim.world.channel.counter_rng import GaussianRandomField
from uavsim.world.channel.paths import Paths

_DEFAULT_STD_DB = 4.0  # 3GPP TR 38.901, in line of sight


class ShadowingLoss:
    """The shadowing loss. `compute_std_db` returns the path loss model's default std on ground links, if any."""

    def __init__(self, config: ShadowingConfig, seed: int, compute_std_db: Callable[[Paths], Floats] | None) -> None:
        self._field = GaussianRandomField(seed, 0, config.distance_m)
        self._ground_std_db = _DEFAULT_STD_DB if config.spread_db is None else config.spread_db
        self._air_std_db = self._ground_std_db if config.air_spread_db is None else config.air_spread_db
        self._compute_std_db = compute_std_db if config.spread_db is None else None

    def __call__(self, paths: Paths) -> Floats:
        if (positions_m := paths.geometry.shadowing_positions_m) is None:
            return np.zeros(len(paths))
        is_ground_link = ~paths.between_uavs
        std_db = np.where(is_ground_link, self._ground_std_db, self._air_std_db)
        if self._compute_std_db and is_ground_link.any():
            std_db[is_ground_link] = self._compute_std_db(paths.select_subset(is_ground_link))
        return std_db * self._field.evaluate_pairs(positions_m, paths.endpoint_indices)
