"""Simulated annealing of a layout and a target flow together.

The energy is the shortfall, minus a reward times the logarithm of the target. While the reward is high, the target
exceeds what most layers carry, and the search minimises wasted capacity. As it falls, only the bottleneck counts.
"""

import math
from typing import NamedTuple

from uavsim.jit import compiled
from uavsim.problems import Ints

from ..common import jit
from ..common.rng import sample_uniform, seed_rng
from .moves import perturb_layout
from .shortfall import compute_shortfall
from .state import SearchState

_RESOLUTION = 1e-7  # the relative precision of a throughput
_MAX_TARGET_RATIO = 1.5  # of the target to the best throughput
_TARGET_MOVE_PROBABILITY = 0.04
_TEMPERATURE_DECAY, _REWARD_DECAY = 0.15, 0.03  # the ratios of the last values to the first


class Schedule(NamedTuple):
    """The parameters of one run. Temperature and reward are in layers, and decay geometrically."""

    max_work: int
    temperature: float
    reward: float
    penalties: tuple[float, float]  # of `compute_shortfall`


@compiled.inline
def _copy_layout(source: Ints, destination: Ints) -> None:
    for row in range(source.shape[0]):
        for host in range(source.shape[1]):
            destination[row, host] = source[row, host]


@compiled.inline
def _raise_threshold(state: SearchState, layout: Ints, threshold_per_s: float, bound_per_s: float) -> float:
    """Return `threshold_per_s` if `layout` cannot carry it, and otherwise a value just above the layout's flow."""
    lower_per_s, upper_per_s, target_per_s = 0.0, bound_per_s * (1 + _RESOLUTION), threshold_per_s
    while True:
        if compute_shortfall(state, layout, target_per_s, (1.0, 0.0), 0.0) > 0:
            upper_per_s = target_per_s
        else:
            lower_per_s = target_per_s
        if lower_per_s == 0 or upper_per_s < lower_per_s * (1 + _RESOLUTION):
            return upper_per_s if lower_per_s == 0 else upper_per_s * (1 + _RESOLUTION)
        target_per_s = math.sqrt(lower_per_s * upper_per_s)


@jit.compiled
def anneal_layout(
    state: SearchState, best: Ints, current: Ints, candidate: Ints, bound_per_s: float, schedule: Schedule, seed: int
) -> float:
    """Improve the layout `best` in place, and return a value just above its throughput.

    `current` and `candidate` are scratch arrays.
    """
    seed_rng(seed)
    _copy_layout(best, current)
    state.work_count[0] = 0
    threshold_per_s = target_per_s = 1e-12 * bound_per_s  # a layout that carries the threshold is a new best
    shortfall, is_changed = math.inf, True
    while True:
        if is_changed:
            new_threshold_per_s = _raise_threshold(state, current, threshold_per_s, bound_per_s)
            if new_threshold_per_s > threshold_per_s:
                _copy_layout(current, best)
                threshold_per_s = new_threshold_per_s
                if threshold_per_s > target_per_s:
                    target_per_s, shortfall = threshold_per_s, math.inf
        progress = state.work_count[0] / schedule.max_work
        if progress >= 1 or threshold_per_s >= bound_per_s:
            return threshold_per_s
        temperature = schedule.temperature * _TEMPERATURE_DECAY**progress
        cutoff, new_target_per_s = shortfall - temperature * math.log(sample_uniform()), target_per_s
        _copy_layout(current, candidate)
        if shortfall < math.inf and sample_uniform() >= _TARGET_MOVE_PROBABILITY:
            perturb_layout(state, candidate)
        elif shortfall < math.inf:
            new_target_per_s *= 1 + 0.2 * (sample_uniform() - 0.5) * sample_uniform()
            new_target_per_s = min(max(new_target_per_s, threshold_per_s), _MAX_TARGET_RATIO * threshold_per_s)
            reward = schedule.reward * _REWARD_DECAY**progress
            cutoff += reward * math.log(new_target_per_s / target_per_s)
        new_shortfall = compute_shortfall(state, candidate, new_target_per_s, schedule.penalties, cutoff)
        is_changed = new_shortfall <= cutoff and new_shortfall != shortfall
        if new_shortfall <= cutoff:
            _copy_layout(candidate, current)
            shortfall, target_per_s = new_shortfall, new_target_per_s
