"""The SimPy processes of the sensors and the server. No network runs here, as timing is independent of the data."""

import math
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import simpy
from simpy.events import ProcessGenerator

from uavsim.engine.engine import Engine, JobEvent
from uavsim.engine.scheduler import EventPriority
from uavsim.errors import SolverError
from uavsim.missions.split.config import SplitMissionConfig
from uavsim.missions.split.policies import TransmissionPolicy
from uavsim.missions.split.routes import NO_ROUTE_ROW, NOT_SENT_ROW, SensorRoutes
from uavsim.scenario import TIME_EPSILON_S

STATE_UNDECIDED, STATE_EARLY_EXIT, STATE_SENDING, STATE_ARRIVED = range(4)


class SplitWorkload(NamedTuple):
    edge_compute_s: Sequence[float]  # by sensor
    exit_compute_s: Sequence[float]  # by sensor
    code_bits: Sequence[int]  # by device
    server_compute_s: float


@dataclass(slots=True)
class _OpenBatch:
    """A batch with codes that have not yet arrived at the server."""

    missing_code_count: int
    transfers: dict[int, JobEvent] = field(default_factory=dict)  # by reading index


class SplitRun:
    """Readings are indexed by time, then by sensor. A batch is the readings that the server processes together,
    when all its codes have arrived or at its deadline.

    The records are flat arrays by reading or by batch, because a run may have millions of readings.
    """

    def __init__(
        self,
        engine: Engine,
        config: SplitMissionConfig,
        duration_s: float,
        workload: SplitWorkload,
        routes: SensorRoutes,
    ) -> None:
        self._engine, self.config, self._duration_s = engine, config, duration_s
        self.workload, self.routes = workload, routes
        self._ground_index = engine.world.ground_index
        self._sensor_count, self._device_count = len(workload.edge_compute_s), len(workload.code_bits)
        self._period_count = max(1, math.ceil((duration_s - TIME_EPSILON_S) / config.period_s))
        reading_count = self._period_count * self._sensor_count
        batch_count = reading_count // self._device_count
        self.reading_states = bytearray(reading_count)
        self.was_sent = bytearray(reading_count)  # 1 if the code completed at least one hop
        self.expected_channel_rows = array("i", [NOT_SENT_ROW]) * reading_count  # rows of the routes' channel log
        self.actual_channel_rows = array("i", [NOT_SENT_ROW]) * reading_count
        self.sensor_end_times_s = array("d", [math.nan]) * reading_count
        self.server_end_times_s = array("d", [math.nan]) * batch_count
        self._was_batch_opened = bytearray(batch_count)
        self._open_batches: dict[int, _OpenBatch] = {}
        self._process_count = 0
        self._drained_event: simpy.Event | None = None

    def run(self, policy: TransmissionPolicy) -> ProcessGenerator:
        """Start a process for each reading, and return when all have ended, but not before `duration`."""
        engine = self._engine
        for period_index in range(self._period_count):
            yield engine.wait_until(period_index * self.config.period_s, EventPriority.ARRIVAL)
            for sensor in range(self._sensor_count):
                self._start_process(self._process_reading(period_index, sensor, policy))
        yield engine.wait_until(self._duration_s)
        if self._process_count or self._open_batches:
            self._drained_event = engine.env.event()
            yield self._drained_event

    def _start_process(self, generator: ProcessGenerator) -> None:
        self._process_count += 1
        self._engine.scheduler.start_process(generator).callbacks.append(self._on_process_end)

    def _on_process_end(self, _: simpy.Event) -> None:
        self._process_count -= 1
        if self._drained_event and not self._process_count and not self._open_batches:
            self._drained_event.succeed()

    def _process_reading(self, period_index: int, sensor: int, policy: TransmissionPolicy) -> ProcessGenerator:
        """Encode one reading, then run the early exit or send the code, as `policy` decides."""
        engine, routes, workload = self._engine, self.routes, self.workload
        node, reading_index = self._ground_index + 1 + sensor, period_index * self._sensor_count + sensor
        yield engine.compute(node, workload.edge_compute_s[sensor], tag=reading_index)
        deadline_s = period_index * self.config.period_s + self.config.timeout_s
        if is_on_time := engine.now_s < deadline_s:
            route = routes.route_cache.get(sensor) or routes.find_route(sensor)
        else:
            route = routes.build_disconnected_route(sensor)
        self.expected_channel_rows[reading_index], link = route
        should_send = policy(link)
        if not isinstance(should_send, bool | np.bool_):
            raise SolverError(f"the policy must return True (send) or False (exit), not {should_send!r:.60}.")
        if not should_send:
            self.reading_states[reading_index] = STATE_EARLY_EXIT
            yield engine.compute(node, workload.exit_compute_s[sensor], tag=reading_index)
            self.sensor_end_times_s[reading_index] = engine.now_s
            return
        self.reading_states[reading_index], self.actual_channel_rows[reading_index] = STATE_SENDING, NO_ROUTE_ROW
        self.sensor_end_times_s[reading_index] = engine.now_s
        batch_index, device = divmod(reading_index, self._device_count)
        if not self._was_batch_opened[batch_index]:
            self._was_batch_opened[batch_index] = True
            self._open_batches[batch_index] = _OpenBatch(self._device_count)
            deadline_event = engine.wait_until(deadline_s, EventPriority.DEADLINE)
            deadline_event.callbacks.append(partial(self._expire_batch, batch_index))
        if not is_on_time or not (batch := self._open_batches.get(batch_index)):
            return
        transfer = engine.send(node, self._ground_index, workload.code_bits[device], tag=reading_index)
        batch.transfers[reading_index] = transfer
        job = yield transfer
        self.was_sent[reading_index] = bool(job.hops)
        if job.outcome == "done":  # the server cannot detect a loss, and waits until the deadline
            is_route_unchanged = routes.route_cache.get(sensor) is route
            channel_row = route[0] if is_route_unchanged else routes.record_traversed_route(job.hops)
            self.reading_states[reading_index], self.actual_channel_rows[reading_index] = STATE_ARRIVED, channel_row
            batch.missing_code_count -= 1
            if not batch.missing_code_count:
                yield from self._serve_batch(batch_index)

    def _expire_batch(self, batch_index: int, _: simpy.Event) -> None:
        if batch_index in self._open_batches:
            self._start_process(self._serve_batch(batch_index))

    def _serve_batch(self, batch_index: int) -> ProcessGenerator:
        """Cancel the transfers of the batch's missing codes, and run the server's network."""
        engine = self._engine
        for _, transfer in sorted(self._open_batches.pop(batch_index).transfers.items()):
            transfer.cancel()
        yield engine.compute(self._ground_index, self.workload.server_compute_s, tag=batch_index * self._device_count)
        self.server_end_times_s[batch_index] = engine.now_s
