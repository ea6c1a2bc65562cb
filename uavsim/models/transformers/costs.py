"""The work of one forward step, as a linear function of its batch, and the time that a host takes for it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

type Numbers = Any  # a number, or an array of them to evaluate many steps, parts or hosts at once


@dataclass(frozen=True)
class StepLoad:
    """Sums over the sequences of a batch, so `a + b` is the load of both batches in one step.

    A sequence's keys are its cached and new tokens. Its pairs are its new tokens × its keys. The `window_` counts are
    those in a block with a sliding window.
    """

    sequence_count: Numbers = 0
    token_count: Numbers = 0
    key_count: Numbers = 0
    pair_count: Numbers = 0
    window_key_count: Numbers = 0
    window_pair_count: Numbers = 0

    def __add__(self, other: StepLoad) -> StepLoad:
        return StepLoad(*(value + getattr(other, name) for name, value in vars(self).items()))


@dataclass(frozen=True)
class PartCost:
    """The costs of a part of a model, such as a pipeline stage or a shard. `a + b` is the cost of both parts.

    Every step reads `read_bytes` of weights, and `lookup_bytes_per_token` of the embedding tables. The `window_`
    coefficients are those of the blocks with a sliding window, and their namesakes those of the other blocks.
    """

    parameters: Numbers = 0
    weight_bytes: Numbers = 0
    block_count: Numbers = 0
    read_bytes: Numbers = 0
    lookup_bytes_per_token: Numbers = 0
    macs_per_sequence: Numbers = 0
    macs_per_token: Numbers = 0
    macs_per_pair: Numbers = 0
    window_macs_per_pair: Numbers = 0
    kv_bytes_per_token: Numbers = 0
    window_kv_bytes_per_token: Numbers = 0

    def __add__(self, other: PartCost) -> PartCost:
        return PartCost(*(value + getattr(other, name) for name, value in vars(self).items()))

    def __mul__(self, count: int) -> PartCost:
        return PartCost(*(value * count for value in vars(self).values()))

    def compute_macs(self, load: StepLoad) -> Numbers:
        """Return the MACs of all matrix products in a step. The head runs on the last token of each sequence."""
        return (
            self.macs_per_sequence * load.sequence_count
            + self.macs_per_token * load.token_count
            + self.macs_per_pair * load.pair_count
            + self.window_macs_per_pair * load.window_pair_count
        )

    def compute_traffic_bytes(self, load: StepLoad) -> Numbers:
        """Return the memory traffic of a step, which reads each weight and cached key once and writes the new keys."""
        return (
            self.read_bytes
            + self.lookup_bytes_per_token * load.token_count
            + self.kv_bytes_per_token * load.key_count
            + self.window_kv_bytes_per_token * load.window_key_count
        )


@dataclass(frozen=True)
class HostSpeed:
    """The sustained speed of a host: its keys `compute`, `memory_bandwidth` and `block_overhead`."""

    macs_per_s: Numbers
    memory_bandwidth_bps: Numbers
    block_overhead_s: Numbers = 0

    def compute_step_time_s(self, cost: PartCost, load: StepLoad) -> Numbers:
        """Return the longer of the step's compute time and its memory time, plus the overhead of each block."""
        compute_s = cost.compute_macs(load) / self.macs_per_s
        memory_s = 8 * cost.compute_traffic_bytes(load) / self.memory_bandwidth_bps
        return np.maximum(compute_s, memory_s) + self.block_overhead_s * cost.block_count
