"""The `TaskPort` of the inference mission: the offload settings, and each source's load and totals."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uavsim.arrays import Floats, Ints, as_read_only_array
from uavsim.engine.control.task_port import TaskState
from uavsim.engine.kernel import queries
from uavsim.engine.kernel.allocation import to_kernel_array
from uavsim.engine.kernel.state import NONE, Kernel, Record, Records, define_record
from uavsim.jit import compiled
from uavsim.missions.inference.dispatcher import RequestDispatcher
from uavsim.missions.inference.offloading.balanced import QueueModel, build_source_table, select_balanced_targets
from uavsim.missions.inference.offloading.offloader import Offloader
from uavsim.missions.inference.placement_controller import PlacementController
from uavsim.missions.inference.records import NO_SOURCE, RequestStatus
from uavsim.missions.inference.workload import build_workload
from uavsim.problems import Workload
from uavsim.problems.medium import MEDIUM_CODES
from uavsim.scenario import TIME_EPSILON_S
from uavsim.scenario.control import ControlConfig

# By node, and in a last record for NO_SOURCE. `oldest_id` and `newest_id` delimit a list of the node's requests that
# starts with an unfinished one. `ended_minus_arrived_s` is the sum of all end times minus that of all arrival times.
_TOTALS = define_record(
    "oldest_id newest_id arrived_count delivered_count on_time_count undelivered_count",
    "latency_sum_s ended_minus_arrived_s",
)
_SOURCE_FIELD_COUNT = len(TaskState._fields) - 2


@compiled.entry_point
def _read_backlogs(kernel: Kernel, backlog_s: Floats, now_s: float) -> None:
    queries.read_processor_backlog(kernel, backlog_s[0], now_s)
    queries.read_radio_backlog(kernel, backlog_s[1], now_s)


@compiled.inline
def _add_arrival(total: Record, next_ids: Ints, request_id: int, arrival_s: float) -> None:
    if total.oldest_id == NONE:
        total.oldest_id = request_id
    else:
        next_ids[total.newest_id] = request_id
    total.newest_id, next_ids[request_id] = request_id, NONE
    total.arrived_count += 1
    total.ended_minus_arrived_s -= arrival_s


@compiled.entry_point
def _update_totals(
    totals: Records,
    next_ids: Ints,
    times_s: Floats,
    request_sources: NDArray[np.int32],
    rows: Any,
    ended_ids: NDArray[np.int32],
    source_nodes: Ints,
    values: Floats,
    request_id: int,
    now_s: float,
) -> int:
    """Add `ended_ids` and the arrivals from `request_id` on to `totals`. Return the id of the next arrival.

    `values` receives the fields of TaskState by source, except `waiting_count`.
    """
    last_ended_id = NONE
    for ended_id in ended_ids:
        total, row, last_ended_id = totals[request_sources[ended_id]], rows[ended_id], max(last_ended_id, ended_id)
        total.ended_minus_arrived_s += row.end_s
        if row.status <= RequestStatus.LATE.value:
            total.delivered_count += 1
            total.on_time_count += row.status == RequestStatus.COMPLETED.value
            total.latency_sum_s += row.latency_s
        else:
            total.undelivered_count += 1
    while request_id < len(times_s) and (times_s[request_id] <= now_s - TIME_EPSILON_S or request_id <= last_ended_id):
        _add_arrival(totals[request_sources[request_id]], next_ids, request_id, times_s[request_id])
        request_id += 1
    missed_count = totals[NO_SOURCE].undelivered_count / len(source_nodes)
    for index, node in enumerate(source_nodes):
        total = totals[node]
        while total.oldest_id != NONE and rows[total.oldest_id].status != RequestStatus.UNFINISHED.value:
            total.oldest_id = next_ids[total.oldest_id]
        values[1, index] = total.arrived_count - total.delivered_count - total.undelivered_count
        values[2, index] = 0.0 if total.oldest_id == NONE else now_s - times_s[total.oldest_id]
        values[3, index], values[4, index] = total.arrived_count + missed_count, total.delivered_count
        values[5, index], values[6, index] = total.on_time_count, total.undelivered_count + missed_count
        values[7, index], values[8, index] = total.latency_sum_s, total.ended_minus_arrived_s + values[1, index] * now_s
    return request_id


class InferenceTaskPort:
    """A request that no UAV sensed counts as arrived and undelivered in equal shares at all sources."""

    def __init__(self, dispatcher: RequestDispatcher, controller: PlacementController, config: ControlConfig) -> None:
        self._dispatcher, self._controller, self._config = dispatcher, controller, config
        self._engine, self._records = dispatcher.engine, dispatcher.records
        uav_count, node_count = dispatcher.scenario.num_uavs, len(self._engine.world.nodes)
        sources = {stream.source for stream in dispatcher.streams}
        nodes = {*(sources - {"hot_cells"}), *range(uav_count if "hot_cells" in sources else 0)}
        self.source_nodes = np.array(sorted(nodes), np.int64)
        self._source_indices = {node: index for index, node in enumerate(self.source_nodes.tolist())}
        is_host = dispatcher.hosts.hardware.is_host
        self.host_nodes, self.is_source_host = np.flatnonzero(is_host[: uav_count + 1]), is_host[self.source_nodes]
        self.offload_hosts = self._commanded_hosts = np.full(len(nodes), NONE)
        self.offload_fractions = self._commanded_fractions = np.zeros(len(nodes))
        self._is_balancing = config.offloading == "balanced"
        self._queue_load, self._medium = np.zeros((2, 2, node_count)), MEDIUM_CODES[dispatcher.scenario.radio.medium]
        self._totals, self._next_ids = np.zeros(node_count + 1, _TOTALS), np.empty(len(self._records.rows), np.int64)
        self._totals["oldest_id"] = NONE
        self._arrived_count = self._ended_count = 0

    @cached_property
    def workload(self) -> Workload:
        return build_workload(self._dispatcher.scenario, self._dispatcher.hosts, self.source_nodes)

    def set_offload(self, hosts: Ints, fractions: Floats) -> None:
        self._commanded_hosts, self._commanded_fractions = hosts.astype(np.int64), fractions.astype(np.float64)
        self._is_balancing = self._config.offloading == "balanced" and NONE in hosts.tolist()
        if not self._is_balancing:
            self._apply_targets(self._commanded_hosts, self._commanded_fractions)

    def begin_interval(self) -> None:
        if self._is_balancing:
            hosts, fractions = self._commanded_hosts.copy(), self._commanded_fractions.copy()
            next_hop, s_per_bit = self._offloader.get_routes(self.host_nodes)
            model = QueueModel(
                self._source_table,
                self._engine.adapter.kernel.nodes,
                self.workload.compute_s,
                next_hop,
                s_per_bit,
                to_kernel_array(self._offloader.get_known_links().rate_bps),
                self._read_backlogs_s(),
                self._queue_load,
                self._medium,
                self._config.interval_s,
            )
            select_balanced_targets(model, hosts, fractions)
            self._apply_targets(hosts, fractions)

    def read_state(self) -> TaskState:
        dispatcher, records, now_s = self._dispatcher, self._records, self._engine.now_s
        dispatcher.process_pending_events(now_s - TIME_EPSILON_S)
        ended_ids = records.finished_request_ids[self._ended_count : records.finished_count]
        values, self._ended_count = np.zeros((_SOURCE_FIELD_COUNT, len(self.source_nodes))), records.finished_count
        self._arrived_count = _update_totals(
            *(self._totals, self._next_ids, records.arrivals.times_s, records.source_nodes, records.rows),
            *(ended_ids, self.source_nodes, values, self._arrived_count, now_s),
        )
        for (request, _), request_ids in dispatcher.new_backlog.groups.items():
            values[0, self._source_indices[request.source]] += len(request_ids)
        return TaskState(*as_read_only_array(self._read_backlogs_s()), *as_read_only_array(values))

    @cached_property
    def _offloader(self) -> Offloader:
        return Offloader(self._dispatcher, self._controller, self.source_nodes, self._config.interval_s)

    @cached_property
    def _source_table(self) -> Records:
        return build_source_table(self._dispatcher, self.source_nodes, self.workload)

    def _apply_targets(self, hosts: Ints, fractions: Floats) -> None:
        hosts.flags.writeable = fractions.flags.writeable = False
        self.offload_hosts, self.offload_fractions = hosts, fractions
        self._offloader.set_targets(hosts, fractions)

    def _read_backlogs_s(self) -> Floats:
        """Return the backlogs of the processors and of the radios, by node."""
        adapter, now_s = self._engine.adapter, self._engine.now_s
        backlog_s = np.zeros((2, len(self._totals) - 1))
        _read_backlogs(adapter.kernel, backlog_s, now_s)
        if adapter.single_step_jobs:
            backlog_s[0] += adapter.compute_single_step_backlog_s(now_s)
        return backlog_s
