"""Times and throughputs against closed forms and published figures."""

import numpy as np
import pytest
from llm.tiny_model import (
    ACTIVATION_BITS,
    BLOCK_BYTES,
    HEAD_BYTES,
    HOST,
    KV_BYTES,
    LINK_BPS,
    MODEL_BYTES,
    TOKEN_S,
    compute_step_s,
    make_chain_solver,
    make_scenario,
    run_scenario,
)
from pytest import approx


@pytest.mark.parametrize("prompt_tokens", [1, 5, 40, 300])
def test_lone_generation_follows_the_roofline(model_path, prompt_tokens):
    keys = {"prompt_tokens": prompt_tokens, "output_tokens": 150, "source": 0, "solver": make_chain_solver()}
    _, tables = run_scenario(make_scenario(model_path, **keys))
    (row,) = tables["generations"].itertuples()
    assert row.ttft_s == approx(compute_step_s([(prompt_tokens, 0)]))
    assert row.tpot_s == approx(np.mean([compute_step_s([(1, prompt_tokens + index)]) for index in range(149)]))
    assert (row.status, row.tokens, row.prefills) == ("completed", 150, 1)
    assert tables["uavs"]["peak_memory_bytes"].item() == MODEL_BYTES + 4 * KV_BYTES * (prompt_tokens + 150)


def test_pipeline_adds_its_stages_and_transfers(model_path):
    def compute_pass_s(new, cached):
        first_s = compute_step_s([(new, cached)], 1, has_head=False)
        second_s = compute_step_s([(new, cached)], 3, has_embedding=False)
        return first_s + new * ACTIVATION_BITS / LINK_BPS + second_s + TOKEN_S

    _, tables = run_scenario(make_scenario(model_path, 2, solver=make_chain_solver(2)))
    assert tables["generations"]["ttft_s"].item() == approx(40 * TOKEN_S + compute_pass_s(40, 0))
    assert tables["generations"]["tpot_s"].item() == approx(np.mean([compute_pass_s(1, 40 + i) for i in range(9)]))
    assert tables["uavs"]["sent_bits"].tolist() == [49 * ACTIVATION_BITS, 10 * 2 * 32]


def test_remote_server_adds_its_delay_to_each_step(model_path):
    tables = {"ground": HOST | {"delay": 0.25}}
    summary, _ = run_scenario(make_scenario(model_path, 1, {"memory": "1 kB"}, tables, parallelism="tensor"))
    assert summary["mean_ttft_s"] == approx(0.25 + compute_step_s([(40, 0)]))


def test_long_prompt_is_prefilled_in_chunks(model_path):
    summary, _ = run_scenario(make_scenario(model_path, prompt_tokens=100, max_batch_tokens=30, parallelism="tensor"))
    chunks = [(30, 0), (30, 30), (30, 60), (10, 90)]
    assert summary["mean_ttft_s"] == approx(sum(compute_step_s([chunk]) for chunk in chunks) + 101 * TOKEN_S)


def test_batch_reads_the_weights_once(model_path):
    summary, _ = run_scenario(make_scenario(model_path, times=[0] * 8, source=0, parallelism="tensor"))
    assert summary["mean_ttft_s"] == approx(compute_step_s([(40, 0)] * 8))
    assert summary["mean_tpot_s"] == approx(np.mean([compute_step_s([(1, 40 + index)] * 8) for index in range(9)]))


def test_generation_joins_after_the_current_step(model_path):
    steps = [[(40, 0)], [(1, 40)], [(1, 41)], [(1, 42), (40, 0)], [(1, 40)], [(1, 41)], [(1, 42)]]
    ends_s = np.cumsum(list(map(compute_step_s, steps)))
    keys = {"times": [0, ends_s[1] + 0.01], "output_tokens": 4, "source": 0, "parallelism": "tensor"}
    rows = run_scenario(make_scenario(model_path, **keys))[1]["generations"]
    assert (rows["arrival_s"] + rows["ttft_s"]).tolist() == approx(ends_s[[0, 3]])
    assert (rows["arrival_s"] + rows["latency_s"]).tolist() == approx(ends_s[[3, 6]])


def test_memory_limits_the_admitted_generations(model_path):
    host = {"memory": f"{MODEL_BYTES + 3 * 50 * 4 * KV_BYTES - 1} B"}
    rows = run_scenario(make_scenario(model_path, 1, host, times=[0] * 4, parallelism="tensor"))[1]["generations"]
    assert rows["admission_s"].tolist() == approx([0, 0, *[rows["latency_s"][0]] * 2])


