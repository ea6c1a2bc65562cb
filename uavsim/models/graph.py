"""The computation graph that every importer builds: operations on tensors, in execution order."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from uavsim.arrays import Shape
from uavsim.errors import InputError, format_suggestion
from uavsim.models.geometry.access import UNKNOWN, Access

MAX_OPERATION_COUNT = 200_000
# Operators of torch and of ONNX that can express a matrix product or a distance matrix: (x[:, None] * weight).sum(-1).
_PAIRWISE_OPERATORS = frozenset(("mul", "div", "sub", "addcmul", "Mul", "Div", "Sub"))
_ADD_OPERATORS = ("add", "Add")
_SUM_OPERATORS = frozenset(("sum", "nansum", "ReduceSum"))
_REDUCTION_OPERATORS = _SUM_OPERATORS | {
    *("mean", "norm", "linalg_vector_norm", "logsumexp", "amax", "amin", "max", "min"),
    *("ReduceMean", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSumExp", "ReduceMax", "ReduceMin"),
}


@dataclass(frozen=True, eq=False)
class Weight:
    """A stored tensor: a trained parameter, or a buffer such as a running mean. Both count towards memory."""

    element_count: int
    element_bits: int = 32
    is_parameter: bool = True


@dataclass(frozen=True, eq=False)
class Tensor:
    """An input or output of an operation."""

    shape: Shape
    element_bits: int = 32
    is_index_or_mask: bool = False  # if true, bit width settings do not apply
    weights: frozenset[Weight] | None = None  # a constant's source weights; None if it depends on the model's input

    @property
    def element_count(self) -> int:
        return math.prod(self.shape)

    @property
    def is_channels_last_image(self) -> bool:
        return len(self.shape) == 4 and self.shape[3] in (1, 3) and min(self.shape[1:3]) > 3


@dataclass(frozen=True)
class Operation:
    name: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    weights: frozenset[Weight]
    macs: int
    can_cut_before: bool = True
    operator: str = ""
    access: Access = UNKNOWN

    @property
    def label(self) -> str:
        return self.name if self.operator in self.name else f"{self.name}: {self.operator}"


class _PendingProduct(NamedTuple):
    """An element-wise operation that costs one MAC per output element if one of `reductions` reads its output."""

    operation_index: int
    reductions: frozenset[str]


@dataclass
class Graph:
    macs_overrides: Mapping[str, int] = field(default_factory=dict)  # the user's MACs per call, by operator
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)
    _operators: set[str] = field(default_factory=set)
    _unknown_cost_counts: Counter[str] = field(default_factory=Counter)
    _pending_products: dict[Tensor, _PendingProduct] = field(default_factory=dict)

    def add_operation(
        self,
        name: str,
        operator: str,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        macs: int | None,
        can_cut_before: bool = True,
        access: Access = UNKNOWN,
    ) -> Sequence[Tensor]:
        """Append an operation and return its output tensors. `macs` is None if the cost is unknown.

        Zero-cost operations on constants, such as transposing a weight, are folded: any host can compute them locally.
        """
        self._operators.add(operator)
        if (macs := self.macs_overrides.get(operator, macs)) is None:
            self._unknown_cost_counts[operator] += 1
        activations = tuple(tensor for tensor in inputs if tensor.weights is None)
        weights = frozenset(weight for tensor in inputs for weight in tensor.weights or ())
        if not activations and not macs:
            return [replace(tensor, weights=weights) for tensor in outputs]
        if len(self.operations) == MAX_OPERATION_COUNT:
            raise InputError(f"has more than the limit of {MAX_OPERATION_COUNT:,} operations. Use a shorter input.")
        operation = Operation(name, activations, tuple(outputs), weights, macs or 0, can_cut_before, operator, access)
        self.operations.append(operation)
        if not macs and outputs and operator not in self.macs_overrides:
            self._count_elementwise_macs(operator)
        return outputs

    def _count_elementwise_macs(self, operator: str) -> None:
        """Track the last operation, which has no MACs, to detect matrix products made of element-wise operators."""
        operation, index = self.operations[-1], len(self.operations) - 1
        output, input_count = operation.outputs[0], max(tensor.element_count for tensor in operation.inputs)
        parameter_count = sum(weight.element_count for weight in operation.weights if weight.is_parameter)
        has_parameters, is_broadcast = parameter_count > 1, output.element_count > input_count
        if operator in _PAIRWISE_OPERATORS and has_parameters and is_broadcast:
            self._set_macs_per_output_element(index)
        elif operator in (*_PAIRWISE_OPERATORS, *_ADD_OPERATORS) and is_broadcast:
            self._pending_products[output] = _PendingProduct(index, _REDUCTION_OPERATORS)
        elif operator in _PAIRWISE_OPERATORS and has_parameters:
            # The mean or maximum after a per-channel scale is pooling after a normalisation, which costs nothing.
            reductions = _SUM_OPERATORS if parameter_count < output.element_count else _REDUCTION_OPERATORS
            self._pending_products[output] = _PendingProduct(index, reductions)
        elif not has_parameters and all(tensor in self._pending_products for tensor in operation.inputs):
            product = self._pending_products[operation.inputs[0]]
            if operator in product.reductions:
                self._set_macs_per_output_element(product.operation_index)
            elif output.element_count == input_count:
                self._pending_products[output] = product

    def _set_macs_per_output_element(self, operation_index: int) -> None:
        operation = self.operations[operation_index]
        self.operations[operation_index] = replace(operation, macs=operation.outputs[0].element_count)

    def check_operator_costs(self, pending_operators: Iterable[str] = ()) -> None:
        """Raise InputError that lists each operator of unknown cost, including `pending_operators` not yet added."""
        pending_counts = Counter(operator for operator in pending_operators if operator not in self.macs_overrides)
        if operator_counts := self._unknown_cost_counts + pending_counts:
            operator_counts_text = ", ".join(
                f"{operator} (used {count}×)" for operator, count in operator_counts.items()
            )
            example_setting = f'operator_costs.{next(iter(operator_counts))} = "2 MMAC"'
            hint = f"Set the cost per call of each: {example_setting}."
            raise InputError(f"has operators of unknown cost: {operator_counts_text}. {hint}")

    def finalize_outputs(self, outputs: Iterable[Tensor]) -> None:
        self.check_operator_costs()
        for operator in sorted(self.macs_overrides.keys() - self._operators):
            suggestion = format_suggestion(operator, sorted(self._operators))
            raise InputError(f"is not an operator of this network. {suggestion}", f"operator_costs.{operator}")
        self.outputs = [tensor for tensor in dict.fromkeys(outputs) if tensor.weights is None]
        if not self.operations or not self.outputs:
            raise InputError("has no output that is computed from an input, so it has no layers to place.")
