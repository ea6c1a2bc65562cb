"""Measured accuracies equal those of hand-built networks, and a scenario accepts them."""

import copy
import tomllib

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from onnx import helper
from safetensors.numpy import save_file
from support import INPUTS_DIRECTORY, make_line_scenario
from torch import nn

import uavsim
from uavsim.cli.models import profile
from uavsim.errors import InputError
from uavsim.io.samples import read_samples
from uavsim.models.agreement import quantise_uniformly

# One bit rounds each value to the minimum or the maximum of its tensor, and argmax takes the first of equal values.
SAMPLES = np.array([[0.9, 1, 0], [0, 0.9, 0.4], [1, 0, 0.1], [0, 0.1, 1]], np.float32)
SCALE = np.diag([1, 1, 3]).astype(np.float32)
IDENTITY = np.eye(3, dtype=np.float32)


def make_linear(weight):
    layer = nn.Linear(*weight.T.shape, bias=False)
    layer.weight.data = torch.tensor(weight)
    return layer


@pytest.fixture(params=["torch", "onnx"])
def network(request, write_onnx):
    if request.param == "torch":
        return nn.Sequential(make_linear(SCALE), make_linear(IDENTITY))
    nodes = [helper.make_node("MatMul", ["x", "a"], ["h"]), helper.make_node("MatMul", ["h", "b"], ["y"])]
    return write_onnx(nodes, {"x": [1, 3]}, {"a": SCALE, "b": IDENTITY})


def measure_models(network, samples=SAMPLES, **options):
    return uavsim.measure_accuracy(network, samples, name="net", input_shape=[1, 3], **options).models


def test_quantisation_has_evenly_spaced_levels():
    values = np.array([-1, -0.6, -0.4, 0.7, 2, -np.inf], np.float32)
    assert quantise_uniformly(values, 2).tolist() == [-1, -1, 0, 1, 2, -np.inf]
    assert quantise_uniformly(np.ones(3), 2).tolist() == [1, 1, 1]


def test_codec_loss_equals_hand_calculation(network):
    # Classes: 1, 2, 0, 2. Cut 0 gives 0, 1, 0, 2. Cut 1 gives 0, 1, 0, 2 for one bit, and 0, 2, 0, 2 for two bits.
    keys = measure_models(network, codecs={"one": 1, "two": "2 bit", "wide": 32})["net"]
    assert keys["accuracy"] == 1
    assert keys["codecs"]["one"] == {"width": "1 bit", "accuracy_loss": [0.5, 0.5]}
    assert keys["codecs"]["two"]["accuracy_loss"] == [0.5, 0.25]
    assert keys["codecs"]["wide"]["accuracy_loss"] == [0, 0]


def test_codec_function_gives_ratio_and_loss(network):
    def keep_largest(values):
        return np.where(values == values.max(), values, 0), 24

    codec = measure_models(network, codecs={"top": keep_largest})["net"]["codecs"]["top"]
    assert codec == {"ratio": [0.25, 0.25], "accuracy_loss": [0.25, 0]}


def test_exit_and_variant_accuracy_use_labels(network):
    options = {"exits": {"early": (0, make_linear(-IDENTITY))}, "variants": {"small": make_linear(IDENTITY)}}
    models = measure_models(network, (SAMPLES, [1, 1, 0, 0]), **options)
    # The network predicts 1, 2, 0, 2, the exit 2, 0, 1, 0, and the variant 1, 1, 0, 2.
    assert models["net"]["accuracy"] == 0.5
    expected_exit = {"after": 0, "compute": 9, "memory": "36 B", "output": "96 bit", "accuracy": 0.25}
    assert models["net"]["exits"] == {"early": expected_exit}
    assert models["small"]["accuracy"] == 0.75
    assert measure_models(network, **options)["small"]["accuracy"] == 0.75  # agreement


class ResidualNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.third = (nn.Conv2d(2, 2, 3, padding=1) for _ in range(3))
        self.last = nn.Linear(32, 5)

    def forward(self, image, cut=None):
        def send_tensors(index, *tensors):
            return [torch.tensor(quantise_uniformly(x.numpy(), 3)) if index == cut else x for x in tensors]

        (image,) = send_tensors(0, image)
        (skip,) = send_tensors(1, self.first(image).relu_())
        skip, branch = send_tensors(2, skip, self.second(skip).relu_())
        branch = self.third(branch)
        branch += skip
        return self.last(*send_tensors(3, branch.relu_().flatten(1)))


