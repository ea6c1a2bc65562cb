"""The network, its costs, its pruning and its model file, compared with closed forms and torch's FLOP counter."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from uavsim.errors import InputError
from uavsim.io.weights import read_weights, write_weights
from uavsim.learning.loop import use_evaluation_mode, use_torch_seed
from uavsim.learning.sensing.backbone import DeepSense, DeepSenseArchitecture
from uavsim.learning.sensing.compressor import Compressor
from uavsim.learning.sensing.costs import build_deepsense_profile, count_parameters
from uavsim.learning.sensing.model import SensingModel
from uavsim.learning.sensing.pruning import Pruner, get_group_widths, select_top_units
from uavsim.learning.sensing.windows import SensingPreprocessing

INTERVAL_COUNT = 5


def make_random_network(seed):
    """Return a network with a random architecture and non-trivial batch norm statistics, and inputs for it."""
    rng = np.random.default_rng(seed)

    def sample_sizes(count, min_size=2):
        return tuple(rng.integers(min_size, 7, count).tolist())

    axis_counts = sample_sizes(rng.integers(1, 4), min_size=1)
    branch_depth, merge_depth, stacked_widths = rng.integers(3), rng.integers(1, 3), sample_sizes(1)
    architecture = DeepSenseArchitecture(
        axis_counts=axis_counts,
        point_count=8,
        sensor_filters=tuple(sample_sizes(branch_depth) + stacked_widths for _ in axis_counts),
        merge_filters=sample_sizes(merge_depth),
        merge_kernels=sample_sizes(merge_depth, min_size=1),
        keep_sensor_axis=bool(seed % 2),
        gru_units=sample_sizes(rng.integers(1, 3)),
        dense_units=sample_sizes(rng.integers(3)),
        output_count=3,
        per_interval=bool(seed // 2 % 2),
    )
    with use_torch_seed(seed):
        network = DeepSense(architecture)
        inputs = torch.randn(4, INTERVAL_COUNT, 8, 2 * sum(axis_counts)), torch.ones(4, INTERVAL_COUNT)
        for parameter in network.parameters():
            nn.init.normal_(parameter, 0.1, 0.5)
        network(*inputs)
    return network.eval(), inputs


def test_published_architecture_has_expected_parameter_count():
    sensor_filters, merge_filters = ((64,) * 3,) * 2, (64,) * 3
    architecture = DeepSenseArchitecture(
        (3, 3), 10, sensor_filters, merge_filters, (8, 6, 4), True, (120, 120), (), 6, False
    )
    convolution_parameter_count = 2 * 3 * 64 * (6 + 64 + 64) + 2 * (8 + 6 + 4) * 64 * 64 + 9 * 2 * 64
    gru_parameter_count = 3 * 120 * (512 + 120 + 2) + 3 * 120 * (120 + 120 + 2)
    expected_count = convolution_parameter_count + gru_parameter_count + 121 * 6
    assert architecture.feature_widths["merge3"] == 512
    assert count_parameters(DeepSense(architecture)) == expected_count == pytest.approx(516_000, rel=0.005)


@pytest.mark.parametrize("seed", range(8))
def test_profile_matches_torch_flop_counter_and_tensor_sizes(seed):
    network, (spectra, interval_mask) = make_random_network(seed)
    profile = build_deepsense_profile(network, INTERVAL_COUNT)
    with FlopCounterMode(display=False) as counter:
        network(spectra[:1], interval_mask[:1])
    assert 2 * profile.macs == counter.get_total_flops()
    assert profile.memory_bytes == 4 * sum(parameter.numel() for parameter in network.parameters())
    tensors = [*network.iterate_block_features(spectra[:1]), network(spectra[:1], interval_mask[:1])]
    assert profile.cut_bits == [16 * spectra[0].numel(), *(32 * tensor.numel() for tensor in tensors)]


@pytest.mark.parametrize("seed", range(12))
def test_pruned_network_matches_gated_network(seed):
    network, inputs = make_random_network(seed)
    pruner = Pruner(network)
    with use_torch_seed(seed), use_evaluation_mode(network):
        factors = {group: 0.2 + torch.rand(width) for group, width in pruner.group_widths.items()}
        widths = {group: width - 1 for group, width in pruner.group_widths.items()}
        gates = {group: mask * factors[group] for group, mask in select_top_units(factors, widths).items()}
        pruned_network = pruner.build_pruned_network(gates).eval()
        torch.testing.assert_close(pruned_network(*inputs), network(*inputs, gates), atol=1e-4, rtol=1e-4)
        window_gates = {group: gate.expand(4, -1) for group, gate in gates.items()}
        torch.testing.assert_close(network(*inputs, window_gates), network(*inputs, gates))
    assert get_group_widths(pruned_network.architecture) == widths
    assert count_parameters(pruned_network) == pruner.count_parameters(widths) < count_parameters(network)


def test_masks_apply_per_window():
    network, (spectra, interval_mask) = make_random_network(1)
    with use_torch_seed(0), use_evaluation_mode(network):
        masks = {group: torch.rand(4, width) for group, width in get_group_widths(network.architecture).items()}
        expected = network(spectra[2:3], interval_mask[2:3], {group: mask[2] for group, mask in masks.items()})
        torch.testing.assert_close(network(spectra, interval_mask, masks)[2:3], expected)


def test_padding_does_not_change_outputs():
    network, (spectra, interval_mask) = make_random_network(0)
    interval_mask[:, 3:] = 0
    torch.testing.assert_close(network(spectra, interval_mask), network(spectra[:, :3], interval_mask[:, :3]))


def test_evaluation_mode_applies_dropout_only_with_mc_dropout_enabled():
    reference_network, inputs = make_random_network(0)
    network = DeepSense(reference_network.architecture, 0.3, 0.3)
    network.load_state_dict(reference_network.state_dict())
    with use_torch_seed(0), use_evaluation_mode(network):
        with network.enable_mc_dropout():
            assert not torch.equal(network(*inputs), network(*inputs))
        assert torch.equal(network(*inputs), reference_network(*inputs))


def test_unit_magnitudes_include_batch_norm_scale():
    network, _ = make_random_network(4)
    with torch.no_grad():
        network.merge_layers[0].convolution.weight[1] *= 100
        network.merge_layers[0].norm.weight[1] = 0
    assert Pruner(network).compute_unit_magnitudes()["merge1"].argmin() == 1


def test_uniform_widths_approach_parameter_budget():
    network, _ = make_random_network(4)
    pruner, budget = Pruner(network), count_parameters(network) // 2
    assert pruner.compute_uniform_widths(count_parameters(network)) == pruner.group_widths
    resized_network = pruner.build_untrained_network(pruner.compute_uniform_widths(budget))
    assert 0.7 * budget < count_parameters(resized_network) <= budget


def test_compressor_keeps_units_that_reduce_loss():
    with use_torch_seed(0):
        matrices = {"first": torch.randn(7, 4), "second": torch.randn(5, 2)}
        compressor = Compressor(matrices, 0.5)
        optimiser = torch.optim.RMSprop(compressor.parameters(), 0.003)
        for _ in range(40):
            probabilities = compressor(matrices)
            masks = {group: torch.bernoulli(values.detach().expand(64, -1)) for group, values in probabilities.items()}
            losses = masks["first"] @ torch.tensor([-1.0, 1, -1, 1]) + masks["second"] @ torch.tensor([1.0, -1])
            optimiser.zero_grad()
            compressor.compute_reinforce_loss(probabilities, masks, losses).backward()
            optimiser.step()
    assert torch.cat(list(probabilities.values())).tolist() == pytest.approx([1, 0, 1, 0, 0, 1], abs=0.15)


def write_random_model(path):
    network, inputs = make_random_network(3)
    model = SensingModel(network, SensingPreprocessing({"gyro": ("x", "y")}, 0.25, 8, INTERVAL_COUNT, ("a", "b", "c")))
    model.write_files(path, "deepsense")
    return model, inputs


def test_model_file_round_trips(tmp_path):
    expected, inputs = write_random_model(tmp_path / "model.safetensors")
    actual = SensingModel.read(tmp_path / "model.safetensors")
    assert actual.preprocessing == expected.preprocessing
    assert torch.equal(actual.network(*inputs), expected.network(*inputs))


def test_model_header_has_keys_of_format_version_1(tmp_path):
    write_random_model(tmp_path / "model.safetensors")
    header, _ = read_weights(tmp_path / "model.safetensors", "deepsense")
    assert " ".join(header["framing"]) == "sensors interval_s points intervals classes targets mean spread"
    assert " ".join(header["shape"]) == (
        "axes points sensor_filters merge_filters merge_kernels keep_sensor_axis gru_units dense_units outputs "
        "per_interval"
    )


def test_model_header_that_contradicts_weights_is_rejected(tmp_path):
    path = tmp_path / "model.safetensors"
    write_random_model(path)
    header, arrays = read_weights(path, "deepsense")
    header["shape"]["gru_units"][0] = 10**6
    write_weights(path, "deepsense", header, arrays)
    with pytest.raises(InputError, match="is corrupt"):
        SensingModel.read(path)


def test_predicted_mean_and_deviation_are_in_target_units(tmp_path):
    network = DeepSense(DeepSenseArchitecture((2,), 4, ((2,),), (2,), (3,), False, (2,), (), 2, True))
    bias = torch.tensor([1.5, np.log(np.expm1(4.0))])
    network.output.load_state_dict({"weight": torch.zeros(2, 2), "bias": bias})
    mean, std = (0.0, 0.0, 10.0), (1.0, 1.0, 3.0)
    preprocessing = SensingPreprocessing({"acc": ("x", "y")}, 1.0, 4, 2, (), ("speed",), mean, std)
    (tmp_path / "new.csv").write_text("x,y\n" + "1,2\n" * 13)
    predictions = SensingModel(network, preprocessing).predict(tmp_path / "new.csv", rate_hz=4)
    expected = np.array([[time_s, 10 + 1.5 * 3, 2 * 3] for time_s in range(3)])
    assert predictions[["time_s", "estimated_speed", "deviation_speed"]].to_numpy() == pytest.approx(expected)
