"""Deployment in a run, for any mission: layer ranges from the live swarm, paths through them, and redeployment."""

from uavsim.missions.deployment.deployer import Deployer, build_deployment_table
from uavsim.missions.deployment.paths import Path, Stage
from uavsim.missions.deployment.workload import Stream, Workload, check_capacity, max_over_ranges, sum_over_ranges

__all__ = [
    "Deployer",
    "Path",
    "Stage",
    "Stream",
    "Workload",
    "build_deployment_table",
    "check_capacity",
    "max_over_ranges",
    "sum_over_ranges",
]
