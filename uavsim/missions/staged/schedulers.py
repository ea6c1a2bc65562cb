"""A UAV's task queue, and the built-in schedulers, which select the task whose next stage runs."""

import math
from collections.abc import Callable
from heapq import heapify, heappop, heappush
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from uavsim.missions.staged.confidence import ConfidencePredictor
from uavsim.scenario import TIME_EPSILON_S


class Task(NamedTuple):
    """A sample that is waiting for its next stage."""

    number: int  # the task id, in order of arrival
    arrival_s: float
    due_s: float  # the absolute deadline for a prediction to reach the ground station
    confidences: tuple[float, ...]  # one for each completed stage
    turn: int  # a sequence number, assigned whenever a task is enqueued


type PriorityFunction = Callable[[Task, TaskQueue], Any]
type Scheduler = Callable[[TaskQueue], Task | None]


class TaskQueue:
    """A scheduler's input: the tasks whose next stage can meet its deadline, and the state that the UAV observes."""

    def __init__(self, uav: int, stage_s: tuple[float, ...], forecast: ConfidencePredictor) -> None:
        self.uav = uav  # the index of the UAV that runs these tasks
        self.stage_s = stage_s  # its time for each stage
        self.forecast = forecast  # `forecast(task.confidences, stage)`: the expected confidence after a stage, from 1
        self.now_s = 0.0  # the simulated time
        self.send_s = 0.0  # the transfer time of a prediction on the current route, or 0 without a route
        self._tasks_by_sequence_number: dict[int, Task] = {}
        self._priority_function: PriorityFunction | None = None
        self._priority_heap: list[tuple[Any, int, int]] = []  # entries: priority, task id, sequence number
        self._expiry_heap: list[tuple[float, int]] = []  # entries: latest start time, sequence number

    def __len__(self) -> int:
        return len(self._tasks_by_sequence_number)

    @property
    def tasks(self) -> list[Task]:
        """The waiting tasks, in the order in which they were enqueued."""
        return list(self._tasks_by_sequence_number.values())

    def lowest(self, priority: PriorityFunction) -> Task:
        """Return the task with the lowest `priority(task, queue)`. Ties are broken by earliest arrival.

        Priorities are cached in a heap while `priority` is the same function, so they must not depend on the time.
        """
        tasks = self._tasks_by_sequence_number
        if priority != self._priority_function or len(self._priority_heap) > 4 * len(tasks) + 64:
            self._priority_function = priority
            self._priority_heap = [(priority(task, self), task.number, task.turn) for task in tasks.values()]
            heapify(self._priority_heap)
        while (sequence_number := self._priority_heap[0][2]) not in tasks:
            heappop(self._priority_heap)
        return tasks[sequence_number]


class MutableTaskQueue(TaskQueue):
    """The queue with the operations that only the UAV's worker uses."""

    def enqueue_task(self, task: Task) -> None:
        self._tasks_by_sequence_number[task.turn] = task
        heappush(self._expiry_heap, (task.due_s - self.stage_s[len(task.confidences)] + TIME_EPSILON_S, task.turn))
        if self._priority_function:
            heappush(self._priority_heap, (self._priority_function(task, self), task.number, task.turn))

    def advance_time(self, now_s: float, send_s: float) -> None:
        """Set `now_s` and `send_s`, and drop the tasks whose next stage would miss its deadline."""
        self.now_s, self.send_s = now_s, send_s
        while self._expiry_heap and self._expiry_heap[0][0] < now_s + send_s:
            self._tasks_by_sequence_number.pop(heappop(self._expiry_heap)[1], None)

    def remove_task(self, task: object) -> bool:
        """Remove `task`, and return whether it was in the queue."""
        tasks = self._tasks_by_sequence_number
        return isinstance(task, Task) and tasks.get(task.turn) is task and bool(tasks.pop(task.turn))


class ConfidenceScheduler:
    """Selects the largest expected confidence gain per second of computation, maximised over each task's later exits.

    With `min_gain`, a task that has a prediction stops when no later exit has at least that expected gain.
    """

    def __init__(self, min_gain: Annotated[float, Field(ge=0, le=1)] | None = None) -> None:
        self._min_gain = -math.inf if min_gain is None else min_gain

    def __call__(self, queue: TaskQueue) -> Task | None:
        task = queue.lowest(self._compute_priority)
        return task if self._min_gain < 0 or self._compute_priority(task, queue)[0] < math.inf else None

    def _compute_priority(self, task: Task, queue: TaskQueue) -> tuple[float, float]:
        confidences, max_gain_per_s, compute_s = task.confidences, -math.inf, 0.0
        current_confidence = confidences[-1] if confidences else 0.0  # a missing prediction counts as incorrect
        for stage in range(len(confidences), len(queue.stage_s)):
            compute_s += queue.stage_s[stage]
            gain = queue.forecast(confidences, stage + 1) - current_confidence
            if gain >= self._min_gain or not confidences:
                max_gain_per_s = max(max_gain_per_s, gain / compute_s)
        return -max_gain_per_s, task.due_s


def _build_priority_scheduler(priority: PriorityFunction) -> Scheduler:
    return lambda queue: queue.lowest(priority)


SCHEDULERS: dict[str, Callable[..., Any]] = {
    "confidence": ConfidenceScheduler,
    "fcfs": _build_priority_scheduler(lambda task, _: task.number),
    "round_robin": _build_priority_scheduler(lambda task, _: task.turn),
    "edf": _build_priority_scheduler(lambda task, _: task.due_s),
    "shallowest": _build_priority_scheduler(lambda task, _: (len(task.confidences), task.due_s)),
}
