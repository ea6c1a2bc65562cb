"""CBC, HiGHS and CP-SAT behind one interface. Each runs on one thread, so that its results are reproducible."""

import math
import re
import signal
import subprocess
import time
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
lazy import pulp
lazy from ortools.sat.python import cp_model
lazy from scipy.optimize import Bounds, LinearConstraint, milp

from uavsim.problems import Floats, SolverError

from ..common.external import call_highs, call_interruptibly, create_subprocess_scope
from .program import IntegerProgram

_FLOAT_OBJECTIVE_SCALE = 1e4
_CBC_CLOCK_TOLERANCE_S = 0.05
_HIGHS_SUB_MIP_OPTIONS = ("mip_heuristic_run_rins", "mip_heuristic_run_rens", "mip_heuristic_run_root_reduced_cost")

type BackendResult = tuple[Floats | None, float]  # the best solution, and a lower bound on solutions below the cutoff


class SolveLimits(NamedTuple):
    """Termination criteria: an objective `cutoff`, absolute and relative gaps, a work limit and a deadline."""

    objective_scale: float  # the magnitude of a typical objective value
    absolute_gap: float
    relative_gap: float
    cutoff: float
    max_work: float  # the work limit. One unit takes about a second on a small program
    deadline_s: float  # on the clock of time.perf_counter
    allows_sub_mips: bool = True  # HiGHS's heuristics, whose nodes do not count toward `max_work`

    def get_remaining_time_s(self) -> float:
        return min(max(self.deadline_s - time.perf_counter(), 0.01), 1e9)

    def compute_node_limit(self, program: IntegerProgram) -> int:
        """Convert `max_work` to branch-and-bound nodes. A node of a larger `program` counts as more work."""
        return math.ceil(min(1e6 * self.max_work / np.clip(len(program.cost), 1_000, 10_000), 2e9))


def _run_cbc(command: list[str], process_group: int | None, timeout_s: float) -> str:
    """Return the log of the CBC `command`. Raise SolverError if it cannot start, or if it crashes."""
    try:
        return subprocess.check_output(
            command,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            errors="replace",
            timeout=timeout_s,
            process_group=process_group,
        )
    except OSError as error:
        hint = 'Install it with pip install "pulp[cbc]", or use the solver highs'
        raise SolverError(f"CBC ({command[0]}) cannot be started: {error.strerror}. {hint}") from None
    except subprocess.CalledProcessError as error:
        if error.returncode == -signal.SIGABRT and "-primalPivot" not in command:
            # An assertion in CLP's steepest-edge pricing fails on rare programs. Dantzig's rule avoids that code.
            return _run_cbc([*command[:2], "-primalPivot", "dantzig", *command[2:]], process_group, timeout_s)
        cause = signal.strsignal(-error.returncode) if error.returncode < 0 else f"exit status {error.returncode}"
        raise SolverError(f"CBC ({command[0]}) failed: {cause}. Its output ends with {error.output[-200:]!r}") from None


def solve_with_cbc(program: IntegerProgram, limits: SolveLimits) -> BackendResult:
    cost_factor, (matrix, row_limits) = _FLOAT_OBJECTIVE_SCALE / limits.objective_scale, program.scale_rows()
    model, upper_bounds = pulp.LpProblem("placement"), program.upper_bounds.tolist()
    categories = np.where(np.broadcast_to(program.is_integer, len(upper_bounds)), "Integer", "Continuous").tolist()
    variables = [
        model.add_variable(f"x{index}", 0, bound, categories[index]) for index, bound in enumerate(upper_bounds)
    ]
    model += pulp.LpAffineExpression.from_list(list(zip(variables, (cost_factor * program.cost).tolist(), strict=True)))
    terms = list(zip([variables[index] for index in matrix.indices.tolist()], matrix.data.tolist(), strict=True))
    for row, (start, stop) in enumerate(pairwise(matrix.indptr)):
        expression, limit = pulp.LpAffineExpression.from_list(terms[start:stop]), row_limits.item(row)
        model.addConstraint(expression == limit if program.is_equality[row] else expression <= limit)
    cbc = pulp.COIN_CMD()  # type: ignore[no-untyped-call]
    with create_subprocess_scope() as (directory, process_group):
        model_path, solution_path = f"{directory}/model.mps", f"{directory}/solution.txt"
        mps_names = model.writeMPS(model_path, rename=True)
        time_limit_s = limits.get_remaining_time_s()
        options = f"-sec {time_limit_s} -timeMode elapsed -maxNodes {limits.compute_node_limit(program)}"
        options += f" -ratio {limits.relative_gap} -integerTolerance 1e-9 -allow {cost_factor * limits.absolute_gap}"
        if math.isfinite(limits.cutoff):  # this package's presolve supersedes CBC's preprocessing and heuristics
            options += f" -cutoff {cost_factor * limits.cutoff} -preprocess off -heuristics off"
        command = [str(cbc.path), model_path, *options.split(), "-solve", "-solution", solution_path]
        try:  # PuLP's `solve` cannot kill CBC, which overruns its time limit in a long LP solve
            log = _run_cbc(command, process_group, timeout_s=min(1.05 * time_limit_s + 0.5, 1e6))
        except subprocess.TimeoutExpired:
            return None, -math.inf
        if not Path(solution_path).is_file() or not Path(solution_path).stat().st_size:
            raise SolverError(f"CBC ({cbc.path}) wrote no solution file. Its output ends with {log[-200:]!r}")
        status, nonzero_values, *_, has_solution = cbc.readsol_MPS(solution_path, model, *mps_names)
    values = np.array([nonzero_values.get(variable.name, 0.0) for variable in variables])
    # At its time limit, CBC interrupts the current LP and treats it as solved. Any status or bound that it reports
    # from then on can be wrong, so only bounds logged before the time limit are used.
    if limits.get_remaining_time_s() > _CBC_CLOCK_TOLERANCE_S:
        if status in (pulp.LpSolveStatus.Optimal, pulp.LpSolveStatus.GapLimit):
            return values, float(program.cost @ values) * (1 - limits.relative_gap) - limits.absolute_gap
        if status == pulp.LpSolveStatus.Infeasible:
            return None, math.inf
    lower_bound = -math.inf
    for logged_bound, elapsed_s in re.findall(r"best possible ([-+.\de]+).*\((\S+) seconds\)", log):
        if float(elapsed_s) < time_limit_s - _CBC_CLOCK_TOLERANCE_S:
            lower_bound = float(logged_bound) * (1 - 1e-7) / cost_factor  # the log rounds to 8 digits
    return values if has_solution else None, lower_bound


