"""The outage schedule of the UAVs: scripted events, random failures and batch failures."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from uavsim.errors import InputError
from uavsim.scenario import TIME_EPSILON_S, Scenario
from uavsim.world.random_streams import RandomStream, create_rng


class Outage(NamedTuple):
    uav: int
    start_s: float
    end_s: float  # infinite if the UAV is never repaired

    def is_active_at(self, time_s: float) -> bool:
        return self.start_s <= time_s + TIME_EPSILON_S < self.end_s


def schedule_outages(scenario: Scenario, find_sources: Callable[[float, frozenset[int]], set[int]]) -> list[Outage]:
    """Return the merged outages by UAV and time. A batch failure excludes `find_sources(time_s, failed_uavs)`."""
    config = scenario.failures
    outages = [Outage(event.uav, event.at_s, event.until_s or math.inf) for event in config.events]
    for uav in range(scenario.num_uavs):
        outages.extend(_sample_random_outages(scenario, uav))
    if config.count and config.at_s <= scenario.horizon_s:
        failed_uavs = frozenset(outage.uav for outage in outages if outage.is_active_at(config.at_s))
        batch = _sample_failure_batch(scenario, config.count, failed_uavs | find_sources(config.at_s, failed_uavs))
        outages.extend(Outage(uav, config.at_s, math.inf) for uav in batch)
    return _merge_overlapping_outages(outages)


def _sample_random_outages(scenario: Scenario, uav: int) -> Iterator[Outage]:
    mean_uptime_s, mean_repair_s = scenario.failures.mean_time_between_s, scenario.failures.mean_repair_s
    if mean_uptime_s is None:
        return
    rng = create_rng(scenario.seed, RandomStream.FAILURES, uav)
    end_s = 0.0
    while (start_s := end_s + rng.exponential(mean_uptime_s)) <= scenario.horizon_s:
        end_s = start_s + rng.exponential(mean_repair_s) if mean_repair_s else math.inf
        yield Outage(uav, start_s, end_s)


def _sample_failure_batch(scenario: Scenario, uav_count: int, excluded_uavs: frozenset[int]) -> list[int]:
    """Return the first `uav_count` UAVs of one seeded permutation, so that a larger batch includes a smaller one."""
    candidates = [uav for uav in range(scenario.num_uavs) if uav not in excluded_uavs]
    if uav_count > len(candidates):
        reason = f"is {uav_count}, but only {len(candidates)} operational UAVs are not request sources. Decrease it."
        raise InputError(reason, "failures.count")
    candidates.sort(key=lambda uav: create_rng(scenario.seed, RandomStream.FAILURE_ORDER, uav).random())
    return candidates[:uav_count]


def _merge_overlapping_outages(outages: list[Outage]) -> list[Outage]:
    merged_outages: list[Outage] = []
    for outage in sorted(outages):
        last_outage = merged_outages[-1] if merged_outages else None
        if last_outage and last_outage.uav == outage.uav and outage.start_s <= last_outage.end_s + 2 * TIME_EPSILON_S:
            merged_outages[-1] = last_outage._replace(end_s=max(last_outage.end_s, outage.end_s))
        else:  # a failure and its repair must not have the same timestamp
            merged_outages.append(outage._replace(end_s=max(outage.end_s, outage.start_s + 2 * TIME_EPSILON_S)))
    return merged_outages
