"""Derivation of a layer's sharding from its operations."""

from collections.abc import Mapping, Sequence

from uavsim.models.geometry.access import ADD, ELEMENTWISE, RESHAPE, UNDIVIDED, AccessKind, Division, map_division
from uavsim.models.geometry.layers import LayerGeometry, Sharding
from uavsim.models.graph import Operation, Tensor, Weight

_LINEAR_KINDS = (AccessKind.RESHAPE, AccessKind.PERMUTE, AccessKind.ADD)


def derive_sharding(
    operations: Sequence[Operation], input_bits: Mapping[Tensor, int], output_bits: Mapping[Tensor, int]
) -> Sharding | str:
    """Return the sharding of a layer, or the reason why it has none. The mappings hold the tensors of its cuts.

    The last product is divided by its outputs. If it is a dense layer after other products, it is divided by its
    inputs instead, and each shard yields a partial sum. No product may be repeated in several shards.
    """
    products = [operation for operation in operations if operation.macs]
    if any(item.access.kind not in (AccessKind.DENSE, AccessKind.BATCHED_PRODUCT) for item in products):
        return "it has MACs outside dense layers and attention"
    is_partial_sum = len(products) > 1 and products[-1].access.kind is AccessKind.DENSE
    if not products or (division := _choose_division(products, is_partial_sum)) == UNDIVIDED:
        return LayerGeometry.shard_obstacle
    last, last_index = products[-1], operations.index(products[-1])
    if (epilogue := _find_epilogue(operations[last_index:], list(output_bits), is_partial_sum)) is None:
        return f'the operations after "{last.label}" need its whole output, and change the size of the cut'
    sent_index, result_fraction = last_index + epilogue[0], epilogue[1]
    demands = _Demands({*output_bits, *(x for operation in operations[sent_index:] for x in operation.inputs)})
    for operation in operations[last_index + 1 : sent_index]:
        demands.divisions |= dict.fromkeys(operation.inputs, UNDIVIDED)
    if is_partial_sum:
        demands.add_demand(last.inputs[0], division)
        demands.replicated_weights.update(sorted(last.weights, key=lambda weight: weight.element_count)[:-1])
    else:
        demands.divisions[last.outputs[0]] = division
    for operation in reversed(operations[: last_index if is_partial_sum else last_index + 1]):
        if not demands.propagate(operation) and operation.macs:
            return f'every shard would repeat its operation "{operation.label}"'
    is_per_unit = not is_partial_sum and last.access.kind is AccessKind.DENSE
    for operation in operations[last_index + 1 :]:
        is_per_unit &= operation.access in (RESHAPE, ADD, ELEMENTWISE)
        demands.add_weights(operation, division.part_count if is_per_unit else None)
    weight_bits = {x: x.element_count * x.element_bits for operation in operations for x in operation.weights}
    replicated_bits = sum(bits for x, bits in input_bits.items() if demands.divisions.get(x) == UNDIVIDED)
    return Sharding(
        division.part_count,
        replicated_bits / (sum(input_bits.values()) or 1),
        result_fraction if is_partial_sum else 0.0,
        sum(weight_bits[weight] for weight in demands.replicated_weights) / (sum(weight_bits.values()) or 1),
    )


def _choose_division(products: Sequence[Operation], is_partial_sum: bool) -> Division:
    """Return the division of the last product's input if `is_partial_sum`, and otherwise that of its output."""
    last = products[-1]
    shapes = [item.outputs[0].shape for item in products if item.access.kind is AccessKind.BATCHED_PRODUCT]
    if not last.inputs or not last.outputs[0].shape or any(len(shape) < 3 for shape in shapes):
        return UNDIVIDED
    if not is_partial_sum:
        return Division.from_axis(last.outputs[0].shape, -3 if shapes else -1)
    width = last.inputs[0].shape[-1]
    unit_count = shapes[-1][-3] if shapes else width
    return Division(unit_count, width // unit_count) if unit_count > 1 and width % unit_count == 0 else UNDIVIDED


def _find_epilogue(
    operations: Sequence[Operation], cut: Sequence[Tensor], is_partial_sum: bool
) -> tuple[int, float] | None:
    """Return how many of `operations`, which start with the last product, a shard runs before it sends its tensors.

    It sends them as soon as they have the size of `cut`, and the receiver runs the rest, which has no MACs. The second
    value is the fraction of the sent bits that depends on the product. Return None if the sizes never match.
    """

    def count_bits(tensors: Sequence[Tensor] | set[Tensor]) -> int:
        return sum(tensor.element_count * tensor.element_bits for tensor in tensors)

    results = set(operations[0].outputs)
    for count in range(1, len(operations) + 1):
        live_tensors = set(cut)
        for operation in reversed(operations[count:]):
            live_tensors = live_tensors.difference(operation.outputs).union(operation.inputs)
        if count_bits(live_tensors) == count_bits(cut):
            return count, count_bits(live_tensors & results) / (count_bits(cut) or 1)
        access = operations[count].access
        if access.kind not in _LINEAR_KINDS and (is_partial_sum or access != ELEMENTWISE):
            break
        if results.intersection(operations[count].inputs):
            results.update(operations[count].outputs)
    return None


class _Demands:
    """What a shard needs of each tensor: its own parts of a division, or all of it if the division is UNDIVIDED."""

    def __init__(self, sent_tensors: set[Tensor]) -> None:
        self.divisions: dict[Tensor, Division] = {}
        self.replicated_weights: set[Weight] = set()
        self._sent_tensors = sent_tensors

    def add_demand(self, tensor: Tensor, division: Division) -> None:
        if self.divisions.setdefault(tensor, division) != division:
            self.divisions[tensor] = UNDIVIDED

    def add_weights(self, operation: Operation, divided_width: int | None) -> None:
        """Replicate the weights of `operation`, except those with one element for each of `divided_width` columns."""
        self.replicated_weights.update(x for x in operation.weights if x.element_count != divided_width)

    def propagate(self, operation: Operation) -> bool:
        """Add the demands of `operation` on its inputs, and return whether the shards divide its work."""
        outputs = [x for x in operation.outputs if x in self.divisions or x in self._sent_tensors]
        demands = [(x.shape, self.divisions.get(x, UNDIVIDED)) for x in outputs]
        for tensor in operation.inputs:
            for shape, division in demands:
                input_division = map_division(operation.access, division, shape, tensor.shape, True)
                self.add_demand(tensor, input_division or UNDIVIDED)
        if not demands or any(division == UNDIVIDED for _, division in demands):
            self.add_weights(operation, None)
            return False
        shape, division = demands[0]
        axis = (division.find_axis(shape) or (None,))[0]
        if operation.access.kind is not AccessKind.DENSE or axis != -1:
            self.add_weights(operation, shape[-1] if axis == -1 and not operation.access.axes else None)
        return axis is not None
