"""Isolation of broken plug-ins, and solvers that call sys.exit or have unusual declarations."""

import sys

import pytest
from support import CASES_DIRECTORY, PROBLEMS_DIRECTORY, invoke_cli, make_line_scenario

import uavsim
from uavsim.io import plugins
from uavsim.problems import load_solver

RELAY_PATH = CASES_DIRECTORY / "relay.toml"
BROKEN_SOURCES = {
    "import missing_library": "No module named 'missing_library'",
    "def (": "SyntaxError",
    "import sys; sys.exit(0)": "sys.exit(0)",
    "other = 1": "AttributeError",
    "plugin = 1": "neither a class nor a function",
}


def clear_plugin_caches():
    for function in (plugins._read_entry_points, plugins._group_entries_by_name, plugins.find_entry_points):
        function.cache_clear()


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    def install_package(source, package="zzz", **names_by_group):
        module = f"{package}_{tmp_path.name}"
        (tmp_path / f"{module}.py").write_text(source)
        (directory := tmp_path / f"{package}-1.dist-info").mkdir()
        (directory / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
        sections = (f"[uavsim.{group}]\n{name} = {module}:plugin\n" for group, name in names_by_group.items())
        (directory / "entry_points.txt").write_text("".join(sections))
        monkeypatch.syspath_prepend(tmp_path)
        clear_plugin_caches()

    yield install_package
    clear_plugin_caches()


@pytest.mark.parametrize("package", ["aaa", "zzz"])
def test_plugin_does_not_replace_builtin(install_plugin, package):
    expected = load_solver("greedy").factory
    install_plugin("def plugin(problem): ...", package, solvers="greedy")
    with pytest.warns(UserWarning, match=f"uavsim and {package} each register"):
        assert load_solver("greedy").factory is expected


def test_name_registered_by_two_plugins_is_rejected(install_plugin):
    for package in ("aaa", "zzz"):
        install_plugin("def plugin(problem): ...", package, solvers="custom")
    with pytest.raises(uavsim.InputError, match="aaa and zzz each register"):
        load_solver("custom")


@pytest.mark.parametrize(("source", "cause"), BROKEN_SOURCES.items())
def test_broken_plugin_fails_only_where_it_is_selected(install_plugin, tmp_path, source, cause):
    install_plugin(source, solvers="broken", missions="broken", trainers="broken")
    with pytest.warns(UserWarning, match='"broken" .* cannot be loaded'):
        listing = invoke_cli("solvers")
    assert (listing.exit_code, "greedy" in listing.output) == (0, True)
    assert invoke_cli("check", RELAY_PATH).exit_code == 0
    (tmp_path / "recipe.toml").write_text('kind = "broken"\nsteps = 1')
    for arguments in ([RELAY_PATH, "--solver=broken"], [RELAY_PATH, "--set=broken.key=1"], [tmp_path / "recipe.toml"]):
        result = invoke_cli("check", *arguments)
        assert (result.exit_code, cause in result.output) == (2, True), result.output


def test_mission_named_after_an_inference_table_is_ignored(install_plugin):
    install_plugin("import missing_library", missions="requests")
    assert uavsim.check(make_line_scenario()).mission == "inference"


@pytest.mark.parametrize(
    ("source", "exit_code"),
    [
        ("sys.exit(0)", 2),
        ("def place(problem): sys.exit(0)", 1),
        ("class place:\n def __init__(self): sys.exit(0)\n def __call__(self, problem): ...", 1),
    ],
)
def test_sys_exit_in_solver_fails_the_command(tmp_path, source, exit_code):
    (tmp_path / "custom.py").write_text(f"import sys\n{source}")
    result = invoke_cli("run", RELAY_PATH, "--solver", f"{tmp_path}/custom.py:place", "--out", tmp_path / "out")
    assert result.exit_code == exit_code
    assert "custom.py, line" in result.output
    assert "called sys.exit(0)" in result.output


@pytest.mark.parametrize("attribute", ["places_oldest_first", "takes_in_order"])
@pytest.mark.parametrize("value", [False, True])
def test_solver_declaration_has_its_value(attribute, value):
    def place_nothing(problem): ...

    setattr(place_nothing, attribute, value)
    assert getattr(load_solver(place_nothing), attribute) is value


def test_solver_annotation_may_be_imported_under_type_checking(tmp_path):
    (tmp_path / "typed.py").write_text(
        "from typing import TYPE_CHECKING\n"
        "if TYPE_CHECKING:\n    from uavsim.problems import PlacementProblem\n"
        "def place(problem: PlacementProblem):\n"
        "    return [[request.source] * len(request.model.layers) for request in problem.requests]\n"
    )
    assert uavsim.run(make_line_scenario(), solver=f"{tmp_path}/typed.py:place").summary["delivered_share"] == 1


def test_sys_exit_during_a_python_call_is_a_solver_error():
    def exit_process(problem):
        sys.exit(0)

    def exit_after_delay(simulation):
        yield simulation.env.timeout(0.01)
        sys.exit(0)

    with pytest.raises(uavsim.SolverError, match=r"exit_process .* called sys.exit\(0\)"):
        uavsim.solve(PROBLEMS_DIRECTORY / "cut-off-10uav.json", exit_process)
    simulation = uavsim.Simulation(make_line_scenario())
    simulation.env.process(exit_after_delay(simulation))
    with pytest.raises(uavsim.SolverError, match=r"exit_after_delay .* called sys.exit\(0\)"):
        simulation.finish()
