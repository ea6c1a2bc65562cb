"""Compilation of a plan into a task graph."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from uavsim.models import ModelProfile
from uavsim.problems.placement.block_layouts import BlockLayout, get_block_layout, get_plan_layout, list_inflows
from uavsim.problems.placement.costs import Hardware
from uavsim.problems.placement.plan_validation import (
    WHOLE_SHARE,
    check_blocks,
    find_option,
    normalize_plan,
    resolve_model,
)
from uavsim.problems.placement.plans import Plan
from uavsim.problems.placement.problem import Request
from uavsim.problems.placement.task_graph import COMPUTATION, DECODING, ENCODING, TRANSFER, Task, TaskGraph

_MAX_CACHED_TASK_COUNT, _MIN_GRAPH_SIZE = 200_000, 500  # about 80 MB, and 400 graphs
_create_task = partial(tuple.__new__, Task)  # from all its fields; twice as fast as the constructor
_NO_LAYERS = (0.0, 0.0, 0, 0, 0, 0.0, 1.0)  # the fields of a Task from `macs` on


def compile_plan(hardware: Hardware, request: Request, destination: int, plan: Plan) -> TaskGraph:
    """Return the graph of `plan`, whose result goes to node `destination`, or raise PlanError."""
    cache, key = hardware.graph_cache, (request, destination, plan, hardware.resident_weights is None)
    try:
        graph: TaskGraph | None = cache.get(key)
    except TypeError:  # the plan contains lists
        return compile_plan(hardware, request, destination, normalize_plan(plan))
    if graph is None:
        graph = _GraphCompiler(hardware, request, normalize_plan(plan)).compile_graph(destination)
        if sum(len(cached.task_list) + _MIN_GRAPH_SIZE for cached in cache.values()) > _MAX_CACHED_TASK_COUNT:
            cache.clear()
        cache[key] = graph
    return graph


class _BlockOutput(NamedTuple):
    layout: BlockLayout
    hosts: list[int]  # by part
    tasks: list[list[int]]  # by part: the tasks after which its host has its output


class _GraphCompiler:
    def __init__(self, hardware: Hardware, request: Request, plan: Plan) -> None:
        self._hardware, self._plan, self._source = hardware, plan, request.source
        self._model: ModelProfile = resolve_model(request.model, plan.exit, plan.variant)
        check_blocks(self._model, plan, len(hardware.macs_per_s))
        self._tasks: list[Task] = []
        self._predecessors: list[list[int]] = []
        self._codec_uses: set[tuple[int, str]] = set()

    def compile_graph(self, destination: int) -> TaskGraph:
        model, blocks = self._model, self._plan.blocks
        previous = _BlockOutput(get_block_layout(model, 0, 0, (WHOLE_SHARE,)), [self._source], [[]])
        for index, (_, parts, codec) in enumerate(blocks):
            layout = get_plan_layout(model, self._plan, index)
            if codec is not None:
                find_option(model, "codec", model.codecs, codec)
            hosts = [part.host for part in parts]
            tasks = self._add_transfers(index, previous, layout, hosts, codec)
            previous = _BlockOutput(layout, hosts, self._add_computations(index, layout, hosts, tasks))
        result_layout = get_block_layout(model, len(model.layers), len(model.layers), (WHOLE_SHARE,))
        self._add_transfers(len(blocks), previous, result_layout, [destination], None)
        owners = (model.name, model.backbone_name) if model.backbone_name else (model.name,)
        uses = frozenset(self._codec_uses)
        return TaskGraph(self._plan, model, self._source, destination, uses, owners, self._tasks, self._predecessors)

    def _add_task(self, fields: tuple[float, ...], predecessors: list[int]) -> list[int]:
        self._tasks.append(_create_task(fields))
        self._predecessors.append(predecessors)
        return [len(self._tasks) - 1]

    def _add_transfers(
        self, block: int, previous: _BlockOutput, layout: BlockLayout, hosts: list[int], codec: str | None
    ) -> list[list[int]]:
        """Add the transfers into a block. Return by part the tasks after which its host has its input."""
        is_result = block == len(self._plan.blocks)
        delays_s = [0.0] if is_result else self._hardware.delay_s[hosts].tolist()
        encoding = None if codec is None else self._model.get_encoding(codec, layout.start)
        arrivals: dict[tuple[int, int], tuple[list[int], list[int]]] = {}  # by producer and host: parts, and tasks
        input_tasks: list[list[int]] = [[] for _ in hosts]
        for part, (host, inflows) in enumerate(zip(hosts, list_inflows(previous.layout, layout), strict=True)):
            for producer, bits in inflows:
                sender, tasks = previous.hosts[producer], previous.tasks[producer]
                if sender == host:
                    input_tasks[part] += tasks
                    continue
                earlier_parts, earlier_tasks = arrivals.get((producer, host), ([], []))
                if earlier_parts and not (bits := layout.count_bits(part, previous.layout, producer, earlier_parts)):
                    input_tasks[part] += earlier_tasks
                    continue
                key, sent_bits = (block, part, producer), bits
                if encoding:
                    self._codec_uses.add((layout.start, str(codec)))
                    sent_bits = math.ceil(round(bits * encoding.ratio, 3))
                    tasks = self._add_coding(ENCODING, key, sender, bits * encoding.encoding_macs_per_bit, tasks)
                tasks = self._add_task((TRANSFER, *key, sender, host, sent_bits, delays_s[part], 0, *_NO_LAYERS), tasks)
                if encoding:
                    tasks = self._add_coding(DECODING, key, host, bits * encoding.decoding_macs_per_bit, tasks)
                input_tasks[part] += (tasks := earlier_tasks + tasks)
                arrivals[producer, host] = [*earlier_parts, part], tasks
        return input_tasks

    def _add_coding(self, kind: int, key: tuple[int, ...], node: int, macs: float, tasks: list[int]) -> list[int]:
        if not macs:
            return tasks
        time_s = macs / self._hardware.macs_per_s.item(node)
        return self._add_task((kind, *key, node, node, time_s, 0.0, math.ceil(macs), *_NO_LAYERS), tasks)

    def _add_computations(
        self, block: int, layout: BlockLayout, hosts: list[int], tasks: list[list[int]]
    ) -> list[list[int]]:
        """Add the computations of a block, given the `tasks` that supply each part. Return each part's last tasks."""
        hardware, model = self._hardware, self._model
        costs, first_layer = hardware.get_layer_costs(model), model.first_layer
        # All layers of an exit but the last use the weights of its backbone.
        shared_count = len(model.layers) - 1 if model.backbone_name else 0
        shared_stop = max(min(shared_count, layout.stop), layout.start)
        for owner, start, stop in ((1, layout.start, shared_stop), (0, shared_stop, layout.stop)):
            if start == stop:
                continue
            layers = slice(start - layout.start, stop - layout.start)
            fractions = layout.fractions[:, layers].T
            times_s = (costs.time_s[start:stop, hosts] * fractions).sum(0) * hardware.speed_factors[hosts]
            columns = (
                times_s.tolist(),
                np.rint((costs.work[start:stop, hosts] * fractions).sum(0)).tolist(),
                layout.macs[:, layers].sum(1).tolist(),
                self._list_memory_bytes(layout, layers, costs.weight_bytes[start:stop].sum().item()),
            )
            layer_fields = first_layer + start, first_layer + stop, owner
            for part, (host, time_s, *demands) in enumerate(zip(hosts, *columns, strict=True)):
                fields = COMPUTATION, block, part, -1, host, host, time_s, 0.0, *demands, *layer_fields
                tasks[part] = self._add_task(fields + layout.weight_intervals[part], tasks[part])
        return tasks

    def _list_memory_bytes(self, layout: BlockLayout, layers: slice, total_bytes: float) -> list[float]:
        """Return by part the memory that it shares with no other part. `total_bytes` is the weights of `layers`."""
        weight_bytes: list[float] = layout.weight_bytes[:, layers].sum(1).tolist()
        if not self._hardware.resident_weights:
            return weight_bytes
        # Weights that every shard has, such as a normalization's, are not in its resident interval.
        return [
            activation_bytes + math.floor(size_bytes - (stop - start) * total_bytes + 1e-3)
            for activation_bytes, size_bytes, (start, stop) in zip(
                layout.activation_bytes, weight_bytes, layout.weight_intervals, strict=True
            )
        ]
