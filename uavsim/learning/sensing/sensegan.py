"""SenseGAN (Yao et al. 2018): the generator and the discriminator that are trained against a DeepSense classifier.

Both operate on the classifier's features of a window. On spectra, as in the paper, a discriminator trained with few
labels separates the classes less accurately than the classifier that it should improve.
"""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from uavsim.learning.sensing.windows import WindowDataset

NOISE_DIMENSION = 16
HIDDEN_UNIT_COUNT = 64
GRADIENT_PENALTY_WEIGHT = 10


class FeatureLabelPairs(NamedTuple):
    features: Tensor  # (window, feature)
    labels: Tensor  # (window, class) probabilities


def _build_mlp(input_size: int, output_size: int) -> nn.Sequential:
    layers = [nn.Linear(input_size, HIDDEN_UNIT_COUNT), nn.LeakyReLU(0.2)]
    layers += [nn.Linear(HIDDEN_UNIT_COUNT, HIDDEN_UNIT_COUNT), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Linear(HIDDEN_UNIT_COUNT, output_size))


class FeatureGenerator(nn.Module):
    """Generates features from labels and noise. Like the outputs of a GRU, the features lie between -1 and 1."""

    def __init__(self, feature_count: int, class_count: int) -> None:
        super().__init__()
        self.layers = _build_mlp(class_count + NOISE_DIMENSION, feature_count)

    def forward(self, labels: Tensor) -> FeatureLabelPairs:
        noise = torch.randn(len(labels), NOISE_DIMENSION)
        return FeatureLabelPairs(self.layers(torch.cat([labels, noise], 1)).tanh(), labels)


class Discriminator(nn.Module):
    """Maps features to one score per class. A higher score means that the feature-class pair is more likely real."""

    def __init__(self, feature_count: int, class_count: int) -> None:
        super().__init__()
        self.layers = _build_mlp(feature_count, class_count)

    def forward(self, features: Tensor) -> Tensor:
        scores: Tensor = self.layers(features)
        return scores

    def score_pairs(self, pairs: FeatureLabelPairs) -> Tensor:
        """Return the exact expected score of each pair under its label distribution, so no label is sampled."""
        return (self.forward(pairs.features) * pairs.labels).sum(1)

    def compute_loss(self, real_pairs: FeatureLabelPairs, *fake_batches: FeatureLabelPairs) -> Tensor:
        """Return the Wasserstein loss, plus a penalty on gradient norms other than 1 between real and fake pairs."""
        fake_pairs = FeatureLabelPairs(*(torch.cat(tensors).detach() for tensors in zip(*fake_batches, strict=True)))
        fake_count = len(fake_pairs.labels)
        real_indices, weights = torch.randint(len(real_pairs.labels), (fake_count,)), torch.rand(fake_count, 1)
        features = torch.lerp(real_pairs.features[real_indices], fake_pairs.features, weights).requires_grad_()
        labels = torch.lerp(real_pairs.labels[real_indices], fake_pairs.labels, weights)
        interpolated_pairs = FeatureLabelPairs(features, labels)
        (gradients,) = torch.autograd.grad(self.score_pairs(interpolated_pairs).sum(), features, create_graph=True)
        penalty: Tensor = ((torch.linalg.vector_norm(gradients, dim=1) - 1) ** 2).mean()
        wasserstein_loss = self.score_pairs(fake_pairs).mean() - self.score_pairs(real_pairs).mean()
        return wasserstein_loss + GRADIENT_PENALTY_WEIGHT * penalty


def select_non_overlapping_windows(windows: WindowDataset) -> WindowDataset:
    """Greedily select disjoint `windows`, and narrow their `bounds` so that augmentation reads nothing outside them."""
    end_indices = windows.start_indices + windows.interval_counts * windows.preprocessing.point_count
    bounds, selected_indices, previous_end = torch.stack([windows.start_indices, end_indices], 1), [], 0
    for index, (start, end) in enumerate(bounds.tolist()):
        if start >= previous_end:
            selected_indices.append(index)
            previous_end = end
    return replace(windows, bounds=bounds)[torch.tensor(selected_indices)]


def sample_stratified_windows(windows: WindowDataset, fraction: float) -> WindowDataset:
    """Return a random `fraction` of the `windows` of each class, and at least one per class."""
    permutation = torch.randperm(len(windows))
    strata = [permutation[windows.labels[permutation] == label] for label in sorted(set(windows.labels.tolist()))]
    return windows[torch.cat([indices[: max(1, round(fraction * len(indices)))] for indices in strata])]
