"""The custom mission of docs/how-to/mission.md, installed as an entry point and run through the command line."""

import json
import os
import re
import shlex
import subprocess
import sys
import tomllib

import pandas as pd
import pytest
from support import REPOSITORY_ROOT

PAGE_TEXT = (REPOSITORY_ROOT / "docs/how-to/mission.md").read_text(encoding="utf-8")
FILE_CONTENTS = dict(re.findall(r"^```\w+\n# (\S+)\n(.*?)^```", PAGE_TEXT, re.DOTALL | re.MULTILINE))


def run_uavsim(directory, *arguments):
    environment = os.environ | {"PYTHONPATH": str(directory)}
    command = [sys.executable, "-m", "uavsim", *arguments]
    return subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def project_directory(tmp_path_factory):
    """Write the page's files and the metadata that pip would install, and run the page's commands."""
    directory = tmp_path_factory.mktemp("survey")
    for name, content in FILE_CONTENTS.items():
        (directory / name).write_text(content, encoding="utf-8")
    entry_points = tomllib.loads(FILE_CONTENTS["pyproject.toml"])["project"]["entry-points"]["uavsim.missions"]
    (metadata_directory := directory / "survey-1.0.dist-info").mkdir()
    (metadata_directory / "METADATA").write_text("Name: survey\nVersion: 1.0\n")
    entry_lines = [f"{name} = {reference}" for name, reference in entry_points.items()]
    (metadata_directory / "entry_points.txt").write_text("\n".join(["[uavsim.missions]", *entry_lines]))
    for command in re.findall(r"^uavsim (.*)", PAGE_TEXT, re.MULTILINE):
        if command.startswith("report"):  # delete the outputs that this command must regenerate
            (directory / "results/survey/report.html").unlink()
            (directory / "results/survey/figures/latency.pdf").unlink()
        process = run_uavsim(directory, *shlex.split(command))
        assert process.returncode == 0, process.stderr
    return directory


def test_mission_has_fewer_than_60_lines():
    assert len(FILE_CONTENTS["survey.py"].splitlines()) < 60


def test_run_saves_the_mission_table_and_summary(project_directory):
    summary = json.loads((project_directory / "results/survey/summary.json").read_bytes())
    images = pd.read_csv(project_directory / "results/survey/images.csv")
    assert (summary["mission"], summary["solver"], len(images)) == ("survey", "onboard", 4 * 15)
    assert summary["delivered_share"] == pytest.approx(55 / 60)  # UAV 2 fails before its last five images
    assert summary["mean_latency_s"] == pytest.approx(0.4, abs=0.005)
    assert summary["energy_j"] > 0


def test_report_shows_the_mission_plot_and_metrics(project_directory):
    page_html = (project_directory / "results/survey/report.html").read_text(encoding="utf-8")
    assert "The latency of each delivered image." in page_html
    assert "delivered_share" in page_html
    assert (project_directory / "results/survey/figures/latency.pdf").stat().st_size > 1000


def test_compare_runs_each_solver(project_directory):
    latency_s = pd.read_csv(project_directory / "results/hosts/summary.csv").set_index("solver")["mean_latency_s"]
    assert latency_s["onboard"] == pytest.approx(0.4, abs=0.005)
    assert 0.05 < latency_s["ground"] < latency_s["onboard"]


def test_study_reuses_runs_only_while_the_mission_source_is_unchanged(project_directory):
    arguments = ["compare", "survey.toml", "--solvers", "onboard", "--seeds", "2", "--no-plots", "--out", "reuse"]
    assert "2 simulated" in run_uavsim(project_directory, *arguments).stdout
    assert "2 reused" in run_uavsim(project_directory, *arguments).stdout
    (project_directory / "survey.py").write_text(FILE_CONTENTS["survey.py"] + "# edited\n", encoding="utf-8")
    assert "2 simulated" in run_uavsim(project_directory, *arguments).stdout


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("survey.perod=1", 'survey.perod: is not a known key. Did you mean "period"?'),
        ("survey.solver=onbord", 'survey.solver: there is no solver "onbord". Did you mean "onboard"?'),
        ("placement.solver=local", "placement: has no effect with a [survey] table"),
    ],
)
def test_invalid_key_is_rejected(project_directory, override, message):
    process = run_uavsim(project_directory, "check", "survey.toml", "--set", override)
    assert process.returncode == 2
    assert message in process.stderr
