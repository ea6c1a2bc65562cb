import math

import numpy as np
import pytest
from support import compute_free_space_loss_db

import uavsim

TRANSMIT_POWER_DBM = 20
THERMAL_NOISE_DBM = 10 * math.log10(4e-21 * 20e6) + 30


@pytest.fixture
def make_world():
    """Return a factory of worlds. `uavs` is a count or a list of positions, and the default model is free space.

    Unless `radio` sets a coding or a model without a link budget, links have no minimum SNR, so any loss is observable.
    """

    def build_world(uavs, radio, **overrides):
        placement = {"count": uavs} if isinstance(uavs, int) else {"positions": np.asarray(uavs).tolist()}
        groups = [{"memory": "1 GB", "compute": 1e9, **placement}]
        radio = {"model": "free_space"} | radio
        if "coding" not in radio and radio["model"] not in ("fixed", "measured_rate"):
            radio |= {"coding": "shannon", "min_snr": "none"}
        return uavsim.world_of({"duration": 10, "uavs": groups, "radio": radio, **overrides})

    return build_world


@pytest.fixture
def compute_loss_db():
    """Return a function that computes each link's total loss at the default power, noise and bandwidth."""
    return lambda world, time_s=0: TRANSMIT_POWER_DBM - THERMAL_NOISE_DBM - world.snr_db(time_s)


@pytest.fixture
def compute_excess_db(compute_loss_db):
    """Return a function that computes each link's loss beyond free space at 2.4 GHz, with NaN on the diagonal."""

    def subtract_free_space_loss(world, time_s=0):
        return compute_loss_db(world, time_s) - compute_free_space_loss_db(world.positions_m(time_s))

    return subtract_free_space_loss
