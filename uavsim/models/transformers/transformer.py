"""A language model with its data types: the costs of its units, of ranges of them, and of tensor-parallel shards."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from uavsim.errors import InputError
from uavsim.models.transformers.architecture import Architecture
from uavsim.models.transformers.costs import Numbers, PartCost, StepLoad
from uavsim.models.transformers.widths import ValueWidths

TOKEN_BITS = 32  # a token id


@dataclass(frozen=True)
class Transformer:
    """A sequence of units: the embedding (unit 0), each block, and the final norm with the head (the last unit)."""

    name: str
    architecture: Architecture
    widths: ValueWidths

    @property
    def block_count(self) -> int:
        """The number of blocks, which is the config's `num_hidden_layers`."""
        return self.architecture.block_count

    @property
    def unit_count(self) -> int:
        """The number of blocks, plus the embedding and the head."""
        return self.block_count + 2

    @property
    def parameters(self) -> int:
        """The number of weights and biases. Tied embeddings count once."""
        return int(self.compute_range_cost().parameters)

    @property
    def max_context_tokens(self) -> int:
        """The maximum length of a prompt and its output together."""
        return self.architecture.max_context_tokens

    @property
    def window_tokens(self) -> int | None:
        """The length of the sliding window, or None if no block has one."""
        return self.architecture.window_tokens

    @property
    def max_shard_count(self) -> int:
        """The maximum number of tensor-parallel shards, since each requires a query head."""
        return self.architecture.head_count

    @property
    def activation_bits_per_token(self) -> int:
        """The size of one hidden state, which crosses each cut between units and each link of an all-reduce."""
        return math.ceil(self.architecture.hidden_size * self.widths.activation_bits)

    @property
    def all_reduces_per_block(self) -> int:
        """One after attention and one after the MLP, or one after both if they run in parallel."""
        return 1 if self.architecture.has_parallel_residual else 2

    def compute_all_reduce_bits(self, shard_count: int) -> int:
        """Return the bits sent per token. In an all-reduce, each other shard sends to shard 0 and receives from it."""
        return self.block_count * self.all_reduces_per_block * 2 * (shard_count - 1) * self.activation_bits_per_token

    def build_step_load(self, new_tokens: Numbers, cached_tokens: Numbers = 0, sequence_count: Numbers = 1) -> StepLoad:
        """Return the load of `sequence_count` equal sequences. Prefill has no cached tokens; decode has 1 new token."""
        token_count = sequence_count * new_tokens
        key_count = sequence_count * cached_tokens + token_count
        window_key_count = sequence_count * self._count_window_tokens(cached_tokens) + token_count
        pair_count, window_pair_count = new_tokens * key_count, new_tokens * window_key_count
        return StepLoad(sequence_count, token_count, key_count, pair_count, window_key_count, window_pair_count)

    def compute_kv_bytes(self, cost: PartCost, context_tokens: Numbers) -> Numbers:
        """Return the size of the KV cache of one sequence of `context_tokens`, in the part that has `cost`."""
        window_bytes = cost.window_kv_bytes_per_token * self._count_window_tokens(context_tokens)
        return cost.kv_bytes_per_token * context_tokens + window_bytes

    def compute_range_cost(self, start: int = 0, stop: int | None = None) -> PartCost:
        """Return the cost of the units from `start` to before `stop` on one host. The default is the whole model.

        With tied embeddings, the embedding and the head each hold the table, unless the range includes both.
        """
        return self.compute_shard_cost(0, 1, start, stop)

    def compute_shard_cost(self, index: int, shard_count: int, start: int = 0, stop: int | None = None) -> PartCost:
        """Return the cost of shard `index` of `shard_count`, for the units from `start` to before `stop`.

        Blocks are divided by heads and MLP columns, and each shard has their norms. The embedding and the head are not
        divided, and belong to shard 0.
        """
        if shard_count > self.max_shard_count:
            reason = f"{self.name} has {self.max_shard_count} attention heads, so it cannot have {shard_count} shards."
            raise InputError(f"{reason} Use at most {self.max_shard_count} hosts in a tensor-parallel group.")
        stop = self.unit_count if stop is None else stop
        if not (0 <= index < shard_count and 0 <= start <= stop <= self.unit_count):
            raise IndexError(f"{self.name} has no shard {index} of {shard_count} for the units [{start}, {stop})")
        blocks = range(self.block_count)[max(start - 1, 0) : max(stop - 1, 0)]
        window_block_count = len(self.architecture.window_blocks.intersection(blocks))
        cost = self._compute_blocks_cost(index, shard_count, len(blocks) - window_block_count, window_block_count)
        if index == 0 == start < stop:
            cost += self._compute_embedding_cost()
        if index == 0 and start < stop == self.unit_count:
            cost += self._compute_head_cost(shares_table=start == 0 and self.architecture.has_tied_embeddings)
        return cost

    def summarize_costs(self, prompt_tokens: int) -> dict[str, int]:
        """Return the memory of the whole model on one host, and the costs of the token that follows a prompt."""
        cost, load = self.compute_range_cost(), self.build_step_load(1, prompt_tokens)
        return {
            "prompt_tokens": prompt_tokens,
            "max_context_tokens": self.max_context_tokens,
            "weight_bytes": cost.weight_bytes,
            "kv_bytes_per_token": math.ceil(self.compute_kv_bytes(cost, 1)),
            "kv_bytes": math.ceil(self.compute_kv_bytes(cost, prompt_tokens)),
            "decode_macs": cost.compute_macs(load),
            "decode_traffic_bytes": math.ceil(cost.compute_traffic_bytes(load)),
            "activation_bits_per_token": self.activation_bits_per_token,
        }

    def _count_window_tokens(self, context_tokens: Numbers) -> Numbers:
        """Return the cached tokens of a block with a window, which also includes the next token."""
        if self.window_tokens is None:
            return context_tokens
        minimum: Any = min if isinstance(context_tokens, int) else np.minimum  # a Python integer cannot overflow
        return minimum(context_tokens, self.window_tokens - 1)

    def _compute_blocks_cost(self, index: int, shard_count: int, full_count: int, window_count: int) -> PartCost:
        head_count, kv_head_count, _ = sizes = self.architecture.compute_shard_sizes(index, shard_count)
        matrix_parameters, vector_parameters = self.architecture.count_block_parameters(*sizes)
        weight_bytes = self.widths.compute_weight_bytes(matrix_parameters, vector_parameters)
        block_cost = PartCost(
            parameters=matrix_parameters + vector_parameters,
            weight_bytes=weight_bytes,
            block_count=1,
            read_bytes=weight_bytes,
            macs_per_token=matrix_parameters,
        )
        macs_per_pair = 2 * head_count * self.architecture.head_size  # the score, and the weighted value
        kv_bytes = 2 * kv_head_count * self.architecture.head_size * self.widths.kv_bits / 8
        return replace(
            block_cost * (full_count + window_count),
            macs_per_pair=full_count * macs_per_pair,
            window_macs_per_pair=window_count * macs_per_pair,
            kv_bytes_per_token=full_count * kv_bytes,
            window_kv_bytes_per_token=window_count * kv_bytes,
        )

    def _compute_embedding_cost(self) -> PartCost:
        shape = self.architecture
        parameters = shape.table_parameters + shape.position_count * shape.hidden_size + shape.projection_parameters
        row_parameters = shape.embedding_size + (shape.hidden_size if shape.position_count else 0)
        return PartCost(
            parameters=parameters,
            weight_bytes=self.widths.compute_weight_bytes(0, parameters),
            read_bytes=self.widths.compute_weight_bytes(0, shape.projection_parameters),
            lookup_bytes_per_token=self.widths.compute_weight_bytes(0, row_parameters),
            macs_per_token=shape.projection_parameters,
        )

    def _compute_head_cost(self, *, shares_table: bool) -> PartCost:
        shape = self.architecture
        vector_parameters = shape.final_norm_parameters + shape.has_head_bias * shape.vocabulary_size
        read_parameters = shape.table_parameters + shape.projection_parameters + vector_parameters
        parameters = read_parameters - shares_table * shape.table_parameters
        return PartCost(
            parameters=parameters,
            weight_bytes=self.widths.compute_weight_bytes(0, parameters),
            read_bytes=self.widths.compute_weight_bytes(0, read_parameters),
            macs_per_sequence=shape.table_parameters,
            macs_per_token=shape.projection_parameters,
        )
