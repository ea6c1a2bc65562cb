"""DeepSense (Yao et al. 2017): convolutions on each sensor's spectra, convolutions across sensors, GRUs and a head."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

SENSOR_KERNEL_SIZE = 3
type UnitGates = Mapping[str, Tensor]  # factors on unit outputs, by group name; shape (unit,) or (window, unit)


@dataclass(frozen=True)
class DeepSenseArchitecture:
    """The hyperparameters that determine the size of a network. An alias is the field's key in model files."""

    axis_counts: Annotated[tuple[int, ...], Field(alias="axes")]  # by sensor
    point_count: Annotated[int, Field(alias="points")]  # frequencies per spectrum
    sensor_filters: tuple[tuple[int, ...], ...]  # by sensor and layer; each sensor's last layer has the same width
    merge_filters: tuple[int, ...]
    merge_kernels: tuple[int, ...]
    keep_sensor_axis: bool  # whether merge layers keep the sensor axis, as in the authors' code, or reduce it to 1
    gru_units: tuple[int, ...]
    dense_units: tuple[int, ...]
    output_count: Annotated[int, Field(alias="outputs")]
    per_interval: bool  # whether outputs are per interval instead of per window

    @property
    def frequency_bin_count(self) -> int:
        """The length of the frequency axis after the unpadded sensor convolutions."""
        return self.point_count - (SENSOR_KERNEL_SIZE - 1) * len(self.sensor_filters[0])

    @property
    def merged_row_count(self) -> int:
        """The length of the sensor axis after a merge layer."""
        return len(self.axis_counts) if self.keep_sensor_axis else 1

    @property
    def feature_widths(self) -> dict[str, int]:
        """The output size per interval of each block, in the order of `DeepSense.iterate_block_features`."""
        widths = {"sensors": len(self.axis_counts) * self.frequency_bin_count * self.sensor_filters[0][-1]}
        map_size = self.merged_row_count * self.frequency_bin_count
        widths |= {f"merge{depth}": map_size * count for depth, count in enumerate(self.merge_filters, 1)}
        return widths | {f"gru{depth}": count for depth, count in enumerate(self.gru_units, 1)}

    def get_sensor_group_name(self, sensor_index: int, layer_index: int) -> str:
        """Return the gate group of a sensor layer. The last layers of all sensors share the group "stacked"."""
        is_last = layer_index == len(self.sensor_filters[sensor_index]) - 1
        return "stacked" if is_last else f"sensor{sensor_index + 1}.{layer_index + 1}"


