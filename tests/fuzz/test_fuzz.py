"""Mutated input files of every kind give a result or an input error, within time and memory limits.

UAVSIM_FUZZ_SECONDS=600 pytest tests/fuzz -s  fuzzes for 600 s of CPU time, from a random seed.
"""

import json
import os
import random
import subprocess
import sys
from collections import Counter

from support import REPOSITORY_ROOT

DEFAULT_TRIAL_COUNT = 60


def test_mutated_input_gives_result_or_input_error(tmp_path):
    cpu_limit_s = os.environ.get("UAVSIM_FUZZ_SECONDS")
    first_seed, *limits = (random.randrange(10**9), 10**9, cpu_limit_s) if cpu_limit_s else (0, DEFAULT_TRIAL_COUNT)
    command = [sys.executable, "-m", "fuzz.worker", *map(str, (tmp_path, first_seed, *limits))]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}  # idle threads busy-wait, which counts as CPU time
    worker = subprocess.run(command, cwd=REPOSITORY_ROOT / "tests", env=environment, capture_output=True, text=True)
    trials = [json.loads(line) for line in worker.stdout.splitlines() if line.startswith('{"seed"')]
    print(outcome_counts := Counter(trial["outcome"] for trial in trials))

    assert not worker.returncode, f"seed {first_seed + len(trials)} terminated the worker:\n{worker.stderr[-5000:]}"
    failures = [f"{tmp_path / str(trial['seed'])}\n{trial['traceback']}" for trial in trials if "traceback" in trial]
    assert not failures, "\n".join(failures[:5])
    # Both valid and invalid input must be common, or the trials cover little code.
    assert min(outcome_counts["simulated"] + outcome_counts["solved"], outcome_counts["rejected"]) > len(trials) / 5
