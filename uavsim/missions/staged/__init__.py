"""Staged inference: each UAV's scheduler selects the task whose next stage runs, and predictions have deadlines."""
