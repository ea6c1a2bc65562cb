"""Networks really run as the task graphs of plans. A task has only the data that its predecessors supply."""

import random

import numpy as np
import pytest
import torch
from networks.tiled_network import NETWORK_NAMES, build_network, index_region

import uavsim
from uavsim.problems import Request
from uavsim.problems.placement.generate import sample_placement_problem
from uavsim.problems.placement.plan_compiler import compile_plan
from uavsim.problems.placement.task_graph import COMPUTATION

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")
HOST_COUNT = 4


def sample_plan(profile, rng):
    """Return a plan of all kinds of blocks. A host may get several tiles of one block."""
    builder = uavsim.PlanBuilder(profile)
    while builder.start < len(profile.layers):
        stop, hosts = rng.randint(builder.start + 1, len(profile.layers)), rng.choices(range(HOST_COUNT), k=4)
        match rng.randrange(5):
            case 0:
                builder.add_segment(hosts[0], stop)
            case 1:
                builder.add_gather(hosts[0]).add_grid([hosts[:2], hosts[2:]], stop)
            case _:
                builder.add_strips(hosts, stop, weights=rng.choices((1, 2, 5), k=4), exchange=rng.random() < 0.5)
    return builder.build()


class GraphRunner:
    """Runs each task on the results of its ancestors, and checks its MACs or bits."""

    def __init__(self, network, graph):
        self.network, self.graph, positions = network, graph, network.find_cut_positions(graph.model)
        self.positions = [0, *(positions[block.stop] for block in graph.plan.blocks), positions[-1]]
        self.results = {-1: (graph.source, 0, {0: network.tensors[0]})}  # by task: the node, position and tensors

    def run_graph(self):
        ancestor_sets = []
        for index, (task, predecessors) in enumerate(
            zip(self.graph.task_list, self.graph.predecessor_lists, strict=True)
        ):
            ancestor_sets.append({-1, *predecessors}.union(*(ancestor_sets[item] for item in predecessors)))
            if task.kind == COMPUTATION:
                self.results[index] = self.run_computation(task, ancestor_sets[-1])
            else:
                self.results[index] = self.run_transfer(task, ancestor_sets[-1])
        (output,) = self.join_results(self.results, self.graph.destination, self.positions[-1]).values()
        return output

    def join_results(self, task_indices, node, position):
        tensors = self.network.allocate_tensors(self.network.list_live_tensors(position))
        for result_node, result_position, pieces in map(self.results.get, task_indices):
            if (result_node, result_position) == (node, position):
                tensors = {index: tensors[index].where(piece.isnan(), piece) for index, piece in pieces.items()}
        return tensors

    def get_spans(self, block, part):
        """Return the rows and columns of a part, or None where it has all. The source and the destination have all."""
        blocks = self.graph.plan.blocks
        return blocks[block].parts[part][1:3] if 0 <= block < len(blocks) else (None, None)

    def find_regions(self, position, spans=(None, None)):
        shapes = [self.network.tensors[index].shape[2:] for index in self.network.list_live_tensors(position)]
        pairs = zip(spans, np.min(shapes, axis=0), strict=True)
        return self.network.divide_cut(position, [range(*span or (count,)) for span, count in pairs])

    def run_computation(self, task, ancestors):
        start, stop = self.positions[task.block : task.block + 2]
        inputs, spans = self.join_results(ancestors, task.node, start), self.get_spans(task.block, task.part)
        outputs, macs = self.network.run_tile(start, stop, inputs, self.find_regions(stop, spans))
        # A whole block also computes the positions that a later stride or pooling skips.
        assert task.macs == (macs if any(spans) else sum(self.network.list_node_macs()[start:stop]))
        return task.node, stop, outputs

    def run_transfer(self, task, ancestors):
        """Send what the producer has made and the consumer needs, unless an earlier transfer has the same data."""
        start, stop = self.positions[task.block : task.block + 2]
        made, needed = self.find_regions(start, self.get_spans(task.block - 1, task.producer)), self.find_regions(start)
        if any(spans := self.get_spans(task.block, task.part)):
            needed = self.network.find_regions(start, stop, self.find_regions(stop, spans))
        earlier_tasks = [index for index in self.results.keys() - {-1} if self.graph.task_list[index][:2] == task[:2]]
        received, pieces = self.join_results(earlier_tasks, task.target, start), self.network.allocate_tensors(made)
        for index, tensor in self.join_results(ancestors, task.node, start).items():
            is_made, is_needed = torch.zeros(2, *tensor.shape, dtype=torch.bool)
            is_made[index_region(made[index])] = is_needed[index_region(needed[index])] = True
            pieces[index] = tensor.where(is_made & is_needed & received[index].isnan(), torch.nan)
        assert task.amount == self.network.count_held_bits(pieces)
        return task.target, start, pieces


@pytest.mark.parametrize("name", NETWORK_NAMES)
def test_task_graph_gives_output_of_whole_network(name):
    network = build_network(name, rng := random.Random(name))
    request = Request(uavsim.profile((network, network.tensors[0])), source=0)
    problem = sample_placement_problem(np.random.default_rng(0), HOST_COUNT)
    for _ in range(3):
        graph = compile_plan(problem.hardware, request, rng.randrange(HOST_COUNT), sample_plan(request.model, rng))
        torch.testing.assert_close(GraphRunner(network, graph).run_graph(), network.tensors[-1])
