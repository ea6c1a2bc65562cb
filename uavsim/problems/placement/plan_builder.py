"""The public builder of plans."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Self

import numpy as np

from uavsim.arrays import Floats, Ints
from uavsim.models import ModelProfile
from uavsim.models.geometry import Geometry
from uavsim.problems.placement.plan_validation import (
    PlanError,
    check_splittable,
    convert_index,
    convert_span,
    find_obstacle,
    resolve_model,
)
from uavsim.problems.placement.plans import Block, Part, Plan, Span
from uavsim.problems.placement.problem import PlacementProblem

type Hosts = Sequence[int] | Ints
type Weights = Sequence[float] | Floats


def divide_by_weights(count: int, weights: Sequence[float]) -> list[Span]:
    """Return consecutive ranges that cover `count` items in proportion to `weights`. Some may be empty."""
    bounds, total, cumulative = [0], math.fsum(weights), 0.0
    for weight in weights:
        cumulative += weight
        bounds.append(math.floor(count * cumulative / total + 1e-9))
    return list(pairwise(bounds))


class PlanBuilder:
    """Appends blocks in layer order. Each `add_` method covers the layers from `start` to before `stop`.

    Without `stop`, it covers as many layers as its kind of block can, which may be none. `codec` applies to the tensors
    that are sent to the block. A host whose share rounds to nothing is left out. Layer indices are those of `model`,
    which is the `exit` or the `variant` if one is named. Ranges exclude their stop. Each `add_` returns the builder.

    Output rows `[a, b]` of a convolution need input rows `[a·s − p, b·s − p + d(k − 1)]`, clipped, for stride s,
    padding p, dilation d and kernel size k. The parts of the last block send the result.
    """

    def __init__(self, model: ModelProfile, *, exit: str | None = None, variant: str | None = None) -> None:
        if not isinstance(model, ModelProfile):
            raise PlanError(f"PlanBuilder takes a model, such as request.model, not {type(model).__name__}")
        self.model, self.start = resolve_model(model, exit, variant), 0
        self._exit, self._variant, self._blocks = exit, variant, list[Block]()

    def __repr__(self) -> str:
        return "<PlanBuilder: call build()>"

    def add_segment(self, host: int, stop: int | None = None, *, codec: str | None = None) -> Self:
        """Run whole layers on `host`."""
        stop = len(self.model.layers) if stop is None else self._check_stop(stop)
        return self._add_block(stop, [Part(_convert_hosts([host])[0])], codec) if stop > self.start else self

    def add_gather(self, host: int, *, codec: str | None = None) -> Self:
        """Collect the current tensors on `host`, which then supplies the next block."""
        return self._add_block(self.start, [Part(_convert_hosts([host])[0])], codec)

    def add_strips(
        self,
        hosts: Hosts,
        stop: int | None = None,
        *,
        weights: Weights | None = None,
        rows: Sequence[Span | range] | None = None,
        exchange: bool = False,
        codec: str | None = None,
    ) -> Self:
        """Give each of `hosts` a strip of the output, from the top: equal, in proportion to `weights`, or `rows`.

        The layers are fused, so neighbours recompute their halos. With `exchange` they send them after every layer,
        and the strips of the earlier layers are in proportion to `rows`.
        """
        host_list, stop = _convert_hosts(hosts), self._resolve_stop(stop)
        if rows is not None and weights is not None:
            raise PlanError("strips take weights or rows, not both")
        spans = None if rows is None else _convert_rows(rows, len(host_list))
        shares = _convert_weights([max(b - a, 1) for a, b in spans] if spans else weights, len(host_list))
        for cut in self._list_cuts(stop, exchange):
            if spans and cut == stop:
                self._add_block(cut, map(Part, host_list, spans, strict=True), codec)
            else:
                pairs = zip(host_list, divide_by_weights(self._geometry.row_counts[cut], shares), strict=True)
                self._add_division(cut, (Part(host, span) for host, span in pairs if span[0] < span[1]), codec)
        return self

    def add_grid(
        self,
        hosts: Sequence[Hosts] | Ints,
        stop: int | None = None,
        *,
        exchange: bool = False,
        codec: str | None = None,
    ) -> Self:
        """Like `add_strips`, with equal tiles. `hosts` has a list of hosts for each row of tiles."""
        if not isinstance(hosts, Sequence | np.ndarray) or not len(hosts) or np.isscalar(hosts[0]):
            raise PlanError(f"a grid needs a list of hosts for each row of tiles, not {hosts!r:.80}")
        host_rows = list(map(_convert_hosts, hosts))
        for cut in self._list_cuts(self._resolve_stop(stop), exchange):
            row_spans = divide_by_weights(self._geometry.row_counts[cut], [1] * len(host_rows))
            column_count = self._geometry.column_counts[cut]
            parts = (
                Part(host, rows, columns)
                for row_hosts, rows in zip(host_rows, row_spans, strict=True)
                for host, columns in zip(row_hosts, divide_by_weights(column_count, [1] * len(row_hosts)), strict=True)
                if rows[0] < rows[1] and columns[0] < columns[1]
            )
            self._add_division(cut, parts, codec)
        return self

    def add_shards(
        self, hosts: Hosts, stop: int | None = None, *, weights: Weights | None = None, codec: str | None = None
    ) -> Self:
        """Divide the dense units or attention heads of each layer among `hosts`, equally or by `weights`."""
        host_list = _convert_hosts(hosts)
        shares = _convert_weights(weights, len(host_list))
        for cut in self._list_cuts(self._resolve_stop(stop, is_shard=True), has_all_cuts=True):
            pairs = zip(host_list, divide_by_weights(self._geometry.unit_counts[cut - 1], shares), strict=True)
            self._add_division(cut, (Part(host, outputs=span) for host, span in pairs if span[0] < span[1]), codec)
        return self

    def build(self) -> Plan:
        """Return the plan. The evaluator checks it.

        It consists of `Block(stop, parts, codec)` and `Part(host, rows, columns, outputs)` values, which a solver may
        also create itself. `uavsim solve --json` prints a plan with these field names.
        """
        return Plan(tuple(self._blocks), self._exit, self._variant)

    def find_stop(self, *, is_shard: bool = False) -> int:
        """Return the first layer from `start` on that cannot be split into strips, or shards; else the layer count."""
        layers = range(self.start, len(self.model.layers))
        return next((layer for layer in layers if find_obstacle(self.model, layer, is_shard=is_shard)), layers.stop)

    def compute_weights(self, problem: PlacementProblem, sender: int, hosts: Hosts, stop: int | None = None) -> Floats:
        """Return the `weights` with which `hosts` need equal times to receive their strips and to compute them.

        `sender` holds the input. Halos and queues are ignored. A host without a route or capacity gets 0.
        """
        host_list, stop = _convert_hosts(hosts), self._resolve_stop(stop)
        if not all(0 <= host < problem.num_hosts for host in (sender, *host_list)):
            raise PlanError(f"hosts must be in the range 0 to {problem.num_hosts - 1}, not {[sender, *host_list]}")
        costs = problem.costs(self.model)
        times_s = problem.link_s_per_bit[sender, host_list] * max(costs.bits[self.start], 1)
        times_s += costs.time_s[self.start : stop, host_list].sum(axis=0)
        rates = (problem.memory_bytes[host_list] > 0) / np.maximum(times_s, 1e-12)
        return np.asarray(rates / rates.sum() if rates.any() else np.full(len(rates), 1 / len(rates)))

    @property
    def _geometry(self) -> Geometry:
        assert self.model.geometry
        return self.model.geometry

    def _check_stop(self, stop: int) -> int:
        if not isinstance(stop, int | np.integer) or not self.start <= stop <= len(self.model.layers):
            raise PlanError(f"stop must be an integer from {self.start} to {len(self.model.layers)}, not {stop!r:.60}")
        return int(stop)

    def _resolve_stop(self, stop: int | None, *, is_shard: bool = False) -> int:
        if stop is None:
            return self.find_stop(is_shard=is_shard)
        check_splittable(self.model, self.start, stop := self._check_stop(stop), is_shard=is_shard)
        return stop

    def _list_cuts(self, stop: int, has_all_cuts: bool) -> range:
        """Return the stops of the blocks that cover the layers up to `stop`."""
        return range(self.start + 1 if has_all_cuts else max(stop, self.start + 1), stop + 1)

    def _add_division(self, stop: int, parts: Iterable[Part], codec: str | None) -> None:
        """Add a block whose `parts` cover its output. A single part is whole, so the plan may remain a chain."""
        first_part, *other_parts = parts
        self._add_block(stop, [first_part, *other_parts] if other_parts else [Part(first_part.host)], codec)

    def _add_block(self, stop: int, parts: Iterable[Part], codec: str | None) -> Self:
        self._blocks.append(Block(stop, tuple(parts), codec))
        self.start = stop
        return self


def _convert_hosts(hosts: Hosts) -> list[int]:
    try:
        if host_list := list(map(convert_index, hosts)):
            return host_list
    except TypeError:
        pass
    raise PlanError(f"hosts must be one or more integers, not {hosts!r:.80}")


def _convert_rows(rows: Sequence[Span | range], host_count: int) -> list[Span]:
    try:
        if len(spans := list(map(convert_span, rows))) == host_count:
            return spans
    except TypeError, ValueError:
        pass
    raise PlanError(f"rows must be a (start, stop) of integers for each of {host_count} hosts, not {rows!r:.80}")


def _convert_weights(weights: Weights | None, host_count: int) -> list[float]:
    try:
        shares = [1.0] * host_count if weights is None else list(map(float, weights))
        if len(shares) == host_count and min(shares) >= 0 and 0 < sum(shares) < math.inf:
            return shares
    except TypeError, ValueError:
        pass
    rule = f"{host_count} finite, non-negative numbers with a positive sum"
    raise PlanError(f"weights must be {rule}, one for each host, not {weights!r:.80}")
