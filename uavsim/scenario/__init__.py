"""The scenario: its shared tables, their units, and loading."""

from uavsim.scenario.base import TIME_EPSILON_S
from uavsim.scenario.config_model import define_key
from uavsim.scenario.loading import ScenarioSource, build_bundle, list_example_files, load_scenario
from uavsim.scenario.schema import MissionConfig, Scenario
from uavsim.scenario.solver_reference import SolverReference

__all__ = [
    "TIME_EPSILON_S",
    "MissionConfig",
    "Scenario",
    "ScenarioSource",
    "SolverReference",
    "build_bundle",
    "define_key",
    "list_example_files",
    "load_scenario",
]
