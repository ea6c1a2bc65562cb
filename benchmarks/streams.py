"""Simulated throughput of saturated runs against the deployment's maximum flow: `python benchmarks/streams.py`."""

import argparse
from itertools import product
from typing import Any

import numpy as np

import uavsim
from uavsim.cli.terminal import print_table

_MEDIA = ("ideal", "half_duplex", "shared", "csma")
_TENSOR_BYTES = {"small tensors": 3e4, "large tensors": 1e6}  # the median size
_SOURCES = {"one source": [0], "three sources": [0, 1, 2]}


def sample_scenario(seed: int, medium: str, tensor_bytes: float, sources: list[int]) -> dict[str, Any]:
    """Return eight unequal UAVs that hover, and a saturating stream for a model of 12 unequal layers that fits none."""
    rng = np.random.default_rng(seed)
    memories, works, sizes = rng.lognormal(0, 0.5, (3, 12))
    layers = [
        {"memory": f"{50 * memory:.0f} MB", "compute": round(2e8 * work), "output": f"{tensor_bytes * size:.0f} B"}
        for memory, work, size in zip(memories, works, sizes, strict=True)
    ]
    uavs = [
        {"count": 1, "memory": f"{50 * memories.sum() * rng.uniform(0.4, 0.8):.0f} MB", "compute": 5e9 * speed}
        for speed in rng.lognormal(0, 0.5, 8).tolist()
    ]
    stream = {"model": "chain", "source": sources, "arrivals": "periodic", "rate": 30 / len(sources)}
    return {
        "seed": seed,
        "duration": 70,
        "warm_up": 10,
        "drain": 0,
        "area": {"size": 200},
        "uavs": uavs,
        "radio": {"coding": "wifi", "medium": medium},
        "models": {"chain": {"input": f"{tensor_bytes:.0f} B", "layers": layers}},
        "requests": [stream | {"result_size": "1 kB"}],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    seeds = range(parser.parse_args().seeds)
    rows = []
    for (size_name, tensor_bytes), (source_name, sources) in product(_TENSOR_BYTES.items(), _SOURCES.items()):
        rows.append([f"{size_name.capitalize()}, {source_name}"])
        for medium in _MEDIA:
            scenarios = (sample_scenario(seed, medium, tensor_bytes, sources) for seed in seeds)
            summaries = [uavsim.run(scenario, solver="pipeline").summary for scenario in scenarios]
            ratios = [summary["throughput_per_s"] / summary["planned_throughput_per_s"] for summary in summaries]
            rows[-1].append(f"{min(ratios):.3f} to {max(ratios):.3f}")
    print_table(["Simulated / planned", *_MEDIA], rows)


if __name__ == "__main__":
    main()
