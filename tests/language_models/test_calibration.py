"""Calibration against known speeds, a grid search and the measurements of distributed-llama."""

import itertools
import tomllib

import numpy as np
import pytest
from support import invoke_cli

import uavsim
from uavsim.models.transformers import FORMAT_BITS, HostSpeed, load_transformer
from uavsim.models.transformers.calibration import TimedStep, fit_host_speed

GPT2 = load_transformer("gpt2")
# b4rtaz/distributed-llama, README at aec85b9: ms per token minus transfer, by the number of Raspberry Pi 4B boards.
LLAMA_2_7B_MS = {1: 1312.5 - 1.8, 2: 793.7 - 52.5, 4: 494.0 - 34.1, 8: 588.2 - 289.8}
LLAMA_2_13B_MS = {2: 1497.2 - 30.9, 4: 848.2 - 99.5, 8: 1114.9 - 652.9}


def build_decode_steps(name, times_ms, cached_tokens):
    """Return the step of shard 0, which is the slowest, for each shard count."""
    model = load_transformer(name, weight_bits=FORMAT_BITS["q4_0"])
    load = model.build_step_load(1, cached_tokens)
    return [TimedStep(model.compute_shard_cost(0, count), load, time_ms / 1e3) for count, time_ms in times_ms.items()]


def compute_time_s(speed, new_tokens, cached_tokens=0):
    return speed.compute_step_time_s(GPT2.compute_range_cost(), GPT2.build_step_load(new_tokens, cached_tokens))


@pytest.mark.parametrize("cached_tokens", [8, 128])
def test_one_and_two_devices_predict_the_published_computing_times_of_more(cached_tokens):
    steps = build_decode_steps("llama-2-7b", LLAMA_2_7B_MS, cached_tokens)
    speed = fit_host_speed(steps[:2])
    for step in steps[2:] + build_decode_steps("llama-2-13b", LLAMA_2_13B_MS, cached_tokens):
        assert abs(step.compute_relative_error(speed)) < 0.1


@pytest.mark.parametrize("speed", [HostSpeed(2e10, 8e10), HostSpeed(2e10, 8e10, 5e-3), HostSpeed(1e11, 2e11, 2e-3)])
def test_exact_times_give_the_speed_that_produced_them(speed):
    prefill = {length: compute_time_s(speed, length) for length in (64, 512)}
    decode = {length: compute_time_s(speed, 1, length) for length in (64, 1000)}
    assert vars(uavsim.calibrate("gpt2", prefill=prefill, decode=decode).speed) == pytest.approx(vars(speed))


def test_fit_is_within_the_overhead_penalty_of_a_grid_search():
    rng, cost = np.random.default_rng(0), GPT2.compute_range_cost()
    loads = [GPT2.build_step_load(*tokens) for tokens in ((32, 0), (512, 0), (1, 32), (1, 512))]
    axes = np.geomspace(5e9, 1e11, 40), np.geomspace(1e10, 1e12, 40), np.linspace(0, 0.01, 40)
    grid = HostSpeed(*np.array(list(itertools.product(*axes))).T)
    for _ in range(20):
        speed = HostSpeed(2e10, 8e10, rng.uniform(0, 5e-3))
        steps = [TimedStep(cost, load, speed.compute_step_time_s(cost, load) * rng.uniform(0.8, 1.2)) for load in loads]
        grid_errors = [grid.compute_step_time_s(cost, step.load) / step.time_s - 1 for step in steps]
        errors = [step.compute_relative_error(fit_host_speed(steps)) for step in steps]
        assert np.linalg.norm(errors) / 2 <= np.linalg.norm(grid_errors, axis=0).min() / 2 + 0.01


def test_max_bandwidth_bounds_the_fit():
    times = {"prefill": {32: "186 ms", 256: "932 ms"}, "decode": {32: "52 ms", 256: "52 ms"}}
    assert uavsim.calibrate("gpt2", **times).speed.memory_bandwidth_bps > 8 * 20e9
    calibration = uavsim.calibrate("gpt2", **times, max_bandwidth="20 GB/s")
    assert calibration.host_keys["memory_bandwidth"] == "20 GB/s"
    assert compute_time_s(calibration.speed, 1, 256) == pytest.approx(0.052, rel=0.1)


def test_command_prints_host_keys_without_an_overhead_for_one_length():
    result = invoke_cli(
        "calibrate", "gpt2", "--prefill", "1000=1s", "--decode", "0=100ms", "--set", "weight_width=int8"
    )
    macs, read_bytes = 12 * 1000 * (12 * 768**2 + 2000 * 768) + 50_257 * 768, 124_439_808 - 1024 * 768
    assert tomllib.loads(result.output) == {
        "compute": f"{macs / 1e9:.4g} GMAC/s",
        "memory_bandwidth": f"{read_bytes / 1e8:.4g} GB/s",
        "block_overhead": "0 ms",
    }


@pytest.mark.parametrize(
    ("prefill", "decode", "message"),
    [
        ("0=1s", "8=1s", "prefill.0: must be a length from 1 to 1,024"),
        ("8=1s", "1024=1s", "decode.1024: must be a length from 0 to 1,023"),
        ("8=-1s", "8=1s", "prefill.8: must be positive"),
        ("8=1s", "40ms", "must be TOKENS=TIME"),
        ("512=2s", "512=45", "Warning: no speed reproduces these times"),
    ],
)
def test_command_names_an_invalid_time(prefill, decode, message):
    assert message in invoke_cli("calibrate", "gpt2", "--prefill", prefill, "--decode", decode).output
