"""Sampling in compiled code, where `np.random` is numba's generator and does not modify numpy's global state."""

import numpy as np

from .jit import compiled_inner

seed_rng = np.random.seed
sample_uniform = np.random.random  # in [0, 1)


@compiled_inner
def sample_index(count: int) -> int:
    return int(sample_uniform() * count)
