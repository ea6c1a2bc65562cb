"""Fixtures that shorten and check every run, study and training, and supply the files that a reader would have."""

import gzip
import json
import math
import random
import shutil
from dataclasses import replace
from functools import reduce
from importlib import metadata

import numpy as np
import pytest
from patches import run_studies_in_process
from support import REPOSITORY_ROOT

from uavsim.api import run
from uavsim.results.study import flatten_metrics
from uavsim.scenario import load_scenario
from uavsim.studies import run_study
from uavsim.training import train
from uavsim.training.recipe import load_recipe

MAX_DURATION_S = 2  # after the warm-up
MAX_GRID_POINT_COUNT = 3  # sampled points run with their baselines and one seed; the full grid is validated
# Upper bounds on these keys, in any scenario or recipe that has them.
MAX_VALUES = {
    "federated.rounds": 2,
    "federated.local_epochs": 1,
    "steps": 8,
    "rounds": 1,
    "evaluation.problems": 2,
    "options.environments": 4,
    "options.evaluation_runs": 1,
    "options.rollout_steps": 8,
    "options.data.flights": 24,
    "options.data.duration": 10,
    "options.window": 4,
}
# The summary metrics that are positive if the mission did any work.
POSITIVE_METRICS_BY_MISSION = {
    "inference": ("delivered_share", "mean_latency_s"),
    "federated": ("updates", "total_time_s"),
    "llm": ("energy_per_token_j",),
    "split": ("readings", "mse"),
    "staged": ("accuracy", "mean_latency_s"),
}


def get_nested_value(document, dotted_key):
    return reduce(lambda table, key: (table or {}).get(key), dotted_key.split("."), document)


def build_limit_overrides(document):
    return {key: limit for key, limit in MAX_VALUES.items() if (get_nested_value(document, key) or 0) > limit}


def load_short_scenario(*args, **kwargs):
    scenario = load_scenario(*args, **kwargs)
    overrides = build_limit_overrides(scenario.to_document())
    if scenario.mission != "federated":  # a federated mission's duration is only an upper bound
        duration_s = min(scenario.duration_s, scenario.warm_up_s + MAX_DURATION_S)
        overrides |= {"duration": duration_s, "drain": scenario.horizon_s - scenario.duration_s}
    return load_scenario(scenario, overrides)


def build_short_recipe_overrides(recipe_source, overrides):
    recipe = load_recipe(recipe_source, overrides)
    (entry_point,) = metadata.entry_points(group="uavsim.trainers", name=recipe.kind)
    options = entry_point.load().Options.model_validate(recipe.options).model_dump(by_alias=True)
    return dict(overrides or {}) | build_limit_overrides(recipe.to_document() | {"options": options})


def subsample_plan(plan):
    baseline_indices = plan.baseline_indices
    candidate_indices = [index for index in range(len(plan.grid_points)) if index not in baseline_indices]
    sampled_indices = random.Random(0).sample(candidate_indices, min(MAX_GRID_POINT_COUNT, len(candidate_indices)))
    indices = sorted({*sampled_indices, *(baseline_indices[index] for index in sampled_indices if baseline_indices)})
    return replace(
        plan,
        grid_points=[plan.grid_points[index] for index in indices],
        jobs=[plan.jobs[index] for index in indices],
        baseline_indices=[indices.index(baseline_indices[index]) for index in indices if baseline_indices],
        seeds=plan.seeds[:1],
        report_layout=plan.report_layout | {"figures": []},
    )


class ShortenedApi:
    """Wraps the API, and records its `results`. With `runs_full_studies`, studies keep their grid, seeds and plots."""

    def __init__(self):
        self.results, self.runs_full_studies = [], False

    def run(self, scenario, *, solver=None, controller=None, seed=None, overrides=None, **kwargs):
        scenario = load_short_scenario(scenario, overrides, solver=solver, controller=controller, seed=seed)
        self.results.append(result := run(scenario, **kwargs | {"plots": False}))
        for metric in POSITIVE_METRICS_BY_MISSION[scenario.mission]:
            assert result.summary[metric] > 0, metric
        return result

    def run_study(self, plan, directory, **kwargs):
        result = run_study(plan if self.runs_full_studies else subsample_plan(plan), directory, **kwargs)
        self.results.append(result)
        assert result.crashes() == []
        assert (result.table("summary")[result.metadata["metrics"]] > 0).any(axis=None)
        return result

    def train(self, recipe, *, overrides=None, **kwargs):
        overrides = build_short_recipe_overrides(recipe, overrides)
        self.results.append(result := train(recipe, overrides=overrides, **kwargs | {"plots": False}))
        assert result.summary["step"] >= MAX_VALUES["steps"]
        assert any(map(math.isfinite, flatten_metrics(result.summary["evaluation"]).values()))
        return result


@pytest.fixture
def shortened_api(tmp_path, monkeypatch):
    """Patch the API, and change to an empty working directory."""
    api = ShortenedApi()
    monkeypatch.chdir(tmp_path)
    # The package caches its lazy imports, so it is patched first: otherwise it would keep a wrapper after the test.
    monkeypatch.setattr("uavsim.run", api.run)
    monkeypatch.setattr("uavsim.train", api.train)
    monkeypatch.setattr("uavsim.training.train", api.train)
    monkeypatch.setattr("uavsim.api.run_study", api.run_study)
    monkeypatch.setattr("uavsim.studies.planning.load_scenario", load_short_scenario)
    with run_studies_in_process():
        yield api


@pytest.fixture
def user_files(tmp_path):
    """Write a small synthetic file for each name that the manual's examples assume."""
    inputs_directory = REPOSITORY_ROOT / "scenarios/inputs"
    shutil.copy(inputs_directory / "smoke_net.onnx", tmp_path / "detector.onnx")
    shutil.copy(inputs_directory / "flight_airdata.csv", tmp_path / "first.csv")
    shutil.copy(inputs_directory / "flight_px4.csv", tmp_path / "second.csv")
    (tmp_path / "N46E007.hgt").write_bytes(gzip.decompress((inputs_directory / "hills_N00E000.hgt.gz").read_bytes()))
    series_text = (inputs_directory / "synthetic_river.csv").read_text()
    (tmp_path / "river.csv").write_text(series_text.replace("middle", "oxygen"))
    outline = [[7.6208, 46.5501], [7.6209, 46.5501], [7.6209, 46.5502], [7.6208, 46.5501]]
    geometry = {"type": "Polygon", "coordinates": [outline]}
    building = {"type": "Feature", "properties": {"height": 8}, "geometry": geometry}
    (tmp_path / "village.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": [building]}))
    readings = np.random.default_rng(0).normal(size=(12, 400, 3))
    np.savez(tmp_path / "walks.npz", X=readings, X_labels=["acc_x", "acc_y", "acc_z"], y=np.arange(12) % 2)
