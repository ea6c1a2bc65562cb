"""The base class of the sensing trainers: data, networks, optimisers, checkpoints and scores."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import Optimizer

from uavsim.errors import InputError
from uavsim.io.weights import MODEL_FILE_NAME
from uavsim.learning import loop
from uavsim.learning.sensing.backbone import DeepSense, average_over_intervals
from uavsim.learning.sensing.costs import build_deepsense_profile, count_parameters
from uavsim.learning.sensing.model import SensingModel, compute_network_outputs
from uavsim.learning.sensing.windows import EVALUATION_BATCH_SIZE, SensingBatch, WindowDataset
from uavsim.scenario.limits import check_limit
from uavsim.training.sensing.data import load_sensing_data
from uavsim.training.sensing.options import SensingTrainerConfig

WARM_UP_FRACTION, BATCH_NORM_FREEZE_FRACTION = 0.1, 0.2  # fractions of a learning rate cycle
MAX_GRADIENT_NORM = 1.0
MAX_PARAMETER_COUNT, MAX_ACTIVATION_COUNT = 20_000_000, 200_000_000


def compute_window_losses(outputs: Tensor, batch: SensingBatch) -> Tensor:
    """Return the loss of each window: cross-entropy, or the mean squared error of standardised targets."""
    if batch.targets.dim() == 1:
        return functional.cross_entropy(outputs, batch.targets, reduction="none")
    return average_over_intervals((outputs - batch.targets) ** 2, batch.interval_mask).mean(1)


def score_network(network: DeepSense, windows: WindowDataset) -> float:
    """Return the accuracy or, for regression, R² relative to the training variance. Return NaN without `windows`."""
    if not len(windows):
        return math.nan
    outputs = compute_network_outputs(network, windows)
    if windows.preprocessing.classes:
        return (outputs.argmax(1) == windows.labels).double().mean().item()
    output_batches = torch.split(outputs, EVALUATION_BATCH_SIZE)
    losses = torch.cat(list(map(compute_window_losses, output_batches, windows.iterate_batches(), strict=True)))
    return 1 - (losses @ windows.interval_counts.float() / windows.interval_counts.sum()).item()


class SensingTrainer(ABC):
    """Implements the Trainer protocol. Subclasses implement `build_networks` and `train_steps`."""

    kind: ClassVar[str]
    Options: ClassVar[type[SensingTrainerConfig]] = SensingTrainerConfig
    optimiser_key_format: ClassVar[str] = "{} optimiser"  # the checkpoint key of a module's optimiser
    network: DeepSense  # the network that is saved as the model

    def __init__(self, options: SensingTrainerConfig, seed: int, step_count: int) -> None:
        self.options, self.seed, self.step_count, self.step_index = options, seed, step_count, 0
        self.modules: dict[str, nn.Module] = {}
        self.optimisers: dict[str, Optimizer] = {}
        with loop.use_torch_seed(seed):
            self.data = load_sensing_data(options.data, seed)
            self.preprocessing = self.data.train.preprocessing
            self.score_name = "accuracy" if self.preprocessing.classes else "r2"
            for key, value in options.augment.model_dump().items():
                if value and key != "noise" and self.preprocessing.targets:
                    reason = f"is {value:g}, but this augmentation invalidates regression targets. Set it to 0."
                    raise InputError(reason, f"options.augment.{key}")
            self.build_networks()

    @abstractmethod
    def build_networks(self) -> None:
        """Create the networks, and pass each to `register_module`. Torch is already seeded."""

    @abstractmethod
    def train_steps(self, steps: range) -> dict[str, float]:
        """Run `steps`, and return the metrics for the learning curve. Torch is already seeded."""

    def create_network(self, outputs_per_target: int = 1) -> DeepSense:
        """Return an untrained network. Raise InputError if `options.network` exceeds a size limit."""
        config, key = self.options.network, "options.network"
        architecture = config.build_architecture(self.preprocessing, outputs_per_target)
        with torch.device("meta"):
            parameter_count = count_parameters(DeepSense(architecture))
        check_limit(MAX_PARAMETER_COUNT, parameter_count, "parameters", key, "Use narrower layers.")
        sensor_activation_count = architecture.point_count * sum(map(sum, architecture.sensor_filters))
        interval_count = max(self.options.batch_size, EVALUATION_BATCH_SIZE) * self.preprocessing.interval_count
        activation_count = interval_count * (sensor_activation_count + sum(architecture.feature_widths.values()))
        hint = "Use narrower layers, or fewer intervals or points."
        check_limit(MAX_ACTIVATION_COUNT, activation_count, "activations per batch", key, hint)
        return DeepSense(architecture, config.filter_dropout, config.gru_dropout)

    def register_module(self, name: str, module: nn.Module, optimiser: Optimizer | None = None) -> None:
        """Add `module` and its `optimiser`, by default AdamW as configured, to the checkpoint."""
        config = self.options
        self.modules[name] = module
        self.optimisers[name] = optimiser or torch.optim.AdamW(
            module.parameters(), config.learning_rate, config.betas, weight_decay=config.weight_decay, fused=True
        )

    def build_objective(self, name: str, loss: loop.LossFunction, cycle: range | None = None) -> loop.TrainingObjective:
        """Return an objective for module `name`, with a learning rate schedule over `cycle`, by default all steps."""
        schedule = partial(self._compute_learning_rate, cycle or range(self.step_count))
        return loop.TrainingObjective(name, loss, self.optimisers[name], schedule, MAX_GRADIENT_NORM)

    def _compute_learning_rate(self, cycle: range, step: int) -> float:
        if self.options.schedule == "constant":
            return self.options.learning_rate
        progress = (step - cycle.start + 0.5) / len(cycle)
        cosine_decay = (1 + math.cos(math.pi * (progress - WARM_UP_FRACTION) / (1 - WARM_UP_FRACTION))) / 2
        return self.options.learning_rate * min(progress / WARM_UP_FRACTION, cosine_decay)

    def run_objectives(self, steps: range, *objectives: loop.TrainingObjective) -> dict[str, float]:
        """Optimise `objectives` on batches of training windows, and return the mean loss by objective name."""
        return loop.optimise_objectives(objectives, len(self.data.train), self.options.batch_size, steps)

    def build_augmented_batch(self, windows: WindowDataset, indices: Tensor) -> SensingBatch:
        return windows.build_batch(indices, self.options.augment.to_augmentation())

    def train_supervised(self, name: str, steps: range, cycle: range | None = None) -> float:
        """Train module `name` with the DeepSense loss for `steps` of `cycle`, and return the mean loss."""

        def compute_loss(indices: Tensor, step: int) -> Tensor:
            batch, network = self.build_augmented_batch(self.data.train, indices), self.modules[name]
            self.set_batch_norm_mode(network, step, cycle)
            return compute_window_losses(network(batch.spectra, batch.interval_mask), batch).mean()

        return self.run_objectives(steps, self.build_objective(name, compute_loss, cycle))[name]

    def set_batch_norm_mode(self, network: nn.Module, step: int, cycle: range | None = None) -> None:
        """For regression, freeze batch norm early in `cycle`, since batch statistics add noise to every estimate."""
        cycle = cycle or range(self.step_count)
        is_training = not self.preprocessing.targets or step - cycle.start <= BATCH_NORM_FREEZE_FRACTION * len(cycle)
        for module in network.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.train(is_training)

    def build_base_summary(self) -> dict[str, Any]:
        """Return the summary entries of every sensing trainer: the data, and the size of the saved network."""
        data_file, recordings = self.options.data.file, self.data.recordings
        profile = build_deepsense_profile(self.network, self.preprocessing.interval_count)
        summary: dict[str, Any] = {"data": data_file.path.name if data_file else "synthetic"}
        summary |= {"sensors": self.preprocessing.sensors, "test_people": recordings["test"].person_ids}
        summary |= {f"{split}_windows": len(getattr(self.data, split)) for split in recordings}
        return summary | {"parameters": profile.parameters, "macs": profile.macs}

    def advance(self, until_step: int, seed: int) -> dict[str, float]:
        with loop.use_torch_seed(seed):
            metrics = self.train_steps(range(self.step_index, until_step))
        self.step_index = until_step
        if not all(weight.isfinite().all() for module in self.modules.values() for weight in module.parameters()):
            reason = f"is {self.options.learning_rate:g}, and training diverged. Decrease it."
            raise InputError(reason, "options.learning_rate")
        return {"step": until_step} | metrics

    def _get_checkpoint_components(self) -> dict[str, nn.Module | Optimizer]:
        return self.modules | {self.optimiser_key_format.format(name): self.optimisers[name] for name in self.modules}

    def state(self) -> dict[str, NDArray[Any]]:
        return loop.export_state(self._get_checkpoint_components()) | {"step": np.array([self.step_index])}

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        loop.restore_state(self._get_checkpoint_components(), state)
        self.step_index = int(state["step"][0])

    def write(self, directory: Path, recipe: str, **metadata: Any) -> None:
        model = SensingModel(self.network, self.preprocessing)
        model.write_files(directory / MODEL_FILE_NAME, self.kind, recipe=recipe, **metadata)
