"""The cost model against published figures and hand calculation, and its invariants."""

import numpy as np
import pytest

from uavsim import InputError
from uavsim.models.transformers import BUILTIN_TRANSFORMERS, FORMAT_BITS, HostSpeed, PartCost, load_transformer

# The totals of the published checkpoints.
PUBLISHED_PARAMETERS = {
    "gpt2": 124_439_808,
    "smollm2-135m": 134_515_008,
    "qwen2.5-0.5b": 494_032_768,
    "tinyllama-1.1b": 1_100_048_384,
    "llama-3.2-1b": 1_235_814_400,
    "llama-3.2-3b": 3_212_749_824,
    "llama-2-7b": 6_738_415_616,
    "llama-2-13b": 13_015_864_320,
    "llama-2-70b": 68_976_648_192,
    "llama-3-8b": 8_030_261_248,
    "mistral-7b": 7_241_732_096,
}
WINDOWED_CONFIG = {**BUILTIN_TRANSFORMERS["smollm2-135m"], "model_type": "gemma2", "sliding_window": 16}


@pytest.mark.parametrize("name", BUILTIN_TRANSFORMERS)
def test_builtin_model_has_the_published_parameter_count(name):
    assert load_transformer(name).parameters == PUBLISHED_PARAMETERS[name]


@pytest.mark.parametrize(("shard_count", "expected_kib"), [(1, 0), (2, 544), (4, 1632), (8, 3808)])
def test_all_reduce_bytes_equal_those_of_distributed_llama(shard_count, expected_kib):
    model = load_transformer("llama-3-8b", activation_bits=FORMAT_BITS["q8_0"])
    assert model.compute_all_reduce_bits(shard_count) == expected_kib * 1024 * 8


def test_parallel_residual_halves_the_all_reduces():
    config = {**BUILTIN_TRANSFORMERS["llama-2-7b"], "model_type": "gpt_neox"}
    sequential_bits = load_transformer(config | {"use_parallel_residual": False}).compute_all_reduce_bits(2)
    assert sequential_bits == 2 * load_transformer(config).compute_all_reduce_bits(2) == 32 * 4 * 4096 * 16


def test_decode_reads_the_weights_once_and_one_row_and_cache_per_sequence():
    model = load_transformer("llama-2-7b", weight_bits=FORMAT_BITS["q4_0"], kv_bits=8)
    load = model.build_step_load(1, 99) + model.build_step_load(1, 199, sequence_count=2)
    weight_bytes = (6_738_415_616 - 32_000 * 4096 + 3 * 4096) * 18 / 32
    assert model.compute_range_cost().compute_traffic_bytes(load) == weight_bytes + 500 * 32 * 2 * 4096


def test_step_takes_the_longer_of_compute_and_memory_time_plus_the_overhead():
    model, speed = load_transformer("gpt2"), HostSpeed(macs_per_s=100, memory_bandwidth_bps=80, block_overhead_s=0.5)
    cost = PartCost(block_count=2, read_bytes=30, macs_per_token=50)
    assert speed.compute_step_time_s(cost, model.build_step_load(np.array([1, 6, 10]))).tolist() == [4, 4, 6]


def test_array_of_contexts_gives_the_costs_of_each():
    model = load_transformer(WINDOWED_CONFIG)
    cost, contexts = model.compute_range_cost(), [0, 14, 15, 16, 500]
    expected = [cost.compute_macs(model.build_step_load(2, context)) for context in contexts]
    assert cost.compute_macs(model.build_step_load(2, np.array(contexts))).tolist() == expected


@pytest.mark.parametrize("source", ["gpt2", "tinyllama-1.1b", WINDOWED_CONFIG])
def test_two_stages_cost_the_whole_model_plus_a_copy_of_a_tied_table(source):
    model = load_transformer(source, weight_bits=8)
    table_size = model.architecture.has_tied_embeddings * model.architecture.table_parameters
    expected = model.compute_range_cost() + PartCost(parameters=table_size, weight_bytes=table_size)
    for cut in range(1, model.unit_count):
        assert model.compute_range_cost(0, cut) + model.compute_range_cost(cut) == expected
        assert model.compute_range_cost(cut, cut) == PartCost()


@pytest.mark.parametrize("name", ["gpt2", "smollm2-135m", "qwen2.5-0.5b"])
def test_shards_repeat_only_the_kv_heads_that_their_query_heads_read(name):
    model = load_transformer(name)
    shape, whole, load = model.architecture, model.compute_range_cost(), model.build_step_load(3, 7)
    kv_head_by_head = np.arange(shape.head_count) // (shape.head_count // shape.kv_head_count)
    for shard_count in range(1, shape.head_count + 1):
        head_counts = [shape.compute_shard_sizes(index, shard_count)[0] for index in range(shard_count)]
        assert sum(head_counts) == shape.head_count and np.ptp(head_counts) <= 1
        kv_head_count = sum(len(set(heads)) for heads in np.split(kv_head_by_head, np.cumsum(head_counts)))
        total = sum((model.compute_shard_cost(index, shard_count) for index in range(shard_count)), PartCost())
        assert total.kv_bytes_per_token * shape.kv_head_count == whole.kv_bytes_per_token * kv_head_count
        repeated_weights = (kv_head_count - shape.kv_head_count) * 2 * shape.head_size * shape.hidden_size
        assert total.compute_macs(load) == whole.compute_macs(load) + 3 * shape.block_count * repeated_weights


def test_more_shards_than_heads_are_refused():
    with pytest.raises(InputError, match="9 attention heads, so it cannot have 10 shards"):
        load_transformer("smollm2-135m").compute_shard_cost(0, 10)
