"""Torch kernels for the ONNX operators whose reference implementation is much slower than a runtime's.

Accuracy is measured with them too, so each follows the attributes of its node. Only resizing may be approximate.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from uavsim.arrays import Shape


class KernelNode(NamedTuple):
    """What a kernel knows of its node. `attributes` includes the defaults that the operator's schema has."""

    attributes: dict[str, Any]
    output_shape: Shape
    axes: tuple[int, ...]  # those of the node's access pattern

    def get_strides_and_dilations(self, kernel: Sequence[int]) -> tuple[list[int], list[int]]:
        return self.attributes.get("strides", [1] * len(kernel)), self.attributes.get("dilations", [1] * len(kernel))

    def get_leading_pads(self, total_pads: Sequence[int]) -> list[int]:
        """Return the padding before each spatial axis. `total_pads` is the sum of both sides, for `auto_pad`."""
        auto_pad = self.attributes["auto_pad"]
        if auto_pad.startswith(b"SAME") or "output_shape" in self.attributes:
            return [(total + (auto_pad != b"SAME_UPPER")) // 2 for total in total_pads]
        return list(self.attributes.get("pads", [0] * len(total_pads))[: len(total_pads)])

    def crop_output(self, output: torch.Tensor) -> torch.Tensor:
        return output[tuple(map(slice, self.output_shape))]


type Kernel = Callable[..., torch.Tensor]
"""A function of a KernelNode and of the node's inputs."""


def _pad_input(
    node: KernelNode, data: torch.Tensor, kernel: Sequence[int], value: float = 0
) -> tuple[torch.Tensor, list[int]]:
    """Return `data` and its symmetric padding. Torch has no asymmetric padding, so that is applied to `data`."""
    totals = [
        max(0, (output_size - 1) * stride + dilation * (size - 1) + 1 - input_size)
        for input_size, output_size, size, stride, dilation in zip(
            data.shape[2:], node.output_shape[2:], kernel, *node.get_strides_and_dilations(kernel), strict=True
        )
    ]
    starts = node.get_leading_pads(totals)
    if all(total <= 2 * start < size for total, start, size in zip(totals, starts, kernel, strict=True)):
        return data, starts
    sides = [(start, max(0, total - start)) for start, total in zip(starts, totals, strict=True)]
    return functional.pad(data, [side for pair in sides[::-1] for side in pair], value=value), [0] * len(kernel)


def _run_conv(node: KernelNode, data: torch.Tensor, weight: torch.Tensor, bias: Any = None) -> torch.Tensor:
    strides, dilations = node.get_strides_and_dilations(kernel := weight.shape[2:])
    data, padding = _pad_input(node, data, kernel)
    convolve = getattr(functional, f"conv{len(kernel)}d")
    return node.crop_output(convolve(data, weight, bias, strides, padding, dilations, node.attributes["group"]))


def _run_conv_transpose(node: KernelNode, data: torch.Tensor, weight: torch.Tensor, bias: Any = None) -> torch.Tensor:
    strides, dilations = node.get_strides_and_dilations(kernel := weight.shape[2:])
    arguments = (strides, 0, node.attributes.get("output_padding", 0), node.attributes["group"], dilations)
    output = getattr(functional, f"conv_transpose{len(kernel)}d")(data, weight, bias, *arguments)
    totals = [full_size - size for full_size, size in zip(output.shape[2:], node.output_shape[2:], strict=True)]
    if min(totals) < 0:
        raise NotImplementedError("its output is larger than the transposed convolution")
    return node.crop_output(output[..., *(slice(start, None) for start in node.get_leading_pads(totals))])


def _run_max_pool(node: KernelNode, data: torch.Tensor) -> torch.Tensor:
    strides, dilations = node.get_strides_and_dilations(kernel := node.attributes["kernel_shape"])
    data, padding = _pad_input(node, data, kernel, -math.inf)
    return node.crop_output(getattr(functional, f"max_pool{len(kernel)}d")(data, kernel, strides, padding, dilations))


def _run_average_pool(node: KernelNode, data: torch.Tensor) -> torch.Tensor:
    """Divide each window's sum by the positions that count. Those that only `ceil_mode` adds never do."""
    attributes, mask = node.attributes, torch.ones_like(data[:1, :1])
    if not attributes.get("count_include_pad"):
        return _average_windows(node, data) / _average_windows(node, mask)
    if not attributes.get("ceil_mode") or attributes["auto_pad"].startswith(b"SAME"):
        return _average_windows(node, data)
    pads = attributes.get("pads", [0] * 2 * (data.ndim - 2))
    mask = mask.new_ones(1, 1, *(size + sum(pads[axis :: data.ndim - 2]) for axis, size in enumerate(data.shape[2:])))
    unpadded_node = node._replace(attributes=attributes | {"pads": [0] * len(pads)})
    return _average_windows(node, data) / _average_windows(unpadded_node, mask)


def _average_windows(node: KernelNode, data: torch.Tensor) -> torch.Tensor:
    """Return the mean of each window, in which padding counts as zeros."""
    strides, dilations = node.get_strides_and_dilations(kernel := node.attributes["kernel_shape"])
    if max(dilations) > 1:
        raise NotImplementedError("torch has no dilated average pooling")
    data, padding = _pad_input(node, data, kernel)
    return node.crop_output(getattr(functional, f"avg_pool{len(kernel)}d")(data, kernel, strides, padding))


def _run_gemm(node: KernelNode, left: torch.Tensor, right: torch.Tensor, bias: Any = None) -> torch.Tensor:
    attributes = node.attributes
    left, right = left.T if attributes["transA"] else left, right.T if attributes["transB"] else right
    bias = left.new_zeros(()) if bias is None else bias
    return torch.addmm(bias, left, right, beta=attributes["beta"], alpha=attributes["alpha"])


def _run_resize(node: KernelNode, data: torch.Tensor, *_: Any) -> torch.Tensor:
    """Do the work of the node. The values are exact only for nearest-neighbour upsampling by an integer."""
    is_nearest = node.attributes["mode"] == b"nearest"
    mode = "nearest" if is_nearest else ("linear", "bilinear", "trilinear")[data.ndim - 3]
    output: torch.Tensor = functional.interpolate(data, node.output_shape[2:], mode=mode)
    return output


def _run_batch_norm(node: KernelNode, data: torch.Tensor, scale: Any, bias: Any, *moments: Any) -> torch.Tensor:
    mean, variance = moments
    return functional.batch_norm(data, mean, variance, scale, bias, eps=node.attributes["epsilon"])


def _run_instance_norm(node: KernelNode, data: torch.Tensor, scale: Any, bias: Any) -> torch.Tensor:
    return functional.instance_norm(data, weight=scale, bias=bias, eps=node.attributes["epsilon"])


def _run_layer_norm(node: KernelNode, data: torch.Tensor, scale: Any, bias: Any = None) -> torch.Tensor:
    return functional.layer_norm(data, data.shape[node.attributes["axis"] :], scale, bias, node.attributes["epsilon"])


def _run_local_response_norm(node: KernelNode, data: torch.Tensor) -> torch.Tensor:
    size, alpha, beta, bias = (node.attributes[name] for name in ("size", "alpha", "beta", "bias"))
    if size % 2:
        return functional.local_response_norm(data, size, alpha, beta, bias)
    # An even window has its extra channel after the centre in ONNX, and before it in torch.
    return functional.local_response_norm(data.flip(1), size, alpha, beta, bias).flip(1)


def _normalise_axes(function: Kernel) -> Kernel:
    """Return the kernel of a softmax. onnx's reference ignores that opsets before 13 normalise several axes."""

    def run_softmax(node: KernelNode, data: torch.Tensor) -> torch.Tensor:
        first_axis, last_axis = node.axes[0] % data.ndim, node.axes[-1]
        return function(data.flatten(first_axis, last_axis), first_axis).view_as(data)

    return run_softmax


def _ignore_node(function: Kernel) -> Kernel:
    """Return the kernel of an operator without attributes."""
    return lambda node, *inputs: function(*inputs)


KERNELS: dict[str, Kernel] = {
    "AveragePool": _run_average_pool,
    "BatchNormalization": _run_batch_norm,
    "Conv": _run_conv,
    "ConvTranspose": _run_conv_transpose,
    "Erf": _ignore_node(torch.erf),
    "Gelu": lambda node, data: functional.gelu(data, approximate=node.attributes["approximate"].decode()),
    "Gemm": _run_gemm,
    "HardSigmoid": lambda node, data: (node.attributes["alpha"] * data).add_(node.attributes["beta"]).clamp_(0, 1),
    "HardSwish": _ignore_node(functional.hardswish),
    "InstanceNormalization": _run_instance_norm,
    "LayerNormalization": _run_layer_norm,
    "LeakyRelu": lambda node, data: functional.leaky_relu(data, node.attributes["alpha"]),
    "LogSoftmax": _normalise_axes(torch.log_softmax),
    "LRN": _run_local_response_norm,
    "MatMul": _ignore_node(torch.matmul),
    "MaxPool": _run_max_pool,
    "Pow": _ignore_node(torch.pow),
    "Relu": _ignore_node(torch.relu),
    "Resize": _run_resize,
    "Sigmoid": _ignore_node(torch.sigmoid),
    "Softmax": _normalise_axes(torch.softmax),
    "Upsample": _run_resize,
}
