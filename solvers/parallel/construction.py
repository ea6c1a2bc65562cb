"""A dynamic program over cuts and layouts. A layout is one slot, or the best k slots with strips or with shards.

A label is the cheapest known plan that ends at one cut with one layout: an entry of the pool.
"""

import math

from uavsim.arrays import Floats
from uavsim.engine.kernel.state import NONE
from uavsim.jit import compiled

from .blocks import add_layer_costs, copy_block, count_divisions, divide_block
from .estimation import schedule_block, schedule_result
from .state import ACCURACY_LOSS, DECODING_MACS, ENCODING_MACS, NO_CODEC, SHARDS, STRIPS, WHOLE, BlockPool, SearchTables

_INPUT, _TRIAL, _FIRST_LABEL = range(3)  # pool indices
_GATHERING_SLOT_COUNT = 2  # these slots try to gather from every split label, and the others from the cheapest
_MAX_FAILURE_COUNT = 5  # after this many layers without a cheaper label, only the block from the input is tried


def count_labels(layer_count: int, slot_count: int, split_count: int) -> int:
    """Return the pool size that `construct_plan` requires, where `split_count` is the length of its `shares`."""
    return _FIRST_LABEL + (layer_count + 1) * (slot_count + 2 * split_count + 2)


@compiled.inline
def _locate_labels(tables: SearchTables, shares: Floats, cut: int) -> tuple[int, int, int]:
    """Return the pool indices of the cut's first whole label, its first split label, and its cheapest label's copy.

    The copy of its cheapest whole label follows that.
    """
    first_index = _FIRST_LABEL + cut * (len(tables.slots) + 2 * len(shares) + 2)
    return first_index, first_index + len(tables.slots), first_index + len(tables.slots) + 2 * len(shares)


@compiled.inline
def _store_label(tables: SearchTables, pool: BlockPool, source_index: int, label_index: int) -> bool:
    if not pool.blocks[source_index].cost < pool.blocks[label_index].cost:
        return False
    copy_block(pool, source_index, label_index)
    for slot_index in range(len(tables.slots)):
        pool.resources[label_index, slot_index] = pool.resources[source_index, slot_index]
    return True


@compiled.inline
def _relax_label(
    tables: SearchTables, pool: BlockPool, previous_index: int, label_index: int, codec: int, max_cost: float
) -> bool:
    """Append the trial block to `previous_index`, and store it in `label_index` if that is cheaper."""
    trial, previous = pool.blocks[_TRIAL], pool.blocks[previous_index]
    min_time_s, work_cost = math.inf, 0.0
    for part in pool.parts[_TRIAL, : trial.part_count]:
        min_time_s = min(min_time_s, part.time_s)
        work_cost += tables.slots[part.slot].price * part.time_s
    if not previous.cost + min_time_s + work_cost < min(pool.blocks[label_index].cost, max_cost):
        return False
    encoding, slot = tables.model.encodings[codec, trial.start], tables.slots[pool.parts[_TRIAL, 0].slot]
    is_affordable = previous.accuracy_loss + encoding[ACCURACY_LOSS] <= tables.model.loss_budget
    is_stored, has_work = False, (encoding[ENCODING_MACS] + encoding[DECODING_MACS]) * slot.s_per_mac > 0
    for is_encoded in range(int(is_affordable and not has_work), 1 + is_affordable):
        trial.codec = codec if is_encoded else NO_CODEC
        schedule_block(tables, pool, previous_index, _TRIAL)
        is_stored |= _store_label(tables, pool, _TRIAL, label_index)
    return is_stored


