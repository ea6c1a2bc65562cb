"""The division of a block among its parts, and what each part computes, holds and receives."""

from uavsim.engine.kernel.state import NONE, Record, Records
from uavsim.jit import compiled

from .state import LOAD_TIME, SHARDS, STRIPS, TIME, WEIGHT_BYTES, WHOLE, WORK, BlockPool, SearchTables


@compiled.inline
def copy_block(pool: BlockPool, source_index: int, target_index: int) -> None:
    """Copy a block with its parts, but without its resources."""
    pool.blocks[target_index] = pool.blocks[source_index]
    for part_index in range(pool.blocks[source_index].part_count):
        pool.parts[target_index, part_index] = pool.parts[source_index, part_index]


@compiled.inline
def count_divisions(tables: SearchTables, kind: int, start: int, stop: int) -> int:
    """Return the number of rows or units that the parts of a block partition, or 0 if it cannot be of `kind`."""
    strips = tables.model.strips
    if kind == STRIPS:
        return int(strips.row_counts[stop]) if strips.first_starts[stop] <= start else 0
    if kind == SHARDS:
        return int(strips.unit_counts[start]) if stop == start + 1 else 0
    return 1


@compiled.outline
def divide_block(tables: SearchTables, pool: BlockPool, index: int) -> bool:
    """Scale the parts' sizes to whole rows or units, drop the empty parts, and clear the costs of the others.

    Return False if the block cannot be of its kind. A block with one remaining part becomes WHOLE.
    """
    block, parts = pool.blocks[index], pool.parts[index]
    count, total_size, size_sum = count_divisions(tables, block.kind, block.start, block.stop), 0.0, 0.0
    for part in parts[: block.part_count]:
        total_size += part.size
    part_count = start = 0
    for part_index in range(block.part_count if total_size else 0):
        size_sum += parts[part_index].size
        stop = int(count * size_sum / total_size + 0.5)
        if stop > start:
            part = parts[part_count]
            part.slot, part.start, part.size = parts[part_index].slot, start, stop - start
            part.time_s = part.load_s = part.work = part.weight_bytes = part.activation_bits = 0.0
            part_count, start = part_count + 1, stop
    block.part_count = part_count
    if part_count == 1:
        block.kind = WHOLE
    return part_count > 0


@compiled.inline
def _set_bits(tables: SearchTables, block: Record, part: Record, layer: int) -> tuple[float, float, float]:
    """Return the part's activation bits in `layer`, and its fractions of the time and weights. Set its outer bits."""
    model, strips = tables.model, tables.model.strips
    time_fraction = weight_fraction = 1.0
    input_start = output_start = 0.0
    input_stop, output_stop = model.cut_bits[layer], model.cut_bits[layer + 1]
    if block.kind == STRIPS:
        top = strips.offsets[block.stop] + part.start
        bottom = top + int(part.size)
        time_fraction = model.upper_fractions[layer, bottom] - model.lower_fractions[layer, top]
        input_start, input_stop = strips.lower_bits[layer, top], strips.upper_bits[layer, bottom]
        output_start, output_stop = strips.lower_bits[layer + 1, top], strips.upper_bits[layer + 1, bottom]
    elif block.kind == SHARDS:
        time_fraction = part.size / strips.unit_counts[layer]
        input_stop = strips.shard_input_bits[layer, 0] + time_fraction * strips.shard_input_bits[layer, 1]
        output_stop = strips.shard_output_bits[layer, 0] + time_fraction * strips.shard_output_bits[layer, 1]
        replicated_bytes, divided_bytes = strips.shard_weight_bytes[layer, 0], strips.shard_weight_bytes[layer, 1]
        weight_fraction = (replicated_bytes + time_fraction * divided_bytes) / max(replicated_bytes + divided_bytes, 1)
    if layer == block.start:
        part.input_start, part.input_stop = input_start, input_stop
    if layer == block.stop - 1:
        part.output_start, part.output_stop = output_start, output_stop
    return input_stop - input_start + output_stop - output_start, time_fraction, weight_fraction


@compiled.outline
def add_layer_costs(tables: SearchTables, pool: BlockPool, index: int, start: int, stop: int) -> None:
    """Add the layers from `start` to before `stop` to the costs of the parts of block `index`."""
    block, costs = pool.blocks[index], tables.layer_costs
    tables.context[0].operation_count += block.part_count * (stop - start)
    for part in pool.parts[index, : block.part_count]:
        for layer in range(start, stop):
            activation_bits, time_fraction, weight_fraction = _set_bits(tables, block, part, layer)
            part.time_s += time_fraction * costs[layer, part.slot, TIME]
            part.work += time_fraction * costs[layer, part.slot, WORK]
            part.load_s += weight_fraction * costs[layer, part.slot, LOAD_TIME]
            part.weight_bytes += weight_fraction * costs[layer, part.slot, WEIGHT_BYTES]
            part.activation_bits = max(part.activation_bits, activation_bits)


@compiled.inline
def count_transfer_bits(producer_kind: int, producer: Record, consumer_kind: int, parts: Records, index: int) -> float:
    """Return the bits that part `index` of `parts` needs from `producer`, and that its host has not received.

    It is not positive if there are none.
    """
    consumer = parts[index]
    start, stop = consumer.input_start, consumer.input_stop
    if consumer.earlier_part != NONE:
        if consumer_kind == SHARDS or producer_kind == SHARDS:
            return 0.0
        start = max(start, parts[consumer.earlier_part].input_stop)
    if producer_kind == WHOLE:
        return float(stop - start)
    if producer_kind == STRIPS and consumer_kind == STRIPS:
        return float(min(producer.output_stop, stop) - max(producer.output_start, start))
    return float(producer.output_stop - producer.output_start)
