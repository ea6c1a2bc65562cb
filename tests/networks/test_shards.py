"""Dense layers and attention heads really run as shards, with the MACs, weights and bits that the geometry counts."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

import uavsim

WIDTH, HEAD_COUNT, HIDDEN_WIDTH, TOKEN_COUNT = 24, 4, 40, 7
HEAD_WIDTH = WIDTH // HEAD_COUNT


def run_dense_shard(module, units, x):
    """Return the weights that the shard holds, and its output. The other shard functions do likewise."""
    weights = [module.weight[units], module.bias[units]]
    return weights, functional.linear(x, *weights)


def run_heads_shard(block, heads, x):
    """Return the concatenated outputs of `heads`, before the output projection."""
    attention, norm_weights = block.self_attn, list(block.norm1.parameters())
    weight = attention.in_proj_weight.view(3, HEAD_COUNT, HEAD_WIDTH, WIDTH)[:, heads].reshape(-1, WIDTH)
    bias = attention.in_proj_bias.view(3, HEAD_COUNT, HEAD_WIDTH)[:, heads].ravel()
    projections = functional.linear(block.norm1(x), weight, bias).view(TOKEN_COUNT, 3, -1, HEAD_WIDTH)
    query, key, value = projections.permute(1, 2, 0, 3)
    outputs = (query @ key.mT / HEAD_WIDTH**0.5).softmax(-1) @ value
    return [weight, bias, *norm_weights], outputs.transpose(0, 1).reshape(1, TOKEN_COUNT, -1)


def finish_partial_sum(module, columns, weights, hidden, residual):
    """Multiply by `columns` of the weight of `module`. The first shard also adds the bias and the `residual`."""
    partial_sum = functional.linear(hidden, weight := module.weight[:, columns])
    return [*weights, weight, module.bias], partial_sum + (0 if columns.start else module.bias + residual)


def run_attention_shard(block, heads, x):
    columns = slice(heads.start * HEAD_WIDTH, heads.stop * HEAD_WIDTH)
    return finish_partial_sum(block.self_attn.out_proj, columns, *run_heads_shard(block, heads, x), x)


def run_perceptron_shard(block, units, x):
    weights, hidden = run_dense_shard(block.linear1, units, block.norm2(x))
    return finish_partial_sum(block.linear2, units, [*weights, *block.norm2.parameters()], hidden.relu(), x)


def run_shards(geometry, layer, bounds, run_shard, module, x):
    """Run a shard between each two `bounds`, check its costs, and return the outputs."""
    assert geometry.unit_counts[layer] == bounds[-1]
    outputs = []
    for units in map(range, bounds[:-1], bounds[1:], strict=True):
        with FlopCounterMode(display=False) as counter:
            weights, output = run_shard(module, slice(units.start, units.stop), x)
        part = geometry.compute_shard(layer, units)
        assert part.macs == counter.get_total_flops() // 2
        assert part.weight_bytes == sum(weight.nbytes for weight in weights)
        assert geometry.count_transfer_bits(layer, None, part) == 8 * x.nbytes
        assert geometry.count_transfer_bits(layer + 1, part, None) == 8 * output.nbytes
        outputs.append(output)
    return outputs


@pytest.fixture(params=["torch", "onnx"])
def profile_module(request, export_onnx):
    def build_profile(module, x, **keys):
        return uavsim.profile(
            (module, x) if request.param == "torch" else export_onnx(nn.Sequential(module), x), **keys
        )

    return build_profile


@pytest.fixture
def block():
    torch.manual_seed(0)
    block = nn.TransformerEncoderLayer(WIDTH, HEAD_COUNT, HIDDEN_WIDTH, batch_first=True, norm_first=True).eval()
    for parameter in block.parameters():
        parameter.data.normal_(std=0.3)
    return block


def test_dense_shards_concatenate_to_output_of_whole_network(profile_module):
    network, x = nn.Sequential(nn.Linear(9, 11), nn.ReLU(), nn.Linear(11, 5), nn.Softmax(1)), torch.rand(1, 9)
    geometry = profile_module(network, x).geometry
    hidden = torch.cat(run_shards(geometry, 0, [0, 1, 5, 11], run_dense_shard, network[0], x), 1).relu()
    logits = torch.cat(run_shards(geometry, 1, [0, 3, 5], run_dense_shard, network[2], hidden), 1)
    torch.testing.assert_close(logits.softmax(1), network(x))


def test_partial_sums_of_transformer_add_up_to_its_output(profile_module, block):
    x = torch.randn(1, TOKEN_COUNT, WIDTH)
    geometry = profile_module(block, x, max_layers=2).geometry
    hidden = sum(run_shards(geometry, 0, [0, 1, HEAD_COUNT], run_attention_shard, block, x))
    output = sum(run_shards(geometry, 1, [0, 7, 20, HIDDEN_WIDTH], run_perceptron_shard, block, hidden))
    torch.testing.assert_close(output, block(x))


class Heads(nn.Module):
    def __init__(self, block):
        super().__init__()
        self.norm, self.projection = block.norm1, nn.Linear(WIDTH, 3 * WIDTH)
        self.projection.weight, self.projection.bias = block.self_attn.in_proj_weight, block.self_attn.in_proj_bias

    def forward(self, x):
        chunks = self.projection(self.norm(x)).chunk(3, -1)
        operands = (chunk.view(1, TOKEN_COUNT, HEAD_COUNT, HEAD_WIDTH).transpose(1, 2) for chunk in chunks)
        return functional.scaled_dot_product_attention(*operands).transpose(1, 2).flatten(2)


def test_heads_concatenate_to_output_of_attention(profile_module, block):
    network, x = Heads(block), torch.randn(1, TOKEN_COUNT, WIDTH)
    geometry = profile_module(network, x, max_layers=1).geometry
    outputs = run_shards(geometry, 0, [0, 3, HEAD_COUNT], run_heads_shard, block, x)
    torch.testing.assert_close(torch.cat(outputs, -1), network(x))


def test_head_without_projection_receives_only_its_own_operands(block):
    geometry = uavsim.profile((Heads(block), torch.randn(1, TOKEN_COUNT, WIDTH))).geometry
    head_bits = 32 * TOKEN_COUNT * HEAD_WIDTH
    assert geometry.compute_shard(1, range(1)).cut_bits == (3 * head_bits, head_bits)


def test_layer_that_would_repeat_a_product_has_no_shards(profile_module, block):
    geometry = profile_module(block, torch.randn(1, TOKEN_COUNT, WIDTH), max_layers=1).geometry
    assert geometry.unit_counts == [0] and geometry.get_shard_obstacle(0)
    with pytest.raises(ValueError, match="no shard"):
        geometry.compute_shard(0, range(1))
