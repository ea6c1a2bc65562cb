"""A replica: one copy of the model, with the generations that it has admitted."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from uavsim.arrays import Bools, Floats
from uavsim.missions.llm.config import LlmConfig
from uavsim.missions.llm.hosts import Hosts, Layout, ReplicaPlan
from uavsim.missions.llm.micro_batch import MicroBatch
from uavsim.missions.llm.step_graph import StepGraph


class Replica:
    """A pipeline or a tensor-parallel group. Without a `plan`, it finishes its generations and admits none."""

    def __init__(self, hosts: Hosts, layout: Layout, sources: Sequence[int], config: LlmConfig) -> None:
        self.layout, self._sources, self._hosts, self._config = layout, sources, hosts, config
        self.nodes, self._costs = np.array([part.host for part in layout]), hosts.stack_costs(layout)
        self.graph = StepGraph(hosts, layout, sources)
        self.plan: ReplicaPlan | None = None
        self.batches: list[MicroBatch] = []
        self.generation_count = 0
        self.ready_s = 0.0  # the time from which all weights are loaded
        self.is_lost = False  # whether a host has failed
        self.served_sources: frozenset[int] = frozenset()  # those for which a step has every route

    @property
    def has_unserved_source(self) -> bool:
        """Whether a source lacks a route."""
        return len(self.served_sources) < len(self._sources)

    def estimate_token_interval_s(self) -> float:
        """Return the time per token if the planned flow were shared with one more generation."""
        assert self.plan
        return (self.generation_count + 1) / self.plan.tokens_per_s

    def update_served_sources(self, has_route: Bools) -> None:
        """Set `served_sources` from `has_route`, which is by sender and receiver."""
        nodes = self.nodes
        if self.layout[0].shard_count > 1:
            last_node, is_connected = nodes[0], (has_route[nodes[0], nodes] & has_route[nodes, nodes[0]]).all()
        else:
            last_node, is_connected = nodes[-1], has_route[nodes, np.roll(nodes, -1)].all()
        sources = self._sources if is_connected and not self.is_lost else ()
        self.served_sources = frozenset(
            node for node in sources if has_route[node, nodes[0]] & has_route[last_node, node]
        )

    def get_max_batch_tokens(self, *, is_busy: bool) -> int:
        """Return the most tokens in a step that prefills a context. `is_busy` means that other generations run."""
        return self._hosts.get_max_batch_tokens(self.layout[0], is_busy=is_busy)

    def compute_kv_bytes(self, context_tokens: int) -> Floats:
        """Return the size of the KV cache of one context, by part."""
        return np.asarray(np.ceil(self._hosts.model.compute_kv_bytes(self._costs, context_tokens)))

    def count_cached_bytes(self) -> int:
        """Return the current size of all KV caches, on all parts."""
        contexts: Any = np.array([[item.cached_tokens] for batch in self.batches for item in batch.generations])
        return int(self.compute_kv_bytes(contexts).sum()) if len(contexts) else 0

    def select_batch(self, create_batch: Callable[[Replica], MicroBatch]) -> MicroBatch | None:
        """Return the micro-batch for another generation, or None if all are full.

        Generations are spread evenly over the least number of micro-batches. Further ones are filled one at a time,
        since each reads all weights again.
        """
        assert self.plan
        min_count = self._config.micro_batch_count or self.plan.min_batch_count
        max_count = self._config.micro_batch_count or self.plan.max_batch_count
        sizes = [len(batch.generations) for batch in self.batches[:max_count]]
        sizes += [0] * (len(sizes) < max_count)
        index = sizes.index(min(sizes[:min_count]))
        while index < len(sizes) and sizes[index] >= self._config.max_batch_size:
            index += 1
        if index == len(sizes):
            return None
        if index == len(self.batches):
            self.batches.append(create_batch(self))
        return self.batches[index]
