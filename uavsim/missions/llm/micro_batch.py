"""A micro-batch: generations that pass through a replica together, one step at a time."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from uavsim.arrays import Floats
from uavsim.engine.engine import Engine
from uavsim.engine.jobs import Job
from uavsim.engine.kernel.lifecycle import drop_job
from uavsim.engine.kernel.state import NONE
from uavsim.missions.llm.step_graph import BatchEntry, StepGraph


@dataclass(slots=True, eq=False)
class Generation:
    """A generation that has been admitted to a replica."""

    id: int
    source: int
    remaining_tokens: int  # of the output
    pending_tokens: int  # of the context, that are not in the KV cache
    reserved_bytes: Floats  # by part of the replica
    max_batch_tokens: int  # of a step that prefills it
    cached_tokens: int = 0
    is_prefill: bool = True


class MicroBatch:
    """Generations join and leave `generations` between steps. `on_end` is called after the submitted steps."""

    def __init__(self, engine: Engine, graph: StepGraph, on_end: Callable[[MicroBatch], None]) -> None:
        self._engine, self._graph, self._on_end = engine, graph, on_end
        self.generations: list[Generation] = []
        self.running: list[Generation] = []  # those in the submitted steps. The id of the first is the jobs' tag
        self.resume_s = 0.0  # no step may start earlier
        self.submitted_s = 0.0  # the start of the submitted steps
        self._entries: list[BatchEntry] = []
        self._step_count = self._counted_step_count = 0
        self._sink_index, self._job_indices = NONE, np.empty(0, np.int64)
        self._watched_jobs: list[Job] = []

    def submit_steps(self, generations: list[Generation]) -> None:
        """Start a step of the decoding `generations`, and of the prompt chunks that fit into their `max_batch_tokens`.

        Equal steps follow, up to the last chunk of a prompt or the last token of an output.
        """
        limits = [generation.max_batch_tokens for generation in generations if generation.is_prefill]
        free_token_count = min(limits, default=0) - (len(generations) - len(limits))
        self._entries, self._step_count, self._counted_step_count = [], self._graph.max_step_count, 0
        for generation in generations:
            new_tokens, max_step_count = 1, generation.remaining_tokens
            if generation.is_prefill:
                if not (new_tokens := min(generation.pending_tokens, free_token_count)):
                    continue
                free_token_count -= new_tokens
                max_step_count = max(1, (generation.pending_tokens - 1) // new_tokens)
            self._step_count = min(self._step_count, max_step_count)
            is_last_chunk = new_tokens == generation.pending_tokens
            entry = generation.source, new_tokens, generation.cached_tokens, generation.is_prefill, is_last_chunk
            self._entries.append(BatchEntry._make(entry))
            self.running.append(generation)
        engine, (graph, job_indices) = self._engine, self._graph.build_graph(self._entries, self._step_count)
        self._job_indices, self.submitted_s = job_indices, engine.now_s
        self._sink_index = engine.adapter.submit_graph_tasks(graph, job_indices, self.running[0].id, engine.now_s)
        self._watch_last_step()
        engine.notify_submission()

    def stop_after_current_step(self) -> None:
        """Withdraw the submitted steps that have not started."""
        if self.running and (step_count := self._count_finished_steps() + 1) < self._step_count:
            self._step_count = step_count
            self._watch_last_step()

    def collect_tokens(self) -> list[tuple[Generation, int]]:
        """Apply the steps that have ended since the last call. Return the generations with their new token counts."""
        if not self.running or not (step_count := self._count_finished_steps() - self._counted_step_count):
            return []
        self._counted_step_count += step_count
        token_counts = []
        for generation, entry in zip(self.running, self._entries, strict=True):
            generation.cached_tokens += entry.new_tokens * step_count
            if entry.samples_token:
                generation.pending_tokens, generation.is_prefill = 1, False
                generation.remaining_tokens -= step_count
                token_counts.append((generation, step_count))
            else:
                generation.pending_tokens -= entry.new_tokens * step_count
        return token_counts

    def cancel_steps(self) -> None:
        """Delete what remains of the submitted steps. Call `collect_tokens` first."""
        if not self.running:
            return
        engine, self.running = self._engine, []
        while self._watched_jobs:
            if (job := self._watched_jobs.pop()).kernel_index != NONE:
                engine.cancel_job(job)
        drop_job(engine.adapter.kernel, self._sink_index, engine.now_s)
        engine.adapter.pop_finished_plan_jobs()
        engine.scheduler.request_instant()

    def _count_finished_steps(self) -> int:
        if self._watched_jobs[-1].outcome:
            return self._step_count
        return self._engine.adapter.get_first_unfinished_task(self._sink_index) // self._graph.job_count

    def _watch_last_step(self) -> None:
        index = self._job_indices.item(self._step_count * self._graph.job_count - 1)
        job = Job(NONE, self.running[0].id, lambda _: self._on_end(self), kernel_index=index)
        self._watched_jobs.append(self._engine.adapter.watch_job(job))
