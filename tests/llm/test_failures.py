"""Failures, partitions and batteries, and the invariants that hold under any of them."""

import os

import numpy as np
import pytest
from llm.tiny_model import MODEL_BYTES, compute_step_s, make_chain_solver, make_scenario, run_scenario
from pytest import approx

import uavsim
from uavsim.missions.llm import step_graph
from uavsim.results.columns import to_frame

SCENARIO_COUNT = int(os.environ.get("UAVSIM_TEST_SCENARIOS", "12"))
PREFILL_S, DECODE_S = compute_step_s([(40, 0)]), compute_step_s([(1, 44)])
RELAY_RADIO = {"model": "fixed", "rate": "1 Gbit/s", "medium": "ideal", "range": 110}


def make_failure_scenario(model_path, **failure_keys):
    """Return two UAVs that can each hold the model. The one in use fails after the third token."""
    failures = {"events": [{"uav": 0, "at": PREFILL_S + 2.5 * DECODE_S}], "detection": 2, **failure_keys}
    tables = {"failures": failures, "radio": {"model": "fixed", "rate": "1000 Gbit/s", "medium": "ideal"}}
    return make_scenario(model_path, 2, {"load_rate": "100 kB/s"}, tables, solver=make_chain_solver())


def test_lost_context_is_prefilled_again_after_detection_and_loading(model_path):
    summary, tables = run_scenario(make_failure_scenario(model_path))
    (row,) = tables["generations"].itertuples()
    restart_s = PREFILL_S + 2.5 * DECODE_S + 2 + MODEL_BYTES / 1e5
    steps = [(43, 0), *((1, cached) for cached in range(43, 49))]
    assert (row.tokens, row.prefills, row.ttft_s, summary["repeated_prefills"]) == (10, 2, approx(PREFILL_S), 1)
    assert row.latency_s == approx(restart_s + sum(compute_step_s([step]) for step in steps))
    assert tables["deployments"]["load_s"].tolist() == [0, approx(MODEL_BYTES / 1e5)]


def test_generation_fails_without_recovery_and_keeps_its_tokens(model_path):
    summary, tables = run_scenario(make_failure_scenario(model_path, recovery="none"))
    assert tables["generations"][["status", "reason", "tokens"]].to_numpy().tolist() == [["failed", "uav_failed", 3]]
    assert (summary["delivered_share"], summary["mean_tpot_s"]) == (0, None)


@pytest.mark.parametrize("parallelism", ["pipeline", "tensor"])
def test_repair_before_detection_still_loses_cache_and_weights(model_path, parallelism):
    failures = {"events": [{"uav": 0, "at": 1.5, "until": 1.6}]}
    scenario = make_scenario(model_path, 1, {"load_rate": "10 kB/s"}, {"failures": failures}, parallelism=parallelism)
    (row,) = run_scenario(scenario)[1]["generations"].itertuples()
    assert (row.status, row.prefills) == ("completed", 2)
    assert row.latency_s > 1.6 + 0.5 + MODEL_BYTES / 1e4


def test_tensor_group_shrinks_after_a_failure(model_path):
    tables = {"failures": {"events": [{"uav": 1, "at": 1}]}}
    summary, tables = run_scenario(make_scenario(model_path, 4, None, tables, parallelism="tensor"))
    late_work = tables["activity"].query("kind == 'compute' and start_s > 1")
    assert (summary["completed"], set(late_work["node"])) == (1, {0, 2, 3})


def test_partition_pauses_only_the_generations_of_its_source(model_path):
    """UAV 2 reaches the host, UAV 0, only through UAV 1."""
    relays = {"memory": "1 kB", "compute": 1e6, "memory_bandwidth": "1 MB/s", "positions": [[150, 0], [250, 0]]}
    tables = {"radio": RELAY_RADIO, "failures": {"events": [{"uav": 1, "at": 2, "until": 30}]}}
    scenario = make_scenario(model_path, 1, {"positions": [[50, 0]]}, tables, source=["ground", 2], max_batch_size=2)
    scenario["uavs"].append(relays)
    near, far = run_scenario(scenario)[1]["generations"].itertuples()
    assert near.latency_s < 6
    assert (far.status, far.prefills, far.ttft_s) == ("completed", 1, near.ttft_s)
    assert 30 < far.latency_s < 34


def test_generations_fail_with_their_source(model_path):
    tables = {"failures": {"events": [{"uav": 1, "at": 2}]}}
    scenario = make_scenario(model_path, 2, None, tables, source=[0, 1], times=[0, 5], solver=make_chain_solver())
    rows = run_scenario(scenario)[1]["generations"]
    assert rows["reason"].fillna("").tolist() == ["", "source_failed"] * 2
    assert rows["tokens"].tolist() == [10, 2, 10, 0]


