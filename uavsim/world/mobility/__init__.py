"""Mobility models. Each yields blocks of positions, which `SwarmTrajectories` caches."""

from uavsim.world.mobility.trajectories import SwarmTrajectories, build_trajectories

__all__ = ["SwarmTrajectories", "build_trajectories"]
