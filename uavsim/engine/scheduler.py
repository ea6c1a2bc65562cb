"""The SimPy process that groups the engine's events into instants, orders them, and advances the kernel."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from heapq import heappop, heappush
from itertools import count
from math import inf, nextafter
from typing import Any, Final

import simpy
from simpy.core import StopSimulation
from simpy.events import ProcessGenerator

from uavsim.engine.kernel.commands import advance_kernel
from uavsim.engine.kernel.state import NONE
from uavsim.engine.kernel_adapter import KernelAdapter
from uavsim.scenario import TIME_EPSILON_S

type Handler = Callable[[Any], None] | simpy.Event
"""A function to call with a value, or an event to trigger with it."""


class EventPriority:
    """The order of events within an instant, lowest first. Add a job's tag to a priority to break ties by it."""

    WORK: Final = 0
    MOVEMENT: Final = 1 << 48
    FAILURE: Final = 2 << 48
    DETECTION: Final = 3 << 48
    DEADLINE: Final = 4 << 48
    CONTROL: Final = (5 << 48) - 1
    ARRIVAL: Final = 5 << 48
    DECISION: Final = 6 << 48


class InstantScheduler:
    """Groups the timers within TIME_EPSILON_S of the earliest into an instant, which runs at their latest expiry time.

    SimPy orders events by their exact times, so rounding error would decide whether work that ends at 0.1 + 0.2 s
    precedes a failure at 0.3 s. Within an instant, priorities decide instead, and queued work starts only after
    every event of the instant, including users' SimPy events. Between instants, the kernel runs without Python.
    """

    def __init__(self, env: simpy.Environment, adapter: KernelAdapter, horizon_s: float) -> None:
        self._env, self._adapter, self._horizon_s = env, adapter, horizon_s
        self.on_instant_end: list[Callable[[], None]] = []  # any listener forces every instant to run in Python
        self.on_idle: list[Callable[[], None]] = []  # called after an instant that ends with no plan job
        self._on_step_end: Callable[[None], None] | None = None
        self._timers: list[tuple[float, int, int, Handler, Any]] = []  # a heap by time
        self._expired_timers: list[tuple[int, int, Handler, Any]] = []  # a heap of the current instant, by priority
        self._timer_ids = count()
        self._instant_s = 0.0  # the time of the current or latest instant
        self._instant_end_s = -1.0  # negative between instants
        self._run_ahead_limit_s = -1.0  # negative unless `run_until` drives SimPy
        self.error: BaseException | None = None  # the exception that aborted the run
        self._is_sleeping = self._is_stopped = self.is_at_breakpoint = False
        self.process = self.start_process(self._run_instants())

    @property
    def now_s(self) -> float:
        """SimPy's time, without the differences below TIME_EPSILON_S between the events of one instant."""
        return self._instant_s if self._instant_end_s >= 0 else max(self._instant_s, float(self._env.now))

    def get_next_event_s(self) -> float:
        """Return the time of the next timer or SimPy event after the current instant's timers, or infinity."""
        return min(self._timers[0][0] if self._timers else inf, self._env.peek())

    def get_run_ahead_end_s(self) -> float:
        """Return the earliest time at which Python code can run after the current timer, unless a plan job is lost."""
        has_listener = self.on_instant_end or self.on_idle or self._on_step_end or self._adapter.has_notifying_jobs
        if has_listener or self._expired_timers or self._is_stopped or self.is_at_breakpoint:
            return self.now_s
        return min(self.get_next_event_s(), self._run_ahead_limit_s)

    def start_process(self, generator: ProcessGenerator) -> simpy.Process:
        """Start `generator` as a process. Its exception ends the run and is re-raised, whereas SimPy raises a copy."""
        process = self._env.process(generator)
        process.callbacks.append(self._raise_if_failed)
        return process

    def schedule(self, time_s: float, priority: int, handler: Handler, value: Any = None) -> None:
        """Pass `value` to `handler` at `time_s`. Timers of equal priority run in the order of scheduling."""
        if time_s <= self._instant_end_s:
            heappush(self._expired_timers, (priority, next(self._timer_ids), handler, value))
        else:
            heappush(self._timers, (time_s, next(self._timer_ids), priority, handler, value))
            self.request_instant()

    def watch_steps(self, step_kinds: Iterable[int], listener: Callable[[None], None] | None) -> None:
        """Call `listener` in each instant in which a step of one of `step_kinds` ends. This replaces the last watch."""
        self._on_step_end = listener
        self._adapter.set_wake_mask(sum(1 << kind for kind in step_kinds))

    def request_instant(self) -> None:
        """Run an instant at the current time. Call this after changing the kernel from an external SimPy event."""
        if self._is_sleeping:
            self._is_sleeping = False
            self.process.interrupt()

    def stop(self) -> None:
        """End the run after the current instant."""
        self._is_stopped = True
        self.request_instant()

    def set_breakpoint(self) -> None:
        """Let `run_to_breakpoint` return after the timer that calls this, before the instant's next timer."""
        self.is_at_breakpoint = True

    def run_to_breakpoint(self) -> None:
        """Process every event up to the next breakpoint, or until the run ends."""
        self.is_at_breakpoint = False
        self._process_events(inf, stops_at_breakpoint=True)

    def run_until(self, until_s: float) -> None:
        """Process every event up to and including the instant at `until_s`, or until the run ends."""
        self._process_events(until_s + TIME_EPSILON_S, stops_at_breakpoint=False)
        while self.process.is_alive and self._env.now < until_s:
            self._env.timeout(_compute_delay_s(self._env.now, until_s))
            self._env.step()

    def _process_events(self, limit_s: float, *, stops_at_breakpoint: bool) -> None:
        if self.error:
            raise self.error
        env, process = self._env, self.process
        peek, step = env.peek, env.step
        self._run_ahead_limit_s = limit_s
        try:
            while process.callbacks is not None and peek() <= limit_s:
                with suppress(StopSimulation):  # from the stale stop event of an aborted `env.run(until=...)`
                    while process.callbacks is not None and peek() <= limit_s:
                        step()
                        if stops_at_breakpoint and self.is_at_breakpoint:
                            return
        except BaseException as error:  # a process has terminated, so later results would be invalid
            self.error = error
            raise
        finally:
            self._run_ahead_limit_s = -1.0

    def _raise_if_failed(self, process: simpy.Event) -> None:
        if not process.ok and isinstance(error := process.value, BaseException):
            self.error = error
            raise error

    def _run_instants(self) -> ProcessGenerator:
        env, adapter, max_start_s = self._env, self._adapter, self._horizon_s + TIME_EPSILON_S
        yield env.timeout(0)  # processes that exist at the start initialise first
        start_s, has_kernel_timers = 0.0, False
        while True:
            self._open_instant(start_s, has_kernel_timers)
            yield from self._dispatch_timers()
            if self.on_instant_end or self.on_idle or self._is_stopped:
                advance_kernel(adapter.kernel, self._instant_s, -1.0, -1.0, NONE)  # only starts queued work
                is_idle = adapter.job_count == len(adapter.single_step_jobs)
                for listener in (*self.on_instant_end, *(self.on_idle if is_idle else ())):
                    listener()
                if self._is_stopped:
                    break
            start_s, has_kernel_timers = self._find_next_instant(max_start_s)
            self._is_sleeping = True
            try:
                if start_s > max_start_s:
                    yield from self._sleep_to_horizon()
                    break
                yield env.timeout(self._compute_sleep_s(start_s))
            except simpy.Interrupt:
                start_s, has_kernel_timers = min(start_s, self.now_s), True
            self._is_sleeping = False
        self._instant_s, self._instant_end_s = self.now_s, inf  # freezes `now_s`, even if SimPy's clock advances

    def _sleep_to_horizon(self) -> ProcessGenerator:
        """Sleep until the horizon. An external SimPy event may interrupt the sleep to request another instant."""
        env = self._env
        while env.now < self._horizon_s:
            yield env.timeout(_compute_delay_s(env.now, self._horizon_s))
        while (next_s := env.peek()) <= self._horizon_s + TIME_EPSILON_S:
            yield env.timeout(next_s - env.now)
        self._is_sleeping = False

    def _find_next_instant(self, max_start_s: float) -> tuple[float, bool]:
        """Run the kernel up to the next Python instant. Return its start time, and whether kernel timers are due."""
        adapter, timer_s = self._adapter, self._timers[0][0] if self._timers else inf
        # The kernel runs ahead of SimPy's clock only while no other event can observe or change it.
        next_event_s = nextafter(min(timer_s, self._env.peek()) - TIME_EPSILON_S, -inf)
        until_s = -1.0 if self.on_instant_end else min(next_event_s, max_start_s, self._run_ahead_limit_s)
        idle_job_count = len(adapter.single_step_jobs) if self.on_idle else NONE
        while True:
            self._instant_s, start_s, notification_count = advance_kernel(
                adapter.kernel, self._instant_s, -1.0, until_s, idle_job_count
            )
            if notification_count == NONE:
                return min(start_s, timer_s), start_s <= timer_s + TIME_EPSILON_S
            self._enqueue_ended_jobs(notification_count)
            if self._expired_timers or adapter.job_count == idle_job_count:  # otherwise only relay hops ended
                return start_s, False

    def _compute_sleep_s(self, start_s: float) -> float:
        """Return the delay until `start_s`, minus TIME_EPSILON_S if an external SimPy event could run first."""
        now_s = self._env.now
        delay_s = start_s - now_s
        if now_s + delay_s != start_s or self._env.peek() <= start_s + TIME_EPSILON_S:
            delay_s -= TIME_EPSILON_S
        return max(delay_s, 0.0)

    def _open_instant(self, start_s: float, has_kernel_timers: bool) -> None:
        timers, now_s = self._timers, max(self._instant_s, start_s)
        self._instant_end_s = end_s = start_s + TIME_EPSILON_S
        while timers and timers[0][0] <= end_s:
            time_s, _, priority, handler, value = heappop(timers)
            heappush(self._expired_timers, (priority, next(self._timer_ids), handler, value))
            now_s = max(now_s, time_s)
        if has_kernel_timers:
            now_s, _, notification_count = advance_kernel(self._adapter.kernel, now_s, start_s, -1.0, NONE)
            self._enqueue_ended_jobs(notification_count)
        self._instant_s = now_s

    def _enqueue_ended_jobs(self, notification_count: int) -> None:
        if self._on_step_end and self._adapter.pop_wake_flag():
            heappush(self._expired_timers, (EventPriority.WORK, next(self._timer_ids), self._on_step_end, None))
        if notification_count:
            for job in self._adapter.read_notifications(notification_count):
                handler, job.on_end = job.on_end, None  # without a reference cycle, the garbage collector has less work
                assert handler
                heappush(self._expired_timers, (EventPriority.WORK + job.tag, next(self._timer_ids), handler, job))

    def _dispatch_timers(self) -> ProcessGenerator:
        """Run the instant's timers by priority. The processes that an event resumes run before the next timer."""
        env, timers, now_s, end_s = self._env, self._expired_timers, self._env.now, self._instant_end_s
        while True:
            if timers and not isinstance(callback := timers[0][2], simpy.Event):
                callback(heappop(timers)[3])
                if self.is_at_breakpoint:
                    yield env.timeout(0)  # whether or not the run pauses here, so that the order of events is equal
                    self.is_at_breakpoint = False
            elif now_s < self._instant_s:
                yield env.timeout(_compute_delay_s(now_s, self._instant_s))
                now_s = env.now
            elif timers:
                event: Any
                _, _, event, value = heappop(timers)
                if event.triggered:
                    continue
                yield event.succeed(value)
                while env.peek() <= now_s:
                    yield env.timeout(0)
            elif (next_s := env.peek()) <= end_s:
                yield env.timeout(next_s - now_s)
                now_s = env.now
            else:
                self._instant_end_s = -1.0
                return


def _compute_delay_s(now_s: float, time_s: float) -> float:
    """Return `time_s - now_s`, or a fraction of it if adding it to `now_s` would not give exactly `time_s`."""
    delay_s = time_s - now_s
    return delay_s if now_s + delay_s == time_s else 0.75 * delay_s
