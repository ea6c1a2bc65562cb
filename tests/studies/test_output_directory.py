"""An output directory loses only the files that uavsim wrote there, and only to a result of the same kind."""

import errno
import json
import os
import shutil
import tomllib
from pathlib import Path

import pytest
import tomli_w
from support import REPOSITORY_ROOT, make_line_scenario

import uavsim
from uavsim.reporting import style

STORED_DIRECTORY = REPOSITORY_ROOT / "tests/stored/version_1"
STORED_NAMES = {"run": "runs/staged", "study": "study", "training": "trainings/staged"}
KINDS = list(STORED_NAMES)
TABLE_NAMES = {"run": "uavs.csv", "study": "summary.csv", "training": "curve.csv"}
MARKER_NAMES = {"run": "summary.json", "study": "study.json", "training": "training.json"}
pytestmark = pytest.mark.usefixtures("without_workers")


def write_result(kind, recipe="deepsense", **settings):
    settings = {"out": "out", "plots": False} | settings
    if kind == "run":
        return uavsim.run(make_line_scenario(), **settings)
    if kind == "study":
        return uavsim.compare(make_line_scenario(), ["local"], seeds=1, **settings)
    pytest.importorskip("torch")
    return uavsim.train(STORED_DIRECTORY / "trainings" / recipe / "recipe.toml", **settings)


