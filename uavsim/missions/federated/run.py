"""The SimPy model of the federated mission: an optional exchange of samples, then rounds of FedAvg."""

import math
from collections.abc import Generator
from functools import partial
from typing import Any

import numpy as np
import simpy
from simpy.events import ProcessGenerator

from uavsim.engine.simulation import Simulation
from uavsim.missions.federated.data import TRANSFER_SUBSTREAM
from uavsim.missions.federated.forecast import SampleTransfer
from uavsim.missions.federated.phase import PhaseTask, TaskFailedError, run_phase
from uavsim.missions.federated.planning import ExchangeEstimate, ExchangePlanner, find_connected_uavs
from uavsim.missions.federated.records import FederatedRecords, PlanRow, RoundRow
from uavsim.scenario import TIME_EPSILON_S
from uavsim.world.random_streams import RandomStream, create_rng
lazy from uavsim.missions.federated.training import FederatedTrainer


class FederatedRun:
    """The ground station's process, which starts a process for each sample transfer and model update."""

    def __init__(self, simulation: Simulation, planner: ExchangePlanner, trainer: FederatedTrainer | None) -> None:
        self._simulation, self._planner, self._trainer = simulation, planner, trainer
        self._config, self._fleet, self.ownership = planner.config, planner.fleet, planner.ownership
        self._ground, self._model_bits = simulation.world.ground_index, planner.config.model_bits
        self._rng = create_rng(simulation.scenario.seed, RandomStream.DATA, TRANSFER_SUBSTREAM)
        self._duration_end_event = simulation.wait_until(simulation.scenario.duration_s)
        self._next_decision_round, self._next_decision_s = 1.0, math.inf  # either threshold triggers a decision
        self._downtime_s = np.zeros(self._ground)  # by UAV, the total duration of completed outages
        self.records = FederatedRecords()
        simulation.on_repair.append(self._add_downtime)

    def run(self) -> ProcessGenerator:
        yield self._simulation.wait_until(self._config.window_s[0])
        yield from self._wait_for_connectivity()
        estimate = (yield from self._wait_for_best_start()) if self._is_within_duration() else None
        for round_number in range(1, self._config.rounds + 1):
            yield from self._wait_for_connectivity()
            if self._is_within_duration() and self._is_decision_due(round_number):
                yield from self._run_exchange(estimate or self._plan_exchange(round_number))
                yield from self._wait_for_connectivity()
                self._schedule_next_decision(round_number)
                estimate = None
            if not self._is_within_duration():
                return
            yield from self._run_round(round_number)

    def collect_samples(self) -> None:
        """Add the samples that the UAVs have collected up to the current time. Outages do not count as uptime."""
        simulation = self._simulation
        uptime_s = np.full(self._ground, simulation.now_s)
        for uav in simulation.failed_uavs:
            uptime_s[uav] = simulation.last_failure_s[uav]
        self.ownership.collect_samples(uptime_s - self._downtime_s)

    def count_unavailable_samples(self) -> int:
        return int(self.ownership.sample_counts[list(self._simulation.failed_uavs)].sum())

    def _wait_for_connectivity(self) -> ProcessGenerator:
        """Wait until a UAV is connected to the ground station or `duration` ends. Then update the collected samples."""
        simulation, start_s = self._simulation, self._simulation.now_s
        while self._is_within_duration() and not len(find_connected_uavs(simulation.links, self._ground)):
            yield simulation.wait_for_link_change() | self._duration_end_event
        if self.records.decision_rows:  # a wait before the first decision counts as `waiting_s`
            self.records.disconnected_s += simulation.now_s - start_s
        self.collect_samples()

    def _wait_for_best_start(self) -> Generator[simpy.Event, Any, ExchangeEstimate | None]:
        """Wait for the best start time in the window. Return its estimate if it is the current time, else None."""
        estimates = self._planner.scan_window(self._simulation.now_s, self._simulation.failed_uavs)
        self.records.candidate_rows = [PlanRow.from_estimate(estimate) for estimate in estimates]
        self.records.solve_s += sum(estimate.decision.solve_s for estimate in estimates)
        if (best_estimate := min(estimates, key=self._planner.compute_sort_key)) is estimates[0]:
            return best_estimate
        yield self._simulation.wait_until(best_estimate.time_s)
        return None

    def _run_exchange(self, estimate: ExchangeEstimate) -> ProcessGenerator:
        simulation, config, transfers = self._simulation, self._config, estimate.transfers
        self.records.decision_rows.append(PlanRow.from_estimate(estimate))
        if not estimate.should_exchange:
            return
        if estimate.decision_delay_s:
            yield simulation.wait_until(estimate.time_s + estimate.decision_delay_s)
        tasks = [
            PhaseTask(simulation, tag, partial(self._send_samples, transfer))
            for tag, transfer in enumerate(transfers, start=self._ground + 1)
        ]
        valid_transfers = filter(self._has_operational_endpoints, transfers)
        lacks_route = any(simulation.links.find_route(source, target) is None for source, target, *_ in valid_transfers)
        try:
            yield from run_phase(
                simulation, tasks, config.exchange_cutoff_s, config.route_timeout_s, lacks_route=lacks_route
            )
        finally:  # also if the simulation ends during the exchange
            delivered_counts = np.zeros((self._ground, self._ground), np.int64)
            for transfer, task in zip(transfers, tasks, strict=True):
                self.records.add_transfer(transfer, task)
                if task.status == "delivered":
                    delivered_counts[transfer.source, transfer.target] = transfer.sample_count
            self.ownership.transfer_samples(delivered_counts, self._rng)
            self.records.exchange_s += simulation.now_s - estimate.time_s

    def _send_samples(self, transfer: SampleTransfer, task: PhaseTask) -> ProcessGenerator:
        if not self._has_operational_endpoints(transfer):  # an endpoint has failed during `solve_time`
            raise TaskFailedError
        yield from task.send(transfer.source, transfer.target, transfer.bits)

    def _run_round(self, round_number: int) -> ProcessGenerator:
        simulation, start_s, counts = self._simulation, self._simulation.now_s, self.ownership.sample_counts
        uavs, unavailable_count = find_connected_uavs(simulation.links, self._ground), self.count_unavailable_samples()
        tasks = {uav: PhaseTask(simulation, uav, partial(self._run_update, uav)) for uav in uavs.tolist()}
        try:
            yield from run_phase(simulation, list(tasks.values()), self._config.cutoff_s, self._config.route_timeout_s)
        finally:  # also if the simulation ends during the round
            for uav, task in tasks.items():
                self.records.add_update(round_number, uav, counts.item(uav), task)
        updated_uavs = [uav for uav, task in tasks.items() if task.status == "delivered"]
        loss, accuracy = yield from self._aggregate_updates(updated_uavs)
        connected_count, trained_count = int(counts[uavs].sum()), int(counts[updated_uavs].sum())
        row = RoundRow(
            round=round_number,
            start_s=start_s,
            end_s=simulation.now_s,
            uavs=len(uavs),
            updates=len(updated_uavs),
            samples=trained_count,
            missed_samples=connected_count - trained_count,
            unavailable_samples=unavailable_count,
            unreachable_samples=int(counts.sum()) - connected_count - unavailable_count,
            loss=loss,
            accuracy=accuracy,
        )
        self.records.round_rows.append(row)
        simulation.report_progress(round_number / self._config.rounds)

    def _run_update(self, uav: int, task: PhaseTask) -> ProcessGenerator:
        training_s = self._fleet.compute_s_per_sample.item(uav) * self.ownership.sample_counts.item(uav)
        yield from task.send(self._ground, uav, self._model_bits)
        yield from task.compute(uav, training_s)
        yield from task.send(uav, self._ground, self._model_bits)

    def _aggregate_updates(self, uavs: list[int]) -> Generator[simpy.Event, Any, tuple[float, float]]:
        """Average the updates of `uavs`. Return the training loss and the test accuracy, or NaNs without training."""
        simulation, ground = self._simulation, self._ground
        if uavs and self._fleet.aggregation_s_per_update:
            yield simulation.compute(ground, self._fleet.compute_aggregation_time_s(len(uavs)), tag=ground)
            yield simulation.wait_until(simulation.now_s)  # process simultaneous failure events before the next round
        if self._trainer is None:
            return math.nan, math.nan
        sample_ids = self.ownership.group_samples_by_uav()
        return self._trainer.train_round({uav: sample_ids[uav] for uav in uavs})

    def _plan_exchange(self, round_number: int) -> ExchangeEstimate:
        now_s, remaining_round_count = self._simulation.now_s, self._config.rounds - round_number + 1
        estimate = self._planner.estimate_exchange(now_s, now_s, self._simulation.links, remaining_round_count)
        self.records.solve_s += estimate.decision.solve_s
        return estimate

    def _is_decision_due(self, round_number: int) -> bool:
        return round_number >= self._next_decision_round or self._simulation.now_s >= self._next_decision_s

    def _schedule_next_decision(self, round_number: int) -> None:
        round_count, duration_s = self._config.redistribute_every or (math.inf, math.inf)
        self._next_decision_round = round_number + round_count
        self._next_decision_s = self._simulation.now_s + duration_s - TIME_EPSILON_S

    def _is_within_duration(self) -> bool:
        return self._simulation.now_s < self._simulation.scenario.duration_s - TIME_EPSILON_S

    def _has_operational_endpoints(self, transfer: SampleTransfer) -> bool:
        return self._simulation.failed_uavs.isdisjoint((transfer.source, transfer.target))

    def _add_downtime(self, uav: int) -> None:
        self._downtime_s[uav] += self._simulation.now_s - self._simulation.last_failure_s[uav]
