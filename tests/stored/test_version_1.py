"""Files of format version 1 still open, and still give the results that were stored with them.

uavsim 0.1.0 wrote everything in version_1/, from synthetic inputs. Never regenerate those files: a change of format or
of a default needs a migration that makes these tests pass.
"""

import json
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import uavsim
from uavsim.learning.sensing.model import SensingModel
from uavsim.learning.sensing.staged import read_staged
from uavsim.results.study import flatten_metrics

STORED_DIRECTORY = Path(__file__).with_name("version_1")
EXPECTED = json.loads((STORED_DIRECTORY / "expected.json").read_bytes())
MISSIONS = ["inference", "federated", "split", "staged"]
WALL_TIME_METRICS = ["solve_s", "mean_solve_s"]


def copy_stored_directory(name, tmp_path):
    return shutil.copytree(STORED_DIRECTORY / name, tmp_path / "stored")


def check_table_has_stored_values(path, stored_path):
    expected = pd.read_csv(stored_path).drop(columns=WALL_TIME_METRICS, errors="ignore")
    # float32 networks round differently on other processors.
    tolerance = 1e-4 if stored_path.stem in ("rounds", "readings") else 1e-9
    pd.testing.assert_frame_equal(pd.read_csv(path)[expected.columns], expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("mission", MISSIONS)
def test_stored_scenario_reproduces_its_run(mission, tmp_path):
    stored_directory = STORED_DIRECTORY / "runs" / mission
    stored_summary = json.loads((stored_directory / "summary.json").read_bytes())
    result = uavsim.run(stored_directory / "scenario.toml", out=tmp_path, plots=False)
    for name in stored_summary["tables"]:
        check_table_has_stored_values(tmp_path / f"{name}.csv", stored_directory / f"{name}.csv")
    metrics, expected = flatten_metrics(result.summary), flatten_metrics(stored_summary)
    metric_names = [name for name in expected if name not in WALL_TIME_METRICS]
    assert [metrics[name] for name in metric_names] == pytest.approx(
        [expected[name] for name in metric_names], 1e-4, nan_ok=True
    )


@pytest.mark.parametrize("mission", MISSIONS)
def test_report_of_stored_run_is_drawn(mission, tmp_path):
    directory = copy_stored_directory(f"runs/{mission}", tmp_path)
    uavsim.report(directory)
    assert len(list(directory.glob("figures/*.png"))) >= 5
    assert "seed 1" in (directory / "report.html").read_text(encoding="utf-8")


def test_report_of_stored_study_shows_the_stored_means(tmp_path):
    directory = copy_stored_directory("study", tmp_path)
    (directory / "summary.md").unlink()
    uavsim.report(directory)
    table_text = (directory / "summary.md").read_text(encoding="utf-8")
    for row in (STORED_DIRECTORY / "study/summary.md").read_text(encoding="utf-8").splitlines():
        assert all(cell.strip() in table_text for cell in row.split("|") if "±" in cell)
    assert "±" in table_text
    assert list(directory.glob("figures/*.pdf"))


def test_stored_scenarios_of_a_study_reproduce_their_rows():
    rows = pd.read_csv(STORED_DIRECTORY / "study/runs.csv")
    assert len(rows) == 8
    for row in rows.itertuples():
        summary = uavsim.run(STORED_DIRECTORY / "study" / row.scenario, seed=row.seed).summary
        assert (summary["requests"], summary["energy_j"]) == pytest.approx((row.requests, row.energy_j), 1e-9)


@pytest.mark.parametrize("solver", ["ppo", "drl_rld"])
def test_stored_policy_selects_the_stored_hosts(solver):
    directory = STORED_DIRECTORY / "trainings" / solver
    scenario = tomllib.loads((directory / "recipe.toml").read_text(encoding="utf-8"))["scenario"]
    result = uavsim.run(
        scenario, solver=solver, overrides={"placement.options.policy": directory / "policy.safetensors"}
    )
    assert result.table("requests")["hosts"].tolist() == EXPECTED[solver]


@pytest.mark.parametrize("kind", ["deepsense", "staged"])
def test_stored_sensing_model_gives_the_stored_confidences(kind, tmp_path):
    samples = np.random.default_rng(0).normal([0, 0, 9.8, 0, 0, 0], [0.3] * 3 + [0.01] * 3, size=(120, 6))
    np.savez(tmp_path / "new.npz", X=samples, X_labels=["acc_x", "acc_y", "acc_z", "gyro_x", "gyro_y", "gyro_z"])
    model = SensingModel.read(STORED_DIRECTORY / "trainings" / kind / "model.safetensors")
    assert model.predict(tmp_path / "new.npz", rate_hz=40)["confidence"].tolist() == pytest.approx(EXPECTED[kind], 1e-4)


def test_stored_staged_network_has_the_stored_exit_weights():
    directory = STORED_DIRECTORY / "trainings/staged"
    loaded_arrays = [tensor.numpy() for tensor in read_staged(directory)[0].state_dict().values()]
    for stored_array in load_file(directory / "exits.safetensors").values():
        assert any(np.array_equal(stored_array, array) for array in loaded_arrays)


@pytest.mark.parametrize("kind", ["comsplit", "deepsense", "staged", "ppo", "drl_rld"])
def test_training_resumes_from_the_stored_checkpoint(kind, tmp_path):
    stored_directory, directory = (
        STORED_DIRECTORY / "trainings" / kind,
        copy_stored_directory(f"trainings/{kind}", tmp_path),
    )
    model_name = "policy.safetensors" if kind in ("ppo", "drl_rld") else "model.safetensors"
    for name in (model_name, "training.json"):
        (directory / name).unlink()
    uavsim.train(stored_directory / "recipe.toml", out=directory, plots=False)
    # The CPU times in the curve would differ if the training had restarted.
    check_table_has_stored_values(directory / "curve.csv", stored_directory / "curve.csv")
    weights = load_file(directory / model_name)
    for name, stored_array in load_file(stored_directory / model_name).items():
        np.testing.assert_allclose(weights[name], stored_array, rtol=1e-4, atol=1e-6)
