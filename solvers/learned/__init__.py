"""Placement solvers trained by reinforcement learning."""
