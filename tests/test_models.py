"""The built-in models, checked against their published totals."""

import json

import pytest
from support import PROBLEMS_DIRECTORY, invoke_cli, make_line_scenario

import uavsim


@pytest.mark.parametrize(
    ("name", "pixels", "layer_count", "parameter_count", "gmac"),
    [
        ("alexnet", None, 8, 61_100_840, 0.714),
        ("alexnet", 256, 8, 74_732_328, 0.941),
        ("vgg16", None, 16, 138_357_544, 15.47),
        ("vgg16", 256, 16, 169_814_824, 20.20),
        ("yolov1", None, 26, 271_703_550, 20.29),
        ("lenet5", None, 5, 61_706, 0.0004165),
    ],
)
def test_sequential_model_totals_match_published_counts(name, pixels, layer_count, parameter_count, gmac):
    profile = uavsim.profile(name, pixels)
    assert (len(profile.layers), profile.parameters) == (layer_count, parameter_count)
    assert profile.memory_bytes == 4 * parameter_count
    assert profile.macs / 1e9 == pytest.approx(gmac, rel=6e-4)


@pytest.mark.parametrize(
    ("name", "parameter_count", "gmac", "gmac_precision"),
    [
        ("resnet50", 25_557_032, 4.089, 0.001),
        ("mobilenetv2", 3_504_872, 0.301, 0.001),
        ("yolov8n", 3_157_200, 4.35, 0.05),
    ],
)
def test_branching_model_totals_match_published_counts(name, parameter_count, gmac, gmac_precision):
    """The counts are from torchvision and Ultralytics, which publishes 8.7 GFLOP at two FLOPs per MAC."""
    profile = uavsim.profile(name)
    assert (len(profile.layers), profile.parameters) == (32, parameter_count)
    assert profile.macs / 1e9 == pytest.approx(gmac, abs=gmac_precision / 2)


@pytest.mark.parametrize(
    ("keys", "box_count", "raw_bits"),
    [
        ({}, 300, 84 * 8400 * 32),
        ({"activation_width": "8 bit"}, 300, 84 * 8400 * 8),
        ({"pixels": 64}, 84, 84 * 84 * 32),
    ],
)
def test_yolov8n_returns_boxes_unless_nms_is_disabled(keys, box_count, raw_bits):
    profile, raw_profile = uavsim.profile("yolov8n", **keys), uavsim.profile("yolov8n", nms=False, **keys)
    assert (profile.cut_bits[-1], raw_profile.cut_bits[-1]) == (box_count * 6 * 32, raw_bits)
    assert (profile.layers[:-1], profile.macs) == (raw_profile.layers[:-1], raw_profile.macs)


def test_nms_is_rejected_for_classifier():
    with pytest.raises(uavsim.InputError, match="nms: has no effect"):
        uavsim.profile("alexnet", nms=True)


def test_layer_costs_match_benchmark_problem_file():
    for name, expected in json.loads((PROBLEMS_DIRECTORY / "mixed-30uav-0.json").read_text())["models"].items():
        actual = json.loads(invoke_cli("profile", name, "--json").output)
        assert actual["input_bits"] == expected["input_bits"]
        keys = expected["layers"][0].keys()
        assert [{key: layer[key] for key in keys} for layer in actual["layers"]] == expected["layers"]


def test_bit_widths_scale_memory_and_tensor_sizes():
    default_profile = uavsim.profile("alexnet")
    scaled_profile = uavsim.profile("alexnet", weight_width="8 bit", activation_width="16 bit", input_width="32 bit")
    assert (scaled_profile.memory_bytes, scaled_profile.macs) == (
        default_profile.memory_bytes / 4,
        default_profile.macs,
    )
    assert scaled_profile.cut_bits == [
        4 * default_profile.input_bits,
        *(bits / 2 for bits in default_profile.cut_bits[1:]),
    ]


def test_profile_json_output_is_valid_model_file(tmp_path):
    (tmp_path / "net.json").write_text(invoke_cli("profile", "alexnet", "--pixels", 256, "--json").output)
    file_latency_s, builtin_latency_s = (
        uavsim.run(make_line_scenario(models={"net": model})).summary["mean_latency_s"]
        for model in ({"file": tmp_path / "net.json"}, {"base": "alexnet", "pixels": 256})
    )
    assert file_latency_s == builtin_latency_s == pytest.approx(0.0941 + 0.0032, rel=1e-3)


def test_yolov2_macs_match_darknet():
    """Darknet publishes 62.94 GFLOP, at two FLOPs per MAC."""
    assert 2 * uavsim.profile("yolov2").macs / 1e9 == pytest.approx(62.94, abs=0.005)
