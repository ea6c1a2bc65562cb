"""The arrays that the compiled search reads and writes.

A slot is one core of a candidate host. Slot 0 is at the request's source, and the last slot is its destination.
"""

from typing import NamedTuple

import numpy as np

from uavsim.arrays import Floats, Ints
from uavsim.engine.kernel.state import Records, define_record
from uavsim.models.geometry import StripTables

WHOLE, STRIPS, SHARDS = range(3)
NO_CODEC = 0  # the other codec indices are 1 + their position among the permitted codecs
TIME, LOAD_TIME, WORK, WEIGHT_BYTES = range(4)  # the last axis of `SearchTables.layer_costs`
RATIO, ENCODING_MACS, DECODING_MACS, ACCURACY_LOSS = range(4)  # the last axis of `ModelTables.encodings`

# `host` is the first slot of the same node. `price` is the cost per second of computation, and `pool_fraction` is
# the slot's fraction of the speed of all cores nearby.
SLOT = define_record("host", "s_per_mac delay_s price pool_fraction")
# What is left of a slot's resources. Only `core_free_s` is by slot; the other fields are those of its `host`.
# `last_part` is scratch space.
RESOURCES = define_record("last_part", "core_free_s radio_free_s memory_bytes budget")
# A part has `size` rows or units from `start` on. `input_` and `output_` delimit its bits in the two cuts.
# `earlier_part` is the last part before it in its block that has the same host, or NONE.
PART = define_record(
    "slot start earlier_part",
    "size time_s load_s work weight_bytes activation_bits input_start input_stop output_start output_stop end_s",
)
# `previous` is a pool index. The float fields cover the plan up to this block, and `cost` includes `end_s`.
# `idle_s` is the time for which cores wait for the plan's inputs, weighted by their `pool_fraction`.
BLOCK = define_record(
    "start stop kind codec is_encoded part_count previous", "end_s idle_s channel_free_s accuracy_loss extra_cost cost"
)
# One of the cheapest plans that the refinement has found. Its blocks are consecutive in the pool.
FINALIST = define_record("first_index block_count hash", "cost")
# `has_` tells which resources a transfer occupies. `bytes_per_activation_bit` is 0 unless weights are resident.
CONTEXT = define_record(
    "has_radio_queues has_shared_channel random_state operation_count",
    "idle_price transfer_overhead_s collision_factor bytes_per_activation_bit",
)


class ModelTables(NamedTuple):
    """What depends only on the model. The fractions of each layer's time are indexed like `strips.lower_macs`."""

    strips: StripTables
    lower_fractions: Floats
    upper_fractions: Floats
    cut_bits: Floats
    encodings: Floats  # by codec and cut. The ratio is 1 where a codec has no effect
    loss_budget: float


class SearchTables(NamedTuple):
    """One request's model, candidate hosts and prices."""

    model: ModelTables
    context: Records  # a single CONTEXT record
    slots: Records
    layer_costs: Floats  # by layer and slot
    link_s_per_bit: Floats  # by sending and receiving slot
    link_cost_per_bit: Floats  # likewise: the price of the airtime and the energy


class BlockPool(NamedTuple):
    """Blocks with their parts, and the resources that remain after each. Entry 0 is the input at the source."""

    blocks: Records
    parts: Records  # by block and part
    resources: Records  # by block and slot
    order: Ints  # scratch space, by part


def allocate_pool(block_count: int, slot_count: int) -> BlockPool:
    shape = block_count, slot_count
    return BlockPool(
        np.zeros(block_count, BLOCK), np.zeros(shape, PART), np.zeros(shape, RESOURCES), np.zeros(slot_count, np.int64)
    )
