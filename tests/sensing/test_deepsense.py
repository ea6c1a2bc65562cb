"""End-to-end training of DeepSense and DeepIoT from their recipes."""

import numpy as np
import pandas as pd
import pytest
from support import make_line_scenario, make_timed_requests, train_and_interrupt

import uavsim
from uavsim.errors import InputError
from uavsim.learning.sensing.model import SensingModel
from uavsim.training import check_recipe, train

SMALL_NETWORK = {"sensor_filters": [6, 6], "merge_filters": [8], "gru_units": [12], "dense_units": [8]}
BASE_OVERRIDES = {"options.network": SMALL_NETWORK, "options.data.intervals": 4, "options.batch_size": 16, "rounds": 2}


def write_sinusoid_recordings(path, test_gain=1):
    """Write sinusoids of 4 Hz and 12 Hz for five persons with different rates and lengths. Return recipe overrides."""
    rng, tables = np.random.default_rng(0), []
    for person_id in range(5):
        for label, frequency_hz in (("low", 4), ("=high", 12)):
            times_s = np.arange(0, 4 + person_id, 1 / (50 + 10 * person_id))
            signals = np.sin(2 * np.pi * (frequency_hz + 0.3) * times_s) + rng.normal(0, 0.2, (2, len(times_s)))
            signals *= test_gain if person_id == 4 else 1
            columns = {"person": person_id, "recording": frequency_hz, "time": times_s, "label": label}
            tables.append(pd.DataFrame(columns | {"mic_1": signals[0], "mic_2": signals[1]}))
    pd.concat(tables).to_csv(path, index=False)
    data_config = {"file": path, "test": [4], "validation": [3], "intervals": 4}
    return BASE_OVERRIDES | {"options.data": data_config, "options.augment": {}}


@pytest.fixture(scope="module")
def sinusoid_overrides(tmp_path_factory):
    path = tmp_path_factory.mktemp("sinusoids") / "sinusoids.csv"
    return write_sinusoid_recordings(path) | {"options.learning_rate": 0.02}


@pytest.fixture(scope="module")
def deepiot_overrides(sinusoid_overrides):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("uavsim.learning.sensing.costs.TIMING_REPEAT_COUNT", 1)
        yield sinusoid_overrides | {"steps": 80, "rounds": 8, "options.keep": 0.3}


@pytest.fixture(scope="module")
def deepiot_result(deepiot_overrides, tmp_path_factory):
    return train("sensing_deepiot", overrides=deepiot_overrides, out=tmp_path_factory.mktemp("deepiot"))


def test_model_trained_on_csv_reproduces_saved_predictions(sinusoid_overrides, tmp_path):
    result = train("sensing_deepsense", overrides=sinusoid_overrides | {"steps": 30}, out=tmp_path / "out")
    metrics = result.summary["evaluation"]
    assert (metrics["accuracy"], metrics["test_people"], metrics["test_windows"]) == (1, ["4"], 16)
    assert (tmp_path / "out/figures/predictions.png").is_file()
    rows = pd.read_csv(sinusoid_overrides["options.data"]["file"])
    rows[rows["person"] == 4].drop(columns="label").to_csv(tmp_path / "new.csv", index=False)
    predictions = SensingModel.read(tmp_path / "out/model.safetensors").predict(tmp_path / "new.csv")
    assert predictions["answer"].tolist() == ["low"] * 8 + ["=high"] * 8
    saved_predictions = pd.read_csv(tmp_path / "out/predictions.csv")
    assert predictions["confidence"].tolist() == pytest.approx(saved_predictions["confidence"].tolist(), abs=1e-5)
    assert saved_predictions["answer"].iloc[-1] == "'=high"


def test_model_is_independent_of_test_data(tmp_path):
    model_contents = []
    for test_gain in (1, 50):
        overrides = write_sinusoid_recordings(tmp_path / "sinusoids.csv", test_gain) | {"steps": 4}
        train("sensing_deepsense", overrides=overrides, out=tmp_path / "out", force=True, plots=False)
        model_contents.append((tmp_path / "out/model.safetensors").read_bytes())
    assert model_contents[0] == model_contents[1]


