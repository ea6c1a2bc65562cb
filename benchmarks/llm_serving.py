"""Validation and speed of the llm mission: `python benchmarks/llm_serving.py flow|cluster|speed`."""

import resource
import time

import click

import uavsim

SLOW_HOST = {"memory": "4 GB", "compute": "200 GMAC/s", "memory_bandwidth": "20 GB/s"}
FAST_HOST = {"memory": "6 GB", "compute": "500 GMAC/s", "memory_bandwidth": "50 GB/s"}
MODEL = {"model": "llama-3-8b", "weight_width": "q4_0"}
# Fitted on the 1- and 2-device columns of b4rtaz/distributed-llama, README at aec85b9.
RASPBERRY_PI = {"memory": "8 GB", "compute": 1e10, "memory_bandwidth": "3.202 GB/s", "block_overhead": "4.645 ms"}
PUBLISHED_MS = {1: (1312.5, 1.8), 2: (793.7, 52.5), 4: (494.0, 34.1), 8: (588.2, 289.8)}  # in all, and of transfer


@click.group()
def main():
    """Validate and time the llm mission."""


@main.command("flow")
def compare_with_maximum_flow():
    """Print the throughput of saturated runs under the ideal medium, over the deployment's maximum flow."""
    drawn_lengths = {"prompt_tokens": [50, 400], "output_tokens": {"exponential": 120}}
    cases = {
        "decode only, batches of 1": ("4 GB", {"prompt_tokens": 1, "output_tokens": 100, "max_batch_size": 1}),
        "decode only, batches of 16": ("4 GB", {"prompt_tokens": 1, "output_tokens": 100}),
        "drawn lengths, batches of 1": ("4 GB", drawn_lengths | {"max_batch_size": 1}),
        "drawn lengths, batches of 16": ("4 GB", drawn_lengths),
        "drawn lengths, batches of 16, little memory": ("1.2 GB", drawn_lengths),
        "drawn lengths, batches of 16, whole prompts": ("4 GB", drawn_lengths | {"max_batch_tokens": 512}),
    }
    for name, (memory, keys) in cases.items():
        scenario = {
            "duration": 1500,
            "warm_up": 500,
            "drain": 0,
            "uavs": [SLOW_HOST | {"count": 8, "memory": memory}, FAST_HOST | {"count": 3}],
            "radio": {"model": "fixed", "rate": "100 Mbit/s", "medium": "ideal"},
            "llm": MODEL | {"rate": 8} | keys,
        }
        summary = uavsim.run(scenario).summary
        simulated, planned = summary["tokens_per_s"], summary["planned_tokens_per_s"]
        print(f"{name}: {simulated:.1f} of {planned:.1f} tokens/s, {simulated / planned:.1%}")


@main.command("cluster")
def compare_with_published_cluster():
    """Print the computing and transfer times per token of Llama 2 7B on Raspberry Pis, with tensor parallelism."""
    keys = {"model": "llama-2-7b", "weight_width": "q4_0", "activation_width": "q8_0", "parallelism": "tensor"}
    keys |= {"source": 0, "times": [0], "prompt_tokens": 1, "output_tokens": 16}
    for count, (published_ms, published_transfer_ms) in PUBLISHED_MS.items():
        times_ms = []
        for rate in ("1e6 Gbit/s", "1 Gbit/s"):
            radio = {"model": "fixed", "rate": rate, "medium": "half_duplex"}
            scenario = {"duration": 30, "uavs": [RASPBERRY_PI | {"count": count}], "radio": radio, "llm": keys}
            times_ms.append(1000 * uavsim.run(scenario).summary["mean_tpot_s"])
        computing = f"computing {times_ms[0]:.1f} ms (published {published_ms - published_transfer_ms:.1f})"
        print(f"{count} devices: {computing}, transfer {times_ms[1] - times_ms[0]:.1f} ms ({published_transfer_ms})")


@main.command("speed")
@click.option("--load", type=click.Choice(["light", "heavy"]), default="heavy")
@click.option("--parallelism", type=click.Choice(["pipeline", "tensor"]), default="pipeline")
@click.argument("token_counts", type=float, nargs=-1)
def time_tokens(load, parallelism, token_counts):
    """Print the CPU time and the peak memory of runs of TOKEN_COUNTS tokens on 15 UAVs, under Wi-Fi."""
    rate_per_s = {"light": 0.01, "heavy": 0.5}[load] / (1 if parallelism == "pipeline" else 100)
    keys = {"rate": rate_per_s, "prompt_tokens": [32, 96], "output_tokens": [1, 255], "parallelism": parallelism}
    for token_count in (1000, *token_counts):  # the first run loads the compiled code
        uavs = [SLOW_HOST | {"count": 15, "memory": "1.3 GB"}]
        start_s = time.process_time()
        summary = uavsim.run({"duration": token_count / 128 / rate_per_s, "uavs": uavs, "llm": MODEL | keys}).summary
        time_s, peak_mb = time.process_time() - start_s, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{summary['tokens']:,} tokens: {time_s:.1f} s, {peak_mb:.0f} MiB", flush=True)


if __name__ == "__main__":
    main()
