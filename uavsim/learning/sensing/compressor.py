"""The DeepIoT compressor (Yao et al. 2017), which maps the weights of a network to a keep probability per unit."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from uavsim.learning.sensing.backbone import UnitGates

LSTM_HIDDEN_SIZE = 64
MOVING_AVERAGE_DECAY = 0.9
_EPSILON = 1e-6  # the minimum distance of a probability from 0 and 1


class Compressor(nn.Module):
    """Projects each layer's weight matrix W to x = aᵀWB, and maps the states of an LSTM over all x to probabilities."""

    loss_averages: Tensor  # moving averages of the mean and the standard deviation of the losses in a batch

    def __init__(self, matrices: Mapping[str, Tensor], initial_probability: float) -> None:
        super().__init__()
        row_counts, unit_counts = zip(*(matrix.shape for matrix in matrices.values()), strict=True)
        self.rows = nn.ParameterList(torch.randn(count) / count**0.5 for count in row_counts)  # the vectors a
        self.columns = nn.ModuleList(nn.Linear(count, LSTM_HIDDEN_SIZE, bias=False) for count in unit_counts)  # B
        self.lstm = nn.LSTM(LSTM_HIDDEN_SIZE, LSTM_HIDDEN_SIZE)
        self.heads = nn.ModuleList(nn.Linear(LSTM_HIDDEN_SIZE, count, bias=False) for count in unit_counts)
        self._initial_logit = torch.tensor(initial_probability).logit().item()
        self.register_buffer("loss_averages", torch.full((2,), torch.nan))

    def forward(self, matrices: Mapping[str, Tensor]) -> dict[str, Tensor]:
        layers = zip(self.rows, matrices.values(), self.columns, strict=True)
        states, _ = self.lstm(torch.stack([projection(vector @ matrix) for vector, matrix, projection in layers]))
        return {
            group: torch.sigmoid(head(state) + self._initial_logit).clamp(_EPSILON, 1 - _EPSILON)
            for group, head, state in zip(matrices, self.heads, states, strict=True)
        }

    def compute_reinforce_loss(self, probabilities: UnitGates, masks: UnitGates, losses: Tensor) -> Tensor:
        """Return the REINFORCE loss, whose gradient favours the `masks` with `losses` below the moving average."""
        batch_statistics = torch.stack([losses.mean(), losses.std(correction=0)])
        previous_averages = torch.where(self.loss_averages.isnan(), batch_statistics, self.loss_averages)
        self.loss_averages = mean, std = torch.lerp(batch_statistics, previous_averages, MOVING_AVERAGE_DECAY)
        keep_probabilities, is_kept = torch.cat(list(probabilities.values())), torch.cat(list(masks.values()), 1) > 0
        log_likelihoods = torch.where(is_kept, keep_probabilities, 1 - keep_probabilities).log().sum(1)
        return torch.mean((losses - mean) / std.clamp(min=1) * log_likelihoods)
