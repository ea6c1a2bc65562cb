"""Missions as plug-ins: the `uavsim.missions` entry points, and the scenario class of each."""

from collections.abc import Mapping
from functools import cache
from importlib.metadata import EntryPoint
from typing import Any

from pydantic import create_model

from uavsim.errors import InputError, add_error_context, combine_errors, reject_system_exit
from uavsim.io.plugins import find_entry_points, load_plugin
from uavsim.scenario.config_model import build_unknown_key_error
from uavsim.scenario.partial import run_check
from uavsim.scenario.schema import Scenario

DEFAULT_MISSION = "inference"
"""The mission of a scenario that has no table named after another mission."""

_CLASS_PREFIX = "Scenario_"


def find_missions() -> dict[str, EntryPoint]:
    """Return the installed missions by name, excluding those whose name collides with a shared scenario key."""
    shared_keys = Scenario.get_field_names_by_key()
    return {name: entry for name, entry in find_entry_points("uavsim.missions").items() if name not in shared_keys}


def load_mission_class(name: str) -> Any:
    if name not in find_missions():
        raise InputError(f'the mission "{name}" is not installed. Install the package that provides it.')
    return load_plugin("uavsim.missions", name)


def prepare_mission(scenario: Scenario) -> Any:
    """Create the scenario's mission. This raises every InputError that can be found without simulating."""
    with add_error_context(file=scenario.source_name), reject_system_exit():
        try:
            mission = load_mission_class(scenario.mission)(scenario)
        except InputError as error:
            raise combine_errors([error, *find_shared_mission_errors(scenario)]) from error.__cause__
        _ = mission.world  # reads the flight and link files
    return mission


def find_shared_mission_errors(scenario: Scenario, *, include_world: bool = True) -> list[InputError]:
    """Return the errors of the solver, controller and world, which a failing mission constructor may not reach."""
    mission = object.__new__(load_mission_class(scenario.mission))
    mission.scenario = scenario

    def load_solver() -> None:
        if (reference := mission.config.solver_reference) is not None:
            mission.load_solver(reference, mission.config.solver_options)

    def load_world() -> None:
        if include_world and scenario.mobility.formation != "optimal":  # the mission must solve that formation first
            _ = mission.world

    return run_check(load_solver, scenario.mission_table) + run_check(mission.load_controller) + run_check(load_world)


@cache
def get_scenario_class(mission: str) -> type[Scenario]:
    """Return the mission's own `scenario_class`, or else Scenario with its `config_class` as the table `mission`."""
    mission_class = load_mission_class(mission)
    scenario_class: type[Scenario] | None = mission_class.scenario_class
    if scenario_class is None:
        fields: dict[str, Any] = {mission: (mission_class.config_class, ...)}
        scenario_class = create_model(_CLASS_PREFIX + mission, __base__=Scenario, __module__=__name__, **fields)
        scenario_class.mission = scenario_class.mission_table = mission
    return scenario_class


def __getattr__(name: str) -> type[Scenario]:
    """Resolve the generated classes by name, so that scenarios and results can be passed between processes."""
    if not name.startswith(_CLASS_PREFIX):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return get_scenario_class(name.removeprefix(_CLASS_PREFIX))


def select_scenario_class(document: Mapping[str, Any]) -> type[Scenario]:
    """Return the class for a scenario with these top-level keys."""
    selected_missions = (name for name in _list_table_names() if document.get(name) is not None)
    return get_scenario_class(next(selected_missions, DEFAULT_MISSION))


def _list_table_names() -> list[str]:
    """Return the top-level keys that select a mission. A plug-in cannot take a key of the default mission."""
    reserved_names = {DEFAULT_MISSION, *get_scenario_class(DEFAULT_MISSION).get_field_names_by_key()}
    return [name for name in find_missions() if name not in reserved_names]


def find_top_level_errors(document: Mapping[str, Any], scenario_class: type[Scenario]) -> list[InputError]:
    """Return an error for each top-level key that is unknown, or that another mission owns and is not None."""
    valid_keys, errors = scenario_class.get_field_names_by_key(), []
    for key, value in document.items():
        if key in valid_keys:
            continue
        known_keys = [*get_scenario_class(DEFAULT_MISSION).get_field_names_by_key(), *valid_keys, *_list_table_names()]
        if key not in known_keys:
            errors.append(build_unknown_key_error(str(key), known_keys))
        elif value is not None:
            errors.append(InputError(f"has no effect with a [{scenario_class.mission}] table. Remove it.", key))
    return errors
