"""The log of a run's deployment plans, which becomes `deployments.csv`."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from uavsim.missions.deployment.flows import FlowPlan
from uavsim.results import CategoricalColumn, ResultTable


class DeploymentRecord(NamedTuple):
    """One plan. `load_s` is the longest load time of a host, and `solve_s` is 0 if only the flows were planned."""

    time_s: float
    model: str
    cause: str
    ranges: str
    planned_throughput_per_s: float
    planned_latency_s: float
    load_s: float
    solve_s: float

    @classmethod
    def from_plan(cls, plan: FlowPlan, time_s: float, cause: str, load_s: float, solve_s: float) -> Self:
        labels, stages = plan.graph.links.nodes.labels, plan.graph.list_stages()
        ranges = " ".join(f"{labels[host]}:{first}-{first + count - 1}" for host, first, count in stages)
        metrics = plan.throughput_per_s, plan.latency_s, load_s, solve_s
        return cls(time_s, plan.graph.workload.name, cause, ranges, *metrics)


def convert_to_table(records: Iterable[DeploymentRecord]) -> ResultTable:
    """Return `records` as columns, in order of time."""
    rows = sorted(records, key=lambda record: record.time_s)
    return {
        name: (CategoricalColumn.from_values if column_type is str else np.array)([getattr(row, name) for row in rows])
        for name, column_type in DeploymentRecord.__annotations__.items()
    }
