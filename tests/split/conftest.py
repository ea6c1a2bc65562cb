from functools import partial

import numpy as np
import pytest

from uavsim.learning.split import evaluation
from uavsim.results import write_csv
from uavsim.training import train


def reduce_sample_counts(monkeypatch):
    """Repeat the few windows of a short series less often, to fit the offloading rule and to evaluate."""
    compute_mse = partial(evaluation.compute_mse_by_channel_state, min_sample_count=4_000)
    monkeypatch.setattr("uavsim.training.split.report.compute_mse_by_channel_state", compute_mse)
    monkeypatch.setattr(evaluation, "_RULE_SAMPLE_COUNT", 200)


@pytest.fixture
def reduced_sample_counts(monkeypatch):
    reduce_sample_counts(monkeypatch)


@pytest.fixture(scope="session")
def make_recipe(tmp_path_factory):
    """Return a factory of small recipes, which writes `columns` to a CSV file."""

    def make_recipe(columns, steps=20, **options):
        path = tmp_path_factory.mktemp("series") / "series.csv"
        write_csv(path, {"time": np.arange(len(next(iter(columns.values()))))} | columns)
        default_options = {"file": str(path), "target": next(iter(columns)), "window": 6, "hidden": 6, "batch_size": 64}
        return {"kind": "comsplit", "steps": steps, "rounds": 2, "options": default_options | options}

    return make_recipe


@pytest.fixture(scope="session")
def sine_series():
    return 8 + np.sin(np.arange(900) / 15) + np.random.default_rng(0).normal(scale=0.01, size=900)


@pytest.fixture(scope="session")
def training_directory(make_recipe, sine_series, tmp_path_factory):
    """The output directory of a training with one device."""
    recipe = make_recipe({"oxy": sine_series}, steps=300)
    with pytest.MonkeyPatch.context() as monkeypatch:
        reduce_sample_counts(monkeypatch)
        return train(recipe, out=tmp_path_factory.mktemp("training"), plots=False).directory
