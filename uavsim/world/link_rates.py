"""The rate of a link as a function of its received power, under `wifi` and `shannon` coding."""

import math

import numpy as np

from uavsim.arrays import Floats
from uavsim.jit import compiled
from uavsim.scenario.radio import RadioConfig
from uavsim.world.wifi import McsTable

_MIN_RATE_BPS = 1e-30  # the time per bit overflows at lower rates


class WifiRates:
    """The fastest rate step whose sensitivity the received power meets."""

    def __init__(self, radio: RadioConfig, mcs_table: McsTable) -> None:
        self._sensitivity_dbm = mcs_table.sensitivity_dbm
        self._step_rates_bps = np.append(0, mcs_table.get_rates_bps(radio.medium))

    def __call__(self, received_dbm: Floats) -> Floats:
        rates_bps = np.empty(received_dbm.shape)
        _fill_step_rates(rates_bps.ravel(), received_dbm.ravel(), self._sensitivity_dbm, self._step_rates_bps)
        return rates_bps


class ShannonRates:
    """The channel capacity, or 0 below `radio.min_snr`."""

    def __init__(self, radio: RadioConfig, noise_dbm: float) -> None:
        min_snr_db = -math.inf if radio.min_snr_db == "none" else radio.min_snr_db
        self._parameters = radio.bandwidth_hz, radio.noise_w_per_hz * radio.bandwidth_hz, noise_dbm, min_snr_db

    def __call__(self, received_dbm: Floats) -> Floats:
        rates_bps = np.empty(received_dbm.shape)
        _fill_capacities(rates_bps.ravel(), received_dbm.ravel(), received_dbm.shape[-1], *self._parameters)
        return rates_bps


@compiled.entry_point
def _fill_step_rates(rates_bps: Floats, received_dbm: Floats, sensitivity_dbm: Floats, step_rates_bps: Floats) -> None:
    for link in range(len(rates_bps)):
        step = 0
        for mcs in range(len(sensitivity_dbm)):  # a count has no unpredictable branch, unlike a binary search
            step += received_dbm[link] >= sensitivity_dbm[mcs]
        rates_bps[link] = step_rates_bps[step]


@compiled.entry_point
def _fill_capacities(
    rates_bps: Floats,
    received_dbm: Floats,
    path_count: int,
    bandwidth_hz: float,
    noise_w: float,
    noise_dbm: float,
    min_snr_db: float,
) -> None:
    for link in range(len(rates_bps)):
        rate_bps = 0.0
        if link >= path_count and received_dbm[link] == received_dbm[link - path_count]:  # a symmetric path
            rate_bps = rates_bps[link - path_count]
        elif received_dbm[link] - noise_dbm >= min_snr_db:
            snr = np.power(10.0, (received_dbm[link] - 30) / 10) / noise_w
            rate_bps = bandwidth_hz / math.log(2) * math.log1p(snr)
        rates_bps[link] = rate_bps if rate_bps > _MIN_RATE_BPS else 0.0
