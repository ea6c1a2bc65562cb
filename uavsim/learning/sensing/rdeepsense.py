"""RDeepSense (Yao et al. 2018): a mean and a variance from one forward pass, and their calibration metrics."""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional
lazy from scipy.optimize import minimize_scalar

CONFIDENCE_LEVELS = torch.arange(101, dtype=torch.float64) / 100
MIN_VARIANCE = 1e-6  # of a standardised target


class GaussianEstimate(NamedTuple):
    """Predictive distributions of standardised targets. The last axis indexes the target."""

    mean: Tensor
    variance: Tensor

    @classmethod
    def from_outputs(cls, outputs: Tensor) -> Self:
        """Decode network `outputs`, whose last axis contains the means and then the variances before the softplus."""
        mean, raw_variance = outputs.chunk(2, -1)
        return cls(mean, functional.softplus(raw_variance) + MIN_VARIANCE)

    def compute_nll(self, targets: Tensor) -> Tensor:
        """Return the element-wise negative log-likelihood of `targets`."""
        return ((2 * math.pi * self.variance).log() + (targets - self.mean) ** 2 / self.variance) / 2

    def compute_loss(self, targets: Tensor, alpha: float) -> Tensor:
        """Return `alpha` × the expected squared error of a sample + (1 − `alpha`) × the negative log-likelihood.

        The variance term of the expected squared error is what makes a larger `alpha` narrow the intervals.
        """
        return alpha * ((targets - self.mean) ** 2 + self.variance) + (1 - alpha) * self.compute_nll(targets)

    def compute_coverage(self, targets: Tensor) -> Tensor:
        """Return the fraction of `targets` inside the central interval, for each of CONFIDENCE_LEVELS."""
        min_levels = torch.erf((targets - self.mean).double().abs() / (2 * self.variance).sqrt()).flatten()
        return torch.searchsorted(min_levels.sort().values, CONFIDENCE_LEVELS, right=True).double() / len(min_levels)

    def compute_miscalibration_area(self, targets: Tensor) -> float:
        """Return the area between the coverage curve and the diagonal."""
        return torch.trapezoid((self.compute_coverage(targets) - CONFIDENCE_LEVELS).abs(), CONFIDENCE_LEVELS).item()


def fit_noise_variance(estimate: GaussianEstimate, targets: Tensor) -> Tensor:
    """Return the variance to add to `estimate` that maximises the likelihood, for each column of `targets`."""

    def compute_mean_nll(log_variance: float, index: int) -> float:
        noisy_estimate = GaussianEstimate(estimate.mean[:, index], estimate.variance[:, index] + math.exp(log_variance))
        return noisy_estimate.compute_nll(targets[:, index]).double().mean().item()

    bounds, indices = (math.log(MIN_VARIANCE), math.log(100)), range(targets.shape[1])
    results = [minimize_scalar(compute_mean_nll, bounds=bounds, args=(index,), method="bounded") for index in indices]
    return torch.tensor([result.x for result in results]).float().exp()
