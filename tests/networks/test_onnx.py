"""ONNX import, checked against published counts, hand calculations and the ONNX reference evaluator."""

import json
import random
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node
from onnx.reference import ReferenceEvaluator
from support import INPUTS_DIRECTORY, invoke_cli

import uavsim
from uavsim import InputError

ONNX_SAMPLES_DIRECTORY = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"
SMOKE_NET_PATH = INPUTS_DIRECTORY / "smoke_net.onnx"


def make_weight(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


@pytest.mark.parametrize(
    ("name", "million_parameters", "gmac"),
    [("vgg19", 143.7, 19.6), ("resnet50", 25.6, 4.1), ("densenet121", 8.0, 2.83), ("squeezenet", 1.235, 0.349)],
)
def test_totals_match_published_counts(name, million_parameters, gmac):
    profile = json.loads(invoke_cli("profile", ONNX_SAMPLES_DIRECTORY / f"light_{name}.onnx", "--json").output)
    assert (profile["parameters"] / 1e6, profile["macs"] / 1e9) == pytest.approx((million_parameters, gmac), rel=0.01)
    assert len({layer["name"] for layer in profile["layers"]}) == len(profile["layers"]) <= 32


def test_weightless_resnet50_has_memory_of_builtin_model():
    onnx_profile = uavsim.profile(ONNX_SAMPLES_DIRECTORY / "light_resnet50.onnx")
    assert onnx_profile.memory_bytes == uavsim.profile("resnet50").memory_bytes


def sample_branching_graph(rng):
    """Return the nodes and weights of a random graph. The output depends on every node, so that no node is dead."""
    nodes, weights, channel_counts = [], {}, {"x": 2}
    for index in range(12):
        left_input, name = rng.choice(list(channel_counts)), f"t{index}"
        input_channels = channel_counts[left_input]
        right_input = rng.choice([tensor for tensor, count in channel_counts.items() if count == input_channels])
        operator = rng.choice(["Conv", "Conv", "Add", "Concat", "Relu"]) if index else "Conv"
        channel_counts[name] = {"Conv": rng.randint(1, 4), "Concat": 2 * input_channels}.get(operator, input_channels)
        if operator == "Conv":
            weights[f"w{index}"] = make_weight(channel_counts[name], input_channels, 1, 1)
        inputs = {"Conv": [left_input, f"w{index}"], "Relu": [left_input]}.get(operator, [left_input, right_input])
        nodes.append(make_node(operator, inputs, [name], name, **({"axis": 1} if operator == "Concat" else {})))
    unconsumed_names = [name for name in channel_counts if not any(name in node.input for node in nodes)]
    return [*nodes, make_node("Concat", unconsumed_names, ["y"], "y", axis=1)], weights


def run_nodes(nodes, feeds):
    values = dict(feeds)
    for node in nodes:
        (values[node.output[0]],) = ReferenceEvaluator(node).run(None, {name: values[name] for name in node.input})
    return values


@pytest.mark.parametrize("seed", range(8))
def test_cut_size_is_minimum_needed_to_run_remaining_nodes(write_onnx, seed):
    nodes, weights = sample_branching_graph(random.Random(seed))
    profile = uavsim.profile(write_onnx(nodes, {"x": [1, 2, 3, 3]}, weights))
    feeds = weights | {"x": np.random.default_rng(seed).random((1, 2, 3, 3), np.float32)}
    expected_output = run_nodes(nodes, feeds)["y"]

    def measure_cut_bits(cut):
        consumed_names = {name for node in nodes[cut:] for name in node.input} - weights.keys()
        live_tensors = {name: array for name, array in run_nodes(nodes[:cut], feeds).items() if name in consumed_names}
        assert np.array_equal(run_nodes(nodes[cut:], weights | live_tensors)["y"], expected_output)
        return 8 * sum(array.nbytes for array in live_tensors.values())

    conv_indices = [index for index, node in enumerate(nodes) if node.op_type == "Conv"]
    min_cut_bits = [min(map(measure_cut_bits, range(start + 1, stop + 1))) for start, stop in pairwise(conv_indices)]
    assert profile.cut_bits == [8 * feeds["x"].nbytes, *min_cut_bits, 8 * expected_output.nbytes]
    assert [layer.name for layer in profile.layers] == [nodes[index].name for index in conv_indices]


@pytest.mark.parametrize(
    ("operator", "input_shape", "weight_shapes", "attributes", "expected_macs"),
    [
        ("Conv", [1, 4, 9, 9], [(6, 2, 3, 3)], {"group": 2, "strides": [2, 2]}, 6 * 4 * 4 * 2 * 9),
        ("ConvTranspose", [1, 4, 5, 5], [(4, 6, 2, 2)], {"strides": [2, 2]}, 4 * 25 * 6 * 4),
        ("Gemm", [7, 2], [(5, 7)], {"transA": 1, "transB": 1}, 2 * 7 * 5),
        ("MatMul", [2, 3, 4, 5], [(5, 6)], {}, 2 * 3 * 4 * 5 * 6),
        ("Einsum", [2, 3, 5], [(5, 6)], {"equation": "...ij,jk->...ik"}, 2 * 3 * 5 * 6),
        ("LSTM", [9, 1, 3], [(1, 20, 3), (1, 20, 5)], {"hidden_size": 5}, 9 * 4 * 5 * (3 + 5)),
        ("Attention", [1, 2, 7, 4], [(1, 2, 9, 4), (1, 2, 9, 3)], {}, 2 * 7 * 9 * (4 + 3)),
    ],
)
def test_macs_match_hand_calculation(write_onnx, operator, input_shape, weight_shapes, attributes, expected_macs):
    weights = {f"w{index}": make_weight(*shape) for index, shape in enumerate(weight_shapes)}
    node = make_node(operator, ["x", *weights], ["y"], **attributes)
    profile = uavsim.profile(write_onnx([node], {"x": input_shape}, weights, opset=23))
    assert (profile.macs, profile.parameters) == (expected_macs, sum(array.size for array in weights.values()))


def test_shared_weight_counts_once_as_parameters_and_per_layer_as_memory(write_onnx):
    nodes = [
        make_node("MatMul", ["x", "w"], ["a"], "f"),
        make_node("Transpose", ["w"], ["t"]),
        make_node("MatMul", ["a", "t"], ["y"], "f"),
    ]
    path = write_onnx(nodes, {"x": [1, 4]}, {"w": make_weight(4, 6), "unused": make_weight(99)})
    profile = uavsim.profile(path)
    layer_costs = [(layer.name, layer.parameters, layer.memory_bytes) for layer in profile.layers]
    assert layer_costs == [("f", 24, 96), ("f#2", 0, 96)]
    assert profile.cut_bits == [4 * 32, 6 * 32, 4 * 32]
    assert uavsim.profile(path, max_layers=1).memory_bytes == 96


QUANTISED_DENSE_NODES = {
    "dynamic": [
        make_node("DynamicQuantizeLinear", ["x"], ["q", "x_scale", "x_zero"]),
        make_node("Mul", ["x_scale", "scale"], ["s"]),
        make_node("MatMulInteger", ["q", "w", "x_zero", "zero"], ["i"]),
        make_node("Cast", ["i"], ["f"], to=TensorProto.FLOAT),
        make_node("Mul", ["f", "s"], ["a"]),
    ],
    "dequantise": [
        make_node("Cast", ["scale"], ["s"], to=TensorProto.FLOAT),
        make_node("DequantizeLinear", ["w", "s", "zero"], ["f"]),
        make_node("MatMul", ["x", "f"], ["a"]),
    ],
    "cast and scale": [
        make_node("Cast", ["w"], ["f"], to=TensorProto.FLOAT),
        make_node("Cast", ["zero"], ["z"], to=TensorProto.FLOAT),
        make_node("Sub", ["f", "z"], ["d"]),
        make_node("Mul", ["d", "scale"], ["v"]),
        make_node("MatMul", ["x", "v"], ["a"]),
    ],
}


@pytest.mark.parametrize("style", QUANTISED_DENSE_NODES)
def test_per_channel_quantisation_scales_take_memory_but_are_not_parameters(write_onnx, style):
    weights = {"w": make_weight(4, 6, dtype=np.int8), "zero": make_weight(6, dtype=np.int8)}
    weights |= {"scale": make_weight(6), "bias": make_weight(6)}
    nodes = [*QUANTISED_DENSE_NODES[style], make_node("Add", ["a", "bias"], ["y"])]
    profile = uavsim.profile(write_onnx(nodes, {"x": [1, 4]}, weights))
    assert (profile.macs, profile.parameters, profile.memory_bytes) == (24, 24 + 6, 24 + 6 + 4 * (6 + 6))


def test_constant_nodes_are_parameters_in_file_without_initializers(write_onnx):
    nodes = [
        make_node("Constant", [], ["w"], value=onnx.numpy_helper.from_array(make_weight(4, 6))),
        make_node("Constant", [], ["b"], value=onnx.numpy_helper.from_array(0 * make_weight(6))),
        make_node("MatMul", ["x", "w"], ["a"]),
        make_node("Add", ["a", "b"], ["y"]),
    ]
    profile = uavsim.profile(write_onnx(nodes, {"x": [1, 4]}))
    assert (profile.parameters, profile.memory_bytes) == (30, 120)


def test_buffers_and_folded_constants_in_torch_metadata_are_not_parameters(write_onnx):
    nodes = [
        make_node("Sub", ["x", "mean"], ["a"]),
        make_node("MatMul", ["a", "val_1"], ["b"]),
        make_node("Add", ["b", "val_2"], ["y"]),
    ]
    weights = {"mean": make_weight(4), "val_1": make_weight(4, 6), "val_2": make_weight(6)}
    model = onnx.load(path := write_onnx(nodes, {"x": [1, 4]}, weights, value_info={"val_1": [4, 6], "val_2": [6]}))
    signature = "p_fc_weight: PARAMETER target='fc.weight'\nb_mean: BUFFER target='mean' persistent=True"
    model.graph.metadata_props.add(key="pkg.torch.export.ExportedProgram.graph_signature", value=signature)
    for value, sources in zip(model.graph.value_info, ("['fc.weight']", "['arange', 'val_0']"), strict=True):
        value.metadata_props.add(key="pkg.onnxscript.optimizer.folded_from", value=sources)
    onnx.save(model, path)
    profile = uavsim.profile(path)
    assert (profile.parameters, profile.memory_bytes) == (24, 4 * (4 + 24 + 6))


def test_bit_widths_override_file_types_except_for_indices(write_onnx):
    nodes = [
        make_node("MatMul", ["x", "w"], ["a"]),
        make_node("ArgMax", ["a"], ["i"], axis=1),
        make_node("MatMul", ["a", "v"], ["y"]),
    ]
    weights = {"w": make_weight(4, 6, dtype=np.float16), "v": make_weight(6, 2, dtype=np.float16)}
    path = write_onnx(nodes, {"x": [1, 4]}, weights, data_type=TensorProto.FLOAT16, outputs=("y", "i"))
    default_profile = uavsim.profile(path)
    quantised_profile = uavsim.profile(path, weight_width="4 bit", activation_width="1 B", input_width="2 bit")
    assert (default_profile.memory_bytes, default_profile.cut_bits) == (72, [64, 96, 32 + 64])
    assert (quantised_profile.memory_bytes, quantised_profile.cut_bits) == (18, [8, 48, 16 + 64])


def test_dynamic_dimensions_require_input_shape():
    result = invoke_cli("profile", SMOKE_NET_PATH)
    assert result.exit_code == 2
    assert "[batch, 3, height, width]" in result.output and "--input-shape 1,3,224,224" in result.output
    profile_json = invoke_cli("profile", SMOKE_NET_PATH, "--input-shape", "1x3x64x64", "--json").output
    assert profile_json == invoke_cli("profile", SMOKE_NET_PATH, "--pixels", 64, "--json").output
    assert json.loads(profile_json)["input_bits"] == 3 * 64 * 64 * 8
    with pytest.raises(InputError, match=r"which \[1, 1, 64, 64\] does not match"):
        uavsim.profile(SMOKE_NET_PATH, input_shape=[1, 1, 64, 64])


def test_dynamic_batch_size_defaults_to_one(write_onnx):
    path = write_onnx([make_node("MatMul", ["x", "w"], ["y"])], {"x": ["N", 4]}, {"w": make_weight(4, 6)})
    assert uavsim.profile(path).macs == 24


def test_other_inputs_inherit_named_dimensions_or_require_shapes(write_onnx):
    nodes = [make_node("Add", ["x", "mask"], ["a"]), make_node("MatMul", ["a", "z"], ["y"])]
    path = write_onnx(nodes, {"x": ["time", 4], "mask": ["time", 1], "z": [4, "width"]})
    with pytest.raises(InputError, match=r'shapes = \{ "z" = \[4, 128\]'):
        uavsim.profile(path, input_shape=[5, 4])
    profile = uavsim.profile(path, input_shape=[5, 4], shapes={"z": [4, 3]})
    assert (profile.macs, profile.input_bits) == (60, 32 * (20 + 5 + 12))


def test_unknown_operators_are_listed_and_accept_cost_overrides(write_onnx):
    nodes = [
        make_node("Relu", ["x"], ["a"], domain="custom"),
        make_node("Warp", ["a"], ["b"], domain="custom"),
        make_node("Det", ["b"], ["y"]),
    ]
    path = write_onnx(nodes, {"x": [3, 3]}, value_info={"a": [3, 3]})
    with pytest.raises(InputError, match=r"Relu \(used 1×\), Warp \(used 1×\), Det \(used 1×\).*operator_costs.Relu"):
        uavsim.profile(path)
    cost_overrides = {"Relu": 0, "Warp": "2 kMAC", "Det": 9}
    with pytest.raises(InputError, match='the shape of "b", an output of Warp'):
        uavsim.profile(path, operator_costs=cost_overrides)
    profile = uavsim.profile(path, operator_costs=cost_overrides, shapes={"b": [5, 2, 2]})
    assert ([layer.macs for layer in profile.layers], profile.cut_bits) == ([2000, 9], [9 * 32, 20 * 32, 5 * 32])
    with pytest.raises(InputError, match=r'operator_costs.Dett: .*Did you mean "Det"'):
        uavsim.profile(path, operator_costs=cost_overrides | {"Dett": 1}, shapes={"b": [5, 2, 2]})
    with pytest.raises(InputError, match='"y" has a shape that is inferred'):
        uavsim.profile(path, operator_costs=cost_overrides, shapes={"b": [5, 2, 2], "y": [1]})


def test_constant_if_is_inlined_and_dynamic_if_keeps_captured_tensors_live(write_onnx):
    def make_branch(operator, inputs, name):
        output = helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 4])
        return helper.make_graph([make_node(operator, inputs, [name])], name, [], [output])

    def write_if_model(condition_operator):
        then_branch, else_branch = make_branch("MatMul", ["x", "w"], "p"), make_branch("Relu", ["a"], "q")
        nodes = [
            make_node("MatMul", ["x", "w"], ["a"]),
            make_node(condition_operator, ["a"], ["n"]),
            make_node("Cast", ["n"], ["c"], to=TensorProto.BOOL),
            make_node("If", ["c"], ["y"], then_branch=then_branch, else_branch=else_branch),
        ]
        return write_onnx(nodes, {"x": [1, 4]}, {"w": make_weight(4, 4)})

    assert uavsim.profile(write_if_model("Size")).macs == 32
    path = write_if_model("ReduceMax")
    with pytest.raises(InputError, match="unknown cost: If"):
        uavsim.profile(path)
    assert uavsim.profile(path, operator_costs={"If": 16}).cut_bits == [128, 256, 128]


