"""Imported models in runs and studies, and the selection of cuts in deep models."""

import shutil
from itertools import accumulate
from pathlib import Path

import onnx
import pytest
from support import INPUTS_DIRECTORY, make_line_scenario
from torch import nn

import uavsim

ONNX_SAMPLES_DIRECTORY = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"
SAMPLE_NAMES = "bvlc_alexnet densenet121 inception_v1 inception_v2 resnet50 shufflenet squeezenet vgg19 zfnet512"


@pytest.mark.parametrize("name", SAMPLE_NAMES.split())
def test_onnx_sample_model_runs_across_uavs(name):
    profile = uavsim.profile(path := ONNX_SAMPLES_DIRECTORY / f"light_{name}.onnx")
    scenario = make_line_scenario(5, models={"net": {"file": path}}, placement={"solver": "greedy"})
    scenario["uavs"][0]["compute"] = 0.6 * profile.macs  # the whole model exceeds every UAV's budget
    scenario["radio"]["rate"] = "1 Gbit/s"
    result = uavsim.run(scenario)
    assert result.summary["delivered_share"] == 1
    assert 1 / 0.6 < result.summary["mean_latency_s"] < 1 / 0.6 + 4 * max(profile.cut_bits) / 1e9


@pytest.mark.parametrize("reference", ["smoke_net.onnx", "smoke_net.py:SmokeNet"])
def test_saved_scenario_reruns_without_model_file(tmp_path, reference):
    model_path = Path(shutil.copy(INPUTS_DIRECTORY / reference.partition(":")[0], tmp_path))
    overrides = {
        "models.smoke.file": str(tmp_path / reference),
        "models.smoke.input_shape": [1, 3, 320, 320],
        "duration": 3,
    }
    result = uavsim.run("own_network", solver="greedy", overrides=overrides, out=tmp_path / "a", plots=False)
    model_path.unlink()
    uavsim.run(tmp_path / "a" / "scenario.toml", out=tmp_path / "b", plots=False)
    assert result.summary["delivered_share"] == 1 and not (tmp_path / "a" / "inputs").exists()
    for file_name in ("requests.csv", "scenario.toml"):
        assert (tmp_path / "a" / file_name).read_text() == (tmp_path / "b" / file_name).read_text()


def test_study_sweeps_activation_width_of_torch_module():
    scenario = make_line_scenario(models={"net": {"file": nn.Sequential(nn.Linear(10, 1000)), "input_shape": [1, 10]}})
    study = {"scenario": scenario, "grid": {"models.net.activation_width": ["8 bit", "32 bit"]}}
    latencies_s = uavsim.sweep(study, seeds=1, jobs=1).table("runs")["mean_latency_s"]
    assert list(latencies_s) == pytest.approx([1e4 / 1e10 + 1000 * bits / 1e7 for bits in (8, 32)])


@pytest.mark.parametrize("model", ["yolov8n", ONNX_SAMPLES_DIRECTORY / "light_densenet121.onnx"])
def test_lower_max_layers_preserves_totals_and_selects_subset_of_cuts(model):
    def list_cuts(profile):
        cumulative_macs = accumulate(layer.macs for layer in profile.layers)
        cumulative_memory_bytes = accumulate(layer.memory_bytes for layer in profile.layers)
        return list(zip(cumulative_macs, cumulative_memory_bytes, profile.cut_bits[1:], strict=True))

    previous_cuts = list_cuts(uavsim.profile(model, max_layers=1000))
    for layer_count in (32, 7, 1):
        cuts = list_cuts(uavsim.profile(model, max_layers=layer_count))
        assert len(cuts) == layer_count and cuts[-1] == previous_cuts[-1]
        assert set(cuts) < set(previous_cuts)
        previous_cuts = cuts


def test_resnet_is_cut_between_residual_blocks():
    """A cut between blocks carries one feature map. A cut inside a block also carries the skip connection."""
    feature_maps = ((64, 56), (256, 56), (512, 28), (1024, 14), (2048, 7), (2048, 1))
    feature_map_bits = {32 * channel_count * side**2 for channel_count, side in feature_maps}
    assert set(uavsim.profile("resnet50", max_layers=6).cut_bits[1:-1]) <= feature_map_bits
