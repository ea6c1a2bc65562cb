"""A predictor of the confidences at later exits."""

import math
from bisect import bisect_right
from collections.abc import Sequence

import numpy as np

from uavsim.arrays import Floats

_MAX_KNOT_COUNT = 20


class ConfidencePredictor:
    """Predicts a later exit's confidence from the last observed confidence. It is fitted to validation samples only."""

    def __init__(self, confidence: Floats) -> None:
        self._mean_confidences: list[float] = confidence.mean(axis=0).tolist()
        self._knots_by_exit = [_fit_knots(confidence, exit_index) for exit_index in range(confidence.shape[1])]

    def __call__(self, confidences: Sequence[float], stage: int) -> float:
        """Return the expected confidence after the 1-based `stage`, given a task's observed `confidences`."""
        if not confidences:
            return self._mean_confidences[stage - 1]
        if stage <= len(confidences):
            return confidences[stage - 1]
        last_confidence, knots = confidences[-1], self._knots_by_exit[len(confidences) - 1]
        knots_x, knots_y = knots[len(confidences) - 1], knots[stage - 1]
        index = bisect_right(knots_x, last_confidence)
        if 0 < index < len(knots_x):
            fraction = (last_confidence - knots_x[index - 1]) / (knots_x[index] - knots_x[index - 1])
            return knots_y[index - 1] + fraction * (knots_y[index] - knots_y[index - 1])
        index = min(index, len(knots_x) - 1)
        # Above the last knot the gain is constant. A constant value would predict a loss for very confident tasks.
        return min(1.0, knots_y[index] + max(0.0, last_confidence - knots_x[index]))


def _fit_knots(confidence: Floats, exit_index: int) -> list[list[float]]:
    """Return each exit's mean confidence in quantile bins of the confidence at `exit_index`, by exit and bin."""
    bin_count = min(_MAX_KNOT_COUNT, math.ceil(len(confidence) ** (1 / 3)))
    bin_edges = np.quantile(confidence[:, exit_index], np.arange(1, bin_count) / bin_count)
    # Equal confidences share a bin, so the knots increase strictly.
    bins = np.unique_all(np.searchsorted(bin_edges, confidence[:, exit_index]))
    return [(np.bincount(bins.inverse_indices, column) / bins.counts).tolist() for column in confidence.T]
