"""The trainer: its accuracy, the isolation of the test split, and its output files."""

import json
import math

import numpy as np
import pandas as pd
import pytest
import torch
from support import REPOSITORY_ROOT

import uavsim
from uavsim.errors import InputError
from uavsim.io.weights import read_weights, write_weights
from uavsim.learning.split.evaluation import OffloadRule, compute_mse_by_channel_state
from uavsim.learning.split.fitting import compute_edge_weight_decay, compute_joint_loss
from uavsim.learning.split.model import SplitModel
from uavsim.training import check_recipe, train
from uavsim.training.recipe import load_recipe
from uavsim.training.split.plots import draw_evaluation
from uavsim.training.trainers import build_trainer


def make_trainer(recipe):
    return build_trainer(load_recipe(recipe))[0]


def test_channel_training_outperforms_noiseless_training(training_directory):
    rows = pd.read_csv(training_directory / "evaluation.csv")
    erasure_row, noise_row, clean_row = (
        rows.query(state).iloc[0] for state in ("erasure_probability == 0.5", "snr_db == -5", "device == 0")
    )
    assert erasure_row["ours_mse"] < erasure_row["clean_trained_mse"] / 5
    assert noise_row["ours_mse"] < noise_row["clean_trained_mse"]
    assert max(clean_row["clean_trained_mse"], clean_row["exit_mse"]) < clean_row["last_value_mse"]
    assert rows["adaptive_mse"].equals(rows["ours_mse"].where(rows["sends"] == 1, rows["exit_mse"]))


def test_errors_are_reported_in_data_units(training_directory, sine_series):
    row, residuals = pd.read_csv(training_directory / "evaluation.csv").iloc[0], np.diff(sine_series[630 + 5 :])
    assert row["last_value_rmse"] == pytest.approx(np.sqrt(np.mean(residuals**2)))
    assert row["last_value_mse"] == pytest.approx(np.mean(residuals**2) / sine_series[:540].var())
    assert row["ours_rmse"] == pytest.approx(math.sqrt(row["ours_mse"]) * sine_series[:540].std())


def test_untrained_network_has_errors_of_repetition_code(make_recipe, sine_series):
    trainer = make_trainer(make_recipe({"oxy": sine_series}))
    test_samples = trainer.splits.test
    power = test_samples.build_batch().windows[0][:, -1].square().mean().item()
    baseline_mse = test_samples.compute_mse(test_samples.get_last_values()).item()
    states = [(0, math.inf), (0.5, math.inf), (0, 0)]
    server_mse, exit_mse = compute_mse_by_channel_state(trainer.fitters["ours"].best_network, test_samples, states, 0)
    expected = baseline_mse + power * np.array([0, 0.5**2 + 0.5**2 / 10, (5 + 5 * 10**0.5) / 100])
    assert [*server_mse[:, 0], *exit_mse] == pytest.approx([*expected, baseline_mse], rel=0.04)


def test_fitted_model_is_independent_of_test_split(make_recipe, sine_series, reduced_sample_counts, tmp_path):
    def train_with_altered_rows(name, start, stop):
        values = sine_series.copy()
        values[start:stop] = np.random.default_rng(1).normal(100, 50, stop - start)
        trainer = make_trainer(make_recipe({"oxy": values}, baseline=False))
        trainer.advance(20, 0)
        (directory := tmp_path / name).mkdir()
        trainer.write(directory, '[options]\nfile = "series.csv"\ndevices = []')
        weights = trainer.fitters["ours"].network.state_dict()
        return (directory / "model.safetensors").read_bytes(), [tensor.tolist() for tensor in weights.values()]

    original_model = train_with_altered_rows("original", 0, 0)
    altered_validation_model = train_with_altered_rows("validation", 540, 630)
    assert train_with_altered_rows("test", 630, 900) == original_model
    assert altered_validation_model[0] != original_model[0]  # the offloading rule changes
    assert altered_validation_model[1] == original_model[1]  # the scales and weights are unchanged


