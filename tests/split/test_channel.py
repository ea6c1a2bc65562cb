"""The erasure and noise distributions of the channel layer, and the server's dependence on the received codes."""

import math

import pytest
import torch

from uavsim.learning.loop import use_torch_seed
from uavsim.learning.split.networks import (
    NOISELESS_CHANNEL,
    ChannelDistribution,
    ChannelLayer,
    ChannelState,
    SplitNetwork,
    SplitNetworkSpec,
)
from uavsim.learning.split.series import SeriesColumns
from uavsim.learning.split.windows import DeviceSpec, ForecastBatch

CODE_COUNT = 40_000
parametrize_mode = pytest.mark.parametrize("is_training", [True, False], ids=["training", "evaluation"])


@pytest.fixture(autouse=True)
def seed_torch():
    with use_torch_seed(0):
        yield


def transmit_codes(layer, codes, erasure=0.0, snr_db=math.inf, power=1.0):
    return layer(codes, *ChannelState.from_constants([len(codes)], erasure, snr_db), torch.tensor(power))


def make_random_network(*symbol_counts):
    """Return a network whose weights are all random, including the output layers, which start at zero."""
    columns = SeriesColumns(("a", "b"), "a")
    devices = tuple(DeviceSpec(columns, 6, 1, depth, 4, count) for depth, count in enumerate(symbol_counts, 1))
    network = SplitNetwork(SplitNetworkSpec(devices, 2, 4, None, 5.0, ChannelDistribution((0, 0.5), (0, 30))))
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    for edge in network.edge_networks:
        edge.level_weights[0] = 1
    return network


def encode_random_windows(network, scale):
    return network.encode_batch(ForecastBatch([scale * torch.randn(50, 6, 2) for _ in network.edge_networks], None))


@parametrize_mode
@pytest.mark.parametrize("probability", [0, 0.1, 0.5, 1])
def test_erasures_are_binomial_and_other_symbols_are_unchanged(is_training, probability):
    codes = torch.randn(CODE_COUNT, 10)
    received_codes = transmit_codes(ChannelLayer(5, 5.0).train(is_training), codes, erasure=probability)
    is_erased = received_codes == 0
    assert torch.equal(received_codes[~is_erased], codes[~is_erased])
    assert is_erased.float().mean(dim=0).tolist() == pytest.approx([probability] * 10, abs=0.01)
    assert is_erased.sum(dim=1).float().var().item() == pytest.approx(10 * probability * (1 - probability), rel=0.03)


@parametrize_mode
@pytest.mark.parametrize("faded_count", [0, 3, 10])
def test_noise_has_moments_of_gaussian_mixture(is_training, faded_count):
    codes = torch.randn(CODE_COUNT, 10)
    noise = transmit_codes(ChannelLayer(faded_count, 5.0).train(is_training), codes, snr_db=-5, power=4.0) - codes
    variances, weights = 4 * 10 ** torch.tensor([0.5, 1.0]), torch.tensor([10 - faded_count, faded_count]) / 10
    assert noise.mean().item() == pytest.approx(0, abs=0.03)
    assert noise.var(dim=0).tolist() == pytest.approx([(weights @ variances).item()] * 10, rel=0.04)
    assert noise.pow(4).mean().item() == pytest.approx(3 * (weights @ variances**2).item(), rel=0.04)


def test_each_code_has_exactly_faded_count_faded_symbols():
    noise = transmit_codes(ChannelLayer(3, 200.0), torch.zeros(500, 10), snr_db=200)
    assert (noise.abs() > 1e-8).sum(dim=1).tolist() == [3] * 500


@parametrize_mode
def test_channel_state_applies_per_code(is_training):
    erasure, snr_db = torch.tensor([0.0, 1, 0]), torch.tensor([math.inf, 0, 0])
    layer = ChannelLayer(2, 5.0).train(is_training)
    clean_code, erased_code, noisy_code = layer(torch.ones(3, 4), erasure, snr_db, torch.tensor(1.0))
    assert (clean_code.tolist(), erased_code.tolist()) == ([1] * 4, [0] * 4)
    assert (noisy_code != 1).all()


def test_sampled_states_and_silent_device_counts_are_uniform():
    erasure, snr_db = ChannelDistribution((0.1, 0.3), (-10, 20), silence=0.4).sample_state(CODE_COUNT, 3)
    is_silent = erasure == 1
    assert (is_silent.sum(dim=1).bincount() / CODE_COUNT).tolist() == pytest.approx([0.7, 0.1, 0.1, 0.1], abs=0.01)
    assert erasure[~is_silent].quantile(torch.tensor([0, 0.25, 1])).tolist() == pytest.approx([0.1, 0.15, 0.3], 0.02)
    assert snr_db.quantile(torch.tensor([0, 0.5, 1])).tolist() == pytest.approx([-10, 5, 20], abs=0.2)
    assert all(map(torch.equal, NOISELESS_CHANNEL.sample_state(5, 2), ChannelState.from_constants((5, 2)), strict=True))


@parametrize_mode
@pytest.mark.parametrize("snr_db", [math.inf, 0])
def test_forecast_of_fully_erased_code_is_independent_of_input(is_training, snr_db):
    network = make_random_network(10, 3).train(is_training)
    erased_state, intact_state = (ChannelState.from_constants((50, 2), erasure, snr_db) for erasure in (1, 0))
    code_sets = [encode_random_windows(network, scale) for scale in (1, 1000)]
    forecasts = torch.cat([network.compute_server_forecasts(codes, erased_state) for codes in code_sets])
    torch.testing.assert_close(forecasts, forecasts[:1].expand_as(forecasts), rtol=0, atol=1e-6)
    assert network.compute_server_forecasts(code_sets[0], intact_state).std(dim=0).min() > 0.1


def test_noise_power_is_independent_of_code_magnitude():
    network, received_codes = make_random_network(10), []
    network.server.register_forward_pre_hook(lambda _, arguments: received_codes.append(arguments[0][0]))
    codes = torch.cat([torch.full((2000, 10), 0.01), torch.full((2000, 10), 10.0)])
    network.compute_server_forecasts([codes], ChannelState.from_constants((4000, 1), snr_db=-40))
    small_code_std, large_code_std = torch.cat(received_codes).reshape(2, -1).std(dim=1)
    assert small_code_std.item() == pytest.approx(large_code_std.item(), rel=0.03)


def test_exit_depends_on_own_code_and_server_depends_on_all_codes():
    network, state = make_random_network(10, 3), ChannelState.from_constants((50, 2))
    codes = encode_random_windows(network, 1)
    variants = codes, [codes[0], codes[1] + 1]
    assert torch.equal(*(network.compute_exit_forecasts(variant)[:, 0] for variant in variants))
    assert not torch.allclose(*(network.compute_server_forecasts(variant, state)[:, 0] for variant in variants))
