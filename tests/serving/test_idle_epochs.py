"""Epochs in which nothing can change are skipped, with identical results."""

import pytest
from comparisons import assert_tables_equal

import uavsim
from uavsim.missions.inference.placement_controller import PlacementController
from uavsim.missions.inference.run import InferenceRun

SCENARIO = {
    "duration": 300,
    "epoch": 0.1,
    "uavs": [{"count": 3, "memory": "1 GB", "compute": "2 GMAC/s"}],
    "requests": [{"model": "alexnet", "source": 0, "arrivals": "poisson", "rate": 0.1, "deadline": 3}],
    "failures": {"mean_time_between": 60, "mean_repair": 10},
}


@pytest.mark.parametrize("decide", ["arrival", "epoch", "epoch_and_arrival"])
@pytest.mark.parametrize("overrides", [{}, {"mobility.model": "carate", "mobility.step": 3}])
def test_skipping_idle_epochs_changes_no_table(monkeypatch, decide, overrides):
    epochs, begin_epoch = [], PlacementController.begin_epoch
    monkeypatch.setattr(PlacementController, "begin_epoch", lambda self: epochs.append(begin_epoch(self)))
    arguments = {"solver": "local", "overrides": {"placement.decide": decide, **overrides}}
    result, epoch_count = uavsim.run(SCENARIO, **arguments), len(epochs)
    monkeypatch.setattr(InferenceRun, "_find_next_epoch", lambda _, epoch: epoch + 1)
    expected = uavsim.run(SCENARIO, **arguments)
    assert 2 * epoch_count < len(epochs) - epoch_count
    assert_tables_equal(result, expected)
