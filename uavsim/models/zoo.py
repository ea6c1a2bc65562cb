"""The built-in models, with costs computed from their layer shapes."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from uavsim.errors import InputError, format_suggestion
from uavsim.models.graph import Tensor, Weight
from uavsim.models.graph_builder import GraphBuilder
from uavsim.models.model_profile import ModelProfile
from uavsim.models.partitioning import IMAGE_CHANNEL_BITS, BitWidths, partition_graph

MAX_DETECTION_COUNT = 300  # Ultralytics' default `max_det`
VALUES_PER_DETECTION = 6  # x1, y1, x2, y2, confidence and class


def _build_lenet5(builder: GraphBuilder) -> Tensor:
    x = builder.input_image
    for channels in (6, 16):
        x = builder.add_pool(builder.add_conv(x, channels, 5, padding=0), 2)
    return builder.add_dense(x, 120, 84, 10)


def _build_alexnet(builder: GraphBuilder) -> Tensor:
    """Build torchvision's single-tower variant."""
    x = builder.add_pool(builder.add_conv(builder.input_image, 64, 11, 4, padding=2), 3)
    x = builder.add_pool(builder.add_conv(x, 192, 5), 3)
    for channels in (384, 256, 256):
        x = builder.add_conv(x, channels, 3)
    return builder.add_dense(builder.add_pool(x, 3), 4096, 4096, 1000)


def _build_vgg16(builder: GraphBuilder) -> Tensor:
    x = builder.input_image
    for channels, conv_count in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)):
        for _ in range(conv_count):
            x = builder.add_conv(x, channels, 3)
        x = builder.add_pool(x, 2)
    return builder.add_dense(x, 4096, 4096, 1000)


