"""The synthetic IMU and dead reckoning, compared with closed-form mechanics."""

import numpy as np
import pytest

from uavsim.learning.sensing import inertial
from uavsim.learning.sensing.inertial import (
    SAMPLE_RATE_HZ,
    compute_dead_reckoning_positions_m,
    integrate_strapdown_positions_m,
    simulate_motion,
)
from uavsim.training.sensing.flights import simulate_recordings

GRAVITY_MPS2 = 9.80665


def test_uniform_circular_motion_matches_closed_form_readings(monkeypatch):
    monkeypatch.setattr(inertial, "GUST_STD_MPS", 0)
    monkeypatch.setattr(inertial, "DRAG_PER_S", (0.3, 0))
    angles_rad = 0.5 * np.arange(800) / SAMPLE_RATE_HZ  # a left turn at 5 m/s with a radius of 10 m
    path_m = 10 * np.column_stack([np.cos(angles_rad), np.sin(angles_rad), 0 * angles_rad])
    motion = simulate_motion(path_m, np.random.default_rng(0))
    specific_force_mps2, angular_velocity_radps = motion.ideal_readings[400].reshape(2, 3)
    assert np.linalg.norm(specific_force_mps2) == pytest.approx(np.hypot(GRAVITY_MPS2, 2.5), rel=1e-4)
    assert specific_force_mps2[0] == pytest.approx(-0.3 * 5, rel=0.04)  # drag
    assert motion.attitudes[400].apply(angular_velocity_radps) == pytest.approx([0, 0, 0.5], abs=1e-6)
    assert motion.targets[400] == pytest.approx([5, 0, 0.5], abs=1e-3)


def test_error_free_readings_and_estimates_reconstruct_the_path():
    _, motions = simulate_recordings(6, 10, seed=1, has_labels=False)
    for motion in motions.values():
        strapdown_track_m = integrate_strapdown_positions_m(motion.ideal_readings, motion)
        assert strapdown_track_m == pytest.approx(motion.positions_m, abs=1e-6)
        interval_targets = motion.targets.reshape(-1, 10, 3).mean(1)
        track_m = compute_dead_reckoning_positions_m(interval_targets, 10 / SAMPLE_RATE_HZ, motion)
        assert track_m == pytest.approx(motion.positions_m[::10, :2], abs=0.3)
    assert max(np.ptp(motion.positions_m) for motion in motions.values()) > 30


def test_gyroscope_bias_causes_position_error_cubic_in_time(monkeypatch):
    monkeypatch.setattr(inertial, "GUST_STD_MPS", 0)
    motion = simulate_motion(np.zeros((803, 3)), np.random.default_rng(0))
    biased_readings = motion.ideal_readings + np.array([0, 0, 0, 1e-3, 0, 0])
    error_m = np.hypot(*integrate_strapdown_positions_m(biased_readings, motion)[-1, :2])
    assert error_m == pytest.approx(GRAVITY_MPS2 * 1e-3 * 20**3 / 6, rel=0.01)


def test_manoeuvre_labels_match_speed_and_turn_rate():
    dataset, motions = simulate_recordings(6, 30, seed=0, has_labels=True)
    mean_targets = {dataset.classes[entry.labels[0]]: motions[entry.name].targets.mean(0) for entry in dataset.entries}
    assert abs(mean_targets["hover"][0]) < 0.1 < 2 < mean_targets["cruise"][0]
    assert mean_targets["circle right"][2] < -0.1 < 0.1 < mean_targets["circle left"][2]
    reseeded_dataset, _ = simulate_recordings(6, 30, seed=1, has_labels=True)
    assert not np.allclose(dataset.entries[1].readings, reseeded_dataset.entries[1].readings)
