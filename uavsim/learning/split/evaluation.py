"""A trained network's errors by channel state, and the offloading rule that is fitted to them."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

from uavsim.arrays import Floats
from uavsim.learning.loop import use_evaluation_mode, use_torch_seed
from uavsim.learning.split.networks import ChannelState, SplitNetwork
from uavsim.learning.split.windows import ForecastDataset

_ERASURE_GRID = (0.0, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1.0)
_SNR_GRID_DB = (-20.0, -10.0, -5.0, 0.0, 5.0, 10.0, 15.0, 20.0, 25.0, 30.0, 35.0, 40.0, 50.0, 60.0, 100.0)
_RULE_SAMPLE_COUNT = 2_000
_MAX_OFFLOAD_MSE_RATIO = 0.97  # server MSE / exit MSE; a smaller improvement may be sampling noise


def compute_mse_by_channel_state(
    network: SplitNetwork,
    samples: ForecastDataset,
    states: Iterable[tuple[float, float]],
    seed: int,
    min_sample_count: int = 20_000,
) -> tuple[Floats, Floats]:
    """Return the standardised server MSE by (erasure, SNR) state and device, and the exit MSE by device."""
    with use_torch_seed(seed), use_evaluation_mode(network):
        codes, targets = network.encode_samples(samples, min_sample_count)
        residuals = network.compute_exit_forecasts(codes) - targets
        exit_mse, server_mse = residuals.double().square().mean(dim=0).numpy(), []
        for state in states:
            with use_torch_seed(seed):  # common random numbers make the curves smooth
                forecasts = network.compute_server_forecasts(codes, ChannelState.from_constants(targets.shape, *state))
                server_mse.append((forecasts - targets).double().square().mean(dim=0).numpy())
    return np.array(server_mse), exit_mse


@dataclass(frozen=True)
class OffloadRule:
    """Decides between exit and server from validation errors, with all devices at the same channel state.

    Errors are averaged over the devices, since the code of a device with an accurate exit may still improve the
    server's forecasts for other devices.
    """

    erasures: tuple[float, ...]
    snrs_db: tuple[float, ...]
    server_mse: list[list[float]]  # by erasure and SNR; non-decreasing as the channel degrades
    exit_mse: float

    @classmethod
    def from_validation_samples(cls, network: SplitNetwork, validation: ForecastDataset, seed: int) -> Self:
        samples, states = validation.subsample_evenly(_RULE_SAMPLE_COUNT), product(_ERASURE_GRID, _SNR_GRID_DB)
        server_mse, exit_mse = compute_mse_by_channel_state(network, samples, states, seed, _RULE_SAMPLE_COUNT)
        mse_grid = server_mse.mean(axis=1).reshape(len(_ERASURE_GRID), -1)
        mse_grid = np.maximum.accumulate(np.maximum.accumulate(mse_grid)[:, ::-1], axis=1)[:, ::-1]
        return cls(_ERASURE_GRID, _SNR_GRID_DB, (mse_grid + 1e-30).tolist(), float(exit_mse.mean()))

    def interpolate_server_mse(self, erasure: float, snr_db: float) -> float:
        """Return the server's MSE, interpolated bilinearly on a logarithmic scale."""
        row, row_fraction = _find_interval(self.erasures, erasure)
        column, column_fraction = _find_interval(self.snrs_db, snr_db)
        lower_row, upper_row = self.server_mse[row : row + 2]
        lower_mse = lower_row[column] * math.pow(upper_row[column] / lower_row[column], row_fraction)
        upper_mse = lower_row[column + 1] * math.pow(upper_row[column + 1] / lower_row[column + 1], row_fraction)
        return lower_mse * math.pow(upper_mse / lower_mse, column_fraction)

    def should_offload(self, server_mse: float) -> bool:
        return server_mse < _MAX_OFFLOAD_MSE_RATIO * self.exit_mse


def _find_interval(grid: Sequence[float], value: float) -> tuple[int, float]:
    """Return the index of the interval of `grid` nearest to `value`, and the position within it from 0 to 1."""
    index = bisect_right(grid, value, 1, len(grid) - 1) - 1
    return index, min(max((value - grid[index]) / (grid[index + 1] - grid[index]), 0.0), 1.0)
