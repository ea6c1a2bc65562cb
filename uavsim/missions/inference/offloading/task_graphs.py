"""The compiled conversion of generic tasks into scheduled graphs of plan jobs: one job for each part, and a sink."""

import math
from typing import Any, Final, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from uavsim.arrays import Floats, Ints
from uavsim.engine.kernel import graphs
from uavsim.engine.kernel.pools import append_step, has_capacity
from uavsim.engine.kernel.state import COMPUTE, DELAY, NONE, SEND, STEP, Kernel, Record, Records, define_record
from uavsim.jit import compiled
from uavsim.missions.inference.dispatcher import RequestDispatcher
from uavsim.missions.inference.execution_plan import LOCAL_PART, REMOTE_PART, WHOLE_TASK, compute_part_size
from uavsim.missions.inference.records import NO_SOURCE
from uavsim.scenario import TIME_EPSILON_S

MAX_JOB_COUNT, MAX_STEP_COUNT = 3, 8  # of one task's graph. Its edges count as steps
# `destination` is NONE if it is the source. `first_frame_key` is that of node 0, or NONE.
_STREAM = define_record("is_task is_divisible cancels destination stop_layer first_frame_key", "")
# `scheduled_bytes` and `scheduled_work` are the demands of the graphs that have not started.
_NODE = define_record(
    "is_host source_index", "cycles_per_s work_per_cycle delay_s budget scheduled_bytes scheduled_work"
)
_ARRIVAL_ARRAYS = ("times_s", "stream_indices", "input_bits", "cycles", "result_bits")
_RECORD_ARRAYS = ("source_nodes", "deadlines_s", "rows", "offloads")
_compute_part_size: Final = compiled.inline(compute_part_size)


class TaskTables(NamedTuple):
    streams: Records
    nodes: Records
    steps: Records  # scratch space
    # By request id: the arrays of RequestArrivals and RequestRecords.
    times_s: Floats
    stream_indices: NDArray[np.int32]
    input_bits: Ints
    cycles: Ints
    result_bits: Ints
    source_nodes: NDArray[np.int32]
    deadlines_s: Floats
    rows: NDArray[Any]
    offloads: Records

    @classmethod
    def from_dispatcher(cls, dispatcher: RequestDispatcher, source_nodes: Ints) -> Self:
        hosts, records, world = dispatcher.hosts, dispatcher.records, dispatcher.engine.world
        stream_rows = []
        for index, stream in enumerate(dispatcher.streams):
            task, destination = stream.config.task, stream.get_destination(NONE)
            flags = task is not None, bool(task and task.is_divisible), stream.config.on_deadline == "cancel"
            destination = world.ground_index if destination is None else destination
            stop_layer = hosts.weights.offsets[hosts.stream_models[index].name] + 1
            stream_rows.append((*flags, destination, stop_layer, dispatcher.compute_frame_key(index, 0)))
        nodes = np.zeros(len(world.nodes), _NODE)
        nodes["source_index"][source_nodes] = np.arange(len(source_nodes))
        nodes["budget"][: len(hosts.configs)] = hosts.compute_budget
        for name in ("is_host", "cycles_per_s", "work_per_cycle", "delay_s"):
            nodes[name][: len(hosts.configs)] = getattr(hosts.hardware, name)
        arrays = {name: getattr(records.arrivals, name) for name in _ARRIVAL_ARRAYS}
        arrays |= {name: getattr(records, name) for name in _RECORD_ARRAYS}
        return cls(np.array(stream_rows, _STREAM), nodes, np.zeros(MAX_STEP_COUNT, STEP), **arrays)


class _Part(NamedTuple):
    host: int
    input_bits: int
    result_bits: int
    nominal_time_s: float
    memory_bytes: float
    work: float


@compiled.inline
def _get_part_range(offload: Record) -> tuple[int, int]:
    return (REMOTE_PART, LOCAL_PART + 1) if 0 < offload.fraction < 1 else (WHOLE_TASK, WHOLE_TASK + 1)


