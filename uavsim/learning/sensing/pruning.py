"""Structured pruning: removing whole units from a DeepSense network, so that the result is smaller and still dense."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from uavsim.learning.sensing.backbone import ConvolutionBlock, DeepSense, DeepSenseArchitecture, UnitGates

type GroupWidths = Mapping[str, int]  # unit count by group name


def get_group_widths(architecture: DeepSenseArchitecture) -> dict[str, int]:
    """Return the unit count of every prunable group, from input to output. The output layer is not prunable."""
    widths = {
        architecture.get_sensor_group_name(sensor_index, layer_index): filter_counts[layer_index]
        for layer_index in range(len(architecture.sensor_filters[0]))
        for sensor_index, filter_counts in enumerate(architecture.sensor_filters)
    }
    for kind, unit_counts in _get_shared_layer_widths(architecture).items():
        widths |= {f"{kind}{depth}": count for depth, count in enumerate(unit_counts, 1)}
    return widths


def _get_shared_layer_widths(architecture: DeepSenseArchitecture) -> dict[str, tuple[int, ...]]:
    return {"merge": architecture.merge_filters, "gru": architecture.gru_units, "dense": architecture.dense_units}


def _iterate_layers(architecture: DeepSenseArchitecture) -> Iterator[tuple[str, str | None, str | None]]:
    """Yield the module name, output group and input group of each layer."""
    for sensor_index, filter_counts in enumerate(architecture.sensor_filters):
        input_group = None
        for layer_index in range(len(filter_counts)):
            output_group = architecture.get_sensor_group_name(sensor_index, layer_index)
            yield f"sensor.{sensor_index}.{layer_index}", output_group, input_group
            input_group = output_group
    for kind, unit_counts in _get_shared_layer_widths(architecture).items():
        for layer_index in range(len(unit_counts)):
            yield f"{kind}.{layer_index}", (output_group := f"{kind}{layer_index + 1}"), input_group
            input_group = output_group
    yield "output", None, input_group


class Pruner:
    """Exposes the weights and parameter counts of the units of `network`, and builds pruned copies of it."""

    def __init__(self, network: DeepSense) -> None:
        self.network, self.group_widths = network, get_group_widths(network.architecture)
        # By tensor name, the groups that index dimensions 0 and 1. A dimension may repeat its group several times.
        self._tensor_groups: dict[str, tuple[str | None, str | None]] = {}
        for module_name, output_group, input_group in _iterate_layers(network.architecture):
            for name, tensor in network.get_submodule(module_name).state_dict().items():
                row_group = output_group if tensor.dim() else None
                column_group = output_group if name.startswith("weight_hh") else input_group
                self._tensor_groups[f"{module_name}.{name}"] = (row_group, column_group if tensor.dim() > 1 else None)
        self._parameters = {name: parameter.detach() for name, parameter in network.named_parameters()}

    def count_parameters(self, widths: GroupWidths) -> int:
        """Return the parameter count of the network when pruned to `widths`."""
        total_count = 0
        for name, parameter in self._parameters.items():
            count = parameter.numel()
            for group in filter(None, self._tensor_groups[name]):
                count = count // self.group_widths[group] * widths[group]
            total_count += count
        return total_count

    def build_weight_matrices(self) -> dict[str, Tensor]:
        """Return a copy of the weights and biases of each group, with one column per unit."""
        blocks: dict[str, list[Tensor]] = {group: [] for group in self.group_widths}
        for name, parameter in self._parameters.items():
            if group := self._tensor_groups[name][0]:
                block = torch.unflatten(parameter, 0, (-1, self.group_widths[group]))
                blocks[group].append(block.movedim(1, -1).flatten(0, -2))
        return {group: torch.cat(group_blocks) for group, group_blocks in blocks.items()}

    def compute_unit_magnitudes(self) -> dict[str, Tensor]:
        """Return the Euclidean norm of the incoming weights of each unit, with the batch norm scale folded in."""
        squared_norms = {group: torch.zeros(width) for group, width in self.group_widths.items()}
        for name, parameter in self._parameters.items():
            if (group := self._tensor_groups[name][0]) and parameter.dim() > 1:
                squares = parameter.square().flatten(1).sum(1).view(-1, self.group_widths[group]).sum(0)
                layer = self.network.get_submodule(name.rpartition(".")[0].removesuffix(".convolution"))
                if isinstance(layer, ConvolutionBlock) and (variance := layer.norm.running_var) is not None:
                    squares = squares * layer.norm.weight.detach().square() / (variance + layer.norm.eps)
                squared_norms[group] += squares
        return {group: squares.sqrt() for group, squares in squared_norms.items()}

    def compute_uniform_widths(self, max_parameter_count: int) -> dict[str, int]:
        """Shrink all groups by the same fraction, then add single units while within `max_parameter_count`."""
        units = sorted((rank / width, group) for group, width in self.group_widths.items() for rank in range(1, width))
        return self.find_max_widths([group for _, group in units], max_parameter_count)

    def find_max_widths(self, unit_groups: Sequence[str], max_parameter_count: float) -> dict[str, int]:
        """Return one unit per group, plus the longest prefix of `unit_groups` within `max_parameter_count`."""

        def compute_widths(prefix_length: int) -> dict[str, int]:
            return {group: 1 + unit_groups[:prefix_length].count(group) for group in self.group_widths}

        lengths = range(1, len(unit_groups) + 1)
        return compute_widths(
            bisect_right(lengths, max_parameter_count, key=lambda length: self.count_parameters(compute_widths(length)))
        )

    def build_pruned_network(self, gates: UnitGates) -> DeepSense:
        """Return a network equivalent to `network` with `gates`.

        Units with a gate of 0 are removed. The other gates are folded into the weights that take them as input.
        """
        tensors = self.network.state_dict()
        for name, (row_group, column_group) in self._tensor_groups.items():
            tensor = tensors[name]
            if row_group:
                tensor = tensor[gates[row_group].repeat(len(tensor) // self.group_widths[row_group]) != 0]
            if column_group:
                factors = gates[column_group].repeat(tensor.shape[1] // self.group_widths[column_group])
                tensor = (tensor.movedim(1, -1) * factors)[..., factors != 0].movedim(-1, 1)
            tensors[name] = tensor
        network = self.build_untrained_network({group: int(gate.count_nonzero()) for group, gate in gates.items()})
        network.load_state_dict(tensors)
        return network

    def build_untrained_network(self, widths: GroupWidths) -> DeepSense:
        """Return a randomly initialised network with the layers of `network`, resized to `widths`."""
        architecture = self.network.architecture
        sensor_filters = tuple(
            tuple(widths[architecture.get_sensor_group_name(sensor_index, index)] for index in range(len(counts)))
            for sensor_index, counts in enumerate(architecture.sensor_filters)
        )
        merge_filters, gru_units, dense_units = (
            tuple(widths[group] for group in self.group_widths if group.startswith(kind))
            for kind in _get_shared_layer_widths(architecture)
        )
        architecture = replace(architecture, sensor_filters=sensor_filters, merge_filters=merge_filters)
        architecture = replace(architecture, gru_units=gru_units, dense_units=dense_units)
        return DeepSense(architecture, self.network.filter_dropout.p, self.network.gru_dropout.p)


def select_top_units(scores: UnitGates, widths: GroupWidths) -> dict[str, Tensor]:
    """Return gates of 1 for the `widths` units with the highest `scores` in each group, and of 0 for the others."""
    rankings = {group: values.argsort(descending=True, stable=True) for group, values in scores.items()}
    return {group: (ranking.argsort() < widths[group]).float() for group, ranking in rankings.items()}
