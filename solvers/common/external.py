"""Calls into optimisation libraries and programs that report their failures, and that Ctrl-C can interrupt."""

import os
import re
import subprocess
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any

from uavsim.problems import SolverError

lazy from .packed import PackedProblem

_MIN_INTERRUPTIBLE_SIZE = 20_000  # requests × cuts × hosts. For smaller calls, starting a thread is a measurable cost
_POLL_INTERVAL_S = 0.1
# scipy exposes HiGHS's status only in its message, and maps a model error to the status "infeasible".
# The codes: not set; load, model, presolve, solve and postsolve error; memory limit.
_HIGHS_FAILURE_PATTERN = re.compile(r"HiGHS Status (None|[0-5]|18):")
_WATCHDOG_SCRIPT = 'read _; rm -rf -- "$0"; kill -s KILL -- -$$'


def call_interruptibly[T](function: Callable[[], T], cancel: Callable[[], None] = lambda: None) -> T:
    """Call `function`, which releases the GIL, on a daemon thread, so that this thread can handle signals.

    If a signal handler raises, `cancel` is called. A `function` that cannot be cancelled continues in the background.
    """
    future: Future[T] = Future()

    def set_result() -> None:
        try:
            future.set_result(function())
        except BaseException as error:  # noqa: BLE001 (`future.result` raises it)
            future.set_exception(error)

    try:
        threading.Thread(target=set_result, daemon=True, context=copy_context()).start()
        while not future.done():  # polls, because a signal that another thread receives does not end a wait
            wait([future], _POLL_INTERVAL_S)
    finally:
        if not future.done():
            cancel()
    return future.result()


def call_compiled[T](function: Callable[..., T], problem: PackedProblem, *arguments: Any, effort: float = 1.0) -> T:
    """Call a compiled `function` of `problem`. If `problem` is large, Ctrl-C ends the call after one path search."""
    if max(effort, 1) * len(problem.model_indices) * problem.cost[:1].size < _MIN_INTERRUPTIBLE_SIZE:
        return function(problem, *arguments)
    return call_interruptibly(lambda: function(problem, *arguments), cancel=lambda: problem.is_cancelled.fill(True))


def call_highs(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Return the result of `function`, which is scipy's `milp` or `linprog`. Raise SolverError if HiGHS fails."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Unrecognized options")  # scipy forwards them to HiGHS, which accepts them
        result = call_interruptibly(lambda: function(*arguments, **keywords))
    if _HIGHS_FAILURE_PATTERN.search(result.message):
        raise SolverError(f"HiGHS failed: {result.message}")
    return result


@contextmanager
def create_subprocess_scope() -> Iterator[tuple[str, int | None]]:
    """Yield a temporary directory and a process group ID. Neither outlives this process, even after SIGKILL.

    A watchdog leads the group, and cleans up when its stdin closes. Only POSIX systems have process groups.
    """
    with tempfile.TemporaryDirectory(prefix="uavsim-") as directory:
        if os.name != "posix":
            yield directory, None
            return
        command = ["/bin/sh", "-c", _WATCHDOG_SCRIPT, directory]
        with subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0) as watchdog:
            yield directory, watchdog.pid
