"""Forecasts, which run the kernel's commands on a copy of its state."""

import math
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uavsim.engine.kernel.commands import advance_kernel, submit_jobs
from uavsim.engine.kernel.state import COMPUTE, LOAD, NONE, SEND, Kernel, Records
from uavsim.jit import compiled

# A job that a forecast submits if `is_active`.
SUBMISSION = np.dtype([(name, "i8") for name in ("is_active", "node", "tag", "frame_key", "step_count")])
_MAX_TIME_S = sys.float_info.max


@compiled.inline
def _copy_prefix(source: NDArray[Any], target: NDArray[Any], count: int) -> None:
    for index in range(count):
        target[index] = source[index]


@compiled.inline
def _copy_weights(source: Kernel, target: Kernel, host: int) -> None:
    for layer in range(source.weights.shape[1]):
        target.weights[host, layer] = source.weights[host, layer]


@compiled.inline
def _copy_state(source: Kernel, target: Kernel, includes_idle_hosts: bool) -> None:
    """Copy all that events change, except the log and the finished jobs. `target` must have the capacity."""
    header = source.header[0]
    target.header[0] = header
    target.header[0].finished_count = 0
    _copy_prefix(source.nodes, target.nodes, len(source.nodes))
    _copy_prefix(source.pending_nodes, target.pending_nodes, header.pending_node_count)
    _copy_prefix(source.steps, target.steps, header.allocated_step_count)
    _copy_prefix(source.jobs, target.jobs, header.allocated_job_count)
    _copy_prefix(source.hop_queues, target.hop_queues, header.hop_queue_count)
    _copy_prefix(source.timers, target.timers, header.timer_count)
    _copy_prefix(source.plan_jobs, target.plan_jobs, header.plan_count)
    for host in range(len(source.weights)):
        if includes_idle_hosts or source.nodes[host].segment_count or source.nodes[host].is_pending:
            _copy_weights(source, target, host)


@compiled.inline
def _normalise_speed_factors(kernel: Kernel) -> None:
    """Convert every computation's `amount` to its duration, and set all speed factors to 1."""
    header, nodes = kernel.header[0], kernel.nodes
    for job in kernel.jobs[: header.allocated_job_count]:
        if job.kind == COMPUTE or job.kind == LOAD:
            job.amount /= nodes[job.node].speed_factor
    for step in kernel.steps[: header.allocated_step_count]:
        if step.kind == COMPUTE:
            step.amount /= nodes[step.target].speed_factor
    for node in nodes:
        node.assigned_s, node.speed_factor = node.assigned_s / node.speed_factor, 1.0


@compiled.entry_point
def copy_kernel(source: Kernel, target: Kernel) -> None:
    """Copy `source` without its log, its scheduled graphs and its failure flags, which include undetected failures."""
    _copy_state(source, target, True)
    header = target.header[0]
    header.log_end_s, header.is_woken = -math.inf, False
    header.job_count -= header.beacon_job_count + header.scheduled_job_count  # solvers take 0 for an idle swarm
    header.first_scheduled = NONE
    if header.has_speed_factors:
        _normalise_speed_factors(target)
    for node in range(len(target.nodes)):
        target.nodes[node].is_failed = False


@compiled.outline
def run_forecast(
    base: Kernel, trial: Kernel, submissions: Records, steps: Records, tags: NDArray[Any], now_s: float
) -> float:
    """Copy `base` to `trial`, add `submissions` with their rows of `steps`, and run every job that has a route.

    Return the time at which the first hop or computation ends. The results are in `trial.finished_jobs`.
    `tags` is scratch space of length 1.
    """
    _copy_state(base, trial, False)
    for index in range(len(submissions)):
        for step in steps[index, : submissions[index].step_count]:
            if step.kind == COMPUTE and not base.nodes[step.target].segment_count:
                _copy_weights(base, trial, step.target)
    for index in range(len(submissions)):
        job = submissions[index]
        if job.is_active:
            tags[0] = job.tag
            submit_jobs(trial, job.node, steps[index, : job.step_count], tags, False, job.frame_key, now_s)
    header, first_end_s, notification_count = trial.header[0], math.inf, 0
    header.wake_mask = 1 << SEND | 1 << COMPUTE
    while notification_count != NONE:
        now_s, _, notification_count = advance_kernel(trial, now_s, -1.0, _MAX_TIME_S, NONE)
        if header.is_woken:
            first_end_s, header.is_woken, header.wake_mask = now_s, False, 0
    return first_end_s
