"""Networks really run as tiles, on only the data that the geometry sends."""

import random
from itertools import pairwise, product

import numpy as np
import pytest
import torch
from networks.tiled_network import NETWORK_NAMES, build_network, index_region, sample_spans

import uavsim
from uavsim.models.geometry import list_transfer_regions
from uavsim.problems.placement.plan_builder import divide_by_weights

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def run_blocks(network, profile, cuts, rng, max_column_count):
    """Run the blocks between `cuts` as random tiles, checking each tile's costs. Return the joined output."""
    geometry, positions = profile.geometry, network.find_cut_positions(profile)
    producers = [(None, {0: network.tensors[0]})]
    for start, stop in pairwise(cuts):
        live_tensors, tiles = network.list_live_tensors(positions[start]), []
        row_spans = sample_spans(rng, geometry.row_counts[stop], 4)
        for spans in product(row_spans, sample_spans(rng, geometry.column_counts[stop], max_column_count)):
            part, inputs = geometry.compute_tile(start, stop, *spans), network.allocate_tensors(live_tensors)
            for producer, tensors in producers:
                sent_bits = 0
                for cut_index, region in list_transfer_regions(producer, part):
                    index = live_tensors[cut_index]
                    inputs[index][index_region(region)] = piece = tensors[index][index_region(region)]
                    sent_bits += network.count_bits(index, piece[0, 0].numel())
                assert geometry.count_transfer_bits(start, producer, part) == sent_bits
            output_regions = network.divide_cut(positions[stop], spans)
            expected_regions = network.find_regions(positions[start], positions[stop], output_regions)
            assert part.needed == tuple(expected_regions[index] for index in live_tensors)
            outputs, macs = network.run_tile(positions[start], positions[stop], inputs, output_regions)
            assert part.macs == macs
            assert part.cut_bits[0] == network.count_held_bits(inputs)
            assert part.cut_bits[-1] == network.count_held_bits(outputs)
            tiles.append((part, outputs))
        producers = tiles
    return torch.stack([tensors[positions[-1]] for _, tensors in producers]).nansum(0)


@pytest.mark.parametrize("name", NETWORK_NAMES)
@pytest.mark.parametrize("max_layers", [3, 32])
def test_tiles_give_output_of_whole_network(name, max_layers):
    network = build_network(name, rng := random.Random(name))
    profile = uavsim.profile((network, network.tensors[0]), max_layers=max_layers)
    all_cuts = list(range(len(profile.layers) + 1))
    fused_cuts, random_cuts = [0, all_cuts[-1]], sorted({0, rng.choice(all_cuts), all_cuts[-1]})
    for cuts, max_column_count in ((fused_cuts, 1), (all_cuts, 1), (random_cuts, 3)):
        torch.testing.assert_close(run_blocks(network, profile, cuts, rng, max_column_count), network.tensors[-1])


@pytest.mark.parametrize("name", NETWORK_NAMES[:6])
def test_onnx_export_has_tile_costs_of_torch_module(name, export_onnx):
    network = build_network(name, random.Random(name))
    profiles = uavsim.profile((network, network.tensors[0])), uavsim.profile(export_onnx(network, network.tensors[0]))
    actual, expected = (profile.geometry.strip_tables for profile in profiles)
    assert not expected.first_starts.any()
    np.testing.assert_equal(actual[:7], expected[:7])


@pytest.mark.parametrize("model", ["resnet50", "yolov8n", "alexnet"])
def test_strip_tables_match_tile_costs(model):
    geometry, rng = uavsim.profile(model).geometry, random.Random(0)
    tables = geometry.strip_tables
    blocks = [(start, stop) for stop, first in enumerate(tables.first_starts) for start in range(first, stop)]
    for start, stop in rng.choices(blocks, k=50):
        rows = rng.choice(sample_spans(rng, geometry.row_counts[stop], 5))
        lower, upper = tables.offsets[stop] + (rows.start, rows.stop)
        part = geometry.compute_tile(start, stop, rows)
        assert tuple((tables.upper_macs[:, upper] - tables.lower_macs[:, lower])[start:stop]) == part.layer_macs
        assert tuple((tables.upper_bits[:, upper] - tables.lower_bits[:, lower])[start : stop + 1]) == part.cut_bits


def test_tiles_on_one_host_receive_their_overlap_once():
    profile = uavsim.profile("vgg16")
    spans = [range(*span) for span in divide_by_weights(profile.geometry.row_counts[4], [1] * 3)]
    tiles = [profile.geometry.compute_tile(0, 4, *tile_spans) for tile_spans in product(spans, spans)]
    random.Random(0).shuffle(tiles)
    sent_bits = [profile.geometry.count_transfer_bits(0, None, tile, tiles[:index]) for index, tile in enumerate(tiles)]
    assert sum(sent_bits) == profile.input_bits < sum(tile.cut_bits[0] for tile in tiles)


@pytest.mark.parametrize(
    ("side", "mac_ratio", "input_ratio"), [(2, 1.247, 1.426), (3, 1.529, 1.927), (5, 2.196, 3.155)]
)
def test_fused_grids_of_yolov2_have_expected_overhead(side, mac_ratio, input_ratio):
    """Darknet's first 16 layers are 12 convolutions and 4 pools. DeepThings' tiles have ceil(38 / side) rows."""
    profile, tile_size = uavsim.profile("yolov2"), -(-38 // side)
    assert (macs := sum(layer.macs for layer in profile.layers[:12])) == 13_000_343_552
    spans = [range(38)[start : start + tile_size] for start in range(0, 38, tile_size)]
    tiles = [profile.geometry.compute_tile(0, 12, *tile_spans) for tile_spans in product(spans, spans)]
    assert round(sum(tile.macs for tile in tiles) / macs, 3) == mac_ratio
    assert round(sum(tile.cut_bits[0] for tile in tiles) / profile.input_bits, 3) == input_ratio
