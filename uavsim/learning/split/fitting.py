"""Training a split network through its channel."""

import copy
import math

import numpy as np
import torch
from torch import Tensor, nn

from uavsim.learning.loop import TrainingObjective, optimise_objectives, use_evaluation_mode, use_torch_seed
from uavsim.learning.split.networks import ChannelState, SplitNetwork, SplitNetworkSpec
from uavsim.learning.split.windows import DatasetSplits, ForecastDataset, SeriesPreprocessing

_VALIDATION_SAMPLE_COUNT = 4_000
_OUTLIER_FACTOR = 5.0  # times the 99th percentile of the absolute residuals
_MIN_SCALE = 1e-4
_WEIGHT_DECAY, _MAX_WEIGHT_DECAY = 0.05, 3.0
_SHORT_SERIES_WINDOW_COUNT = 2_000


class SplitNetworkFitter:
    """Trains `network`, and keeps its state with the lowest validation error in `best_network`."""

    def __init__(
        self,
        spec: SplitNetworkSpec,
        splits: DatasetSplits,
        seed: int,
        step_count: int,
        *,
        batch_size: int,
        learning_rate: float,
        server_weight: float | None,
    ) -> None:
        self._seed, self._batch_size = seed, batch_size
        self._validation_samples = splits.validation.subsample_evenly(_VALIDATION_SAMPLE_COUNT)
        self._loss_weights = (1.0, 1.0) if server_weight is None else (server_weight, 1 - server_weight)
        with use_torch_seed(seed):
            self.network = SplitNetwork(spec)
            self.samples = _calibrate_network(self.network, splits.training)
        edge_decay = compute_edge_weight_decay(len(self.samples), learning_rate)
        parameter_groups = [
            {"params": self.network.edge_modules.parameters(), "weight_decay": edge_decay},
            {"params": self.network.server.parameters(), "weight_decay": _WEIGHT_DECAY},
        ]
        self.optimiser = torch.optim.AdamW(parameter_groups, learning_rate, fused=True)
        self._objective = TrainingObjective(
            "loss",
            self._compute_loss,
            self.optimiser,
            learning_rate_schedule=lambda step: learning_rate * (1 + math.cos(math.pi * step / step_count)) / 2,
            max_gradient_norm=1.0,
        )
        self.best_network, self.best_score = copy.deepcopy(self.network), math.inf
        self._validate_network()

    def train_steps(self, steps: range, seed: int) -> tuple[float, float]:
        """Run `steps`, and return the validation errors of the server and of the exit."""
        with use_torch_seed(seed):
            optimise_objectives([self._objective], len(self.samples), self._batch_size, steps)
        return self._validate_network()

    def _compute_loss(self, sample_indices: Tensor, _: int) -> Tensor:
        batch = self.samples.build_batch(sample_indices.numpy())
        server_mse, exit_mse = self._compute_mse(self.network.encode_batch(batch), batch.targets)
        return compute_joint_loss(server_mse, exit_mse, self._loss_weights)

    def _compute_mse(self, codes: list[Tensor], targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return the MSE of the server and of the exit by device, for newly sampled channel states."""
        network = self.network
        state = network.spec.training_channel.sample_state(*targets.shape)
        errors = (network.compute_server_forecasts(codes, state) - targets).square() * self._compute_weights(state)
        return errors.mean(dim=0), (network.compute_exit_forecasts(codes) - targets).square().mean(dim=0)

    def _compute_weights(self, state: ChannelState) -> Tensor:
        """Return sample weights with a mean of 1, inversely proportional to an estimate of the error in `state`.

        Without the weights, the worst channel states dominate the loss, and the server is inaccurate at high SNR.
        """
        symbol_counts = torch.tensor([device.symbol_count for device in self.network.spec.devices])
        noise_mse = 10 ** (-state.snr_db / 10) / symbol_counts
        weights: Tensor = 1 / (self.network.server.changes**2 + noise_mse + state.erasure_probability**4)
        return weights / weights.mean(dim=0)

    def _validate_network(self) -> tuple[float, float]:
        with use_torch_seed(self._seed), use_evaluation_mode(self.network):  # a fixed seed gives fixed channel states
            codes, targets = self.network.encode_samples(self._validation_samples, _VALIDATION_SAMPLE_COUNT)
            server_mse, exit_mse = (mse.mean().item() for mse in self._compute_mse(codes, targets))
        # Logarithms keep the server's large error on a bad channel from masking a regression of the exit.
        score = float(np.dot(self._loss_weights, np.log(np.array([server_mse, exit_mse]) + 1e-30)))
        if score < self.best_score:
            self.best_network.load_state_dict(self.network.state_dict())
            self.best_score = score
        return server_mse, exit_mse


def compute_edge_weight_decay(window_count: int, learning_rate: float) -> float:
    """Return a weight decay that rises for a short series, which is trained for hundreds of epochs.

    The server's weight decay is constant, since its channel states are resampled at each step and cannot be overfitted.
    """
    max_decay = min(_MAX_WEIGHT_DECAY, 0.1 / learning_rate)  # a step shrinks a weight by at most 10%
    return max(_WEIGHT_DECAY, max_decay * (1 - window_count / _SHORT_SERIES_WINDOW_COUNT))


def compute_joint_loss(server_mse: Tensor, exit_mse: Tensor, weights: tuple[float, float]) -> Tensor:
    """Return the weighted sum of `server_mse` and `exit_mse` over all devices."""
    return (weights[0] * server_mse + weights[1] * exit_mse).sum()


def _calibrate_network(network: SplitNetwork, samples: ForecastDataset) -> ForecastDataset:
    """Fit the levels and scales of `network`, and return `samples` without the outliers, which can dominate the MSE."""
    levels, residuals = [], []
    for edge, (series, ends) in zip(network.edge_networks, samples.list_device_windows(), strict=True):
        last_inputs, targets = series.inputs[ends], series.target[ends + series.device.horizon]
        edge.level_weights = _fit_level_weights(series.preprocessing, last_inputs, targets)
        levels.append(edge.compute_level(last_inputs[:, None]))
        residuals.append((targets - levels[-1]).abs())
    is_inlier = torch.stack([_compute_inlier_mask(residual) for residual in residuals]).all(dim=0)
    inliers = samples.select_subset(np.flatnonzero(is_inlier.numpy()))
    inlier_windows = inliers.list_device_windows()
    for edge, (series, ends), residual in zip(network.edge_networks, inlier_windows, residuals, strict=True):
        edge.familiar.fit_whitening(series.inputs[ends])
        input_steps = series.inputs[ends] - series.inputs[(ends - 1).clip(0)]
        edge.input_changes = input_steps.abs().mean(dim=0).clamp(min=_MIN_SCALE)
        edge.change = residual[is_inlier].square().mean().sqrt().clamp(min=_MIN_SCALE)
    network.server.changes = torch.stack([edge.change for edge in network.edge_networks])
    network.server.familiar.fit_whitening(torch.stack(levels, dim=1)[is_inlier])
    return inliers


def _compute_inlier_mask(residuals: Tensor) -> Tensor:
    threshold = _OUTLIER_FACTOR * float(np.quantile(residuals.numpy(), 0.99, method="higher"))
    return residuals <= (threshold if threshold > _MIN_SCALE else math.inf)  # a near-constant series has no outliers


def _fit_level_weights(preprocessing: SeriesPreprocessing, last_inputs: Tensor, targets: Tensor) -> Tensor:
    """Return weights that rescale one input to the target, or least-squares weights if their MSE is a third lower.

    Rescaling is unaffected by drift in the series, whereas the error of a fitted slope grows with the drift.
    """
    mean, std = np.array(preprocessing.mean), np.array(preprocessing.std)
    features, expected = nn.functional.pad(last_inputs, (0, 1), value=1).double().numpy(), targets.double().numpy()
    rescaling_weights = np.column_stack([np.diag(std[:-1]), mean[:-1] - mean[-1]]) / std[-1]
    candidates = np.vstack([rescaling_weights, np.linalg.lstsq(features, expected, rcond=1e-6)[0]])
    errors = np.array([np.square(features @ weights - expected).mean() for weights in candidates])
    errors[-1] *= 1.5
    return torch.tensor(candidates[errors.argmin()], dtype=torch.float32)
