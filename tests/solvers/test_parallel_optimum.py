"""`parallel` against an enumeration of all plans of tiny models, each of which is run on the kernel."""

from itertools import combinations, pairwise, product

import numpy as np
import pytest
from support import simulate_requests

from uavsim.engine.graph_forecast import GraphForecaster, GraphSubmission
from uavsim.engine.job_graph import JobGraph
from uavsim.problems import Block, Part, Plan, compile_plan

ROW_COUNT, UNIT_COUNT = 3, 2


def sample_scenario(seed, medium):
    """Return one request for two convolutions on three UAVs or, for an odd `seed`, with a dense layer on two UAVs."""
    rng, has_dense_layer = np.random.default_rng(seed), seed % 2
    layers = [
        {"memory": "1 MB", "compute": f"{rng.uniform(1, 8):.2f} GMAC", "output": f"{rng.integers(1, 20) * 180} kbit"}
        for _ in range(2 + has_dense_layer)
    ]
    for layer in layers[:2]:
        layer["windows"] = [{"kernel": 3, "padding": 1}]
    layers[0]["input_grid"] = [ROW_COUNT, ROW_COUNT]
    model = {"input": "1800 kbit", "layers": layers}
    if has_dense_layer:
        layers[2]["units"] = UNIT_COUNT
    return {
        "duration": 1,
        "drain": 60,
        "uavs": [
            {"memory": "1 GB", "compute": f"{rng.uniform(4, 12):.1f} GMAC/s", "positions": [[5 + 5 * index, 0, 10]]}
            for index in range(3 - has_dense_layer)
        ],
        "radio": {} if medium == "csma" else {"model": "fixed", "rate": "20 Mbit/s", "medium": medium},
        "models": {"net": model},
        "requests": [{"model": "net", "source": 0, "arrivals": "times", "times": [0]}],
    }


def enumerate_parts(host_count, field, size):
    """Yield every division of `size` rows or units among hosts, which may take several parts."""
    for host in range(host_count):
        yield (Part(host),)
    for part_count in range(2, size + 1):
        bounds = combinations(range(1, size), part_count - 1)
        for hosts, inner_bounds in product(product(range(host_count), repeat=part_count), bounds):
            spans = pairwise((0, *inner_bounds, size))
            yield tuple(Part(host, **{field: span}) for host, span in zip(hosts, spans, strict=True))


def enumerate_plans(host_count, layer_count):
    strips = list(enumerate_parts(host_count, "rows", ROW_COUNT))
    heads = [(Block(2, parts),) for parts in strips]
    heads += [(Block(1, first), Block(2, second)) for first, second in product(strips, repeat=2)]
    tails = [(Block(3, parts),) for parts in enumerate_parts(host_count, "outputs", UNIT_COUNT)]
    return [Plan(head + tail) for head, tail in product(heads, tails if layer_count == 3 else [()])]


def solve_by_brute_force(problem):
    view, (request,), forecaster = problem.situation.copy_kernel(), problem.requests, GraphForecaster()

    def forecast_end_s(plan):
        graph = compile_plan(problem.hardware, request, problem.get_destination(request), plan)
        submission = GraphSubmission(JobGraph.from_task_graph(graph, view.layer_offsets), 0)
        return forecaster.run_forecast(view.scratch, [submission], 0.0)["end_s"].item()

    return [min(enumerate_plans(problem.num_hosts, len(request.model.layers)), key=forecast_end_s)]


@pytest.mark.parametrize(("seed", "medium"), [(0, "ideal"), (1, "half_duplex"), (2, "csma"), (7, "ideal")])
def test_latency_matches_brute_force(seed, medium):
    scenario = sample_scenario(seed, medium)
    optimal_s, latency_s, chain_s = (
        simulate_requests(scenario, solver=solver)[0]["latency_s"]
        for solver in (solve_by_brute_force, "parallel", "queue_aware")
    )
    assert optimal_s < 0.95 * chain_s
    assert latency_s == pytest.approx(optimal_s, rel=1e-6)
