"""Missions: the workloads that a swarm runs as compute and transfer jobs on the engine."""
