"""Forks and joins of plan jobs in the kernel."""

import math

import pytest

import uavsim
from uavsim.engine.engine import Engine
from uavsim.engine.jobs import Step, StepSequence
from uavsim.engine.kernel import graphs
from uavsim.engine.kernel.commands import advance_kernel
from uavsim.engine.kernel.state import COMPUTE, NONE
from uavsim.jit import compiled
from uavsim.world import World


@compiled.entry_point
def schedule_diamond(kernel, steps, start_s: float):
    """Schedule job 0, then jobs 1 and 2 in parallel, then job 3. Job k has the single step `steps[k]`."""
    sink_index = graphs.create_graph(kernel, 0, 7, start_s, math.inf)
    for part in range(4):
        graphs.add_member(kernel, sink_index, steps[part].target, steps[part : part + 1], part)
    for predecessor, successor in ((1, 2), (1, 3), (2, 4), (3, 4), (4, 0)):
        graphs.add_edge(kernel, sink_index + predecessor, sink_index + successor)
    graphs.schedule_graph(kernel, sink_index, 5)


def test_job_starts_after_its_last_predecessor_and_the_sink_has_the_critical_path():
    scenario = uavsim.load_scenario({"duration": 20, "uavs": [{"count": 2, "memory": "1 GB", "compute": "1 GMAC/s"}]})
    adapter = Engine(World(scenario), 20).adapter
    steps = [Step(COMPUTE, node, duration_s) for node, duration_s in ((0, 1), (0, 2), (1, 5), (1, 0.5))]
    schedule_diamond(adapter.kernel, StepSequence(0, steps).records, 3.0)
    advance_kernel(adapter.kernel, 0.0, -1.0, 20.0, NONE)
    (sink,) = adapter.pop_finished_plan_jobs()
    assert sink[["tag", "end_s", "compute_s", "computation_count"]].item() == pytest.approx((7, 9.5, 6.5, 4))
    assert adapter.kernel.header[["job_count", "step_count", "plan_count"]].item() == (0, 0, 0)
