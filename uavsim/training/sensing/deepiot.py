"""The trainer of DeepIoT: pretraining, compression and fine-tuning, and two baselines with the same step budget."""

import copy
import math
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from uavsim.errors import InputError
from uavsim.learning.loop import TrainingObjective, use_torch_seed
from uavsim.learning.sensing.backbone import DeepSense, UnitGates
from uavsim.learning.sensing.compressor import Compressor
from uavsim.learning.sensing.costs import build_deepsense_profile, count_parameters, measure_window_times_s
from uavsim.learning.sensing.model import SensingModel
from uavsim.learning.sensing.pruning import Pruner, get_group_widths, select_top_units
from uavsim.results import CategoricalColumn, write_csv
from uavsim.scenario.config_model import (
    FileReference,
    FractionBelowOne,
    OpenUnitFraction,
    PositiveFraction,
    StrictFlag,
    define_key,
)
from uavsim.training.sensing.base import SensingTrainer, compute_window_losses, score_network
from uavsim.training.sensing.options import SensingTrainerConfig
lazy from uavsim.training.plots import write_training_plot
lazy from uavsim.training.sensing import plots

THRESHOLD_RAMP_FRACTION = 0.75  # the threshold rises during this fraction of the compression phase


class DeepIotConfig(SensingTrainerConfig):
    pretrained: FileReference | None = define_key(None, doc="A model trained on the same data; skips pretraining")
    pretraining: OpenUnitFraction = define_key(0.4, doc="The fraction of steps for pretraining", source="our choice")
    fine_tuning: OpenUnitFraction = define_key(0.25, doc="The fraction of steps for fine-tuning", source="our choice")
    keep: OpenUnitFraction = define_key(
        0.1, doc="The fraction of parameters to keep, which sets the threshold", source="our choice"
    )
    final_threshold: OpenUnitFraction | None = define_key(
        None, doc="Instead of `keep`: the value to which the threshold rises linearly"
    )
    decay: FractionBelowOne = define_key(0.5, doc="The factor on probabilities below the threshold", source="DeepIoT")
    first_probability: OpenUnitFraction = define_key(0.5, doc="Approximate initial keep probability", source="DeepIoT")
    compressor_learning_rate: PositiveFraction = define_key(0.001, doc="The learning rate of RMSProp", source="DeepIoT")
    baselines: StrictFlag = define_key(True, doc="Also prune by magnitude, and train from scratch", source="our choice")

    def get_ignored_keys(self) -> Mapping[str, str]:
        ignored_keys = {"keep": "`final_threshold`"} if self.final_threshold else {}
        return ignored_keys | ({"network": "`pretrained`"} if self.pretrained else {})


