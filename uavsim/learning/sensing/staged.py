"""DeepSense in stages, each of which ends in an exit with calibrated confidence."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from os import PathLike
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional
lazy from scipy.optimize import minimize_scalar

from uavsim.errors import InputError
from uavsim.io.weights import MODEL_FILE_NAME, read_weights, write_weights
from uavsim.learning.layer_costs import BITS_PER_VALUE, build_layer_profile
from uavsim.learning.loop import export_state, restore_state
from uavsim.learning.sensing.backbone import DeepSense, average_over_intervals
from uavsim.learning.sensing.costs import build_deepsense_profile
from uavsim.learning.sensing.model import SensingModel
from uavsim.learning.sensing.windows import SensingPreprocessing
from uavsim.models import Layer, ModelProfile

CALIBRATION_BIN_COUNT = 10
_EXIT_WEIGHTS_FILE_NAME = "exits.safetensors"
_INVERSE_TEMPERATURE_BOUNDS = (0.05, 5.0)  # prevents a confidence of 1 for an exit with no validation errors


class StagedNetwork(nn.Module):
    """The backbone with early exits. The head of the backbone is the last exit.

    If `exit_positions` are block names, a stage runs some layers on the whole window. If they are interval counts, a
    stage runs the whole network on the next intervals, starting from the previous GRU state.
    """

    temperatures: Tensor

    def __init__(self, backbone: DeepSense, exit_positions: Sequence[str | int]) -> None:
        super().__init__()
        self.backbone, self.exit_positions = backbone, tuple(exit_positions)
        architecture = backbone.architecture
        widths = [architecture.feature_widths.get(str(key), architecture.gru_units[-1]) for key in exit_positions]
        self.heads = nn.ModuleList(nn.Linear(width, architecture.output_count) for width in widths)
        self.register_buffer("temperatures", torch.ones(len(exit_positions) + 1))

    def forward(self, spectra: Tensor, interval_mask: Tensor) -> Tensor:
        """Return uncalibrated logits of shape (window, exit, class)."""
        block_names, logits = list(self.backbone.architecture.feature_widths), []
        features = list(self.backbone.iterate_block_features(spectra))
        for position, head in zip(self.exit_positions, self.heads, strict=True):
            block_index, stop = (block_names.index(position), None) if isinstance(position, str) else (-1, position)
            logits.append(head(average_over_intervals(features[block_index][:, :stop], interval_mask[:, :stop])))
        return torch.stack([*logits, self.backbone.apply_head(average_over_intervals(features[-1], interval_mask))], 1)

    def compute_probabilities(self, logits: Tensor) -> Tensor:
        """Convert the `logits` that this network returns to calibrated probabilities, by temperature scaling."""
        return (logits.double() / self.temperatures[:, None]).softmax(2)

    def build_profile(self, interval_count: int) -> ModelProfile:
        """Return the costs of one window, with one layer for each stage including its exit."""
        profile = build_deepsense_profile(self.backbone, interval_count)
        *blocks, last_exit = profile.layers
        is_temporal = isinstance(self.exit_positions[0], int)
        stages = self._split_by_time(profile, interval_count) if is_temporal else self._split_by_block(blocks)
        early_exits = [
            build_layer_profile("", head.get_parameter("weight").numel(), 0, head.parameters()) for head in self.heads
        ]
        layers = [
            _merge_layers([stage, head], (head if head is last_exit else stage).output_bits, f"stage{depth}")
            for depth, (stage, head) in enumerate(zip(stages, [*early_exits, last_exit], strict=True), 1)
        ]
        return ModelProfile("staged", profile.input_bits, tuple(layers))

    def _split_by_block(self, blocks: list[Layer]) -> Iterator[Layer]:
        end_indices = [index + 1 for index, block in enumerate(blocks) if block.name in self.exit_positions]
        for start, end in pairwise([0, *end_indices, len(blocks)]):
            yield _merge_layers(blocks[start:end], blocks[end - 1].output_bits)

    def _split_by_time(self, profile: ModelProfile, interval_count: int) -> Iterator[Layer]:
        """Yield stages that output the GRU states, feature sum and remaining input. Only stage 1 counts the weights."""
        body, gru_units = _merge_layers(profile.layers[:-1], 0), self.backbone.architecture.gru_units
        state_bits = (sum(gru_units) + gru_units[-1]) * BITS_PER_VALUE
        for start, end in pairwise([0, *map(int, self.exit_positions), interval_count]):
            output_bits = state_bits + profile.input_bits * (interval_count - end) // interval_count
            stage = replace(body, macs=body.macs * (end - start) // interval_count, output_bits=output_bits)
            yield replace(stage, memory_bytes=0, parameters=0) if start else stage


def _merge_layers(layers: Sequence[Layer], output_bits: int, name: str = "") -> Layer:
    profile = ModelProfile(name, 0, tuple(layers))
    return Layer(profile.memory_bytes, profile.macs, output_bits, name, profile.parameters)


def write_exits(directory: Path, network: StagedNetwork) -> None:
    """Write the early exits and the temperatures, which the model file of the backbone does not contain."""
    arrays = export_state({"heads": network.heads}) | {"temperatures": network.temperatures.numpy()}
    write_weights(directory / _EXIT_WEIGHTS_FILE_NAME, "exits", {"exits": network.exit_positions}, arrays)


def read_staged(folder: str | PathLike[str]) -> tuple[StagedNetwork, SensingPreprocessing]:
    """Read the network and its preprocessing from `folder`, the output directory of a `staged` training."""
    model, path = SensingModel.read(Path(folder, MODEL_FILE_NAME)), Path(folder, _EXIT_WEIGHTS_FILE_NAME)
    header, arrays = read_weights(path, "exits")
    try:
        network = StagedNetwork(model.network, header["exits"][: len(arrays)])
        restore_state({"heads": network.heads}, arrays)
        network.temperatures.copy_(torch.tensor(arrays["temperatures"]))
    except KeyError, TypeError, RuntimeError:
        raise InputError(f"is corrupt, or does not match {MODEL_FILE_NAME}. Copy both again.", file=path) from None
    return network.eval(), model.preprocessing


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """Return the divisor of `logits` that maximises the likelihood of `labels`. It changes no predicted class."""

    def compute_loss(inverse_temperature: float) -> float:
        return functional.cross_entropy(inverse_temperature * logits.double(), labels).item()

    return 1 / float(minimize_scalar(compute_loss, bounds=_INVERSE_TEMPERATURE_BOUNDS, method="bounded").x)


def compute_calibration_error(confidences: Tensor, is_correct: Tensor) -> float:
    """Return the expected calibration error: the mean gap between confidence and accuracy over equal-width bins."""
    bin_indices = (confidences * CALIBRATION_BIN_COUNT).long().clamp(max=CALIBRATION_BIN_COUNT - 1)
    return torch.bincount(bin_indices, confidences.double() - is_correct.double()).abs().sum().item() / len(confidences)
