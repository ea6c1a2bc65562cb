"""The structure, the settings and the fallbacks of `modnn`, `deepthings` and `coedge`."""

from dataclasses import replace

import numpy as np
import pytest
from plan_problems import make_problem

import uavsim
from uavsim.models import build_builtin_profile
from uavsim.problems import Layer, ModelProfile, Plan

SOLVERS = ("modnn", "deepthings", "coedge")
VGG16 = build_builtin_profile("vgg16")


def make_swarm(model=VGG16, speeds=(1,) * 6, rate_bps=1e9, **fields):
    hardware = {"macs_per_s": 1e10 * np.array(speeds)}
    return make_problem(model, len(speeds), rate_bps, is_resident=True, hardware=hardware, **fields)


def solve_request(problem, solver):
    return uavsim.solve(problem, solver).evaluation.plans[0]


def test_modnn_gathers_after_every_split_layer_and_sizes_parts_by_speed():
    blocks = solve_request(make_swarm(speeds=(3, 1), rate_bps=1e12), "modnn").graph.plan.blocks
    assert [block.stop for block in blocks[1::2]] == list(range(1, 17))
    assert {block.parts for block in blocks[::2]} == {((0, None, None, None),)}
    assert [part.rows for part in blocks[1].parts] == [(0, 168), (168, 224)]
    assert [part.outputs for part in blocks[-2].parts] == [(0, 750), (750, 1000)]


def test_deepthings_has_one_fused_grid_and_gives_more_tiles_to_faster_host():
    grid, tail = solve_request(make_swarm(speeds=(2, 1, 1)), "deepthings").graph.plan.blocks
    hosts = [part.host for part in grid.parts]
    assert (grid.stop > 4, len(tail.parts), set(hosts)) == (True, 1, {0, 1, 2})
    assert hosts.count(0) > max(hosts.count(1), hosts.count(2))


def test_coedge_recomputes_nothing_sizes_strips_by_speed_and_drops_host_with_slow_link():
    rate_bps = np.full((4, 4), 1e12)
    rate_bps[0, 2] = 1e5
    graph = solve_request(make_swarm(speeds=(3, 1, 1), rate_bps=rate_bps), "coedge").graph
    assert (graph.macs, graph.hosts) == (VGG16.macs, (0, 1))
    assert [part.rows for part in graph.plan.blocks[0].parts] == [(0, 168), (168, 224)]


@pytest.mark.parametrize("solver", SOLVERS)
def test_splits_on_fast_links_and_not_on_slow_links(solver):
    assert solve_request(make_swarm(rate_bps=1e10), solver).latency_s < 0.5 * VGG16.macs / 1e10
    assert [segment.host for segment in solve_request(make_swarm(rate_bps=1e5), solver).segments] == [0]


@pytest.mark.parametrize("solver", SOLVERS)
def test_failed_and_busy_uavs_are_not_used(solver):
    rate_bps = np.full((7, 7), 1e10)
    rate_bps[1] = rate_bps[:, 1] = 0
    problem = make_swarm(rate_bps=rate_bps, memory_bytes=np.array([1e10, 0, 1e10, 1e10, 1e10, 1e10]))
    situation = replace(problem.situation, processor_backlog_s=np.array([0, 0, 5.0, 0, 0, 0]))
    assert set(solve_request(replace(problem, situation=situation), solver).graph.hosts) == {0, 3, 4, 5}


@pytest.mark.parametrize("solver", SOLVERS)
def test_model_without_geometry_runs_on_best_host_or_as_chain(solver):
    problem = make_swarm(ModelProfile("plain", 8, (Layer(1000, 10**9, 8),) * 2), speeds=(1, 2))
    assert uavsim.solve(problem, solver).solution.assignment == [[1, 1]]
    assert uavsim.solve(replace(problem, memory_bytes=np.full(2, 1500.0)), solver).solution.assignment == [[0, 1]]


def test_modnn_shards_a_layer_that_fits_on_no_host():
    """The first dense layer of VGG16 has 411 MB of weights."""
    problem = make_swarm(memory_bytes=np.full(6, 256e6), rate_bps=1e8)
    assert isinstance(uavsim.solve(problem, "modnn").solution.assignment[0], Plan)


@pytest.mark.parametrize("solver", SOLVERS)
def test_later_requests_see_work_of_earlier_ones(solver):
    problem = make_swarm(rate_bps=1e8)
    evaluation = uavsim.solve(replace(problem, requests=problem.requests * 12), solver).evaluation
    work = np.zeros(6)
    for segments, _, _, graph in evaluation.plans:
        for host, amount in [(s.host, s.work) for s in segments] or [(t.node, t.work) for t in graph.task_list]:
            work[host] += amount
    assert work.max() < 2 * work.min()


def test_deepthings_gives_a_host_only_the_tiles_whose_per_request_weights_fit():
    """Every tile has 2,000 bytes of weights. UAV 1 is much the fastest, and has room for two tiles."""
    hardware, memory_bytes = {"macs_per_s": np.array([1e3, 1e4, 1e3])}, np.array([1e6, 4000, 1e6])
    problem = make_problem(rate_bps=1e9, hardware=hardware, memory_bytes=memory_bytes)
    grid, _ = solve_request(problem, "deepthings").graph.plan.blocks
    assert (grid.stop, [part.host for part in grid.parts].count(1)) == (2, 2)
