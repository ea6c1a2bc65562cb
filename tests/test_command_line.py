"""The commands: their imports, output files and exit behavior."""

import csv
import json
import signal
import subprocess
import sys
import time
from unittest import mock

import pytest
from support import (
    CASES_DIRECTORY,
    PROBLEMS_DIRECTORY,
    REPOSITORY_ROOT,
    invoke_cli,
    make_layer,
    make_line_scenario,
    make_timed_requests,
)

import uavsim
from uavsim.reporting.run_report import list_run_plots
from uavsim.results import run_directory

RELAY_PATH = CASES_DIRECTORY / "relay.toml"


def list_imported_modules(*arguments):
    """Run a command in a new process, and return the names in its `sys.modules`."""
    script = "import sys; from uavsim.cli import main; main(standalone_mode=False); print(*sys.modules)"
    stdout = subprocess.check_output([sys.executable, "-c", script, *arguments], text=True)
    return set(stdout.splitlines()[-1].split())


@pytest.mark.parametrize("arguments", [["--help"], ["sweep", "--help"]])
def test_help_imports_no_library_except_click(arguments):
    packages = {name.partition(".")[0] for name in list_imported_modules(*arguments) if not name.startswith("_")}
    assert packages - sys.stdlib_module_names == {"click", "uavsim"}


@pytest.mark.parametrize(
    ("arguments", "required_module"),
    [
        (["solvers"], "uavsim_solvers.exact"),
        (["profile", "alexnet"], "uavsim.models"),
        (["solve", PROBLEMS_DIRECTORY / "cut-off-10uav.json", "--solver", "nearest"], "uavsim.problems"),
    ],
)
def test_command_without_simulation_imports_no_unused_library(arguments, required_module):
    modules = list_imported_modules(*arguments)
    assert required_module in modules
    assert not modules & {"matplotlib", "numba", "ortools", "pandas", "pulp", "scipy", "simpy", "torch"}


def test_command_that_imports_triton_prints_no_leak_report(tmp_path):
    pytest.importorskip("triton")
    (tmp_path / "custom.py").write_text(
        "import triton\ndef place_nothing(problem):\n    return [None] * len(problem.requests)\n"
    )
    arguments = ["solve", PROBLEMS_DIRECTORY / "cut-off-10uav.json", "--solver", "custom.py:place_nothing"]
    process = subprocess.run(
        [sys.executable, "-m", "uavsim", *arguments], cwd=tmp_path, capture_output=True, check=True
    )
    assert process.stderr == b""


def test_new_then_check_then_run_writes_the_documented_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert invoke_cli("new", "custom.toml").exit_code == 0
    assert invoke_cli("new", "custom.toml").exit_code == 2
    assert "valid" in invoke_cli("check", "custom.toml").output
    assert "Mean latency" in invoke_cli("run", "custom.toml", "--set", "duration=3 s", "--seed", 7).output
    (directory,) = tmp_path.glob("results/*")
    headers = {path.stem: path.read_text().partition("\n")[0] for path in directory.glob("*.csv")}
    assert headers == {
        "requests": "request,model,source,arrival_s,status,latency_s,wait_s,queue_s,compute_s,transfer_s,lost_s,"
        "planned_s,hosts,hops,restarts,load_s,reason,abandoned_s",
        "uavs": "uav,busy_s,peak_memory_bytes,sent_bits,down_s,flight_j,compute_j,radio_j",
        "energy": "time_s,uav,flight_j,compute_j,radio_j",
        "positions": "time_s,uav,x_m,y_m,z_m",
        "activity": "start_s,end_s,kind,node,peer,tag,outcome,ready_s",
        "links": "start_s,end_s,node,peer,rate_bps,to_ground",
        "decisions": "time_s,requests,placed,status,objective_s,lower_bound_s,solve_s",
    }
    summary = json.loads((directory / "summary.json").read_text())
    assert (summary["seed"], summary["requests"], summary["by_model"]["vgg16"]["requests"]) == (7, 42, 6)
    assert len(list(directory.glob("figures/*.pdf"))) == len(list(directory.glob("figures/*.png"))) == 6


