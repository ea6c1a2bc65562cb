"""The multiply-accumulate (MAC) counts of ONNX operators, computed from their tensor shapes."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import onnx

from uavsim.arrays import Shape
from uavsim.models.onnx.nodes import is_standard_domain, read_attributes


class _NodeSignature(NamedTuple):
    """The shapes and attributes of a node. An omitted input has the shape ()."""

    input_shapes: Sequence[Shape]
    output_element_count: int  # of the node's first output
    attributes: dict[str, Any]


def _count_recurrent_macs(node: _NodeSignature) -> int:
    data_shape, input_weight_shape, state_weight_shape = node.input_shapes[:3]
    return data_shape[0] * data_shape[1] * (math.prod(input_weight_shape) + math.prod(state_weight_shape))


def _count_attention_macs(node: _NodeSignature) -> int:
    query_shape, key_shape = node.input_shapes[:2]
    past_key_count = node.input_shapes[4][-2] if len(node.input_shapes) > 4 and node.input_shapes[4] else 0
    return (math.prod(query_shape) + node.output_element_count) * (key_shape[-2] + past_key_count)


def _count_einsum_macs(node: _NodeSignature) -> int | None:
    """Return the MAC count of an Einsum, or None for three or more operands, where the contraction order matters."""
    if len(node.input_shapes) != 2:
        return 0 if len(node.input_shapes) == 1 else None
    input_terms, arrow, output_term = node.attributes["equation"].decode().replace(" ", "").partition("->")
    axis_sizes: dict[str, int] = {}
    for term, shape in zip(input_terms.split(","), node.input_shapes, strict=True):
        prefix, _, suffix = term.partition("...")
        for axis, size in (*zip(prefix, shape, strict=False), *zip(suffix[::-1], shape[::-1], strict=False)):
            axis_sizes[axis] = max(size, axis_sizes.get(axis, 0))
    summed_axes = [axis for axis in axis_sizes if (axis not in output_term if arrow else input_terms.count(axis) > 1)]
    return node.output_element_count * math.prod(axis_sizes[axis] for axis in summed_axes) if summed_axes else 0


_ELEMENTWISE_NAMES = """
    Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Ceil Clip Cos Cosh
    Div Equal Erf Exp Expm1 Floor Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual Log Log1p Max Mean Min Mod Mul
    Neg Not Or Pow Reciprocal Round Sign Sin Sinh Sqrt Sub Sum Tan Tanh Where Xor

    Celu Elu Gelu HardSigmoid HardSwish LeakyRelu Mish PRelu Relu Selu Shrink Sigmoid Softplus Softsign Swish
    ThresholdedRelu
"""
ELEMENTWISE_OPERATORS = frozenset(_ELEMENTWISE_NAMES.split())
# These also take a few instructions per input or output element. Published MAC counts omit both groups.
_ZERO_COST_OPERATORS = """
    Hardmax LogSoftmax RotaryEmbedding Softmax

    BatchNormalization GroupNormalization InstanceNormalization LRN LayerNormalization LpNormalization
    MeanVarianceNormalization RMSNormalization

    AffineGrid AveragePool GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample LpPool MaxPool MaxRoiPool MaxUnpool
    Resize RoiAlign Upsample

    ArgMax ArgMin CumProd CumSum ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum ReduceSumSquare TopK

    BitCast Cast CastLike DequantizeLinear DynamicQuantizeLinear QuantizeLinear

    CenterCropPad Col2Im Compress Concat ConcatFromSequence DepthToSpace Dropout Expand Flatten Gather GatherElements
    GatherND Identity NonZero OneHot Pad Reshape ReverseSequence Scatter ScatterElements ScatterND SequenceAt
    SequenceConstruct SequenceEmpty SequenceInsert Slice SpaceToDepth Split SplitToSequence Squeeze TensorScatter Tile
    Transpose Trilu Unsqueeze

    Bernoulli Constant ConstantOfShape EyeLike RandomNormal RandomNormalLike RandomUniform RandomUniformLike Range
    Shape Size
"""
_CONVOLUTIONS = ("Conv", "ConvInteger", "DeformConv")
_MATRIX_PRODUCTS = ("MatMul", "MatMulInteger", "QLinearMatMul")
_MAC_COUNTERS: dict[str, Callable[[_NodeSignature], int | None]] = {
    **dict.fromkeys((*ELEMENTWISE_OPERATORS, *_ZERO_COST_OPERATORS.split()), lambda node: 0),
    **dict.fromkeys(_CONVOLUTIONS, lambda node: node.output_element_count * math.prod(node.input_shapes[1][1:])),
    "QLinearConv": lambda node: node.output_element_count * math.prod(node.input_shapes[3][1:]),
    "ConvTranspose": lambda node: math.prod(node.input_shapes[0]) * math.prod(node.input_shapes[1][1:]),
    **dict.fromkeys(_MATRIX_PRODUCTS, lambda node: node.output_element_count * node.input_shapes[0][-1]),
    "Gemm": lambda node: node.output_element_count * node.input_shapes[0][0 if node.attributes.get("transA") else 1],
    **dict.fromkeys(("RNN", "GRU", "LSTM"), _count_recurrent_macs),
    "Attention": _count_attention_macs,
    "Einsum": _count_einsum_macs,
}


def has_known_cost(node: onnx.NodeProto) -> bool:
    return is_standard_domain(node) and node.op_type in _MAC_COUNTERS


def count_node_macs(node: onnx.NodeProto, input_shapes: Sequence[Shape], output_shape: Shape) -> int | None:
    """Return the MAC count of `node`, or None if it is unknown. `output_shape` is the first output's shape."""
    if not has_known_cost(node):
        return None
    return _MAC_COUNTERS[node.op_type](_NodeSignature(input_shapes, math.prod(output_shape), read_attributes(node)))