def test_dead_reckoning_error_is_below_both_baselines(tmp_path):
    overrides = BASE_OVERRIDES | {"steps": 150, "options.data.flights": 30, "options.learning_rate": 0.02}
    overrides |= {"options.network": SMALL_NETWORK | {"dense_units": [], "gru_dropout": 0.0}, "options.batch_size": 32}
    metrics = train("sensing_dead_reckoning", overrides=overrides, out=tmp_path).summary["evaluation"]
    assert metrics["deepsense_error_m"] < min(metrics["mean_speed_error_m"], metrics["double_integration_error_m"] / 2)
    final_rows = pd.read_csv(tmp_path / "tracks.csv").query("time_s == 60")
    errors_m = np.hypot(*(final_rows[f"deepsense_{axis}_m"] - final_rows[f"true_{axis}_m"] for axis in "xy"))
    assert (len(final_rows), errors_m.mean()) == (6, pytest.approx(metrics["deepsense_error_m"]))
    assert (tmp_path / "figures/tracks.png").is_file()


def test_compressed_network_meets_size_target_and_runs_in_scenario(deepiot_result):
    directory, metrics = deepiot_result.directory, deepiot_result.summary["evaluation"]
    rows = pd.read_csv(directory / "compression.csv", index_col="method")
    network = SensingModel.read(directory / "model.safetensors").network
    parameter_count = sum(parameter.numel() for parameter in network.parameters())
    assert 0.2 < parameter_count / rows["parameters"]["original"] <= 0.3
    assert 0.8 * parameter_count < rows["parameters"]["magnitude"] == rows["parameters"]["scratch"] <= parameter_count
    assert metrics["accuracy"] == metrics["original_accuracy"] == 1
    assert all((directory / f"figures/{name}.png").is_file() for name in ("compression", "widths"))
    for method, file_name in (("original", "original.json"), ("deepiot", "model.json")):
        models = {"net": {"file": str(directory / file_name)}}
        scenario = make_line_scenario(models=models, requests=[make_timed_requests([0])])
        assert uavsim.run(scenario).table("requests")["compute_s"][0] == pytest.approx(rows["macs"][method] / 1e10)


def test_training_resumed_in_each_phase_gives_identical_weights(deepiot_overrides, deepiot_result, tmp_path):
    for round_count in (2, 5, 6, 7):
        train_and_interrupt("sensing_deepiot", round_count, overrides=deepiot_overrides, out=tmp_path)
    train(tmp_path / "recipe.toml", out=tmp_path, plots=False)
    for file_name in ("model.safetensors", "magnitude.safetensors", "scratch.safetensors"):
        assert (tmp_path / file_name).read_bytes() == (deepiot_result.directory / file_name).read_bytes()


def test_pretrained_model_requires_its_original_data(deepiot_overrides, deepiot_result):
    overrides = deepiot_overrides | {"options.pretrained": deepiot_result.directory / "original.safetensors"}
    overrides |= {"steps": 8, "options.network": None, "options.baselines": False}
    overrides |= {"options.keep": None, "options.final_threshold": 0.5}
    metrics = train("sensing_deepiot", overrides=overrides).summary["evaluation"]
    assert metrics["original_accuracy"] == 1 > metrics["removed_share"] > 0.2
    assert "scratch_accuracy" not in metrics
    with pytest.raises(InputError, match=r"differs from options\.data in: mean"):
        check_recipe("sensing_deepiot", overrides=overrides | {"options.data.test": [0]})


@pytest.mark.parametrize(
    ("recipe_name", "overrides", "message"),
    [
        ("deepsense", {"options.data.rate": "50 Hz"}, "rate: has no effect with no `file`"),
        ("deepsense", {"options.data.test": 19}, "test: must be a fraction below 1, or a list .* not 19"),
        ("deepsense", {"options.data.points": 4}, "requires data.points >="),
        ("deepsense", {"options.data.interval": "1 min"}, "longer than every labelled segment"),
        ("deepsense", {"options.data.points": 256, "options.network.merge_filters": [512]}, "the limit is"),
        ("dead_reckoning", {"options.augment.rotation": 0.1}, "rotation: is .* invalidates"),
        ("dead_reckoning", {"options.augment.gain": 0.1}, "gain: is .* invalidates"),
        ("dead_reckoning", {"options.augment.tempo": 0.1}, "tempo: is .* invalidates"),
        ("deepiot", {"options.pretraining": 0.8}, "phase of 0 steps"),
        ("deepiot", {"options.keep": 1e-6}, "one unit in each layer"),
    ],
)
def test_invalid_options_are_rejected(recipe_name, overrides, message):
    data_overrides = {"options.data.flights": 6, "options.data.duration": 5}
    with pytest.raises(InputError, match=message):
        check_recipe(f"sensing_{recipe_name}", overrides=data_overrides | overrides)
