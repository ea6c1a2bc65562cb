"""The rules of recovery that divided tasks and task graphs share. Both redo lost members of a graph of jobs."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from uavsim.engine.jobs import Job
from uavsim.engine.kernel.state import Records
from uavsim.engine.scheduler import EventPriority
from uavsim.missions.inference.dispatcher import RequestDispatcher
from uavsim.missions.inference.records import Reason


class MemberRecovery(ABC):
    def __init__(self, dispatcher: RequestDispatcher) -> None:
        self._dispatcher, self._engine, self._records = dispatcher, dispatcher.engine, dispatcher.records
        # A lost job keeps its reservations until its restart, because their release would reveal the failure.
        self._reserved_steps: dict[Job, Records] = {}

    def release_reservations(self) -> None:
        for job in list(self._reserved_steps):
            self._release_reservation(job)

    @abstractmethod
    def _find_sink(self, request_id: int) -> int | None:
        """Return the kernel index of the request's sink, or None if its graph has ended."""

    def _release_reservation(self, job: Job) -> None:
        if (steps := self._reserved_steps.pop(job, None)) is not None:
            self._dispatcher.host_state.reserve_steps(steps, -1)
            self._dispatcher.notify_release()

    def _schedule_restart(self, request_id: int, time_s: float, is_failure: bool, restart: Callable[[], None]) -> float:
        """Call `restart` no earlier than `time_s`, and return when. Without recovery, a failure is fatal at once."""
        if is_failure and self._dispatcher.scenario.failures.recovery != "replace":
            self._schedule_failure(request_id)
            time_s = 0.0
        time_s = max(time_s, self._engine.now_s)
        self._engine.scheduler.schedule(time_s, EventPriority.DETECTION + request_id, lambda _: restart())
        return time_s

    def _schedule_failure(self, request_id: int) -> None:
        """Fail a request in this instant, after the engine has reported all its lost jobs."""
        now_s, priority = self._engine.now_s, EventPriority.DETECTION + request_id
        self._engine.scheduler.schedule(now_s, priority, lambda _: self._end_request(request_id, Reason.HOST_FAILED))

    def _record_restart(self, request_id: int) -> None:
        row = self._records.rows[request_id]
        row["restarts"] += 1
        row["reason"] = Reason.RUN_ENDED
        self._engine.notify_submission()
        self._dispatcher.notify_reservation()

    def _end_request(self, request_id: int, reason: Reason) -> None:
        if (sink_index := self._find_sink(request_id)) is not None:
            self._dispatcher.end_job(request_id, sink_index, reason)