def _build_yolov1(builder: GraphBuilder) -> Tensor:
    x = builder.add_conv(builder.add_pool(builder.add_conv(builder.input_image, 64, 7, 2), 2), 192, 3)
    for stage_channels in ((256, 512), (512, 512, 512, 512, 1024), (1024, 1024)):
        x = builder.add_pool(x, 2)
        for channels in stage_channels:
            x = builder.add_conv(builder.add_conv(x, channels // 2), channels, 3)
    for stride in (1, 2, 1, 1):
        x = builder.add_conv(x, 1024, 3, stride)
    return builder.add_dense(x, 4096, 1470)


def _build_yolov2(builder: GraphBuilder) -> Tensor:
    """Build Darknet's 80-class model. It outputs five boxes with their scores per cell."""
    conv = partial(builder.add_conv, batch_norm=True)
    x, stage_outputs = conv(builder.input_image, 32, 3), []
    for channels, bottleneck_count in ((64, 0), (128, 1), (256, 1), (512, 2), (1024, 2)):
        x = conv(builder.add_pool(x, 2), channels, 3)
        for _ in range(bottleneck_count):
            x = conv(conv(x, channels // 2), channels, 3)
        stage_outputs.append(x)
    x = conv(conv(x, 1024, 3), 1024, 3)
    passthrough = builder.add_space_to_depth(conv(stage_outputs[-2], 64))
    return builder.add_conv(conv(builder.add_concat(passthrough, x), 1024, 3), 5 * (5 + 80))


def _build_resnet50(builder: GraphBuilder) -> Tensor:
    """Build torchvision's variant, which has the stride in the 3×3 convolution."""
    conv = partial(builder.add_conv, batch_norm=True)
    x = builder.add_pool(conv(builder.input_image, 64, 7, 2), 3, padding=1)
    for channels, block_count, first_stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        for block_index in range(block_count):
            stride = 1 if block_index else first_stride
            branch = conv(conv(conv(x, channels), channels, 3, stride), 4 * channels)
            x = builder.add_sum(branch, x if block_index else conv(x, 4 * channels, 1, stride))
    return builder.add_dense(builder.add_global_pool(x), 1000)


def _build_mobilenetv2(builder: GraphBuilder) -> Tensor:
    conv = partial(builder.add_conv, batch_norm=True)
    x = conv(conv(conv(builder.input_image, 32, 3, 2), 32, 3, groups=32), 16)
    stage_configs = ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
    for channels, block_count, first_stride in stage_configs:
        for block_index in range(block_count):
            hidden_channels, stride = 6 * x.shape[1], 1 if block_index else first_stride
            branch = conv(conv(conv(x, hidden_channels), hidden_channels, 3, stride, groups=hidden_channels), channels)
            x = builder.add_sum(x, branch) if block_index else branch
    return builder.add_dense(builder.add_global_pool(conv(x, 1280)), 1000)


def _build_yolov8n(builder: GraphBuilder) -> Tensor:
    """Build the 80-class model. It outputs a box and 80 scores per cell of three grids, before suppression (NMS)."""
    conv = partial(builder.add_conv, batch_norm=True)

    def add_c2f(x: Tensor, channels: int, block_count: int = 1, *, residual: bool = False) -> Tensor:
        chunks = builder.split_channels(conv(x, channels))
        for _ in range(block_count):
            branch = conv(conv(chunks[-1], channels // 2, 3), channels // 2, 3)
            chunks.append(builder.add_sum(chunks[-1], branch) if residual else branch)
        return conv(builder.add_concat(*chunks), channels)

    x, feature_maps = conv(builder.input_image, 16, 3, 2), []
    for channels, block_count in ((32, 1), (64, 2), (128, 2), (256, 1)):
        feature_maps.append(x := add_c2f(conv(x, channels, 3, 2), channels, block_count, residual=True))
    pooled_maps = [conv(x, 128)]
    for _ in range(3):
        pooled_maps.append(builder.add_pool(pooled_maps[-1], 5, 1, 2))
    fine_map, medium_map, coarse_map = feature_maps[1], feature_maps[2], conv(builder.add_concat(*pooled_maps), 256)
    medium_map = add_c2f(builder.add_concat(builder.add_resize(coarse_map, medium_map.shape[2]), medium_map), 128)
    fine_map = add_c2f(builder.add_concat(builder.add_resize(medium_map, fine_map.shape[2]), fine_map), 64)
    medium_map = add_c2f(builder.add_concat(conv(fine_map, 64, 3, 2), medium_map), 128)
    coarse_map = add_c2f(builder.add_concat(conv(medium_map, 128, 3, 2), coarse_map), 256)
    grids, bin_count, class_count = (fine_map, medium_map, coarse_map), 16, 80
    head_widths, cell_count = (4 * bin_count, class_count), sum(x.shape[2] ** 2 for x in grids)
    heads = [builder.add_conv(conv(conv(x, width, 3), width, 3), width) for x in grids for width in head_widths]
    output_shape = (1, 4 + class_count, cell_count)
    return builder.add_operation("boxes", heads, output_shape, 4 * bin_count * cell_count, Weight(bin_count))


def _add_nms(builder: GraphBuilder, candidates: Tensor) -> Tensor:
    """Add non-maximum suppression. Its output has pixel and class indices, so `activation_width` does not apply."""
    shape = (1, min(MAX_DETECTION_COUNT, candidates.shape[-1]), VALUES_PER_DETECTION)
    return builder.graph.add_operation("nms", "nms", [candidates], [Tensor(shape, is_index_or_mask=True)], 0)[0]


class Architecture(NamedTuple):
    build_layers: Callable[[GraphBuilder], Tensor]
    default_side_pixels: int
    channel_count: int = 3
    has_nms: bool = False


BUILTIN_ARCHITECTURES = {
    "alexnet": Architecture(_build_alexnet, 224),
    "lenet5": Architecture(_build_lenet5, 32, channel_count=1),
    "mobilenetv2": Architecture(_build_mobilenetv2, 224),
    "resnet50": Architecture(_build_resnet50, 224),
    "vgg16": Architecture(_build_vgg16, 224),
    "yolov1": Architecture(_build_yolov1, 448),
    "yolov2": Architecture(_build_yolov2, 608),
    "yolov8n": Architecture(_build_yolov8n, 640, has_nms=True),
}


def build_builtin_profile(
    name: str,
    pixels: int | None = None,
    widths: BitWidths | None = None,
    max_layers: int | None = None,
    *,
    use_nms: bool | None = None,
) -> ModelProfile:
    """Profile a built-in model on a square image of side `pixels`, which sets the size of the first dense layer."""
    if (architecture := BUILTIN_ARCHITECTURES.get(name.lower())) is None:
        raise InputError(f'there is no built-in model "{name}". {format_suggestion(name, BUILTIN_ARCHITECTURES)}')
    build_layers, default_pixels, channel_count, has_nms = architecture
    if use_nms is not None and not has_nms:
        raise InputError(f"has no effect, as {name} has no non-maximum suppression. Remove it.", "nms")
    builder = GraphBuilder(channel_count, pixels or default_pixels)
    try:
        output = build_layers(builder)
    except InputError:
        reason = f"pixels = {pixels} is below the minimum input size of {name}. The default is {default_pixels}."
        raise InputError(reason) from None
    builder.graph.finalize_outputs([_add_nms(builder, output) if has_nms and use_nms is not False else output])
    weight_bits, activation_bits, input_bits = widths or BitWidths()
    widths = BitWidths(weight_bits, activation_bits, input_bits or IMAGE_CHANNEL_BITS)
    return partition_graph(builder.graph, name, widths, max_layers)
