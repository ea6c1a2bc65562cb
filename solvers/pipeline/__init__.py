"""Solvers of the deployment problem: `pipeline`, and the published baselines."""
