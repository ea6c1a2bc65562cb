"""One run of the inference mission: its arrival and epoch timers, its tables and its summary."""

from collections.abc import Mapping
from itertools import chain, compress
from typing import Any

import numpy as np

from uavsim.arrays import Bools, compute_mean
from uavsim.engine.scheduler import EventPriority
from uavsim.engine.simulation import Simulation
from uavsim.missions.inference.age import compute_stream_ages_s
from uavsim.missions.inference.config import InferenceScenario
from uavsim.missions.inference.dispatcher import RequestDispatcher
from uavsim.missions.inference.hosts import HostResources
from uavsim.missions.inference.load import RunningSwarmLoad
from uavsim.missions.inference.placement_controller import PlacementController
from uavsim.missions.inference.records import RequestStatus, summarise_requests
from uavsim.problems.registry import SolverSpec
from uavsim.results import ResultTable
from uavsim.scenario import TIME_EPSILON_S
lazy from uavsim.missions.inference.streams.deployments import StreamDeployments
lazy from uavsim.missions.inference.streams.scheduler import StreamScheduler
lazy from uavsim.missions.inference.task_port import InferenceTaskPort


class InferenceRun:
    def __init__(
        self, engine: Simulation, scenario: InferenceScenario, hosts: HostResources, solver: Any, spec: SolverSpec
    ) -> None:
        self._engine, self._scenario, self._schedule = engine, scenario, engine.scheduler.schedule
        self.dispatcher = RequestDispatcher(engine, scenario, hosts)
        self._arrival_times_s = self.dispatcher.records.arrivals.times_s
        self._arrival_view = self._arrival_times_s.data  # a memoryview is much faster than numpy for single values
        load = RunningSwarmLoad(self.dispatcher, hosts, engine.recorder.energy_recorder.compute_charge_j)
        self._deployments = StreamDeployments(self.dispatcher, solver) if spec.deploys else None
        if self._deployments:
            solver = StreamScheduler(self.dispatcher, self._deployments)
        self.controller = PlacementController(self.dispatcher, load, solver, spec)
        if self._deployments:
            self.controller.is_retry_needed = solver.is_retry_needed
            self._deployments.subscribe_to_failures(self.controller.recovery)
        if scenario.control and scenario.requests:
            engine.task_port = InferenceTaskPort(self.dispatcher, self.controller, scenario.control)
        self._busy_times_s: list[float] = []  # the sum over all UAVs, at `warm_up` and at `duration`
        if scenario.placement.decide != "epoch":
            self._schedule_arrival(0)
        self._schedule(0.0, EventPriority.DECISION, self._begin_epoch, 0)
        self._schedule(scenario.warm_up_s, EventPriority.WORK, self._record_busy_time)
        self._schedule(scenario.duration_s, EventPriority.DECISION + 2, self._record_busy_time)
        self._schedule(scenario.duration_s, EventPriority.DECISION + 2, lambda _: self.dispatcher.start_drain())

    def build_tables(self, swarm_tables: dict[str, ResultTable]) -> dict[str, ResultTable]:
        uavs, peak_bytes = swarm_tables["uavs"], self.dispatcher.host_state.get_peak_memory_bytes()
        peak_bytes = peak_bytes[: self._scenario.num_uavs]
        records = self.dispatcher.records
        answer_columns = self.dispatcher.answers.build_columns(records.rows["status"] <= RequestStatus.LATE)
        return {
            "requests": {**records.build_table(self._engine.world.nodes.labels), **answer_columns},
            **swarm_tables,
            "uavs": {"uav": uavs["uav"], "busy_s": uavs["busy_s"], "peak_memory_bytes": peak_bytes.astype(int), **uavs},
            "decisions": self.controller.log.build_table(),
            **(self._deployments.build_tables() if self._deployments else {}),
        }

    def build_summary(self, decisions: Mapping[str, Any], formation_summary: dict[str, Any]) -> dict[str, Any]:
        scenario, records = self._scenario, self.dispatcher.records
        start_s, window_s = scenario.warm_up_s - TIME_EPSILON_S, scenario.duration_s - scenario.warm_up_s
        # Rates exclude the drain, because a single stalled request can determine its duration.
        delivery_times_s = self._arrival_times_s + records.rows["latency_s"]
        is_delivered_in_window = (delivery_times_s >= start_s) & (delivery_times_s < start_s + window_s)

        while len(self._busy_times_s) < 2:  # the run was aborted
            self._record_busy_time(None)
        model_names, stream_ages_s = records.model_names_by_stream, compute_stream_ages_s(scenario, records)

        def compute_metrics(stream_mask: Bools) -> dict[str, Any]:
            mask = stream_mask[records.arrivals.stream_indices]
            ages_s = np.array(list(chain.from_iterable(compress(stream_ages_s, stream_mask))))
            is_measured = mask & (self._arrival_times_s >= start_s)
            return summarise_requests(records.rows, is_measured) | {
                **self.dispatcher.answers.build_summary(is_measured & (records.rows["status"] <= RequestStatus.LATE)),
                "throughput_per_s": int((mask & is_delivered_in_window).sum()) / window_s,
                "mean_age_s": compute_mean(ages_s),
            }

        model_masks = {name: np.array([other == name for other in model_names]) for name in dict.fromkeys(model_names)}
        solve_times_s = decisions["solve_s"][decisions["time_s"] >= start_s]
        deployment_metrics = self._deployments.build_summary(start_s) if self._deployments else {}
        solve_s = float(solve_times_s.sum()) + deployment_metrics.pop("solve_s", 0.0)
        return {
            **compute_metrics(np.ones(len(model_names), np.bool_)),
            **deployment_metrics,
            "utilisation": (self._busy_times_s[1] - self._busy_times_s[0]) / (scenario.num_uavs * window_s),
            "decisions": len(solve_times_s),
            "solve_s": solve_s,
            "mean_solve_s": solve_s / len(solve_times_s) if len(solve_times_s) else None,
            **formation_summary,
            "by_model": {name: compute_metrics(mask) for name, mask in model_masks.items()},
        }

    def _schedule_arrival(self, request_id: int) -> None:
        if request_id < len(self._arrival_view):
            arrival_s = self._arrival_view[request_id]
            self._schedule(arrival_s, EventPriority.DECISION + 1, self._handle_arrival, arrival_s)

    def _handle_arrival(self, arrival_s: float) -> None:
        if not self.dispatcher.admission.offload_request:
            self.controller.decide_on_arrival(arrival_s)
            self._schedule_arrival(self.dispatcher.admission.admitted_count)

    def _begin_epoch(self, epoch: int) -> None:
        if self._deployments:
            self._deployments.update()
        self.controller.begin_epoch()
        epoch = self._find_next_epoch(epoch)
        self._schedule(epoch * self._scenario.epoch_s, EventPriority.DECISION, self._begin_epoch, epoch)

    def _find_next_epoch(self, epoch: int) -> int:
        """Return the epoch to run after `epoch`. Those without a request, a job or another event are skipped."""
        if self._engine.adapter.job_count or self._deployments:
            return epoch + 1
        next_id, request_count = self.dispatcher.admission.admitted_count, len(self._arrival_view)
        if self.dispatcher.records.unfinished_count != request_count - next_id:
            return epoch + 1
        arrival_s = self._arrival_view[next_id] if next_id < request_count else self._scenario.horizon_s
        event_s = min(arrival_s, self._engine.scheduler.get_next_event_s())
        # Resuming an epoch early keeps the order of the timers at `event_s`, which is that of their scheduling.
        return max(epoch + 1, int(event_s / self._scenario.epoch_s) - 1)

    def _record_busy_time(self, _: object) -> None:
        self._busy_times_s.append(float(self._engine.read_usage().compute_s[: self._scenario.num_uavs].sum()))
