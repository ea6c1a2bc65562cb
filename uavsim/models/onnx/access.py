"""The access patterns of ONNX operators. An operator that is not listed has an unknown pattern."""

from collections.abc import Collection
from itertools import product
from typing import Any

from onnx import NodeProto

from uavsim.models.geometry import access
from uavsim.models.geometry.access import Access, AccessKind
from uavsim.models.geometry.layers import Window
from uavsim.models.onnx.costs import ELEMENTWISE_OPERATORS
from uavsim.models.onnx.nodes import is_standard_domain, read_attributes
from uavsim.models.onnx.shapes import ShapeInference

_SINGLE_AXIS_SOFTMAX_OPSET = 13  # earlier versions normalise over all axes from `axis` on
# The coordinate transformations and rounding modes in which output i of a Resize by an integer s is input i // s.
_BLOCK_RESIZE_MODES = {
    (b"asymmetric", b"floor"),
    *product((b"half_pixel", b"pytorch_half_pixel"), (b"round_prefer_floor", b"round_prefer_ceil")),
}


def describe_node(node: NodeProto, shapes: ShapeInference, activation_names: Collection[str]) -> Access:
    """Return the access pattern of `node`. `activation_names` are its inputs that depend on the model's input."""
    if not is_standard_domain(node) or not activation_names:
        return access.UNKNOWN
    if node.op_type in ELEMENTWISE_OPERATORS:
        return access.ADD if node.op_type == "Add" else access.ELEMENTWISE
    reader = _NodeReader(node, shapes)
    match node.op_type:
        case "Concat":
            return Access.from_axes(len(reader.output_shape), reader.attributes.get("axis", 1))
        case "MatMul" | "Attention" if all(name in activation_names for name in node.input[:2]):
            min_rank = 3 if node.op_type == "MatMul" else 4  # in a 3-D Attention, the heads are not an axis
            return access.BATCHED_PRODUCT if all(len(shapes[x]) >= min_rank for x in node.input[:2]) else access.UNKNOWN
    if list(activation_names) != node.input[:1] or node.input[0] in node.input[1:]:
        return access.UNKNOWN
    return reader.describe_window() or reader.describe_axes()


