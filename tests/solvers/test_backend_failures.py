"""Failures and interruption of CBC, HiGHS and CP-SAT."""

import math
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pulp
import pytest
from scipy.optimize import OptimizeResult
from scipy.sparse import csr_array
from support import PROBLEMS_DIRECTORY
from uavsim_solvers.exact import backends
from uavsim_solvers.exact.program import IntegerProgram
from uavsim_solvers.redistribution import program as transport_program

import uavsim
from uavsim.problems.redistribution import random_redistribution

LIMITS = backends.SolveLimits(1.0, 0.0, 0.0, math.inf, 1.0, math.inf)


def make_program(upper_bound=1.0, coefficient=1.0):
    matrix = csr_array([[coefficient, 1.0]])
    return IntegerProgram(np.ones(2), np.full(2, upper_bound), matrix, np.ones(1), np.ones(1, bool), lambda x: x)


def write_script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (None, "cannot be started: No such file"),
        ("kill -s KILL $$", "failed: Killed"),
        ("kill -s ABRT $$", "failed: Abort"),
        ("echo libCbc is missing >&2; exit 127", "exit status 127.*libCbc is missing"),
        ("exit 0", "wrote no solution file"),
    ],
)
def test_cbc_failure_is_an_error(tmp_path, monkeypatch, body, cause):
    if body:
        write_script(tmp_path / "cbc", body)
    monkeypatch.setattr(pulp.COIN_CMD, "defaultPath", lambda self: str(tmp_path / "cbc"))
    with pytest.raises(uavsim.SolverError, match=f"CBC.*{cause}"):
        uavsim.solve(PROBLEMS_DIRECTORY / "cut-off-10uav.json", "ilp", options={"presolve": False})


def test_cbc_is_retried_with_another_pivot_rule_after_a_failed_assertion(tmp_path, monkeypatch):
    write_script(tmp_path / "cbc", f'[ "$2" = -primalPivot ] || kill -s ABRT $$; exec "{pulp.COIN_CMD().path}" "$@"')
    monkeypatch.setattr(pulp.COIN_CMD, "defaultPath", lambda self: str(tmp_path / "cbc"))
    values, _ = backends.solve_with_cbc(make_program(), LIMITS)
    assert values.sum() == 1


def test_highs_model_error_is_not_reported_as_infeasible(monkeypatch):
    monkeypatch.setattr(IntegerProgram, "scale_rows", lambda self: (self.constraint_matrix, self.row_limits))
    with pytest.raises(uavsim.SolverError, match=r"HiGHS failed.*Model error"):
        backends.solve_with_highs(make_program(coefficient=1e18), LIMITS)


def test_highs_failure_in_redistribution_is_an_error(monkeypatch):
    result = OptimizeResult(success=False, message="(HiGHS Status 4: Solve error)")
    monkeypatch.setattr(transport_program, "linprog", lambda *arguments, **keywords: result)
    with pytest.raises(uavsim.SolverError, match="Solve error"):
        uavsim.solve(random_redistribution(np.random.default_rng(0), 4, 100, alpha=0.5), "joint")


def test_invalid_cp_sat_model_is_an_error():
    with pytest.raises(uavsim.SolverError, match=r"CP-SAT rejected the model: .*overflow"):
        backends.solve_with_cp_sat(make_program(upper_bound=1e15), LIMITS)


@pytest.mark.parametrize("backend", ["cp_sat", "highs"])
def test_sigint_interrupts_a_backend_that_has_not_returned(monkeypatch, backend):
    release = threading.Event()

    def interrupt_and_block(*arguments, **keywords):
        assert threading.current_thread() is not threading.main_thread()
        os.kill(os.getpid(), signal.SIGINT)
        release.wait()

    monkeypatch.setattr(backends, "milp", interrupt_and_block)
    monkeypatch.setattr(backends.cp_model.CpSolver, "solve", interrupt_and_block)
    monkeypatch.setattr(backends.cp_model.CpSolver, "stop_search", lambda self: release.set())
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            backends.BACKENDS[backend][0](make_program(), LIMITS)
        assert release.is_set() == (backend == "cp_sat")
    finally:
        signal.signal(signal.SIGINT, previous_handler)
        release.set()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_cbc_and_its_files_do_not_outlive_the_process(tmp_path, signal_number):
    os.mkfifo(fifo_path := tmp_path / "fifo")
    write_script(tmp_path / "cbc", f'exec 3> "{fifo_path}"; echo "$1" >&3; sleep 60; echo survived >&3')
    script = (
        "import math, numpy, pulp, signal, sys\n"
        "from uavsim_solvers.exact import backends, program\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "pulp.COIN_CMD.defaultPath = lambda self: sys.argv[1]\n"
        "builder, ones = program.ProgramBuilder(), numpy.ones(1)\n"
        "builder.add_terms(builder.add_rows(ones, is_equality=True), builder.add_variables(ones, 1), 1)\n"
        "backends.solve_with_cbc(builder.build_program(None), backends.SolveLimits(1, 0, 0, math.inf, 1, math.inf))"
    )
    command = [sys.executable, "-c", script, tmp_path / "cbc"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process, fifo_path.open() as fifo:
        model_path = Path(fifo.readline().strip())
        assert model_path.is_file()
        process.send_signal(signal_number)
        assert fifo.read() == ""  # the end of the file shows that every writer has exited
    assert not model_path.parent.exists()
