"""Stateless random numbers: each value depends on the seed and a counter or position, never on earlier calls."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from uavsim.arrays import Floats, Ints
from uavsim.world.random_streams import RandomStream, create_rng

_WAVE_COUNT = 64  # the number of plane waves for each of the two orders of a link's endpoints
_LINKS_PER_CHUNK = 512  # limits the phase arrays of one chunk to the size of the CPU cache


def _hash_splitmix64(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Apply SplitMix64's output function. NumPy's generators cannot seek to a different offset for each element."""
    words = words + np.uint64(0x9E3779B97F4A7C15)
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


@lru_cache(maxsize=64)
def _derive_key(seed: int, stream: RandomStream, substream: int) -> np.uint64:
    return np.uint64(create_rng(seed, stream, substream).bit_generator.random_raw())


def sample_counter_uniform(seed: int, stream: RandomStream, substream: int, counters: Ints) -> Floats:
    """Return an independent uniform sample in the open interval (0, 1) for each of `counters`."""
    words = _hash_splitmix64(_hash_splitmix64(counters.view(np.uint64)) ^ _derive_key(seed, stream, substream))
    return ((words >> np.uint64(12)) + 0.5) * 2.0**-52


class GaussianRandomField:
    """A standard normal value for each pair of positions, symmetric in the two.

    Moving the endpoints by a and b gives a correlation of exp(-(a + b) / `correlation_m`). The field is a sum of plane
    waves whose wave vectors follow the spectrum of that correlation, a Cauchy distribution.
    """

    def __init__(self, seed: int, substream: int, correlation_m: float) -> None:
        rng, wave_count = create_rng(seed, RandomStream.SHADOWING, substream), 2 * _WAVE_COUNT
        self._cycles_per_m = rng.normal(size=(3, wave_count)) / (
            2 * np.pi * correlation_m * rng.normal(size=wave_count)
        )
        self._offset_cycles = rng.random(wave_count)
        self._correlation_m = correlation_m

    def evaluate_pairs(self, positions_m: Floats, endpoint_indices: Ints) -> Floats:
        """Return the field's value for each column of `endpoint_indices`, a pair of row indices of `positions_m`."""
        cycles = np.einsum("na,aw->nw", positions_m, self._cycles_per_m) + self._offset_cycles
        # Within one cycle float32 is precise enough, and its cosine is several times faster.
        phases_rad = (2 * np.pi * (cycles - np.rint(cycles))).astype(np.float32)
        swapped_rad = np.roll(phases_rad, _WAVE_COUNT, axis=1)
        values = np.empty(endpoint_indices.shape[1])
        for start in range(0, len(values), _LINKS_PER_CHUNK):
            first, second = endpoint_indices[:, start : start + _LINKS_PER_CHUNK]
            values[start : start + _LINKS_PER_CHUNK] = np.cos(phases_rad[first] + swapped_rad[second]).sum(axis=1)
        # The two halves of the sum swap the endpoints, so on a short link they are correlated and the variance grows.
        distance_m = np.linalg.norm(positions_m[endpoint_indices[0]] - positions_m[endpoint_indices[1]], axis=1)
        values /= np.sqrt(_WAVE_COUNT * (1 + np.exp(-2 * distance_m / self._correlation_m)))
        return values
