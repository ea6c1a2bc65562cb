"""Simulated annealing over the part sizes, slots, cuts and codecs of one plan."""

import math

from uavsim.engine.kernel.state import Record, Records
from uavsim.jit import compiled

from .blocks import add_layer_costs, copy_block, count_divisions, divide_block
from .estimation import schedule_block, schedule_result
from .state import SHARDS, STRIPS, WHOLE, BlockPool, SearchTables

_STALE = -1  # the `previous` of a block whose division and costs must be computed again
_MOVE_SIZE, _DROP_PART, _ADD_PART, _REPLACE_SLOT, _SWAP_SLOTS = range(5)
_CHANGE_CODEC, _MOVE_CUT, _SPLIT_BLOCK, _COPY_PARTS = range(5, 9)
_MOVE_COUNT = 12  # the moves after the last named one are _MOVE_SIZE too


def count_plan_blocks(layer_count: int, finalist_count: int) -> int:
    """Return the pool size that `refine_plan` requires: the input, two plans with their results, and the finalists."""
    return 1 + (2 + finalist_count) * (layer_count + 1)


@compiled.inline
def _draw_integer(context: Record, count: int) -> int:
    """Return a pseudo-random integer below `count`, from the Park–Miller generator."""
    context.random_state = int(context.random_state) * 48271 % 2147483647
    return int((context.random_state * count) >> 31)


@compiled.outline
def _copy_plan(pool: BlockPool, source_index: int, target_index: int, block_count: int) -> None:
    for offset in range(block_count):
        copy_block(pool, source_index + offset, target_index + offset)


