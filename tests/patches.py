"""Patches that skip slow steps which a test does not check."""

from dataclasses import replace
from unittest import mock

from uavsim.studies.jobs import run_job


def run_job_without_code_tracking(job, seed, directory):
    return run_job(replace(job, source_digests=(), builtin_packages=None), seed, directory)


def run_studies_in_process():
    """Return a patch under which studies start no worker process, and neither check nor track the loaded code."""

    def run_tasks(tasks, on_outcome, directory, worker_count):
        for job, seed in tasks:
            on_outcome((job, seed), run_job_without_code_tracking(job, seed, directory))

    return mock.patch("uavsim.studies.processes.run_locally", run_tasks)


def skip_run_plots():
    """Return a patch under which the report of a run has no plots."""
    return mock.patch("uavsim.reporting.run_report.list_run_plots", return_value=[])
