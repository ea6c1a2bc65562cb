"""Partitioning of a graph into layers. A cut is the index of the first operation of a layer."""

import heapq
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from uavsim.errors import InputError
from uavsim.models.geometry import LayerGeometry
from uavsim.models.graph import Graph, Operation, Tensor, Weight
from uavsim.models.model_profile import MAX_EXACT_INTEGER, Layer, ModelProfile
from uavsim.models.sharding import derive_sharding
from uavsim.models.tiling import TilingAnalyzer

DEFAULT_MAX_LAYER_COUNT = 32
IMAGE_CHANNEL_BITS = 8


class BitWidths(NamedTuple):
    """Bits per element. None selects the network's data type, or IMAGE_CHANNEL_BITS for an input image."""

    weight_bits: int | None = None
    activation_bits: int | None = None
    input_bits: int | None = None


def partition_graph(graph: Graph, name: str, widths: BitWidths, max_layers: int | None = None) -> ModelProfile:
    """Return `graph` as at most `max_layers` layers. `widths` affects neither the cuts nor the layer names."""
    operations, cuts = graph.operations, find_cuts(graph, max_layers)
    cut_tensors, analyzer = _list_cut_tensors(graph, cuts, widths), TilingAnalyzer(graph)
    partitions = [operations[start:stop] for start, stop in pairwise(cuts)]
    counted_weights: set[Weight] = set()
    layers = []
    layer_names = _generate_layer_names(partitions)
    for partition, layer_name, (inputs, outputs) in zip(partitions, layer_names, pairwise(cut_tensors), strict=True):
        weights = {weight for operation in partition for weight in operation.weights}
        memory_bits = sum(weight.element_count * (widths.weight_bits or weight.element_bits) for weight in weights)
        parameter_count = sum(weight.element_count for weight in weights - counted_weights if weight.is_parameter)
        counted_weights |= weights
        macs = sum(operation.macs for operation in partition)
        tiling = analyzer.derive_tiling(partition, inputs, outputs)
        geometry = LayerGeometry.from_analysis(tiling, derive_sharding(partition, inputs, outputs))
        layers.append(Layer(-(-memory_bits // 8), macs, sum(outputs.values()), layer_name, parameter_count, geometry))
    value_bits = tuple(_compute_mean_element_bits(tensor_bits) for tensor_bits in cut_tensors[:-1])
    profile = ModelProfile(name, sum(cut_tensors[0].values()), tuple(layers), value_bits=value_bits)
    if (max_total := max(profile.macs, profile.memory_bytes, *profile.cut_bits)) > MAX_EXACT_INTEGER:
        reason = f"has {max_total:,} MACs, bytes or bits, which exceeds the limit of {MAX_EXACT_INTEGER:,}."
        raise InputError(f"{reason} Use a smaller input.")
    return profile


def find_cuts(graph: Graph, max_layers: int | None) -> list[int]:
    """Return the cuts that give at most `max_layers` layers, followed by the operation count."""
    operations, native_bits = graph.operations, _count_live_bits(graph)
    cuts = _find_candidate_cuts(operations, native_bits, sum(_list_input_bits(graph, None).values()))
    return _select_cuts(cuts, operations, native_bits, max_layers or DEFAULT_MAX_LAYER_COUNT)


def _compute_mean_element_bits(tensor_bits: dict[Tensor, int]) -> float:
    element_count = sum(tensor.element_count for tensor in tensor_bits)
    return sum(tensor_bits.values()) / element_count if element_count else 1.0


def _list_input_bits(graph: Graph, width_bits: int | None) -> dict[Tensor, int]:
    def get_default_width_bits(tensor: Tensor) -> int:
        shape = tensor.shape
        is_channels_first = len(shape) == 4 and shape[1] in (1, 3) and min(shape[2:]) > 3
        is_image = (is_channels_first or tensor.is_channels_last_image) and not tensor.is_index_or_mask
        return IMAGE_CHANNEL_BITS if is_image else tensor.element_bits

    return {tensor: tensor.element_count * (width_bits or get_default_width_bits(tensor)) for tensor in graph.inputs}


def _find_lifetimes(graph: Graph) -> dict[Tensor, range]:
    """Return the cuts at which each tensor is live, in the order of the tensors' creation."""
    first_live_indices = dict.fromkeys(graph.inputs, 0)
    last_use_indices: dict[Tensor, int] = {}
    for index, operation in enumerate(graph.operations):
        first_live_indices |= dict.fromkeys(operation.outputs, index + 1)
        last_use_indices |= dict.fromkeys(operation.inputs, index)
    last_use_indices |= dict.fromkeys(graph.outputs, len(graph.operations))
    return {
        x: range(first, last_use_indices[x] + 1) for x, first in first_live_indices.items() if x in last_use_indices
    }


def _count_live_bits(graph: Graph) -> list[int]:
    """Return the size of the live tensors in their own types, before each operation and after the last operation."""
    delta_bits = [0] * (len(graph.operations) + 2)
    for tensor, lifetime in _find_lifetimes(graph).items():
        bits = tensor.element_count * tensor.element_bits
        delta_bits[lifetime.start] += bits
        delta_bits[lifetime.stop] -= bits
    return list(accumulate(delta_bits[:-1]))


def _list_cut_tensors(graph: Graph, cuts: list[int], widths: BitWidths) -> list[dict[Tensor, int]]:
    """Return the size in bits of each tensor that crosses each of `cuts`."""
    cut_tensors = [_list_input_bits(graph, widths.input_bits), *({} for _ in cuts[1:])]
    for tensor, lifetime in _find_lifetimes(graph).items():
        for index in range(bisect_left(cuts, lifetime.start, lo=1), bisect_left(cuts, lifetime.stop)):
            width_bits = None if tensor.is_index_or_mask else widths.activation_bits
            cut_tensors[index][tensor] = tensor.element_count * (width_bits or tensor.element_bits)
    return cut_tensors


def _is_primary(operation: Operation) -> bool:
    """Return whether `operation` starts a layer: it has MACs, or it reads a lookup table such as an embedding."""
    output_element_count = sum(tensor.element_count for tensor in operation.outputs)
    return operation.macs > 0 or any(weight.element_count > output_element_count for weight in operation.weights)


def _find_candidate_cuts(operations: Sequence[Operation], live_bits: list[int], input_bits: int) -> list[int]:
    """Return 0, the last cut with minimum `live_bits` between consecutive primary operations, and `len(operations)`."""
    primary_indices = [index for index, operation in enumerate(operations) if _is_primary(operation)]
    cuts = [0]
    for start, stop in pairwise([0, *primary_indices]):
        if allowed_cuts := [index for index in range(stop, start, -1) if operations[index].can_cut_before]:
            cut = min(allowed_cuts, key=live_bits.__getitem__)
            # Zero-cost preprocessing is a layer only if it at least halves the input size.
            if stop != primary_indices[0] or 2 * live_bits[cut] <= input_bits:
                cuts.append(cut)
    return [*cuts, len(operations)]


def _select_cuts(cuts: list[int], operations: Sequence[Operation], live_bits: list[int], max_layers: int) -> list[int]:
    """Reduce `cuts` to `max_layers` layers by greedy bisection, maximising the split's balance per live bit."""
    if len(cuts) <= max_layers + 1:
        return cuts
    cumulative_macs = [0, *accumulate(operation.macs for operation in operations)]
    weight_sets = (operation.weights for operation in operations)
    weight_bits = (sum(weight.element_count * weight.element_bits for weight in weights) for weights in weight_sets)
    cumulative_bits = [0, *accumulate(weight_bits)]
    cost_fractions = [
        cumulative_macs[cut] / (cumulative_macs[-1] or 1) + cumulative_bits[cut] / (cumulative_bits[-1] or 1)
        for cut in cuts
    ]
    split_heap: list[tuple[float, int, int, int]] = []

    def push_best_split(start: int, stop: int) -> None:
        def score_split(middle: int) -> float:
            balance = (cost_fractions[middle] - cost_fractions[start]) * (cost_fractions[stop] - cost_fractions[middle])
            return balance / (live_bits[cuts[middle]] or 1)

        if stop - start > 1:
            middle = max(range(start + 1, stop), key=score_split)
            heapq.heappush(split_heap, (-score_split(middle), start, middle, stop))

    selected_indices = [0, len(cuts) - 1]
    push_best_split(*selected_indices)
    while len(selected_indices) <= max_layers:
        _, start, middle, stop = heapq.heappop(split_heap)
        selected_indices.append(middle)
        push_best_split(start, middle)
        push_best_split(middle, stop)
    return [cuts[index] for index in sorted(selected_indices)]


def _generate_layer_names(partitions: Sequence[Sequence[Operation]]) -> list[str]:
    """Name each partition after its primary operation, or `first..last` for several. Duplicates get `#2`, `#3`, ..."""
    layer_names: dict[str, None] = {}
    duplicate_counts: Counter[str] = Counter()
    for partition in partitions:
        names = [operation.name for operation in partition if _is_primary(operation)] or [partition[0].name]
        name = base_name = names[0] if names[0] == names[-1] else f"{names[0]}..{names[-1]}"
        while name in layer_names:
            duplicate_counts[base_name] += 1
            name = f"{base_name}#{duplicate_counts[base_name] + 1}"
        layer_names[name] = None
    return list(layer_names)
