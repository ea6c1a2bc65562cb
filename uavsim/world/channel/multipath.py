"""Multipath effects on a link: Rician fading and the Doppler penalty."""

import numpy as np
lazy from scipy.special import j0

from uavsim.arrays import Floats
from uavsim.scenario.channel import DEFAULT_K_FACTOR_DB, compute_scattered_fraction
from uavsim.scenario.radio import RadioConfig
from uavsim.world.channel.path_loss import SPEED_OF_LIGHT_MPS
from uavsim.world.channel.paths import Paths
from uavsim.world.random_streams import RandomStream


class MultipathModel:
    def __init__(self, radio: RadioConfig) -> None:
        fading, doppler = radio.fading, radio.doppler
        ground_k_db = fading.k_factor_db if fading else doppler.k_factor_db if doppler else None
        air_k_db = fading.air_k_factor_db if fading else None
        self._ground_fraction = compute_scattered_fraction(DEFAULT_K_FACTOR_DB if ground_k_db is None else ground_k_db)
        self._air_fraction = self._ground_fraction if air_k_db is None else compute_scattered_fraction(air_k_db)
        self._delay_s = doppler.delay_s if doppler else 0.0

    def _get_scattered_fraction(self, paths: Paths) -> Floats:
        return np.where(paths.between_uavs, self._air_fraction, self._ground_fraction)

    def sample_fading_db(self, paths: Paths) -> Floats:
        """Return the loss of the direct ray plus a complex Gaussian, with mean power 1. A forecast uses the mean."""
        if paths.is_forecast:
            return np.zeros(len(paths))
        fraction = self._get_scattered_fraction(paths)
        direct_gain = np.sqrt(1 - fraction)
        scattered_gain = np.sqrt(-fraction * np.log(paths.sample_uniform(RandomStream.FADING, 0)))
        half_angle_rad = np.pi * paths.sample_uniform(RandomStream.FADING, 1)
        # The law of cosines, in a form that rounding cannot make negative.
        gain = (direct_gain - scattered_gain) ** 2 + 4 * direct_gain * scattered_gain * np.cos(half_angle_rad) ** 2
        return np.asarray(-10 * np.log10(gain))

    def compute_decorrelated_fraction(self, paths: Paths) -> Floats:
        """Return the fraction of the received power that is uncorrelated with the receiver's channel estimate."""
        if (velocities_mps := paths.geometry.velocities_mps) is None:
            return np.zeros(len(paths))
        shift_hz = np.linalg.norm(velocities_mps, axis=1) * (paths.frequency_hz / SPEED_OF_LIGHT_MPS)
        correlation = j0(2 * np.pi * self._delay_s * shift_hz).take(paths.endpoint_indices).prod(axis=0)
        return np.asarray(self._get_scattered_fraction(paths) * (1 - correlation**2))


def compute_doppler_penalty_db(decorrelated_fraction: Floats, snr_db: Floats) -> Floats:
    """Return the reduction of `snr_db` when `decorrelated_fraction` of the signal power acts as noise."""
    with np.errstate(divide="ignore"):
        snr_ratio = (1 - decorrelated_fraction) / (1 + decorrelated_fraction * 10 ** (snr_db / 10))
        return np.asarray(-10 * np.log10(snr_ratio))
