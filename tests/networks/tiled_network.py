"""Convolutional networks that also run as tiles, with no code of uavsim. Data that a host lacks is NaN."""

import math
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import nn
from torch.nn import functional

INPUT_SHAPE = (1, 3, 37, 26)


class Pointwise(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


@dataclass
class Node:
    module: nn.Module
    inputs: tuple[int, ...] = (-1,)  # tensor 0 is the input, and tensor i + 1 the output of node i; negative: relative


def get_pair(value):
    return tuple(value) if isinstance(value, tuple | list) else (value, value)


def list_windows(module):
    """Return the kernel extent, stride and leading padding of `module`, for rows and for columns."""
    if isinstance(module, nn.ZeroPad2d | nn.ReplicationPad2d):
        return [(1, 1, module.padding[2]), (1, 1, module.padding[0])]
    if not hasattr(module, "kernel_size"):
        return [(1, 1, 0)] * 2
    kernels, dilations = get_pair(module.kernel_size), get_pair(getattr(module, "dilation", 1))
    extents = [dilation * (kernel - 1) + 1 for kernel, dilation in zip(kernels, dilations, strict=True)]
    paddings = [(extent - 1) // 2 for extent in extents] if module.padding == "same" else get_pair(module.padding)
    return list(zip(extents, get_pair(module.stride), paddings, strict=True))


def find_input_spans(module, region):
    """Return the rows and columns that `region` of the output reads, with those in the padding."""
    if isinstance(module, nn.Upsample):
        scale = int(module.scale_factor)
        return [range(span[0] // scale, span[-1] // scale + 1) for span in region]
    pairs = zip(region, list_windows(module), strict=True)
    return [range(span[0] * stride - pad, span[-1] * stride - pad + extent) for span, (extent, stride, pad) in pairs]


def index_region(region):
    return (..., *(slice(span.start, span.stop) for span in region))


def crop_with_padding(tensor, spans, padding_value):
    """Return `spans` of `tensor`. Positions outside it get `padding_value`, or the nearest element if that is None."""
    for axis, span in zip((2, 3), spans, strict=True):
        indices = torch.tensor(span)
        clipped_indices = indices.clamp(0, tensor.shape[axis] - 1)
        tensor = tensor.index_select(axis, clipped_indices)
        if padding_value is not None:
            tensor.index_fill_(axis, torch.nonzero(indices != clipped_indices).ravel(), padding_value)
    return tensor


def run_node(module, inputs, region):
    """Return `region` of the output of `module`, computed from crops of `inputs`, and the MACs that it took."""
    spans = find_input_spans(module, region)
    padding_value = {nn.MaxPool2d: -math.inf, nn.ReplicationPad2d: None}.get(type(module), 0)
    crops = [crop_with_padding(tensor, spans, padding_value) for tensor in inputs]
    match module:
        case nn.Conv2d(weight=weight):
            output = functional.conv2d(*crops, weight, module.bias, module.stride, 0, module.dilation, module.groups)
            return output, output.numel() * weight[0].numel()
        case nn.MaxPool2d():
            return functional.max_pool2d(*crops, module.kernel_size, module.stride, 0, module.dilation), 0
        case nn.AvgPool2d():
            return functional.avg_pool2d(*crops, module.kernel_size, module.stride), 0
        case nn.ZeroPad2d() | nn.ReplicationPad2d():
            return crops[0], 0
        case nn.Upsample():
            offsets = [span[0] % int(module.scale_factor) for span in region]
            kept_region = [range(offset, offset + len(span)) for offset, span in zip(offsets, region, strict=True)]
            return module(*crops)[index_region(kept_region)], 0
    return module(*crops), 0


class TiledNetwork(nn.Module):
    def __init__(self, nodes):
        super().__init__()
        self.layers = nn.ModuleList(node.module for node in nodes)
        self.sources = [[x % (index + 1) for x in node.inputs] for index, node in enumerate(nodes)]
        for norm in self.modules():
            if isinstance(norm, nn.BatchNorm2d):
                for tensor in (norm.weight.data, norm.bias.data, norm.running_mean, norm.running_var):
                    tensor.uniform_(0.5, 1.5)
        self.eval().requires_grad_(False)
        self.tensors = self.compute_tensors(torch.randn(INPUT_SHAPE))

    def compute_tensors(self, image):
        tensors = [image]
        for module, sources in zip(self.layers, self.sources, strict=True):
            tensors.append(module(*(tensors[index] for index in sources)))
        return tensors

    def forward(self, image):
        return self.compute_tensors(image)[-1]

    def list_live_tensors(self, position):
        """Return the tensors that cross the cut before node `position`."""
        read_tensors = {index for sources in self.sources[position:] for index in sources} | {len(self.layers)}
        return sorted(index for index in read_tensors if index <= position)

    def count_bits(self, tensor_index, position_count):
        return position_count * self.tensors[tensor_index].shape[1] * (32 if tensor_index else 8)

    def count_held_bits(self, tensors):
        return sum(self.count_bits(index, int(tensor[0, 0].isfinite().sum())) for index, tensor in tensors.items())

    def list_node_macs(self):
        return [
            output.numel() * module.weight[0].numel() if isinstance(module, nn.Conv2d) else 0
            for module, output in zip(self.layers, self.tensors[1:], strict=True)
        ]

    def find_cut_positions(self, profile):
        """Return the node before which each cut of `profile` falls: the last with the cut's MACs and bits."""
        positions = {
            (macs, sum(32 * self.tensors[index].numel() for index in self.list_live_tensors(position))): position
            for position, macs in enumerate(accumulate(self.list_node_macs(), initial=0))
        }
        cuts = zip(accumulate(layer.macs for layer in profile.layers), profile.cut_bits[1:], strict=True)
        return [0, *(positions[cut] for cut in cuts)]

    def divide_cut(self, position, spans):
        """Return the region of each live tensor that `spans` of the smallest one's rows and columns stand for."""
        shapes = {index: self.tensors[index].shape[2:] for index in self.list_live_tensors(position)}
        grid = [min(sizes) for sizes in zip(*shapes.values(), strict=True)]
        return {
            index: tuple(
                range(span.start * size // count, span.stop * size // count)
                for span, size, count in zip(spans, shape, grid, strict=True)
            )
            for index, shape in shapes.items()
        }

    def find_regions(self, start, stop, output_regions):
        """Return the region of each tensor that nodes [start, stop) need or compute for `output_regions`."""
        regions = dict(output_regions)
        for position in reversed(range(start, stop)):
            spans = find_input_spans(self.layers[position], regions[position + 1])
            for index in self.sources[position]:
                clipped_spans = [
                    range(min(max(span.start, 0), size - 1), max(min(span.stop, size), 1))
                    for span, size in zip(spans, self.tensors[index].shape[2:], strict=True)
                ]
                pairs = zip(clipped_spans, regions.get(index, clipped_spans), strict=True)
                regions[index] = tuple(range(min(a.start, b.start), max(a.stop, b.stop)) for a, b in pairs)
        return regions

    def allocate_tensors(self, indices):
        return {index: torch.full_like(self.tensors[index], math.nan) for index in indices}

    def run_tile(self, start, stop, inputs, output_regions):
        """Run nodes [start, stop). Return the tensors of the cut, which hold only `output_regions`, and the MACs."""
        regions, total_macs = self.find_regions(start, stop, output_regions), 0
        tensors = inputs | self.allocate_tensors(range(start + 1, stop + 1))
        for position in range(start, stop):
            region, operands = regions[position + 1], [tensors[index] for index in self.sources[position]]
            tensors[position + 1][index_region(region)], macs = run_node(self.layers[position], operands, region)
            total_macs += macs
        outputs = self.allocate_tensors(output_regions)
        for index, region in output_regions.items():
            outputs[index][index_region(region)] = tensors[index][index_region(region)]
        return outputs, total_macs


def build_windows_network():
    modules = [
        nn.Conv2d(3, 4, (5, 3), (2, 1), (1, 2)),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.Conv2d(4, 4, 3, padding=3, dilation=2, groups=2),
        nn.MaxPool2d(3, 2, 1, ceil_mode=True),
        nn.ZeroPad2d((0, 1, 2, 0)),
        nn.Conv2d(4, 6, 3),
        nn.Upsample(scale_factor=3),
        nn.Conv2d(6, 2, 4, padding="same"),
        nn.AvgPool2d(3, 2, 1),
        nn.ReplicationPad2d((1, 0, 3, 2)),
        nn.Conv2d(2, 5, 1, 2),
        nn.MaxPool2d(2),
    ]
    return TiledNetwork([Node(module) for module in modules])


def list_residual_nodes(channel_count, stride):
    """Return a residual block. With a stride, a cut inside it has tensors of two sizes."""
    nodes = [
        Node(nn.Conv2d(channel_count, 3, 3, stride, 1)),
        Node(nn.SiLU()),
        Node(nn.Conv2d(3, channel_count, 3, padding=2, dilation=2)),
    ]
    if stride == 1:
        return [*nodes, Node(Pointwise(torch.add), (-1, -4))]
    return [
        *nodes,
        Node(nn.Conv2d(channel_count, channel_count, 1, stride), (-4,)),
        Node(Pointwise(torch.add), (-1, -2)),
    ]


def list_split_nodes(channel_count):
    """Return a block that convolves half of the channels, and concatenates the other half."""
    half_count = channel_count // 2
    return [
        Node(Pointwise(lambda x: x[:, :half_count])),
        Node(Pointwise(lambda x: x[:, half_count:]), (-2,)),
        Node(nn.Conv2d(channel_count - half_count, channel_count - half_count, 5, padding=2)),
        Node(Pointwise(lambda *parts: torch.cat(parts, 1)), (-3, -1)),
    ]


def build_residual_network():
    blocks = [*list_residual_nodes(4, 1), *list_residual_nodes(4, 2), *list_split_nodes(4)]
    return TiledNetwork([Node(nn.Conv2d(3, 4, 3, padding=1)), *blocks, Node(nn.Conv2d(4, 2, 3))])


def sample_network(rng):
    """Return a random network whose feature maps keep at least two rows and two columns."""

    def sample_nodes():
        kernel, stride, dilation = rng.randint(1, 4), rng.choice((1, 1, 2, 3)), rng.randint(1, 2)
        kernels, paddings = (kernel, rng.randint(1, 3)), (rng.randint(0, 3), rng.randint(0, 2))
        return rng.choice(
            [
                [Node(nn.Conv2d(4, 4, kernels, (stride, 1), paddings, dilation, rng.choice((1, 2, 4))))],
                [Node(nn.MaxPool2d(kernel, stride, rng.randint(0, kernel // 2), ceil_mode=rng.random() < 0.5))],
                [Node(nn.AvgPool2d(kernel, stride, rng.randint(0, kernel // 2)))],
                [Node(nn.ZeroPad2d(tuple(rng.randint(0, 2) for _ in range(4))))],
                [Node(nn.Upsample(scale_factor=2)), Node(nn.BatchNorm2d(4))],
                list_residual_nodes(4, stride),
                list_split_nodes(4),
            ]
        )

    nodes = [Node(nn.Conv2d(3, 4, 3, padding=1))]
    for _ in range(6):
        if min(TiledNetwork(nodes).tensors[-1].shape[2:]) >= 12:
            nodes += sample_nodes()
    return TiledNetwork([*nodes, Node(nn.Conv2d(4, 2, 3, padding=1))])


def build_network(name, rng):
    torch.manual_seed(0)
    builders = {"windows": build_windows_network, "residual": build_residual_network}
    return builders[name]() if name in builders else sample_network(rng)


NETWORK_NAMES = ["windows", "residual", *(f"random{index}" for index in range(12))]


def sample_spans(rng, count, max_span_count):
    """Return a random partition of `range(count)`."""
    bounds = [0, *sorted(rng.sample(range(1, count), min(count, rng.randint(1, max_span_count)) - 1)), count]
    return list(map(range, bounds[:-1], bounds[1:], strict=True))
