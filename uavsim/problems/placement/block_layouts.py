"""What the parts of a plan's blocks compute and exchange. It does not depend on their hosts, so it is cached apart."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from uavsim.arrays import Floats
from uavsim.models import ModelProfile
from uavsim.models.geometry import PartCosts
from uavsim.problems.placement.plan_validation import WHOLE_SHARE, Share, check_shares
from uavsim.problems.placement.plans import Plan

type Inflow = tuple[int, int]  # a part of the previous block, and the bits that are needed of its output


@dataclass(frozen=True, eq=False)
class BlockLayout:
    """The layers from `start` to before `stop`, divided into parts."""

    model: ModelProfile
    start: int
    stop: int
    parts: tuple[PartCosts | None, ...]  # None for a whole block
    macs: Floats  # by part and layer
    fractions: Floats  # by part and layer: its share of the layer's time
    weight_bytes: Floats  # by part and layer
    weight_intervals: list[tuple[float, float]]  # by part, as in Task
    activation_bytes: list[int]  # by part

    def count_bits(self, part: int, previous: BlockLayout, producer: int, earlier_parts: list[int]) -> int:
        """Return the bits that `part` needs from `producer` and that none of `earlier_parts` needs."""
        if (geometry := self.model.geometry) is None:
            return self.model.cut_bits[self.start]
        received = [costs for index in earlier_parts if (costs := self.parts[index])]
        return geometry.count_transfer_bits(self.start, previous.parts[producer], self.parts[part], received)


@lru_cache(maxsize=2048)
def get_block_layout(model: ModelProfile, start: int, stop: int, shares: tuple[Share, ...]) -> BlockLayout:
    """Return the layout of a block whose parts have `shares`, or raise PlanError. A gather has no layers."""
    layers, cut_bits = model.layers[start:stop], np.array(model.cut_bits[start : stop + 1], np.float64)
    layer_macs = np.array([[layer.macs for layer in layers]], np.float64)
    if shares == (WHOLE_SHARE,):
        weight_bytes = np.array([[layer.memory_bytes for layer in layers]], np.float64)
        peak_bytes = int(np.ceil((cut_bits[:-1] + cut_bits[1:]).max(initial=0) / 8))
        fractions = np.ones_like(layer_macs)
        return BlockLayout(model, start, stop, (None,), layer_macs, fractions, weight_bytes, [(0, 1)], [peak_bytes])
    check_shares(model, start, stop, shares)
    geometry = model.geometry
    assert geometry
    all_rows, unit_count = (0, geometry.row_counts[stop]), geometry.unit_counts[start]
    parts = tuple(
        geometry.compute_shard(start, range(*outputs))
        if outputs
        else geometry.compute_tile(start, stop, range(*rows or all_rows), range(*columns) if columns else None)
        for rows, columns, outputs in shares
    )
    macs = np.array([part.layer_macs for part in parts], np.float64)
    # A layer without MACs can have a measured time, which its parts share like its output.
    output_fractions = np.array([part.cut_bits[1:] for part in parts]) / np.maximum(cut_bits[1:], 1)
    return BlockLayout(
        model,
        start,
        stop,
        parts,
        macs,
        np.divide(macs, layer_macs, out=output_fractions, where=layer_macs > 0),
        np.array([part.layer_weight_bytes for part in parts], np.float64),
        [(outputs[0] / unit_count, outputs[1] / unit_count) if outputs else (0, 1) for *_, outputs in shares],
        [part.activation_bytes for part in parts],
    )


def get_plan_layout(model: ModelProfile, plan: Plan, block_index: int) -> BlockLayout:
    """Return the layout of one block of the normalized `plan`."""
    start, block = plan.blocks[block_index - 1].stop if block_index else 0, plan.blocks[block_index]
    return get_block_layout(model, start, block.stop, tuple([part[1:] for part in block.parts]))


@lru_cache(maxsize=2048)
def list_inflows(previous: BlockLayout, layout: BlockLayout) -> list[list[Inflow]]:
    """Return, for each part of `layout`, the parts of `previous` whose output it needs."""
    is_candidate = np.ones((len(layout.parts), len(previous.parts)), np.bool_)
    needed = [part.needed for part in layout.parts if part and part.needed]
    made = [part.made for part in previous.parts if part and part.made]
    if needed and made:  # most pairs of tiles are disjoint
        needed_bounds, made_bounds = (
            np.array([[[(axis.start, axis.stop) for axis in region] for region in regions] for regions in parts])
            for parts in (needed, made)
        )
        starts = np.maximum(needed_bounds[:, None, ..., 0], made_bounds[..., 0])
        is_candidate = (starts < np.minimum(needed_bounds[:, None, ..., 1], made_bounds[..., 1])).all(3).any(2)
    inflows: list[list[Inflow]] = [[] for _ in layout.parts]
    for part, producer in np.argwhere(is_candidate).tolist():
        inflows[part].append((producer, layout.count_bits(part, previous, producer, [])))
    return inflows
