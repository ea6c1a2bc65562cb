"""Shape inference for an ONNX graph, node by node, with constant folding on demand.

ONNX's whole-graph inference fails on shapes that are computed from other shapes, as they are throughout a transformer.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, TypeProto, ValueInfoProto, helper, numpy_helper
lazy from onnx.reference import ReferenceEvaluator

from uavsim.arrays import Shape
from uavsim.errors import InputError
from uavsim.models.onnx.costs import has_known_cost
from uavsim.models.onnx.nodes import get_subgraphs, is_shape_operator, is_standard_domain

_MAX_FOLDED_ELEMENT_COUNT = 100_000  # larger constants are not evaluated for shape inference
# Runtimes drop a pooling window that starts in the end padding. ONNX's shape inference does so only from this opset.
_CEIL_MODE_OPSET = 22
_BATCH_DIM_NAMES = ("n", "b", "bs")


def get_static_shape(value_type: TypeProto | None) -> Shape | None:
    """Return the shape, or None unless `value_type` is a tensor type whose dimensions are all known."""
    if value_type is None or not value_type.tensor_type.HasField("shape"):
        return None
    dims = value_type.tensor_type.shape.dim
    return tuple(dim.dim_value for dim in dims) if all(dim.HasField("dim_value") for dim in dims) else None


def _get_dims(value_type: TypeProto) -> list[int | str]:
    """Return the size of each static dimension, and the name of each dynamic one (some exporters write -1 or 0)."""
    return [dim.dim_value if dim.dim_value > 0 else dim.dim_param or "?" for dim in value_type.tensor_type.shape.dim]


def _format_dims(dims: Sequence[int | str]) -> str:
    return f"[{', '.join(map(str, dims))}]"


class ShapeInference:
    """Infers and stores tensor types, node by node. `overrides` maps tensor names to user-specified shapes."""

    def __init__(self, model: onnx.ModelProto, model_directory: Path, overrides: Mapping[str, Shape]) -> None:
        self.tensor_types: dict[str, TypeProto] = {}
        self._opsets = {"" if item.domain == "ai.onnx" else item.domain: item.version for item in model.opset_import}
        self._declared_types = {value.name: value.type for value in (*model.graph.value_info, *model.graph.output)}
        self._model_directory, self._overrides, self._unused_overrides = model_directory, overrides, set(overrides)
        self._named_dim_sizes: dict[str, int] = {}
        self._constant_sources: dict[str, TensorProto | NodeProto] = {}
        self._constant_values: dict[str, NDArray[Any] | None] = {}

    def __getitem__(self, name: str) -> Shape:
        return get_static_shape(self.tensor_types.get(name)) or ()

    @property
    def standard_opset(self) -> int:
        return int(self._opsets.get("", 0))

    def register_initializer(self, tensor: TensorProto) -> None:
        self.tensor_types[tensor.name] = helper.make_tensor_type_proto(tensor.data_type, list(tensor.dims))
        self._constant_sources[tensor.name] = tensor

    def set_input_shapes(self, inputs: list[ValueInfoProto], first_shape: Shape | None, pixels: int | None) -> None:
        """Apply `first_shape` or `pixels` to the first input. Other inputs inherit the sizes of shared dimensions."""
        shapes = {value.name: self._overrides[value.name] for value in inputs if value.name in self._overrides}
        self._unused_overrides -= shapes.keys()
        if inputs and (first_shape or pixels):
            if inputs[0].name in shapes:
                raise InputError(f'"{inputs[0].name}" is also set by input_shape or pixels. Remove one.', "shapes")
            shapes[inputs[0].name] = first_shape or _build_image_shape(inputs[0], pixels or 0)
        for value in sorted(inputs, key=lambda value: value.name not in shapes):
            shape = shapes.get(value.name) or self._infer_input_shape(value, is_first=value is inputs[0])
            self._bind_input_shape(value, shape)

    def _bind_input_shape(self, value: ValueInfoProto, shape: Shape) -> None:
        dims = _get_dims(value.type) if value.type.tensor_type.HasField("shape") else ["?"] * len(shape)
        dim_sizes = list(zip(dims, shape, strict=False))
        if len(dims) != len(shape) or any(isinstance(dim, int) and dim != size for dim, size in dim_sizes):
            reason = f'has an input "{value.name}" of shape {_format_dims(dims)}, which {list(shape)} does not match.'
            raise InputError(f"{reason} Change only its dynamic dimensions, or export the model again.")
        self._named_dim_sizes |= {dim: size for dim, size in dim_sizes if isinstance(dim, str) and dim != "?"}
        self.tensor_types[value.name] = helper.make_tensor_type_proto(value.type.tensor_type.elem_type, shape)

    def _resolve_dims(self, value_type: TypeProto) -> list[int | None]:
        return [self._named_dim_sizes.get(dim) if isinstance(dim, str) else dim for dim in _get_dims(value_type)]

    def _infer_input_shape(self, value: ValueInfoProto, *, is_first: bool) -> Shape:
        dims, sizes = _get_dims(value.type), self._resolve_dims(value.type)
        if sizes and sizes[0] is None and _has_batch_dim(dims):
            sizes[0] = 1
        if None not in sizes and value.type.tensor_type.HasField("shape"):
            return tuple(size or 0 for size in sizes)
        example_shape = [size or (224 if len(dims) == 4 else 128) for size in sizes] or [1, 3, 224, 224]
        example_setting = f'shapes = {{ "{value.name}" = {example_shape} }}'
        if is_first:
            example_setting = f"input_shape = {example_shape}, or --input-shape {','.join(map(str, example_shape))}"
        reason = f'has a dynamic shape: its input "{value.name}" is {_format_dims(dims) if dims else "of any shape"}.'
        raise InputError(f"{reason} Set the input shape, as in {example_setting}.")

    def infer_output_types(self, node: NodeProto, label: str) -> None:
        """Add the outputs of `node` to `tensor_types`. `label` identifies the node in error messages."""
        output_names = [name for name in node.output if name]
        types = self._run_onnx_inference(node, label, folded_names=[])
        if any(get_static_shape(types.get(name)) is None for name in output_names):
            types = self._run_onnx_inference(node, label, folded_names=node.input)
        has_constant_inputs = all(name in self._constant_sources for name in node.input if name)
        if has_known_cost(node) and (has_constant_inputs or is_shape_operator(node)):
            self._constant_sources |= dict.fromkeys(output_names, node)
        for name in output_names:
            self.tensor_types[name] = self._complete_type(name, types.get(name, TypeProto()))
        is_invalid_reshape = node.op_type == "Reshape" and has_known_cost(node) and self._changes_element_count(node)
        if is_invalid_reshape or any(size < 0 for name in output_names for size in self[name]):
            raise self.build_mismatch_error(node, label, "the tensor shapes are incompatible")

    def _changes_element_count(self, node: NodeProto) -> bool:
        output_shape = get_static_shape(self.tensor_types[node.output[0]])
        return output_shape is not None and math.prod(output_shape) != math.prod(self[node.input[0]])

    def build_mismatch_error(self, node: NodeProto, label: str, cause: object) -> InputError:
        shapes_text = " and ".join(_format_dims(self[name]) for name in node.input if name) or "no input"
        reason = str(cause).strip().partition("\n")[0].rstrip(".")
        return InputError(f"{node.op_type} at {label} cannot accept {shapes_text}: {reason}. Check the input shape.")

    def _run_onnx_inference(self, node: NodeProto, label: str, folded_names: Sequence[str]) -> dict[str, TypeProto]:
        domain = "" if is_standard_domain(node) else node.domain
        if domain not in self._opsets or not onnx.defs.has(node.op_type, self._opsets[domain], domain):
            return {}
        version = self._opsets[domain]
        if any(attribute.name == "ceil_mode" and attribute.i for attribute in node.attribute):
            version = max(version, _CEIL_MODE_OPSET)
        schema = onnx.defs.get_schema(node.op_type, version, domain)
        visible_names = self.tensor_types if get_subgraphs(node) else node.input
        types = {name: self.tensor_types[name] for name in visible_names if name}
        values = {name: value for name in folded_names if (value := self.evaluate(name)) is not None}
        constants = {name: numpy_helper.from_array(value, name) for name, value in values.items()}
        opsets = [helper.make_opsetid(*opset) for opset in self._opsets.items()]
        try:
            if schema.has_type_and_shape_inference_function:
                return onnx.shape_inference.infer_node_outputs(schema, node, types, constants, opset_imports=opsets)
            # The operator is defined as a function of other operators, which only whole-model inference expands.
            inputs = [helper.make_value_info(name, value_type) for name, value_type in types.items()]
            graph = helper.make_graph([node], "node", inputs, [], list(constants.values()))
            model = onnx.shape_inference.infer_shapes(helper.make_model(graph, opset_imports=opsets))
            return {value.name: value.type for value in model.graph.value_info}
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError) as error:
            if not has_known_cost(node):
                return {}
            raise self.build_mismatch_error(node, label, error) from None

    def _complete_type(self, name: str, inferred_type: TypeProto) -> TypeProto:
        """Return `inferred_type`, taking an unknown shape from the folded constant, an override or the declaration."""
        if get_static_shape(inferred_type) is not None:
            return inferred_type
        if inferred_type.HasField("tensor_type") and (value := self.evaluate(name)) is not None:
            return helper.make_tensor_type_proto(inferred_type.tensor_type.elem_type, value.shape)
        declared_type = self._declared_types.get(name, TypeProto())
        data_type = inferred_type.tensor_type.elem_type or declared_type.tensor_type.elem_type or TensorProto.FLOAT
        if name in self._overrides:
            self._unused_overrides.discard(name)
            return helper.make_tensor_type_proto(data_type, self._overrides[name])
        if declared_type.tensor_type.HasField("shape") and None not in (sizes := self._resolve_dims(declared_type)):
            return helper.make_tensor_type_proto(data_type, sizes)
        return inferred_type

    def check_overrides_used(self) -> None:
        for name in sorted(self._unused_overrides):
            reason = "has a shape that is inferred" if name in self.tensor_types else "is not a tensor of this file"
            raise InputError(f'"{name}" {reason}. Remove it.', "shapes")

    def evaluate(self, name: str) -> NDArray[Any] | None:
        """Return the value of tensor `name`, or None if it is large, not constant, or in a missing external file."""
        if name not in self._constant_values:
            self._constant_values[name] = None
            if name in self._constant_sources and math.prod(self[name]) <= _MAX_FOLDED_ELEMENT_COUNT:
                # After any error the value stays unknown, and the tensor whose shape depends on it is reported.
                with suppress(Exception), np.errstate(all="ignore"):
                    self._constant_values[name] = self._fold_constant(name, self._constant_sources[name])
        return self._constant_values[name]

    def _fold_constant(self, name: str, source: TensorProto | NodeProto) -> NDArray[Any] | None:
        if isinstance(source, TensorProto):
            return numpy_helper.to_array(source, str(self._model_directory))
        feeds = {
            key: np.broadcast_to(np.float32(0), self[key]) if is_shape_operator(source) else self.evaluate(key)
            for key in filter(None, source.input)
        }
        if source.op_type.startswith(("Random", "Bernoulli")) or any(feed is None for feed in feeds.values()):
            return None
        inputs = [helper.make_empty_tensor_value_info(input_name) for input_name in feeds]
        graph = helper.make_graph([source], "constant", inputs, [helper.make_empty_tensor_value_info(name)])
        outputs: Any = ReferenceEvaluator(graph, opsets={"": self._opsets[""]}).run(None, feeds)
        return np.asarray(outputs[0])


def _has_batch_dim(dims: list[int | str]) -> bool:
    """Return whether `dims[0]` is a batch dimension, whose size is 1 for a request, rather than a time dimension."""
    name = str(dims[0]).lower()
    return "batch" in name or name in _BATCH_DIM_NAMES or (len(dims) == 4 and (name == "?" or name.startswith("unk")))


def _build_image_shape(value: ValueInfoProto, pixels: int) -> Shape:
    if len(dims := _get_dims(value.type)) != 4:
        reason = f'requires a 4-D input, but "{value.name}" is {_format_dims(dims)}. Set input_shape.'
        raise InputError(reason, "pixels")
    batch_size, channel_count, _, last_dim_size = (dim if isinstance(dim, int) else None for dim in dims)
    if last_dim_size in (1, 3, 4):  # channels last
        return (batch_size or 1, pixels, pixels, last_dim_size)
    return (batch_size or 1, channel_count or 3, pixels, pixels)
