"""An integer program in matrix form: the output of the model builders, and the input of the backends."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from uavsim.problems import Bools, Floats, Ints

from ..common.lagrangian import ANY_UNPLACED_COUNT
from ..common.packed import PackedProblem

MAX_VARIABLE_COUNT = 2_000_000


class ProgramTooLargeError(Exception):
    """The program would have more than MAX_VARIABLE_COUNT variables."""


@dataclass(frozen=True, eq=False)
class IntegerProgram:
    """Minimise `cost` · x over integers 0 ≤ x ≤ `upper_bounds`, subject to `constraint_matrix` · x ≤ `row_limits`."""

    cost: Floats
    upper_bounds: Floats
    constraint_matrix: csr_array  # integer-valued
    row_limits: Floats  # integer-valued
    is_equality: Bools  # by row
    decode_placement: Callable[[Ints], Ints]  # converts x to a placement
    is_integer: Bools | bool = True  # by variable. CP-SAT takes only integers

    def relax_variables(self, variables: Ints, unit: float) -> IntegerProgram:
        """Return a copy in which `variables` are continuous, and count multiples of `unit`."""
        is_integer = np.isin(np.arange(len(self.cost)), variables, invert=True)
        units = np.where(is_integer, 1, unit)
        program = replace(self, cost=self.cost * units, upper_bounds=self.upper_bounds / units, is_integer=is_integer)
        return replace(program, constraint_matrix=csr_array(self.constraint_matrix * units))

    def is_feasible(self, values: Floats) -> bool:
        """Return whether `values` satisfies every row exactly, without a tolerance."""
        slack = self.row_limits - self.constraint_matrix @ values
        return bool((values >= 0).all() and (slack >= 0).all() and not slack[self.is_equality].any())

    def tighten_violated_rows(self, values: Floats) -> IntegerProgram:
        """Return a copy in which each limit that `values` exceeds is lowered by more than any backend's tolerance."""
        is_violated = ~self.is_equality & (self.constraint_matrix @ values > self.row_limits)
        return replace(self, row_limits=np.where(is_violated, np.floor(self.row_limits * (1 - 1e-5)), self.row_limits))

    def scale_rows(self) -> tuple[csr_array, Floats]:
        """Return the matrix and row limits, scaled by powers of two to coefficients of at most 1.

        With larger coefficients, rounding a nearly integral solution can violate a row, and CBC then prunes a branch
        that may contain the optimum. With scaling, CBC's bound stays valid, and `is_feasible` rejects that solution.
        """
        row_factors = 2.0 ** -np.ceil(np.log2(np.maximum(abs(self.constraint_matrix).max(axis=1).toarray().ravel(), 1)))
        return csr_array(self.constraint_matrix * row_factors[:, None]), self.row_limits * row_factors