@compiled.inline
def _get_destination(tables: TaskTables, request_id: int) -> int:
    destination = tables.streams[tables.stream_indices[request_id]].destination
    return int(tables.source_nodes[request_id] if destination == NONE else destination)


@compiled.inline
def _compute_part(kernel: Kernel, tables: TaskTables, request_id: int, part_index: int) -> _Part:
    """Return the sizes of a part, and the costs that `Hardware.get_segments` gives them."""
    offload = tables.offloads[request_id]
    host = np.int64(tables.source_nodes[request_id] if part_index == LOCAL_PART else offload.host)
    input_bits = _compute_part_size(tables.input_bits[request_id], offload.fraction, part_index)
    result_bits = _compute_part_size(tables.result_bits[request_id], offload.fraction, part_index)
    cycles, node = _compute_part_size(tables.cycles[request_id], offload.fraction, part_index), tables.nodes[host]
    memory_bytes = np.ceil((input_bits + result_bits) / 8) if kernel.weights.shape[1] else 0.0
    work = np.ceil(cycles * node.work_per_cycle)
    return _Part(int(host), input_bits, result_bits, cycles / node.cycles_per_s, memory_bytes, work)


@compiled.inline
def _select_fraction(tables: TaskTables, request_id: int, host: int, fraction: float) -> float:
    """Return the fraction of the task that leaves its source if `host` and `fraction` are commanded."""
    source, cycles = tables.source_nodes[request_id], tables.cycles[request_id]
    if host == source:
        return 0.0
    if not tables.nodes[source].is_host:
        return 1.0
    is_divisible = tables.streams[tables.stream_indices[request_id]].is_divisible
    if is_divisible and 0 < _compute_part_size(cycles, fraction, REMOTE_PART) < cycles:
        return fraction
    return 1.0 if fraction >= 0.5 else 0.0


@compiled.inline
def _fits_hosts(kernel: Kernel, tables: TaskTables, request_id: int) -> bool:
    """Return whether each part fits into its host, even if no reservation ends before the task arrives."""
    fits = True
    first_index, stop_index = _get_part_range(tables.offloads[request_id])
    for part_index in range(first_index, stop_index):
        part = _compute_part(kernel, tables, request_id, part_index)
        node, state = tables.nodes[part.host], kernel.nodes[part.host]
        has_memory = state.reserved_bytes + node.scheduled_bytes + part.memory_bytes <= state.memory_bytes
        has_budget = state.reserved_work + node.scheduled_work + part.work <= np.rint(node.budget * state.speed_factor)
        fits = fits and node.is_host != 0 and has_memory and has_budget
    return fits


@compiled.inline
def _write_steps(tables: TaskTables, request_id: int, part: _Part) -> int:
    """Write the steps that `ExecutionPlan.from_segments` gives `part` to `tables.steps`, and return their count."""
    steps, step_count, destination = tables.steps, 0, _get_destination(tables, request_id)
    if part.host != tables.source_nodes[request_id]:
        step_count = append_step(steps, step_count, SEND, part.host, float(part.input_bits))
    if tables.nodes[part.host].delay_s:
        step_count = append_step(steps, step_count, DELAY, 0, tables.nodes[part.host].delay_s)
    step, step_count = steps[step_count], append_step(steps, step_count, COMPUTE, part.host, part.nominal_time_s)
    step.first_layer = step.stop_layer = tables.streams[tables.stream_indices[request_id]].stop_layer
    step.memory_bytes, step.work = part.memory_bytes, part.work
    if part.host != destination:
        step_count = append_step(steps, step_count, SEND, destination, float(part.result_bits))
    return step_count


