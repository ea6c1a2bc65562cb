"""The admission of requests while any source has an `offload` setting."""

import math
from functools import cache

import numpy as np

from uavsim.arrays import Floats, Ints
from uavsim.engine.kernel.state import NONE
from uavsim.engine.scheduler import EventPriority
from uavsim.missions.inference.dispatcher import RequestDispatcher
from uavsim.missions.inference.offloading.task_graphs import MAX_JOB_COUNT, MAX_STEP_COUNT, TaskTables, schedule_tasks
from uavsim.missions.inference.placement_controller import PlacementController
from uavsim.missions.inference.records import NO_SOURCE
from uavsim.models import ModelProfile
from uavsim.problems import Request
from uavsim.scenario import TIME_EPSILON_S
from uavsim.world import LinkState
from uavsim.world.links import get_node_prefix
from uavsim.world.routing import RoutingTree

_MAX_SCHEDULED_COUNT = 512  # bounds the work that a withdrawal discards


class Offloader:
    """Schedules the generic tasks up to the next control or link step in one compiled call.

    That call reads the routes, speeds and reservations, so any change of those withdraws the tasks that have not
    arrived, and they are scheduled again. A request that the call cannot schedule is admitted in Python at its arrival.
    """

    def __init__(
        self, dispatcher: RequestDispatcher, controller: PlacementController, source_nodes: Ints, interval_s: float
    ) -> None:
        self._dispatcher, self._controller, self._engine = dispatcher, controller, dispatcher.engine
        self._admission, self._records = dispatcher.admission, dispatcher.records
        engine, world, arrivals = self._engine, self._engine.world, dispatcher.records.arrivals
        self._scheduler = engine.scheduler
        self._step_lengths_s = (interval_s, world.link_step_s) if world.is_time_varying else (interval_s,)
        self._tables, self._times_s = TaskTables.from_dispatcher(dispatcher, source_nodes), arrivals.times_s.data
        self._hosts, self._fractions = np.full(len(source_nodes), NONE), np.zeros(len(source_nodes))
        self._timer_s, self._routed_hosts, shape = math.inf, self._hosts, (len(world.nodes),) * 2
        self._routes = RoutingTree(np.zeros(shape, np.int32), np.zeros(shape))
        self._routed_links: LinkState | None = None
        self._destinations = set(self._tables.streams["destination"].tolist())
        self._destinations.update(source_nodes.tolist() if NONE in self._destinations else ())
        self._destinations.discard(NONE)
        self._targets = frozenset(range(len(world.nodes)))  # the nodes to which a scheduled task may send
        self._list_cut_fractions = cache(_list_cut_fractions)
        dispatcher.process_pending_events(engine.now_s - TIME_EPSILON_S)
        self._admission.offload_request = self._offload_request
        sources = [NO_SOURCE if stream.source == "hot_cells" else stream.source for stream in dispatcher.streams]
        new_ids = slice(self._admission.admitted_count, None)
        self._records.source_nodes[new_ids] = np.array(sources)[arrivals.stream_indices[new_ids]]
        for listeners in (engine.on_link_change, engine.on_frequency_change, dispatcher.on_reserve):
            listeners.append(self._reschedule_tasks)
        controller.recovery.on_detection.append(self._reschedule_tasks)
        self._set_timer(engine.now_s)

    def set_targets(self, hosts: Ints, fractions: Floats) -> None:
        """Apply `hosts` and `fractions`, by source, to the requests that arrive from now on."""
        self._hosts, self._fractions = hosts, fractions
        self._reschedule_tasks()

    def get_known_links(self) -> LinkState:
        """Return the current links, as far as failures are detected."""
        engine, failed_uavs = self._engine, self._controller.recovery.detected_failures
        return (
            engine.links if failed_uavs == engine.links.failed_uavs else engine.world.links(engine.now_s, failed_uavs)
        )

    def get_routes(self, hosts: Ints) -> RoutingTree:
        """Return the known routes by target and node.

        Only the rows of `hosts` and of the destinations, and the diagonal, are valid.
        """
        links, ground_index = self.get_known_links(), self._engine.world.ground_index
        has_hosts = hosts is self._routed_hosts or get_node_prefix(ground_index + 1) <= self._targets
        if links is not self._routed_links or not has_hosts:
            targets = sorted({host for host in hosts.tolist() if NONE < host <= ground_index} | self._destinations)
            self._routed_hosts, self._routed_links = hosts, links
            self._targets = links.copy_routes(targets, *self._routes)
        return self._routes

    def _set_timer(self, time_s: float) -> None:
        if time_s < self._timer_s - TIME_EPSILON_S:
            self._timer_s = time_s
            self._scheduler.schedule(time_s, EventPriority.ARRIVAL, self._admit_requests, time_s)

    def _reschedule_tasks(self) -> None:
        if self._withdraw_tasks():
            self._set_timer(self._scheduler.now_s)

    def _withdraw_tasks(self) -> bool:
        """Withdraw the tasks that are scheduled and have not arrived. Return whether there were any."""
        if (first_id := self._engine.adapter.withdraw_scheduled_graphs()) == NONE:
            return False
        self._records.clear_placements(slice(first_id, self._admission.admitted_count))
        self._admission.admitted_count = first_id
        return True

    def _admit_requests(self, timer_s: float) -> None:
        if timer_s != self._timer_s:
            return
        admission, times_s, now_s = self._admission, self._times_s, self._scheduler.now_s
        self._timer_s, due_s = math.inf, now_s + TIME_EPSILON_S
        self._withdraw_tasks()
        next_step_s = min([(due_s // step_s + 1) * step_s for step_s in self._step_lengths_s])
        while True:
            stop_id = min(admission.admitted_count + _MAX_SCHEDULED_COUNT, len(times_s))
            next_id = self._schedule_tasks(admission.admitted_count, stop_id, next_step_s - TIME_EPSILON_S)
            admission.admitted_count = next_id
            if next_id == len(times_s):
                break
            if times_s[next_id] > due_s:
                self._set_timer(min(times_s[next_id], next_step_s))
                break
            admission.admit_requests(due_s, self._engine.failed_uavs, next_id + 1)

    def _schedule_tasks(self, first_id: int, stop_id: int, until_s: float) -> int:
        """Return the id of the first request that was not scheduled."""
        adapter, s_per_bit = self._engine.adapter, self.get_routes(self._hosts).s_per_bit
        adapter.require_routes(self._targets)
        arguments = self._tables, self._hosts, self._fractions, s_per_bit, first_id, stop_id, until_s
        while True:
            next_id, is_full = schedule_tasks(adapter.kernel, *arguments, self._scheduler.now_s)
            if is_full:
                adapter.grow_arrays(MAX_JOB_COUNT, MAX_STEP_COUNT)
            if next_id > first_id:
                self._engine.notify_submission()
            if next_id > first_id or not is_full:
                return next_id

    def _offload_request(self, request: Request, request_id: int) -> bool:
        """Start a request that has just arrived, or return False to leave it to the solver."""
        source_index = self._tables.nodes["source_index"].item(request.source)
        if (host := self._hosts.item(source_index)) != NONE:
            if request.model.is_task:
                if self._schedule_tasks(request_id, request_id + 1, 0.0) > request_id:
                    return True
            elif self._start_network(request, request_id, host, self._fractions.item(source_index)):
                return True
        if self._dispatcher.scenario.placement.decide != "epoch":
            self._controller.schedule_decision()
        return False

    def _start_network(self, request: Request, request_id: int, host: int, fraction: float) -> bool:
        """Run the last layers on `host`, or else all layers on the source. Return whether either is feasible."""
        cut_fractions, layer_count = self._list_cut_fractions(request.model), len(request.model.layers)
        is_source_host = self._dispatcher.hosts.hardware.is_host[request.source]
        nearest_cut = int(np.abs(cut_fractions - fraction).argmin()) if fraction else layer_count
        cuts = [] if host == request.source else [nearest_cut if is_source_host else 0]
        if is_source_host and layer_count not in cuts:
            cuts.append(layer_count)
        for cut in cuts:
            layer_hosts = [request.source] * cut + [host] * (layer_count - cut)
            if self._controller.start_request(request, request_id, layer_hosts):
                self._records.offloads["fraction"][request_id] = cut_fractions[cut]
                return True
        return False


def _list_cut_fractions(model: ModelProfile) -> Floats:
    """Return the fraction of the MACs that follows each layer boundary, from the input to the result."""
    preceding_macs: Floats = np.cumsum([0.0, *(layer.macs for layer in model.layers)])
    return 1 - preceding_macs / max(model.macs, 1)
