"""Random plans, against an oracle that follows single positions through the layers."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
from plan_problems import POSITION_BITS, POSITION_MACS, make_convolutions, make_problem

from uavsim.models import build_builtin_profile
from uavsim.models.geometry.layers import Window
from uavsim.problems import ModelProfile, PlanBuilder, plan
from uavsim.problems.placement.task_graph import TRANSFER

UAV_COUNT = 4


def sample_plan(rng, model):
    builder = PlanBuilder(model)
    while builder.start < len(model.layers):
        hosts, kind = rng.integers(UAV_COUNT, size=(2, 3)), rng.integers(5)
        is_shard = builder.find_stop() == builder.start
        stop = min(builder.start + rng.integers(1, 4), builder.find_stop(is_shard=is_shard))
        if kind == 0 or stop == builder.start:
            builder.add_segment(hosts[0, 0], builder.start + 1)
        elif kind == 1:
            builder.add_gather(hosts[0, 0])
        elif is_shard:
            builder.add_shards(hosts[0], stop, weights=rng.random(3))
        elif kind == 2:
            builder.add_grid(hosts, stop, exchange=rng.random() < 0.5)
        else:
            builder.add_strips(hosts[0], stop, weights=rng.random(3), exchange=kind == 3)
    return builder.add_gather(0).add_gather(1).build()  # the detour makes it a graph


def find_inputs(indices, window, input_count):
    """Return the range from the first to the last input position that the outputs `indices` read."""
    taps = [i * window.stride - window.padding + k * window.dilation for i in indices for k in range(window.kernel)]
    return range(max(min(taps), 0), min(max(taps) + 1, input_count))


def count_costs(placement, windows, sizes):
    """Return the MACs by host and the bits by link, given the `sizes` of the cuts."""
    macs, bits, start = Counter(), Counter(), 0
    holders = dict.fromkeys(product(*map(range, sizes[0])), 0)
    for stop, parts, _ in placement.blocks:
        next_holders, received = {}, set()
        for part in parts:
            axes = [range(*span or (0, size)) for span, size in zip(part[1:3], sizes[stop], strict=True)]
            next_holders |= dict.fromkeys(product(*axes), part.host)
            for layer in reversed(range(start, stop)):
                macs[part.host] += POSITION_MACS * len(axes[0]) * len(axes[1])
                pairs = zip(axes, sizes[layer], strict=True)
                axes = [range(n) if part.is_whole else find_inputs(axis, windows[layer], n) for axis, n in pairs]
            received |= {(position, part.host) for position in product(*axes) if holders[position] != part.host}
        for position, host in received:
            bits[holders[position], host] += POSITION_BITS
        holders, start = next_holders, stop
    for holder in holders.values():
        bits[holder, UAV_COUNT] += POSITION_BITS
    return macs, bits


@pytest.mark.parametrize("seed", range(60))
def test_macs_and_bits_match_position_oracle(seed):
    rng = np.random.default_rng(seed)
    choices = [Window(3, 1, 1), Window(1), Window(2, 2), Window(3, 2, 1), Window(3, 1, 2, 2), Window(5, 1, 2)]
    windows, sizes = (
        [choices[index] for index in rng.integers(len(choices), size=4)],
        [rng.integers(17, 30, 2).tolist()],
    )
    for window in windows:
        sizes.append([window.count_outputs(size) for size in sizes[-1]])
    layers = tuple(make_convolutions(windows, *sizes[0]))
    problem = make_problem(ModelProfile("net", POSITION_BITS * sizes[0][0] * sizes[0][1], layers), UAV_COUNT)
    placement = sample_plan(rng, problem.requests[0].model)
    graph = plan(problem, problem.requests[0], placement).graph
    macs = Counter()
    for task in graph.task_list:
        macs[task.node] += task.macs
    assert (+macs, graph.links) == count_costs(placement, windows, sizes)


@pytest.mark.parametrize("name", ["alexnet", "resnet50", "mobilenetv2", "yolov8n"])
def test_graphs_of_builtin_models_are_ordered_and_conserve_work(name):
    model, rng = build_builtin_profile(name), np.random.default_rng(0)
    problem = make_problem(model, UAV_COUNT)
    for _ in range(4):
        graph = plan(problem, problem.requests[0], sample_plan(rng, model)).graph
        tasks = graph.tasks
        for index, task in enumerate(graph.task_list):
            predecessors = graph.predecessors[slice(*graph.predecessor_offsets[index : index + 2])]
            assert (predecessors < index).all()
            assert set(tasks["target"][predecessors]) == {task.node} or (not len(predecessors) and task.node == 0)
        assert tasks["work"].sum() == pytest.approx(graph.macs) == 1000 * tasks["amount"][tasks["stop"] > 0].sum()
        assert graph.macs >= 0.99 * model.macs  # a stride can leave the last row of its input unused
        result_tasks = tasks[(tasks["kind"] == TRANSFER) & (tasks["target"] == UAV_COUNT)]
        assert result_tasks["amount"].sum() == model.cut_bits[-1]
