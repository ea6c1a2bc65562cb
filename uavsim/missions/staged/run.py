"""The staged mission's run: one SimPy process per UAV, and callbacks for arrivals, deadlines and transfers."""

import math
from collections.abc import Mapping
from functools import partial
from itertools import count

import simpy
from simpy.events import ProcessGenerator

from uavsim.engine.engine import Engine, JobEvent
from uavsim.engine.scheduler import EventPriority
from uavsim.errors import SolverError
from uavsim.missions.staged.confidence import ConfidencePredictor
from uavsim.missions.staged.schedulers import MutableTaskQueue, Scheduler, Task
from uavsim.missions.staged.tasks import TaskRecords, TaskStatus
from uavsim.models.exit_predictions import ExitPredictions
from uavsim.scenario import Scenario


class StagedRun:
    """Sends each stage's prediction immediately. The deepest prediction delivered by the deadline is scored."""

    def __init__(
        self,
        engine: Engine,
        tasks: TaskRecords,
        exit_predictions: ExitPredictions,
        stage_times_s: Mapping[int, tuple[float, ...]],
        prediction_bits: int,
    ) -> None:
        self._engine, self.tasks, self._prediction_bits = engine, tasks, prediction_bits
        self._confidence = exit_predictions.confidence
        predictor = ConfidencePredictor(exit_predictions.validation_confidence)
        self._queues = {uav: MutableTaskQueue(uav, times_s, predictor) for uav, times_s in stage_times_s.items()}
        self._wake_events: dict[int, simpy.Event] = {}  # by UAV, the event that resumes its idle worker
        self._prediction_transfers: dict[int, list[JobEvent]] = {}  # by task id, until the task's deadline
        self._sequence_numbers = count()
        self._drained_event: simpy.Event | None = None
        self.utilisation = math.nan
        engine.on_failure.append(self._fail_queued_tasks)

    def run(self, scenario: Scenario, schedulers: Mapping[int, Scheduler], scheduler_name: str) -> ProcessGenerator:
        """Start the processes, and return when `duration` and the deadline of every task have passed."""
        engine = self._engine
        self._schedule_arrival(0)
        for uav, scheduler in schedulers.items():
            engine.scheduler.start_process(self._run_worker(uav, scheduler, scheduler_name))
        yield engine.wait_until(scenario.warm_up_s, EventPriority.WORK)
        warm_up_busy_s = self._read_busy_s()
        yield engine.wait_until(scenario.duration_s)
        available_s = len(self._queues) * (scenario.duration_s - scenario.warm_up_s)
        self.utilisation = (self._read_busy_s() - warm_up_busy_s) / available_s
        if self._prediction_transfers:
            self._drained_event = engine.env.event()
            yield self._drained_event

    def _schedule_arrival(self, task_id: int) -> None:
        if task_id < len(self.tasks.arrival_s):
            arrival_s = self.tasks.arrival_s.item(task_id)
            self._engine.scheduler.schedule(arrival_s, EventPriority.ARRIVAL, self._admit_task, task_id)

    def _admit_task(self, task_id: int) -> None:
        engine, tasks = self._engine, self.tasks
        uav, arrival_s = tasks.uav_indices.item(task_id), tasks.arrival_s.item(task_id)
        if uav in engine.failed_uavs:
            tasks.status[task_id] = TaskStatus.FAILED
        else:
            deadline_s = arrival_s + tasks.relative_deadline_s.item(task_id)
            self._prediction_transfers[task_id] = []
            self._queues[uav].enqueue_task(Task(task_id, arrival_s, deadline_s, (), next(self._sequence_numbers)))
            engine.scheduler.schedule(deadline_s, EventPriority.DEADLINE, self._expire_task, task_id)
            if uav in self._wake_events:
                engine.scheduler.schedule(engine.now_s, EventPriority.DECISION, self._wake_events.pop(uav))
        self._schedule_arrival(task_id + 1)

    def _run_worker(self, uav: int, scheduler: Scheduler, scheduler_name: str) -> ProcessGenerator:
        """Run the stages that `scheduler` selects on `uav`, one at a time."""
        engine, tasks, queue = self._engine, self.tasks, self._queues[uav]
        while True:
            yield engine.wait_until(engine.now_s)  # process the arrivals and failures at the current time first
            while (task := self._select_task(uav, scheduler)) is None:
                self._wake_events[uav] = engine.env.event()
                yield self._wake_events[uav]
            if not queue.remove_task(task):
                raise SolverError(f"{scheduler_name} must return one of queue.tasks or None, not {task!r:.100}")
            task_id, arrival_s, deadline_s, confidences, _ = task
            job = yield engine.compute(uav, queue.stage_s[len(confidences)], tag=task_id)
            if job.outcome == "lost":
                tasks.status[task_id] = TaskStatus.FAILED
                continue
            tasks.completed_stage_counts[task_id] = stage = len(confidences) + 1
            if task_id in self._prediction_transfers:
                self._send_prediction(task_id, uav, stage)
                if stage < len(queue.stage_s):
                    confidences += (self._confidence.item(tasks.sample_indices.item(task_id), stage - 1),)
                    queue.enqueue_task(Task(task_id, arrival_s, deadline_s, confidences, next(self._sequence_numbers)))

    def _select_task(self, uav: int, scheduler: Scheduler) -> Task | None:
        engine, queue = self._engine, self._queues[uav]
        if len(queue):
            s_per_bit = engine.links.get_s_per_bit(uav, engine.world.ground_index)
            queue.advance_time(engine.now_s, self._prediction_bits * s_per_bit if s_per_bit < math.inf else 0.0)
        return scheduler(queue) if len(queue) else None

    def _send_prediction(self, task_id: int, uav: int, stage: int) -> None:
        """Send the prediction of `stage` to the ground station. A process for this would take three more events."""
        transfer = self._engine.send(uav, self._engine.world.ground_index, self._prediction_bits, tag=task_id)
        transfer.callbacks.append(partial(self._record_transfer, task_id, uav, stage))
        self._prediction_transfers[task_id].append(transfer)

    def _record_transfer(self, task_id: int, uav: int, stage: int, transfer: JobEvent) -> None:
        job, tasks = transfer.job, self.tasks
        if job.outcome == "lost":
            self._engine.scheduler.start_process(self._recover_prediction(task_id, uav, stage, job.failed_node))
        elif job.outcome == "done" and stage > tasks.answer_stage.item(task_id):
            tasks.answer_stage[task_id] = stage
            tasks.latency_s[task_id] = self._engine.now_s - tasks.arrival_s.item(task_id)

    def _recover_prediction(self, task_id: int, uav: int, stage: int, failed_node: int | None) -> ProcessGenerator:
        """Resend the prediction when the failure of a relay is detected, unless `uav` has failed too."""
        engine, failures = self._engine, self._engine.world.scenario.failures
        if failures.recovery == "replace" and failed_node != uav:
            yield engine.wait_until(engine.now_s + failures.detection_s, EventPriority.DETECTION)
            if task_id not in self._prediction_transfers:
                return
            if engine.last_failure_s[uav] <= self.tasks.arrival_s.item(task_id):
                self._send_prediction(task_id, uav, stage)
                return
        self.tasks.status[task_id] = TaskStatus.FAILED

    def _expire_task(self, task_id: int) -> None:
        for transfer in self._prediction_transfers.pop(task_id):
            transfer.cancel()
        if self.tasks.status.item(task_id) != TaskStatus.FAILED:
            has_run = self.tasks.completed_stage_counts.item(task_id) > 0
            self.tasks.status[task_id] = TaskStatus.LATE if has_run else TaskStatus.DROPPED
        if self._drained_event and not self._prediction_transfers:
            self._drained_event.succeed()

    def _fail_queued_tasks(self, uav: int) -> None:
        for task in self._queues[uav].tasks if uav in self._queues else ():
            self._queues[uav].remove_task(task)
            if task.number in self._prediction_transfers:
                self.tasks.status[task.number] = TaskStatus.FAILED

    def _read_busy_s(self) -> float:
        return float(self._engine.read_usage().compute_s[list(self._queues)].sum())
