"""Which layers can be split, and the geometry of inline and stored models."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from networks.tiled_network import Pointwise
from onnx import helper
from onnx.reference import ReferenceEvaluator
from support import INPUTS_DIRECTORY, invoke_cli, make_layer, make_line_scenario
from torch import nn

import uavsim
from uavsim.missions.inference.networks import build_requested_profiles


def transpose_in_place(x):
    return x.clone().transpose(2, 3).relu_()


def overwrite_first_row(x):
    x = x.clone()
    x[:, :, 0] = x[:, :, -1]
    return x


NONLOCAL_MODULES = {
    "global pooling": nn.AdaptiveAvgPool2d(1),
    "uneven adaptive pooling": nn.AdaptiveAvgPool2d(5),
    "squeeze and excitation": Pointwise(lambda x: x * x.mean((2, 3), keepdim=True).sigmoid()),
    "broadcast row": Pointwise(lambda x: x + x[:, :, :1]),
    "instance norm": nn.InstanceNorm2d(4),
    "batch statistics": nn.BatchNorm2d(4, track_running_stats=False),
    "group norm": nn.GroupNorm(2, 4),
    "layer norm": nn.LayerNorm((4, 8, 8)),
    "circular padding": nn.Conv2d(4, 4, 3, padding=1, padding_mode="circular"),
    "reflection padding": nn.ReflectionPad2d(2),
    "bilinear upsampling": nn.Upsample(scale_factor=2, mode="bilinear"),
    "fractional upsampling": nn.Upsample(scale_factor=2.1),
    "transposed convolution": nn.ConvTranspose2d(4, 4, 3),
    "softmax over rows": nn.Softmax(2),
    "concatenation of rows": Pointwise(lambda x: torch.cat([x, x], 2)),
    "flip": Pointwise(lambda x: x.flip(2)),
    "transposition": Pointwise(lambda x: x.transpose(2, 3)),
    "sum with transposition": Pointwise(lambda x: x + x.transpose(2, 3)),
    "transposition in place": Pointwise(transpose_in_place),
    "write to a row": Pointwise(overwrite_first_row),
    "channels as rows": Pointwise(lambda x: x.reshape(1, 8, 4, 8).transpose(1, 2)),
}
LOCAL_MODULES = {
    "channel shuffle": Pointwise(lambda x: x.view(1, 2, 2, 8, 8).transpose(1, 2).reshape(1, 4, 8, 8)),
    "channel norm": Pointwise(lambda x: x - x.mean(1, keepdim=True)),
    "softmax over channels": nn.Softmax(1),
    "channels last": nn.Sequential(
        Pointwise(lambda x: x.permute(0, 2, 3, 1)), nn.LayerNorm(4), Pointwise(lambda x: x.permute(0, 3, 1, 2))
    ),
    "activation in place": nn.Sequential(nn.ReLU6(inplace=True), nn.Dropout(), nn.Hardswish(inplace=True)),
    "even adaptive pooling": nn.AdaptiveAvgPool2d(4),
    "pixel shuffle": nn.Sequential(nn.PixelShuffle(2), nn.Conv2d(1, 4, 2, 2)),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", NONLOCAL_MODULES | LOCAL_MODULES)
def test_only_local_operations_can_be_strips(name, export_onnx):
    module = (NONLOCAL_MODULES | LOCAL_MODULES)[name]
    network, image = nn.Sequential(nn.Conv2d(3, 4, 1), module, nn.Conv2d(4, 2, 1)), torch.rand(1, 3, 8, 8)
    has_export = name != "uneven adaptive pooling"
    for model in [(network, image), *([export_onnx(network, image)] if has_export else [])]:
        obstacle = uavsim.profile(model, max_layers=1).geometry.get_strip_obstacle(0)
        assert obstacle is None if name in LOCAL_MODULES else "is not known to be local" in obstacle


def test_operator_of_custom_cost_cannot_be_split(write_onnx):
    shape = [1, 3, 8, 8]
    path = write_onnx([helper.make_node("Relu", ["x"], ["y"], domain="custom")], {"x": shape})
    geometry = uavsim.profile(path, operator_costs={"Relu": 100}, shapes={"y": shape}).geometry
    assert "Relu" in geometry.get_strip_obstacle(0) and geometry.get_shard_obstacle(0)


@pytest.mark.parametrize(
    ("operator", "attributes"),
    [
        ("Conv", {"auto_pad": "SAME_UPPER", "strides": [2, 1]}),
        ("Conv", {"auto_pad": "SAME_LOWER", "strides": [2, 3]}),
        ("Conv", {"auto_pad": "VALID"}),
        ("Conv", {"pads": [0, 2, 3, 1]}),
        ("AveragePool", {"kernel_shape": [3, 2], "auto_pad": "SAME_LOWER", "strides": [3, 1]}),
        ("AveragePool", {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}),
    ],
)
def test_onnx_windows_match_dependencies_in_reference_evaluator(write_onnx, operator, attributes):
    weights = {"w": np.ones((1, 1, 4, 4), np.float32)} if operator == "Conv" else {}
    node = helper.make_node(operator, ["x", *weights], ["y"], **attributes)
    path = write_onnx([node], {"x": [1, 1, 11, 10]}, weights)
    session, geometry = ReferenceEvaluator(str(path)), uavsim.profile(path).geometry
    impulses = np.eye(110, dtype=np.float32).reshape(110, 1, 1, 11, 10)
    responses = np.array([session.run(None, {"x": impulse})[0][0, 0] for impulse in impulses])
    for row, column in np.ndindex(responses.shape[1:]):
        expected = tuple(range(min(x), max(x) + 1) for x in responses[:, row, column].reshape(11, 10).nonzero())
        assert geometry.compute_tile(0, 1, range(row, row + 1), range(column, column + 1)).needed == (expected,)


def test_last_convolution_can_be_strips_before_flatten_but_not_before_global_pooling(export_onnx):
    tail = nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(64, 3)
    network, image = nn.Sequential(nn.Conv2d(3, 4, 3), *tail), torch.rand(1, 3, 10, 10)
    for model in ((network, image), export_onnx(network, image)):
        geometry = uavsim.profile(model).geometry
        assert geometry.compute_tile(0, 1, range(1)).cut_bits == (8 * 3 * 4 * 10, 32 * 4 * 4)
        assert geometry.get_strip_obstacle(1) and geometry.unit_counts == [0, 3]
    assert uavsim.profile("vgg16").geometry.strip_tables.first_starts[13] == 0
    assert "global_pool" in uavsim.profile("resnet50").geometry.get_strip_obstacle(30)


def test_geometry_follows_slices_and_input_size():
    profile = uavsim.profile("resnet50")
    expected = profile.geometry.compute_tile(3, 9, range(2, 5))
    assert profile.slice_layers(3).geometry.compute_tile(0, 6, range(2, 5)) == expected
    compressed_profile = replace(profile, input_bits=224_000)
    assert compressed_profile.geometry.compute_tile(0, 1, range(1)).cut_bits[0] == 6_000  # rows 0 to 5


def build_scenario_profile(scenario):
    return build_requested_profiles(uavsim.load_scenario(scenario)).popitem()[1]


@pytest.mark.parametrize("model", ["yolov8n", "alexnet"])
def test_json_profile_keeps_geometry(tmp_path, model):
    (path := tmp_path / "net.json").write_text(invoke_cli("profile", model, "--json").output)
    assert [x.geometry for x in uavsim.profile(path).layers] == [x.geometry for x in uavsim.profile(model).layers]


def test_stored_scenario_keeps_geometry(tmp_path):
    model = {"file": INPUTS_DIRECTORY / "smoke_net.onnx", "input_shape": [1, 3, 64, 64]}
    scenario = make_line_scenario(models={"net": model})
    uavsim.run(scenario, out=tmp_path / "run", plots=False)
    actual, expected = map(build_scenario_profile, (tmp_path / "run" / "scenario.toml", scenario), strict=True)
    assert [x.geometry for x in actual.layers] == [x.geometry for x in expected.layers]
    assert actual.geometry.get_strip_obstacle(0) is None


def test_json_geometry_with_invalid_index_is_rejected(tmp_path):
    document = json.loads(invoke_cli("profile", "lenet5", "--json").output)
    document["layers"][1]["geometry"]["tiling"]["steps"][0]["inputs"] = [7]
    (path := tmp_path / "net.json").write_text(json.dumps(document))
    with pytest.raises(uavsim.InputError, match=r"layers\.1: has a geometry with invalid tensor indices"):
        uavsim.profile(path)


def build_inline_lenet5(**second_layer_keys):
    profile, windows = uavsim.profile("lenet5"), [{"kernel": 5}, {"kernel": 2, "stride": 2}]
    splits = [{"input_grid": [32, 32], "windows": windows}, {"windows": windows} | second_layer_keys]
    splits += [{"units": count} for count in (120, 84, 10)]
    layers = [
        make_layer(layer.macs, f"{layer.output_bits} bit", f"{layer.memory_bytes} B") | keys
        for layer, keys in zip(profile.layers, splits, strict=True)
    ]
    return build_scenario_profile(make_line_scenario(models={"net": {"input": "1024 B", "layers": layers}}))


def test_inline_windows_and_units_give_geometry_of_builtin_model():
    np.testing.assert_equal(*(x.geometry.strip_tables for x in (build_inline_lenet5(), uavsim.profile("lenet5"))))
    assert build_scenario_profile(make_line_scenario()).geometry is None


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"input_grid": [15, 14]},
            "layers.1: has an input of 15×14 positions, but the previous layer's output has 14×14",
        ),
        ({"windows": [{"kernel": 8, "dilation": 2}]}, "layers.1.windows.0: spans 15 positions"),
        ({"windows": None, "input_grid": [14, 14]}, "layers.1.input_grid: has no effect"),
        ({"geometry": "{}"}, "layers.1.windows: has no effect"),
        ({"windows": None, "geometry": "rows"}, "layers.1.geometry"),
    ],
)
def test_inconsistent_inline_geometry_is_rejected(keys, message):
    with pytest.raises(uavsim.InputError, match=message):
        build_inline_lenet5(**keys)


def test_first_windows_require_input_grid():
    layer = make_layer() | {"windows": [{"kernel": 3}]}
    with pytest.raises(uavsim.InputError, match=r"layers\.0\.input_grid: is missing"):
        build_scenario_profile(make_line_scenario(layers=[layer]))
