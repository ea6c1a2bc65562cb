"""Execution of the built-in models with torch, on random weights."""

import math
from collections.abc import Callable
from typing import Any, override

import torch
from torch.nn import functional

from uavsim.arrays import Shape
from uavsim.models.geometry.access import UNKNOWN, Access
from uavsim.models.graph import Tensor, Weight
from uavsim.models.graph_builder import GraphBuilder
from uavsim.models.timing import Step, StepNetwork
from uavsim.models.zoo import Architecture


def build_builtin_network(architecture: Architecture, pixels: int | None) -> StepNetwork:
    builder = _ExecutableBuilder(architecture.channel_count, pixels or architecture.default_side_pixels)
    builder.graph.finalize_outputs([architecture.build_layers(builder)])
    steps = [
        Step(builder.functions[operation.outputs[0]], operation.inputs, operation.outputs)
        for operation in builder.graph.operations
    ]
    return StepNetwork(builder.graph, steps, {builder.input_image: torch.rand(builder.input_image.shape)})


def _sample_weight(*shape: int) -> torch.Tensor:
    """Return weights that preserve the activations' variance, because denormal numbers would slow the processor."""
    bound = math.sqrt(6 / math.prod(shape[1:]))
    return torch.empty(shape).uniform_(-bound, bound)


def _decode_boxes(*heads: torch.Tensor) -> list[torch.Tensor]:
    """Convert YOLOv8's heads, which alternate between distance bins and class scores, to four distances and scores."""
    bins, scores = (torch.cat([head.flatten(2) for head in heads[offset::2]], dim=2) for offset in (0, 1))
    probabilities = bins.reshape(1, 4, -1, bins.shape[2]).softmax(dim=2)
    distances = (probabilities * torch.arange(probabilities.shape[2])[:, None]).sum(dim=2)
    return [torch.cat([distances, scores.sigmoid()], dim=1)]


class _ExecutableBuilder(GraphBuilder):
    """Records the function of each operation. Batch normalisation is folded into a bias. Each activation is ReLU."""

    def __init__(self, channel_count: int, side_pixels: int) -> None:
        super().__init__(channel_count, side_pixels)
        self.functions: dict[Tensor, Callable[..., Any]] = {}  # by the operation's first output

    @override
    def add_conv(self, x: Tensor, out_channels: int, kernel_size: int = 1, stride: int = 1, **options: Any) -> Tensor:
        output, groups = super().add_conv(x, out_channels, kernel_size, stride, **options), options.get("groups", 1)
        weight = _sample_weight(out_channels, x.shape[1] // groups, kernel_size, kernel_size)
        arguments = (weight, torch.zeros(out_channels), stride, options.get("padding", kernel_size // 2))
        self.functions[output] = lambda data: [functional.conv2d(data, *arguments, groups=groups).relu_()]
        return output

    @override
    def add_pool(self, x: Tensor, kernel_size: int, stride: int = 2, padding: int = 0) -> Tensor:
        output = super().add_pool(x, kernel_size, stride, padding)
        self.functions[output] = lambda data: [functional.max_pool2d(data, kernel_size, stride, padding)]
        return output

    @override
    def split_channels(self, x: Tensor) -> list[Tensor]:
        outputs = super().split_channels(x)
        self.functions[outputs[0]] = lambda data: data.chunk(2, dim=1)
        return outputs

    @override
    def add_operation(
        self,
        operator: str,
        inputs: list[Tensor],
        shape: Shape,
        macs: int = 0,
        *weights: Weight,
        access: Access = UNKNOWN,
    ) -> Tensor:
        output = super().add_operation(operator, inputs, shape, macs, *weights, access=access)
        match operator:
            case "dense":
                weight, bias = _sample_weight(shape[1], inputs[0].element_count), torch.zeros(shape[1])
                self.functions[output] = lambda data: [functional.linear(data.flatten(1), weight, bias).relu_()]
            case "resize" | "global_pool":
                mode = "nearest" if shape[2] > inputs[0].shape[2] else "area"
                self.functions[output] = lambda data: [functional.interpolate(data, shape[2:], mode=mode)]
            case "space_to_depth":
                side_px = 2 * shape[2]
                self.functions[output] = lambda data: [functional.pixel_unshuffle(data[..., :side_px, :side_px], 2)]
            case "add":
                self.functions[output] = lambda left, right: [left + right]
            case "concat":
                self.functions[output] = lambda *parts: [torch.cat(parts, dim=1)]
            case "boxes":
                self.functions[output] = _decode_boxes
        return output
