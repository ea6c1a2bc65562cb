"""The search for one request's plan: the calls of the compiled code, and the reuse of results."""

import math
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from uavsim.engine.kernel.state import NONE
from uavsim.models.accuracy import Alternative, list_permitted_alternatives
from uavsim.problems import Block, Part, Plan
from uavsim.problems.solving import exclude_from_solve_time

from .budget import Budget, compute_budget
from .construction import construct_plan, count_labels
from .model_tables import get_model_tables, list_codec_names
from .prices import Prices, has_shared_channel
from .refinement import count_plan_blocks, refine_plan
from .search_tables import SearchInput, build_layer_costs, build_tables
from .state import FINALIST, NO_CODEC, RATIO, RESOURCES, SHARDS, STRIPS, SearchTables, allocate_pool

_MAX_CACHED_PLAN_COUNT = 1024
_RESOLUTION = 0.15  # a plan is reused while the rates, backlogs and prices change by less than about this fraction


class Proposal(NamedTuple):
    plan: Plan
    idle_s: float  # as in the BLOCK record


class PlanSearch:
    def __init__(self, effort: float) -> None:
        self._effort, self._pool = effort, allocate_pool(1, 1)
        self._cached_plans: dict[Hashable, Proposal | None] = {}

    def find_plan(
        self, state: SearchInput, prices: Prices, forecast_cost: Callable[[Proposal], float] | None
    ) -> Proposal | None:
        """Return the plan with the least latency plus `prices`, or None if none fits.

        `forecast_cost` chooses among the plans with the least estimates. Without it, the estimate decides.
        """
        tables = build_tables(state, prices)
        key = _compute_cache_key(state, tables, prices), forecast_cost is None
        if key not in self._cached_plans:
            if len(self._cached_plans) >= _MAX_CACHED_PLAN_COUNT:
                del self._cached_plans[next(iter(self._cached_plans))]
            finalists = self._search_alternatives(state, tables, prices, keeps_finalists=bool(forecast_cost))
            if forecast_cost:
                finalists.sort(key=forecast_cost)
            self._cached_plans[key] = finalists[0] if finalists else None
        return self._cached_plans[key]

    @exclude_from_solve_time
    def load_code(self, state: SearchInput) -> None:
        """Load or compile the machine code, unless that has been done."""
        if self._pool.blocks.size > 1:
            return
        tables = build_tables(state, Prices(0, 0))
        self._prepare_pool(state, tables, 1)
        construct_plan(tables, self._pool, state.slots.shares[:0], NO_CODEC, 0.0)
        self._refine_plan(tables, 0, Budget(0, 0.0, 1))

    def _search_alternatives(
        self, state: SearchInput, tables: SearchTables, prices: Prices, *, keeps_finalists: bool
    ) -> list[Proposal]:
        """Construct a plan for each exit or variant and codec, and refine each that is the cheapest so far.

        Return the finalists of the refinement with the least estimate: at most one, unless `keeps_finalists`.
        """
        proposals, best_cost, max_cost = [], math.inf, math.inf
        # Later arrivals change the schedule in a busy swarm, so a precise plan gains less there.
        effort = self._effort / (1 + prices.work + prices.airtime) if len(state.slots.shares) else 0.0
        for alternative in sorted(list_permitted_alternatives(state.request.model), key=lambda item: item.model.macs):
            model = alternative.model
            model_tables = tables._replace(model=get_model_tables(model), layer_costs=build_layer_costs(state, model))
            size = len(model.layers) * len(tables.slots) if keeps_finalists else math.inf
            self._prepare_pool(state, model_tables, compute_budget(effort, math.inf, size).finalist_count)
            ratios = model_tables.model.encodings[:, :, RATIO].sum(axis=1)
            for codec in np.argsort(ratios[1:], kind="stable") + 1 if len(ratios) > 1 else [NO_CODEC]:
                last_index = construct_plan(model_tables, self._pool, state.slots.shares, int(codec), max_cost)
                if last_index == NONE:
                    continue
                end_s, max_cost = self._pool.blocks[["end_s", "cost"]][last_index].item()
                cost, finalists = self._refine_plan(model_tables, last_index, compute_budget(effort, end_s, size))
                if cost < best_cost:
                    best_cost, proposals = cost, [self._read_plan(state, alternative, blocks) for blocks in finalists]
        return proposals

    def _refine_plan(self, tables: SearchTables, last_index: int, budget: Budget) -> tuple[float, list[range]]:
        """Return the least estimated cost, and the pool indices of each finalist's blocks, cheapest first."""
        finalists = np.zeros(budget.finalist_count, FINALIST)
        refine_plan(tables, self._pool, last_index, budget.operation_count, budget.initial_temperature, finalists)
        rows = sorted(finalists[["cost", "first_index", "block_count"]].tolist())
        return rows[0][0], [range(index, index + count) for cost, index, count in rows if cost < math.inf]

    def _prepare_pool(self, state: SearchInput, tables: SearchTables, finalist_count: int) -> None:
        """Grow the pool if necessary, and write the free resources to its entry for the input."""
        (layer_count, slot_count, _), nodes = tables.layer_costs.shape, state.slots.nodes
        block_count = count_labels(layer_count, slot_count, len(state.slots.shares))
        block_count += count_plan_blocks(layer_count, finalist_count)
        if (np.array([block_count, slot_count]) > (shape := self._pool.parts.shape)).any():
            self._pool = allocate_pool(max(block_count, shape[0]), max(slot_count, shape[1]))
            self._pool.blocks["part_count"][0] = 1
        resources = np.zeros(slot_count, RESOURCES)
        resources["core_free_s"][:-1] = state.slots.free_s
        resources["memory_bytes"][:-1] = np.take(state.room.memory_bytes, nodes)
        resources["budget"][:-1] = np.take(state.room.budget, nodes)
        if has_shared_channel(state.kernel):  # a hop is in the backlogs of both its nodes
            self._pool.blocks["channel_free_s"][0] = state.radio_backlog_s[np.unique(nodes)].sum() / 2
        else:
            self._pool.blocks["channel_free_s"][0], resources["radio_free_s"][:-1] = 0, state.radio_backlog_s[nodes]
        self._pool.resources[0, :slot_count] = resources

    def _read_plan(self, state: SearchInput, alternative: Alternative, indices: range) -> Proposal:
        nodes, codec_names, blocks = state.slots.nodes.tolist(), list_codec_names(alternative.model), []
        for index in indices:
            block = self._pool.blocks[index]
            kind, parts = block["kind"], []
            for slot, start, size in self._pool.parts[index, : block["part_count"]][["slot", "start", "size"]].tolist():
                span = start, start + int(size)
                parts.append(
                    Part(nodes[slot], span if kind == STRIPS else None, None, span if kind == SHARDS else None)
                )
            codec_name = codec_names[block["codec"]] if block["is_encoded"] else None
            blocks.append(Block(int(block["stop"]), tuple(parts), codec_name))
        return Proposal(Plan(tuple(blocks), alternative.exit, alternative.variant), float(block["idle_s"]))


def _compute_cache_key(state: SearchInput, tables: SearchTables, prices: Prices) -> Hashable:
    """Return the search's inputs, rounded on a logarithmic scale."""
    nodes, (time_s, load_s, work, weight_bytes) = state.slots.nodes, tables.layer_costs[:, :-1].sum(axis=0).T
    scale_s, memory_bytes = 0.05 * time_s.min() + 1e-9, state.request.model.memory_bytes + tables.model.cut_bits.sum()
    values = [
        tables.link_s_per_bit.ravel(),
        time_s,
        tables.slots["price"] + 0.05,
        [prices.airtime + 0.3],
        np.concatenate([state.slots.free_s, load_s, [state.radio_backlog_s[nodes].sum()]]) + scale_s,
        np.minimum(np.take(state.room.memory_bytes, nodes) + memory_bytes - weight_bytes, 2 * memory_bytes),
        np.minimum(np.take(state.room.budget, nodes), 2 * work),
    ]
    levels = np.rint(np.log(np.maximum(np.concatenate(values), 1e-300)) / _RESOLUTION).astype(np.float32)
    return state.request, nodes.tobytes(), len(state.slots.shares), levels.tobytes()
