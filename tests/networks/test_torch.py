"""Torch module tracing, checked against ONNX exports and hand calculations."""

import warnings
from dataclasses import dataclass

import pytest
import torch
from support import INPUTS_DIRECTORY, invoke_cli
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import uavsim
from uavsim import InputError


def get_costs(profile):
    layer_costs = [(layer.parameters, layer.memory_bytes, layer.macs, layer.output_bits) for layer in profile.layers]
    return profile.input_bits, layer_costs


class FunctionModule(nn.Module):
    """A module whose forward pass is `function(*inputs, *layers)`."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *inputs):
        return self.function(*inputs, *self.layers)


def build_branching_module():
    def forward(x, stem, grouped_conv, pointwise_conv, upsample, head):
        x = stem(x)
        concat_output = torch.cat([x, grouped_conv(x)], 1)
        y = pointwise_conv(concat_output)
        y += x
        return head(upsample(y).mean((2, 3))), concat_output.amax(1)

    stem = nn.Sequential(nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2))
    convolutions = nn.Conv2d(8, 4, 3, padding=1, groups=2), nn.Conv2d(12, 8, 1), nn.ConvTranspose2d(8, 6, 2, 2)
    return FunctionModule(forward, stem, *convolutions, nn.Linear(6, 5))


def test_layer_costs_match_onnx_export(export_onnx):
    module = build_branching_module()
    profile = uavsim.profile(module, input_shape=(1, 3, 18, 18))
    assert module.training and module.layers[0][1].num_batches_tracked == 0
    assert get_costs(profile) == get_costs(uavsim.profile(export_onnx(module, torch.rand(1, 3, 18, 18))))
    assert profile.parameters == sum(weight.numel() for weight in module.parameters())
    assert [bits / 32 / 64 for bits in profile.cut_bits[1:4]] == [8, 8 + 4, 8 + 12]  # channels of 8 × 8 elements
    assert [layer.name for layer in profile.layers] == ["layers.0.0", "layers.1", "layers.2", "layers.3", "layers.4"]


def test_export_without_parameters_has_same_costs(export_onnx):
    path = export_onnx(build_branching_module(), torch.rand(1, 3, 18, 18), export_params=False)
    assert get_costs(uavsim.profile(path)) == get_costs(uavsim.profile(build_branching_module(), 18))


def test_smoke_net_module_matches_its_onnx_file():
    torch_profile = uavsim.profile(f"{INPUTS_DIRECTORY}/smoke_net.py:SmokeNet", 96)
    assert get_costs(torch_profile) == get_costs(uavsim.profile(INPUTS_DIRECTORY / "smoke_net.onnx", 96))


def test_transformer_costs_match_hand_calculation(export_onnx):
    module = nn.Sequential(nn.Embedding(50, 16), nn.TransformerEncoderLayer(16, 2, 40, batch_first=True))
    path = export_onnx(module, tokens := torch.zeros(1, 9, dtype=torch.int64))
    for profile in uavsim.profile((module, tokens)), uavsim.profile(path):
        assert profile.macs == 9 * (4 * 16 * 16 + 2 * 16 * 40) + 2 * 9 * 9 * 16
        assert profile.parameters == sum(weight.numel() for weight in module.parameters())
        assert (profile.input_bits, profile.layers[0].memory_bytes, profile.layers[0].macs) == (9 * 64, 4 * 50 * 16, 0)


def test_shapes_computed_from_other_shapes_are_inferred(export_onnx):
    def forward(x, position_embedding):
        length = x.shape[1]
        heads = (x + position_embedding(torch.arange(length))).view(1, length, 2, -1).transpose(1, 2)
        scores = (heads @ heads.transpose(2, 3)).masked_fill(torch.ones(length, length).tril() == 0, -9)
        return scores[:, :, : length // 2].softmax(-1) @ heads

    module = FunctionModule(forward, nn.Embedding(50, 6))
    path = export_onnx(module, torch.rand(1, 4, 6), dynamic_axes={"x": {1: "length"}})
    profile = uavsim.profile(path, input_shape=(1, 10, 6))
    assert (profile.macs, profile.parameters, profile.cut_bits[-1]) == (10 * 10 * 6 + 5 * 10 * 6, 300, 5 * 6 * 32)
    assert get_costs(profile) == get_costs(uavsim.profile(module, input_shape=(1, 10, 6)))


@pytest.mark.parametrize(("module_class", "gate_count"), [(nn.LSTM, 4), (nn.GRU, 3)])
def test_recurrent_layer_is_not_cut(module_class, gate_count):
    module = module_class(3, 5, bidirectional=True)
    profile = uavsim.profile(module, input_shape=(9, 1, 3))
    assert (len(profile.layers), profile.macs) == (1, 2 * 9 * gate_count * 5 * (3 + 5))
    assert profile.memory_bytes == 4 * sum(weight.numel() for weight in module.parameters())


@pytest.mark.parametrize("write_tensor", [torch.Tensor.copy_, lambda target, source: torch.neg(source, out=target)])
def test_write_through_view_keeps_base_tensor_live(write_tensor):
    def forward(x, first_linear, second_linear, third_linear):
        buffer = torch.zeros(1, 10)
        view = buffer[:, :7]
        write_tensor(buffer[:, :4], first_linear(x))
        return third_linear(second_linear(x)) + view

    module = FunctionModule(forward, nn.Linear(2, 4), nn.Linear(2, 3), nn.Linear(3, 7))
    assert [bits // 32 for bits in uavsim.profile(module, input_shape=(1, 2)).cut_bits] == [2, 2 + 4, 10 + 3, 7]


def test_tensors_in_nested_containers_are_inputs_and_outputs():
    @dataclass
    class Output:
        tensors: dict

    def forward(batch, linear):
        return Output({"scores": [linear(batch["image"])], "mask": (batch["masks"][0] * 2,), "label": "text"})

    example_input = ({"image": torch.rand(1, 2), "masks": [torch.rand(5)]},)
    assert uavsim.profile((FunctionModule(forward, nn.Linear(2, 3)), example_input)).cut_bits == [
        32 * (2 + 5),
        32 * (3 + 5),
    ]


def test_unknown_operator_requires_cost_override():
    module = FunctionModule(lambda x: torch.fft.rfft(x).abs())
    with pytest.raises(InputError, match="unknown cost: _fft_r2c"):
        uavsim.profile(module, input_shape=[8])
    assert uavsim.profile(module, input_shape=[8], operator_costs={"_fft_r2c": 24}).macs == 24


class WeightModule(nn.Module):
    """A module whose forward pass is `function(x, weight)`."""

    def __init__(self, function, *weight_shape):
        super().__init__()
        self.function, self.weight = function, nn.Parameter(torch.rand(weight_shape))

    def forward(self, x):
        return self.function(x, self.weight)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, weight: (x[:, None, :] * weight).sum(-1),
        lambda x, weight: (x.expand(16, 32) * weight).mean(-1),
        lambda x, weight: (x[:, None, :] - weight).pow(2).sum(-1),
        lambda x, weight: (x[:, None, :] + weight).amax(-1),
        lambda x, weight: x @ ((weight > 0.5).float() * 2 - 1).T,
    ],
    ids=["product", "expanded product", "squared distance", "max-plus", "binarised weights"],
)
def test_dense_layer_of_elementwise_operators_has_one_mac_per_weight(export_onnx, function):
    module = WeightModule(function, 16, 32)
    for profile in uavsim.profile(module, input_shape=(1, 32)), uavsim.profile(export_onnx(module, torch.rand(1, 32))):
        assert [(layer.macs, layer.parameters, layer.memory_bytes) for layer in profile.layers] == [(512, 512, 2048)]


@pytest.mark.parametrize(
    ("function", "expected_macs"),
    [
        (lambda x, weight: (x * weight).sum(-1), 5 * 8),
        (lambda x, weight: (x[:, None] * x[None, :]).sum(-1), 5 * 5 * 8),
        (lambda x, weight: (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True)) * weight).mean(0), 0),
        (lambda x, weight: (x * weight + weight).sum(0), 0),
    ],
    ids=["dot product", "attention scores", "normalisation and pooling", "affine map and pooling"],
)
def test_elementwise_product_has_macs_only_as_part_of_contraction(function, expected_macs):
    assert uavsim.profile(WeightModule(function, 8), input_shape=(5, 8)).macs == expected_macs


@pytest.mark.parametrize(
    "wrap_module",
    [nn.DataParallel, torch.compile, lambda module: torch.export.export(module, (torch.rand(1, 3, 18, 18),)).module()],
    ids=["DataParallel", "compile", "export"],
)
def test_wrapped_module_has_same_costs(wrap_module):
    module = build_branching_module().eval()
    assert get_costs(uavsim.profile(wrap_module(module), 18)) == get_costs(uavsim.profile(module, 18))


def test_inference_mode_does_not_change_costs():
    module = build_branching_module()
    expected_costs = get_costs(expected_profile := uavsim.profile(module, 18))
    with FlopCounterMode(display=False) as flop_counter:
        module(torch.rand(1, 3, 18, 18))
    assert 2 * expected_profile.macs == flop_counter.get_total_flops()
    with torch.inference_mode():
        assert get_costs(uavsim.profile(module, 18)) == expected_costs
        assert get_costs(uavsim.profile(build_branching_module(), 18)) == expected_costs
    module.forward = torch.inference_mode()(module.forward)
    assert get_costs(uavsim.profile(module, 18)) == expected_costs


@pytest.mark.parametrize("layer", [nn.Linear(4, 6), nn.LSTM(4, 6)])
def test_packed_quantised_weights_are_rejected(layer):
    with warnings.catch_warnings(action="ignore"):
        module = torch.ao.quantization.quantize_dynamic(nn.Sequential(layer))
    with pytest.raises(InputError, match=r"packed weights.*weight_width"):
        uavsim.profile(module, input_shape=(3, 1, 4), operator_costs={"linear_dynamic": 72})


def test_weights_packed_into_int32_buffer_take_memory():
    packed = torch.zeros(16, 4, dtype=torch.int32)
    module = FunctionModule(lambda x: x @ ((packed[..., None] >> torch.arange(0, 32, 4)) & 15).flatten(1).float().T)
    profile = uavsim.profile(module, input_shape=(1, 32))
    assert (profile.macs, profile.memory_bytes) == (16 * 32, 16 * 32 // 2)


def test_parameters_hidden_inside_custom_operator_are_rejected():
    module = WeightModule(lambda x, weight: multiply_by_weight(x), 4, 4)

    @torch.library.custom_op("uavsim_tests::multiply_by_weight", mutates_args=())
    def multiply_by_weight(x: torch.Tensor) -> torch.Tensor:
        return x @ module.weight

    with pytest.raises(InputError, match="WeightModule whose parameters are not inputs of any operator"):
        uavsim.profile(module, input_shape=(1, 4), operator_costs={"multiply_by_weight": 16})


@pytest.mark.parametrize("dynamic_axes", [None, {"x": {0: "batch"}}])
def test_constants_of_forward_pass_are_not_parameters(export_onnx, dynamic_axes):
    def forward(x, linear):
        x = linear(torch.cat([x, torch.zeros(x.shape[0], 3, 20)], 1))
        return (x * torch.tensor([1.0, 2.0] * 15) + torch.zeros(8, 30)) @ torch.tensor([[1.0, 2.0]] * 30)

    module = FunctionModule(forward, nn.Linear(20, 30))
    path = export_onnx(module, torch.rand(1, 5, 20), dynamic_axes=dynamic_axes)
    for profile in uavsim.profile(module, input_shape=(1, 5, 20)), uavsim.profile(path):
        assert (profile.parameters, profile.memory_bytes) == (630, 4 * (630 + 30 + 60))


@pytest.mark.parametrize("opset", [11, 17, 20])
@pytest.mark.parametrize("pool_class", [nn.MaxPool2d, nn.AvgPool2d])
def test_ceil_mode_pooling_has_output_size_of_torch(export_onnx, pool_class, opset):
    module, image = pool_class(2, 2, 1, ceil_mode=True), torch.rand(1, 3, 9, 9)
    profile = uavsim.profile(export_onnx(module, image, opset_version=opset))
    assert profile.cut_bits[-1] == 32 * module(image).numel() == 32 * 3 * 5 * 5


def test_conversion_to_numpy_is_rejected():
    with pytest.raises(InputError, match="numpy"):
        uavsim.profile(FunctionModule(lambda x: x + torch.from_numpy(x.numpy() @ x.numpy())), input_shape=[2, 2])


def test_lazy_layer_is_initialised_from_input_shape():
    assert uavsim.profile(nn.LazyLinear(4), input_shape=(1, 6)).parameters == 28


def test_module_on_meta_device_is_traced_without_allocation():
    assert uavsim.profile(nn.Linear(10**6, 10**6, device="meta"), input_shape=(1, 10**6)).macs == 10**12


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["net.py:net"], "requires an input shape"),
        (["net.py:net", "--input-shape", "1,5"], "fails on an input of shape [1, 5]"),
        (["net.py:net", "--input-shape", "99999,99999"], "the limit is"),
        (["net.py:make_int", "--pixels", 8], "of type int"),
        (["net.py:Linear", "--pixels", 8], "without arguments"),
        (["net.py"], "my_file.py:name"),
        (["net.pt"], "is a pickle"),
        (["net.py:net", "--pixels", 8, "--input-shape", "1,4"], "pixels: has no effect"),
    ],
)
def test_invalid_profile_arguments_are_rejected(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.py").write_text("from torch.nn import Linear\nnet = Linear(4, 2)\nmake_int = int")
    result = invoke_cli("profile", *arguments)
    assert result.exit_code == 2 and message in result.output
