"""uavsim: a discrete-event simulator of UAV swarms that run neural networks together."""

# The imports are lazy, so that `uavsim --help` loads no numerical library.
lazy from uavsim.api import (
    calibrate,
    check,
    check_solver,
    compare,
    new,
    profile,
    report,
    run,
    save,
    solve,
    solvers,
    sweep,
    world_of,
)
lazy from uavsim.engine.simulation import Simulation
lazy from uavsim.errors import ControllerError, InputError, SolverError
lazy from uavsim.missions.base import Mission
lazy from uavsim.missions.inference.measurement.accuracy import measure_accuracy
lazy from uavsim.missions.inference.measurement.layers import measure_layers
lazy from uavsim.problems import Plan, PlanBuilder
lazy from uavsim.reporting.mission_report import Plot
lazy from uavsim.scenario import MissionConfig, load_scenario
lazy from uavsim.training import train

__version__ = "0.1.0"
__all__ = [
    "ControllerError",
    "InputError",
    "Mission",
    "MissionConfig",
    "Plan",
    "PlanBuilder",
    "Plot",
    "Simulation",
    "SolverError",
    "calibrate",
    "check",
    "check_solver",
    "compare",
    "load_scenario",
    "measure_accuracy",
    "measure_layers",
    "new",
    "profile",
    "report",
    "run",
    "save",
    "solve",
    "solvers",
    "sweep",
    "train",
    "world_of",
]