def solve_with_highs(program: IntegerProgram, limits: SolveLimits) -> BackendResult:
    cost_factor, (matrix, row_limits) = _FLOAT_OBJECTIVE_SCALE / limits.objective_scale, program.scale_rows()
    options: Any = {
        "time_limit": limits.get_remaining_time_s(),
        "node_limit": limits.compute_node_limit(program),
        "mip_rel_gap": limits.relative_gap,
        "mip_abs_gap": cost_factor * limits.absolute_gap,
        "objective_bound": cost_factor * limits.cutoff,
        **dict.fromkeys(_HIGHS_SUB_MIP_OPTIONS, limits.allows_sub_mips),
    }
    cost, bounds = cost_factor * program.cost, Bounds(0, program.upper_bounds)
    constraints = LinearConstraint(matrix, np.where(program.is_equality, row_limits, -np.inf), row_limits)
    result = call_highs(
        milp, cost, integrality=program.is_integer, bounds=bounds, constraints=constraints, options=options
    )
    if result.status == 2:  # infeasible
        return None, math.inf
    return result.x, -math.inf if result.mip_dual_bound is None else result.mip_dual_bound / cost_factor


def solve_with_cp_sat(program: IntegerProgram, limits: SolveLimits) -> BackendResult:
    cost_factor = 1e10 / limits.objective_scale  # CP-SAT requires integer costs. Flooring keeps its bound valid
    model, matrix = cp_model.CpModel(), program.constraint_matrix
    variables = [model.new_int_var(0, int(bound), "") for bound in program.upper_bounds.tolist()]
    terms, coefficients = [variables[index] for index in matrix.indices.tolist()], matrix.data.astype(np.int64).tolist()
    for row, (start, stop) in enumerate(pairwise(matrix.indptr)):
        expression = cp_model.LinearExpr.weighted_sum(terms[start:stop], coefficients[start:stop])
        limit = int(program.row_limits[row])
        model.add_linear_constraint(expression, limit if program.is_equality[row] else cp_model.INT_MIN, limit)
    model.minimize(cp_model.LinearExpr.weighted_sum(variables, (cost_factor * program.cost).astype(np.int64).tolist()))
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    # The LP relaxation of these programs is tight. Solving all of it at the root, after a short presolve, makes the
    # hardest small programs 100 times faster.
    solver.parameters.linearization_level = 2
    solver.parameters.add_lp_constraints_lazily = False
    solver.parameters.root_lp_iterations = 100_000
    solver.parameters.cp_model_probing_level = solver.parameters.symmetry_level = 0
    solver.parameters.max_presolve_iterations = 1
    solver.parameters.absolute_gap_limit = cost_factor * limits.absolute_gap
    solver.parameters.relative_gap_limit = limits.relative_gap
    solver.parameters.max_deterministic_time = limits.max_work
    solver.parameters.max_time_in_seconds = limits.get_remaining_time_s()
    solver.parameters.catch_sigint_signal = False  # otherwise Ctrl-C stops only this search, not the run
    if math.isfinite(limits.cutoff):
        model.proto.objective.domain.extend([0, math.floor(cost_factor * limits.cutoff)])
    status = call_interruptibly(lambda: solver.solve(model), cancel=solver.stop_search)
    if status == cp_model.MODEL_INVALID:
        raise SolverError(f"CP-SAT rejected the model: {solver.solution_info():.200}")
    if status not in (cp_model.OPTIMAL, cp_model.FEASIBLE):
        return None, math.inf if status == cp_model.INFEASIBLE else -math.inf
    return np.array(solver.response_proto.solution, dtype=np.float64), solver.best_objective_bound / cost_factor


BACKENDS = {  # each backend's function, and the module that it imports
    "cbc": (solve_with_cbc, "pulp"),
    "highs": (solve_with_highs, "scipy.optimize"),
    "cp_sat": (solve_with_cp_sat, "ortools.sat.python.cp_model"),
}
