"""The dimensions of a decoder-only transformer, and the parameter counts that follow from them."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """An embedding, `block_count` blocks of attention and an MLP, and a head. It has no data types."""

    vocabulary_size: int
    embedding_size: int  # if it differs from hidden_size, a projection follows the embedding and precedes the head
    hidden_size: int
    mlp_size: int
    block_count: int
    head_count: int
    kv_head_count: int
    head_size: int
    max_context_tokens: int
    position_count: int  # the rows of the learned position table, or 0
    window_tokens: int | None
    window_blocks: frozenset[int]  # the indices of the blocks that attend only to the last window_tokens tokens
    block_norm_parameters: int
    final_norm_parameters: int
    has_gated_mlp: bool
    has_qkv_bias: bool
    has_output_bias: bool
    has_mlp_bias: bool
    has_head_bias: bool
    has_parallel_residual: bool
    has_tied_embeddings: bool

    @property
    def table_parameters(self) -> int:
        """The size of the token embedding table, and of the head's matrix."""
        return self.vocabulary_size * self.embedding_size

    @property
    def projection_parameters(self) -> int:
        """The size of the projection between `embedding_size` and `hidden_size`, or 0 if they are equal."""
        return 0 if self.embedding_size == self.hidden_size else self.embedding_size * self.hidden_size

    def compute_shard_sizes(self, index: int, shard_count: int) -> tuple[int, int, int]:
        """Return the query heads, KV heads and MLP columns of a tensor-parallel shard of a block.

        Heads and columns are divided into consecutive ranges whose sizes differ by at most 1. A shard has each KV
        head that one of its query heads reads, so a KV head can be in several shards.
        """
        first_head, stop_head = (bound * self.head_count // shard_count for bound in (index, index + 1))
        first_column, stop_column = (bound * self.mlp_size // shard_count for bound in (index, index + 1))
        group_size = self.head_count // self.kv_head_count
        kv_head_count = (stop_head - 1) // group_size - first_head // group_size + 1
        return stop_head - first_head, kv_head_count, stop_column - first_column

    def count_block_parameters(self, head_count: int, kv_head_count: int, column_count: int) -> tuple[int, int]:
        """Return the parameters of a shard with these sizes: those in matrices, and those in biases and norms."""
        qkv_size = (head_count + 2 * kv_head_count) * self.head_size
        mlp_input_size = (1 + self.has_gated_mlp) * column_count
        matrix_parameters = self.hidden_size * (qkv_size + head_count * self.head_size + mlp_input_size + column_count)
        bias_parameters = (
            self.has_qkv_bias * qkv_size
            + self.has_output_bias * self.hidden_size
            + self.has_mlp_bias * (mlp_input_size + self.hidden_size)
        )
        return matrix_parameters, bias_parameters + self.block_norm_parameters