class ConvolutionBlock(nn.Module):
    """Convolution, batch norm and ReLU on feature maps of shape (interval, filter, sensor, frequency)."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: tuple[int, int], is_padded: tuple[bool, bool]
    ) -> None:
        super().__init__()
        row_padding, bin_padding = ((size - 1) * flag for size, flag in zip(kernel_size, is_padded, strict=True))
        padding = (row_padding // 2, bin_padding // 2)
        self.convolution = nn.Conv2d(in_channels, out_channels, kernel_size, padding=padding, bias=False)
        self.norm = nn.BatchNorm2d(out_channels)
        self._asymmetric_padding = (0, bin_padding % 2, 0, row_padding % 2)

    def forward(self, feature_maps: Tensor, gate: Tensor | None) -> Tensor:
        if any(self._asymmetric_padding):
            feature_maps = functional.pad(feature_maps, self._asymmetric_padding)
        outputs = functional.relu(self.norm(self.convolution(feature_maps)), inplace=True)
        if gate is None:
            return outputs
        window_gates = gate.reshape(-1, gate.shape[-1])
        return outputs * window_gates.repeat_interleave(len(outputs) // len(window_gates), 0)[..., None, None]


class DeepSense(nn.Module):
    """The backbone network. Filter dropout removes whole filters, with one mask for all intervals of a window."""

    def __init__(
        self, architecture: DeepSenseArchitecture, filter_dropout: float = 0.0, gru_dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.architecture = architecture
        self.filter_dropout, self.gru_dropout = nn.Dropout(filter_dropout), nn.Dropout(gru_dropout)
        self.sensor_branches: list[list[ConvolutionBlock]] = []
        for axis_count, widths in zip(architecture.axis_counts, architecture.sensor_filters, strict=True):
            pairs = pairwise((2 * axis_count, *widths))
            branch = [ConvolutionBlock(*pair, (1, SENSOR_KERNEL_SIZE), (False, False)) for pair in pairs]
            self.sensor_branches.append(branch)
        self.merge_layers, is_padded = [], (architecture.keep_sensor_axis, True)
        in_channels, row_count = architecture.sensor_filters[0][-1], len(architecture.axis_counts)
        for out_channels, kernel_width in zip(architecture.merge_filters, architecture.merge_kernels, strict=True):
            self.merge_layers.append(ConvolutionBlock(in_channels, out_channels, (row_count, kernel_width), is_padded))
            in_channels, row_count = out_channels, architecture.merged_row_count
        widths = (row_count * architecture.frequency_bin_count * in_channels, *architecture.gru_units)
        self.gru_layers = [nn.GRU(*pair, batch_first=True) for pair in pairwise(widths)]
        widths = (widths[-1], *architecture.dense_units)
        self.dense_layers = [nn.Linear(*pair) for pair in pairwise(widths)]
        self.output = nn.Linear(widths[-1], architecture.output_count)
        # The lists above give mypy the element types. These containers define the tensor names in model files.
        self.sensor = nn.ModuleList([nn.ModuleList(branch) for branch in self.sensor_branches])
        self.merge = nn.ModuleList(self.merge_layers)
        self.gru = nn.ModuleList(self.gru_layers)
        self.dense = nn.ModuleList(self.dense_layers)

    def forward(self, spectra: Tensor, interval_mask: Tensor, gates: UnitGates | None = None) -> Tensor:
        """Return logits of shape (window, class) or, with `per_interval`, values (window, interval, output)."""
        *_, features = self.iterate_block_features(spectra, gates)
        if not self.architecture.per_interval:
            features = average_over_intervals(features, interval_mask)
        return self.apply_head(features, gates)

    def apply_head(self, features: Tensor, gates: UnitGates | None = None) -> Tensor:
        """Apply the dense layers and the output layer to the `features` of the last block."""
        for depth, layer in enumerate(self.dense_layers, 1):
            features = functional.relu(layer(features))
            if gates:
                gate = gates[f"dense{depth}"]
                features = features * (gate.unsqueeze(-2) if self.architecture.per_interval else gate)
        outputs: Tensor = self.output(features)
        return outputs

    def iterate_block_features(self, spectra: Tensor, gates: UnitGates | None = None) -> Iterator[Tensor]:
        """Lazily yield the output of each block, of shape (window, interval, feature)."""
        window_count, interval_count = spectra.shape[:2]

        def apply_convolution(layer: ConvolutionBlock, feature_maps: Tensor, group: str, use_dropout: bool) -> Tensor:
            gate = gates[group] if gates else None
            if use_dropout and self.filter_dropout.training and self.filter_dropout.p:
                mask = self.filter_dropout(torch.ones(window_count, layer.norm.num_features))
                gate = mask if gate is None else mask * gate
            outputs: Tensor = layer(feature_maps, gate)
            return outputs

        def flatten_maps(feature_maps: Tensor) -> Tensor:
            return feature_maps.permute(0, 2, 3, 1).reshape(window_count, interval_count, -1)

        # Intervals are folded into the batch, and the memory format is channels-last: the fastest layout on a CPU.
        branch_outputs, channel_counts = [], [2 * count for count in self.architecture.axis_counts]
        for sensor_index, sensor_spectra in enumerate(torch.split(spectra.flatten(0, 1), channel_counts, 2)):
            feature_maps = sensor_spectra[:, None].contiguous().permute(0, 3, 1, 2)
            for layer_index, layer in enumerate(self.sensor_branches[sensor_index]):
                group = self.architecture.get_sensor_group_name(sensor_index, layer_index)
                feature_maps = apply_convolution(layer, feature_maps, group, use_dropout=True)
            branch_outputs.append(feature_maps.permute(0, 2, 3, 1))
        feature_maps = torch.cat(branch_outputs, 1).permute(0, 3, 1, 2)
        yield (features := flatten_maps(feature_maps))
        for depth, layer in enumerate(self.merge_layers, 1):
            feature_maps = apply_convolution(layer, feature_maps, f"merge{depth}", depth < len(self.merge_layers))
            yield (features := flatten_maps(feature_maps))
        for depth, gru in enumerate(self.gru_layers, 1):
            features = _run_gated_gru(gru, features, gates[f"gru{depth}"]) if gates else gru(features)[0]
            yield (features := self.gru_dropout(features))

    @contextmanager
    def enable_mc_dropout(self) -> Iterator[None]:
        """Keep dropout active inside `use_evaluation_mode`, for Monte Carlo dropout."""
        dropout_layers = nn.ModuleList([self.filter_dropout, self.gru_dropout]).train()
        try:
            yield
        finally:
            dropout_layers.train(self.training)


def average_over_intervals(features: Tensor, interval_mask: Tensor) -> Tensor:
    """Return the mean of `features` over the unpadded intervals of each window."""
    return (features * interval_mask[..., None]).sum(1) / interval_mask.sum(1, keepdim=True)


def _run_gated_gru(gru: nn.GRU, inputs: Tensor, gate: Tensor) -> Tensor:
    """Run `gru` with `gate` applied to its output and its recurrent input, so that a gate of 0 removes the unit."""
    input_weight, hidden_weight, input_bias, hidden_bias = gru.parameters()
    outputs, split_sizes = [], [2 * gru.hidden_size, gru.hidden_size]
    state = output = inputs.new_zeros(len(inputs), gru.hidden_size)
    for projected_input in functional.linear(inputs, input_weight, input_bias).unbind(1):
        projected_state = functional.linear(output, hidden_weight, hidden_bias)
        hidden_logits, hidden_candidate = torch.split(projected_state, split_sizes, 1)
        input_logits, input_candidate = torch.split(projected_input, split_sizes, 1)
        reset_gate, update_gate = torch.sigmoid(input_logits + hidden_logits).chunk(2, 1)
        state = torch.lerp(torch.tanh(torch.addcmul(input_candidate, reset_gate, hidden_candidate)), state, update_gate)
        outputs.append(output := state * gate)
    return torch.stack(outputs, 1)
