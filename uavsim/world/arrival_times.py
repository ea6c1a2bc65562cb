"""The arrival times of a stream of requests."""

import math

import numpy as np

from uavsim.arrays import Floats
from uavsim.scenario.arrivals import ArrivalConfig
from uavsim.scenario.base import TIME_EPSILON_S, BaseScenario


def sample_poisson_arrivals_s(rng: np.random.Generator, rate_per_s: float, duration_s: float) -> Floats:
    """Return Poisson arrival times up to at least `duration_s`. A longer duration keeps the same initial times."""
    batch_size = math.ceil(rate_per_s * duration_s / 4) + 16
    gaps_s = rng.exponential(1 / rate_per_s, 4 * batch_size)
    while gaps_s.sum() < duration_s:
        gaps_s = np.append(gaps_s, rng.exponential(1 / rate_per_s, batch_size))
    return gaps_s.cumsum()


def sample_arrival_times_s(rng: np.random.Generator, stream: ArrivalConfig, scenario: BaseScenario) -> Floats:
    """Return the sorted arrival times of one source of `stream`, before the scenario's `duration`."""
    if stream.arrivals == "per_epoch":
        return np.repeat(np.arange(scenario.epoch_count if stream.count else 0) * scenario.epoch_s, stream.count)
    if stream.rate_per_s is None:
        times_s = np.sort(np.array(stream.times_s, dtype=np.float64))
    elif stream.arrivals == "periodic":
        frames = np.arange(math.ceil(stream.rate_per_s * scenario.duration_s))
        times_s = np.sort(stream.offset_s + frames / stream.rate_per_s + rng.uniform(0, stream.jitter_s, len(frames)))
    else:
        times_s = sample_poisson_arrivals_s(rng, stream.rate_per_s, scenario.duration_s)
    return times_s[times_s < scenario.duration_s - TIME_EPSILON_S]