def test_results_are_overwritten_only_with_force(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        invoke_cli("run", RELAY_PATH, "--no-plots")
    assert len(list(tmp_path.glob("results/*/summary.json"))) == 2
    with mock.patch("uavsim.reporting.run_report.list_run_plots", return_value=list_run_plots("inference")[:1]):
        invoke_cli("run", RELAY_PATH, "--out", "out")
    assert list(tmp_path.glob("out/figures/*"))
    (tmp_path / "out" / "notes.txt").write_text("user notes")
    result = invoke_cli("run", RELAY_PATH, "--out", "out")
    assert (result.exit_code, "--force" in result.output) == (2, True)
    assert invoke_cli("run", RELAY_PATH, "--out", "out", "--force", "--no-plots").exit_code == 0
    assert (tmp_path / "out" / "notes.txt").read_text() == "user notes"
    assert not list(tmp_path.glob("out/figures/*"))  # the earlier run's plots are removed


def test_force_does_not_overwrite_the_source_scenario(tmp_path):
    original_text = uavsim.new(tmp_path / "scenario.toml").read_text()
    assert invoke_cli("run", tmp_path / "scenario.toml", "--out", tmp_path, "--force").exit_code == 2
    assert (tmp_path / "scenario.toml").read_text() == original_text


def test_crash_while_writing_preserves_the_earlier_results(tmp_path, monkeypatch):
    uavsim.run(RELAY_PATH, out=tmp_path, plots=False)
    original_files = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(run_directory.json, "dumps", lambda *args, **kwargs: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        uavsim.run(CASES_DIRECTORY / "half_duplex.toml", out=tmp_path, plots=False, force=True)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == original_files


def test_sigint_removes_the_empty_output_directory(tmp_path):
    (tmp_path / "slow.py").write_text(
        "import time\ndef block_solver(problem):\n    open('started', 'w')\n    time.sleep(600)\n"
    )
    command = [sys.executable, "-m", "uavsim", "run", RELAY_PATH, "--solver", "slow.py:block_solver"]
    process = subprocess.Popen(
        command,
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not (tmp_path / "started").exists() and process.poll() is None:
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    assert (process.communicate()[1], process.returncode) == ("Interrupted.\n", 130)
    assert not list(tmp_path.glob("results/*"))


@pytest.mark.parametrize(("name", "expected"), [('a,"b"\n[red]', 'a,"b"\n[red]'), ("=1+1", "'=1+1"), ("nan", "nan")])
def test_model_name_is_escaped_in_csv(tmp_path, name, expected):
    scenario = make_line_scenario(
        models={name: {"input": "1 bit", "layers": [make_layer()]}}, requests=[make_timed_requests([0], model=name)]
    )
    uavsim.run(scenario, out=tmp_path, plots=False)
    with (tmp_path / "requests.csv").open(newline="") as file:
        assert [row["model"] for row in csv.DictReader(file)] == [expected]


def test_activity_window_is_bounded_and_complete(tmp_path):
    scenario = make_line_scenario(requests=[{"model": "net", "source": 0}], output={"start": 5, "max_rows": 6})
    result = uavsim.run(scenario | {"failures": {"events": [{"uav": 0, "at": 15}]}})
    assert result.table("activity")["start_s"].round(9).tolist() == [5, 5.1, 6, 6.1, 7, 7.1, 15]
    assert result.summary["activity_window_s"] == pytest.approx([5, 7.3])


def test_overwriting_a_run_removes_the_files_of_its_mission(tmp_path):
    scenario_path = REPOSITORY_ROOT / "tests/stored/version_1/runs/federated/scenario.toml"
    uavsim.run(scenario_path, out=tmp_path / "reused", plots=False)
    assert (tmp_path / "reused" / "model.safetensors").is_file()
    for name in ("reused", "new"):
        uavsim.run(RELAY_PATH, out=tmp_path / name, plots=False, force=True)
    actual_names, expected_names = ({path.name for path in (tmp_path / name).iterdir()} for name in ("reused", "new"))
    assert actual_names == expected_names | {"inputs"}  # other scenarios may reference those copies
