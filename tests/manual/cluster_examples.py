"""Runs a shell script that starts Dask, with an in-process cluster on loopback in place of the script's machines."""

import os
import shlex
import subprocess
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest
from patches import run_job_without_code_tracking

# Each program only records its expanded arguments. As in Dask, a scheduler creates the file of its last option.
SHELL_STUBS = r"""
set -eu
dask() { printf '%q ' "${@:2}" > "$1.arguments"; [[ $* != scheduler*--scheduler-file* ]] || echo {} > "${!#}"; }
uavsim() { printf '%q ' "$@" > uavsim.arguments; }
srun() { "$@"; }
"""
DEFAULT_SCHEDULER_PORT = 8786


def read_arguments(program):
    return shlex.split(Path(f"{program}.arguments").read_text())


def parse_dask_options(subcommand):
    """Return the recorded options of `dask subcommand`, as Dask's command line parses them."""
    command = pytest.importorskip(f"distributed.cli.dask_{subcommand}").main
    return command.make_context(subcommand, read_arguments(subcommand)).params


@contextmanager
def start_example_cluster(script):
    """Run `script` with the stubs, start a cluster, and yield the script's uavsim arguments for that cluster."""
    environment = os.environ | {"SLURM_JOB_ID": "7"}
    subprocess.run(["bash", "-c", f"{SHELL_STUBS}{script}wait"], env=environment, check=True, timeout=30)
    scheduler, worker = parse_dask_options("scheduler"), parse_dask_options("worker")
    scheduler_file, arguments = scheduler["scheduler_file"], read_arguments("uavsim")
    endpoint = scheduler_file or f"tcp://{scheduler['host']}:{scheduler['port'] or DEFAULT_SCHEDULER_PORT}"
    endpoint_index = arguments.index("--scheduler") + 1
    assert arguments[endpoint_index] == (worker["scheduler_file"] or worker["scheduler"]) == endpoint
    with (
        mock.patch("uavsim.studies.cluster.run_job", side_effect=run_job_without_code_tracking) as run_job,
        pytest.importorskip("distributed").LocalCluster(
            n_workers=1,
            threads_per_worker=worker["nthreads"],
            processes=False,
            protocol="tcp://",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False, "scheduler_file": scheduler_file},
            local_directory="dask",
        ) as cluster,
    ):
        arguments[endpoint_index] = scheduler_file or cluster.scheduler_address
        yield arguments
    assert run_job.called
