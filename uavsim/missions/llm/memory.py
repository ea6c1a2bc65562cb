"""The memory of each host: the weights of its part, their load time, and the reservations for KV caches."""

from collections.abc import Collection

import numpy as np

from uavsim.arrays import Ints
from uavsim.missions.llm.hosts import Hosts, Part


class HostMemory:
    """Arrays by host. `free_bytes` is the memory without the weights and the reservations."""

    def __init__(self, hosts: Hosts) -> None:
        self._hosts, self._parts = hosts, dict[int, Part]()
        self.free_bytes, self._min_free_bytes = hosts.memory_bytes.copy(), hosts.memory_bytes.copy()
        self.ready_s = np.zeros(len(hosts))  # the time from which the weights are loaded

    @property
    def peak_bytes(self) -> Ints:
        """The most memory that weights and reservations have taken."""
        return np.ceil(self._hosts.memory_bytes - self._min_free_bytes).astype(np.int64)

    def load_parts(self, parts: Collection[Part], now_s: float, *, is_preloaded: bool) -> None:
        """Replace all weights by `parts`. Each host loads the units of its shard that it lacks."""
        hosts, old_parts, self._parts = self._hosts, self._parts, {part.host: part for part in parts}
        for part in old_parts.values():
            self.free_bytes[part.host] += hosts.get_cost(part).weight_bytes
        for host, part in self._parts.items():
            missing_bytes = hosts.get_cost(part).weight_bytes
            self.free_bytes[host] -= missing_bytes
            start_s = now_s
            if host in old_parts and (kept_part := _intersect_parts(old_parts[host], part)):
                missing_bytes -= hosts.get_cost(kept_part).weight_bytes
                start_s = max(now_s, self.ready_s[host])
            self.ready_s[host] = now_s if is_preloaded else start_s + missing_bytes / hosts.load_bytes_per_s[host]
        self.record_peak()

    def record_peak(self) -> None:
        """Update `peak_bytes` after `free_bytes` has decreased."""
        np.minimum(self._min_free_bytes, self.free_bytes, out=self._min_free_bytes)


def _intersect_parts(part: Part, other: Part) -> Part | None:
    """Return the units that both parts have, or None. Different shards have no weights in common."""
    start, stop = max(part.start, other.start), min(part.stop, other.stop)
    is_same_shard = (part.shard_index, part.shard_count) == (other.shard_index, other.shard_count)
    return part._replace(start=start, stop=stop) if is_same_shard and start < stop else None
