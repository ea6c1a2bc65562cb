"""Forecasts of radio contention, which run the engine's kernel on scratch state."""

import math
from collections.abc import Sequence

import numpy as np

from uavsim.arrays import Floats
from uavsim.engine.jobs import StepSequence
from uavsim.engine.kernel.allocation import to_kernel_array
from uavsim.engine.kernel.commands import advance_kernel
from uavsim.engine.kernel_adapter import KernelAdapter
from uavsim.scenario import Scenario
from uavsim.world import LinkState


def forecast_end_times_s(
    scenario: Scenario, links: LinkState, rate_bps: Floats, jobs: Sequence[StepSequence]
) -> Floats:
    """Return the end time of each of `jobs`, if all start at 0 on idle nodes.

    The routes are those of `links`, the link rates are `rate_bps`, and ties are broken by index in `jobs`.
    """
    adapter = KernelAdapter(scenario, links, lambda _: None)
    adapter.kernel = adapter.kernel._replace(rate_bps=to_kernel_array(rate_bps))
    adapter.load_routes(list({target for job in jobs for target in job.targets}))  # faster than a call per target
    for tag, job in enumerate(jobs):
        adapter.submit_plan_jobs(job, np.array([tag]), 0.0)
    advance_kernel(adapter.kernel, 0.0, -1.0, np.finfo(float).max.item(), 0)
    finished_jobs, end_times_s = adapter.pop_finished_plan_jobs(), np.full(len(jobs), math.inf)
    end_times_s[finished_jobs["tag"]] = finished_jobs["end_s"]
    return end_times_s
