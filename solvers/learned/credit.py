"""The credit for each request's placement, from repeated runs of one scenario and seed."""

import numpy as np

from uavsim.problems import Floats

_HORIZON_FACTOR = 2.0  # a request affects those that arrive within this multiple of its mean duration
_MAX_LATENESS = 3.0  # in deadlines; it bounds the noise of overloads
_UNDELIVERED_FACTOR = 1.25  # the miss cost of an undelivered request, relative to that of a late one


def compute_request_costs_s(
    arrivals_s: Floats, deadlines_s: Floats, latencies_s: Floats, end_s: float, penalty: float
) -> tuple[Floats, Floats]:
    """Return the duration and the cost, by repeat and request. `deadlines_s` are relative, and may be infinite.

    The duration is the latency or, if that is NaN, the time to the deadline or to `end_s`. A request that is late or
    undelivered also costs `penalty` mean deadlines.
    """
    limits_s, has_deadline = np.minimum(deadlines_s, end_s - arrivals_s), np.isfinite(deadlines_s)
    is_undelivered = np.isnan(latencies_s)
    durations_s = np.where(is_undelivered, limits_s, np.minimum(latencies_s, _MAX_LATENESS * limits_s))
    miss_cost_s = penalty * (deadlines_s[has_deadline] if has_deadline.any() else limits_s).mean()
    miss_weights = np.where(is_undelivered, _UNDELIVERED_FACTOR, durations_s > limits_s)
    return durations_s, durations_s + miss_cost_s * miss_weights


def compute_blamed_costs_s(arrivals_s: Floats, durations_s: Floats, costs_s: Floats) -> Floats:
    """Return, by repeat and request, its own cost plus the excess cost of the requests that it may have delayed.

    The excess is over the same request's mean in all repeats, so the scenario's own randomness cancels. A short
    request cannot delay a long one by much, so that excess is weighted by the ratio of their mean durations.
    """
    mean_durations_s, excess_s = durations_s.mean(axis=0) + 1e-12, costs_s - costs_s.mean(axis=0)
    starts = arrivals_s.searchsorted(arrivals_s)
    stops = arrivals_s.searchsorted(arrivals_s + _HORIZON_FACTOR * mean_durations_s, side="right")
    blamed_costs_s = costs_s - excess_s  # each window includes the request itself
    for request, (start, stop) in enumerate(zip(starts, stops, strict=True)):
        weights = np.minimum(1, mean_durations_s[request] / mean_durations_s[start:stop])
        blamed_costs_s[:, request] += excess_s[:, start:stop] @ weights
    return blamed_costs_s
