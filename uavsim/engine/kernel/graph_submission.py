"""The submission of a whole graph from arrays, and its resubmission after a loss."""

import math
from typing import Final, NamedTuple

from uavsim.arrays import Ints
from uavsim.engine.kernel import graphs
from uavsim.engine.kernel.containers import set_timer
from uavsim.engine.kernel.pools import add_to_plan_jobs, free_steps, has_capacity
from uavsim.engine.kernel.state import NONE, Kernel, Records, define_record
from uavsim.jit import compiled

# One job of a graph: the `node` at which it starts, its range of steps and its range of predecessors.
# Under `queue = "newest"`, a member replaces only an older frame's member of the same `stage`.
MEMBER = define_record("node part stage first_step stop_step first_predecessor stop_predecessor is_final", "")
SKIPPED: Final = -2  # in place of a job index: the task needs no job
_STAGE_SHIFT = 32  # frame keys are less than 2**32


class GraphArrays(NamedTuple):
    members: Records  # by task, in topological order
    steps: Records
    predecessors: Ints
    destination: int


@compiled.inline
def _start_if_ready(kernel: Kernel, job_index: int, sink_index: int, delay_s: float, now_s: float) -> None:
    job = kernel.jobs[job_index]
    if not job.predecessor_count:
        graphs.copy_durations(kernel.jobs[sink_index], job)
        job.started_s = now_s
        set_timer(kernel, job_index, now_s + delay_s)


@compiled.entry_point
def submit_graph(
    kernel: Kernel,
    graph: GraphArrays,
    job_indices: Ints,
    sink_index: int,
    tag: int,
    frame_key: int,
    delay_s: float,
    now_s: float,
) -> int:
    """Reserve `graph` at once, and start it after `delay_s`. Return its sink, or NONE if an array is full.

    For a new graph, `sink_index` and all `job_indices` are NONE. Otherwise `job_indices` has for each task NONE,
    SKIPPED, or a member of the sink, which gets new edges; the sink must have no other members, and no timer. Jobs
    that start without a predecessor continue from the sink's durations. The new jobs are written to `job_indices`.
    """
    if not has_capacity(kernel, len(graph.members) + 1, len(graph.steps) + len(graph.predecessors) + len(job_indices)):
        return NONE
    if sink_index == NONE:
        sink_index = graphs.create_graph(kernel, graph.destination, tag, now_s, math.inf)
    kernel.jobs[sink_index].predecessor_count = 0
    for task in range(len(job_indices)):
        member, job_index = graph.members[task], job_indices[task]
        if job_index == SKIPPED:
            continue
        is_waiting = job_index == NONE or kernel.jobs[job_index].predecessor_count > 0
        if job_index == NONE:
            steps = graph.steps[member.first_step : member.stop_step]
            job_index = job_indices[task] = graphs.add_member(kernel, sink_index, member.node, steps, member.part)
            graphs.reserve_pending_steps(kernel, kernel.jobs[job_index], 1, now_s)
            add_to_plan_jobs(kernel, job_index)
        job = kernel.jobs[job_index]
        job.first_edge, job.predecessor_count, job.task = free_steps(kernel, job.first_edge, len(kernel.steps)), 0, task
        job.frame_key = NONE if frame_key == NONE else frame_key + (member.stage << _STAGE_SHIFT)
        if is_waiting:
            for predecessor in graph.predecessors[member.first_predecessor : member.stop_predecessor]:
                if job_indices[predecessor] != SKIPPED:
                    graphs.add_edge(kernel, job_indices[predecessor], job_index)
            _start_if_ready(kernel, job_index, sink_index, delay_s, now_s)
        if member.is_final:
            graphs.add_edge(kernel, job_index, sink_index)
    _start_if_ready(kernel, sink_index, sink_index, delay_s, now_s)
    return sink_index
