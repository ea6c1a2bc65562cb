"""A phase of the mission: SimPy processes that run concurrently until all have ended, or until a timeout."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Literal

import simpy
from simpy.events import ProcessGenerator

from uavsim.engine.engine import Engine, JobEvent
from uavsim.engine.jobs import Job
from uavsim.engine.scheduler import EventPriority


class TaskFailedError(Exception):
    """A node failure has ended a task."""


class PhaseTask:
    """A model update or a sample transfer. `run_steps` is its generator, which calls `send` and `compute`."""

    def __init__(self, engine: Engine, tag: int, run_steps: Callable[[PhaseTask], ProcessGenerator]) -> None:
        self._engine, self._tag, self._run_steps = engine, tag, run_steps
        self.status: Literal["delivered", "failed", "late", "stranded", "unfinished"] = "unfinished"
        self.start_s = self.end_s = engine.now_s
        self.step_times_s = [self.start_s]  # the start time, then the end of each completed step
        self.jobs: list[Job] = []
        self.restart_count, self.has_undetected_loss = 0, False

    def run(self) -> ProcessGenerator:
        """Run the steps as a SimPy process. The cause of an interrupt becomes the status."""
        try:
            yield from self._run_steps(self)
            self.status = "delivered"
        except TaskFailedError:
            self.status = "failed"
        except simpy.Interrupt as interrupt:
            self.status = interrupt.args[0]
        self.end_s = self._engine.now_s

    def send(self, source: int, target: int, bits: float) -> ProcessGenerator:
        """Transfer `bits`. Retry after a relay failure, unless `source` or `target` has failed since the start."""
        engine, start_s = self._engine, self._engine.now_s

        def can_retry() -> bool:
            last_failure_s = max(engine.last_failure_s[source], engine.last_failure_s[target])
            return last_failure_s < start_s and engine.world.scenario.failures.recovery != "none"

        return self._run_job(partial(engine.send, source, target, bits, tag=self._tag), can_retry)

    def compute(self, node: int, duration_s: float) -> ProcessGenerator:
        return self._run_job(partial(self._engine.compute, node, duration_s, tag=self._tag), can_retry=lambda: False)

    def _run_job(self, submit_job: Callable[[], JobEvent], can_retry: Callable[[], bool]) -> ProcessGenerator:
        """Run a job. If it is lost, wait until the failure is detected, then retry or raise TaskFailedError."""
        engine = self._engine
        while True:
            with submit_job() as event:  # an interrupt cancels the job
                self.jobs.append(event.job)
                job = yield event
            if job.outcome == "done":
                self.step_times_s.append(engine.now_s)
                return
            self.has_undetected_loss = True
            detection_s = engine.last_failure_s[job.failed_node] + engine.world.scenario.failures.detection_s
            try:
                yield engine.wait_until(detection_s, EventPriority.DETECTION)
            except simpy.Interrupt:
                if can_retry():  # otherwise the failure, not the timeout, has ended the task
                    raise
            self.has_undetected_loss = False
            if not can_retry():
                raise TaskFailedError
            self.restart_count += 1


def run_phase(
    engine: Engine,
    tasks: Sequence[PhaseTask],
    cutoff_s: float | None,
    route_timeout_s: float,
    *,
    lacks_route: bool = False,
) -> ProcessGenerator:
    """Run `tasks` concurrently. End them as `late` after `cutoff_s`, or as `stranded` once all have stalled.

    `lacks_route` is True if a transfer starts without a route. Otherwise only a link change can cause a stall.
    """
    env = engine.env
    timeout = env.event() if cutoff_s is None else engine.wait_until(engine.now_s + cutoff_s, EventPriority.DEADLINE)
    processes = [env.process(task.run()) for task in tasks]
    watchdog = env.process(_detect_stall(engine, tasks, route_timeout_s, lacks_route))
    try:
        yield env.all_of(processes) | timeout | watchdog
    finally:  # the end of the simulation closes this generator
        for task in tasks:
            if task.status == "unfinished":
                task.end_s = engine.now_s
    for process in (*processes, watchdog):
        if process.is_alive:
            process.interrupt("late" if timeout.triggered else "stranded")
    yield engine.wait_until(engine.now_s)  # process the failure events at the current time before the next phase


def _detect_stall(engine: Engine, tasks: Sequence[PhaseTask], timeout_s: float, lacks_route: bool) -> ProcessGenerator:
    """Return when no processor or radio has been busy for `timeout_s`, and no loss awaits detection."""
    priority, previous_busy_s = EventPriority.DEADLINE, None
    with suppress(simpy.Interrupt):
        yield engine.wait_until(engine.now_s, priority) if lacks_route else engine.wait_for_link_change(priority)
        while True:
            usage = engine.read_usage()
            busy_s = float(usage.compute_s.sum() + usage.send_s.sum())
            if busy_s == previous_busy_s and not any(task.has_undetected_loss for task in tasks):
                return
            previous_busy_s = busy_s
            yield engine.wait_until(engine.now_s + timeout_s, priority)