def test_forecast_stays_accurate_beyond_training_range(make_recipe):
    rng = np.random.default_rng(2)
    close = 100 + np.cumsum(rng.normal(size=900) + np.where(np.arange(900) > 630, 0.5, 0))
    columns = {"open": close[:-1] + rng.normal(size=899), "close": close[1:]}
    trainer = make_trainer(make_recipe(columns, 200, inputs="close"))
    for step in (100, 200):
        trainer.advance(step, step)
    test_samples = trainer.splits.test
    assert test_samples.build_batch().targets.max() > 10
    assert test_samples.get_last_values()[-1].item() == pytest.approx(close[-2])  # `close` is the baseline column
    baseline_mse = test_samples.compute_mse(test_samples.get_last_values()).item()
    for name, max_ratio in (("clean_trained", 1.1), ("ours", 1.5)):
        network = trainer.fitters[name].best_network
        server_mse, exit_mse = compute_mse_by_channel_state(network, test_samples, [(0, math.inf)], 0, 1)
        assert max(server_mse.item(), exit_mse.item()) < max_ratio * baseline_mse


def test_outliers_are_excluded_from_training_only(make_recipe, sine_series):
    values = sine_series.copy()
    values[[200, 800]] = 0
    trainer = make_trainer(make_recipe({"oxy": values}))
    inliers = trainer.fitters["ours"].samples
    assert np.setdiff1d(trainer.splits.training.end_indices, inliers.end_indices).tolist() == [199, 200]
    assert trainer.splits.test.get_targets().min() == 0


def test_joint_loss_weights_server_and_exit_and_sums_devices():
    server_mse, exit_mse = torch.tensor([1.0, 2.0]), torch.tensor([10.0, 20.0])
    losses = [compute_joint_loss(server_mse, exit_mse, weights).item() for weights in ((1, 1), (0.75, 0.25))]
    assert losses == [33, 9.75]


@pytest.mark.parametrize(("weight", "is_server_trained"), [(0.0, False), (0.5, True), (None, True)])
def test_server_is_not_trained_with_zero_weight(make_recipe, sine_series, weight, is_server_trained):
    trainer = make_trainer(make_recipe({"oxy": sine_series}, server_weight=weight, baseline=False))
    trainer.advance(3, 0)
    network = trainer.fitters["ours"].network
    assert bool(network.server.head.weight.any()) == is_server_trained
    assert network.edge_networks[0].code.weight.any()


def test_shared_server_uses_codes_of_heterogeneous_devices(make_recipe, reduced_sample_counts, tmp_path):
    leading_series = np.random.default_rng(3).normal(size=1200)
    devices = [{"target": "leading", "cut": 2, "symbols": 4}, {"target": "lagging", "hidden": 3, "window": 4}]
    columns = {"leading": leading_series, "lagging": np.roll(leading_series, 1)}
    recipe = make_recipe(columns, 200, devices=devices, baseline=False)
    train(recipe, out=tmp_path, plots=False)
    rows = pd.read_csv(tmp_path / "evaluation.csv").query("device == 1")
    assert rows["ours_mse"].iloc[0] < rows["exit_mse"].iloc[0] / 5
    assert (rows["sends"].iloc[0], rows.query("snr_db == -10")["ours_mse"].item() > 0.5) == (1, True)
    first_profile, second_profile = (uavsim.profile(tmp_path / f"costs_{index}.json") for index in (0, 1))
    assert [layer.macs for layer in first_profile.layers[:3]] == [6 * 4 * 6 * (2 + 6), 6 * 4 * 6 * (6 + 6), 6 * 4]
    assert [layer.macs for layer in second_profile.layers[:2]] == [4 * 4 * 3 * (2 + 3), 3 * 10]
    assert (first_profile.layers[3:], first_profile.layers[2].output_bits) == (second_profile.layers[2:], 4 * 32)


def test_offload_rule_interpolates_and_is_monotonic(training_directory):
    rule = OffloadRule((0, 1), (0, 20), [[1, 0.01], [4, 4]], 0.1)
    states = [(0, 10), (0.5, 0), (0, math.inf), (1, -math.inf)]
    assert [rule.interpolate_server_mse(*state) for state in states] == pytest.approx([0.1, 2, 0.01, 4])
    assert [rule.should_offload(rule.interpolate_server_mse(0, snr_db)) for snr_db in (9, 11)] == [False, True]
    rule = SplitModel.from_file(training_directory / "model.safetensors").metadata.rule
    erasures, snrs_db = np.linspace(0, 1, 41), range(120, -40, -3)
    errors = np.array([[rule.interpolate_server_mse(erasure, snr_db) for snr_db in snrs_db] for erasure in erasures])
    assert min(np.diff(errors, axis=0).min(), np.diff(errors, axis=1).min()) > -1e-12


