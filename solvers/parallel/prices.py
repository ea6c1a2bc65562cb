"""The prices of processor time and airtime: the delay that one more second of each causes to later requests."""

from typing import NamedTuple

import numpy as np

from uavsim.engine.kernel.state import NONE, Kernel
from uavsim.problems import Floats, PlacementProblem, TaskGraph
from uavsim.problems.medium import CSMA, IDEAL, SHARED, SINR

from ..queue_aware.session import PlanningSession
from .neighbourhood import Neighbourhood
from .scoring import sum_node_times_s

IDLE_PRICE_FRACTION = 0.5  # of the price of work: a core that waits for a part's input can do little else
_WINDOW = 48  # utilisations are moving averages over this many requests
_MAX_UTILISATION = 0.9
# Above these utilisations of the processors, without and with missed deadlines, splitting is restricted.
_SATURATION, _SATURATION_WITH_MISSES, _MAX_MISS_FRACTION = 0.8, 0.5, 0.02
_PRIOR_TIME_FRACTION = 0.25  # of a request's time: the idle period that is assumed before the first decision
_MIN_PRICE = 1e-5  # of two equally fast plans, the one that uses fewer resources is cheaper


class Prices(NamedTuple):
    """Costs in seconds of latency: per second of the pooled processors of a neighbourhood, and of airtime."""

    work: float
    airtime: float

    def compute_graph_cost(self, problem: PlacementProblem, graph: TaskGraph, pool_fractions: Floats) -> float:
        """Return the price of all tasks. `pool_fractions` is by host: one core's fraction of the pooled speed."""
        pool_s = sum_node_times_s(graph, problem.hardware) @ pool_fractions
        airtime_s = sum(bits * problem.network.get_s_per_bit(*link) for link, bits in graph.links.items())
        return float(self.work * pool_s + self.airtime * airtime_s)


def has_shared_channel(kernel: Kernel) -> bool:
    """Return whether nearby senders share one channel's airtime."""
    header = kernel.header[0]
    return bool(header["medium"] in (SHARED, CSMA) or (header["medium"] == SINR and header["channel_count"] == 1))


class LoadMonitor:
    """The recent utilisation of each processor and radio, and how often a request has overlapped with another."""

    def __init__(self, session: PlanningSession) -> None:
        self._totals_s, self._last_s = self._read_totals_s(session.view.scratch.base), session.now_s
        self._session, self._last_request_id = session, NONE
        self._recent_s = np.zeros_like(self._totals_s)
        self._elapsed_s = self._request_count = self._overlap_count = 0.0
        self._prior_weight, self._offer_count, self._waiting_count = 1.0, 0, 0

    def record_decision(self, offer_count: int) -> None:
        """Update the averages, if requests have arrived since the last call."""
        session = self._session
        new_count = int(session.context["last_request_id"]) - self._last_request_id
        self._offer_count, self._waiting_count = offer_count, max(0, offer_count - new_count)
        if not new_count:
            return
        self._last_request_id += new_count
        kernel, now_s = session.view.scratch.base, session.now_s
        decay, totals_s = (1 - 1 / _WINDOW) ** min(new_count, _WINDOW // 4), self._read_totals_s(kernel)
        self._recent_s = decay * self._recent_s + (totals_s - self._totals_s)
        self._elapsed_s = decay * self._elapsed_s + now_s - self._last_s
        self._request_count = decay * self._request_count + 1
        self._overlap_count = decay * self._overlap_count + bool(kernel.header[0]["job_count"])
        self._totals_s, self._last_s, self._prior_weight = totals_s, now_s, decay * self._prior_weight

    @property
    def overlap_fraction(self) -> float:
        """The fraction of the recent arrivals that found other requests in progress."""
        return self._overlap_count / max(self._request_count, 1)

    def compute_prices(self, neighbourhood: Neighbourhood) -> Prices:
        return Prices(*map(self._compute_price, self._compute_utilisations(neighbourhood)))

    def compute_spare_fraction(self, neighbourhood: Neighbourhood, burst_count: int) -> float:
        """Return the fraction of the cores among which one request may be split.

        Near saturation, or if the `burst_count` nearby requests for its model can occupy all cores, these are only the
        idle cores that the other offered requests do not need.
        """
        utilisation = min(self._compute_utilisations(neighbourhood)[0], self.overlap_fraction)
        if utilisation > _SATURATION_WITH_MISSES and self._session.context["max_miss_fraction"] > _MAX_MISS_FRACTION:
            return 0.0
        if utilisation <= _SATURATION and burst_count < neighbourhood.core_counts.sum():
            return 1.0
        segment_counts = self._session.view.scratch.base.nodes["segment_count"][neighbourhood.hosts]
        spare_count = np.maximum(neighbourhood.core_counts - segment_counts, 0).sum() - (self._offer_count - 1)
        return float(spare_count / neighbourhood.core_counts.sum()) if spare_count > 1 else 0.0

    def _compute_utilisations(self, neighbourhood: Neighbourhood) -> tuple[float, float]:
        """Return the utilisation of the pooled processors, and that of the channel or else the source's radio.

        The former includes the requests that have been waiting, as if they equalled the neighbourhood's request.
        """
        kernel, hosts = self._session.view.scratch.base, neighbourhood.hosts
        elapsed_s = self._elapsed_s + self._prior_weight * _PRIOR_TIME_FRACTION * neighbourhood.min_whole_s
        busy, sending, receiving = self._recent_s[:, hosts] / elapsed_s
        radio_utilisation = sending.sum() if has_shared_channel(kernel) else sending[0] + receiving[0]
        utilisation = busy @ (neighbourhood.pool_fractions[hosts] * neighbourhood.core_counts)
        utilisation += self._waiting_count * neighbourhood.pooled_whole_s / elapsed_s
        return float(utilisation), float(radio_utilisation) * (kernel.header[0]["medium"] != IDEAL)

    def _compute_price(self, utilisation: float) -> float:
        """Return the delay per second of service that a job causes to others in a processor-sharing queue.

        With Poisson arrivals, the fraction that finds the queue busy is `utilisation`. Regular ones overlap less.
        The price diverges at a utilisation of 1, so a short history limits it.
        """
        utilisation = min(utilisation, _MAX_UTILISATION, self._request_count / (self._request_count + 1))
        busy_fraction = min(utilisation, self.overlap_fraction)
        return max(_MIN_PRICE, busy_fraction / (1 - utilisation) ** 2)

    @staticmethod
    def _read_totals_s(kernel: Kernel) -> Floats:
        nodes = kernel.nodes
        busy_s = nodes["compute_s"] + nodes["assigned_s"] / nodes["core_count"]
        return np.array([busy_s, nodes["send_s"], nodes["receive_s"]])