class DeepIotTrainer(SensingTrainer):
    """Compresses a DeepSense network by DeepIoT (Yao et al. 2017).

    1. Pretraining trains the original network.
    2. An LSTM, the compressor, gives every filter, GRU unit and dense unit a keep probability p. Below a threshold τ, p
       is multiplied by `decay`. A copy of the original, the critic, trains under masks sampled from p. Over three
       quarters of this phase, τ rises so that the parameters above it fall geometrically to the fraction `keep`.
    3. Units below τ are removed, though never a layer's last, and the smaller dense network is fine-tuned.

    Both baselines shrink every layer by the same fraction, to at most DeepIoT's parameter count, and train for the same
    total steps. `magnitude` keeps the units with the largest weights, and `scratch` is randomly initialised.
    """

    kind = "deepiot"
    optimiser_key_format = "{}_optimiser"
    Options = DeepIotConfig
    options: DeepIotConfig

    def build_networks(self) -> None:
        config, step_count = self.options, self.step_count
        start, stop = round(step_count * config.pretraining), step_count - round(step_count * config.fine_tuning)
        if not 0 < start < stop < step_count:
            reason = f"yields a phase of 0 steps: compression would run from step {start} to {stop} of {step_count}."
            raise InputError(f"{reason} Reduce pretraining or fine_tuning, or increase steps.", "options.pretraining")
        self._compression_steps, self._tuning_steps = range(start, stop), range(stop, step_count)
        self.network = self._read_pretrained(config.pretrained.path) if config.pretrained else self.create_network()
        self._networks = {"original": self.network}
        self._original_parameter_count = count_parameters(self.network)
        self._pruner = Pruner(copy.deepcopy(self.network))
        self._compressor = Compressor(self._pruner.build_weight_matrices(), config.first_probability)
        optimiser = torch.optim.RMSprop(self._compressor.parameters(), config.compressor_learning_rate, foreach=True)
        self.register_module("original", self.network)
        self.register_module("critic", self._pruner.network)
        self.register_module("compressor", self._compressor, optimiser)
        min_widths = dict.fromkeys(self._pruner.group_widths, 1)
        min_fraction = self._pruner.count_parameters(min_widths) / self._original_parameter_count
        if not config.final_threshold and config.keep < min_fraction:
            reason = f"must be at least {min_fraction:.2g}, which is one unit in each layer, not {config.keep:g}."
            raise InputError(reason, "options.keep")

    def _read_pretrained(self, path: Path) -> DeepSense:
        model, expected = SensingModel.read(path), self.preprocessing
        actual, architecture = model.preprocessing, model.network.architecture
        names = [field.name for field in fields(expected) if field.name not in ("mean", "std")]
        differing_fields = [name for name in names if getattr(actual, name) != getattr(expected, name)]
        if architecture.output_count != expected.output_count:
            differing_fields.append("output_count")
        if len(actual.mean) != len(expected.mean) or not np.allclose(actual.mean, expected.mean):
            differing_fields.append("mean")
        if differing_fields:
            reason = f"has preprocessing that differs from options.data in: {', '.join(differing_fields)}."
            hint = "Use its original options.data and seed, so that its training data excludes the held-out persons."
            raise InputError(f"{reason} {hint}", "options.pretrained")
        network = DeepSense(architecture, self.options.network.filter_dropout, self.options.network.gru_dropout)
        network.load_state_dict(model.network.state_dict())
        return network

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        super().restore(state)
        if self.step_index > self._compression_steps.start:
            with use_torch_seed(self.seed):  # deterministic: fine-tuning modifies neither critic nor compressor
                self._prune_critic(min(self.step_index, self._tuning_steps.start))
            super().restore(state)

    def train_steps(self, steps: range) -> dict[str, float]:
        loss, pretraining_steps, tuning_steps = math.nan, range(self._compression_steps.start), self._tuning_steps
        if phase_steps := _intersect_ranges(steps, pretraining_steps):
            if not self.options.pretrained:
                loss = self.train_supervised("original", phase_steps, pretraining_steps)
            self._pruner.network.load_state_dict(self.network.state_dict())
        if phase_steps := _intersect_ranges(steps, self._compression_steps):
            loss = self._train_compressor(phase_steps)
            self._prune_critic(phase_steps.stop)
        if phase_steps := _intersect_ranges(steps, tuning_steps):
            loss = self.train_supervised("deepiot", phase_steps, tuning_steps)
            # Each baseline runs proportionally more steps, so that it ends with the same step count as DeepIoT.
            step_budgets = {"magnitude": self.step_count - len(pretraining_steps), "scratch": self.step_count}
            offsets = phase_steps.start - tuning_steps.start, phase_steps.stop - tuning_steps.start
            for name, budget in step_budgets.items() if self.options.baselines else ():
                baseline_steps = range(*(offset * budget // len(tuning_steps) for offset in offsets))
                self.train_supervised(name, baseline_steps, range(budget))
        metrics = {"loss": loss, "kept_share": count_parameters(self.network) / self._original_parameter_count}
        return metrics | {f"validation_{self.score_name}": score_network(self.network, self.data.validation)}

    def _train_compressor(self, steps: range) -> float:
        """Update the critic under sampled masks, then the compressor on the same losses. Return the critic's loss."""
        pending_losses = []

        def compute_critic_loss(indices: Tensor, step: int) -> Tensor:
            batch = self.build_augmented_batch(self.data.train, indices)
            probabilities, masks = self._compressor(self._pruner.build_weight_matrices()), {}
            for group, is_kept in self._apply_threshold(probabilities, step + 1).items():
                probabilities[group] = probabilities[group] * torch.where(is_kept > 0, 1, self.options.decay)
                masks[group] = torch.bernoulli(probabilities[group].detach().expand(len(indices), -1))
            losses = compute_window_losses(self._pruner.network(batch.spectra, batch.interval_mask, masks), batch)
            pending_losses.append(self._compressor.compute_reinforce_loss(probabilities, masks, losses.detach()))
            return losses.mean()

        critic_objective = self.build_objective("critic", compute_critic_loss, self._compression_steps)
        optimiser = self.optimisers["compressor"]
        compressor_objective = TrainingObjective("compressor", lambda *_: pending_losses.pop(), optimiser)
        return self.run_objectives(steps, critic_objective, compressor_objective)["critic"]

    def _apply_threshold(self, probabilities: UnitGates, step: int) -> UnitGates:
        """Return gates of 1 for the top unit of each group and for units at or above the threshold of `step`."""
        config, phase_steps = self.options, self._compression_steps
        progress = min(1, (step - phase_steps.start) / (THRESHOLD_RAMP_FRACTION * len(phase_steps)))
        units = [(value, group) for group, values in probabilities.items() for value in sorted(values.tolist())[:-1]]
        threshold = progress * (config.final_threshold or 0)
        unit_groups = [group for probability, group in sorted(units, reverse=True) if probability >= threshold]
        max_fraction = math.inf if config.final_threshold else config.keep**progress
        max_parameter_count = self._original_parameter_count * max_fraction
        return select_top_units(probabilities, self._pruner.find_max_widths(unit_groups, max_parameter_count))

    def _prune_critic(self, step: int) -> None:
        """Set `network` to the critic as pruned at `step`. When fine-tuning starts, register it and the baselines."""
        with torch.no_grad():
            probabilities = self._compressor(self._pruner.build_weight_matrices())
        masks = self._apply_threshold(probabilities, step)
        gates: UnitGates = {group: mask * probabilities[group] for group, mask in masks.items()}
        self.network = self._pruner.build_pruned_network(gates)
        if step < self._tuning_steps.start:
            return
        pruned_networks = {"deepiot": self.network}
        if self.options.baselines:
            pruner = Pruner(self._networks["original"])
            widths = pruner.compute_uniform_widths(count_parameters(self.network))
            gates = select_top_units(pruner.compute_unit_magnitudes(), widths)
            pruned_networks["magnitude"] = pruner.build_pruned_network(gates)
            pruned_networks["scratch"] = pruner.build_untrained_network(widths)
        for name, network in pruned_networks.items():
            self._networks[name] = network
            self.register_module(name, network)

    def write(self, directory: Path, recipe: str, **metadata: Any) -> None:
        super().write(directory, recipe, **metadata)
        for name in self._networks.keys() - {"deepiot"}:
            model = SensingModel(self._networks[name], self.preprocessing)
            model.write_files(directory / f"{name}.safetensors", self.kind, recipe=recipe)

    def evaluate(self, directory: Path) -> dict[str, Any]:
        networks, interval_count = list(self._networks.values()), self.preprocessing.interval_count
        profiles = [build_deepsense_profile(network, interval_count) for network in networks]
        scores = [score_network(network, self.data.test) for network in networks]
        with use_torch_seed(self.seed):
            times_s, batched_times_s = (measure_window_times_s(networks, interval_count, size) for size in (1, 32))
        table: dict[str, Any] = {
            "method": CategoricalColumn.from_values(self._networks),
            self.score_name: np.array(scores),
            "parameters": np.array([profile.parameters for profile in profiles]),
            "macs": np.array([profile.macs for profile in profiles]),
            "time_s": np.array(times_s),
            "batched_time_s": np.array(batched_times_s),
        }
        write_csv(directory / "compression.csv", table)
        summary = self.build_base_summary() | {"original_parameters": self._original_parameter_count}
        summary["removed_share"] = 1 - count_parameters(self.network) / self._original_parameter_count
        width_table: dict[str, Any] = {"layer": CategoricalColumn.from_values(self._pruner.group_widths)}
        for (method, network), score in zip(self._networks.items(), scores, strict=True):
            width_table[method] = np.array([*get_group_widths(network.architecture).values()])
            summary[self.score_name if method == "deepiot" else f"{method}_{self.score_name}"] = score
        write_csv(directory / "widths.csv", width_table)
        summary["speed_up"] = times_s[0] / times_s[1]
        return summary | {"batched_speed_up": batched_times_s[0] / batched_times_s[1]}

    def draw(self, directory: Path) -> None:
        is_synthetic = bool(self.data.motions)
        write_training_plot(plots.plot_compression_trade_off, directory, "compression", is_synthetic=is_synthetic)
        write_training_plot(plots.plot_layer_widths, directory, "widths")


def _intersect_ranges(first: range, second: range) -> range:
    return range(max(first.start, second.start), min(first.stop, second.stop))