def test_light_load_is_deployed_with_memory_for_several_caches(model_path):
    # Every cut gives a lone generation the same latency, but three blocks leave memory for only one cache.
    host = {"memory": f"{3 * BLOCK_BYTES + HEAD_BYTES + 4 * 50 * KV_BYTES} B"}
    rows = run_scenario(make_scenario(model_path, 2, host, {"duration": 1000}, times=[0] * 3))[1]["generations"]
    assert rows["admission_s"].tolist() == [0, 0, 0]


def test_unbatched_server_is_an_m_d_1_queue(model_path):
    service_s = compute_step_s([(40, 0)]) + compute_step_s([(1, 40)])
    keys = {"rate": 0.5 / service_s, "output_tokens": 2, "max_batch_size": 1, "source": 0, "parallelism": "tensor"}
    rows = run_scenario(make_scenario(model_path, tables={"duration": 6000 * service_s}, **keys))[1]["generations"]
    waits_s = [0.0]
    for gap_s in np.diff(rows["arrival_s"]):  # Lindley's recursion
        waits_s.append(max(0, waits_s[-1] + service_s - gap_s))
    assert rows["admission_s"].tolist() == approx(waits_s, abs=1e-6)
    assert rows["admission_s"].mean() == approx(service_s / 2, rel=0.15)  # Pollaczek and Khinchine


@pytest.mark.parametrize(("prompt_tokens", "batch_size"), [(1, 1), (30, 1), (30, 4)])
def test_saturated_run_reaches_the_maximum_flow(model_path, prompt_tokens, batch_size):
    slow, fast = HOST | {"memory": "290 kB", "compute": 1e6}, HOST | {"memory_bandwidth": "3 MB/s", "compute": 3e6}
    tables = {"uavs": [slow | {"count": 3}, fast], "duration": 1200, "warm_up": 200, "drain": 0}
    keys = {"rate": 2, "prompt_tokens": prompt_tokens, "output_tokens": 30, "max_batch_size": batch_size}
    summary, tables = run_scenario(make_scenario(model_path, tables=tables, **keys))
    assert tables["tokens"]["waiting"][10:].min() > 0
    assert summary["tokens_per_s"] == approx(summary["planned_tokens_per_s"], rel=0.02)


def test_micro_batches_fill_a_pipeline(model_path):
    keys = {"times": [0] * 50, "prompt_tokens": 1, "output_tokens": 20, "max_batch_size": 1}
    scenarios = [make_scenario(model_path, 2, solver=make_chain_solver(3), micro_batches=n, **keys) for n in (1, None)]
    first_s = compute_step_s([(1, 10)], 2, has_head=False)
    second_s = compute_step_s([(1, 10)], 2, has_embedding=False)
    rates_per_s = [run_scenario(scenario)[0]["tokens_per_s"] for scenario in scenarios]
    assert rates_per_s == approx([1 / (first_s + second_s), 1 / second_s], rel=0.01)


def test_energy_per_token_is_power_times_time(model_path):
    scenario = make_scenario(model_path, 1, {"compute_power": "7 W"}, source=0, parallelism="tensor")
    summary, _ = run_scenario(scenario)
    assert summary["serving_energy_per_token_j"] == approx(7 * summary["mean_latency_s"] / 10)
    assert summary["energy_per_token_j"] == approx(summary["energy_j"] / 10)


def simulate_published_cluster(model, device_count, **keys):
    """Return the tables of 16 tokens on Raspberry Pis, calibrated on 1 and 2 devices of distributed-llama."""
    host = {"memory": "8 GB", "compute": 1e10, "memory_bandwidth": "3.202 GB/s", "block_overhead": "4.645 ms"}
    keys |= {"parallelism": "tensor", "source": 0, "prompt_tokens": 1, "output_tokens": 16, "weight_width": "q4_0"}
    radio = {"model": "fixed", "rate": "1000 Gbit/s", "medium": "ideal"}
    return run_scenario(make_scenario(model, device_count, host, {"radio": radio}, **keys))[1]


@pytest.mark.parametrize(("device_count", "published_kib"), [(2, 544), (4, 1632), (8, 3808)])
def test_tensor_parallel_bytes_equal_the_published_ones(device_count, published_kib):
    tables = simulate_published_cluster("llama-3-8b", device_count, activation_width="q8_0")
    assert tables["uavs"]["sent_bits"].sum() / 16 == published_kib * 8192


@pytest.mark.parametrize(("device_count", "published_s"), [(4, 0.4940 - 0.0341), (8, 0.5882 - 0.2898)])
def test_tensor_parallel_computing_time_is_near_the_published_one(device_count, published_s):
    tables = simulate_published_cluster("llama-2-7b", device_count)
    assert tables["generations"]["tpot_s"].item() == approx(published_s, rel=0.1)
