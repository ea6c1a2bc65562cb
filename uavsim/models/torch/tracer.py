"""The dispatch mode that adds each operator of a forward pass to a graph."""

from collections import deque
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, is_dataclass, replace
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode  # torch documents this path, and has no public alias
from torch.utils.weak import WeakIdKeyDictionary

from uavsim.errors import InputError
from uavsim.models.geometry.access import UNKNOWN, Access
from uavsim.models.graph import Graph, Tensor, Weight
from uavsim.models.torch.access import describe_operator
from uavsim.models.torch.costs import count_operator_macs, get_operator_name, has_known_cost, is_shape_only_operator

_INDEX_OR_MASK_DTYPES = (torch.int32, torch.int64, torch.bool)


def collect_tensors(value: Any) -> list[torch.Tensor]:
    """Return the tensors in `value`, recursing into tuples, lists, deques, mappings and dataclasses."""
    if isinstance(value, tuple | list | deque):
        return [tensor for item in value for tensor in collect_tensors(item)]
    if isinstance(value, Mapping) or is_dataclass(value):
        return collect_tensors(list((value if isinstance(value, Mapping) else vars(value)).values()))
    return [value] if isinstance(value, torch.Tensor) else []


def _has_packed_weights(value: Any) -> bool:
    is_sequence = isinstance(value, tuple | list)
    return any(map(_has_packed_weights, value)) if is_sequence else isinstance(value, torch.ScriptObject)


def _get_layout(tensor: torch.Tensor) -> object:
    return tensor.shape, tensor.stride() if tensor.layout is torch.strided and not tensor.is_nested else None


def _convert_tensor(tensor: torch.Tensor, weights: frozenset[Weight] | None = None) -> Tensor:
    return Tensor(tuple(tensor.shape), 8 * tensor.element_size(), tensor.dtype in _INDEX_OR_MASK_DTYPES, weights)


@dataclass
class _Storage:
    """Memory that several views may share. An in-place write through any view replaces `base_tensor`."""

    base_tensor: Tensor
    base_layout: object  # of the torch tensor that allocated it


