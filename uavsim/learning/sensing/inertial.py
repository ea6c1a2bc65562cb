"""A synthetic accelerometer and gyroscope on a multirotor, and dead reckoning from their readings.

The body axes are forward, left and up. A multirotor tilts its thrust to accelerate and to counter drag, so its
accelerometer measures thrust along the up axis and drag along the other two: a noisy measure of airspeed.

Each flight samples its own biases, scale errors and noise, whose sizes are our choice and not a real unit's. There are
gusts but no steady wind, which would add its own speed to the error of dead reckoning.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from uavsim.arrays import Floats

SAMPLE_RATE_HZ = 40.0
GRAVITY_MPS2 = np.array([0.0, 0.0, -9.80665])
IMU_SENSOR_COLUMNS = {"accelerometer": ("acc_x", "acc_y", "acc_z"), "gyroscope": ("gyro_x", "gyro_y", "gyro_z")}
MOTION_TARGET_NAMES = ("forward_mps", "left_mps", "turn_radps")

DRAG_PER_S = (0.3, 0.02)  # mean, and standard deviation between airframes
GUST_STD_MPS = 0.4  # the same on each axis
GUST_FILTER_WIDTH_S = 1.0
HEADING_FILTER_WIDTH_S = 1.0  # the heading is the low-pass filtered course
MIN_STEERING_SPEED_MPS = 0.5
# Standard deviations for (accelerometer in m/s², gyroscope in rad/s) of a low-cost IMU that was calibrated at rest.
BIAS_STD = (0.05, math.radians(0.05))
BIAS_RANDOM_WALK_STD = (0.002, math.radians(0.002))  # of the bias change in one second
SCALE_ERROR_STD = (0.005, 0.005)
NOISE_STD = (0.3, math.radians(0.5))  # per sample, including vibration


@dataclass(frozen=True, eq=False)
class GroundTruthMotion:
    """The true state of a flight at each sample."""

    positions_m: Floats  # has one more row, for the position after the last sample
    velocities_mps: Floats  # the mean velocity between consecutive samples
    headings_rad: Floats
    attitudes: Rotation  # from the body frame to the world frame
    ideal_readings: Floats  # error-free IMU readings: specific force, then angular velocity

    @property
    def targets(self) -> Floats:
        velocities_mps = (self.velocities_mps[:, 0] + 1j * self.velocities_mps[:, 1]) * np.exp(-1j * self.headings_rad)
        yaw_rates_radps = np.gradient(self.headings_rad) * SAMPLE_RATE_HZ
        return np.column_stack([velocities_mps.real, velocities_mps.imag, yaw_rates_radps])


def simulate_motion(path_m: Floats, rng: np.random.Generator) -> GroundTruthMotion:
    """Simulate a flight along the smooth `path_m` with random drag and gusts. The result has three fewer samples."""
    velocities_mps = np.diff(path_m, axis=0) * SAMPLE_RATE_HZ
    specific_force_mps2 = np.diff(velocities_mps, axis=0) * SAMPLE_RATE_HZ - GRAVITY_MPS2
    velocities_mps, filter_sigma = velocities_mps[:-1], GUST_FILTER_WIDTH_S * SAMPLE_RATE_HZ
    gusts_mps = gaussian_filter1d(rng.standard_normal(velocities_mps.shape), filter_sigma, axis=0, mode="wrap")
    gusts_mps *= GUST_STD_MPS * math.sqrt(2 * math.sqrt(math.pi) * filter_sigma)  # offsets the filter's attenuation
    up_axes = _normalise_rows(specific_force_mps2 + rng.normal(*DRAG_PER_S) * (velocities_mps - gusts_mps))
    headings_rad = _compute_headings_rad(velocities_mps, rng)
    heading_vectors = np.column_stack([np.cos(headings_rad), np.sin(headings_rad), 0 * headings_rad])
    left_axes = _normalise_rows(np.cross(up_axes, heading_vectors))
    attitudes = Rotation.from_matrix(np.stack([np.cross(left_axes, up_axes), left_axes, up_axes], axis=2))
    angular_velocities_radps = (attitudes[:-1].inv() * attitudes[1:]).as_rotvec() * SAMPLE_RATE_HZ
    readings = np.hstack([attitudes.apply(specific_force_mps2, inverse=True)[:-1], angular_velocities_radps])
    return GroundTruthMotion(path_m[:-2], velocities_mps[:-1], headings_rad[:-1], attitudes[:-1], readings)


def _normalise_rows(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


def _compute_headings_rad(velocities_mps: Floats, rng: np.random.Generator) -> Floats:
    x_mps, y_mps, _ = velocities_mps.T
    if not len(moving_indices := np.flatnonzero(np.hypot(x_mps, y_mps) > MIN_STEERING_SPEED_MPS)):
        return np.full(len(x_mps), rng.uniform(-math.pi, math.pi))
    course_rad = np.interp(np.arange(len(x_mps)), moving_indices, np.unwrap(np.arctan2(y_mps, x_mps)[moving_indices]))
    return gaussian_filter1d(course_rad, HEADING_FILTER_WIDTH_S * SAMPLE_RATE_HZ, mode="nearest")


def sample_imu_readings(motion: GroundTruthMotion, rng: np.random.Generator) -> Floats:
    """Return the readings of an IMU with random biases, scale errors and noise."""
    error_stds = [BIAS_STD, BIAS_RANDOM_WALK_STD, SCALE_ERROR_STD, NOISE_STD]
    bias_std, drift_std, scale_std, noise_std = np.repeat(error_stds, 3, axis=1)
    shape = motion.ideal_readings.shape
    biases = rng.normal(0, bias_std) + rng.normal(0, drift_std / math.sqrt(SAMPLE_RATE_HZ), shape).cumsum(0)
    return np.asarray(motion.ideal_readings * rng.normal(1, scale_std) + biases + rng.normal(0, noise_std, shape))


def integrate_strapdown_positions_m(readings: Floats, motion: GroundTruthMotion) -> Floats:
    """Estimate `motion.positions_m` by strapdown navigation from the true initial position, velocity and attitude."""
    attitudes = Rotation.concatenate([motion.attitudes[:1], Rotation.from_rotvec(readings[:-1, 3:] / SAMPLE_RATE_HZ)])
    for offset in (2**power for power in range((len(readings) - 1).bit_length())):  # prefix product, by doubling
        attitudes = Rotation.concatenate([attitudes[:offset], attitudes[:-offset] * attitudes[offset:]])
    accelerations_mps2 = attitudes.apply(readings[:, :3]) + GRAVITY_MPS2
    return _integrate_rates(_integrate_rates(accelerations_mps2[:-1], motion.velocities_mps[0]), motion.positions_m[0])


def _integrate_rates(rates: Floats, initial_value: Floats) -> Floats:
    return np.vstack([initial_value, initial_value + rates.cumsum(0) / SAMPLE_RATE_HZ])


def compute_dead_reckoning_positions_m(targets: Floats, interval_s: float, motion: GroundTruthMotion) -> Floats:
    """Integrate per-interval `targets` to (x, y) at the interval edges, from the true initial position and heading."""
    forward_m, left_m, turns_rad = targets.T * interval_s
    headings_rad = motion.headings_rad[0] + turns_rad.cumsum() - turns_rad / 2
    displacements_m = np.append(0, (forward_m + 1j * left_m) * np.exp(1j * headings_rad)).cumsum()
    return np.asarray(motion.positions_m[0, :2] + np.column_stack([displacements_m.real, displacements_m.imag]))
