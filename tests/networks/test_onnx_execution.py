"""The kernels that time an ONNX file and measure its accuracy, against onnx's reference evaluator."""

import numpy as np
import pytest
import torch
from onnx.helper import make_node
from onnx.reference import ReferenceEvaluator
from scipy.special import softmax

import uavsim
from uavsim.models.importers import load_onnx_graph
from uavsim.models.onnx.execution import build_onnx_network

SAMPLE = np.random.default_rng(0).normal(0, 2, (1, 4, 9, 8)).astype(np.float32)
POOL = {"kernel_shape": [3, 3], "strides": [2, 2]}


def run_file(path, sample=SAMPLE):
    network = build_onnx_network(path, load_onnx_graph(path, None, None, {}, {}), {}, requires_weights=True)
    return network.run_sample(sample)[0]


def assert_matches_reference(path, sample=SAMPLE):
    (expected,) = ReferenceEvaluator(str(path)).run(None, {"x": sample})
    np.testing.assert_allclose(run_file(path, sample), expected, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("operator", "weight_shapes", "attributes"),
    [
        ("Conv", [(6, 2, 3, 3), (6,)], {"group": 2, "strides": [2, 2], "pads": [1, 1, 1, 1]}),
        ("Conv", [(6, 4, 3, 3)], {"dilations": [2, 1], "pads": [0, 1, 2, 0]}),
        ("Conv", [(6, 4, 2, 2)], {"auto_pad": "SAME_UPPER"}),
        ("Conv", [(6, 4, 2, 2)], {"auto_pad": "SAME_LOWER"}),
        ("ConvTranspose", [(4, 3, 3, 3)], {"strides": [2, 2], "pads": [1, 1, 1, 1], "output_padding": [1, 1]}),
        ("ConvTranspose", [(4, 3, 3, 3)], {"strides": [2, 2], "pads": [1, 0, 0, 2]}),
        ("ConvTranspose", [(4, 3, 3, 3)], {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ("ConvTranspose", [(4, 3, 3, 3)], {"strides": [2, 2], "auto_pad": "SAME_LOWER"}),
        ("MaxPool", [], POOL | {"ceil_mode": 1}),
        ("MaxPool", [], POOL | {"pads": [1, 1, 1, 1]}),
        ("AveragePool", [], {"kernel_shape": [2, 2], "strides": [2, 2]}),
        ("AveragePool", [], POOL | {"pads": [1, 1, 1, 1]}),
        ("AveragePool", [], POOL | {"pads": [0, 0, 1, 1], "count_include_pad": 1}),
        ("AveragePool", [], POOL | {"ceil_mode": 1}),
        ("BatchNormalization", [(4,)] * 4, {}),
        ("BatchNormalization", [(4,)] * 4, {"epsilon": 0.1}),
        ("InstanceNormalization", [(4,)] * 2, {"epsilon": 0.1}),
        ("LayerNormalization", [(8,), (8,)], {"epsilon": 0.1}),
        ("LRN", [], {"size": 3, "alpha": 0.5, "beta": 0.6, "bias": 2.0}),
        ("LRN", [], {"size": 2, "alpha": 0.5}),
        ("Gelu", [], {"approximate": "tanh"}),
        ("HardSigmoid", [], {}),
        ("LeakyRelu", [], {"alpha": 0.1}),
        ("MatMul", [(8, 5)], {}),
        ("Softmax", [], {"axis": 1}),
        ("LogSoftmax", [], {}),
    ],
    ids=str,
)
def test_kernel_matches_reference_evaluator(write_onnx, operator, weight_shapes, attributes):
    rng = np.random.default_rng(0)
    weights = {f"w{index}": rng.uniform(0.5, 1, shape).astype(np.float32) for index, shape in enumerate(weight_shapes)}
    node = make_node(operator, ["x", *weights], ["y"], **attributes)
    assert_matches_reference(write_onnx([node], {"x": SAMPLE.shape}, weights, opset=20))


@pytest.mark.parametrize("inputs", [["x", "w"], ["x", "w", "b"]])
def test_gemm_applies_its_factors(write_onnx, inputs):
    node = make_node("Gemm", inputs, ["y"], alpha=0.5, beta=2.0, transB=1)
    weights = {"w": SAMPLE[0, 1], "b": SAMPLE[0, 2, :, 0]}
    assert_matches_reference(write_onnx([node], {"x": (9, 8)}, weights), SAMPLE[0, 0])


@pytest.mark.parametrize(
    ("scale", "attributes"),
    [(2, {}), (1.5, {}), (2, {"mode": "linear", "coordinate_transformation_mode": "align_corners"})],
    ids=str,
)
def test_resize_follows_its_modes(write_onnx, scale, attributes):
    node = make_node("Resize", ["x", "", "scales"], ["y"], **attributes)
    assert_matches_reference(write_onnx([node], {"x": SAMPLE.shape}, {"scales": np.float32([1, 1, scale, scale])}))


@pytest.mark.parametrize("count_include_pad", [False, True])
def test_average_pool_with_padding_and_ceil_mode_matches_torch(export_onnx, count_include_pad):
    """onnx's reference evaluator differs from torch here, since it counts the positions beyond the padding."""
    module, image = torch.nn.AvgPool2d(3, 2, 1, True, count_include_pad), torch.tensor(SAMPLE)
    np.testing.assert_allclose(run_file(export_onnx(module, image)), module(image), atol=1e-6)


def test_softmax_before_opset_13_normalises_all_axes_but_the_batch(write_onnx):
    path = write_onnx([make_node("Softmax", ["x"], ["y"])], {"x": SAMPLE.shape}, opset=11)
    np.testing.assert_allclose(run_file(path), softmax(SAMPLE), rtol=1e-4)


def test_operator_without_fast_kernel_is_rejected(write_onnx):
    path = write_onnx([make_node("LpPool", ["x"], ["y"], kernel_shape=[2, 2])], {"x": SAMPLE.shape})
    with pytest.raises(uavsim.InputError, match=r"net\.onnx: cannot be measured.*LpPool"):
        uavsim.measure_layers(path)
