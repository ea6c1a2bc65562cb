"""Exact solvers: integer programs with a shared model builder and presolve, and three backends."""

from .solver import CpSatSolver, HighsSolver, IlpSolver

__all__ = ["CpSatSolver", "HighsSolver", "IlpSolver"]
