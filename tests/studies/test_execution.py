"""Execution of studies: reproducibility across back ends, resuming, cache keys and crashes."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

import pandas as pd
import psutil
import pytest
from patches import run_studies_in_process
from support import CASES_DIRECTORY, invoke_cli, make_line_scenario

import uavsim
from uavsim.engine.recorder import get_versions
from uavsim.studies.jobs import run_job

# This solver has instance state and module state. If PID_FILE is set, it logs its process ID and blocks in run 5.
SOLVER_SOURCE = """
import os, pathlib, time
from uavsim.problems import Room
CALLS = []

class RotatingSolver:
    def __init__(self, rng, weights: pathlib.Path):
        self.offset = int(rng.integers(5)) + int(weights.read_text())
        if pid_file := os.environ.get("PID_FILE"):
            with open(pid_file, "a") as file:
                file.write(f"{os.getpid()}\\n")
            if pathlib.Path(pid_file).read_text().split()[4:5] == [str(os.getpid())]:
                time.sleep(100)

    def __call__(self, problem):
        CALLS.append(None)
        room, assignments = Room(problem), []
        for request in problem.requests:
            self.offset += len(CALLS)
            hosts = [self.offset % problem.num_uavs] * len(request.model.layers)
            assignments.append(hosts if room.take(request, hosts) else None)
        return assignments
"""
SCENARIO_TOML = """
duration = "5 s"
uavs = [{ count = 2, memory = "1 GB", compute = "10 GMAC/s" }]
mobility = { model = "trace", file = "flight.csv" }
models.net.file = "net.json"
requests = [{ model = "net", source = 0, arrivals = "poisson", rate = "4 /s" }]
"""
STUDY_TOML = """
scenario = "swarm.toml"
seeds = 4
variants = [{ solver = "custom.py:RotatingSolver", options.weights = "weights.txt" }, { solver = "nearest" }]
grid."radio.bandwidth" = ["20 MHz", "40 MHz"]
"""
FILE_CONTENTS = {
    "custom.py": SOLVER_SOURCE,
    "weights.txt": "1",
    "swarm.toml": SCENARIO_TOML,
    "study.toml": STUDY_TOML,
    "flight.csv": "time_s,uav,x_m,y_m,z_m\n0,0,10,0,40\n9,0,90,0,40\n0,1,0,50,40\n",
    "net.json": '{"input_bits": 1e6, "layers": [{"memory_bytes": 1e6, "macs": 1e9, "output_bits": 1e4}]}',
}


def write_input_files(directory=Path()):
    for name, text in FILE_CONTENTS.items():
        (directory / name).write_text(text)


def read_runs_csv(directory):
    """Return runs.csv as text, without the wall time columns."""
    return pd.read_csv(Path(directory, "runs.csv"), dtype=str).drop(columns=["solve_s", "mean_solve_s"]).to_csv()


def run_sweep(**settings):
    return uavsim.sweep("study.toml", **{"out": "out", "plots": False, "jobs": 1} | settings)


def wait_until(condition, timeout_s=90):
    deadline_s = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline_s, f"the condition is still false after {timeout_s} s"
        time.sleep(0.05)
    return value


def wait_for_blocked_pid(pid_file):
    """Return the ID of the process that blocks in the solver's fifth run."""
    return int(wait_until(lambda: pid_file.exists() and pid_file.read_text().split()[4:])[0])


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture(scope="module")
def serial_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("serial")
    write_input_files(directory)
    result = uavsim.sweep(directory / "study.toml", jobs=1, out=directory / "out", plots=False)
    assert result.table("runs").mean_latency_s.nunique() == 16
    return directory / "out"


@pytest.fixture
def start_module():
    """Yield a function that starts `python -m ...`. Its processes are killed after the test."""
    processes = []

    def start_module(*arguments, **environment):
        command = [sys.executable, "-m", *map(str, arguments)]
        processes.append(subprocess.Popen(command, env=os.environ | environment))
        return processes[-1]

    yield start_module
    for process in processes:
        process.kill()
        process.wait()


def test_parallel_study_equals_serial_study_and_standalone_run(serial_directory):
    write_input_files()
    runs = run_sweep(jobs=2).table("runs")
    assert read_runs_csv("out") == read_runs_csv(serial_directory)
    overrides = {"radio.bandwidth": "20 MHz", "placement.options.weights": "weights.txt"}
    standalone_run = uavsim.run("swarm.toml", solver="custom.py:RotatingSolver", seed=3, overrides=overrides)
    assert runs.mean_latency_s[3] == standalone_run.summary["mean_latency_s"]


