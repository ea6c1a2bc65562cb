"""Each host's reservations, and its resident weights: their loading and eviction.

Of a layer's weights on a host, one range of bytes is reserved, and one is loaded or loading. A range is less than the
whole layer only for shards. The reserved range grows to the hull of all reservations, and is empty after the last.
Loaded bytes that are not reserved are cached.
"""

import math

import numpy as np

from uavsim.engine.kernel.state import Kernel, Record, Records
from uavsim.jit import compiled

_BACKLOG_TICKS_PER_S = 2.0**40  # sums of whole ticks are exact, so equal backlogs compare equal


@compiled.inline
def _get_byte_range(weights: Record, segment: Record) -> tuple[float, float]:
    """Return the range of `weights` that `segment` needs."""
    if not segment.shard_stop:
        return 0.0, weights.size_bytes
    return np.rint(weights.size_bytes * segment.shard_start), np.rint(weights.size_bytes * segment.shard_stop)


@compiled.inline
def _count_cached_bytes(weights: Record) -> float:
    overlap = min(weights.loaded_stop, weights.reserved_stop) - max(weights.loaded_start, weights.reserved_start)
    return float(weights.loaded_stop - weights.loaded_start - max(overlap, 0.0))


@compiled.inline
def _is_loaded(weights: Record, start: float, stop: float) -> bool:
    return bool(weights.ready_s < math.inf and weights.loaded_start <= start and stop <= weights.loaded_stop)


@compiled.outline
def _extend_loaded_range(node: Record, weights: Record, start: float, stop: float, max_bytes: float) -> float:
    """Return the number of bytes that the loaded range lacks to include a range. Add them, if `max_bytes` suffice."""
    if weights.loaded_stop:
        start, stop = min(start, weights.loaded_start), max(stop, weights.loaded_stop)
    missing_bytes: float = stop - start - (weights.loaded_stop - weights.loaded_start)
    if missing_bytes <= max_bytes:
        node.cached_bytes -= _count_cached_bytes(weights)
        weights.loaded_start, weights.loaded_stop = start, stop
        node.cached_bytes += _count_cached_bytes(weights)
    return missing_bytes


@compiled.inline
def _drop_cached_bytes(node: Record, weights: Record) -> None:
    node.cached_bytes -= _count_cached_bytes(weights)
    weights.loaded_start = max(weights.loaded_start, weights.reserved_start)
    weights.loaded_stop = min(weights.loaded_stop, weights.reserved_stop)
    if weights.loaded_start >= weights.loaded_stop:
        weights.loaded_start, weights.loaded_stop, weights.ready_s = 0.0, 0.0, math.inf


@compiled.outline
def _reserve_weights(header: Record, node: Record, layers: Records, segment: Record, count: int, now_s: float) -> None:
    for layer in range(segment.first_layer, segment.stop_layer):
        weights = layers[layer]
        start, stop = _get_byte_range(weights, segment)
        was_reserved = weights.reservation_count > 0
        weights.reservation_count += count
        if not weights.reservation_count:
            start, stop, weights.released_s = 0.0, 0.0, now_s
        elif was_reserved:
            if weights.reserved_start <= start and stop <= weights.reserved_stop:
                continue
            start, stop = min(start, weights.reserved_start), max(stop, weights.reserved_stop)
        node.reserved_bytes += stop - start - (weights.reserved_stop - weights.reserved_start)
        node.cached_bytes -= _count_cached_bytes(weights)
        weights.reserved_start, weights.reserved_stop = start, stop
        node.cached_bytes += _count_cached_bytes(weights)
        if weights.reservation_count and not _is_loaded(weights, start, stop):
            missing_bytes = _extend_loaded_range(node, weights, start, stop, node.unused_bytes)
            if missing_bytes <= node.unused_bytes:  # they could have been loaded before take-off
                weights.ready_s = 0.0 if weights.ready_s == math.inf else weights.ready_s
                _set_unused_bytes(header, node, node.unused_bytes - missing_bytes)


@compiled.inline
def update_reservation(kernel: Kernel, node_index: int, segment: Record, count: int, now_s: float) -> None:
    """Reserve the resources of `count` copies of `segment`, a STEP or JOB. A negative `count` releases them."""
    node = kernel.nodes[node_index]
    node.reserved_bytes += count * segment.memory_bytes
    node.reserved_work += count * segment.work
    node.segment_count += count
    node.assigned_s += count * np.rint(segment.amount * _BACKLOG_TICKS_PER_S) / _BACKLOG_TICKS_PER_S
    if not node.segment_count:
        node.assigned_s = 0.0
    if kernel.weights.shape[1]:
        _reserve_weights(kernel.header[0], node, kernel.weights[node_index], segment, count, now_s)
    node.peak_bytes = max(node.peak_bytes, node.reserved_bytes)


@compiled.inline
def _set_unused_bytes(header: Record, node: Record, unused_bytes: float) -> None:
    if unused_bytes < node.unused_bytes:
        node.unused_bytes = max(unused_bytes, 0.0)
        header.residency_version += unused_bytes < header.max_weight_bytes


@compiled.inline
def evict_weights(kernel: Kernel, node_index: int) -> None:
    """Evict cached layers until the host's memory suffices: least recently used first, then by layer index."""
    node = kernel.nodes[node_index]
    while node.cached_bytes > 0 and node.reserved_bytes + node.cached_bytes > node.memory_bytes:
        victim, oldest_s = 0, math.inf
        for layer in range(kernel.weights.shape[1]):
            weights = kernel.weights[node_index, layer]
            is_cached = _count_cached_bytes(weights) > 0 if weights.reservation_count else weights.ready_s < math.inf
            if is_cached and weights.released_s < oldest_s:
                victim, oldest_s = layer, weights.released_s
        _drop_cached_bytes(node, kernel.weights[node_index, victim])
        kernel.header[0].residency_version += 1
    node.peak_bytes = max(node.peak_bytes, node.reserved_bytes + node.cached_bytes)
    if node.unused_bytes:
        _set_unused_bytes(kernel.header[0], node, node.memory_bytes - node.reserved_bytes - node.cached_bytes)


@compiled.inline
def load_weights(kernel: Kernel, job: Record, now_s: float) -> float:
    """Queue the job's missing layers at its host's storage. Return the time at which all its layers are in memory."""
    node, ready_s = kernel.nodes[job.node], now_s
    for layer in range(job.first_layer, min(job.stop_layer, kernel.weights.shape[1])):
        weights = kernel.weights[job.node, layer]
        start, stop = _get_byte_range(weights, job)
        if not _is_loaded(weights, start, stop):
            if start > weights.loaded_stop or stop < weights.loaded_start:  # the gap may not be reserved
                _drop_cached_bytes(node, weights)
            missing_bytes = _extend_loaded_range(node, weights, start, stop, math.inf)
            node.storage_free_s = max(node.storage_free_s, now_s) + missing_bytes / node.load_bytes_per_s
            weights.ready_s = node.storage_free_s
            kernel.header[0].residency_version += 1
        ready_s = max(ready_s, weights.ready_s)
    return ready_s


@compiled.inline
def clear_weights(kernel: Kernel, node_index: int) -> None:
    node = kernel.nodes[node_index]
    node.cached_bytes = node.unused_bytes = node.storage_free_s = 0.0
    for layer in range(kernel.weights.shape[1]):
        weights = kernel.weights[node_index, layer]
        weights.loaded_start, weights.loaded_stop, weights.ready_s = 0.0, 0.0, math.inf
    kernel.header[0].residency_version += 1
