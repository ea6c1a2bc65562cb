"""Execution of an ONNX file, node by node: with torch kernels, and with onnx's numpy code where that is vectorised."""

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from torch.utils.dlpack import from_dlpack

from uavsim.arrays import Shape
from uavsim.errors import InputError
from uavsim.models.geometry.access import AccessKind
from uavsim.models.graph import Graph, Operation
from uavsim.models.onnx.kernels import KERNELS, KernelNode
from uavsim.models.onnx.nodes import get_node_label, is_standard_domain, read_attributes
from uavsim.models.onnx.weights import find_weights_among_inputs
from uavsim.models.timing import Step, StepNetwork

_VECTORISED_NAMES = """
    Abs Add And ArgMax ArgMin Cast Ceil Clip Concat Cos Div Dropout Einsum Equal Exp Expand Flatten Floor Gather
    GlobalAveragePool Greater GreaterOrEqual Identity Less LessOrEqual Log Max Mean Min Mul Neg Not Or Pad
    Reciprocal ReduceL2 ReduceMax ReduceMean ReduceMin ReduceSum Reshape Sin Slice Split Sqrt Squeeze Sub Sum
    Tanh Tile Transpose Unsqueeze Where
"""
_SUPPORTED_OPERATORS = frozenset((*_VECTORISED_NAMES.split(), *KERNELS))
_RESIZE_OPERATORS = ("Resize", "Upsample")
_ABSENT_WEIGHT_ERRORS = (OSError, ValueError, onnx.checker.ValidationError)
_FALLBACK_HINT = (
    "Measure the torch module that it was exported from, or write `layer_times` from your runtime's profiler."
)
type _NodeFunction = Callable[..., Sequence[Any]]  # from the input arrays of a node to its outputs


def build_onnx_network(
    path: Path, graph: Graph, shapes: Mapping[str, Shape], *, requires_weights: bool = False
) -> StepNetwork:
    """Return the executable form of `path`, which with `shapes` imports as `graph`. Constant nodes run only once.

    With `requires_weights`, the outputs are those of the trained network. Otherwise only the work is.
    """
    model = onnx.inliner.inline_local_functions(onnx.load(path, format="protobuf", load_external_data=False))
    model.graph.initializer.extend(find_weights_among_inputs(model.graph, shapes))
    if requires_weights:
        _check_weights(model.graph, path.parent)
    values, steps = _build_initial_values(model.graph, graph, path.parent), []
    constants, operations = dict(values), deque(graph.operations)
    opsets = {"" if opset.domain == "ai.onnx" else opset.domain: opset.version for opset in model.opset_import}
    for node in model.graph.node:
        label = get_node_label(node)
        operation = operations.popleft() if operations and operations[0].name == label else None
        if not is_standard_domain(node) or (operation and node.op_type not in _SUPPORTED_OPERATORS):
            reason = f"cannot be measured: uavsim has no kernel of a runtime's speed for the operator {node.op_type}."
            raise InputError(f"{reason} {_FALLBACK_HINT}")
        try:
            if operation and _has_kernel(operation, requires_values=requires_weights):
                function = _bind_kernel(node, opsets[""], operation)
            else:
                function = _bind_reference(node, opsets)
            outputs = dict(zip(node.output, function(*(values[name] for name in node.input)), strict=False))
        except Exception as error:  # torch and onnx raise many types for an unsupported attribute or data type
            reason = f"cannot be measured: node {label} fails with {type(error).__name__}: {error!s:.200}."
            raise InputError(f"{reason} {_FALLBACK_HINT}") from error
        outputs.pop("", None)
        values |= outputs
        if operation:
            steps.append(Step(function, list(node.input), list(outputs)))
        else:
            constants |= outputs
    if operations:
        raise InputError(f"cannot be measured: node {operations[0].name} is in a subgraph. {_FALLBACK_HINT}")
    weight_names = {tensor.name for tensor in model.graph.initializer}
    input_name = next((value.name for value in model.graph.input if value.name not in weight_names), None)
    return StepNetwork(graph, steps, constants, input_name, [value.name for value in model.graph.output])


def _check_weights(onnx_graph: onnx.GraphProto, directory: Path) -> None:
    for tensor in onnx_graph.initializer:
        try:
            numpy_helper.to_array(tensor, str(directory))
        except _ABSENT_WEIGHT_ERRORS:
            reason = f"lacks the values of the weight {tensor.name:.100}, so its accuracy cannot be measured."
            raise InputError(f"{reason} Export it with its weights, or put their file beside it.") from None


def _build_initial_values(onnx_graph: onnx.GraphProto, graph: Graph, directory: Path) -> dict[str, Any]:
    """Return the weights, and inputs that are random in [0.5, 1.5): an index or mask therefore is 0 or 1."""
    rng = np.random.default_rng(0)
    values: dict[str, Any] = {tensor.name: _read_weight(tensor, directory, rng) for tensor in onnx_graph.initializer}
    inputs = [value for value in onnx_graph.input if value.name not in values]
    for value, tensor in zip(inputs, graph.inputs, strict=True):
        data_type = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        values[value.name] = rng.uniform(0.5, 1.5, tensor.shape).astype(data_type)
    return values | {"": None}  # the name of an omitted input


def _read_weight(tensor: onnx.TensorProto, directory: Path, rng: np.random.Generator) -> Any:
    """Return the values of `tensor` or, if they are absent, random ones: times depend only on the shape."""
    try:
        return numpy_helper.to_array(tensor, str(directory)).copy()
    except _ABSENT_WEIGHT_ERRORS:
        values = rng.random(tuple(tensor.dims), np.float32) * (2 / max(1, math.prod(tensor.dims[1:])))
        return np.asarray(values, helper.tensor_dtype_to_np_dtype(tensor.data_type))


def _has_kernel(operation: Operation, *, requires_values: bool) -> bool:
    is_approximate = operation.operator in _RESIZE_OPERATORS and operation.access.kind is not AccessKind.WINDOW
    return operation.operator in KERNELS and not (requires_values and is_approximate)


def _bind_kernel(node: onnx.NodeProto, opset: int, operation: Operation) -> _NodeFunction:
    schema_attributes = onnx.defs.get_schema(node.op_type, opset).attributes.values()
    defaults = {item.name: helper.get_attribute_value(item.default_value) for item in schema_attributes}
    attributes = {name: value for name, value in defaults.items() if value is not None} | read_attributes(node)
    kernel = KERNELS[node.op_type]
    kernel_node = KernelNode(attributes, operation.outputs[0].shape, operation.access.axes)

    def run_kernel(*arrays: Any) -> list[Any]:
        tensors = (None if array is None else from_dlpack(np.asarray(array)) for array in arrays)
        return [kernel(kernel_node, *tensors).numpy()]

    return run_kernel


def _bind_reference(node: onnx.NodeProto, opsets: dict[str, int]) -> _NodeFunction:
    inputs, outputs = (
        [helper.make_empty_tensor_value_info(name) for name in names if name] for names in (node.input, node.output)
    )
    evaluator = ReferenceEvaluator(helper.make_graph([node], "node", inputs, outputs), opsets=opsets)
    input_names = list(node.input)
    return lambda *arrays: list(evaluator.run(None, dict(zip(input_names, arrays, strict=True))))