class _NodeReader:
    """Describes a node whose only activation is its first input."""

    def __init__(self, node: NodeProto, shapes: ShapeInference) -> None:
        self._node, self._shapes = node, shapes
        self.attributes = read_attributes(node)
        self.input_shape, self.output_shape = shapes[node.input[0]], shapes[node.output[0]]

    def _get_option(self, name: str, input_index: int) -> list[Any] | None:
        """Return an attribute that later opsets take as an input: [] if it is omitted, and None if it is unknown."""
        if input_index >= len(self._node.input) or not self._node.input[input_index]:
            return list(self.attributes.get(name, ()))
        value = self._shapes.evaluate(self._node.input[input_index])
        return None if value is None else list(value.ravel().tolist())

    def describe_window(self) -> Access | None:
        attributes, rank = self.attributes, len(self.input_shape)
        if rank < 3 or len(self.output_shape) != rank:
            return None
        match self._node.op_type:
            case "Conv" | "ConvInteger" | "QLinearConv":
                weight_name = self._node.input[3 if self._node.op_type == "QLinearConv" else 1]
                return Access.from_windows(
                    *map(self._build_window, range(2), self._shapes[weight_name][2:], strict=False)
                )
            case "MaxPool" | "AveragePool" | "LpPool":
                return Access.from_windows(*map(self._build_window, range(2), attributes["kernel_shape"], strict=False))
            case "SpaceToDepth":
                return Access.from_windows(*[Window(attributes["blocksize"], attributes["blocksize"])] * 2)
            case "DepthToSpace":
                return Access.from_resize(self.input_shape, self.output_shape)
            case "Resize" | "Upsample" if self._is_block_resize():
                return Access.from_resize(self.input_shape, self.output_shape)
            case "Pad" if attributes.get("mode", b"constant") in (b"constant", b"edge"):
                if (pads := self._get_option("pads", 1)) and (axes := self._get_option("axes", 3)) is not None:
                    leading_pads = {axis % rank: pad for axis, pad in zip(axes or range(rank), pads, strict=False)}
                    return Access.from_windows(*(Window(padding=leading_pads.get(axis, 0)) for axis in (2, 3)))
        return None

    def _build_window(self, axis: int, kernel: int) -> Window:
        stride, padding, dilation = (
            self.attributes[name][axis] if self.attributes.get(name) else default
            for name, default in (("strides", 1), ("pads", 0), ("dilations", 1))
        )
        if (auto_pad := self.attributes.get("auto_pad")) in (b"SAME_UPPER", b"SAME_LOWER"):
            span = (self.output_shape[axis + 2] - 1) * stride + Window(kernel, dilation=dilation).extent
            padding = (max(0, span - self.input_shape[axis + 2]) + (auto_pad == b"SAME_LOWER")) // 2
        return Window(kernel, stride, padding, dilation)

    def _is_block_resize(self) -> bool:
        get, scales = self.attributes.get, self._get_option("scales", 2 if len(self._node.input) > 2 else 1)
        modes = (get("coordinate_transformation_mode", b"half_pixel"), get("nearest_mode", b"round_prefer_floor"))
        has_integer_scales = scales is not None and not any(scale % 1 for scale in scales)
        is_nearest = get("mode", b"nearest") == b"nearest" and get("keep_aspect_ratio_policy", b"stretch") == b"stretch"
        return is_nearest and has_integer_scales and modes in _BLOCK_RESIZE_MODES

    def describe_axes(self) -> Access:
        node, get, rank = self._node, self.attributes.get, len(self.input_shape)
        match node.op_type:
            case "Flatten" | "Identity" | "Reshape" | "Squeeze" | "Unsqueeze":
                return access.RESHAPE
            case "Transpose":
                return Access(AccessKind.PERMUTE, tuple(axis % rank for axis in get("perm") or reversed(range(rank))))
            case "BatchNormalization" if not get("training_mode") and not any(node.output[1:]):
                return access.ELEMENTWISE
            case "Cast" | "CastLike" | "DequantizeLinear" | "Dropout" | "QuantizeLinear":
                return access.ELEMENTWISE
            case "Gemm" | "MatMul" | "MatMulInteger" if not get("transA") and len(self._shapes[node.input[1]]) == 2:
                return access.DENSE
            case "LRN":
                return Access.from_axes(rank, 1)
            case "Softmax" | "LogSoftmax" if self._shapes.standard_opset >= _SINGLE_AXIS_SOFTMAX_OPSET:
                return Access.from_axes(rank, get("axis", -1))
            case "Softmax" | "LogSoftmax" | "LayerNormalization" | "RMSNormalization" if rank:
                return Access.from_axes(rank, *range(get("axis", 1 if "Softmax" in node.op_type else -1) % rank, rank))
            case "ArgMax" | "ArgMin":
                return Access.from_axes(rank, get("axis", 0))
            case operator if operator.startswith("Reduce") and (axes := self._get_option("axes", 1)):
                return Access.from_axes(rank, *axes)
            case "Gather" if not self._shapes[node.input[1]]:
                return Access.from_axes(rank, get("axis", 0), kind=AccessKind.CHUNK)
            case "Split":
                return Access.from_split(rank, get("axis", 0), [self._shapes[name] for name in node.output])
            case "Slice":
                names = ("starts", "ends", "axes", "steps")
                match [self._get_option(name, index) for index, name in enumerate(names, 1)]:
                    case [[start], [stop], [axis], [] | [1]]:
                        return Access.from_slice(self.input_shape, axis, slice(start, stop))
        return access.UNKNOWN
