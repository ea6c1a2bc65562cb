"""Conversion of an ONNX file to a graph. Only the shapes of the weights are read, so their values may be absent."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import GraphProto, NodeProto, TensorProto, helper

from uavsim.arrays import Shape
from uavsim.errors import InputError
from uavsim.models.graph import MAX_OPERATION_COUNT, Graph, Tensor, Weight
from uavsim.models.onnx.access import describe_node
from uavsim.models.onnx.costs import count_node_macs, has_known_cost
from uavsim.models.onnx.nodes import get_node_label, get_subgraphs, is_shape_operator, is_standard_domain
from uavsim.models.onnx.shapes import ShapeInference, get_static_shape
from uavsim.models.onnx.weights import (
    INDEX_OR_MASK_TYPES,
    find_buffer_names,
    find_untrained_constant_names,
    find_weights_among_inputs,
    select_input_names,
)

_MAX_FILE_BYTES = 2**31  # the protobuf message size limit
_PACKED_TYPE_BITS = {"INT2": 2, "INT4": 4, "FLOAT4": 4, "FLOAT6": 6}
# The indices of the inputs that only configure an operator.
_OPTION_INPUTS = {
    **dict.fromkeys(("CastLike", "Clip", "Dropout", "OneHot", "Pow"), (1, 2, 3, 4)),
    **dict.fromkeys(("Pad", "Resize", "Slice", "Upsample"), (1, 2, 3, 4)),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), (4,)),
    "NonMaxSuppression": (2, 3, 4),
}


class _UnknownShapeError(InputError):
    """A tensor's shape cannot be inferred from the input shape."""


def read_onnx(
    path: Path, input_shape: Shape | None, pixels: int | None, shapes: Mapping[str, Shape], macs: Mapping[str, int]
) -> Graph:
    """Read `path`. `shapes` and `macs` are the user's overrides, by tensor name and by operator."""
    model = _load_model(path)
    model.graph.initializer.extend(find_weights_among_inputs(model.graph, shapes))
    converter = _GraphConverter(ShapeInference(model, path.parent, shapes), Graph(macs), model)
    converter.register_initializers(model.graph)
    inputs = [value for value in model.graph.input if value.name not in converter.tensors]
    converter.shapes.set_input_shapes(inputs, input_shape, pixels)
    converter.tensors |= {value.name: converter.build_tensor(value.name) for value in inputs}
    converter.graph.inputs += [converter.tensors[value.name] for value in inputs]
    converter.add_nodes(_find_live_nodes(model.graph))
    converter.graph.finalize_outputs(converter.get_tensor(value.name, "the output") for value in model.graph.output)
    converter.shapes.check_overrides_used()
    return converter.graph


def _load_model(path: Path) -> onnx.ModelProto:
    if (size_bytes := path.stat().st_size) >= _MAX_FILE_BYTES:
        raise InputError(f"is {size_bytes:,} B, but ONNX's limit is 2 GiB. Export the weights as external data.")
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        model = onnx.ModelProto()
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}.") from None
    if not model.graph.node or not model.opset_import or not _has_valid_names(model):
        raise InputError("is not an ONNX model. It may be corrupt, or a Git LFS pointer. Export or download it again.")
    if len(model.graph.node) > MAX_OPERATION_COUNT:
        raise InputError(f"has {len(model.graph.node):,} operations, but the limit is {MAX_OPERATION_COUNT:,}.")
    try:
        return onnx.inliner.inline_local_functions(model) if model.functions else model
    except (onnx.checker.ValidationError, RuntimeError) as error:
        raise InputError(f"has functions that cannot be inlined: {error}. Export it again.") from None


def _has_valid_names(model: onnx.ModelProto) -> bool:
    """Return whether every name is valid UTF-8. Protobuf returns bytes for an invalid name."""
    names = [opset.domain for opset in model.opset_import] + [value.name for value in model.graph.input]
    for node in model.graph.node:
        names += (node.name, node.op_type, node.domain, *node.input, *node.output)
    return all(isinstance(name, str) for name in names)


def _list_dependencies(node: NodeProto) -> list[str]:
    """Return the input names of `node`, and the names that its subgraphs capture from the enclosing scope."""
    names = [name for name in node.input if name]
    for subgraph in get_subgraphs(node):
        local_names = {value.name for value in subgraph.input} | {tensor.name for tensor in subgraph.initializer}
        local_names.update(*(child.output for child in subgraph.node))
        names += [name for child in subgraph.node for name in _list_dependencies(child) if name not in local_names]
        names += [value.name for value in subgraph.output if value.name not in local_names]
    return names


