import numpy as np
import pytest


@pytest.fixture
def make_scenario():
    """Return a factory of scenarios with static UAVs 100 m apart on a line.

    Sending takes 0.01 s for a sample and 0.1 s for the model. At 1 GMAC/s, a round takes 0.1 s per sample.
    """

    def build_scenario(sample_counts, gmacs_per_s=None, radio=None, federated=None, **scenario_keys):
        default_keys = {
            "train": False,
            "rounds": 2,
            "local_epochs": 1,
            "samples": sample_counts,
            "model_size": "1 Mbit",
            "sample_size": "100 kbit",
            "work_per_sample": "100 MMAC",
        }
        return {
            "duration": 10_000,
            "uavs": [
                {"memory": "1 GB", "compute": f"{speed_gmacs_per_s} GMAC/s", "positions": [[100 * (uav + 1), 0, 0]]}
                for uav, speed_gmacs_per_s in enumerate(gmacs_per_s or [1] * len(sample_counts))
            ],
            "radio": {"model": "fixed", "rate": "10 Mbit/s", "medium": "ideal"} | (radio or {}),
            "federated": default_keys | (federated or {}),
        } | scenario_keys

    return build_scenario


@pytest.fixture
def make_training_scenario(make_scenario):
    """Return a factory of scenarios that train a small network with the input and output sizes of `dataset`."""

    def build_scenario(sample_counts=(60, 6, 6), failures=None, **keys):
        keys = {"train": True, "layers": [4, 8, 3], "local_epochs": 3, "batch_size": 8} | keys
        return make_scenario(list(sample_counts), federated=keys, failures=failures or {})

    return build_scenario


@pytest.fixture
def dataset():
    """Return the features and labels of 90 samples of four bytes, in three linearly separable classes."""
    labels = np.arange(90) % 3
    noise = np.random.default_rng(0).integers(10, 60, (90, 4))
    return (noise + 150 * np.eye(3, 4, dtype=int)[labels]).astype(np.uint8), labels.astype(np.uint8)