def test_local_function_is_inlined(write_onnx):
    body = [make_node("MatMul", ["a", "b"], ["c"])]
    function = helper.make_function("custom", "Dense", ["a", "b"], ["c"], body, [helper.make_opsetid("", 17)])
    nodes = [make_node("Dense", ["x", "w"], ["y"], domain="custom")]
    assert uavsim.profile(write_onnx(nodes, {"x": [1, 4]}, {"w": make_weight(4, 6)}, functions=[function])).macs == 24


def test_symlink_to_file_without_suffix_is_read(tmp_path):
    (tmp_path / "blob").write_bytes(SMOKE_NET_PATH.read_bytes())
    (tmp_path / "Model.ONNX").symlink_to(tmp_path / "blob")
    assert uavsim.profile(tmp_path / "Model.ONNX", 64).layers == uavsim.profile(SMOKE_NET_PATH, 64).layers


def test_corrupt_file_loads_or_raises_input_error(tmp_path):
    rng, original_bytes, error_count = random.Random(0), SMOKE_NET_PATH.read_bytes(), 0
    for index in range(150):
        corrupt_bytes = bytearray(original_bytes[: rng.randrange(len(original_bytes)) if index < 10 else None])
        corrupt_bytes[rng.randrange(len(corrupt_bytes))] = rng.randrange(256)
        (path := tmp_path / f"{index}.onnx").write_bytes(corrupt_bytes)
        try:
            assert uavsim.profile(path, 64).layers
        except InputError:
            error_count += 1
    assert 10 <= error_count < 150
