"""What a mission deploys: the costs of a model on each host, and the streams of work that it serves."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from uavsim.arrays import Floats
from uavsim.errors import InputError

_MAX_SEARCH_STEP_COUNT = 20_000


class Stream(NamedTuple):
    """Work that starts at the node `source`, at a positive mean rate, and whose results go to `destination`."""

    source: int
    destination: int
    rate_per_s: float


@dataclass(frozen=True, eq=False)
class Workload:
    """The costs of one unit of work, such as a frame or a token. A host's index is its node's.

    The tables by range are indexed by host, first layer and layer count − 1. Ranges past the last layer are ignored.
    """

    name: str
    throughput_per_s: Floats  # by range. It is 0 if the host cannot hold the range
    latency_s: Floats  # by range, without queueing
    tensor_bits: Floats  # the input of each layer, followed by the result
    load_s: Floats  # by host and layer: the time to load the layer's weights
    required_bytes: float  # the memory that the whole model needs
    memory_bytes: Floats  # by host: the memory that the model may use
    airtime_share: float = 1.0  # the fraction of each medium that the model may use

    @property
    def layer_count(self) -> int:
        return len(self.tensor_bits) - 1


def _gather_ranges(values: Floats) -> Floats:
    """Return the value of each range's last layer, which is 0 past the last layer of the model."""
    layers = np.arange(values.shape[-1])
    return np.concatenate([values, np.zeros_like(values)], axis=-1)[..., layers[:, None] + layers]


def sum_over_ranges(values: Floats) -> Floats:
    """Return the sums of `values`, whose last axis is the layer, by first layer and layer count − 1."""
    return _gather_ranges(values).cumsum(axis=-1)


def max_over_ranges(values: Floats) -> Floats:
    """Return the maxima of the non-negative `values`, indexed like the result of `sum_over_ranges`."""
    return np.maximum.accumulate(_gather_ranges(values), axis=-1)


def check_capacity(workload: Workload) -> None:
    """Raise InputError if the hosts cannot hold all layers with one range each, whatever their links are."""
    layer_count, memory_bytes = workload.layer_count, workload.memory_bytes
    counts = np.arange(1, workload.throughput_per_s.shape[2] + 1)
    max_counts = (counts * (workload.throughput_per_s > 0)).max(axis=2, initial=0)
    ends = np.minimum(np.arange(layer_count) + max_counts, layer_count)
    if (covered_count := _count_coverable_layers(Counter(map(tuple, ends.tolist())), layer_count)) < layer_count:
        demand = f"{workload.name} requires {workload.required_bytes / 1e6:,.6g} MB in {layer_count} layers"
        total_mb, max_mb = memory_bytes.sum() / 1e6, memory_bytes.max(initial=0) / 1e6
        hosts = f"{np.count_nonzero(memory_bytes)} hosts with {total_mb:,.6g} MB, and at most {max_mb:,.6g} MB each,"
        if np.count_nonzero(memory_bytes) == 1:
            hosts = f"the only host, with {total_mb:,.6g} MB,"
        reason = f"{demand}, but {hosts} can hold only its first {covered_count} layers with one range per host"
        raise InputError(f"{reason}. Add UAVs, or increase `memory`.")


def _count_coverable_layers(host_counts: Counter[tuple[int, ...]], layer_count: int) -> int:
    """Return the most layers that a chain of hosts holds, or `layer_count` if the depth-first search is too long.

    A key of `host_counts` is a type of host: the end of its longest range, by first layer.
    """
    ends_by_counts = {tuple(host_counts.values()): 0}  # by the number of unused hosts of each type
    stack = list(ends_by_counts)
    for _ in range(_MAX_SEARCH_STEP_COUNT):
        if not stack:
            return max(ends_by_counts.values())
        first = ends_by_counts[counts := stack.pop()]
        for end, index in sorted((ends[first], index) for index, ends in enumerate(host_counts) if counts[index]):
            if end == layer_count:
                return layer_count
            remaining_counts = (*counts[:index], counts[index] - 1, *counts[index + 1 :])
            if end > max(first, ends_by_counts.get(remaining_counts, 0)):
                ends_by_counts[remaining_counts] = end
                stack.append(remaining_counts)
    return layer_count