def _find_live_nodes(graph: GraphProto) -> list[NodeProto]:
    """Return the nodes that an output depends on, in file order. A runtime skips the other nodes."""
    producer_indices = {name: index for index, node in enumerate(graph.node) for name in node.output}
    pending_names, live_indices = [value.name for value in graph.output], set()
    while pending_names:
        if (index := producer_indices.get(pending_names.pop())) is not None and index not in live_indices:
            live_indices.add(index)
            pending_names += _list_dependencies(graph.node[index])
    return [graph.node[index] for index in sorted(live_indices)]


def _iter_subgraph_constants(node: NodeProto) -> Iterator[TensorProto]:
    for subgraph in get_subgraphs(node):
        yield from subgraph.initializer
        for child in subgraph.node:
            yield from (attribute.t for attribute in child.attribute if attribute.HasField("t"))
            yield from _iter_subgraph_constants(child)


def _get_element_bits(data_type: int) -> int:
    if data_type not in helper.get_all_tensor_dtypes() or data_type == TensorProto.STRING:
        raise InputError(f"has a non-numeric tensor (ONNX data type {data_type}). Export only the numeric subgraph.")
    packed_bits = (bits for name, bits in _PACKED_TYPE_BITS.items() if name in TensorProto.DataType.Name(data_type))
    return next(packed_bits, 8 * helper.tensor_dtype_to_np_dtype(data_type).itemsize)


def _build_weights(shape: Shape, data_type: int, *, is_parameter: bool = True) -> frozenset[Weight]:
    """Return a set with the `Weight` of a constant tensor, or an empty set if it is a scalar, INT64 or BOOL."""
    if min(shape, default=0) < 0:
        raise InputError(f"is corrupt: a weight has the shape {list(shape)}. Export it again.")
    if not shape or data_type in (TensorProto.INT64, TensorProto.BOOL):
        return frozenset()
    return frozenset([Weight(math.prod(shape), _get_element_bits(data_type), is_parameter)])


