"""Execution of a user's torch module, with a timer around each operator."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from uavsim.arrays import Floats, Shape
from uavsim.errors import InputError
from uavsim.models.graph import Graph
from uavsim.models.timing import Array, Transform
from uavsim.models.torch.graph import (
    convert_to_arguments,
    resolve_module_and_example,
    trace_module,
    use_eval_mode,
)
from uavsim.models.torch.interception import convert_to_array, run_intercepted
from uavsim.models.torch.tracer import OperatorTracer, collect_tensors


@contextmanager
def configure_torch(thread_count: int | None) -> Iterator[int]:
    """Use `thread_count` threads, no gradients and the seed of `trace_module`. Yield the thread count in effect."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count or previous_count)
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            torch.default_generator.manual_seed(0)
            yield torch.get_num_threads()
    finally:
        torch.set_num_threads(previous_count)


class ModuleNetwork:
    """An ExecutableNetwork for the arguments of `trace_module`."""

    def __init__(self, source: Any, input_shape: Shape | None, macs_overrides: Mapping[str, int]) -> None:
        self.module, example = resolve_module_and_example(source, input_shape)
        self.graph = trace_module((self.module, example), None, macs_overrides)
        self._args, self._kwargs = convert_to_arguments(example)
        self._inputs = collect_tensors((self._args, self._kwargs))
        if devices := {tensor.device.type for tensor in (*self._inputs, *self.module.parameters())} - {"cpu"}:
            raise InputError(f"has tensors on the device {min(devices)}, but only the CPU can be timed.")

    def run_inference(self) -> object:
        return self.module(*self._args, **self._kwargs)

    def run_sample(self, sample: Array, cut: int = 0, transform: Transform | None = None) -> list[Array]:
        tensor = torch.tensor(sample).to(self._inputs[0].dtype)
        args, kwargs = call = tree_map_only(torch.Tensor, lambda _: tensor, (self._args, self._kwargs))
        if transform:
            output = run_intercepted(self.module, self.graph, call, cut, transform)
        else:
            output = self.module(*args, **kwargs)
        return list(map(convert_to_array, collect_tensors(output)))

    def time_operations_s(self) -> Floats:
        tracer = OperatorTracer(self.module, Graph(self.graph.macs_overrides), self._inputs)
        with _OperatorTimer(tracer.graph) as timer, tracer.record_operations():
            self.run_inference()
        if (operation_count := len(tracer.graph.operations)) != len(self.graph.operations):
            counts = f"{len(self.graph.operations):,} and {operation_count:,}"
            raise InputError(f"runs {counts} operations in two calls with the same input, so it has no fixed layers.")
        return np.array([timer.times_s[index] for index in range(operation_count)])

    def use_eval_mode(self) -> AbstractContextManager[None]:
        return use_eval_mode(self.module)


class _OperatorTimer(TorchDispatchMode):
    """Runs below the tracer that builds `graph`, so that the times exclude the tracer's own work."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._graph = graph
        self.times_s: dict[int, float] = defaultdict(float)  # by operation. Folded operators count towards the next

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # as in the tracer

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        start_s = perf_counter()
        result = func(*args, **(kwargs or {}))
        self.times_s[len(self._graph.operations)] += perf_counter() - start_s
        return result