class ProgramBuilder:
    """Collects the variables, rows and coefficients of a program in blocks."""

    def __init__(self) -> None:
        self._variable_count = self._row_count = 0
        self._variable_blocks: list[tuple[Floats, Floats]] = []
        self._row_blocks: list[tuple[Floats, Bools]] = []
        self._term_blocks: list[list[Floats]] = []

    def add_variables(self, cost: Floats, upper_bounds: Floats | float) -> Ints:
        """Add one variable per element of `cost`, and return their indices in the same shape."""
        first_index, self._variable_count = self._variable_count, self._variable_count + cost.size
        if self._variable_count > MAX_VARIABLE_COUNT:
            raise ProgramTooLargeError
        self._variable_blocks.append((cost.ravel(), np.full(cost.size, upper_bounds)))
        return np.arange(first_index, self._variable_count).reshape(cost.shape)

    def get_upper_bounds(self, variables: Ints) -> Floats:
        return np.take(np.concatenate([upper_bounds for _, upper_bounds in self._variable_blocks]), variables)

    def add_rows(self, limits: Floats, *, is_equality: bool) -> Ints:
        """Add one row per element of `limits`, and return their indices in the same shape."""
        first_index, self._row_count = self._row_count, self._row_count + limits.size
        self._row_blocks.append((np.floor(limits.ravel()), np.full(limits.size, is_equality)))
        return np.arange(first_index, self._row_count).reshape(limits.shape)

    def add_terms(self, rows: Ints, variables: Ints, coefficients: Floats | float) -> None:
        self._term_blocks.append([array.ravel() for array in np.broadcast_arrays(rows, variables, coefficients)])

    def add_unplaced_variables(self, penalty: float, unplaced_count: int, demand_rows: Ints, demands: Floats) -> None:
        """Add slack to `demand_rows` for unplaced requests: exactly `unplaced_count`, or any count at `penalty`."""
        if unplaced_count:
            is_penalised = unplaced_count == ANY_UNPLACED_COUNT
            slack_variables = self.add_variables(np.full(len(demands), penalty if is_penalised else 0.0), demands)
            self.add_terms(demand_rows, slack_variables, 1.0)
            if not is_penalised:
                self.add_terms(self.add_rows(np.array([float(unplaced_count)]), is_equality=True), slack_variables, 1.0)

    def add_residency_variables(self, problem: PackedProblem, memory_rows: Ints, is_used: Bools) -> Ints:
        """Add a binary variable, which occupies the size of the weights, for each resident layer and host in `is_used`.

        `is_used` and the result are indexed like `problem.capacity`. The result is −1 where there is no variable.
        """
        size_bytes, variables = np.zeros(len(is_used)), np.full(is_used.shape, -1)
        for first_row, layer_count, weight_bytes in zip(
            problem.weight_rows, problem.layer_counts, problem.weight_bytes, strict=True
        ):
            size_bytes[first_row : first_row + layer_count] = np.diff(weight_bytes[: layer_count + 1])
        rows, hosts = np.nonzero(is_used & (problem.capacity == 0) & (size_bytes > 0)[:, None])
        variables[rows, hosts] = self.add_variables(np.zeros(len(rows)), 1.0)
        self.add_terms(memory_rows[hosts], variables[rows, hosts], size_bytes[rows])
        return variables

    def add_residency_limits(self, flows: Ints, is_resident: Ints, max_flow: int) -> None:
        """Add `flows` ≤ `max_flow` × `is_resident`, except where there is no residency variable."""
        flows, is_resident = flows[is_resident >= 0], is_resident[is_resident >= 0]
        rows = self.add_rows(np.zeros(len(flows)), is_equality=False)
        self.add_terms(rows, flows, 1.0)
        self.add_terms(rows, is_resident, -max_flow)

    def build_program(self, decode_placement: Callable[[Ints], Ints]) -> IntegerProgram:
        """Return the program, without the rows that can never be binding."""
        cost, upper_bounds = map(np.concatenate, zip(*self._variable_blocks, strict=True))
        limits, is_equality = map(np.concatenate, zip(*self._row_blocks, strict=True))
        rows, columns, coefficients = map(np.concatenate, zip(*self._term_blocks, strict=True))
        matrix = csr_array((coefficients.astype(np.float64), (rows, columns)), shape=(len(limits), len(cost)))
        matrix.eliminate_zeros()
        is_nontrivial = (np.diff(matrix.indptr) > 0) | (limits != 0)
        can_bind = np.where(is_equality, is_nontrivial, matrix.maximum(0) @ upper_bounds > limits)
        matrix, limits, is_equality = csr_array(matrix[can_bind]), limits[can_bind], is_equality[can_bind]
        # After division by the row's GCD, a capacity violation of one byte exceeds a backend's feasibility tolerance.
        term_counts, divisors = np.diff(matrix.indptr), np.ones(len(limits))
        if matrix.nnz:
            row_starts = matrix.indptr[:-1][term_counts > 0]
            divisors[term_counts > 0] = np.abs(np.gcd.reduceat(matrix.data.astype(np.int64), row_starts))
        divisors[is_equality] = 1
        matrix.data /= np.repeat(divisors, term_counts)
        return IntegerProgram(cost, upper_bounds, matrix, limits // divisors, is_equality, decode_placement)
