"""Scratch copies of a kernel, on which a solver runs forecasts."""

import math
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from uavsim.engine.kernel import commands, queries, state
from uavsim.engine.kernel.allocation import allocate_kernel, get_link_arrays, to_kernel_array
from uavsim.engine.kernel.forecasts import copy_kernel
from uavsim.engine.kernel.state import NONE, Kernel
from uavsim.problems.medium import HALF_DUPLEX
from uavsim.problems.placement.problem import RoutedNetwork
lazy from uavsim.world import LinkState

MAX_SUBMISSION_COUNT = 128  # the number of jobs that a forecast may add
_MAX_FULLY_ROUTED_NODE_COUNT = 65


def compute_max_step_count(layer_count: int) -> int:
    """Return the length of the longest plan: a wait, a transfer, delay and computation per layer, and the result."""
    return 3 * layer_count + 2


class ScratchKernels:
    """`base` is a kernel's state with the links that a solver knows. Each forecast overwrites `trial`.

    Both have room for MAX_SUBMISSION_COUNT more placements of `layer_count` layers.
    """

    base: Kernel
    trial: Kernel

    def __init__(self, layer_count: int) -> None:
        self._spare_step_count = MAX_SUBMISSION_COUNT * compute_max_step_count(layer_count)
        self._source: Kernel | None = None
        self._network: RoutedNetwork | None = None
        self._routed_targets: set[int] = set()

    @classmethod
    def from_idle_network(cls, network: RoutedNetwork, layer_count: int) -> Self:
        """Return idle nodes with one core and a half-duplex radio, on which each route of `network` is one hop."""
        scratch, s_per_bit = cls(layer_count), network.all_s_per_bit
        rate_bps, node_count = 1 / np.where(s_per_bit > 0, s_per_bit, np.inf), len(s_per_bit)
        template = {
            "weights": np.zeros((node_count, 0), state.WEIGHTS),
            "next_hop": np.where(rate_bps.T > 0, np.arange(node_count)[:, None], NONE).astype(np.int32, order="C"),
            "rate_bps": to_kernel_array(rate_bps),
            "received_dbm": to_kernel_array(np.zeros((0, 0))),
            "positions_m": to_kernel_array(np.zeros((node_count, 3))),
        }
        scratch._allocate(template, 0, 0)
        header, nodes = scratch.base.header, scratch.base.nodes
        header["medium"], header["log_end_s"], nodes["memory_bytes"] = HALF_DUPLEX, -math.inf, math.inf
        scratch._routed_targets.update(range(node_count))
        return scratch

    def copy_from(self, kernel: Kernel, kernel_links: LinkState, known_links: LinkState, now_s: float) -> None:
        """Make `base` a copy of `kernel`, with `known_links` instead of its `kernel_links`."""
        source, node_count = self._source, len(kernel.nodes)
        if source is None or source.jobs is not kernel.jobs or source.steps is not kernel.steps:
            template = kernel._asdict() | {"next_hop": np.full_like(kernel.next_hop, NONE)}
            self._allocate(template, len(kernel.jobs), len(kernel.steps))
            self._source, self._network = kernel, None
        if known_links is not self._network:
            arrays = get_link_arrays(known_links)
            self.base, self.trial = self.base._replace(**arrays), self.trial._replace(**arrays)
            self._network, self._routed_targets = known_links, set()
            if node_count <= _MAX_FULLY_ROUTED_NODE_COUNT:
                self.load_routes(range(node_count))
        copy_kernel(kernel, self.base)
        if node_count > _MAX_FULLY_ROUTED_NODE_COUNT:
            queries.mark_targets(self.base, is_target := np.zeros(node_count, np.bool_))
            self.load_routes(np.flatnonzero(is_target).tolist())
        if known_links is not kernel_links:
            commands.update_links(self.base, now_s)

    def load_routes(self, targets: Iterable[int]) -> None:
        """Load the routes toward `targets`. Call this for the target of every step that a forecast may submit."""
        if self._network and (new_targets := sorted(set(targets) - self._routed_targets)):
            self.base.next_hop[new_targets] = self._network.next_hops_toward(new_targets).T
            self._routed_targets.update(new_targets)

    def _allocate(self, template: dict[str, Any], job_count: int, step_count: int) -> None:
        capacities = job_count + 2 * MAX_SUBMISSION_COUNT, step_count + self._spare_step_count
        self.base, self.trial = allocate_kernel(template, *capacities), allocate_kernel(template, *capacities)
