"""Execution of a torch module in which the tensors that cross a cut are replaced."""

from collections.abc import MutableMapping, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_map_only  # torch has no public alias
from torch.utils.weak import WeakIdKeyDictionary

from uavsim.models.graph import Graph
from uavsim.models.timing import Array, Transform
from uavsim.models.torch.tracer import OperatorTracer, collect_tensors


def run_intercepted(module: torch.nn.Module, graph: Graph, call: Any, cut: int, transform: Transform) -> Any:
    """Return the output of `module` for `call`, its (args, kwargs). `graph` is its trace, and `cut` an operation."""
    interceptor = _CutInterceptor(module, Graph(graph.macs_overrides), collect_tensors(call), cut, transform)
    with interceptor.record_operations():
        output = module(*call[0], **call[1])
    return [interceptor.replace_tensor(tensor) for tensor in collect_tensors(output)]


def convert_to_array(tensor: torch.Tensor) -> Array:
    """Return a copy of `tensor`. numpy has no bfloat16, which becomes float32."""
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).detach().numpy().copy()


class _CutInterceptor(OperatorTracer):  # type: ignore[no-untyped-call]
    """Traces the operations before `cut`. Later ones use a transformed copy of each tensor from before the cut."""

    def __init__(
        self, module: torch.nn.Module, graph: Graph, inputs: Sequence[torch.Tensor], cut: int, transform: Transform
    ) -> None:
        super().__init__(module, graph, inputs)
        self.cut, self.transform = cut, transform
        self.copies: MutableMapping[torch.Tensor, torch.Tensor] = WeakIdKeyDictionary()

    def replace_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor not in self._bindings or self._bindings[tensor][0].weights is not None:
            return tensor
        if tensor.is_floating_point() and tensor not in self.copies:
            self.copies[tensor] = torch.empty_like(tensor).copy_(torch.tensor(self.transform(convert_to_array(tensor))))
        return self.copies.get(tensor, tensor)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if len(self.graph.operations) < self.cut:
            return super().__torch_dispatch__(func, types, args, kwargs)
        args, kwargs = tree_map_only(torch.Tensor, self.replace_tensor, (args, kwargs or {}))
        return func(*args, **kwargs)
