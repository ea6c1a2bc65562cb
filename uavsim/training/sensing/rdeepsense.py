"""The trainer of RDeepSense: one network per loss weight, selected on the validation data, and the baselines."""

import copy
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, StrictInt
from torch import Tensor

from uavsim.errors import InputError
from uavsim.learning.loop import use_evaluation_mode, use_torch_seed
from uavsim.learning.sensing.backbone import DeepSense, average_over_intervals
from uavsim.learning.sensing.rdeepsense import CONFIDENCE_LEVELS, MIN_VARIANCE, GaussianEstimate, fit_noise_variance
from uavsim.learning.sensing.windows import WindowDataset
from uavsim.results import write_csv
from uavsim.scenario.config_model import OpenUnitFraction, define_key
from uavsim.training.sensing.base import SensingTrainer
from uavsim.training.sensing.options import SensingTrainerConfig
lazy from uavsim.training.plots import write_training_plot
lazy from uavsim.training.sensing import plots

REPORTED_LEVELS_PERCENT = (50, 80, 95)
_LIKELIHOOD_NETWORK_NAME = "alpha 0.0"
_MAX_RESIDUAL_WINDOW_COUNT = 2_000


class RDeepSenseConfig(SensingTrainerConfig):
    alphas: Annotated[tuple[OpenUnitFraction, ...], Field(min_length=1, max_length=20)] = define_key(
        (0.3, 0.6, 0.9), doc="Candidate weights of the squared error, in addition to 0", source="our choice"
    )
    mc_dropout: OpenUnitFraction = define_key(0.1, doc="`gru_dropout` for Monte Carlo dropout", source="our choice")
    pass_count: Annotated[StrictInt, Field(ge=2, le=1000)] = define_key(
        20, "passes", doc="Forward passes of Monte Carlo dropout", source="RDeepSense"
    )


