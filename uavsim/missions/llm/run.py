"""One run of the llm mission: its arrivals, its end, and the measurements over time."""

import math
from typing import Any, NamedTuple

import numpy as np
from simpy.events import ProcessGenerator

from uavsim.arrays import Floats
from uavsim.engine.scheduler import EventPriority
from uavsim.engine.simulation import Simulation
from uavsim.missions.llm.config import LlmScenario
from uavsim.missions.llm.hosts import Hosts
from uavsim.missions.llm.memory import HostMemory
from uavsim.missions.llm.records import GenerationRecords
from uavsim.missions.llm.replica_manager import Planner, ReplicaManager
from uavsim.missions.llm.server import Server
from uavsim.missions.llm.workload import Generations
from uavsim.results import ResultTable

_SAMPLE_COUNT = 100  # in `duration`


class _Sample(NamedTuple):
    """A row of `tokens.csv`."""

    time_s: float
    tokens: int  # delivered since the start
    waiting: int
    running: int
    kv_bytes: int


class _Totals(NamedTuple):
    token_count: int
    energy_j: Floats  # for flight, computing and radio


class LlmRun:
    """Create it before the simulation starts, and read its results after the simulation has ended."""

    def __init__(
        self, simulation: Simulation, scenario: LlmScenario, generations: Generations, hosts: Hosts, planner: Planner
    ) -> None:
        self._simulation, self._scenario = simulation, scenario
        self.records, self.memory = GenerationRecords(generations), HostMemory(hosts)
        self.server = Server(simulation, self.records, self.memory, self._count_ended_generation)
        ReplicaManager(simulation, scenario.llm, hosts, planner, self.memory, self.server)
        self._unfinished_count, self._drained_event = len(generations), simulation.env.event()
        self._samples: list[_Sample] = []
        self._totals: dict[str, _Totals] = {}  # at the warm-up's end, at `duration` and at the run's end
        simulation.on_end.append(self._record_end)
        self._schedule_arrival(0)
        simulation.scheduler.schedule(0.0, EventPriority.MOVEMENT, self._record_periodic_sample, 0)
        simulation.scheduler.schedule(scenario.warm_up_s, EventPriority.MOVEMENT, self._record_totals, "warm_up")

    def wait_for_end(self) -> ProcessGenerator:
        """Return when `duration` has passed and every generation has ended."""
        yield self._simulation.wait_until(self._scenario.duration_s)
        self._record_totals("duration")
        if self._unfinished_count:
            yield self._drained_event

    def build_tables(self, tables: dict[str, ResultTable]) -> dict[str, ResultTable]:
        """Return the `tables` of every mission, with the mission's own tables and columns."""
        columns = zip(_Sample._fields, zip(*self._samples, strict=True), strict=True)
        return {
            "generations": self.records.build_table(self._simulation.world.nodes.labels),
            "tokens": {name: np.array(values) for name, values in columns},
            "batches": self.server.batch_log.build_table(),
            **tables,
            "uavs": {**tables["uavs"], "peak_memory_bytes": self.memory.peak_bytes[: self._scenario.num_uavs]},
        }

    def build_summary(self, generation_table: ResultTable) -> dict[str, Any]:
        """Return the mission's entries. Rates cover the warm-up's end to `duration`, and energy also the drain."""
        scenario, end = self._scenario, self._totals["end"]
        start, stop = self._totals.get("warm_up", end), self._totals.get("duration", end)
        energy_j, token_count = end.energy_j - start.energy_j, end.token_count - start.token_count
        return {
            **self.records.build_summary(generation_table, scenario.warm_up_s),
            "tokens_per_s": (stop.token_count - start.token_count) / (scenario.duration_s - scenario.warm_up_s),
            "energy_per_token_j": float(energy_j.sum()) / token_count if token_count else None,
            "serving_energy_per_token_j": float(energy_j[1:].sum()) / token_count if token_count else None,
        }

    def _schedule_arrival(self, generation_id: int) -> None:
        if generation_id < len(times_s := self.records.generations.arrival_s):
            scheduler = self._simulation.scheduler
            scheduler.schedule(times_s.item(generation_id), EventPriority.ARRIVAL, self._handle_arrival, generation_id)

    def _handle_arrival(self, generation_id: int) -> None:
        self.server.enqueue_generation(generation_id)
        self._schedule_arrival(generation_id + 1)

    def _count_ended_generation(self) -> None:
        self._unfinished_count -= 1
        if not self._unfinished_count:
            self._simulation.scheduler.schedule(self._simulation.now_s, EventPriority.DECISION, self._drained_event)

    def _record_totals(self, name: str) -> None:
        self.server.collect_tokens()
        energy_j = self._simulation.recorder.energy_recorder.read_uav_components_j()
        self._totals[name] = _Totals(self.server.token_count, energy_j.sum(axis=1))

    def _record_sample(self) -> None:
        server, now_s = self.server, self._simulation.now_s
        server.collect_tokens()
        if self._samples and math.isclose(self._samples[-1].time_s, now_s):
            self._samples.pop()
        kv_bytes = sum(replica.count_cached_bytes() for replica in server.replicas)
        self._samples.append(_Sample(now_s, server.token_count, server.waiting_count, server.running_count, kv_bytes))

    def _record_periodic_sample(self, index: int) -> None:
        """Record sample `index`. The interval grows geometrically in a long drain."""
        self._record_sample()
        index += max(1, index // _SAMPLE_COUNT)
        time_s = self._scenario.duration_s * index / _SAMPLE_COUNT
        self._simulation.scheduler.schedule(time_s, EventPriority.MOVEMENT, self._record_periodic_sample, index)

    def _record_end(self) -> None:
        self._record_sample()
        self._record_totals("end")
        self.server.log_running_batches()