def test_empty_battery_leaves_the_generation_unfinished(model_path):
    summary, tables = run_scenario(make_scenario(model_path, 1, {"battery": "300 J"}, parallelism="tensor"))
    expected_tokens = 1 + (summary["lifetime_s"] - PREFILL_S) // DECODE_S
    assert (summary["unfinished"], summary["tokens"], summary["end_s"]) == (1, expected_tokens, 200)
    assert tables["generations"]["latency_s"].isna().all()


def test_cold_start_and_warm_up(model_path):
    keys = {"cold_start": True, "times": [0, 50], "source": 0}
    summary, tables = run_scenario(make_scenario(model_path, 1, {"load_rate": "100 kB/s"}, {"warm_up": 20}, **keys))
    assert tables["generations"]["admission_s"].tolist() == approx([MODEL_BYTES / 1e5, 0])
    assert tables["deployments"]["load_s"].item() == approx(MODEL_BYTES / 1e5)
    assert (summary["generations"], summary["mean_ttft_s"]) == (1, approx(PREFILL_S))
    assert summary["tokens_per_s"] == 10 / 80


def make_random_scenario(model_path, seed):
    rng = np.random.default_rng(seed)
    uav_count, parallelism = int(rng.integers(3, 7)), str(rng.choice(["pipeline", "tensor"]))
    tables = {
        "seed": seed,
        "duration": 30,
        "area": {"size": 150},
        "ground": {"position": [75, 75]},
        "mobility": {"model": "random_waypoint", "speed": 15},
        "radio": RELAY_RADIO | {"rate": "200 kbit/s", "medium": str(rng.choice(["ideal", "half_duplex", "shared"]))},
        "failures": {
            "mean_time_between": 40,
            "mean_repair": float(rng.choice([0.2, 5])),
            "detection": float(rng.choice([0, 0.5])),
            "recovery": str(rng.choice(["replace", "replace", "none"])),
        },
    }
    keys = {
        "parallelism": parallelism,
        "rate": 0.3,
        "source": ["ground", 0, 1][: rng.integers(1, 4)],
        "prompt_tokens": [1, 40],
        "output_tokens": [1, 30],
        "max_batch_size": int(rng.integers(1, 5)),
        "max_batch_tokens": [5, None][rng.integers(2)],
        **({"solver": "memory_split"} if parallelism == "pipeline" else {"group_size": 3}),
    }
    host = {"memory": f"{rng.choice([230, 400])} kB", "load_rate": "300 kB/s"}
    return make_scenario(model_path, uav_count, host, tables, **keys)


@pytest.mark.parametrize("seed", range(SCENARIO_COUNT))
def test_invariants_hold_under_random_failures(model_path, seed, monkeypatch):
    simulation = uavsim.Simulation(scenario := make_random_scenario(model_path, seed))
    for time_s in np.arange(0.37, 60, 0.37):
        simulation.advance(time_s)
        run = simulation.mission.current_run
        assert run.memory.free_bytes.min() >= 0
    tables = {name: to_frame(table) for name, table in simulation.finish().tables.items()}
    rows, samples, activity = tables["generations"], tables["tokens"], tables["activity"]
    assert (rows["tokens"] == rows["output_tokens"]).tolist() == (rows["status"] == "completed").tolist()
    assert (rows["tokens"] <= rows["output_tokens"]).all()
    assert samples["tokens"].is_monotonic_increasing
    assert samples["tokens"].iloc[-1] == rows["tokens"].sum()
    assert samples[["waiting", "running"]].iloc[-1].sum() == (rows["status"] == "unfinished").sum()
    assert not ((rows["admission_s"] >= rows["ttft_s"]) | (rows["ttft_s"] > rows["latency_s"])).any()
    admitted_s = (rows["arrival_s"] + rows["admission_s"]).dropna().round(9)
    assert admitted_s.groupby(rows["source"], sort=False).is_monotonic_increasing.all()
    assert (tables["uavs"]["peak_memory_bytes"] <= simulation.scenario.uavs[0].memory_bytes).all()
    computations = activity[activity["kind"] == "compute"]
    for outage in activity[activity["kind"] == "outage"].itertuples():
        work = computations[computations["node"] == outage.node]
        assert not ((work["start_s"] < outage.end_s) & (work["end_s"] > outage.start_s)).any()

    monkeypatch.setattr(step_graph, "MAX_STEP_COUNT", 1)  # neither pausing nor shared submissions change a result
    assert run_scenario(scenario)[1]["generations"].equals(rows)