def test_resumed_training_gives_identical_state(make_recipe, sine_series):
    recipe = make_recipe({"oxy": sine_series})
    uninterrupted_trainer, resumed_trainer = make_trainer(recipe), make_trainer(recipe)
    uninterrupted_trainer.advance(10, 1)
    resumed_trainer.restore(uninterrupted_trainer.state())
    assert uninterrupted_trainer.advance(20, 2) == resumed_trainer.advance(20, 2)
    np.testing.assert_equal(uninterrupted_trainer.state(), resumed_trainer.state())


def test_summary_has_row_counts_and_saved_recipe_is_valid(training_directory):
    evaluation = json.loads((training_directory / "training.json").read_text())["evaluation"]
    assert [evaluation[name] for name in ("rows", "empty_cells", "gaps", "test_windows")] == [900, 0, 0, 264]
    assert check_recipe(training_directory / "recipe.toml").options["window"] == 6


def test_evaluation_plots_are_written(training_directory):
    draw_evaluation(training_directory)
    assert {path.name for path in (training_directory / "figures").glob("*.png")} == {
        "error_by_erasure.png",
        "error_by_noise.png",
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cut": 3}, "options.cut: must be less than `layers`"),
        ({"erasure": [0.5, 0.1]}, r"options.erasure: must be one value or \[minimum"),
        ({"erasure": 50}, "options.erasure"),
        ({"snr": [1, 2, 3]}, "options.snr"),
        ({"snr": "5 dBm"}, "not a unit"),
        ({"faded": 11}, r"must be at most `symbols` \(10\), not 11"),
        ({"faded": 0, "fade": 3}, "options.fade: has no effect"),
        ({"silence": 0.2}, "no effect with one device"),
        ({"shares": [0.5, 0.1, 0.1]}, "must sum to 1"),
        ({"target": None}, "options.target: is missing"),
        ({"target": "ph"}, "ph.*time, oxy"),
        ({"window": 100}, "too short for a window of 100: its validation split"),
        ({"devices": [{"simbols": 3}]}, 'options.devices.0.simbols: .*Did you mean "symbols"'),
        ({"window": 1000, "hidden": 256, "batch_size": 4096}, "the limit is"),
    ],
)
def test_invalid_option_error_names_key(make_recipe, sine_series, options, message):
    with pytest.raises(InputError, match=message):
        check_recipe(make_recipe({"oxy": sine_series}, **options))


@pytest.mark.parametrize(
    "corrupt_model",
    [
        lambda header, arrays: header.pop("rule"),
        lambda header, arrays: header["rule"]["server_mse"].pop(),
        lambda header, arrays: header["framings"][0]["mean"].pop(),
        lambda header, arrays: header["design"].update(server_hidden=10**9),
        lambda header, arrays: arrays.popitem(),
    ],
)
def test_corrupt_model_file_is_rejected(training_directory, tmp_path, corrupt_model):
    header, arrays = read_weights(training_directory / "model.safetensors", "comsplit")
    corrupt_model(header, arrays)
    write_weights(tmp_path / "model.safetensors", "comsplit", header, arrays)
    with pytest.raises(InputError, match="is corrupt"):
        SplitModel.from_file(tmp_path / "model.safetensors")


def test_rewritten_model_file_has_identical_header(tmp_path):
    path = REPOSITORY_ROOT / "scenarios/inputs/buoys.safetensors"
    header, _ = read_weights(path, "comsplit")
    SplitModel.from_file(path).write_file(tmp_path / "model.safetensors", header["recipe"])
    assert read_weights(tmp_path / "model.safetensors", "comsplit")[0] == header


def test_exit_does_not_overfit_short_random_walk(make_recipe):
    """The last value is the optimal forecast of a random walk, so any gain on the training split is overfitting."""
    random_walk = np.random.default_rng(0).normal(size=200).cumsum()
    recipe = make_recipe({"price": random_walk}, steps=300, hidden=16, erasure=0.0, snr="none")
    (fitter,) = make_trainer(recipe).fitters.values()
    fitter.train_steps(range(300), 0)
    samples, network = fitter.samples, fitter.network
    forecasts = network.compute_exit_forecasts(network.encode_samples(samples)[0]).detach()
    exit_mse = samples.compute_mse(samples.destandardise_forecasts(forecasts))
    assert exit_mse > 0.7 * samples.compute_mse(samples.get_last_values())


def test_edge_weight_decay_is_constant_for_long_series_and_bounded_per_step():
    assert compute_edge_weight_decay(2_000, 0.01) == compute_edge_weight_decay(10**6, 0.01) == 0.05
    assert all(rate * compute_edge_weight_decay(5, rate) <= 0.1 for rate in (0.001, 0.1, 1.0))