@pytest.mark.parametrize("is_onnx", [False, True])
def test_all_tensors_of_a_residual_cut_are_quantised(is_onnx, export_onnx):
    torch.manual_seed(0)
    module, sample = ResidualNetwork().requires_grad_(requires_grad=False), torch.randn(1, 2, 4, 4)
    source = export_onnx(module, sample) if is_onnx else (copy.deepcopy(module), sample)
    outputs = []
    uavsim.measure_accuracy(
        source, sample.numpy(), codecs={"q": 3}, metric=lambda actual, _: outputs.append(actual[0]) or 1
    )
    expected = [module(sample, cut).numpy() for cut in (None, 0, 1, 2, 3)]
    np.testing.assert_allclose(outputs, expected, atol=1e-5)


def test_scenario_accepts_printed_keys(tmp_path):
    source = "from torch import nn\nnet = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 3))\nhead = nn.Linear(4, 3)\n"
    (path := tmp_path / "net.py").write_text(source)
    np.save(tmp_path / "x.npy", SAMPLES)
    arguments = [f"{path}:net", "--input-shape", "1,3", "--measure", "--samples", str(tmp_path / "x.npy")]
    arguments += ["--codec", "q=4", "--exit", f"early=0,{path}:head", "--variant", f"other={path}:net"]
    models = tomllib.loads(CliRunner().invoke(profile, arguments, catch_exceptions=False).output)["models"]
    assert {"codecs", "exits", "variants"} <= models["net"].keys()
    requests = [{"model": "net", "source": 0, "min_accuracy": 0.5}]
    assert uavsim.run(make_line_scenario(models=models, requests=requests)).summary["mean_accuracy"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"samples": SAMPLES[:, :2]}, "each sample has the shape"),
        ({"samples": SAMPLES.astype(np.uint8)}, "normalise"),
        ({"samples": (SAMPLES, [1, 2, 3, 1])}, "class indices from 0 to 2"),
        ({"codecs": {"q": lambda values: values}}, "codecs.q: must return the decoded array"),
        ({"exits": {"e": (5, nn.Identity())}}, "exits.e.after: there is no layer 5"),
        ({"variants": {"v": nn.Linear(3, 2)}}, "variants.v: has 2 classes"),
    ],
)
def test_invalid_measurement_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        measure_models(nn.Sequential(make_linear(SCALE), make_linear(IDENTITY)), **options)


def test_network_without_weights_is_rejected():
    with pytest.raises(InputError, match="no trained weights"):
        uavsim.measure_accuracy("lenet5", SAMPLES)
    with pytest.raises(InputError, match="lacks the values of the weight"):
        uavsim.measure_accuracy(INPUTS_DIRECTORY / "smoke_net.onnx", SAMPLES, pixels=32)


def test_sample_formats_are_equivalent_and_pickles_are_rejected(tmp_path):
    labels = np.arange(4)
    np.savez_compressed(tmp_path / "a.npz", X=SAMPLES, Y=labels[:, None])
    save_file({"images": SAMPLES, "labels": labels}, tmp_path / "a.safetensors")
    for name in ("a.npz", "a.safetensors"):
        np.testing.assert_equal(tuple(read_samples(tmp_path / name)), (SAMPLES, labels))
    np.save(tmp_path / "b.npy", np.array([{}], dtype=object))
    with pytest.raises(InputError, match="pickled"):
        read_samples(tmp_path / "b.npy")


def test_unnamed_arrays_and_one_hot_labels_are_read(tmp_path):
    np.savez(tmp_path / "a.npz", SAMPLES, IDENTITY[[2, 0, 1, 1]])
    np.testing.assert_equal(tuple(read_samples(tmp_path / "a.npz")), (SAMPLES, [2, 0, 1, 1]))


@pytest.mark.parametrize("names", [("x", "labels", "y_test"), ("arr_0", "arr_1", "arr_2")])
def test_ambiguous_arrays_are_rejected(tmp_path, names):
    np.savez(tmp_path / "a.npz", **dict(zip(names, (SAMPLES, np.zeros(4), np.ones(4)), strict=True)))
    with pytest.raises(InputError, match=f"inputs x and labels y. It has: {', '.join(names)}"):
        read_samples(tmp_path / "a.npz")


def test_torch_variant_takes_the_input_shape_of_an_onnx_network(write_onnx):
    path = write_onnx([helper.make_node("MatMul", ["x", "a"], ["y"])], {"x": [1, 3]}, {"a": SCALE})
    models = uavsim.measure_accuracy(path, SAMPLES, variants={"small": make_linear(IDENTITY)}).models
    assert models["small"]["accuracy"] == 0.75
