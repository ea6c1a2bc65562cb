"""The forward steps of a micro-batch, as one graph of the kernel.

In a step, the sources send their prompt tokens to the first host, and the hosts compute. The last host then sends the
sampled tokens to their sources, and to the first host. A job without work joins these transfers, and precedes the next
step. Consecutive steps of an unchanged batch form one graph, so that they run without Python.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from uavsim.arrays import Ints
from uavsim.engine.job_graph import JobGraph
from uavsim.engine.kernel.graph_submission import MEMBER, SKIPPED, GraphArrays
from uavsim.engine.kernel.state import COMPUTE, DELAY, NONE, SEND, STEP
from uavsim.missions.llm.hosts import Hosts, Layout, Part
from uavsim.models.transformers import TOKEN_BITS, StepLoad

MAX_STEP_COUNT = 64  # in one graph
_MAX_JOB_COUNT = 4096  # in a graph of several steps
# A step's variables: 1, its tokens and sequences, the tokens from and to each source, and the time of each computation.
_ONE, _TOKEN_COUNT, _SEQUENCE_COUNT, _FIRST_SOURCE_VARIABLE = range(4)


class BatchEntry(NamedTuple):
    """The work of one generation in a step."""

    source: int
    new_tokens: int
    cached_tokens: int
    is_prefill: bool
    samples_token: bool  # false for a chunk of a prompt, other than the last


class _Operation(NamedTuple):
    """A kernel step whose amount is `scale` times a variable."""

    kind: int
    target: int
    variable: int
    scale: float


class _Job(NamedTuple):
    node: int
    operations: list[_Operation]
    predecessors: Sequence[int]  # −1 is the last job of the previous step


class StepGraph:
    """The graph of up to `max_step_count` steps on `layout`. Each step has `job_count` jobs."""

    def __init__(self, hosts: Hosts, layout: Layout, sources: Sequence[int]) -> None:
        self._hosts, self._source_indices = hosts, {source: index for index, source in enumerate(sources)}
        self._first_time_variable = _FIRST_SOURCE_VARIABLE + 2 * len(sources)
        self._computed_parts: dict[Part, int] = {}  # with their variables
        jobs = self._list_jobs(layout, sources)
        self._costs = hosts.stack_costs(list(self._computed_parts))
        self._speeds = hosts.stack_speeds([part.host for part in self._computed_parts])
        operations = [operation for job in jobs for operation in job.operations]
        _, _, self._variables, self._scales = map(np.array, zip(*operations, strict=True))
        self._targets = frozenset(operation.target for operation in operations if operation.kind == SEND)
        self.job_count, self.max_step_count = len(jobs), max(1, min(MAX_STEP_COUNT, _MAX_JOB_COUNT // len(jobs)))
        self._arrays = _repeat_jobs(jobs, self.max_step_count)
        self._amounts = self._arrays.steps["amount"].reshape(self.max_step_count, -1)
        self._edge_count = sum(len(job.predecessors) for job in jobs)

    def build_graph(self, entries: Sequence[BatchEntry], step_count: int) -> tuple[JobGraph, Ints]:
        """Return the graph of `step_count` steps, which the next call overwrites, and its `job_indices` to submit."""
        source_count = len(self._source_indices)
        source_tokens = [0] * (2 * source_count)  # from each source, then to each
        for entry in entries:
            source_tokens[index := self._source_indices[entry.source]] += entry.new_tokens * entry.is_prefill
            source_tokens[source_count + index] += entry.samples_token
        _, new_tokens, cached_tokens, _, _ = zip(*entries, strict=True)
        variables = np.empty((step_count, self._first_time_variable + len(self._computed_parts)))
        variables[:, : self._first_time_variable] = 1, sum(new_tokens), len(entries), *source_tokens
        load = self._build_loads(new_tokens, cached_tokens, step_count)
        variables[:, self._first_time_variable :] = self._speeds.compute_step_time_s(self._costs, load)
        self._amounts[:step_count] = variables.take(self._variables, axis=1) * self._scales
        states = [NONE if token_count else SKIPPED for token_count in source_tokens]
        job_indices = np.full((step_count, self.job_count), NONE)
        job_indices[:, :source_count] = states[:source_count]  # the prompts
        job_indices[:, -1 - source_count : -1] = states[source_count:]  # the sampled tokens
        members, steps, predecessors, destination = self._arrays
        arrays = GraphArrays(
            members[: job_indices.size],
            steps[: step_count * len(self._scales)],
            predecessors[: step_count * self._edge_count],
            destination,
        )
        return JobGraph(arrays, self._targets), job_indices.ravel()

    def _build_loads(self, new_tokens: Sequence[int], cached_tokens: Sequence[int], step_count: int) -> StepLoad:
        """Return the load of each step, with a column in each field that differs between steps."""
        tokens: Any = np.array(new_tokens)
        load: Any = self._hosts.model.build_step_load(tokens, np.arange(step_count)[:, None] * tokens + cached_tokens)
        counts = (load.key_count, load.pair_count, load.window_key_count, load.window_pair_count)
        return StepLoad(len(new_tokens), sum(new_tokens), *np.add.reduce(counts, 2, np.float64, keepdims=True))

    def _list_jobs(self, layout: Layout, sources: Sequence[int]) -> list[_Job]:
        first_host, is_sharded = layout[0].host, layout[0].shard_count > 1
        last_host = first_host if is_sharded else layout[-1].host
        jobs = [
            _Job(source, _send(source, first_host, _FIRST_SOURCE_VARIABLE + index, TOKEN_BITS), [-1])
            for index, source in enumerate(sources)
        ]
        (self._add_shard_jobs if is_sharded else self._add_pipeline_job)(jobs, layout, range(-1, len(jobs)))
        sampler = len(jobs) - 1
        jobs.append(_Job(last_host, _send(last_host, first_host, _SEQUENCE_COUNT, TOKEN_BITS), [sampler]))
        for variable, source in enumerate(sources, _FIRST_SOURCE_VARIABLE + len(sources)):
            jobs.append(_Job(last_host, _send(last_host, source, variable, TOKEN_BITS), [sampler]))
        return [*jobs, _Job(first_host, [], range(sampler + 1, len(jobs)))]

    def _add_pipeline_job(self, jobs: list[_Job], layout: Layout, predecessors: Sequence[int]) -> None:
        operations, node = [], layout[0].host
        for part in layout:
            operations += self._send_activations(node, part.host) + self._compute(part)
            node = part.host
        jobs.append(_Job(layout[0].host, operations, predecessors))

    def _add_shard_jobs(self, jobs: list[_Job], layout: Layout, predecessors: Sequence[int]) -> None:
        """Add the embedding, a fork and a join at the root for each all-reduce, and the head."""
        model, root = self._hosts.model, layout[0].host
        reduction_count, head_unit = model.block_count * model.all_reduces_per_block, model.unit_count - 1
        branches = [
            self._send_activations(root, part.host)
            + self._compute(part._replace(start=1, stop=head_unit), 1 / reduction_count)
            + self._send_activations(part.host, root)
            for part in layout
        ]
        jobs.append(_Job(root, self._compute(Part(root, 0, 1)), predecessors))
        for _ in range(reduction_count):
            fork = len(jobs) - 1
            jobs += [_Job(root, operations, [fork]) for operations in branches]
            jobs.append(_Job(root, [], range(fork + 1, len(jobs))))
        jobs[-1].operations.extend(self._compute(Part(root, head_unit, model.unit_count)))

    def _send_activations(self, sender: int, receiver: int) -> list[_Operation]:
        return _send(sender, receiver, _TOKEN_COUNT, self._hosts.model.activation_bits_per_token)

    def _compute(self, part: Part, share: float = 1) -> list[_Operation]:
        variable = self._computed_parts.setdefault(part, self._first_time_variable + len(self._computed_parts))
        delay = _Operation(DELAY, part.host, _ONE, self._hosts.delay_s.item(part.host))
        return [*([delay] if delay.scale else []), _Operation(COMPUTE, part.host, variable, share)]


def _send(sender: int, receiver: int, variable: int, bits: float) -> list[_Operation]:
    return [] if sender == receiver else [_Operation(SEND, receiver, variable, bits)]


def _repeat_jobs(jobs: Sequence[_Job], step_count: int) -> GraphArrays:
    """Return the arrays of `step_count` repetitions of `jobs`, without amounts."""
    members = np.zeros(step_count * len(jobs), MEMBER)
    members["node"], members["part"] = np.tile([job.node for job in jobs], step_count), NONE
    members["is_final"][len(jobs) - 1 :: len(jobs)] = True
    edges = np.array([index for job in jobs for index in job.predecessors])
    predecessors = np.add.outer(np.arange(step_count) * len(jobs), edges).ravel()
    edge_counts = np.tile([len(job.predecessors) for job in jobs], step_count)
    edge_counts[: len(jobs)] -= [-1 in job.predecessors for job in jobs]  # the first step has no previous one
    operation_counts = np.tile([len(job.operations) for job in jobs], step_count)
    for name, counts in (("step", operation_counts), ("predecessor", edge_counts)):
        members[f"stop_{name}"] = counts.cumsum()
        members[f"first_{name}"] = members[f"stop_{name}"] - counts
    steps = np.zeros(operation_counts.sum(), STEP)
    operations = [operation[:2] for job in jobs for operation in job.operations]
    steps["kind"], steps["target"] = np.tile(np.transpose(operations), step_count)
    return GraphArrays(members, steps, predecessors[predecessors >= 0], jobs[-1].node)