class _GraphConverter:
    def __init__(self, shapes: ShapeInference, graph: Graph, model: onnx.ModelProto) -> None:
        self.shapes, self.graph = shapes, graph
        self.tensors: dict[str, Tensor] = {}
        self._constant_names: set[str] = set()
        self._unknown_shape_operators: dict[str, str] = {}  # by output name
        self._untrained_constant_names = find_untrained_constant_names(model)
        self._buffer_names = find_buffer_names(model.graph) | self._untrained_constant_names

    def register_initializers(self, graph: GraphProto) -> None:
        sparse_placeholders = [
            TensorProto(name=sparse.values.name, dims=sparse.dims, data_type=sparse.values.data_type)
            for sparse in graph.sparse_initializer
        ]
        for tensor in (*graph.initializer, *sparse_placeholders):
            self.shapes.register_initializer(tensor)
            self._add_constant(tensor.name)

    def _add_constant(self, name: str, *, is_weight: bool = True) -> None:
        shape, data_type = self.shapes[name], self.shapes.tensor_types[name].tensor_type.elem_type
        weights = _build_weights(shape if is_weight else (), data_type, is_parameter=name not in self._buffer_names)
        self.tensors[name] = replace(self.build_tensor(name), weights=weights)
        self._constant_names.add(name)

    def build_tensor(self, name: str) -> Tensor:
        data_type = self.shapes.tensor_types[name].tensor_type.elem_type
        return Tensor(self.shapes[name], _get_element_bits(data_type), data_type in INDEX_OR_MASK_TYPES)

    def _check_shape_known(self, name: str) -> None:
        if name in self._unknown_shape_operators:
            raise _UnknownShapeError(
                f'the shape of "{name}", an output of {self._unknown_shape_operators[name]}, cannot be inferred. It '
                f'may depend on the data, or on a missing external file. Set it: shapes = {{ "{name}" = [1, 100] }}.'
            )

    def get_tensor(self, name: str, consumer_name: str) -> Tensor:
        self._check_shape_known(name)
        if name not in self.tensors:
            raise InputError(f'{consumer_name} reads "{name}", which no earlier node produces. Export the model again.')
        return self.tensors[name]

    def add_nodes(self, nodes: Iterable[NodeProto]) -> None:
        pending_nodes = deque(nodes)
        while pending_nodes:
            node = pending_nodes.popleft()
            try:
                if branch_nodes := self._inline_constant_if(node):
                    pending_nodes.extendleft(reversed(branch_nodes))
                else:
                    self._add_node(node)
            except _UnknownShapeError:
                pending_operators = [item.op_type for item in (node, *pending_nodes) if not has_known_cost(item)]
                self.graph.check_operator_costs(operator for operator in pending_operators if operator != "If")
                raise

    def _inline_constant_if(self, node: NodeProto) -> list[NodeProto]:
        """Return the nodes that replace `node` if it is an If with a constant condition, or else an empty list."""
        if node.op_type == "If" and node.input and (condition := self.shapes.evaluate(node.input[0])) is not None:
            for attribute in node.attribute:
                if attribute.name == ("then_branch" if condition.all() else "else_branch"):
                    self.register_initializers(attribute.g)
                    output_pairs = zip(attribute.g.output, node.output, strict=False)
                    identities = [helper.make_node("Identity", [inner.name], [outer]) for inner, outer in output_pairs]
                    return _find_live_nodes(attribute.g) + identities
        return []

    def _add_node(self, node: NodeProto) -> None:
        output_names, label = [name for name in node.output if name], get_node_label(node)
        dependencies = {name: self.get_tensor(name, label) for name in _list_dependencies(node)}
        self.shapes.infer_output_types(node, label)
        if self._is_weight_source(node):
            self._add_constant(output_names[0], is_weight=not self._is_fill_value(node))
            return
        option_names = select_input_names([node], _OPTION_INPUTS) if is_standard_domain(node) else set()
        inputs = [tensor for name, tensor in dependencies.items() if name not in option_names or tensor.weights is None]
        nested_constants = _iter_subgraph_constants(node)
        inputs += [Tensor((), weights=_build_weights(tuple(proto.dims), proto.data_type)) for proto in nested_constants]
        outputs = {name: tensor for name in output_names if (tensor := self._build_output(name, node, inputs))}
        if has_known_cost(node):  # the MAC count may depend on the shape of the first output
            self._check_shape_known(output_names[0])
        if "Conv" in node.op_type and 0 in self.shapes[node.output[0]]:
            raise self.shapes.build_mismatch_error(node, label, "the output has a dimension of size 0")
        macs = count_node_macs(node, [self.shapes[name] for name in node.input], self.shapes[node.output[0]])
        inputs = [] if is_shape_operator(node) else inputs
        activation_names = [name for name, tensor in dependencies.items() if tensor.weights is None]
        access = describe_node(node, self.shapes, activation_names)
        output_tensors = self.graph.add_operation(label, node.op_type, inputs, [*outputs.values()], macs, access=access)
        for name, tensor in zip(outputs, output_tensors, strict=True):
            is_index = tensor.weights and self.shapes.tensor_types[name].tensor_type.elem_type == TensorProto.INT64
            self.tensors[name] = replace(tensor, weights=frozenset()) if is_index else tensor

    def _is_fill_value(self, node: NodeProto) -> bool:
        """Return whether `node` is a constant that takes no memory, such as a scalar or the result of `torch.zeros`."""
        name = node.output[0]
        if node.op_type == "Constant" and math.prod(self.shapes[name]) <= 1:
            return True
        if name not in self._untrained_constant_names:
            return False
        values = [attribute.t.raw_data for attribute in node.attribute]
        return node.op_type == "ConstantOfShape" or any(data and not data.strip(b"\0") for data in values)

    def _is_weight_source(self, node: NodeProto) -> bool:
        """Detect weights produced by nodes: ConstantOfShape in weightless files, Identity for deduplicated weights."""
        return (
            node.op_type in ("Constant", "ConstantOfShape", "Identity")
            and is_standard_domain(node)
            and self._constant_names.issuperset(node.input)
            and get_static_shape(self.shapes.tensor_types[node.output[0]]) is not None
        )

    def _build_output(self, name: str, node: NodeProto, inputs: list[Tensor]) -> Tensor | None:
        """Return the output `name` of `node`, or None if its shape is unknown. Reading it then raises an error."""
        output_type = self.shapes.tensor_types[name]
        if get_static_shape(output_type) is not None:
            return self.build_tensor(name)
        if output_type.HasField("sequence_type") and has_known_cost(node):  # its size is the sum of the input sizes
            item_tensors = [tensor for tensor in inputs if tensor.weights is None or not tensor.is_index_or_mask]
            element_bits = max((item_tensor.element_bits for item_tensor in item_tensors), default=32)
            return Tensor((sum(item_tensor.element_count for item_tensor in item_tensors),), element_bits)
        self._unknown_shape_operators[name] = node.op_type
        return None
