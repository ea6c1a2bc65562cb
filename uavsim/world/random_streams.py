"""Independent random streams from one seed, so that no component of a run changes the samples of another."""

from enum import IntEnum

import numpy as np


class RandomStream(IntEnum):
    """Stream identifiers. Every seeded result depends on the values: never renumber them."""

    INITIAL_POSITIONS = 0
    MOBILITY = 1
    ARRIVALS = 2
    FAILURES = 3
    FAILURE_ORDER = 4
    SOLVER = 5
    SHADOWING = 6
    FADING = 7
    HARDWARE = 8  # sampled compute speeds
    DATA = 9  # the assignment of training samples to nodes
    LEARNING = 10  # initial weights and batches
    SYMBOLS = 11  # erasures and noise on transmitted codes
    CUSTOM_LOSS = 12  # users' loss models
    BEACONS = 20  # the delays of beacons
    USER_POSITIONS = 21
    USER_MOBILITY = 22
    USER_OFFSETS = 23  # the motion of users within their clusters


def create_rng(seed: int, stream: RandomStream, substream: int = 0) -> np.random.Generator:
    """Return the generator of one `substream`, such as a UAV's. Adding substreams does not change the others."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(int(stream), substream)))
