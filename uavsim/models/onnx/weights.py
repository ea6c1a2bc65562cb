"""Classification of an ONNX file's stored tensors. The format does not mark which of them are trained parameters."""

import re
from collections.abc import Iterable, Mapping

from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from uavsim.arrays import Shape
from uavsim.models.onnx.shapes import get_static_shape

INDEX_OR_MASK_TYPES = (TensorProto.INT32, TensorProto.INT64, TensorProto.UINT32, TensorProto.UINT64, TensorProto.BOOL)
_WEIGHT_NAME_PATTERN = re.compile(r"^onnx::|(weight|bias)(_[ih]h_l\d+(_reverse)?)?$|running_(mean|var)$")
# The names of the initializers that torch's exporters and graph optimisers fold the constants of `forward` into.
_FOLDED_CONSTANT_NAME_PATTERN = re.compile(
    r"/Constant(OfShape)?(_\d+)?_output_0$|^(new_)?(zeros|ones|full|eye|arange|linspace|tri[lu])(_like)?(_\d+)?$"
)
_SIGNATURE_KEY = "pkg.torch.export.ExportedProgram.graph_signature"
_FOLDED_FROM_KEY = "pkg.onnxscript.optimizer.folded_from"
_CONSTANT_OPERATORS = ("Constant", "ConstantOfShape")
_LAYOUT_OPERATORS = ("Cast", "Expand", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
# Input indices by operator. Buffers are stored but not trained.
_BUFFER_INPUTS = {
    "BatchNormalization": (3, 4),
    "Equal": (0, 1),
    "Gather": (1,),
    **dict.fromkeys(("ConvInteger", "MatMulInteger", "DynamicQuantizeMatMul"), (2, 3)),
    **dict.fromkeys(("DequantizeLinear", "QuantizeLinear"), (1, 2)),
    **dict.fromkeys(("QLinearAdd", "QLinearConv", "QLinearMatMul", "QLinearMul"), (1, 2, 4, 5, 6, 7)),
    "DynamicQuantizeLSTM": (8, 9, 10, 11),
    "MatMulIntegerToFloat": (2, 3, 4, 5),
    "MatMulNBits": (2, 3, 4),
    "QGemm": (1, 2, 4, 5, 7, 8),
}
_WEIGHT_INPUTS = {
    **dict.fromkeys(("Conv", "ConvTranspose", "Gemm", "InstanceNormalization", "LayerNormalization", "PRelu"), (1, 2)),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), (1, 2, 3)),
    "BatchNormalization": (1, 2, 3, 4),
}


def select_input_names(nodes: Iterable[NodeProto], indices: Mapping[str, tuple[int, ...]]) -> set[str]:
    return {name for node in nodes for index, name in enumerate(node.input) if index in indices.get(node.op_type, ())}


def find_weights_among_inputs(graph: GraphProto, shape_overrides: Mapping[str, Shape]) -> list[TensorProto]:
    """Return the weights that an export without parameters lists as inputs. An input in `shape_overrides` is data."""
    if any(len(tensor.dims) > 1 and tensor.data_type not in INDEX_OR_MASK_TYPES for tensor in graph.initializer):
        return []
    weight_names = select_input_names(graph.node, _WEIGHT_INPUTS)
    excluded_names = {*shape_overrides, *(tensor.name for tensor in graph.initializer)}
    return [
        TensorProto(name=value.name, dims=shape, data_type=value.type.tensor_type.elem_type)
        for value in graph.input[1:]
        if value.name not in excluded_names and (value.name in weight_names or _WEIGHT_NAME_PATTERN.search(value.name))
        if (shape := get_static_shape(value.type)) is not None
    ]


def find_buffer_names(graph: GraphProto) -> set[str]:
    """Return the names of the stored tensors that are not trained, such as running means and quantisation scales."""
    names = _add_source_names(graph, select_input_names(graph.node, _BUFFER_INPUTS) | _find_scale_names(graph))
    names.update(tensor.name for tensor in graph.initializer if _FOLDED_CONSTANT_NAME_PATTERN.search(str(tensor.name)))
    return names | _find_declared_buffer_names(graph)


def _find_declared_buffer_names(graph: GraphProto) -> set[str]:
    """Return the buffers and constants, including folded ones, that the metadata of `torch.onnx.export` declares."""
    signature = "".join(str(entry.value) for entry in graph.metadata_props if entry.key == _SIGNATURE_KEY)
    parameter_names = set(re.findall(r"PARAMETER target='(.*?)'", signature))
    folded_names = {
        value.name
        for value in (graph.value_info if signature else ())
        for entry in value.metadata_props
        if entry.key == _FOLDED_FROM_KEY and parameter_names.isdisjoint(re.findall(r"'(.*?)'", str(entry.value)))
    }
    # A folded zero bias keeps its metadata when a batch normalisation is fused into it.
    folded_names -= select_input_names(graph.node, dict.fromkeys(("Conv", "ConvTranspose", "Gemm"), (2,)))
    return folded_names | set(re.findall(r"(?:BUFFER|CONSTANT_TENSOR) target='(.*?)'", signature))


def find_untrained_constant_names(model: ModelProto) -> set[str]:
    """Return the outputs of Constant and ConstantOfShape nodes, unless the file stores its weights in such nodes."""
    graph = model.graph
    operators = {
        name: node.op_type for node in graph.node if node.op_type in _CONSTANT_OPERATORS for name in node.output
    }
    weight_names = _add_source_names(graph, select_input_names(graph.node, _WEIGHT_INPUTS | {"MatMul": (1,)}))
    if model.producer_name == "pytorch":  # it exports parameters as initializers, so a Constant is a fixed filter
        weight_names = {name for name in weight_names if operators.get(name) != "Constant"}
    initializer_count = sum(tensor.name in weight_names for tensor in graph.initializer)
    return set() if len(weight_names & operators.keys()) > initializer_count else operators.keys() - weight_names


def _add_source_names(graph: GraphProto, names: set[str]) -> set[str]:
    """Return `names`, and the names of the tensors that they are cast, reshaped or sliced from."""
    names = set(names)
    for node in reversed(graph.node):
        if node.op_type in _LAYOUT_OPERATORS and not names.isdisjoint(node.output):
            names.update(node.input[:1])
    return names


def _find_scale_names(graph: GraphProto) -> set[str]:
    """Return the scales and zero points of the Mul and Sub nodes that dequantise an integer weight or product."""
    integer_types = (TensorProto.INT8, TensorProto.UINT8)
    quantised_names = {tensor.name for tensor in graph.initializer if tensor.data_type in integer_types}
    scale_names: set[str] = set()
    for node in graph.node:
        has_quantised_input = not quantised_names.isdisjoint(node.input)
        if node.op_type in ("ConvInteger", "MatMulInteger", "DynamicQuantizeLinear"):
            quantised_names.update(node.output)
        elif has_quantised_input and node.op_type in (*_LAYOUT_OPERATORS, "Sub"):
            quantised_names.update(node.output)
            scale_names.update(node.input[1:] if node.op_type == "Sub" else ())  # a zero point
        elif has_quantised_input and node.op_type == "Mul":
            scale_names.update(name for name in node.input if name not in quantised_names)
    return scale_names
