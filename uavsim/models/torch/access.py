"""The access patterns of ATen operators. An operator that is not listed has an unknown pattern."""

from collections.abc import Sequence
from typing import Any

import torch

from uavsim.models.geometry import access
from uavsim.models.geometry.access import Access, AccessKind
from uavsim.models.geometry.layers import Window
from uavsim.models.torch.costs import get_operator_name

# Element-wise operators without torch's `pointwise` tag, in some version.
_ELEMENTWISE_NAMES = """
    _native_batch_norm_legit_no_training _prelu_kernel _to_copy celu elu fake_quantize_per_channel_affine_cachemask
    fake_quantize_per_tensor_affine_cachemask floor_divide gelu hardshrink hardsigmoid hardswish hardtanh leaky_relu
    log_sigmoid_forward masked_fill mish silu softplus softshrink threshold where
"""
_ELEMENTWISE_OPERATORS = frozenset(_ELEMENTWISE_NAMES.split())
_RESHAPE_OPERATORS = ("_unsafe_view", "alias", "clone", "detach", "expand", "slice", "squeeze", "unsqueeze", "view")


def describe_operator(
    operator: Any, args: Sequence[Any], activations: Sequence[torch.Tensor], outputs: Sequence[torch.Tensor]
) -> Access:
    """Return the access pattern of one call. `activations` are its arguments that depend on the model's input."""
    if operator.namespace != "aten" or not activations or not outputs:
        return access.UNKNOWN

    def are_activations(*tensors: Any) -> bool:
        return list(map(id, activations)) == list(map(id, tensors))

    match name := get_operator_name(operator):
        case _ if name in _RESHAPE_OPERATORS and args[0].numel() == outputs[0].numel():
            return access.RESHAPE
        case "add":
            return access.ADD
        case _ if name in _ELEMENTWISE_OPERATORS or torch.Tag.pointwise in operator.tags:
            return access.ELEMENTWISE
        case "cat":
            return Access.from_axes(outputs[0].ndim, args[1] if len(args) > 1 else 0)
        case "mm" | "addmm":
            return access.DENSE if are_activations(args[-2]) else access.UNKNOWN
        case "bmm" | "baddbmm":
            return access.BATCHED_PRODUCT if set(map(id, args[-2:])) <= set(map(id, activations)) else access.UNKNOWN
        case _ if name.startswith("_scaled_dot_product_"):
            return access.BATCHED_PRODUCT
    if not args or not are_activations(args[0]):
        return access.UNKNOWN
    padded_args = (*args, *[None] * 8)  # the dispatcher omits trailing arguments that have their default values
    return _describe_window(name, padded_args, outputs[0]) or _describe_axes(name, padded_args, outputs)


def _describe_window(name: str, args: Sequence[Any], output: torch.Tensor) -> Access | None:
    data, axis_count = args[0], args[0].ndim - 2
    is_batched = f"{axis_count}d" in name  # without a batch axis, the rows are not axis 2
    match name.replace(f"{axis_count}d", ""):
        case "convolution" | "_convolution" if not args[6]:
            return _build_windows(axis_count, args[1].shape[2:], *args[3:6])
        case "max_pool" | "max_pool_with_indices" if is_batched:
            return _build_windows(axis_count, args[1], args[2] or args[1], args[3] or [0], args[4] or [1])
        case "avg_pool" if is_batched:
            return _build_windows(axis_count, args[1], args[2] or args[1], args[3] or [0], [1])
        case "_adaptive_avg_pool" | "adaptive_max_pool" | "pixel_unshuffle" if axis_count > 0 and output.shape[2] > 1:
            sizes = list(zip(data.shape[2:], output.shape[2:], strict=True))
            if not any(old % new for old, new in sizes):
                return Access.from_windows(*(Window(old // new, old // new) for old, new in sizes))
        case "upsample_nearest" | "_upsample_nearest_exact" if not any(scale and scale % 1 for scale in args[2:]):
            return Access.from_resize(tuple(data.shape), tuple(output.shape))
        case "pixel_shuffle" if axis_count == 2:
            return Access.from_resize(tuple(data.shape), tuple(output.shape))
        case "constant_pad_nd" | "replication_pad" if axis_count > 0:
            leading_pads = [*args[1][::2], *[0] * axis_count][:axis_count]  # from the last axis backwards
            return Access.from_windows(*(Window(padding=padding) for padding in reversed(leading_pads)))
    return None


def _build_windows(axis_count: int, *parameters: Sequence[int]) -> Access:
    """`parameters` are the kernel, stride, padding and dilation, each with one value or one per axis."""
    columns = ([*values] * axis_count if len(values) == 1 else values for values in parameters)
    return Access.from_windows(*(Window(*values) for values in zip(*columns, strict=True)))


def _describe_axes(name: str, args: Sequence[Any], outputs: Sequence[torch.Tensor]) -> Access:
    data, rank = args[0], args[0].ndim
    match name:
        case "native_batch_norm" if not args[5]:  # instance normalisation calls it in training mode
            return access.ELEMENTWISE
        case "native_layer_norm" | "_fused_rms_norm":
            return Access.from_axes(rank, *range(-len(args[1]), 0))
        case "channel_shuffle":
            return Access.from_axes(rank, 1)
        case "_softmax" | "_log_softmax" | "_safe_softmax" | "argmax" | "max" | "min" if isinstance(args[1], int):
            return Access.from_axes(rank, args[1])
        case "amax" | "amin" | "mean" | "sum" if args[1]:
            return Access.from_axes(rank, *args[1])
        case "permute" if rank:
            return Access(AccessKind.PERMUTE, tuple(axis % rank for axis in args[1]))
        case "t" | "transpose" if rank > 1:
            axes, (first, second) = list(range(rank)), (0, 1) if name == "t" else args[1:3]
            axes[first], axes[second] = axes[second], axes[first]
            return Access(AccessKind.PERMUTE, tuple(axes))
        case "select" | "unbind":
            return Access.from_axes(rank, args[1] or 0, kind=AccessKind.CHUNK)
        case "split" | "split_with_sizes" | "unsafe_split" | "unsafe_split_with_sizes":
            return Access.from_split(rank, args[2] or 0, [tuple(output.shape) for output in outputs])
        case "slice":
            axis = args[1] or 0
            return Access.from_slice(tuple(data.shape), axis, slice(*args[2:5]))
    return access.UNKNOWN
