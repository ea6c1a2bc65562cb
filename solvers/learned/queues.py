"""The queues, deadlines and arrival rates of a run, as arrays for the compiled features of `ppo`."""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from uavsim.problems import Bools, Floats, LayerCosts, PlacementProblem

from ..common.packed import index_values

PROCESSOR, RADIO = 0, 1  # rows of Queues.free_s
COMPUTE, LOAD = 0, 1  # rows of Queues.cumulative_s
ARRIVAL_COUNT, ARRIVAL_COST, SEGMENT_COUNT, SEGMENT_COST = range(4)  # rows of Queues.recent_totals
_HISTORY_REQUEST_COUNT = 64  # the weight of an arrival falls to 1/e after this many later arrivals


class Queues(NamedTuple):
    """Times are relative to the decision. Outside a run the objective has no queues, and all arrays are empty."""

    is_running: bool
    has_radio_queues: bool
    has_shared_airtime: bool
    epoch_s: float
    next_epoch_s: float
    history_s: float  # the time that `recent_totals` covers
    recent_totals: Floats  # by row and host: the number and minimum cost of its recent arrivals, and of its segments
    free_s: Floats  # by row and host: the time at which it finishes its assigned work
    direct_rate_bps: Floats  # by sender and receiver
    link_s_per_bit: Floats  # by sender and receiver. Unlike costs, these times exclude the weighted energy
    cumulative_s: Floats  # by row, model, cut and host
    age_s: Floats  # by request
    slack_s: Floats  # by request: the time to its deadline, which may be infinite
    is_new: Bools  # by request: whether `recent_totals` omits it so far
    is_declined: Bools  # by request


@cache
def get_empty_queues() -> Queues:
    matrix, times_s, flags = np.zeros((0, 0)), np.zeros(0), np.zeros(0, np.bool_)
    arrays = matrix, matrix, matrix, matrix, np.zeros((0, 0, 0, 0)), times_s, times_s, flags, flags
    return Queues(False, False, False, 0.0, 0.0, 0.0, *arrays)


class RunHistory:
    """What a solver retains between the decisions of one run: recent demand, and the requests that it declined."""

    def __init__(self, host_count: int, epoch_s: float) -> None:
        self.declined_ids: set[int] = set()
        self._recent_totals, self._history_s = np.zeros((4, host_count)), epoch_s
        self.time_s, self._max_id = 0.0, -1

    def read_queues(self, problem: PlacementProblem) -> Queues:
        """Return the queues at the decision of `problem`, and discount the history by its new requests."""
        situation, host_count = problem.situation, problem.num_hosts
        assert situation is not None
        ids, now_s, epoch_s = situation.numbers, situation.time_s, float(situation.epoch_s)
        is_new = [request_id > self._max_id for request_id in ids]
        discount = (1 - 1 / _HISTORY_REQUEST_COUNT) ** sum(is_new)
        self._recent_totals *= discount
        self._history_s = discount * self._history_s + now_s - self.time_s
        self.time_s, self._max_id = now_s, max(self._max_id, *ids)
        models, _ = index_values(request.model for request in problem.requests)
        return Queues(
            is_running=True,
            has_radio_queues=situation.medium != "ideal",
            has_shared_airtime=situation.medium in ("csma", "sinr"),
            epoch_s=epoch_s,
            next_epoch_s=epoch_s - (now_s + 1e-9) % epoch_s,
            history_s=self._history_s,
            recent_totals=self._recent_totals,
            free_s=np.array([situation.processor_backlog_s, situation.radio_backlog_s[:host_count]]),
            direct_rate_bps=situation.direct_rate_bps.copy(),
            link_s_per_bit=problem.link_s_per_bit.copy(),
            cumulative_s=_stack_layer_times(tuple(map(problem.costs, models))),
            age_s=now_s - situation.arrivals_s,
            slack_s=situation.deadlines_s - now_s,
            is_new=np.array(is_new),
            is_declined=np.array([request_id in self.declined_ids for request_id in ids]),
        )


@lru_cache(maxsize=8)
def _stack_layer_times(costs_by_model: tuple[LayerCosts, ...]) -> Floats:
    cut_count, host_count = max(len(costs.bits) for costs in costs_by_model), costs_by_model[0].cost.shape[1]
    times_s = np.zeros((2, len(costs_by_model), cut_count, host_count))
    for model, costs in enumerate(costs_by_model):
        times_s[:, model, 1 : len(costs.bits)] = costs.time_s, costs.load_s
    return times_s.cumsum(axis=2)
