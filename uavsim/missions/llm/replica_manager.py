"""Keeps a server's replicas up to date with its planner, the links and the failures."""

from collections.abc import Callable
from typing import Any

import numpy as np

from uavsim.engine.engine import Engine
from uavsim.engine.scheduler import EventPriority
from uavsim.missions.llm.config import LlmConfig
from uavsim.missions.llm.hosts import Hosts, Layout
from uavsim.missions.llm.memory import HostMemory
from uavsim.missions.llm.pipelines import PipelinePlanner
from uavsim.missions.llm.replica import Replica
from uavsim.missions.llm.server import Server
from uavsim.missions.llm.tensor_groups import TensorPlanner

type Planner = PipelinePlanner | TensorPlanner


class ReplicaManager:
    """The planner learns of each failure, repair and link change after `failures.detection`."""

    def __init__(
        self, engine: Engine, config: LlmConfig, hosts: Hosts, planner: Planner, memory: HostMemory, server: Server
    ) -> None:
        self._engine, self._config, self._hosts = engine, config, hosts
        self._planner, self._memory, self._server = planner, memory, server
        self._sources = config.list_source_nodes(engine.world.ground_index)
        self._detected_failures: frozenset[int] = frozenset()
        self._has_route = np.isfinite(engine.links.all_s_per_bit)
        self._is_observation_scheduled = False
        engine.on_failure.append(server.handle_failure)
        engine.on_link_change.append(self._request_observation)
        self._schedule(0.0, self._deploy_first_replicas)

    def _schedule(self, delay_s: float, handler: Callable[[Any], None], value: object = None) -> None:
        self._engine.scheduler.schedule(self._engine.now_s + delay_s, EventPriority.DETECTION, handler, value)

    def _deploy_first_replicas(self, _: None) -> None:
        self._detected_failures = self._engine.failed_uavs
        self._update_replicas(is_preloaded=not self._config.cold_start)

    def _request_observation(self) -> None:
        """Observe the links once, after all movement and failures of the instant."""
        if not self._is_observation_scheduled:
            self._is_observation_scheduled = True
            self._schedule(0.0, self._observe_links)

    def _observe_links(self, _: None) -> None:
        self._is_observation_scheduled, engine = False, self._engine
        if not np.array_equal(has_route := np.isfinite(engine.links.all_s_per_bit), self._has_route):
            self._has_route = has_route
            self._server.update_routes(has_route)
        self._schedule(engine.world.scenario.failures.detection_s, self._detect_change, engine.failed_uavs)

    def _detect_change(self, failed_uavs: frozenset[int]) -> None:
        self._detected_failures = failed_uavs
        self._update_replicas()
        # The deployer reads the links at most once per epoch, so it may have ignored this change.
        self._schedule(self._engine.world.scenario.epoch_s, self._update_replicas, False)

    def _update_replicas(self, is_preloaded: bool = False) -> None:
        engine, planner, server = self._engine, self._planner, self._server
        if not planner.update_plans(engine.world, engine.now_s, self._detected_failures):
            return
        for replica in list(server.replicas):
            is_used = replica.layout in planner.plans or replica.generation_count
            if not (is_used and planner.parts.issuperset(replica.layout)):
                server.remove_replica(replica)
        self._memory.load_parts(planner.parts, engine.now_s, is_preloaded=is_preloaded)
        old_layouts = {replica.layout for replica in server.replicas}
        server.replicas += [self._create_replica(layout) for layout in planner.plans if layout not in old_layouts]
        for replica in server.replicas:
            replica.plan = planner.plans.get(replica.layout)
        server.update_routes(self._has_route)

    def _create_replica(self, layout: Layout) -> Replica:
        replica = Replica(self._hosts, layout, self._sources, self._config)
        replica.is_lost = any(part.host in self._engine.failed_uavs for part in layout)
        replica.ready_s = max(self._engine.now_s, self._memory.ready_s[replica.nodes].max().item())
        self._engine.scheduler.schedule(replica.ready_s, EventPriority.DETECTION, self._server.request_dispatch)
        return replica
