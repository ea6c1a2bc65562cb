"""The paths of work through deployed ranges, and their selection in proportion to the flows."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from uavsim.missions.deployment.workload import Workload
from uavsim.problems.deployment import LayerRange
from uavsim.world import LinkState


class Stage(NamedTuple):
    """Consecutive layers on one host."""

    host: int
    first_layer: int
    layer_count: int


class Path(NamedTuple):
    """The stages of one unit of work, and its latency without queueing from its source to its destination."""

    stages: tuple[Stage, ...]
    latency_s: float

    @property
    def layer_hosts(self) -> list[int]:
        """The host of each layer."""
        return [stage.host for stage in self.stages for _ in range(stage.layer_count)]


@dataclass(frozen=True, eq=False)
class StageGraph:
    """Deployed ranges on the current links. A host sends to the hosts whose range starts where its own ends."""

    links: LinkState
    workload: Workload
    ranges: Sequence[LayerRange | None]

    def list_stages(self) -> list[Stage]:
        """Return the stage of each host that has a range, in the order of their first layers."""
        stages = (Stage(host, *layers) for host, layers in enumerate(self.ranges) if layers)
        return sorted(stages, key=lambda stage: stage.first_layer)

    def build_path(self, source: int, destination: int, stages: Iterable[Stage]) -> Path:
        """Return the path over `stages`. Its latency is infinite if a route is missing."""
        stages, node, latency_s = tuple(stages), source, 0.0
        for stage in stages:
            latency_s += self._compute_stage_s(node, stage)
            node = stage.host
        return Path(stages, latency_s + self._compute_transfer_s(node, destination, self.workload.layer_count))

    def find_path(self, source: int, destination: int, first_layer: int = 0) -> Path | None:
        """Return the path with the least latency from the input of `first_layer`, which may lie inside a range."""
        prefixes: dict[int, dict[int, Path]] = {first_layer: {source: Path((), 0.0)}}  # by cut and last node
        for host, start, count in self.list_stages():
            first, end = max(start, first_layer), start + count
            if first < end and first in prefixes:
                stage = Stage(host, first, end - first)
                prefixes.setdefault(end, {})[host] = _select_fastest(
                    Path((*stages, stage), latency_s + self._compute_stage_s(node, stage))
                    for node, (stages, latency_s) in prefixes[first].items()
                )
        finished = prefixes.get(self.workload.layer_count, {}).values()
        path = _select_fastest(self.build_path(source, destination, prefix.stages) for prefix in finished)
        return path if path.latency_s < math.inf else None

    def _compute_stage_s(self, sender: int, stage: Stage) -> float:
        compute_s = self.workload.latency_s.item(stage.host, stage.first_layer, stage.layer_count - 1)
        return self._compute_transfer_s(sender, stage.host, stage.first_layer) + compute_s

    def _compute_transfer_s(self, sender: int, receiver: int, cut: int) -> float:
        return max(self.workload.tensor_bits.item(cut), 1) * self.links.get_s_per_bit(sender, receiver)


def _select_fastest(paths: Iterable[Path]) -> Path:
    return min(paths, key=lambda path: path.latency_s, default=Path((), math.inf))


class PathScheduler:
    """Stride scheduling: each path is selected at even intervals, in proportion to its flow."""

    def __init__(self, flows_per_s: Mapping[Path, float]) -> None:
        self._paths = sorted(flows_per_s, key=lambda path: path.latency_s)
        self._intervals_s = [1 / flows_per_s[path] for path in self._paths]
        self._due_s = [interval_s / 2 for interval_s in self._intervals_s]
        # The work in progress at which the flows are saturated: one unit in service and one queued at each step.
        self.window = 1 + math.ceil(2 * sum(flow * path.latency_s for path, flow in flows_per_s.items()))

    def select_path(self, is_usable: Callable[[Path], bool] | None = None) -> Path | None:
        """Return the first usable path that is due. The paths that it skips are not compensated later."""
        due_s = self._due_s
        order = sorted(range(len(due_s)), key=due_s.__getitem__)
        for rank, index in enumerate(order):
            if is_usable is None or is_usable(self._paths[index]):
                for skipped_index in order[:rank]:
                    due_s[skipped_index] = due_s[index]
                due_s[index] += self._intervals_s[index]
                return self._paths[index]
        return None