def read_files(directory="out"):
    return {path.as_posix(): path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def write_user_file(name, text="user data"):
    (path := Path("out", name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def fail_on_progress(fraction):
    pytest.fail(f"the work has started: its completed fraction is {fraction}")


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("run", "scenario.toml"),
        ("run", "summary.json"),
        ("run", "positions.csv"),
        ("study", "runs.csv"),
        ("training", "recipe.toml"),
        ("training", "inputs/level.csv"),
    ],
)
def test_conflict_with_user_file_is_reported_before_simulating(kind, name):
    write_user_file(name)
    with pytest.raises(uavsim.InputError, match=f"{name}: would be overwritten"):
        write_result(kind, "comsplit", force=True, progress=fail_on_progress)
    assert read_files() == {f"out/{name}": b"user data"}


def test_force_does_not_replace_user_file_beside_an_earlier_run():
    write_result("run")
    write_user_file("tasks.csv")
    expected = read_files()
    with pytest.raises(uavsim.InputError, match=r"tasks\.csv: would be overwritten"):
        uavsim.run(STORED_DIRECTORY / "runs/staged/scenario.toml", out="out", plots=False, force=True)
    assert read_files() == expected


def test_user_input_equal_to_its_copy_stays_a_user_file():
    shutil.copytree(STORED_DIRECTORY / "runs/staged/inputs", "out/inputs")
    uavsim.run(STORED_DIRECTORY / "runs/staged/scenario.toml", out="out", plots=False, force=True)
    write_user_file("inputs/exits.csv")
    with pytest.raises(uavsim.InputError, match=r"exits\.csv: would be overwritten"):
        uavsim.run(STORED_DIRECTORY / "runs/staged/scenario.toml", out="out", plots=False, force=True)


def test_manifest_of_deleted_result_claims_no_file():
    write_result("run")
    for path in Path("out").glob("[!.]*"):
        path.unlink()
    write_user_file("scenario.toml")
    with pytest.raises(uavsim.InputError, match="would be overwritten"):
        write_result("run", force=True)
    Path("out/scenario.toml").unlink()
    assert write_result("study").simulated_run_count == 1


def test_manifest_entries_outside_the_directory_are_ignored():
    write_result("run")
    Path("thesis.tex").write_text("user data")
    manifest = json.loads(Path("out/.uavsim.json").read_text())
    manifest["files"] += ["../thesis.tex", str(Path("thesis.tex").absolute())]
    Path("out/.uavsim.json").write_text(json.dumps(manifest))
    write_result("run", force=True)
    assert Path("thesis.tex").is_file()


@pytest.mark.parametrize("is_version_1", [False, True])
@pytest.mark.parametrize("old_kind", KINDS)
def test_force_replaces_only_a_result_of_the_same_kind(old_kind, is_version_1):
    if is_version_1:
        shutil.copytree(STORED_DIRECTORY / STORED_NAMES[old_kind], "out")
    else:
        write_result(old_kind)
    write_user_file("notes.csv")
    old_files = read_files()
    for kind in set(KINDS) - {old_kind}:
        with pytest.raises(uavsim.InputError, match=f"contains a {old_kind}, which a {kind} cannot replace"):
            write_result(kind, force=True)
    assert read_files() == old_files
    write_result(old_kind, force=True)
    write_result(old_kind, out="new")
    assert {*os.listdir("out")} - {"inputs"} == {*os.listdir("new"), "notes.csv"} - {"inputs"}  # noqa: PTH208
    assert json.loads(Path("out", MARKER_NAMES[old_kind]).read_text())["format_version"] == 2


@pytest.mark.parametrize("name", ["comsplit", "deepsense", "staged", "ppo", "drl_rld"])
def test_all_files_of_a_version_1_training_are_recognised(name):
    pytest.importorskip("torch")
    shutil.copytree(STORED_DIRECTORY / "trainings" / name, "out")
    write_result("training", force=True)
    expected_names = {path.name for path in (STORED_DIRECTORY / "trainings/deepsense").iterdir()} | {".uavsim.json"}
    assert {path.name for path in Path("out").iterdir()} - {"inputs"} == expected_names


def sweep_files(duration_s=2, name="study", **keys):
    Path("line.toml").write_text(tomli_w.dumps(make_line_scenario(duration=duration_s)))
    study = {"scenario": "line.toml", "seeds": 1, "solvers": ["local"], "grid": {"epoch": [1, 2]}} | keys
    Path(f"{name}.toml").write_text(tomli_w.dumps(study))
    return uavsim.sweep(f"{name}.toml", out="out", plots=False)


@pytest.mark.parametrize(
    "changes",
    [
        {"duration_s": 3},
        {"name": "renamed", "solvers": [], "variants": [{"label": "Relabelled", "solver": "local"}]},
        {"grid": {"epoch": [2, 3]}},
        {"grid": {"epoch": [1, 2], "drain": [5, 6]}},
    ],
)
def test_edited_study_replaces_its_tables_without_force(changes):
    sweep_files()
    old_text = Path("out/runs.csv").read_text()
    sweep_files(**changes)
    assert Path("out/runs.csv").read_text() != old_text


@pytest.mark.parametrize(
    "changes",
    [
        {"name": "other", "duration_s": 3},
        {"grid": {"duration": [2, 3]}},  # one grid point is the same run
        {"solvers": ["nearest"]},
        {"scenario": "fire_15uav"},
    ],
)
def test_different_study_does_not_replace_tables(changes):
    sweep_files()
    expected = read_files()
    with pytest.raises(uavsim.InputError, match=r"contains a different study.*--force"):
        sweep_files(**changes)
    assert read_files() == expected


def test_version_1_study_is_continued_only_by_the_same_study():
    shutil.copytree(STORED_DIRECTORY / "study", "out")
    with pytest.raises(uavsim.InputError, match="contains a different study"):
        sweep_files()
    scenario = tomllib.loads((STORED_DIRECTORY / "runs/inference/scenario.toml").read_text())
    study = {"scenario": scenario, "seeds": 1, "solvers": ["nearest", "local"], "grid": {"requests.0.rate": [1, 3]}}
    assert uavsim.sweep(study, out="out", plots=False).simulated_run_count == 4


@pytest.mark.parametrize("kind", KINDS)
def test_unwritable_directory_is_reported_before_simulating(kind, monkeypatch):
    create_directory = os.mkdir

    def deny_in_read_only_directory(path, *arguments):  # file modes do not restrict the root user
        if "read_only" in Path(path).parent.parts:
            raise PermissionError(errno.EACCES, "Permission denied")
        create_directory(path, *arguments)

    Path("read_only").mkdir()
    monkeypatch.setattr(os, "mkdir", deny_in_read_only_directory)
    for out in ("read_only", "read_only/new/out"):
        with pytest.raises(uavsim.InputError, match="cannot be written: Permission denied"):
            write_result(kind, out=out, progress=fail_on_progress)


@pytest.mark.parametrize("kind", KINDS)
def test_staging_directory_of_killed_process_does_not_block_the_retry(kind):
    write_user_file(".partial-x1y2z3w4/uavs.csv")
    write_result(kind)
    assert not list(Path("out").glob(".partial-*"))


@pytest.mark.parametrize("kind", KINDS)
def test_full_disk_during_plots_keeps_the_tables(kind, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(style, "save_figure", raise_disk_full)
    with pytest.raises(uavsim.InputError, match=r"No space left on device\. The tables are saved"):
        write_result(kind, plots=True)
    assert {f"out/{TABLE_NAMES[kind]}", f"out/{MARKER_NAMES[kind]}"} <= read_files().keys()
