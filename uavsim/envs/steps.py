"""One control interval of an episode, and the named rewards that are computed from it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from uavsim.arrays import Floats
from uavsim.engine.control.task_port import TaskState
from uavsim.engine.simulation import Simulation
from uavsim.problems import Observation


class Sample(NamedTuple):
    """The state of a run at a control step, or at its end."""

    observation: Observation
    tasks: TaskState
    energy_j: Floats  # by node, since time 0


class Step(NamedTuple):
    """What happened between two control steps. Counts and times are arrays by entry of `Observation.sources`."""

    start: Sample
    end: Sample
    simulation: Simulation  # paused at the end of the step
    expected_count: float  # the mean number of requests that arrive in an interval, or 1 without any

    @property
    def before(self) -> Observation:
        """The global observation at the start of the step."""
        return self.start.observation

    @property
    def after(self) -> Observation:
        """The global observation at the end of the step."""
        return self.end.observation

    @property
    def arrived_count(self) -> Floats:
        """The requests that arrived."""
        return self.end.tasks.arrived_count - self.start.tasks.arrived_count

    @property
    def delivered_count(self) -> Floats:
        """The requests that were delivered, on time or late."""
        return self.end.tasks.delivered_count - self.start.tasks.delivered_count

    @property
    def on_time_count(self) -> Floats:
        """The requests that were delivered within their deadline."""
        return self.end.tasks.on_time_count - self.start.tasks.on_time_count

    @property
    def undelivered_count(self) -> Floats:
        """The requests that ended without a delivery."""
        return self.end.tasks.undelivered_count - self.start.tasks.undelivered_count

    @property
    def latency_sum_s(self) -> Floats:
        """The total latency of the delivered requests."""
        return self.end.tasks.latency_sum_s - self.start.tasks.latency_sum_s

    @property
    def unfinished_s(self) -> Floats:
        """The time that requests spent unfinished in this step, summed over the requests."""
        return self.end.tasks.unfinished_integral_s - self.start.tasks.unfinished_integral_s

    @property
    def energy_j(self) -> Floats:
        """The energy that each node used."""
        return self.end.energy_j - self.start.energy_j


type RewardFunction = Callable[[Step], float | Floats]


def _sum_values(values: Floats) -> float:
    return math.fsum(values.tolist())  # for a few values, several times faster than numpy


def compute_latency_reward(step: Step) -> float:
    """Charge each request until it is delivered. An undelivered one is charged to the horizon, so a drop never pays."""
    start, end, remaining_s = step.start.tasks, step.end.tasks, step.simulation.scenario.horizon_s - step.before.time_s
    unfinished_s = _sum_values(end.unfinished_integral_s) - _sum_values(start.unfinished_integral_s)
    undelivered_count = _sum_values(end.undelivered_count) - _sum_values(start.undelivered_count)
    return -(unfinished_s + remaining_s * undelivered_count) / step.expected_count


def compute_on_time_reward(step: Step) -> float:
    return _sum_values(step.on_time_count) / step.expected_count


def compute_latency_energy_reward(step: Step) -> float:
    """Subtract from the latency reward the energy of all nodes, relative to that of a hovering swarm."""
    hover_j = step.before.model.compute_flight_power_w(0.0).sum() * step.before.interval_s
    return compute_latency_reward(step) - float(step.energy_j.sum() / (hover_j or 1.0))


def compute_rate_reward(step: Step) -> float:
    """Return the mean of log2(1 + rate / Mbit/s) over the routes to the ground from the users, or else the UAVs."""
    observation = step.after
    nodes = observation.user_indices if len(observation.user_indices) else slice(observation.num_uavs)
    s_per_bit = step.simulation.links.get_routing_tree(observation.ground_index).s_per_bit[nodes]
    return float(np.log2(1 + 1e-6 / s_per_bit).mean())


REWARD_FUNCTIONS: dict[str, RewardFunction] = {
    "latency": compute_latency_reward,
    "on_time": compute_on_time_reward,
    "latency_energy": compute_latency_energy_reward,
    "rate": compute_rate_reward,
}
