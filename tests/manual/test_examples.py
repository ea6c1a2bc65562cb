"""Runs the code blocks of each manual page in order."""

import re
import runpy
import shlex
import shutil
import subprocess
import tomllib
from importlib import metadata
from pathlib import Path

import pandas as pd
import pytest
from manual.cluster_examples import start_example_cluster
from support import PAGE_PATHS, invoke_cli

import uavsim
from uavsim.learning.sensing.reader import RecordingColumns, read_recordings

SEPARATELY_TESTED_PAGES = ("tutorials/solver", "how-to/figures", "how-to/mission")
INSTALL_COMMAND = re.compile(r"pip install |\. \.venv/bin/activate|make ")
SHELL_LANGUAGES = ("console", "sh", "bash", "shell")


def read_code_blocks(page_name):
    text = PAGE_PATHS[page_name].read_text(encoding="utf-8")
    return re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def run_examples(page_name, capsys):
    """Run the code blocks of the page, and return the output of each shell command."""
    command_outputs = []
    for language, code in read_code_blocks(page_name):
        if file_name_match := re.match(r"# (\S+\.\w+)\n", code):
            Path(file_name_match[1]).write_text(code, encoding="utf-8")
        if language == "python":
            exec(compile(code, str(PAGE_PATHS[page_name]), "exec"), {"__name__": "__main__"})
            output = capsys.readouterr().out
            assert bool(output) == ("print(" in code)
            assert not re.search(r"\bnan\b", output, re.IGNORECASE), output
        elif language in SHELL_LANGUAGES:
            command_outputs += run_shell_block(code)
        elif language == "latex":
            compile_latex(code)
        elif code.startswith("[project.entry-points"):
            check_entry_points(tomllib.loads(code)["project"]["entry-points"])
        elif not file_name_match:
            assert language == "toml", f"no test runs this {language} block:\n{code}"
            run_scenario_fragment(tomllib.loads(code))
    return command_outputs


def run_shell_block(code):
    if "dask scheduler" in code:
        shutil.rmtree("results")  # otherwise the study would reuse its stored runs
        with start_example_cluster(code) as arguments:
            return [run_command(["uavsim", *arguments, "--no-plots"])]
    lines = code.replace("\\\n", "").splitlines()
    commands = (shlex.split(line, comments=True) for line in lines if not INSTALL_COMMAND.match(line))
    return [run_command(command) for command in commands if command]


def compile_latex(document):
    """Check that the inputs of `document` exist, and compile it if pdflatex is installed."""
    for name in re.findall(r"\\input\{(.*)\}", document):
        assert Path(f"{name}.tex").is_file(), name
    if shutil.which("pdflatex"):
        Path("paper.tex").write_text(document, encoding="utf-8")
        command = ["pdflatex", "-halt-on-error", "-draftmode", "paper.tex"]
        subprocess.run(command, check=True, stdin=subprocess.DEVNULL)


def check_entry_points(references_by_group):
    for group, references in references_by_group.items():
        assert metadata.entry_points(group=group), group
        for reference in references.values():
            module_name, member_name = reference.split(":")
            assert callable(runpy.run_path(f"{module_name}.py")[member_name])


def run_scenario_fragment(fragment):
    """Run the tables in `fragment` in a scenario that requests each model that they define."""
    streams = [
        {"model": name, "source": 0, "arrivals": "times", "times": [0]} for name in fragment.get("models", ["resnet50"])
    ]
    uavs = [{"positions": [[20, 20, 30]], "memory": "1 GB", "compute": "10 GMAC/s"}]
    uavsim.run({"duration": 2, "uavs": uavs, "requests": streams} | fragment)


def run_command(command):
    program, *arguments = command
    assert program == "uavsim", f"{program} is not uavsim, and does not match INSTALL_COMMAND"
    result = invoke_cli(*arguments)
    assert (result.exit_code, bool(result.output)) == (0, True), f"{shlex.join(command)}\n{result.output}"
    return result.output


@pytest.mark.parametrize(
    "page_name", [name for name in PAGE_PATHS if read_code_blocks(name) and name not in SEPARATELY_TESTED_PAGES]
)
def test_page_examples_run(page_name, shortened_api, user_files, capsys):
    run_examples(page_name, capsys)


def test_tutorial_produces_plots_with_confidence_intervals(shortened_api, capsys):
    shortened_api.runs_full_studies = True
    command_outputs = run_examples("tutorials/solver", capsys)
    ilp_summary, custom_summary = (result.summary for result in shortened_api.results[:2])
    assert ilp_summary["mean_latency_s"] > 2 * max(ilp_summary["mean_planned_s"], custom_summary["mean_latency_s"])
    assert "12 simulated, 72 reused" in command_outputs[-1]
    for output_path in ("versus/figures/mean_latency_s.pdf", "load/figures/load.png", "load/summary.tex"):
        assert Path(output_path).stat().st_size > 500
    summary = pd.read_csv("load/summary.csv")
    assert (summary.mean_latency_s_low < summary.mean_latency_s_high).all()


def test_figure_examples_run(shortened_api, capsys):
    shortened_api.runs_full_studies = True
    run_examples("how-to/figures", capsys)
    assert Path("both.pdf").stat().st_size > 500


def test_example_recording_is_readable(tmp_path):
    (text,) = [code for language, code in read_code_blocks("how-to/sensing") if language == "csv"]
    (path := tmp_path / "walks.csv").write_text(text, encoding="utf-8")
    dataset = read_recordings(path, RecordingColumns())
    assert (list(dataset.sensors), dataset.classes) == (["acc", "gyro"], ("run", "walk"))


@pytest.mark.parametrize("page_name", PAGE_PATHS)
def test_commands_appear_only_in_shell_blocks(page_name):
    non_shell_blocks = [code for language, code in read_code_blocks(page_name) if language not in SHELL_LANGUAGES]
    assert not [code for code in non_shell_blocks if re.match(r"uavsim \w", code)]
