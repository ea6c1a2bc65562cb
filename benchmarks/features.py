"""The CPU time of every feature through the CLI and the Python API, at size factors 1 and 10.

Usage: python benchmarks/features.py [--out DIR] [--python-only] [PATTERN]...

A PATTERN is a regular expression that selects cases by name. The other rows of an existing table are kept.
"""

import argparse
import re
import tempfile
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from multiprocessing import get_context
from pathlib import Path

from feature_cases import CASES
from usage import measure_call_cpu_s, measure_process_usage

SIZE_FACTORS = (1, 10)
HEADER = ["Feature", "Command (s)", "× 10", "Python (s)", "× 10", "Growth", "Peak (MB)", "× 10", "Measured"]
INTRODUCTION = """# Every feature

CPU seconds, with those of subprocesses, at the usual size and at ten times that. Growth is the ratio of the two Python
times. A row is one measurement, of the code as it was on that date. An empty cell was not measured.

"""


def measure_python_calls(name, scratch_directory):
    """Return the CLI arguments and the Python call's CPU time by size factor. An extra first call loads the code."""
    warm_up_call, *calls = (
        CASES[name](size_factor, Path(tempfile.mkdtemp(dir=scratch_directory))) for size_factor in (1, *SIZE_FACTORS)
    )
    warm_up_call.python_function()
    return [call.cli_arguments for call in calls], [measure_call_cpu_s(call.python_function) for call in calls]


def measure_case(name, worker, python_only):
    """Return the case's table row. A child's peak memory includes its parent's, so `worker` makes the Python calls."""
    with tempfile.TemporaryDirectory() as scratch_directory:
        commands, python_s = worker.submit(measure_python_calls, name, scratch_directory).result()
        usages = [
            measure_process_usage("-m", "uavsim", *arguments) if arguments and not python_only else None
            for arguments in commands
        ]
    return [
        name,
        *(f"{usage.cpu_s:.2f}" if usage else "" for usage in usages),
        *(f"{time_s:.3f}" for time_s in python_s),
        f"{python_s[1] / python_s[0]:.1f}",
        *(f"{usage.peak_memory_mb:.0f}" if usage else "" for usage in usages),
        str(datetime.now(UTC).date()),
    ]


def update_table(path, row):
    """Add or replace `row` in the table at `path`, and remove the rows of cases that no longer exist."""
    old_lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    lines_by_name = {line.split("|")[1].strip(): line for line in old_lines if line.startswith("|")}
    header, rule, lines_by_name[row[0]] = (f"| {' | '.join(cells)} |" for cells in (HEADER, ["---"] * len(HEADER), row))
    lines = [header, rule, *(lines_by_name[name] for name in CASES if name in lines_by_name)]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(INTRODUCTION + "\n".join(lines) + "\n", encoding="utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*")
    parser.add_argument("--out", type=Path, help="the output directory for features.md")
    parser.add_argument("--python-only", action="store_true", help="skip the commands, which take most of the time")
    arguments = parser.parse_args()
    if not (names := [name for name in CASES if re.search("|".join(arguments.patterns), name)]):
        parser.error(f"no case matches. The cases are: {'; '.join(CASES)}")
    with ProcessPoolExecutor(1, get_context("spawn")) as worker:
        for name in names:
            row = measure_case(name, worker, arguments.python_only)
            print(*row, sep="\t", flush=True)
            if arguments.out:
                update_table(arguments.out / "features.md", row)


if __name__ == "__main__":
    main()
