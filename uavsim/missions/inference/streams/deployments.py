"""The deployment of each requested model during a run, and the loading of its weights."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from uavsim.engine.scheduler import EventPriority
from uavsim.missions.deployment import Deployer, Path, Stream, Workload, build_deployment_table
from uavsim.missions.inference.dispatcher import RequestDispatcher
from uavsim.missions.inference.recovery.controller import RecoveryController
from uavsim.missions.inference.streams.workloads import StreamWorkloads
from uavsim.problems.deployment import DeploymentProblem, LayerRange
from uavsim.problems.solving import exclude_from_solve_time
from uavsim.results import ResultTable
from uavsim.scenario import TIME_EPSILON_S
from uavsim.world import LinkState


class StreamKey(NamedTuple):
    """What the requests that can take the same paths have in common."""

    model_name: str
    source: int
    destination: int
    first_layer: int = 0


class StreamDeployments:
    """A `Deployer` for each model. A host loads a new range as soon as its earlier requests leave room for it."""

    def __init__(self, dispatcher: RequestDispatcher, solver: Callable[[DeploymentProblem], Any]) -> None:
        self._dispatcher, self._engine, self._config = dispatcher, dispatcher.engine, dispatcher.scenario.placement
        self._workloads = StreamWorkloads(dispatcher.scenario, dispatcher.hosts)
        self.deployers = {
            name: Deployer(self._engine.world, solver, partial(self._build_workload, name), self._config.look_ahead_s)
            for name in self._workloads.model_names
        }
        self.stream_indices: dict[StreamKey, int] = {}  # into the streams of the key's deployer
        self._recovery: RecoveryController | None = None
        self.find_fastest_path = lru_cache(maxsize=4096)(self._find_fastest_path)
        self._streams: dict[str, tuple[Stream, ...]] = {}
        self._swarm_state: object = None  # what `_streams` depends on
        self._unloaded_ranges: dict[tuple[str, int], LayerRange] = {}  # by model name and host
        self._ready_s: dict[tuple[str, int], float] = {}  # likewise: when the load ends
        for deployer in self.deployers.values():
            self._engine.on_frequency_change.append(partial(deployer.invalidate, "frequency"))

    @property
    def has_pending_loads(self) -> bool:
        """Whether a host waits for the room to load its range."""
        return bool(self._unloaded_ranges)

    def subscribe_to_failures(self, recovery: RecoveryController) -> None:
        """Deploy again after each failure that `recovery` detects and each repair, unless the scenario hides them."""

        def schedule_update(_: object = None) -> None:
            self._engine.scheduler.schedule(self._engine.now_s, EventPriority.DECISION, self.update)

        if self._config.sees_failures:
            self._recovery = recovery
            recovery.on_detection.append(schedule_update)
            self._engine.on_repair.append(schedule_update)

    @exclude_from_solve_time
    def update(self, _: object = None) -> None:
        """Follow the sources, the links and the detected failures, and start the loads that have become possible."""
        world, now_s = self._engine.world, self._engine.now_s
        failed_uavs = self._recovery.detected_failures if self._recovery else frozenset()
        if (swarm_state := (world.get_link_step(now_s), failed_uavs)) != self._swarm_state:
            self._swarm_state, self._streams = swarm_state, self._workloads.list_streams(world, now_s, failed_uavs)
            self.stream_indices = {
                StreamKey(name, stream.source, stream.destination): index
                for name, streams in self._streams.items()
                for index, stream in enumerate(streams)
            }
            self.find_fastest_path.cache_clear()
        for name, deployer in self.deployers.items():
            old_ranges = deployer.ranges
            if deployer.update(now_s, self._streams[name], failed_uavs):
                self.find_fastest_path.cache_clear()
                for host, (old_range, new_range) in enumerate(zip(old_ranges, deployer.ranges, strict=True)):
                    if new_range != old_range:
                        self._unloaded_ranges.pop((name, host), None)
                        if new_range and self._config.weights == "resident":
                            self._unloaded_ranges[name, host], self._ready_s[name, host] = new_range, math.inf
        if self._unloaded_ranges:
            self._start_loads(now_s)

    def is_loaded(self, model_name: str, path: Path) -> bool:
        """Return whether each host of `path` has finished loading its range."""
        now_s = self._engine.now_s + TIME_EPSILON_S
        return all(self._ready_s.get((model_name, stage.host), 0.0) <= now_s for stage in path.stages)

    def build_tables(self) -> dict[str, ResultTable]:
        return {"deployments": build_deployment_table(self.deployers.values())}

    def build_summary(self, start_s: float) -> dict[str, float]:
        """Return the mean planned throughput, and the solver's wall time, from `start_s` on."""
        deployers, end_s = self.deployers.values(), self._dispatcher.scenario.duration_s
        throughput_per_s = sum(deployer.compute_mean_throughput_per_s(max(start_s, 0), end_s) for deployer in deployers)
        solve_s = sum(row.solve_s for deployer in deployers for row in deployer.records if row.time_s >= start_s)
        return {"planned_throughput_per_s": throughput_per_s, "solve_s": solve_s}

    def _build_workload(self, model_name: str) -> Workload:
        host_state, rates_bps = self._dispatcher.host_state, self._engine.links.rate_bps
        s_per_bit = 1 / float(np.median(rates_bps[rates_bps > 0])) if rates_bps.any() else 0.0
        hardware, compute_budget = host_state.get_hardware(), host_state.compute_budget
        return self._workloads.build_workload(model_name, hardware, compute_budget, s_per_bit)

    def _find_fastest_path(self, key: StreamKey, links: LinkState) -> Path | None:
        return self.deployers[key.model_name].find_path(key.source, key.destination, key.first_layer, links)

    def _start_loads(self, now_s: float) -> None:
        dispatcher = self._dispatcher
        for (name, host), (first_layer, layer_count) in list(self._unloaded_ranges.items()):
            start = dispatcher.hosts.weights.offsets[name] + first_layer
            if (ready_s := dispatcher.host_state.preload_layers(host, start, start + layer_count)) is not None:
                self._ready_s[name, host] = ready_s
                del self._unloaded_ranges[name, host]
                if ready_s > now_s:
                    self._engine.scheduler.schedule(ready_s, EventPriority.WORK, lambda _: dispatcher.notify_release())
