"""The transmission of beacons: their airtime, their jobs in the kernel, and who has heard them."""

import math

import numpy as np

from uavsim.arrays import Bools
from uavsim.engine.engine import Engine
from uavsim.engine.jobs import Job
from uavsim.engine.kernel.beacons import schedule_beacons
from uavsim.engine.kernel.state import BEACON, BEACON_TAG, NONE
from uavsim.scenario.control import ControlConfig
from uavsim.scenario.radio import RadioConfig
from uavsim.world.random_streams import RandomStream, create_rng
from uavsim.world.wifi import BASIC_RATE_BPS, compute_broadcast_s

_FALLBACK_RATE_BPS = 1e6  # 802.11b's basic rate, for a radio whose links can be arbitrarily slow
_MAX_JITTER_FRACTION = 0.5  # of the interval: the upper limit of RFC 5148


def _compute_slowest_rate_bps(radio: RadioConfig) -> float:
    """Return a rate that every link of `radio` supports."""
    if radio.is_wifi:
        return BASIC_RATE_BPS
    if radio.has_link_budget and radio.min_snr_db != "none":
        return radio.bandwidth_hz * math.log1p(10 ** (radio.min_snr_db / 10)) / math.log(2)
    return radio.rate_bps or _FALLBACK_RATE_BPS


class BeaconRadio:
    """Broadcasts a beacon from each operational node in each round, and records which UAVs hear it."""

    def __init__(self, engine: Engine, config: ControlConfig) -> None:
        scenario, node_count = engine.world.scenario, len(engine.world.nodes)
        self._engine, self._bits, self._links = engine, 8.0 * config.beacon_size_bytes, engine.links
        rate_bps = config.beacon_rate_bps or _compute_slowest_rate_bps(scenario.radio)
        self.airtime_s = self._bits / rate_bps
        if scenario.radio.medium == "csma":  # the only medium with headers and preambles
            self.airtime_s = compute_broadcast_s(config.beacon_size_bytes, rate_bps)
        self._rng = create_rng(scenario.seed, RandomStream.BEACONS)
        self._job_indices = np.full(node_count, NONE)
        self._beacon_counts = np.zeros(node_count, np.int64)  # by sender, at the last call of `_record_receptions`
        self._uav_count = scenario.num_uavs
        self._is_heard: Bools | None = None
        engine.adapter.kernel.header["beacon_rate_bps"] = self._bits / self.airtime_s
        for node in range(node_count):
            self._start_job(node)
        engine.on_link_change.append(self._record_receptions)
        engine.on_failure.append(self._unregister_job)
        engine.on_repair.append(self._start_job)

    @property
    def beacon_count(self) -> int:
        return int(self._engine.adapter.kernel.nodes["beacon_count"].sum())

    def start_round(self, interval_s: float) -> Bools:
        """Schedule the beacons, each after a random delay. Return the nodes whose beacons take the current state.

        A beacon that is still queued is reused, and a node whose beacon is being sent skips the round. Call
        `pop_receptions` first, since it does not distinguish the beacons of one node.
        """
        engine, is_updated = self._engine, np.empty(len(self._job_indices), np.bool_)
        ready_s = self._rng.uniform(engine.now_s, engine.now_s + _MAX_JITTER_FRACTION * interval_s, len(is_updated))
        schedule_beacons(engine.adapter.kernel, self._job_indices, self._bits, ready_s, is_updated)
        return is_updated

    def pop_receptions(self) -> Bools | None:
        """Return, by UAV and sender, whether a beacon was heard since the last call, or None if no beacon has ended."""
        self._record_receptions()
        is_heard, self._is_heard = self._is_heard, None
        return is_heard

    def _record_receptions(self) -> None:
        """Record the beacons that have ended since the last call, during which the links were constant."""
        beacon_counts = self._engine.adapter.kernel.nodes["beacon_count"]
        if np.count_nonzero(has_sent := beacon_counts != self._beacon_counts):
            is_heard = (self._links.rate_bps[:, : self._uav_count].T > 0) & has_sent
            self._is_heard = is_heard if self._is_heard is None else self._is_heard | is_heard
            self._beacon_counts = beacon_counts.copy()
        self._links = self._engine.links

    def _start_job(self, node: int) -> None:
        adapter, job = self._engine.adapter, Job(node, BEACON_TAG, None, self._engine.now_s)
        adapter.submit_job(job, BEACON, node, math.inf)
        self._job_indices[node] = job.kernel_index
        adapter.kernel.header["beacon_job_count"] += 1

    def _unregister_job(self, uav: int) -> None:
        """Account for the job that the failure of `uav` has aborted."""
        self._job_indices[uav] = NONE
        self._engine.adapter.kernel.header["beacon_job_count"] -= 1