@compiled.inline
def _schedule_task(kernel: Kernel, tables: TaskTables, s_per_bit: Floats, request_id: int, is_due: bool) -> None:
    stream, row = tables.streams[tables.stream_indices[request_id]], tables.rows[request_id]
    source, destination = int(tables.source_nodes[request_id]), _get_destination(tables, request_id)
    expiry_s = tables.deadlines_s[request_id] if stream.cancels else math.inf
    sink_index = graphs.create_graph(kernel, destination, request_id, tables.times_s[request_id], expiry_s)
    first_index, stop_index = _get_part_range(tables.offloads[request_id])
    tables.offloads[request_id].sink, row.hosts, row.planned_s = sink_index, first_index - stop_index, 0.0
    for part_index in range(first_index, stop_index):
        part = _compute_part(kernel, tables, request_id, part_index)
        steps, node = tables.steps[: _write_steps(tables, request_id, part)], tables.nodes[part.host]
        job_index = graphs.add_member(kernel, sink_index, source, steps, part_index)
        graphs.add_edge(kernel, job_index, sink_index)
        if stream.first_frame_key != NONE:
            kernel.jobs[job_index].frame_key = stream.first_frame_key + source
        if not is_due:
            node.scheduled_bytes += part.memory_bytes
            node.scheduled_work += part.work
        planned_s = part.input_bits * s_per_bit[part.host, source] + node.delay_s
        planned_s += part.nominal_time_s / kernel.nodes[part.host].speed_factor
        if s_per_bit[destination, part.host] < math.inf:
            planned_s += part.result_bits * s_per_bit[destination, part.host]
        row.planned_s = max(row.planned_s, planned_s)
    graphs.schedule_graph(kernel, sink_index, 1 + stop_index - first_index)


@compiled.inline
def _place_task(kernel: Kernel, tables: TaskTables, request_id: int, host: int, fraction: float, is_due: bool) -> bool:
    """Record `host` and `fraction`, or else the source if the task is due. Return whether the task fits there."""
    offload = tables.offloads[request_id]
    while True:
        offload.host, offload.fraction = host if fraction else tables.source_nodes[request_id], fraction
        if _fits_hosts(kernel, tables, request_id):
            return True
        if not (fraction and is_due):
            offload.fraction = math.nan
            return False
        fraction = 0.0


@compiled.entry_point
def schedule_tasks(
    kernel: Kernel,
    tables: TaskTables,
    hosts: Ints,
    fractions: Floats,
    s_per_bit: Floats,
    first_id: int,
    stop_id: int,
    until_s: float,
    now_s: float,
) -> tuple[int, bool]:
    """Schedule the requests from `first_id` that precede `stop_id` and `until_s`, and start those that are due.

    `hosts` and `fractions` are by source, and `s_per_bit` is by target and node. Return the id of the first request
    that was not scheduled, and whether the cause is a full array. Python must handle any other cause at its arrival.
    """
    for node in tables.nodes:
        node.scheduled_bytes = node.scheduled_work = 0.0
    for request_id in range(first_id, stop_id):
        source, is_due = tables.source_nodes[request_id], tables.times_s[request_id] <= now_s + TIME_EPSILON_S
        is_task = tables.streams[tables.stream_indices[request_id]].is_task
        if not (is_task and (is_due or tables.times_s[request_id] < until_s)):
            return request_id, False
        if source == NO_SOURCE or kernel.nodes[source].is_failed or hosts[tables.nodes[source].source_index] == NONE:
            return request_id, False
        if not has_capacity(kernel, MAX_JOB_COUNT, MAX_STEP_COUNT):
            return request_id, True
        source_index = tables.nodes[source].source_index
        host, fraction = hosts[source_index], 0.0
        if s_per_bit[host, source] + s_per_bit[_get_destination(tables, request_id), host] < math.inf:
            fraction = _select_fraction(tables, request_id, host, fractions[source_index])
        if not _place_task(kernel, tables, request_id, host, fraction, is_due):
            return request_id, False
        _schedule_task(kernel, tables, s_per_bit, request_id, is_due)
        if is_due:
            graphs.start_due_graphs(kernel, now_s)
    return stop_id, False
