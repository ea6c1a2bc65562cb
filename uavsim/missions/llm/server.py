"""The scheduler of generations: admission, continuous batching, and recovery from failures."""

from collections.abc import Callable, Iterator
from functools import partial
from heapq import heappop, heappush

from uavsim.arrays import Bools
from uavsim.engine.engine import Engine
from uavsim.engine.jobs import Job
from uavsim.engine.scheduler import EventPriority
from uavsim.missions.llm.batch_log import BatchLog
from uavsim.missions.llm.memory import HostMemory
from uavsim.missions.llm.micro_batch import Generation, MicroBatch
from uavsim.missions.llm.records import GenerationRecords, Outcome
from uavsim.missions.llm.replica import Replica
from uavsim.scenario import TIME_EPSILON_S


class Server:
    """Admits generations to `replicas` in order of arrival, each with a reservation for its final KV cache.

    Work starts in `_dispatch`, which runs after the other events of an instant. `on_end` is called for each generation
    that ends.
    """

    def __init__(
        self, engine: Engine, records: GenerationRecords, memory: HostMemory, on_end: Callable[[], None]
    ) -> None:
        self._engine, self._records, self._memory, self._on_end = engine, records, memory, on_end
        self.replicas: list[Replica] = []
        self.batch_log = BatchLog(engine)
        self.token_count = 0  # delivered so far
        self._queues: dict[int, list[int]] = {}  # by source, a heap of the waiting generations' ids
        self._idle_batches: dict[MicroBatch, Replica] = {}  # those that may have to start a step
        self._is_dispatch_scheduled = False
        engine.on_plan_lost.append(self._handle_lost_job)

    @property
    def waiting_count(self) -> int:
        """The number of generations that wait for admission."""
        return sum(map(len, self._queues.values()))

    @property
    def running_count(self) -> int:
        """The number of admitted generations that have not ended."""
        return sum(replica.generation_count for replica in self.replicas)

    def enqueue_generation(self, generation_id: int) -> None:
        """Let a generation wait for admission, unless it is rejected or its source has failed."""
        generations = self._records.generations
        if not generations.is_accepted[generation_id]:
            self._end_generation(generation_id, Outcome.CONTEXT_TOO_LONG)
        elif (source := generations.sources.item(generation_id)) in self._engine.failed_uavs:
            self._end_generation(generation_id, Outcome.SOURCE_FAILED)
        else:
            heappush(self._queues.setdefault(source, []), generation_id)
            self.request_dispatch()

    def request_dispatch(self, _: None = None) -> None:
        """Admit generations and start steps at the end of this instant."""
        if not self._is_dispatch_scheduled:
            self._is_dispatch_scheduled = True
            self._engine.scheduler.schedule(self._engine.now_s, EventPriority.DECISION, self._dispatch)

    def collect_tokens(self) -> None:
        """Bring `token_count` and the records up to the current time."""
        for batch, _ in self._list_batches():
            self._collect_tokens(batch)

    def log_running_batches(self) -> None:
        """Add the steps that the end of the run interrupts to `batch_log`."""
        for batch, _ in self._list_batches():
            self.batch_log.record_steps(batch)

    def update_routes(self, has_route: Bools) -> None:
        """Leave the generations whose source is cut off out of the steps of the others, and resume the reconnected."""
        for replica in self.replicas:
            old_sources = replica.served_sources
            replica.update_served_sources(has_route)
            for batch in replica.batches if replica.served_sources != old_sources else ():
                is_served = [generation.source in replica.served_sources for generation in batch.generations]
                is_blocked = any(generation.source not in replica.served_sources for generation in batch.running)
                if any(is_served) and is_blocked:
                    self._stop_batch(replica, batch)
                batch.stop_after_current_step()
                self._idle_batches[batch] = replica
        self.request_dispatch()

    def handle_failure(self, uav: int) -> None:
        """Stop the replicas that `uav` hosts, and fail the generations of which it is the source."""
        for replica in self.replicas:
            if uav in replica.nodes:
                replica.is_lost, replica.served_sources = True, frozenset()
            for batch in replica.batches:
                if replica.is_lost or any(generation.source == uav for generation in batch.running):
                    self._stop_batch(replica, batch)
                for generation in [generation for generation in batch.generations if generation.source == uav]:
                    self._remove_generation(replica, batch, generation, Outcome.SOURCE_FAILED)
        for generation_id in self._queues.pop(uav, ()):
            self._end_generation(generation_id, Outcome.SOURCE_FAILED)

    def remove_replica(self, replica: Replica) -> None:
        """Delete `replica` with its KV caches. Its generations wait again, or fail with it without recovery."""
        has_failed = replica.is_lost and self._engine.world.scenario.failures.recovery == "none"
        for batch in replica.batches:
            self._stop_batch(replica, batch)
            for generation in list(batch.generations):
                self._remove_generation(replica, batch, generation, Outcome.UAV_FAILED if has_failed else None)
        self.replicas.remove(replica)

    def _list_batches(self) -> Iterator[tuple[MicroBatch, Replica]]:
        return ((batch, replica) for replica in self.replicas for batch in replica.batches)

    def _dispatch(self, _: None) -> None:
        while self._admit_generation():
            pass
        self._is_dispatch_scheduled = False
        now_s, batches, self._idle_batches = self._engine.now_s + TIME_EPSILON_S, self._idle_batches, {}
        for batch, replica in batches.items():
            if batch.resume_s > now_s:
                self._idle_batches[batch] = replica
            elif not batch.running:
                served = [generation for generation in batch.generations if generation.source in replica.served_sources]
                if served:
                    batch.submit_steps(served)

    def _admit_generation(self) -> bool:
        """Admit the oldest generation that a replica serves. Return False if there is none, or it has to wait."""
        now_s = self._engine.now_s + TIME_EPSILON_S
        replicas = [replica for replica in self.replicas if replica.plan and replica.ready_s <= now_s]
        replicas.sort(key=Replica.estimate_token_interval_s)
        for generation_id, source in sorted((queue[0], source) for source, queue in self._queues.items() if queue):
            candidates = [replica for replica in replicas if source in replica.served_sources]
            if any(self._try_admission(replica, generation_id, source) for replica in candidates):
                heappop(self._queues[source])
                return True
            if any(map(self._evict_paused_generation, candidates)):
                return True
            replicas = [replica for replica in replicas if replica not in candidates]  # no younger one may overtake
        return False

    def _try_admission(self, replica: Replica, generation_id: int, source: int) -> bool:
        if (batch := replica.select_batch(self._create_batch)) is None:
            return False
        records, memory = self._records, self._memory
        prompt_tokens = records.generations.prompt_tokens.item(generation_id)
        output_tokens = records.generations.output_tokens.item(generation_id)
        kv_bytes = replica.compute_kv_bytes(prompt_tokens + output_tokens)
        if (free_bytes := memory.free_bytes[replica.nodes] - kv_bytes).min() < 0:
            return False
        memory.free_bytes[replica.nodes] = free_bytes
        memory.record_peak()
        max_batch_tokens = replica.get_max_batch_tokens(is_busy=self.running_count > 0)
        delivered_tokens = records.tokens.item(generation_id)
        token_counts = output_tokens - delivered_tokens, prompt_tokens + delivered_tokens
        batch.generations.append(Generation(generation_id, source, *token_counts, kv_bytes, max_batch_tokens))
        batch.stop_after_current_step()
        self._idle_batches[batch] = replica
        replica.generation_count += 1
        if not records.prefill_counts[generation_id]:
            records.admitted_s[generation_id] = self._engine.now_s
        records.prefill_counts[generation_id] += 1
        return True

    def _evict_paused_generation(self, replica: Replica) -> bool:
        """Free the resources of a generation whose source `replica` does not serve. Return whether there was one."""
        for batch in replica.batches if replica.has_unserved_source else ():
            for generation in batch.generations:
                if generation.source not in replica.served_sources:
                    if generation in batch.running:
                        self._stop_batch(replica, batch)
                    self._remove_generation(replica, batch, generation, None)
                    return True
        return False

    def _create_batch(self, replica: Replica) -> MicroBatch:
        return MicroBatch(self._engine, replica.graph, partial(self._handle_step_end, replica))

    def _handle_step_end(self, replica: Replica, batch: MicroBatch) -> None:
        self._stop_batch(replica, batch)
        for generation in [generation for generation in batch.generations if not generation.remaining_tokens]:
            self._remove_generation(replica, batch, generation, Outcome.COMPLETED)

    def _handle_lost_job(self, job: Job) -> None:
        """Repeat a step whose transfer a failed relay has lost, once that is detected. The KV caches are intact."""
        failures = self._engine.world.scenario.failures
        for batch, replica in self._list_batches():
            if batch.running and (generations := batch.running)[0].id == job.tag:
                self._stop_batch(replica, batch)
                batch.resume_s = self._engine.now_s + failures.detection_s
                self._engine.scheduler.schedule(batch.resume_s, EventPriority.DETECTION, self.request_dispatch)
                for generation in generations if failures.recovery == "none" else ():
                    self._remove_generation(replica, batch, generation, Outcome.UAV_FAILED)

    def _stop_batch(self, replica: Replica, batch: MicroBatch) -> None:
        self._collect_tokens(batch)
        self.batch_log.record_steps(batch)
        batch.cancel_steps()
        self._idle_batches[batch] = replica
        self.request_dispatch()

    def _collect_tokens(self, batch: MicroBatch) -> None:
        tokens = self._records.tokens.data  # a memoryview is much faster than numpy for single values
        for generation, token_count in batch.collect_tokens():
            if not tokens[generation.id]:
                self._records.first_token_s[generation.id] = self._engine.now_s
            tokens[generation.id] += token_count
            self.token_count += token_count

    def _remove_generation(
        self, replica: Replica, batch: MicroBatch, generation: Generation, outcome: Outcome | None
    ) -> None:
        """Free the KV cache of `generation`, and end it with `outcome` or, without one, let it wait again."""
        batch.generations.remove(generation)
        replica.generation_count -= 1
        self._memory.free_bytes[replica.nodes] += generation.reserved_bytes
        if outcome is None:
            self.enqueue_generation(generation.id)
        else:
            self._end_generation(generation.id, outcome)
            self.request_dispatch()

    def _end_generation(self, generation_id: int, outcome: Outcome) -> None:
        self._records.outcomes[generation_id], self._records.end_s[generation_id] = outcome, self._engine.now_s
        self._on_end()