def test_killed_study_resumes_from_its_stored_runs(serial_directory, start_module, tmp_path):
    pid_file = tmp_path / "pids"
    write_input_files()
    process = start_module("uavsim", "sweep", "study.toml", "--jobs", 1, "--out", "out", PID_FILE=str(pid_file))
    worker_pid = wait_for_blocked_pid(pid_file)
    wait_until(lambda: len(list(Path("out/store/runs").glob("*/*.json"))) == 8)
    process.kill()
    process.wait()
    wait_until(lambda: has_exited(worker_pid))
    assert "has not finished" in invoke_cli("report", "out").output
    with run_studies_in_process():
        result = run_sweep()
    assert (result.reused_run_count, result.simulated_run_count) == (8, 8)
    assert read_runs_csv("out") == read_runs_csv(serial_directory)


def test_dask_study_with_a_killed_worker_equals_serial_study(serial_directory, start_module, tmp_path):
    distributed = pytest.importorskip("distributed")
    (input_directory := tmp_path / "inputs").mkdir()
    write_input_files(input_directory)
    scheduler_file, pid_file = tmp_path / "scheduler.json", tmp_path / "pids"
    loopback_options = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    common_options = (*loopback_options, "--scheduler-file", scheduler_file)
    start_module("distributed.cli.dask_scheduler", *common_options, "--port", 0)
    worker_options = (*common_options, "--nthreads", 1, "--no-nanny", "--local-directory", tmp_path / "dask")
    workers = [start_module("distributed.cli.dask_worker", *worker_options, PID_FILE=str(pid_file)) for _ in range(2)]
    wait_until(scheduler_file.exists)
    with distributed.Client(scheduler_file=str(scheduler_file)) as client:
        client.wait_for_workers(2, timeout=90)
        address = client.scheduler.address

    def delete_inputs(fraction):
        if fraction == 0:  # so that no worker can read the client's input files
            shutil.rmtree(input_directory)
            shutil.rmtree("out/store/scenarios")

    def kill_blocked_worker():
        pid = wait_for_blocked_pid(pid_file)
        next(worker for worker in workers if worker.pid == pid).kill()

    threading.Thread(target=kill_blocked_worker, daemon=True).start()
    uavsim.sweep(input_directory / "study.toml", scheduler=address, out="out", plots=False, progress=delete_inputs)
    assert sorted(worker.poll() or 0 for worker in workers) == [-signal.SIGKILL, 0]
    assert read_runs_csv("out") == read_runs_csv(serial_directory)


def test_dask_run_that_waited_on_a_dead_worker_is_retried_alone(tmp_path):
    distributed = pytest.importorskip("distributed")
    dask = pytest.importorskip("dask")
    Path("faulty.py").write_text(FAULTY_SOLVER_SOURCE)
    Path("mine.py").write_text("def row_count(run): return len(run.table('requests'))")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    options |= {"n_workers": 1, "threads_per_worker": 1, "local_directory": str(tmp_path / "dask")}
    # With one worker and no allowed failure, Dask blames every queued run for the exit.
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        distributed.LocalCluster(**options) as cluster,
        pytest.warns(UserWarning, match="1 of the runs crashed"),
    ):
        solvers = ["faulty.py:exit_process", "local", "nearest"]
        study = {"scenario": make_line_scenario(), "solvers": solvers, "metrics": "mine.py:row_count"}
        result = uavsim.sweep(study, seeds=1, scheduler=cluster.scheduler_address)
    assert result.table("runs").status.tolist() == ["crashed", "finished", "finished"]
    assert result.table("runs").row_count.tolist()[1:] == [1, 1]


def test_empty_scheduler_address_is_rejected(monkeypatch):
    monkeypatch.delattr(pytest.importorskip("distributed"), "Client")  # which would start a cluster
    with pytest.raises(uavsim.InputError, match="scheduler: is empty"):
        uavsim.compare(make_line_scenario(), ["local"], scheduler="")


def test_only_new_or_corrupt_runs_are_simulated(serial_directory, without_workers):
    write_input_files()
    shutil.copytree(serial_directory, "out")
    study_toml = STUDY_TOML.replace('"20 MHz", "40 MHz"', '"80 MHz", "40000 kHz", "20 MHz"  ')
    Path("study.toml").write_text(study_toml + "# more")
    next(Path("out/store/runs").rglob("*.json")).write_text('{"seed": ')
    result = run_sweep(seeds=5)
    assert (result.reused_run_count, result.simulated_run_count, result.crashed_run_count) == (15, 15, 0)


