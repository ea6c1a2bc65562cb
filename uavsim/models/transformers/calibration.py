"""The fit of a host's speed to measured step times."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from uavsim.models.transformers.costs import HostSpeed, PartCost, StepLoad

# An overhead is fitted only if it reduces the RMS relative error by this much. Otherwise noise would decide how the
# decode time is divided between memory traffic and overhead, which the times of one model hardly distinguish.
MIN_OVERHEAD_GAIN = 0.01


class TimedStep(NamedTuple):
    """The measured time of one step of the part with `cost`, under `load`."""

    cost: PartCost
    load: StepLoad
    time_s: float

    def compute_relative_error(self, speed: HostSpeed) -> float:
        """Return the predicted time over the measured time, minus 1."""
        return float(speed.compute_step_time_s(self.cost, self.load)) / self.time_s - 1


def fit_host_speed(steps: Sequence[TimedStep], max_bandwidth_bps: float = math.inf) -> HostSpeed:
    """Return the speed that predicts `steps` with the least squared relative error, within `max_bandwidth_bps`.

    If no step is limited by compute, or none by memory, that speed is the lowest that the times allow.
    """
    steps = sorted(
        steps, key=lambda step: step.cost.compute_macs(step.load) / step.cost.compute_traffic_bytes(step.load)
    )

    def compute_penalized_error(speed: HostSpeed) -> float:
        rms_error = np.sqrt(np.mean([step.compute_relative_error(speed) ** 2 for step in steps]))
        return round(float(rms_error), 9) + MIN_OVERHEAD_GAIN * bool(speed.block_overhead_s)

    speeds = (
        _fit_linear_terms(steps, memory_bound_count, 1 / max_bandwidth_bps, has_overhead=has_overhead)
        for memory_bound_count in reversed(range(len(steps) + 1))
        for has_overhead in (False, True)
    )
    return min(filter(None, speeds), key=compute_penalized_error)


def _fit_linear_terms(
    steps: Sequence[TimedStep], memory_bound_count: int, min_s_per_bit: float, *, has_overhead: bool
) -> HostSpeed | None:
    """Fit under the assumption that memory limits the first `memory_bound_count` steps, and compute the others.

    Return None if the overhead alone fits best, since that implies no finite speed.
    """
    macs = np.array([cost.compute_macs(load) / time_s for cost, load, time_s in steps])
    bits = np.array([8 * cost.compute_traffic_bytes(load) / time_s for cost, load, time_s in steps])
    blocks = np.array([cost.block_count / time_s for cost, _, time_s in steps])
    is_memory_bound = np.arange(len(steps)) < memory_bound_count
    terms = np.column_stack([macs * ~is_memory_bound, bits * is_memory_bound, blocks * has_overhead])
    scales = np.array([macs.max(), bits.max(), blocks.max() or 1])
    minima = np.array([0, min_s_per_bit, 0])
    s_per_mac, s_per_bit, overhead_s = map(float, minima + nnls(terms / scales, 1 - terms @ minima)[0] / scales)
    if not (s_per_mac or s_per_bit):
        return None
    s_per_mac = s_per_mac or s_per_bit * float(np.min(bits / macs))
    s_per_bit = max(s_per_bit, s_per_mac * float(np.min(macs / bits)))
    return HostSpeed(1 / s_per_mac, 1 / s_per_bit, overhead_s)