class OperatorTracer(TorchDispatchMode):
    def __init__(self, module: nn.Module, graph: Graph, inputs: Sequence[torch.Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.graph = graph
        self._module_names = {
            submodule: ".".join(part for part in name.split(".") if part != "_orig_mod")  # added by torch.compile
            for name, submodule in module.named_modules()
        }
        self._module_stack: list[tuple[nn.Module, int]] = []  # with the index of each module's first operation
        # For each torch tensor: its graph tensor, its storage, and the storage's `base_tensor` when it was bound.
        self._bindings: MutableMapping[torch.Tensor, tuple[Tensor, _Storage, Tensor]] = WeakIdKeyDictionary()
        graph.inputs += [self._bind_tensor(tensor, _convert_tensor(tensor)) for tensor in dict.fromkeys(inputs)]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # this private hook avoids importing torch's compiler, which takes seconds and is not used

    @contextmanager
    def record_operations(self) -> Iterator[None]:
        def push_module(module: nn.Module, args: Any) -> None:
            if module in self._module_names:
                self._module_stack.append((module, len(self.graph.operations)))

        def pop_module(module: nn.Module, args: Any, output: Any) -> None:
            if module in self._module_names:
                self._check_weights_traced(*self._module_stack.pop())

        with ExitStack() as stack:
            stack.enter_context(nn.modules.module.register_module_forward_pre_hook(push_module))
            stack.enter_context(nn.modules.module.register_module_forward_hook(pop_module, always_call=True))
            with _NumpyGuard(self), self:
                yield

    def _check_weights_traced(self, module: nn.Module, first_index: int) -> None:
        """Raise InputError if a leaf `module` has parameters and an operator of custom cost, but reads no weight."""
        operations = [] if list(module.children()) else self.graph.operations[first_index:]
        custom_macs = set(filter(None, self.graph.macs_overrides.values()))
        has_untraced_weights = list(module.parameters()) and not any(operation.weights for operation in operations)
        if has_untraced_weights and any(operation.macs in custom_macs for operation in operations):
            reason = f"has a layer {type(module).__name__} whose parameters are not inputs of any operator"
            raise InputError(f"{reason}, so their memory cannot be traced. Pass them to its operator as arguments.")

    def _bind_tensor(self, tensor: torch.Tensor, graph_tensor: Tensor, storage: _Storage | None = None) -> Tensor:
        storage = storage or _Storage(graph_tensor, _get_layout(tensor))
        self._bindings[tensor] = (graph_tensor, storage, storage.base_tensor)
        return graph_tensor

    def get_graph_tensor(self, tensor: torch.Tensor) -> Tensor:
        """Return the graph tensor for the current value of `tensor`: a constant if no traced operator produced it."""
        if tensor not in self._bindings:
            is_parameter = isinstance(tensor, nn.Parameter)
            weight = Weight(tensor.numel(), 8 * tensor.element_size(), is_parameter)
            # Quantised weights may be packed into an int32 matrix.
            is_index = tensor.dtype in _INDEX_OR_MASK_DTYPES and not (tensor.dtype == torch.int32 and tensor.ndim > 1)
            is_weight = is_parameter or (tensor.ndim > 0 and not is_index)
            return self._bind_tensor(tensor, _convert_tensor(tensor, frozenset([weight] if is_weight else [])))
        graph_tensor, storage, bound_base_tensor = self._bindings[tensor]
        if storage.base_tensor is bound_base_tensor:
            return graph_tensor
        if storage.base_tensor.element_count == tensor.numel():
            return self._bind_tensor(tensor, storage.base_tensor, storage)
        (view,) = self._add_operation("view", [storage.base_tensor], [_convert_tensor(tensor)], 0)
        return self._bind_tensor(tensor, view, storage)

    def _is_bound_to_other_layout(self, tensor: torch.Tensor) -> bool:
        """Return whether the graph tensor of the view `tensor` is its base, as it is after an in-place write."""
        graph_tensor, storage, _ = self._bindings[tensor]
        return graph_tensor is storage.base_tensor and _get_layout(tensor) != storage.base_layout

    def _add_operation(
        self, operator: str, inputs: list[Tensor], outputs: list[Tensor], macs: int | None, access: Access = UNKNOWN
    ) -> Sequence[Tensor]:
        module, first_index = self._module_stack[-1] if self._module_stack else (None, 0)
        name = self._module_names[module] if module is not None else ""
        if not name or (module is not None and list(module.children())):
            name = f"{name}.{operator}".lstrip(".")
        # The time steps of a recurrent layer share their weights, so the layer is never cut.
        is_inside_rnn = isinstance(module, nn.RNNBase) and len(self.graph.operations) > first_index
        return self.graph.add_operation(name, operator, inputs, outputs, macs, not is_inside_rnn, access)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operator, kwargs = get_operator_name(func), kwargs or {}
        if func.namespace == "profiler":
            return func(*args, **kwargs)
        if _has_packed_weights(args):
            hint = 'Profile the module before quantisation, with weight_width = "8 bit".'
            raise InputError(f"has a quantised layer ({operator}), whose packed weights cannot be traced. {hint}")
        if not has_known_cost(func) and operator not in self.graph.macs_overrides:
            with self:  # in inference mode, composite operators such as `linear` are not yet decomposed
                if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        torch_inputs = collect_tensors((args, kwargs))
        inputs = [self.get_graph_tensor(tensor) for tensor in torch_inputs]
        torch_outputs = collect_tensors(result := func(*args, **kwargs))
        macs, outputs = count_operator_macs(func, args, torch_outputs), list(map(_convert_tensor, torch_outputs))
        activations = [tensor for tensor, item in zip(torch_inputs, inputs, strict=True) if item.weights is None]
        is_in_place = torch_outputs and not func.is_view and any(tensor is torch_outputs[0] for tensor in torch_inputs)
        is_aliased = any(map(self._is_bound_to_other_layout, activations))
        if is_in_place:
            is_aliased |= self._bindings[torch_outputs[0]][1].base_layout != _get_layout(torch_outputs[0])
        access = UNKNOWN if is_aliased else describe_operator(func, args, activations, torch_outputs)
        if is_in_place:
            storage = self._bindings[torch_outputs.pop(0)][1]  # an in-place or `out=` operator wrote to it
            outputs[0] = replace(storage.base_tensor, weights=None)
            storage.base_tensor, *outputs = self._add_operation(
                operator, [*inputs, storage.base_tensor], outputs, macs, access
            )
        else:
            inputs = [] if is_shape_only_operator(func) else inputs
            outputs = list(self._add_operation(operator, inputs, outputs, macs, access))
        for tensor, graph_tensor in zip(torch_outputs, outputs, strict=True):
            self._bind_tensor(tensor, graph_tensor, self._bindings[torch_inputs[0]][1] if func.is_view else None)
        return result


class _NumpyGuard(TorchFunctionMode):
    """Rejects conversion to numpy, which cannot be traced. An active mode also disables torch's fused transformer."""

    def __init__(self, tracer: OperatorTracer) -> None:
        self._tracer = tracer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_numpy_conversion = func in (torch.Tensor.numpy, torch.Tensor.__array__)
        if is_numpy_conversion and self._tracer.get_graph_tensor(args[0]).weights is None:
            raise InputError("converts its data to numpy, whose cost cannot be traced. Use torch operators instead.")
        return func(*args, **(kwargs or {}))
