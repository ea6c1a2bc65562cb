"""The edge networks with their early exits, the channel layer, and the shared server network.

A network saturates on values outside its training range. The level of a series (a linear function of its latest inputs)
therefore bypasses the recurrent layers: a symbol is the level plus a bounded, learned residual, and a forecast is the
level estimated from the symbols plus a second residual. The symbols are the only connection between edge and server.

The attribute names of submodules and buffers are keys in model files and checkpoints.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from uavsim.learning.split.windows import DeviceSpec, ForecastBatch, ForecastDataset, LayerCount, LayerWidth

MAX_DEVICE_COUNT = 32
_MAX_Z_SCORE = 3.0
_GATE_UNITS_PER_DEVICE = 32
_CHANNEL_FEATURE_COUNT = 3
_MAX_BATCH_VALUE_COUNT = 2**19  # larger batches are slower, as they exceed the CPU cache


class ChannelState(NamedTuple):
    """The channel of each code, by sample and device. An infinite SNR means no noise."""

    erasure_probability: Tensor
    snr_db: Tensor

    @classmethod
    def from_constants(cls, shape: Sequence[int], erasure: float = 0.0, snr_db: float = math.inf) -> Self:
        return cls(torch.full(shape, float(erasure)), torch.full(shape, float(snr_db)))


@dataclass(frozen=True)
class ChannelDistribution:
    """The channel during training: the state of each code is uniform over these ranges."""

    erasure: tuple[float, float] = (0.0, 0.0)
    snr_db: tuple[float, float] = (math.inf, math.inf)
    silence: float = 0.0  # the fraction of samples in which a uniformly random number of devices send nothing

    def sample_state(self, sample_count: int, device_count: int) -> ChannelState:
        def sample_uniform(low: float, high: float) -> Tensor:
            fraction = torch.rand(sample_count, device_count)  # always sampled, to keep the RNG stream aligned
            return low + fraction * (high - low) if low < high else torch.full_like(fraction, low)

        variate, silent_fraction = torch.rand(2, sample_count, 1)
        erasure = sample_uniform(*self.erasure)
        is_silent = (variate < self.silence) & (sample_uniform(0, 1) < silent_fraction)
        return ChannelState(erasure.masked_fill(is_silent, 1), sample_uniform(*self.snr_db))


NOISELESS_CHANNEL = ChannelDistribution()


class ChannelLayer(nn.Module):
    """Adds white noise, `fade_db` stronger on `faded_count` random symbols of each code, then erases symbols to zero.

    Unlike dropout, it does not rescale, and it is active in evaluation mode. `power` is the mean over many codes:
    noise that followed the power of each code would reveal the code's magnitude to the server.
    """

    def __init__(self, faded_count: int, fade_db: float) -> None:
        super().__init__()
        self._faded_count, self._fade_gain = faded_count, 10 ** (fade_db / 20)

    def forward(self, code: Tensor, erasure_probability: Tensor, snr_db: Tensor, power: Tensor) -> Tensor:
        is_faded = torch.rand(code.shape).argsort(dim=1) < self._faded_count
        amplitude = 10 ** (-snr_db[:, None].clamp(min=-100) / 20) * torch.where(is_faded, self._fade_gain, 1)
        noisy_code = code + (power + 1e-12).sqrt() * amplitude * torch.randn(code.shape)
        return noisy_code.masked_fill(torch.rand(code.shape) < erasure_probability[:, None], 0)


@dataclass(frozen=True)
class SplitNetworkSpec:
    devices: Annotated[tuple[DeviceSpec, ...], Field(min_length=1, max_length=MAX_DEVICE_COUNT)]
    server_layer_count: LayerCount
    server_hidden_size: LayerWidth
    faded_count: int | None  # the number of symbols per code in a deep fade; None means half of them
    fade_db: float
    training_channel: ChannelDistribution


class ClampedWhitening(nn.Module):
    """Whitens levels and clamps them to the training range. A common trend is clamped, but differences are not."""

    mean: Tensor
    axes: Tensor

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.mean, self.axes = nn.Buffer(torch.zeros(feature_count)), nn.Buffer(torch.eye(feature_count))

    def fit_whitening(self, levels: Tensor) -> None:
        self.mean = levels.mean(dim=0)
        centred_levels = (levels - self.mean).double()
        variances, axes = torch.linalg.eigh(centred_levels.T @ centred_levels / len(levels))
        self.axes = (axes * torch.where(variances > 1e-9, variances.clamp(min=1e-4).rsqrt(), 0)).float()

    def forward(self, levels: Tensor) -> Tensor:
        return ((levels - self.mean) @ self.axes).clamp(-_MAX_Z_SCORE, _MAX_Z_SCORE)


def _build_zero_linear(input_size: int, output_size: int, *, bias: bool = True) -> nn.Linear:
    """Return a zero-initialised output layer, so that an untrained network forecasts the level."""
    layer = nn.Linear(input_size, output_size, bias=bias)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def _compress_deviations(code: Tensor, level: Tensor, scale: Tensor) -> Tensor:
    return torch.asinh((code - level[:, None]) / scale)


class EdgeNetwork(nn.Module):
    """Encodes a device's window as a code, and computes the early exit's forecast from the noiseless code."""

    def __init__(self, device: DeviceSpec) -> None:
        super().__init__()
        input_count = len(device.columns.inputs)
        self.level_weights: Tensor = nn.Buffer(torch.zeros(input_count + 1))  # one per input, then a bias
        self.input_changes: Tensor = nn.Buffer(torch.ones(input_count))  # the mean absolute step of each input
        self.change: Tensor = nn.Buffer(torch.ones(()))  # the RMS of target minus level
        self.familiar = ClampedWhitening(input_count)
        self.recurrent = nn.LSTM(2 * input_count, device.hidden_size, device.layer_count, batch_first=True)
        self.code = _build_zero_linear(device.hidden_size, device.symbol_count)
        self.exit_head = nn.Linear(device.symbol_count, 1, bias=False)

    def compute_level(self, windows: Tensor) -> Tensor:
        return windows[:, -1] @ self.level_weights[:-1] + self.level_weights[-1]

    def forward(self, windows: Tensor) -> Tensor:
        steps = torch.asinh(windows.diff(dim=1, prepend=windows[:, :1]) / self.input_changes)
        states, _ = self.recurrent(torch.cat([steps, self.familiar(windows)], dim=2))
        code: Tensor = self.compute_level(windows)[:, None] + self.change * self.code(states[:, -1])
        return code

    def compute_exit_forecast(self, code: Tensor) -> Tensor:
        level = code.mean(dim=1)
        forecast: Tensor = level + self.change * self.exit_head(_compress_deviations(code, level, self.change))[:, 0]
        return forecast


class ServerNetwork(nn.Module):
    """Computes a forecast for each device from all received codes, their erasure patterns and their SNRs."""

    def __init__(self, spec: SplitNetworkSpec) -> None:
        super().__init__()
        device_count, gate_size = len(spec.devices), _GATE_UNITS_PER_DEVICE * len(spec.devices)
        feature_count = sum(device.symbol_count + 1 + _CHANNEL_FEATURE_COUNT for device in spec.devices)
        self._snr_range_db = spec.training_channel.snr_db
        self.changes: Tensor = nn.Buffer(torch.ones(device_count))  # the `change` of each edge network
        self.familiar = ClampedWhitening(device_count)
        self.gate = nn.Sequential(  # without biases, so that a noiseless channel leaves the levels unchanged
            nn.Linear(device_count * _CHANNEL_FEATURE_COUNT, gate_size, bias=False),
            nn.Tanh(),
            _build_zero_linear(gate_size, device_count**2, bias=False),
        )
        self.recurrent = nn.LSTM(feature_count, spec.server_hidden_size, spec.server_layer_count, batch_first=True)
        self.head = _build_zero_linear(spec.server_hidden_size + feature_count, device_count)

    def forward(self, received_codes: Sequence[Tensor], snr_db: Tensor) -> Tensor:
        received_fractions = torch.stack([(code != 0).float().mean(dim=1) for code in received_codes], dim=1)
        means = torch.stack([code.mean(dim=1) for code in received_codes], dim=1)
        is_received = received_fractions > 0
        received_fractions = torch.where(is_received, received_fractions, 1)
        noise = 10 ** (-snr_db.clamp(*self._snr_range_db) / 20) * is_received
        channel_features = torch.cat([-received_fractions.log(), noise.log1p(), (~is_received).float()], dim=1)
        mixing_weights = self.gate(channel_features).expm1().unflatten(1, (len(received_codes), -1))
        levels = means + (mixing_weights * means[:, None]).sum(dim=2)
        deviations = [
            _compress_deviations(code, mean, scale) * (code != 0)
            for code, mean, scale in zip(received_codes, (means / received_fractions).T, self.changes, strict=True)
        ]
        features = torch.cat([*deviations, self.familiar(levels), channel_features], dim=1)
        states, _ = self.recurrent(features[:, None])
        forecasts: Tensor = levels + self.changes * self.head(torch.cat([states[:, 0], features], dim=1))
        return forecasts


class SplitNetwork(nn.Module):
    """The edge networks, a channel for each, and the server. Forecasts are standardised, by sample and device."""

    def __init__(self, spec: SplitNetworkSpec) -> None:
        super().__init__()
        self.spec = spec
        self.edge_networks = [EdgeNetwork(device) for device in spec.devices]
        self.edge_modules = nn.ModuleList(self.edge_networks)
        self._channels = [
            ChannelLayer(device.symbol_count // 2 if spec.faded_count is None else spec.faded_count, spec.fade_db)
            for device in spec.devices
        ]
        self.server = ServerNetwork(spec)

    def encode_batch(self, batch: ForecastBatch) -> list[Tensor]:
        return [edge(windows) for edge, windows in zip(self.edge_networks, batch.windows, strict=True)]

    def encode_samples(self, samples: ForecastDataset, min_count: int = 1) -> tuple[list[Tensor], Tensor]:
        """Return the codes by device and the targets, repeated so that they have at least `min_count` rows."""
        state_count = max(device.window_length * device.hidden_size for device in self.spec.devices)
        batches = map(samples.build_batch, _build_batch_slices(len(samples), state_count))
        chunks = [(*self.encode_batch(batch), batch.targets) for batch in batches] * math.ceil(min_count / len(samples))
        *codes, targets = map(torch.cat, zip(*chunks, strict=True))
        return codes, targets

    def compute_exit_forecasts(self, codes: Sequence[Tensor]) -> Tensor:
        return torch.stack(list(map(EdgeNetwork.compute_exit_forecast, self.edge_networks, codes, strict=True)), dim=1)

    def compute_server_forecasts(
        self, codes: Sequence[Tensor], state: ChannelState, indices: Tensor | None = None
    ) -> Tensor:
        """Apply channel and server to `codes`, or to their rows at `indices`. Signal power is the mean of all rows."""
        powers, forecasts = [code.square().mean() for code in codes], []
        for rows in _build_batch_slices(len(state.snr_db), 8 * self.server.head.in_features):
            erasure, snr_db = state.erasure_probability[rows], state.snr_db[rows]
            code_rows = rows if indices is None else indices[rows]
            received_codes = [
                channel(codes[device][code_rows], erasure[:, device], snr_db[:, device], powers[device])
                for device, channel in enumerate(self._channels)
            ]
            forecasts.append(self.server(received_codes, snr_db))
        return torch.cat(forecasts)


def _build_batch_slices(sample_count: int, values_per_sample: int) -> list[slice]:
    batch_size = max(16, _MAX_BATCH_VALUE_COUNT // values_per_sample)
    return [slice(start, start + batch_size) for start in range(0, sample_count, batch_size)]