@compiled.inline
def _mutate_parts(tables: SearchTables, pool: BlockPool, index: int, move: int) -> None:
    context, block, parts = tables.context[0], pool.blocks[index], pool.parts[index]
    part_index, slot_index = _draw_integer(context, block.part_count), _draw_integer(context, len(tables.slots) - 1)
    part, other_part = parts[part_index], parts[_draw_integer(context, block.part_count)]
    if move == _REPLACE_SLOT or block.part_count == (len(tables.slots) if move == _ADD_PART else 1):
        part.slot = slot_index
    elif move == _ADD_PART:
        if block.kind == WHOLE:
            has_rows = count_divisions(tables, STRIPS, block.start, block.stop) > 1
            block.kind = STRIPS if has_rows else SHARDS
        for moved_index in range(block.part_count, part_index, -1):
            parts[moved_index] = parts[moved_index - 1]
        block.part_count += 1
        new_part = parts[part_index + _draw_integer(context, 2)]
        new_part.slot, new_part.size = slot_index, new_part.size * (1 + _draw_integer(context, 8)) / 4
    else:
        size = min(part.size, 1 + _draw_integer(context, 1 + int(part.size) // 6))
        other_part.size += size
        part.size = 0.0 if move == _DROP_PART else part.size - size


@compiled.inline
def _mutate_plan(tables: SearchTables, pool: BlockPool, first_index: int, block_count: int) -> int:
    """Apply a random move to the plan that starts at `first_index`, and return its new block count."""
    context, stop_index = tables.context[0], first_index + block_count
    index, move = first_index + _draw_integer(context, block_count), _draw_integer(context, _MOVE_COUNT)
    block, next_block = pool.blocks[index], pool.blocks[index + 1]
    block.previous = _STALE
    if move == _CHANGE_CODEC and len(tables.model.encodings) > 1:
        block.codec = _draw_integer(context, len(tables.model.encodings))
    elif move == _SWAP_SLOTS:
        first_slot = pool.parts[index, _draw_integer(context, block.part_count)].slot
        second_slot = _draw_integer(context, len(tables.slots) - 1)
        for swapped_index in range(first_index if _draw_integer(context, 2) else index, stop_index):
            for part in pool.parts[swapped_index, : pool.blocks[swapped_index].part_count]:
                if part.slot in (first_slot, second_slot):
                    part.slot, pool.blocks[swapped_index].previous = first_slot + second_slot - part.slot, _STALE
    elif move == _SPLIT_BLOCK and block.stop - block.start > 1:
        for moved_index in range(stop_index, index, -1):
            copy_block(pool, moved_index - 1, moved_index)
        block.stop = next_block.start = block.start + 1 + _draw_integer(context, block.stop - block.start - 1)
        block_count += 1
    elif move == _MOVE_CUT and index + 1 < stop_index:
        block.stop = next_block.start = block.start + _draw_integer(context, next_block.stop - block.start + 1)
        next_block.previous = _STALE
        if block.stop in (block.start, next_block.stop):
            empty_index = index + (block.stop > block.start)
            _copy_plan(pool, empty_index + 1, empty_index, stop_index - empty_index - 1)
            block_count -= 1
    elif move == _COPY_PARTS and block_count > 1:
        start, stop, codec = block.start, block.stop, block.codec
        is_forward = index == first_index or (index + 1 < stop_index and _draw_integer(context, 2) == 1)
        copy_block(pool, index + 1 if is_forward else index - 1, index)
        block.start, block.stop, block.codec, block.previous = start, stop, codec, _STALE
    else:
        _mutate_parts(tables, pool, index, move)
    return block_count


@compiled.inline
def _has_separated_shards(pool: BlockPool, index: int) -> bool:
    """Return whether a slot has two shards with another slot's between them, whose weights it would also hold."""
    parts = pool.parts[index]
    for part_index in range(2, pool.blocks[index].part_count if pool.blocks[index].kind == SHARDS else 0):
        for earlier_part in parts[: part_index - 1]:
            if earlier_part.slot == parts[part_index].slot != parts[part_index - 1].slot:
                return True
    return False


@compiled.outline
def _evaluate_plan(tables: SearchTables, pool: BlockPool, first_index: int, block_count: int) -> float:
    previous_index = 0
    for index in range(first_index, first_index + block_count):
        block = pool.blocks[index]
        if block.previous == _STALE:
            if not divide_block(tables, pool, index) or _has_separated_shards(pool, index):
                return math.inf
            add_layer_costs(tables, pool, index, block.start, block.stop)
        if schedule_block(tables, pool, previous_index, index) == math.inf:
            return math.inf
        previous_index = index
    return schedule_result(tables, pool, previous_index, previous_index + 1)


@compiled.outline
def _store_finalist(pool: BlockPool, finalists: Records, first_index: int, block_count: int, cost: float) -> float:
    """Replace the most expensive finalist by a plan, unless it is one of them. Return their new maximum cost."""
    plan_hash = 0
    for index in range(first_index, first_index + block_count):
        for part in pool.parts[index, : pool.blocks[index].part_count]:
            for value in (part.slot, part.start, pool.blocks[index].stop, pool.blocks[index].codec):
                plan_hash = (plan_hash * 1_000_003 + int(value) + 1) % 1_099_511_627_689
    replaced, max_cost = finalists[0], 0.0
    for finalist in finalists:
        if finalist.hash == plan_hash:
            replaced = finalist
            break
        if finalist.cost > replaced.cost:
            replaced = finalist
    replaced.block_count, replaced.hash, replaced.cost = block_count, plan_hash, cost
    _copy_plan(pool, first_index, replaced.first_index, block_count)
    for finalist in finalists:
        max_cost = max(max_cost, finalist.cost)
    return max_cost


@compiled.entry_point
def refine_plan(
    tables: SearchTables,
    pool: BlockPool,
    last_index: int,
    operation_count: int,
    initial_temperature: float,
    finalists: Records,
) -> None:
    """Improve the plan whose last block is `last_index`, and fill `finalists` with the cheapest distinct plans.

    `initial_temperature` is relative to the cost. The finalists are stored at the end of the pool, and an
    unused one has an infinite cost.
    """
    context, stride = tables.context[0], len(tables.model.cut_bits)
    for index, finalist in enumerate(finalists):
        finalist.first_index, finalist.cost = len(pool.blocks) - (3 + index) * stride, math.inf
    current_index, trial_index = len(pool.blocks) - 2 * stride, len(pool.blocks) - stride
    block_count, index = 0, last_index
    while pool.blocks[index].stop:
        block_count, index = block_count + 1, pool.blocks[index].previous
    for offset in range(block_count - 1, -1, -1):
        copy_block(pool, last_index, current_index + offset)
        last_index = pool.blocks[last_index].previous
    cost = _evaluate_plan(tables, pool, current_index, block_count)
    max_cost = _store_finalist(pool, finalists, current_index, block_count, cost)
    context.random_state, context.operation_count = 1, 0
    while context.operation_count < operation_count:
        context.operation_count += 8 * block_count
        _copy_plan(pool, current_index, trial_index, block_count)
        trial_count = _mutate_plan(tables, pool, trial_index, block_count)
        while not _draw_integer(context, 3):
            trial_count = _mutate_plan(tables, pool, trial_index, trial_count)
        trial_cost = _evaluate_plan(tables, pool, trial_index, trial_count)
        if trial_cost < max_cost:
            max_cost = _store_finalist(pool, finalists, trial_index, trial_count, trial_cost)
        temperature = initial_temperature * max(0.0, 1 - context.operation_count / operation_count) / block_count
        if trial_cost <= cost * (1 - temperature * math.log((1 + _draw_integer(context, 1024)) / 1024)):
            current_index, trial_index, block_count, cost = trial_index, current_index, trial_count, trial_cost
