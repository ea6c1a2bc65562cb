"""Tensor parallelism: groups of connected hosts, each of which has a shard of every block."""

from collections.abc import Sequence

import numpy as np

from uavsim.errors import InputError
from uavsim.missions.llm.hosts import Hosts, Layout, Part, ReplicaPlan
from uavsim.world import World


class TensorPlanner:
    """Keeps each complete group while its hosts are connected, and forms new groups from the other hosts."""

    def __init__(self, hosts: Hosts, group_size: int | None, max_context_tokens: int) -> None:
        """Raise InputError if no group of the swarm's hosts can hold the model and one context."""
        self._hosts, self._max_context_tokens, model = hosts, max_context_tokens, hosts.model
        for limit, noun in ((len(hosts), "the swarm has {} hosts"), (model.max_shard_count, "the model has {} heads")):
            if group_size and group_size > limit:
                raise InputError(f"is {group_size}, but {noun.format(limit)}. Decrease it.", "llm.group_size")
        self._group_size = group_size or min(len(hosts), model.max_shard_count)
        self._ranked_hosts = np.lexsort((-hosts.speeds[:, 1], -hosts.memory_bytes)).tolist()  # the root has the most
        self.parts: frozenset[Part] = frozenset()
        self.plans: dict[Layout, ReplicaPlan] = {}
        if not self._form_group(self._ranked_hosts):
            layout = self._build_layout(self._ranked_hosts[: self._group_size])
            part = next(part for part in layout if not self._fits(part))
            required_mb = hosts.compute_required_bytes(part, max_context_tokens) / 1e6
            demand = f"shard {part.shard_index} of {len(layout)} of {model.name} requires {required_mb:,.6g} MB"
            context = f"with the KV cache of a context of {max_context_tokens:,} tokens"
            reason = f"{demand} {context}, but host {part.host} has {hosts.memory_bytes[part.host] / 1e6:,.6g} MB"
            raise InputError(f"{reason}. Increase `memory`, or the UAV count and `group_size`.", "llm.model")

    def update_plans(self, world: World, time_s: float, failed_uavs: frozenset[int]) -> bool:
        """Follow the links and the detected `failed_uavs`. Return whether `parts` and `plans` have changed."""
        has_route = np.isfinite(world.links(time_s, failed_uavs).all_s_per_bit)
        is_connected = has_route & has_route.T
        layouts = [
            layout
            for layout in self.plans
            if len(layout) == self._group_size
            and all(part.host not in failed_uavs and is_connected[layout[0].host, part.host] for part in layout)
        ]
        unavailable_hosts = failed_uavs.union(part.host for layout in layouts for part in layout)
        free_hosts = [host for host in self._ranked_hosts if host not in unavailable_hosts]
        while free_hosts:
            candidates = [host for host in free_hosts if is_connected[free_hosts[0], host]]
            layouts += [layout] if (layout := self._form_group(candidates)) else []
            used_hosts = {part.host for part in layout} or {free_hosts[0]}
            free_hosts = [host for host in free_hosts if host not in used_hosts]
        if set(layouts) == self.plans.keys():
            return False
        self.parts = frozenset(part for layout in layouts for part in layout)
        self.plans = {layout: ReplicaPlan(self._estimate_tokens_per_s(layout), 1, 1) for layout in layouts}
        return True

    def _form_group(self, candidates: Sequence[int]) -> Layout:
        """Return the largest group of the first `candidates` that holds the model, or an empty one."""
        sizes = range(min(self._group_size, len(candidates)), 0, -1)
        layouts = (self._build_layout(candidates[:size]) for size in sizes)
        return next((layout for layout in layouts if all(map(self._fits, layout))), ())

    def _build_layout(self, hosts: Sequence[int]) -> Layout:
        return tuple(Part(host, 0, self._hosts.model.unit_count, index, len(hosts)) for index, host in enumerate(hosts))

    def _fits(self, part: Part) -> bool:
        required_bytes = self._hosts.compute_required_bytes(part, self._max_context_tokens)
        return bool(required_bytes <= self._hosts.memory_bytes[part.host])

    def _estimate_tokens_per_s(self, layout: Layout) -> float:
        """Return the speed of one short generation without transfers, which only weights the groups."""
        speeds, costs = self._hosts.stack_speeds([part.host for part in layout]), self._hosts.stack_costs(layout)
        return float(1 / np.max(speeds.compute_step_time_s(costs, self._hosts.model.build_step_load(1))))