class RDeepSenseTrainer(SensingTrainer):
    """Trains RDeepSense (Yao et al. 2018), which gives a mean μ and a variance σ² for each target in one pass.

    The loss is a ((y − μ)² + σ²) + (1 − a) × the negative log-likelihood. A network is trained for each a in `alphas`,
    and the best calibrated on the validation data is kept. Dropout makes the intervals too wide, because the variance
    learns its noise.

    The baselines have the same initial weights and windows: `likelihood` has a = 0, `squared_error` a constant
    variance, `mc_dropout` the variance over passes with dropout, and `mc_dropout_noise` that plus a constant fitted to
    the validation data.
    """

    kind = "rdeepsense"
    Options = RDeepSenseConfig
    options: RDeepSenseConfig

    def build_networks(self) -> None:
        if not self.preprocessing.targets:
            hint = 'Set `targets`, or synthetic = "dead_reckoning". For calibrated classes, use kind = "staged".'
            raise InputError(f"has classes, but RDeepSense requires regression targets. {hint}", "options.data")
        if not len(self.data.validation):
            reason = "yields no windows, but the selection of alpha requires validation data. Increase it."
            raise InputError(reason, "options.data.validation")
        self.network = self.create_network(outputs_per_target=2)
        self._alphas = {f"alpha {alpha}": alpha for alpha in sorted({0.0, *self.options.alphas})}
        self._networks = {name: copy.deepcopy(self.network) for name in (*self._alphas, "squared_error", "mc_dropout")}
        self._networks["mc_dropout"].gru_dropout.p = self.options.mc_dropout
        for name, network in self._networks.items():
            self.register_module(name, network)
        self._miscalibrations: dict[str, float] = {}  # validation miscalibration by network, until the next step

    def train_steps(self, steps: range) -> dict[str, float]:
        objectives = [self.build_objective(name, partial(self._compute_loss, name)) for name in self._networks]
        losses, self._miscalibrations = self.run_objectives(steps, *objectives), {}
        metrics = {"likelihood_loss": losses[_LIKELIHOOD_NETWORK_NAME], "alpha": self._select_best_alpha()}
        return metrics | {"validation_miscalibration": min(self._miscalibrations.values())}

    def _compute_loss(self, name: str, indices: Tensor, step: int) -> Tensor:
        batch, network = self.build_augmented_batch(self.data.train, indices), self._networks[name]
        self.set_batch_norm_mode(network, step)
        estimate = GaussianEstimate.from_outputs(network(batch.spectra, batch.interval_mask))
        alpha = self._alphas.get(name)
        losses = (batch.targets - estimate.mean) ** 2 if alpha is None else estimate.compute_loss(batch.targets, alpha)
        return average_over_intervals(losses, batch.interval_mask).mean()

    def _select_best_alpha(self) -> float:
        """Set `network` to the network with the lowest miscalibration on the validation data, and return its alpha."""
        if not self._miscalibrations:
            targets = self.data.validation.collect_interval_targets()
            for name in self._alphas:
                estimate = self._predict(name, self.data.validation)
                self._miscalibrations[name] = estimate.compute_miscalibration_area(targets)
        best_name = min(self._miscalibrations, key=self._miscalibrations.__getitem__)
        self.network = self._networks[best_name]
        return self._alphas[best_name]

    def _predict(self, name: str, windows: WindowDataset) -> GaussianEstimate:
        with use_evaluation_mode(self._networks[name]):
            return _predict_intervals(self._networks[name], windows)

    def _predict_with_mc_dropout(self, windows: WindowDataset) -> GaussianEstimate:
        network = self._networks["mc_dropout"]
        with use_evaluation_mode(network), network.enable_mc_dropout():
            samples = torch.stack([_predict_intervals(network, windows).mean for _ in range(self.options.pass_count)])
        return GaussianEstimate(samples.mean(0), samples.var(0) + MIN_VARIANCE)

    def _predict_test_data(self, alpha: float) -> dict[str, GaussianEstimate]:
        """Return the test estimates of RDeepSense with loss weight `alpha` and of each baseline."""
        train, validation, test = self.data.train, self.data.validation, self.data.test
        train_sample = train[torch.randperm(len(train))[:_MAX_RESIDUAL_WINDOW_COUNT]]
        residuals = train_sample.collect_interval_targets() - self._predict("squared_error", train_sample).mean
        mean, mc_estimate = self._predict("squared_error", test).mean, self._predict_with_mc_dropout(test)
        validation_estimate = self._predict_with_mc_dropout(validation)
        noise_variance = fit_noise_variance(validation_estimate, validation.collect_interval_targets())
        return {
            "rdeepsense": self._predict(f"alpha {alpha}", test),
            "likelihood": self._predict(_LIKELIHOOD_NETWORK_NAME, test),
            "squared_error": GaussianEstimate(mean, ((residuals**2).mean(0) + MIN_VARIANCE).expand_as(mean)),
            "mc_dropout": mc_estimate,
            "mc_dropout_noise": GaussianEstimate(mc_estimate.mean, mc_estimate.variance + noise_variance),
        }

    def write(self, directory: Path, recipe: str, **metadata: Any) -> None:
        super().write(directory, recipe, alpha=self._select_best_alpha(), **metadata)

    def evaluate(self, directory: Path) -> dict[str, Any]:
        with use_torch_seed(self.seed):
            alpha = self._select_best_alpha()
            estimates, targets = self._predict_test_data(alpha), self.data.test.collect_interval_targets()
        curves = {method: estimate.compute_coverage(targets).numpy() for method, estimate in estimates.items()}
        write_csv(directory / "calibration.csv", {"level": CONFIDENCE_LEVELS.numpy(), **curves})
        alphas, miscalibrations = np.array([[*self._alphas.values()], [*self._miscalibrations.values()]])
        write_csv(directory / "alphas.csv", {"alpha": alphas, "miscalibration": miscalibrations})
        (mean, variance), target_std = estimates["rdeepsense"], self.preprocessing.target_std
        metrics_by_target = {
            name: _compute_coverages(GaussianEstimate(mean[:, index], variance[:, index]), targets[:, index])
            | {"mean_error": ((targets - mean)[:, index].abs().mean() * target_std[index]).item()}
            for index, name in enumerate(self.preprocessing.targets)
        }
        metrics = {method: _compute_metrics(estimate, targets) for method, estimate in estimates.items()}
        return self.build_base_summary() | {"alpha": alpha} | metrics | {"by_target": metrics_by_target}

    def draw(self, directory: Path) -> None:
        write_training_plot(plots.plot_interval_coverage, directory, "calibration")


def _predict_intervals(network: DeepSense, windows: WindowDataset) -> GaussianEstimate:
    """Return estimates with one row per unpadded interval, without changing the mode of `network`."""
    outputs = torch.cat([network(batch.spectra, batch.interval_mask) for batch in windows.iterate_batches()])
    return GaussianEstimate.from_outputs(outputs[windows.interval_mask])


def _compute_coverages(estimate: GaussianEstimate, targets: Tensor) -> dict[str, float]:
    curve = estimate.compute_coverage(targets)
    return {f"coverage_{percent}": curve[percent].item() for percent in REPORTED_LEVELS_PERCENT}


def _compute_metrics(estimate: GaussianEstimate, targets: Tensor) -> dict[str, float]:
    return _compute_coverages(estimate, targets) | {
        "miscalibration": estimate.compute_miscalibration_area(targets),
        "nll": estimate.compute_nll(targets).mean().item(),
        "mean_error": (targets - estimate.mean).abs().mean().item(),
    }
