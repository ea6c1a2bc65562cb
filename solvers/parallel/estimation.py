"""The search's estimate of a plan's latency: each core, radio and shared channel is a FIFO queue."""

import math

from uavsim.engine.kernel.state import NONE, Record, Records
from uavsim.jit import compiled

from .blocks import count_transfer_bits
from .state import ACCURACY_LOSS, DECODING_MACS, ENCODING_MACS, RATIO, WHOLE, BlockPool, SearchTables

_ROUNDING_MARGIN_BYTES = 64  # the evaluator rounds each task's memory up
_PART_COST_S = 1e-4  # about the time that it takes to compile and forecast one more part


@compiled.inline
def _sort_by_end_time(pool: BlockPool, index: int) -> None:
    """Write the part indices of block `index` to `pool.order`, by insertion sort."""
    parts, order = pool.parts[index], pool.order
    for part_index in range(pool.blocks[index].part_count):
        position = part_index
        while position and parts[order[position - 1]].end_s > parts[part_index].end_s:
            order[position] = order[position - 1]
            position -= 1
        order[position] = part_index


@compiled.inline
def _schedule_computation(
    tables: SearchTables, block: Record, resources: Records, slot_index: int, ready_s: float, time_s: float
) -> float:
    """Queue a computation of `time_s` at a slot, and return its end time."""
    block.extra_cost += tables.slots[slot_index].price * time_s
    block.idle_s += tables.slots[slot_index].pool_fraction * max(0.0, ready_s - resources[slot_index].core_free_s)
    resources[slot_index].core_free_s = max(resources[slot_index].core_free_s, ready_s) + time_s
    return float(resources[slot_index].core_free_s)


@compiled.inline
def _schedule_transfer(
    tables: SearchTables, block: Record, resources: Records, sender: int, receiver: int, ready_s: float, bits: float
) -> float:
    """Queue a transfer between the hosts of two slots, and return its end time."""
    context = tables.context[0]
    time_s = bits * tables.link_s_per_bit[sender, receiver] + context.transfer_overhead_s
    block.extra_cost += bits * tables.link_cost_per_bit[sender, receiver]
    end_s = ready_s + time_s
    if context.has_radio_queues:
        sending, receiving = resources[tables.slots[sender].host], resources[tables.slots[receiver].host]
        if context.has_shared_channel:
            is_contended = block.channel_free_s > max(ready_s, sending.radio_free_s)
            channel_s = time_s * (context.collision_factor if is_contended else 1.0)
            sending.radio_free_s = block.channel_free_s = max(block.channel_free_s, ready_s) + channel_s
        else:
            sending.radio_free_s = max(sending.radio_free_s, ready_s) + time_s
            receiving.radio_free_s = max(receiving.radio_free_s, ready_s) + time_s
        end_s = max(sending.radio_free_s, receiving.radio_free_s)
    return float(end_s + tables.slots[receiver].delay_s)


@compiled.inline
def _schedule_inputs(tables: SearchTables, pool: BlockPool, index: int) -> None:
    """Set each part's `end_s` to the time at which its host has its decoded input."""
    block, resources, slots = pool.blocks[index], pool.resources[index], tables.slots
    previous, encoding = pool.blocks[block.previous], tables.model.encodings[block.codec, block.start]
    parts = pool.parts[index, : block.part_count]
    for part_index, part in enumerate(parts):
        host = resources[slots[part.slot].host]
        part.end_s, part.earlier_part, host.last_part = 0.0, host.last_part, part_index
    _sort_by_end_time(pool, block.previous)
    for producer_index in pool.order[: previous.part_count]:
        producer = pool.parts[block.previous, producer_index]
        for consumer_index, consumer in enumerate(parts):
            bits, end_s = (
                count_transfer_bits(previous.kind, producer, block.kind, parts, consumer_index),
                producer.end_s,
            )
            if bits <= 0 and (previous.kind != WHOLE or consumer.earlier_part != NONE):
                continue
            sender, receiver = producer.slot, consumer.slot
            if slots[sender].host != slots[receiver].host:
                tables.context[0].operation_count += 2
                block.is_encoded = encoding[RATIO] < 1
                if encoding[ENCODING_MACS]:
                    time_s = bits * encoding[ENCODING_MACS] * slots[sender].s_per_mac
                    end_s = _schedule_computation(tables, block, resources, sender, end_s, time_s)
                end_s = _schedule_transfer(tables, block, resources, sender, receiver, end_s, bits * encoding[RATIO])
                if encoding[DECODING_MACS]:
                    time_s = bits * encoding[DECODING_MACS] * slots[receiver].s_per_mac
                    end_s = _schedule_computation(tables, block, resources, receiver, end_s, time_s)
            consumer.end_s = max(consumer.end_s, end_s)
    for part in parts:
        if part.earlier_part != NONE and part.input_start < parts[part.earlier_part].input_stop:
            part.end_s = max(part.end_s, parts[part.earlier_part].end_s)
    block.accuracy_loss += encoding[ACCURACY_LOSS] if block.is_encoded else 0.0


@compiled.outline
def schedule_block(tables: SearchTables, pool: BlockPool, previous_index: int, index: int) -> float:
    """Append block `index` to the plan that ends with `previous_index`. Return its cost, infinite if infeasible."""
    block, previous, context = pool.blocks[index], pool.blocks[previous_index], tables.context[0]
    resources, parts = pool.resources[index], pool.parts[index, : block.part_count]
    context.operation_count += 8 + len(tables.slots) // 4 + block.part_count * (4 + previous.part_count // 4)
    for slot_index in range(len(tables.slots)):
        resources[slot_index] = pool.resources[previous_index, slot_index]
        resources[slot_index].last_part = NONE
    block.previous, block.is_encoded, block.end_s = previous_index, False, 0.0
    block.channel_free_s, block.accuracy_loss = previous.channel_free_s, previous.accuracy_loss
    block.extra_cost, block.idle_s = previous.extra_cost + _PART_COST_S * block.part_count, previous.idle_s
    _schedule_inputs(tables, pool, index)
    is_feasible = block.accuracy_loss <= tables.model.loss_budget
    _sort_by_end_time(pool, index)
    for part_index in pool.order[: block.part_count]:
        part = parts[part_index]
        if block.stop > block.start:
            ready_s = part.end_s + part.load_s
            part.end_s = _schedule_computation(tables, block, resources, part.slot, ready_s, part.time_s)
            host = resources[tables.slots[part.slot].host]
            host.memory_bytes -= part.weight_bytes + part.activation_bits * context.bytes_per_activation_bit
            host.memory_bytes -= _ROUNDING_MARGIN_BYTES * (block.kind != WHOLE)
            host.budget -= part.work
            is_feasible &= host.memory_bytes >= 0 and host.budget >= 0
        block.end_s = max(block.end_s, part.end_s)
    block.cost = block.end_s + block.extra_cost + context.idle_price * block.idle_s
    if not (is_feasible and block.cost < math.inf):
        block.cost = math.inf
    return float(block.cost)


@compiled.outline
def schedule_result(tables: SearchTables, pool: BlockPool, previous_index: int, index: int) -> float:
    """Make block `index` the delivery of the result of block `previous_index`. Return the whole plan's cost."""
    block, part, cut_bits = pool.blocks[index], pool.parts[index, 0], tables.model.cut_bits
    block.start = block.stop = len(cut_bits) - 1
    block.kind, block.codec, block.part_count = WHOLE, 0, 1
    part.slot, part.input_start, part.input_stop = len(tables.slots) - 1, 0.0, cut_bits[block.stop]
    return schedule_block(tables, pool, previous_index, index)
