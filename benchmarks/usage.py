"""Measurement of the CPU time and peak memory of a Python subprocess, and of the CPU time of a call."""

import os
import resource
import subprocess
import sys
from typing import NamedTuple

RSS_UNIT_MB = 1e-6 if sys.platform == "darwin" else 1024e-6  # the unit of `ru_maxrss`


class ProcessUsage(NamedTuple):
    stdout: str
    cpu_s: float
    peak_memory_mb: float


def measure_process_usage(*arguments):
    """Run Python with `arguments` in a subprocess, and return its output and resource usage."""
    with subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, text=True) as process:
        stdout = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Python with arguments {arguments} exited with code {os.waitstatus_to_exitcode(status)}")
    return ProcessUsage(stdout, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * RSS_UNIT_MB)


def measure_call_cpu_s(function, /, *arguments, **keywords):
    """Return the CPU time of a call, with that of the subprocesses that end during it, such as study workers."""
    start_s = _get_total_cpu_s()
    function(*arguments, **keywords)
    return _get_total_cpu_s() - start_s


def _get_total_cpu_s():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)
