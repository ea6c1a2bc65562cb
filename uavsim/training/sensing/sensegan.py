"""The trainer of SenseGAN and of its baseline, which is the same classifier trained on the labelled windows only."""

import copy
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field, StrictFloat
from torch import Tensor
from torch.nn import functional

from uavsim.errors import InputError
from uavsim.learning.loop import TrainingObjective, optimise_objectives
from uavsim.learning.sensing import sensegan
from uavsim.learning.sensing.backbone import average_over_intervals
from uavsim.learning.sensing.windows import SensingBatch
from uavsim.scenario.config_model import PositiveFraction, define_key
from uavsim.training.sensing.base import SensingTrainer, compute_window_losses, score_network
from uavsim.training.sensing.options import SensingTrainerConfig

_RAMP_START, _RAMP_END = 0.1, 0.4  # fractions of the steps between which the unsupervised weight rises from 0 to 1
_SHARPENING_FACTOR = 2
_GAN_LEARNING_RATE, _GAN_BETAS = 1e-3, (0.5, 0.9)


class SenseGanConfig(SensingTrainerConfig):
    labelled: PositiveFraction = define_key(0.1, doc="The fraction of the training labels to keep", source="SenseGAN")
    discriminator_weight: Annotated[StrictFloat, Field(ge=0, le=100)] = define_key(
        0.8, doc="The weight of the discriminator in the pseudo-labels. 0 is plain self-training", source="our choice"
    )


class SenseGanTrainer(SensingTrainer):
    """Trains a DeepSense classifier from few labels, with SenseGAN's generator and discriminator (Yao et al. 2018).

    The classifier C minimises the cross-entropy of labelled windows, plus that of augmented unlabelled windows against
    softmax(2 (C(h) + w D(h))), for the features h, the discriminator D and `discriminator_weight` w. D biases the
    predictions toward the class distribution of the labelled windows, which should match that of the unlabelled ones.

    D and the generator work on those features, and minimise Wasserstein losses with a gradient penalty of weight 10.
    The weight of the unlabelled term rises from 0 to 1 between 10% and 40% of the steps.

    The labelled windows do not overlap, and each class keeps at least one. The baseline is the same classifier with the
    same initial weights and labelled batches. Validation labels select nothing.
    """

    kind = "sensegan"
    Options = SenseGanConfig
    options: SenseGanConfig
    _labelled_batch: SensingBatch  # `_compute_classifier_loss` sets these three attributes in each step
    _real_pairs: sensegan.FeatureLabelPairs
    _predicted_pairs: sensegan.FeatureLabelPairs

    def build_networks(self) -> None:
        if not self.preprocessing.classes:
            raise InputError("has regression targets, but SenseGAN requires class labels. Set `label`.", "options.data")
        self.labelled_windows, self._labelled_fraction = self.data.train, 1.0
        if self.options.labelled < 1:
            candidates = sensegan.select_non_overlapping_windows(self.data.train)
            windows = self.labelled_windows = sensegan.sample_stratified_windows(candidates, self.options.labelled)
            self._labelled_fraction = (windows.interval_counts.sum() / candidates.interval_counts.sum()).item()
        self.network = self.create_network()
        self._baseline = copy.deepcopy(self.network)
        dimensions = self.network.architecture.gru_units[-1], self.preprocessing.output_count
        self._generator = sensegan.FeatureGenerator(*dimensions)
        self._discriminator = sensegan.Discriminator(*dimensions)
        self.register_module("classifier", self.network)
        self.register_module("baseline", self._baseline)
        for name, module in (("generator", self._generator), ("discriminator", self._discriminator)):
            optimiser = torch.optim.Adam(module.parameters(), _GAN_LEARNING_RATE, _GAN_BETAS, fused=True)
            self.register_module(name, module, optimiser)

    def train_steps(self, steps: range) -> dict[str, float]:
        objectives = [
            self.build_objective("classifier", self._compute_classifier_loss),
            self.build_objective("baseline", self._compute_baseline_loss),
            TrainingObjective("discriminator", self._compute_discriminator_loss, self.optimisers["discriminator"]),
            TrainingObjective("generator", self._compute_generator_loss, self.optimisers["generator"]),
        ]
        losses = optimise_objectives(objectives, len(self.data.unlabelled_pool), self.options.batch_size, steps)
        return {
            "classifier_loss": losses["classifier"],
            "discriminator_loss": losses["discriminator"],
            "validation_accuracy": score_network(self.network, self.data.validation),
            "baseline_accuracy": score_network(self._baseline, self.data.validation),
        }

    def _compute_classifier_loss(self, indices: Tensor, step: int) -> Tensor:
        """Return the supervised loss, plus the cross-entropy on pseudo-labels from classifier and discriminator."""
        batch_size, pool = self.options.batch_size, self.data.unlabelled_pool
        labelled_indices = torch.randint(len(self.labelled_windows), (batch_size,))
        batch = self._labelled_batch = self.build_augmented_batch(self.labelled_windows, labelled_indices)
        with torch.no_grad():
            clean_features = self._extract_features(pool.build_batch(indices))
            clean_logits = self.network.apply_head(clean_features)
            combined_logits = clean_logits + self.options.discriminator_weight * self._discriminator(clean_features)
        features = self._extract_features(batch, self.build_augmented_batch(pool, indices))
        one_hot_labels = functional.one_hot(batch.targets, self.preprocessing.output_count).float()
        self._real_pairs = sensegan.FeatureLabelPairs(features[:batch_size].detach(), one_hot_labels)
        self._predicted_pairs = sensegan.FeatureLabelPairs(clean_features, clean_logits.softmax(1))
        logits, pseudo_labels = self.network.apply_head(features), (_SHARPENING_FACTOR * combined_logits).softmax(1)
        weight = min(1.0, max(0.0, (step / self.step_count - _RAMP_START) / (_RAMP_END - _RAMP_START)))
        supervised_loss = compute_window_losses(logits[:batch_size], batch).mean()
        return supervised_loss + weight * functional.cross_entropy(logits[batch_size:], pseudo_labels)

    def _compute_baseline_loss(self, indices: Tensor, step: int) -> Tensor:
        batch = self._labelled_batch
        return compute_window_losses(self._baseline(batch.spectra, batch.interval_mask), batch).mean()

    def _compute_discriminator_loss(self, indices: Tensor, step: int) -> Tensor:
        generated_pairs = self._generator(self._real_pairs.labels)
        return self._discriminator.compute_loss(self._real_pairs, generated_pairs, self._predicted_pairs)

    def _compute_generator_loss(self, indices: Tensor, step: int) -> Tensor:
        return -self._discriminator.score_pairs(self._generator(self._real_pairs.labels)).mean()

    def _extract_features(self, *batches: SensingBatch) -> Tensor:
        *_, features = self.network.iterate_block_features(torch.cat([batch.spectra for batch in batches]))
        return average_over_intervals(features, torch.cat([batch.interval_mask for batch in batches]))

    def evaluate(self, directory: Path) -> dict[str, Any]:
        accuracy = score_network(self.network, self.data.test)
        baseline_accuracy = score_network(self._baseline, self.data.test)
        summary = self.build_base_summary()
        summary |= {"labelled_windows": len(self.labelled_windows), "labelled_share": self._labelled_fraction}
        summary |= {"accuracy": accuracy, "baseline_accuracy": baseline_accuracy}
        return summary | {"gain": accuracy - baseline_accuracy}