@compiled.inline
def _relax_whole_label(
    tables: SearchTables, pool: BlockPool, shares: Floats, stop: int, slot_index: int, codec: int, max_cost: float
) -> None:
    """Extend the slot's block at the previous cut by one layer, or start a block after another label there."""
    first_index, _, best_index = _locate_labels(tables, shares, stop - 1)
    trial, label_index = pool.blocks[_TRIAL], _locate_labels(tables, shares, stop)[0] + slot_index
    if pool.blocks[first_index + slot_index].cost < math.inf:
        copy_block(pool, first_index + slot_index, _TRIAL)
        trial.stop = stop
        add_layer_costs(tables, pool, _TRIAL, stop - 1, stop)
        schedule_block(tables, pool, trial.previous, _TRIAL)
        _store_label(tables, pool, _TRIAL, label_index)
    trial.start, trial.stop, trial.kind, trial.part_count = stop - 1, stop, WHOLE, 1
    pool.parts[_TRIAL, 0].slot, pool.parts[_TRIAL, 0].size = slot_index, 1.0
    divide_block(tables, pool, _TRIAL)
    add_layer_costs(tables, pool, _TRIAL, stop - 1, stop)
    last_index = first_index + len(tables.slots) if slot_index < _GATHERING_SLOT_COUNT else best_index
    for previous_index in range(best_index + 1, last_index - 1, -1):
        _relax_label(tables, pool, previous_index, label_index, codec, max_cost)


@compiled.inline
def _relax_split_label(
    tables: SearchTables, pool: BlockPool, shares: Floats, stop: int, layout: int, codec: int, max_cost: float
) -> None:
    """Try blocks of growing length that end at `stop`, each after the same layout and after the cheapest labels."""
    trial, split_index = pool.blocks[_TRIAL], layout % len(shares)
    trial.start, trial.stop, trial.kind = stop - 1, stop, STRIPS if layout < len(shares) else SHARDS
    trial.part_count = len(tables.slots) - 1
    for slot_index in range(trial.part_count):
        part = pool.parts[_TRIAL, slot_index]
        part.slot, part.size = slot_index, shares[split_index, slot_index]
    if not divide_block(tables, pool, _TRIAL) or trial.kind == WHOLE:
        return
    label_index, failure_count = _locate_labels(tables, shares, stop)[1] + layout, 0
    for start in range(stop - 1, -1, -1):
        if not count_divisions(tables, trial.kind, start, stop):
            return
        trial.start = start
        add_layer_costs(tables, pool, _TRIAL, start, start + 1)
        if start and failure_count >= _MAX_FAILURE_COUNT:
            continue
        _, first_index, best_index = _locate_labels(tables, shares, start)
        failure_count += 1
        for previous_index in (first_index + layout, best_index, best_index + 1):
            is_repeated = previous_index == best_index and pool.blocks[best_index].cost in (
                pool.blocks[first_index + layout].cost,
                pool.blocks[best_index + 1].cost,
            )
            if not is_repeated and _relax_label(tables, pool, previous_index, label_index, codec, max_cost):
                failure_count = 0


@compiled.entry_point
def construct_plan(tables: SearchTables, pool: BlockPool, shares: Floats, codec: int, max_cost: float) -> int:
    """Return the pool index of the last block of the cheapest plan, or NONE if none is below `max_cost`.

    `shares` has the relative part sizes, by split and slot. The plan uses no codec other than `codec`.
    """
    layer_count = len(tables.model.cut_bits) - 1
    for block in pool.blocks[_FIRST_LABEL : _locate_labels(tables, shares, layer_count + 1)[0]]:
        block.cost = math.inf
    _store_label(tables, pool, _INPUT, _locate_labels(tables, shares, 0)[2] + 1)
    for stop in range(1, layer_count + 1):
        for slot_index in range(len(tables.slots) - 1):
            _relax_whole_label(tables, pool, shares, stop, slot_index, codec, max_cost)
        for layout in range(2 * len(shares)):
            _relax_split_label(tables, pool, shares, stop, layout, codec, max_cost)
        first_index, split_index, best_index = _locate_labels(tables, shares, stop)
        for index in range(first_index, best_index):
            _store_label(tables, pool, index, best_index)
            if index < split_index:
                _store_label(tables, pool, index, best_index + 1)
    last_index = NONE
    first_index, _, best_index = _locate_labels(tables, shares, layer_count)
    for index in range(first_index, best_index):
        cost = schedule_result(tables, pool, index, _TRIAL) if pool.blocks[index].cost < max_cost else math.inf
        if cost < max_cost:
            last_index, max_cost = index, cost
    return last_index
