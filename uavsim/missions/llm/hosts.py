"""The hosts of a swarm, and the parts of a model that they hold."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from uavsim.arrays import Ints
from uavsim.missions.llm.config import DEFAULT_BATCH_TOKENS, LlmScenario
from uavsim.models.transformers import HostSpeed, PartCost, Transformer
from uavsim.scenario.swarm import GroundConfig, UavGroupConfig

_MAX_OVERHEAD_SHARE = 0.1  # of the compute time of a default chunk


class Part(NamedTuple):
    """The units from `start` to before `stop` on `host`, or one of their `shard_count` shards."""

    host: int
    start: int
    stop: int
    shard_index: int = 0
    shard_count: int = 1


type Layout = tuple[Part, ...]
"""One copy of the model: the stages of a pipeline, or the shards of a group. Prompts go to the first part."""


class ReplicaPlan(NamedTuple):
    """A layout's planned flow of tokens, and the least and greatest number of micro-batches that carry it."""

    tokens_per_s: float
    min_batch_count: int
    max_batch_count: int


class Hosts:
    """A model, and arrays by host: the UAVs, then the ground station if it computes."""

    def __init__(self, scenario: LlmScenario, model: Transformer) -> None:
        self.model, ground = model, scenario.ground
        configs: list[UavGroupConfig | GroundConfig] = [*scenario.list_groups_by_uav(), *[ground] * ground.is_host]
        self.memory_bytes = np.array([config.memory_bytes for config in configs], np.float64)
        self.load_bytes_per_s = np.array([config.load_rate_bps / 8 for config in configs])
        self.delay_s = np.array([ground.delay_s if config is ground else 0.0 for config in configs])
        self.speeds = np.array(
            [(config.macs_per_s, config.memory_bandwidth_bps, config.block_overhead_s or 0) for config in configs]
        )
        self._compute_shard_cost = cache(model.compute_shard_cost)
        max_tokens, min_tokens = scenario.llm.max_batch_tokens, scenario.llm.max_batch_size
        self._max_batch_tokens = max_tokens or max(min_tokens, DEFAULT_BATCH_TOKENS)
        self._busy_batch_tokens = max_tokens or max(min_tokens, min(self._count_ridge_tokens(), DEFAULT_BATCH_TOKENS))

    def __len__(self) -> int:
        return len(self.memory_bytes)

    def get_cost(self, part: Part) -> PartCost:
        """Return the cost of `part`, which is computed once."""
        return self._compute_shard_cost(part.shard_index, part.shard_count, part.start, part.stop)

    def get_max_batch_tokens(self, part: Part, *, is_busy: bool) -> int:
        """Return the most tokens in a step on `part`. `is_busy` means that other generations run.

        A long step on one stage of a pipeline would block the other micro-batches, and leave the other stages idle.
        """
        is_stage = part.stop - part.start < self.model.unit_count
        return self._busy_batch_tokens if is_stage and is_busy else self._max_batch_tokens

    def stack_speeds(self, hosts: Sequence[int] | Ints) -> HostSpeed:
        """Return the speeds of `hosts`, with an array of their shape in each field."""
        return HostSpeed(*self.speeds.T.take(hosts, axis=1))

    def stack_costs(self, parts: Sequence[Part]) -> PartCost:
        """Return the costs of `parts`, with an array in each field."""
        fields: Any = np.array([tuple(vars(self.get_cost(part)).values()) for part in parts], np.float64).T.copy()
        return PartCost(*fields)

    def compute_required_bytes(self, part: Part, context_tokens: int) -> float:
        """Return the memory for the weights of `part` and its KV cache of one generation."""
        cost = self.get_cost(part)
        return float(cost.weight_bytes + self.model.compute_kv_bytes(cost, context_tokens))

    def _count_ridge_tokens(self) -> int:
        """Return the least tokens for which a block's step is compute-bound on every host, with little overhead."""
        cost, (macs_per_s, bandwidth_bps, overhead_s) = self.get_cost(Part(0, 1, 2)), self.speeds.T
        fixed_s = np.maximum(8 * cost.read_bytes / bandwidth_bps, overhead_s / _MAX_OVERHEAD_SHARE)
        return math.ceil(float((fixed_s * macs_per_s).max() / cost.macs_per_token))
