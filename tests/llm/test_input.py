"""Traces, drawn lengths, refusals and the command line."""

import json

import pytest
from llm.tiny_model import make_scenario, run_scenario
from pytest import approx
from support import invoke_cli

import uavsim
from uavsim.errors import InputError

TRACES = {
    "own": "arrival_s,prompt_tokens,output_tokens\n2.5,7,3\n0,20,5\n150,1,1\n",
    "azure": "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 18:15:46.6805900,20,5\n"
    "2023-11-16 18:15:49.1805900,7,3",
    "burstgpt": "Timestamp,Model,Request tokens,Response tokens\n5,GPT-4,20,5\n6,GPT-4,9,0\n7.5,GPT-4,7,3\n",
    "unix": "timestamp_ms,input_length,output_length\n1700000000000,20,5\n1700000002500,7,3\n",
    "spreadsheet": "\ufeffFlight 3\n\nTime (ms);Input tokens;Output tokens\r\n0;20;5\r\n;;\r\n2500;7;3\r\n",
}


def write_trace(directory, text):
    (path := directory / "trace.csv").write_text(text, encoding="utf-8")
    return str(path)


@pytest.mark.parametrize("name", TRACES)
def test_trace_formats_give_the_same_generations(model_path, tmp_path, name):
    scenario = make_scenario(model_path, trace=write_trace(tmp_path, TRACES[name]), parallelism="tensor")
    rows = run_scenario(scenario)[1]["generations"]
    assert rows[["arrival_s", "prompt_tokens", "tokens"]].to_numpy().tolist() == [[0, 20, 5], [2.5, 7, 3]]


def test_trace_with_a_rate_repeats_its_lengths(model_path, tmp_path):
    trace = write_trace(tmp_path, "prompt_tokens,output_tokens\n4,2\n5,3\n")
    scenario = make_scenario(model_path, trace=trace, arrivals="periodic", rate=0.05, parallelism="tensor")
    assert run_scenario(scenario)[1]["generations"]["tokens"].tolist() == [2, 3, 2, 3, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,prompt_tokens\n0,1\n", "lacks the column output_tokens"),
        ("prompt_tokens,output_tokens\n4,2\n", "lacks a time column"),
        ("time,prompt_tokens,output_tokens\n0,4,2\n1,4.5,2\n", 'line 3 has "4.5", but a whole number'),
        ("time,prompt_tokens,output_tokens\n-1,4,2\n", 'line 2 has "-1", but a date, or a time from 0'),
        ("timestamp,prompt_tokens,output_tokens\n45246.76,4,2\n", "but a formatted date"),
        ("timestamp,prompt_tokens,output_tokens\n1700000000000,4,2\n", "line 2 has .* as in timestamp_ms"),
        ("time,prompt_tokens,output_tokens\n500,4,2\n", "first generation arrives at 500 s, but `duration` is 100 s"),
        ("time,prompt_tokens,output_tokens\n0,4,0\n", "has no row in which"),
    ],
)
def test_invalid_trace_is_rejected(model_path, tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        uavsim.Simulation(make_scenario(model_path, trace=write_trace(tmp_path, text)))


def test_drawn_lengths_have_their_range_and_mean(model_path):
    keys = {"rate": 200, "prompt_tokens": [2, 4], "output_tokens": {"exponential": 3}, "parallelism": "tensor"}
    rows = run_scenario(make_scenario(model_path, tables={"duration": 50, "drain": 0}, **keys))[1]["generations"]
    assert rows["prompt_tokens"].value_counts(normalize=True).to_dict() == approx({2: 1 / 3, 3: 1 / 3, 4: 1 / 3}, 0.05)
    assert (rows["output_tokens"].min(), rows["output_tokens"].mean()) == (1, approx(3, rel=0.03))


def test_long_contexts_are_rejected_and_stay_visible(model_path):
    keys = {"rate": 0.2, "prompt_tokens": [1, 600], "max_context_tokens": 100, "parallelism": "tensor"}
    summary, tables = run_scenario(make_scenario(model_path, **keys))
    is_long = tables["generations"]["prompt_tokens"] > 90
    assert (tables["generations"]["reason"] == "context_too_long").tolist() == is_long.tolist()
    assert 0 < summary["delivered_share"] == approx(1 - is_long.mean())


@pytest.mark.parametrize(
    ("overrides", "key", "message"),
    [
        ({"llm.model": "llama-2-7b"}, "llm.model", r"llama-2-7b.* 50 tokens, requires 13,50\d.* 2 hosts with 2 MB"),
        ({"llm.model": "llama-2-7b", "llm.parallelism": "tensor"}, "llm.model", "shard 0 of 2 .* host 0 has 1 MB"),
        ({"uavs.0.memory": "200 kB", "llm.prompt_tokens": 500}, "llm.model", "a context of 510 tokens"),
        ({"llm.prompt_tokens": 503}, "llm.prompt_tokens", "has 513 prompt and output tokens, .* context of 512"),
        ({"llm.max_context_tokens": 513}, "llm.max_context_tokens", "has a context of 512"),
        ({"llm.max_context_tokens": 49}, "llm.max_context_tokens", "the shortest generation has 50"),
        ({"llm.parallelism": "tensor", "llm.group_size": 3}, "llm.group_size", "the swarm has 2 hosts"),
        ({"llm.group_size": 2}, "llm.group_size", "has no effect"),
        ({"llm.output_tokens": 2.5}, "llm.output_tokens", "whole number"),
        ({"llm.max_batch_tokens": 8}, "llm.max_batch_tokens", "at least max_batch_size = 16"),
        ({"llm.source": 2}, "llm.source", "there is no UAV 2"),
        ({"llm.source": ["all", 1]}, "llm.source", "Remove duplicates"),
        ({"llm.times": None, "llm.rate": 1e6}, "llm.rate", "100,000,000 generations"),
        ({"llm.solver": "greedy"}, "llm.solver", "greedy"),
        ({"uavs.0.memory_bandwidth": None}, "uavs.0.memory_bandwidth", "is missing"),
        ({"uavs.0.cores": 4}, "uavs.0.cores", "has no effect"),
    ],
)
def test_invalid_scenario_is_refused_before_the_run(model_path, overrides, key, message):
    with pytest.raises(InputError, match=message) as error:
        uavsim.Simulation(make_scenario(model_path, 2), overrides=overrides)
    assert error.value.key == key


def test_other_missions_reject_memory_bandwidth():
    with pytest.raises(InputError, match=r"uavs.0.memory_bandwidth: has no effect with no \[llm\] table"):
        uavsim.load_scenario("fire_15uav", {"uavs.0.memory_bandwidth": "4 GB/s"})


def test_stored_scenario_repeats_the_run(tmp_path):
    options = "--set", "duration=90", "--set", "failures.events=[]", "--solver", "memory_split", "--no-plots"
    assert invoke_cli("run", "llm_swarm", *options, "--out", tmp_path / "first").exit_code == 0
    summary = json.loads((tmp_path / "first" / "summary.json").read_text())
    repeated_summary = uavsim.run(tmp_path / "first" / "scenario.toml").summary
    assert (summary["solver"], summary["mean_tpot_s"]) == ("memory_split", repeated_summary["mean_tpot_s"])
