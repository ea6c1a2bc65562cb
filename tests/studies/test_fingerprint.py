"""The code fingerprint covers every file and library that can change the result of a run."""

import cProfile
import sys
from importlib import metadata
from pathlib import Path

import pytest
from support import REPOSITORY_ROOT, make_line_scenario

import uavsim
from uavsim.io.plugins import find_entry_points
from uavsim.studies.fingerprint import compute_code_fingerprint, find_imported_packages, list_source_files
from uavsim.studies.jobs import FinishedRun, run_job, write_job_files


@pytest.mark.parametrize("mission", ["inference", "federated", "split", "staged"])
def test_run_executes_only_fingerprinted_files(mission, tmp_path):
    plan = uavsim.check({"scenario": REPOSITORY_ROOT / "tests/stored/version_1/runs" / mission / "scenario.toml"})
    write_job_files(plan.file_contents, tmp_path)
    with cProfile.Profile() as profiler:
        assert isinstance(run_job(plan.jobs[0], 0, tmp_path), FinishedRun)
    code_objects = [entry.code for entry in profiler.getstats() if not isinstance(entry.code, str)]
    package_directory = Path(uavsim.__file__).parent
    executed_paths = {
        Path(code.co_filename) for code in code_objects if code.co_filename.startswith(f"{package_directory}/")
    }
    assert package_directory / "engine/simulation.py" in executed_paths
    assert executed_paths - set(list_source_files("uavsim")) <= {package_directory / "studies/fingerprint.py"}


def test_plots_and_command_line_are_not_fingerprinted():
    package_directory = Path(uavsim.__file__).parent
    excluded_names = ("cli/running.py", "reporting/html/page.py", "missions/inference/plots.py", "studies/tables.py")
    excluded_paths = {package_directory / name for name in excluded_names}
    assert all(path.is_file() for path in excluded_paths)
    assert excluded_paths.isdisjoint(list_source_files("uavsim"))


def test_fingerprint_has_the_versions_of_libraries_that_uavsim_imports():
    versions = compute_code_fingerprint([]).library_versions
    for library in ("networkx", "numba", "ortools", "pandas", "pyproj"):
        assert versions[library] == metadata.version(library)
    assert versions.keys().isdisjoint({"click", "distributed", "matplotlib"})


def test_imports_are_found_in_every_kind_of_block():
    source = b"""
import os, a.submodule
lazy from b import name
from . import relative
class Solver:
    def __call__(self):
        try: import c
        except ImportError: import d
        else: import e
        finally: import f
        match self:
            case _: import g
"""
    assert find_imported_packages(source) == set("abcdefg")


@pytest.mark.parametrize("file_name", ["__init__.py", "data/hosts.json"])
def test_installed_plugin_is_fingerprinted_by_its_files_instead_of_version(file_name, tmp_path, monkeypatch):
    (package_directory := tmp_path / "site-packages" / "plugin").joinpath("data").mkdir(parents=True)
    (metadata_directory := package_directory.with_name("plugin-1.0.dist-info")).mkdir()
    (metadata_directory / "METADATA").write_text("Name: plugin\nVersion: 1.0\n")
    source = "def place_requests(problem):\n    return [[0]]\n"
    (package_directory / "__init__.py").write_text(source)
    monkeypatch.syspath_prepend(package_directory.parent)
    entry_point = metadata.EntryPoint("plugin", "plugin:place_requests", "uavsim.solvers")
    monkeypatch.setitem(find_entry_points("uavsim.solvers"), "plugin", entry_point)
    monkeypatch.setitem(sys.modules, "plugin", None)  # so that the module is removed after the test
    del sys.modules["plugin"]
    study, cache_keys = {"scenario": make_line_scenario(2, placement={"solver": "plugin"})}, []
    for host in "001":
        (package_directory / file_name).write_text(source.replace("0", host))
        cache_keys.append(uavsim.check(study).jobs[0].cache_key)
    assert cache_keys[0] == cache_keys[1] != cache_keys[2]
