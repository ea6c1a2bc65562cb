"""Forecasts of task graphs, which run the engine's kernel on a copy of a solver's scratch state."""

import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from uavsim.engine.job_graph import JobGraph
from uavsim.engine.kernel.allocation import allocate_kernel
from uavsim.engine.kernel.commands import advance_kernel
from uavsim.engine.kernel.forecasts import copy_kernel
from uavsim.engine.kernel.graph_submission import submit_graph
from uavsim.engine.kernel.state import NONE, Kernel, Records
from uavsim.engine.scratch import ScratchKernels

_SHARED_ARRAYS = ("next_hop", "rate_bps", "received_dbm", "positions_m")


class GraphSubmission(NamedTuple):
    graph: JobGraph
    tag: int
    frame_key: int = NONE


class GraphForecaster:
    """Owns a trial kernel, which grows with the graphs that it runs."""

    def __init__(self) -> None:
        self._trial: Kernel | None = None
        self._base: Kernel | None = None

    def run_forecast(
        self, scratch: ScratchKernels, submissions: Sequence[GraphSubmission], now_s: float, delay_s: float = 0.0
    ) -> Records:
        """Add `submissions` to a copy of `scratch.base`, and run every job that has a route.

        Return the JOB record of each request that ends, old or new, in order of `end_s`. The next call overwrites them.
        """
        graphs = [submission.graph for submission in submissions]
        scratch.load_routes(target for graph in graphs for target in graph.targets)
        trial = self._prepare_trial(scratch.base, graphs)
        copy_kernel(scratch.base, trial)
        trial.header["wake_mask"] = 0
        for graph, tag, frame_key in submissions:
            submit_graph(trial, graph.arrays, np.full(graph.job_count - 1, NONE), NONE, tag, frame_key, delay_s, now_s)
        notification_count = 0
        while notification_count != NONE:
            now_s, _, notification_count = advance_kernel(trial, now_s, -1.0, sys.float_info.max, NONE)
        return trial.finished_jobs[: trial.header["finished_count"].item()]

    def _prepare_trial(self, base: Kernel, graphs: list[JobGraph]) -> Kernel:
        job_count = len(base.jobs) + sum(graph.job_count for graph in graphs)
        step_count = len(base.steps) + sum(graph.max_step_count for graph in graphs)
        trial = self._trial
        has_capacity = trial and job_count <= len(trial.jobs) and step_count <= len(trial.steps)
        if not (trial and has_capacity and trial.weights.shape == base.weights.shape):
            template = {name: getattr(base, name) for name in (*_SHARED_ARRAYS, "weights")}
            trial = allocate_kernel(template, 2 * job_count, 2 * step_count)
        elif base is not self._base:
            trial = trial._replace(**{name: getattr(base, name) for name in _SHARED_ARRAYS})
        self._trial, self._base = trial, base
        return trial
