"""A custom loss term of the link budget: a vertical half-wave dipole at each end of every link."""

import numpy as np

from uavsim.arrays import Floats
from uavsim.world.channel import Paths

PEAK_GAIN = 1.64
NULL_GAIN = 0.01  # reflections off the airframe fill in the null


def loss_db(paths: Paths) -> Floats:
    """Return the antenna loss: a gain of 2.15 dB per end on a horizontal link, and a large loss on a steep one."""
    first_height_m, second_height_m = paths.heights_m
    elevation_sine = (first_height_m - second_height_m) / np.maximum(paths.distance_m, 1)
    gain = PEAK_GAIN * np.cos(np.pi / 2 * elevation_sine) ** 2 / np.maximum(1 - elevation_sine**2, 1e-9)
    antenna_loss_db: Floats = -10 * np.log10(np.maximum(gain, NULL_GAIN))
    return 2 * antenna_loss_db