@pytest.mark.parametrize(
    ("file_name", "old_text", "new_text", "expected_changes"),
    [
        ("custom.py", "integers(5)", "integers(6)", [True, False]),
        ("weights.txt", "1", "2", [True, False]),
        ("flight.csv", "90", "91", [True, True]),
        ("net.json", "1e9", "2e9", [True, True]),
        ("swarm.toml", "4 /s", "5 /s", [True, True]),
        ("swarm.toml", '"5 s"', "5  # the same", [False, False]),
        ("direct_import.py", "lazy import", "lazy import os,", [True, False]),
        ("indirect_import.py", "1", "2", [True, False]),
    ],
)
def test_edit_changes_only_the_affected_cache_keys(
    file_name, old_text, new_text, expected_changes, monkeypatch, tmp_path
):
    write_input_files()
    Path("custom.py").write_text(SOLVER_SOURCE + "def load_helper():\n    import direct_import\n")
    Path("direct_import.py").write_text("lazy import indirect_import")
    Path("indirect_import.py").write_text("STEP = 1")
    monkeypatch.syspath_prepend(tmp_path)
    old_jobs = uavsim.check("study.toml").jobs
    Path(file_name).write_text(Path(file_name).read_text().replace(old_text, new_text))
    new_jobs = uavsim.check("study.toml").jobs
    pairs = zip(old_jobs, new_jobs, strict=True)
    assert [old_job.cache_key != new_job.cache_key for old_job, new_job in pairs] == expected_changes * 2


def test_uavsim_version_changes_every_cache_key(monkeypatch):
    write_input_files()
    old_keys = {job.cache_key for job in uavsim.check("study.toml").jobs}
    monkeypatch.setitem(get_versions(), "uavsim", "99")
    assert old_keys.isdisjoint(job.cache_key for job in uavsim.check("study.toml").jobs)


def test_worker_with_different_source_is_rejected():
    write_input_files()
    job = replace(uavsim.check("study.toml").jobs[0], source_digests=(("uavsim", "different"),))
    with pytest.raises(uavsim.InputError, match="Install the same code"):
        run_job(job, 0, Path())


def test_solver_object_is_copied_for_each_run_and_never_cached():
    calls = []

    def place_on_second_call(problem):
        calls.append(None)
        assert os.environ["OMP_NUM_THREADS"] == os.environ["OPENBLAS_NUM_THREADS"] == "1"
        return [[0] if len(calls) > 1 else None]

    for expected_reused_count in (0, 2):
        result = uavsim.compare(
            make_line_scenario(), [place_on_second_call, "local"], seeds=2, jobs=1, out="out", plots=False
        )
        assert result.reused_run_count == expected_reused_count
        assert result.table("runs").mean_latency_s.tolist() == pytest.approx([1.3, 1.3, 0.3, 0.3], abs=1e-5)
    assert {path.suffix for path in Path("out/store").rglob("*") if path.is_file()} == {".json", ".toml"}


FAULTY_SOLVER_SOURCE = """
import os

class FlakySolver:
    def __init__(self, rng):
        self.should_fail = rng.random() < 0.5

    def __call__(self, problem):
        if self.should_fail:
            raise ZeroDivisionError("injected fault")
        return [[0]] * len(problem.requests)

def exit_process(problem):
    os._exit(3)
"""


def test_crashes_are_reported_and_other_runs_continue(without_workers):
    Path("faulty.py").write_text(FAULTY_SOLVER_SOURCE)
    arguments = (CASES_DIRECTORY / "md1_queue.toml", "--set", "duration=3", "--jobs", 1, "--out", "out")
    result = invoke_cli("compare", *arguments, "--solvers", "local,faulty.py:FlakySolver", "--seeds", 8)
    runs, summary = pd.read_csv("out/runs.csv"), pd.read_csv("out/summary.csv")
    crashed_runs = runs[runs.status == "crashed"]
    assert result.exit_code == 1
    assert 0 < len(crashed_runs) < 7
    assert f"{len(crashed_runs)} × ZeroDivisionError: injected fault" in result.stderr
    assert summary.crashed.tolist() == [0, len(crashed_runs)]
    assert summary.mean_latency_s_n.tolist() == [8, 8 - len(crashed_runs)]
    assert pd.read_csv("out/paired.csv").crashed.tolist() == [len(crashed_runs)]
    assert f"†{8 - len(crashed_runs)}" in Path("out/summary.md").read_text(encoding="utf-8")
    assert "injected fault" in Path("out/report.html").read_text(encoding="utf-8")
    with pytest.raises(ZeroDivisionError):
        invoke_cli(*result.stderr.splitlines()[-1].split()[1:])


def test_worker_exit_fails_only_its_own_run():
    Path("faulty.py").write_text(FAULTY_SOLVER_SOURCE)
    with pytest.warns(UserWarning, match="1 of the runs crashed"):
        result = uavsim.compare(make_line_scenario(), ["faulty.py:exit_process", "local"], seeds=1, jobs=1)
    assert result.table("runs").status.tolist() == ["crashed", "finished"]
    assert "process terminated" in result.crashes()[0]["error"]
