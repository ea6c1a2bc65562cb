"""The costs of a DeepSense network: its model profile for scenarios, and its measured inference time."""

import time
from collections.abc import Sequence

import torch
from torch import nn

from uavsim.learning.layer_costs import BITS_PER_VALUE, build_layer_profile
from uavsim.learning.loop import use_evaluation_mode
from uavsim.learning.sensing.backbone import SENSOR_KERNEL_SIZE, DeepSense
from uavsim.models import ModelProfile

TIMING_REPEAT_COUNT = 7
MIN_TIMING_DURATION_S = 0.02  # exceeds the coarsest resolution of the thread clock


def count_parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def build_deepsense_profile(network: DeepSense, interval_count: int) -> ModelProfile:
    """Return the costs of one window, with a layer for each block and for the head. The input is the resampled signal.

    MACs count multiplications by weights, including padding. The FFT, batch norm and activations are not counted.
    """
    architecture = network.architecture
    sensor_macs = sum(
        layer.convolution.weight.numel() * (architecture.point_count - (SENSOR_KERNEL_SIZE - 1) * depth)
        for branch in network.sensor_branches
        for depth, layer in enumerate(branch, 1)
    )
    map_size = architecture.merged_row_count * architecture.frequency_bin_count
    blocks: list[tuple[int, nn.Module]] = [(sensor_macs, network.sensor)]
    blocks += [(layer.convolution.weight.numel() * map_size, layer) for layer in network.merge_layers]
    blocks += [(3 * gru.hidden_size * (gru.input_size + gru.hidden_size), gru) for gru in network.gru_layers]
    layers = [
        build_layer_profile(name, interval_count * macs, interval_count * width, module.parameters())
        for (name, width), (macs, module) in zip(architecture.feature_widths.items(), blocks, strict=True)
    ]
    head_layers, row_count = [*network.dense_layers, network.output], interval_count if architecture.per_interval else 1
    head_macs = row_count * sum(layer.weight.numel() for layer in head_layers)
    head_parameters = nn.ModuleList(head_layers).parameters()
    head = build_layer_profile("head", head_macs, row_count * architecture.output_count, head_parameters)
    input_bits = interval_count * architecture.point_count * sum(architecture.axis_counts) * BITS_PER_VALUE
    return ModelProfile("deepsense", input_bits, (*layers, head))


def measure_window_times_s(networks: Sequence[DeepSense], interval_count: int, batch_size: int) -> list[float]:
    """Return each network's minimum CPU time per window over interleaved repeats. Limit torch to one thread first."""
    architecture = networks[0].architecture
    spectra = torch.randn(batch_size, interval_count, architecture.point_count, 2 * sum(architecture.axis_counts))
    interval_mask, min_times_s = torch.ones(batch_size, interval_count), [torch.inf] * len(networks)
    with use_evaluation_mode(nn.ModuleList(networks)):
        for index, network in list(enumerate(networks)) * TIMING_REPEAT_COUNT:
            start_s, call_count = time.thread_time(), 0
            while (elapsed_s := time.thread_time() - start_s) < MIN_TIMING_DURATION_S or not call_count:
                network(spectra, interval_mask)
                call_count += 1
            min_times_s[index] = min(min_times_s[index], elapsed_s / call_count / batch_size)
    return min_times_s
