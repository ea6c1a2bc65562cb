"""The manual builds as a site, with every page in its navigation and every public name in its reference."""

import importlib
import inspect
import pkgutil
import re
import shutil
import subprocess
import sys

import pytest
from support import DOCS_DIRECTORY, PAGE_PATHS, REPOSITORY_ROOT

PUBLIC_PACKAGES = (
    "uavsim",
    "uavsim.envs",
    "uavsim.plots",
    "uavsim.problems",
    "uavsim.problems.deployment",
    "uavsim.problems.redistribution",
    "uavsim.training",
)


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("manual")
    shutil.copy(REPOSITORY_ROOT / "mkdocs.yml", directory)
    shutil.copytree(DOCS_DIRECTORY, directory / "docs")
    for package_name in ("uavsim", "solvers"):
        (directory / package_name).symlink_to(REPOSITORY_ROOT / package_name)
    command = [sys.executable, "-m", "zensical", "build", "--strict"]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stdout + process.stderr
    return directory / "site"


def test_navigation_lists_every_page():
    listed_names = re.findall(r"- (\S+)\.md$", (REPOSITORY_ROOT / "mkdocs.yml").read_text(), re.MULTILINE)
    assert sorted(listed_names) == sorted(PAGE_PATHS.keys() - {"README"})


def test_every_public_function_and_class_has_a_reference_entry(site_directory):
    html = "".join(path.read_text(encoding="utf-8") for path in site_directory.glob("reference/python/*.html"))
    paths = re.findall(r'<h2 id="(uavsim[\w.]+)"', html)
    documented = list(map(pkgutil.resolve_name, paths))
    for package in map(importlib.import_module, PUBLIC_PACKAGES):
        for name in package.__all__:
            if inspect.isclass(value := getattr(package, name)) or inspect.isfunction(value):
                assert value in documented, f"{package.__name__}.{name}"
    assert [value for value in documented if not value.__doc__] == []
