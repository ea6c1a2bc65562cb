"""The public API for solvers: problems, solutions, the evaluator, and a contract checker."""

from uavsim.arrays import Bools, Floats, Ints
from uavsim.errors import InputError, SolverError
from uavsim.io.weights import read_weights, write_weights
from uavsim.models import Layer, ModelProfile
from uavsim.problems.contract import check_solver
from uavsim.problems.control.action import ACTION_NAMES, Action, Controller
from uavsim.problems.control.model import ControlModel, Workload
from uavsim.problems.control.observation import ControlLimits, Observation
from uavsim.problems.placement.costs import EnergyCostRates, Hardware, LayerCosts, ResidentWeights, Segment
from uavsim.problems.placement.decision import PlacementDecision, decide_placement
from uavsim.problems.placement.evaluator import PlacementEvaluation, RequestPlan, Room, evaluate, plan
from uavsim.problems.placement.files import read_problem
from uavsim.problems.placement.formation import Formation, FormationProblem
from uavsim.problems.placement.generate import sample_placement_problem
from uavsim.problems.placement.idle_swarm import IdleSwarm
from uavsim.problems.placement.plan_builder import PlanBuilder
from uavsim.problems.placement.plan_compiler import compile_plan
from uavsim.problems.placement.plan_validation import PlanError
from uavsim.problems.placement.plans import Block, Part, Plan
from uavsim.problems.placement.problem import Assignment, MatrixNetwork, Placement, PlacementProblem, Request, Solution
from uavsim.problems.placement.situation import Outcome, Situation, UnderWay
from uavsim.problems.placement.task_graph import Task, TaskGraph
from uavsim.problems.registry import (
    backlog_ends,
    in_order,
    load_installed_solvers,
    load_solver,
    oldest_first,
    prescribed,
    splits_layers,
)
from uavsim.problems.solving import OPTIMALITY_GAP, InfeasibleError

__all__ = [
    "ACTION_NAMES",
    "OPTIMALITY_GAP",
    "Action",
    "Assignment",
    "Block",
    "Bools",
    "ControlLimits",
    "ControlModel",
    "Controller",
    "EnergyCostRates",
    "Floats",
    "Formation",
    "FormationProblem",
    "Hardware",
    "IdleSwarm",
    "InfeasibleError",
    "InputError",
    "Ints",
    "Layer",
    "LayerCosts",
    "MatrixNetwork",
    "ModelProfile",
    "Observation",
    "Outcome",
    "Part",
    "Placement",
    "PlacementDecision",
    "PlacementEvaluation",
    "PlacementProblem",
    "Plan",
    "PlanBuilder",
    "PlanError",
    "Request",
    "RequestPlan",
    "ResidentWeights",
    "Room",
    "Segment",
    "Situation",
    "Solution",
    "SolverError",
    "Task",
    "TaskGraph",
    "UnderWay",
    "Workload",
    "backlog_ends",
    "check_solver",
    "compile_plan",
    "decide_placement",
    "evaluate",
    "in_order",
    "load_installed_solvers",
    "load_solver",
    "oldest_first",
    "plan",
    "prescribed",
    "read_problem",
    "read_weights",
    "sample_placement_problem",
    "splits_layers",
    "write_weights",
]
