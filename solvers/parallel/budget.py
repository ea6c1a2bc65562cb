"""How much work the refinement of one plan gets. It is counted and not timed, so that runs are reproducible."""

from typing import NamedTuple

_OPERATION_COUNT_PER_S = 1e6  # per second of the plan's latency
_MIN_OPERATION_COUNT, _MAX_OPERATION_COUNT = 30_000, 500_000
_TEMPERATURE = 0.01  # relative to the cost
# With few rows and hosts, plans differ in large steps and by the order of single transfers, which the estimate only
# approximates. They also compile quickly. So a small problem is explored widely, and forecasts compare its finalists.
_SMALL_SIZE = 10  # layers × slots. Beyond it, the additions below decline with the square of the size
_SMALL_OPERATION_FACTOR, _SMALL_TEMPERATURE, _SMALL_FINALIST_COUNT = 2.0, 0.1, 40
_FULL_FINALIST_LATENCY_S = 0.3  # a shorter plan has proportionally fewer finalists


class Budget(NamedTuple):
    """The settings of `refine_plan`."""

    operation_count: int
    initial_temperature: float
    finalist_count: int


def compute_budget(effort: float, latency_s: float, size: float) -> Budget:
    """Return the budget for a plan of `latency_s`. `size` is layers × slots, or infinite to keep only one finalist."""
    weight = min(1.0, (_SMALL_SIZE / size) ** 2)
    operation_count = effort * min(max(_OPERATION_COUNT_PER_S * latency_s, _MIN_OPERATION_COUNT), _MAX_OPERATION_COUNT)
    return Budget(
        int(operation_count * (1 + weight * _SMALL_OPERATION_FACTOR)),
        _TEMPERATURE + weight * _SMALL_TEMPERATURE,
        max(1, int(weight * _SMALL_FINALIST_COUNT * effort * min(1.0, latency_s / _FULL_FINALIST_LATENCY_S))),
    )
