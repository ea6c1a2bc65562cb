"""A tiny Llama, its costs by hand calculation, and scenarios that serve it."""

from itertools import pairwise

import uavsim
from uavsim.problems.deployment import deploys
from uavsim.results.columns import to_frame

CONFIG = {
    "model_type": "llama",
    "dtype": "float16",
    "num_hidden_layers": 4,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 100,
    "max_position_embeddings": 512,
}
BLOCK_MACS = 2 * 64 * 64 + 2 * 64 * 32 + 3 * 64 * 128
BLOCK_BYTES, HEAD_BYTES, EMBEDDING_BYTES = 2 * (BLOCK_MACS + 2 * 64), 2 * (6400 + 64), 2 * 6400
MODEL_BYTES = 4 * BLOCK_BYTES + HEAD_BYTES + EMBEDDING_BYTES
KV_BYTES, ACTIVATION_BITS = 2 * 32 * 2, 64 * 16  # per token, in one block and at one cut
MACS_PER_S, BYTES_PER_S, LINK_BPS = 1e7, 1e6, 1e6
HOST = {"memory": "1 MB", "compute": MACS_PER_S, "memory_bandwidth": "1 MB/s"}
TOKEN_S = 32 / LINK_BPS


def compute_step_s(sequences, block_count=4, *, has_embedding=True, has_head=True):
    """Return the time of a step of `sequences`, each a pair of new and cached tokens."""
    token_count, key_count = sum(new for new, _ in sequences), sum(map(sum, sequences))
    pair_count = sum(new * (new + cached) for new, cached in sequences)
    macs = block_count * (BLOCK_MACS * token_count + 2 * 64 * pair_count) + has_head * 6400 * len(sequences)
    weight_bytes = block_count * BLOCK_BYTES + has_head * HEAD_BYTES + has_embedding * 128 * token_count
    return max(macs / MACS_PER_S, (weight_bytes + block_count * KV_BYTES * key_count) / BYTES_PER_S)


def make_scenario(model_path, uav_count=1, host=None, tables=None, **keys):
    """Return a scenario on ideal links, in which one generation arrives at time 0 unless `keys` say otherwise."""
    arrivals = {} if keys.keys() & {"rate", "trace"} else {"times": [0]}
    lengths = {} if "trace" in keys else {"prompt_tokens": 40, "output_tokens": 10}
    return {
        "duration": 100,
        "uavs": [{"count": uav_count, **HOST, **(host or {})}],
        "radio": {"model": "fixed", "rate": "1 Mbit/s", "medium": "ideal"},
        "llm": {"model": model_path, **arrivals, **lengths, **keys},
    } | (tables or {})


def make_chain_solver(*cuts):
    """Return a solver that cuts the six units at `cuts`, over the first hosts."""

    @deploys
    def deploy_chain(problem):
        ranges = [(start, stop - start) for start, stop in pairwise((0, *cuts, 6))]
        has_enough_hosts = len(ranges) <= problem.host_count
        return [*ranges * has_enough_hosts, *[None] * problem.host_count][: problem.host_count]

    return deploy_chain


def run_scenario(scenario):
    """Return the summary, and the tables as DataFrames."""
    result = uavsim.run(scenario)
    return result.summary, {name: to_frame(table) for name, table in result.tables.items()}
