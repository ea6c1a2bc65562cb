import numpy as np
import pytest
from support import compute_free_space_loss_db
from terrain_files import ORIGIN

import uavsim


@pytest.fixture
def make_world():
    """Return a factory of worlds with free-space links. `positions_m` have heights above the ground."""

    def build_world(file, positions_m=((50, 50, 40),), overrides=None):
        scenario = {
            "duration": 10,
            "uavs": [{"memory": "1 GB", "compute": 1e9, "positions": np.asarray(positions_m).tolist()}],
            "radio": {"model": "free_space", "coding": "shannon", "power": "1 kW"},
            "terrain": {"file": file, "origin": ORIGIN},
        }
        return uavsim.world_of(scenario, overrides=overrides)

    return build_world


@pytest.fixture
def compute_excess_db():
    """Return a function that computes each link's loss beyond free space at 2.4 GHz, with NaN on the diagonal."""

    def subtract_free_space_loss(world):
        free_space_db = compute_free_space_loss_db(world.positions_m(0))
        return 10 * np.log10(1e3 / (4e-21 * 20e6)) - world.snr_db(0) - free_space_db

    return subtract_free_space_loss
