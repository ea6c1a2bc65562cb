"""The power of a rotary-wing UAV, which shares no code with uavsim."""

import numpy as np


def compute_zeng_power_w(speed_mps):
    """Return equation 6 of Zeng, Xu and Zhang (2019), with the parameters of their table I."""
    density_kg_per_m3, area_m2, solidity, tip_speed_mps, weight_n = 1.225, 0.503, 0.05, 120, 20
    blade_kg_per_m = density_kg_per_m3 * solidity * area_m2
    downwash_mps = np.sqrt(weight_n / (2 * density_kg_per_m3 * area_m2))
    ratio = (speed_mps / downwash_mps) ** 2 / 2
    profile_w = 0.012 / 8 * blade_kg_per_m * tip_speed_mps**3 * (1 + 3 * speed_mps**2 / tip_speed_mps**2)
    induced_w = 1.1 * weight_n * downwash_mps * np.sqrt(np.sqrt(1 + ratio**2) - ratio)
    return profile_w + induced_w + 0.5 * 0.6 * blade_kg_per_m * speed_mps**3
