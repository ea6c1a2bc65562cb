"""The trainer of a network with early exits. It writes exits.csv and stages.json, which the staged mission reads."""

import math
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from uavsim.errors import InputError, add_error_context, format_suggestion
from uavsim.learning.sensing.model import compute_network_outputs
from uavsim.learning.sensing.staged import StagedNetwork, compute_calibration_error, fit_temperature, write_exits
from uavsim.models.files import write_model_profile
from uavsim.results import CategoricalColumn, write_csv
from uavsim.scenario.config_model import define_key
from uavsim.training.sensing.base import SensingTrainer, compute_window_losses
from uavsim.training.sensing.options import SensingTrainerConfig
lazy from uavsim.training.plots import write_training_plot
lazy from uavsim.training.sensing import plots


class StagedTrainerConfig(SensingTrainerConfig):
    exits: Annotated[tuple[Any, ...], Field(min_length=1, max_length=16)] | None = define_key(
        None, doc="The interval counts or block names of the early exits. By default a tenth and a third of the window"
    )


class StagedTrainer(SensingTrainer):
    """Trains DeepSense with early exits, and calibrates each exit's confidence by a temperature.

    `exits` lists counts of intervals, such as `[2, 6]`, or blocks, such as `["sensors", "merge3"]`. With counts, a
    stage is the whole network on the window's next intervals; the default is a tenth and a third of the window. With
    blocks (`sensors`, `merge1`, ..., `gru1`, ...), a stage is the next layers on the whole window.
    `uavsim.learning.sensing.staged.read_staged` loads the result.
    """

    kind = "staged"
    optimiser_key_format = "optimiser"
    Options = StagedTrainerConfig
    options: StagedTrainerConfig

    def build_networks(self) -> None:
        if not self.preprocessing.classes:
            reason = 'has regression targets, but early exits require class labels. Use kind = "rdeepsense".'
            raise InputError(reason, "options.data")
        if not len(self.data.validation):
            reason = "yields no windows, but exit calibration requires validation data. Increase it."
            raise InputError(reason, "options.data.validation")
        self.network = self.create_network()
        self.staged_network = StagedNetwork(self.network, self._resolve_exit_positions())
        self.register_module("staged", self.staged_network)

    @add_error_context("options.exits")
    def _resolve_exit_positions(self) -> list[str] | list[int]:
        interval_count = self.preprocessing.interval_count
        positions = self.options.exits or (math.ceil(interval_count / 10), math.ceil(interval_count / 3))
        if all(type(position) is int for position in positions):
            if not 0 < min(positions) <= max(positions) < interval_count:
                reason = f"must be greater than 0 and less than data.intervals = {interval_count}"
                raise InputError(f"{reason}, not {list(positions)}.")
            return sorted(set(positions))
        *block_names, _ = self.network.architecture.feature_widths  # the last block already has an exit
        for position in positions:
            if position not in block_names:
                suggestion = format_suggestion(str(position), block_names)
                raise InputError(f"must be all integers or all block names, not {position!r}. {suggestion}")
        return [name for name in block_names if name in positions]

    def train_steps(self, steps: range) -> dict[str, float]:
        network, validation = self.staged_network, self.data.validation
        metrics = {"loss": self.run_objectives(steps, self.build_objective("staged", self._compute_loss))["staged"]}
        for index, logits in enumerate(compute_network_outputs(network, validation).unbind(1)):
            if math.isfinite(metrics["loss"]):
                network.temperatures[index] = fit_temperature(logits, validation.labels)
            metrics[f"validation_accuracy_{index + 1}"] = (logits.argmax(1) == validation.labels).double().mean().item()
        return metrics

    def _compute_loss(self, indices: Tensor, step: int) -> Tensor:
        batch = self.build_augmented_batch(self.data.train, indices)
        logits_by_exit = self.staged_network(batch.spectra, batch.interval_mask).unbind(1)
        return torch.stack([compute_window_losses(logits, batch) for logits in logits_by_exit]).mean()

    def write(self, directory: Path, recipe: str, **metadata: Any) -> None:
        super().write(directory, recipe, **metadata)
        write_exits(directory, self.staged_network)
        profile = self.staged_network.build_profile(self.preprocessing.interval_count)
        write_model_profile(directory / "stages.json", profile)

    def evaluate(self, directory: Path) -> dict[str, Any]:
        network, validation, test = self.staged_network, self.data.validation, self.data.test
        logits = torch.cat([compute_network_outputs(network, windows) for windows in (validation, test)])
        is_correct = logits.argmax(2) == torch.cat([validation.labels, test.labels])[:, None]
        confidences, raw_confidences = network.compute_probabilities(logits).amax(2), logits.softmax(2).amax(2)
        split_codes = np.repeat([0, 1], [len(validation), len(test)])
        table: dict[str, Any] = {"split": CategoricalColumn(split_codes, ["validation", "test"])}
        summary = self.build_base_summary()
        for index, stage in enumerate(network.build_profile(self.preprocessing.interval_count).layers):
            table[f"confidence_{index + 1}"] = confidences[:, index].numpy().round(4)
            table[f"correct_{index + 1}"] = is_correct[:, index].numpy().astype(np.int8)
            test_cells = slice(len(validation), None), index
            summary[stage.name] = {
                "macs": stage.macs,
                "accuracy": is_correct[test_cells].double().mean().item(),
                "temperature": network.temperatures[index].item(),
                "calibration_error": compute_calibration_error(confidences[test_cells], is_correct[test_cells]),
                "uncalibrated_error": compute_calibration_error(raw_confidences[test_cells], is_correct[test_cells]),
            }
        write_csv(directory / "exits.csv", table)
        return summary

    def draw(self, directory: Path) -> None:
        write_training_plot(plots.plot_exit_calibration, directory, "exit_calibration")
