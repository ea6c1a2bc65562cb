"""Conversion of a torch module to a graph, by tracing the operators of one forward pass."""

import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import nn

from uavsim.arrays import Shape
from uavsim.errors import InputError
from uavsim.models.graph import Graph, Tensor
from uavsim.models.torch.tracer import OperatorTracer, collect_tensors

MAX_INPUT_ELEMENT_COUNT = 2**25


def trace_module(source: Any, input_shape: Shape | None, macs_overrides: Mapping[str, int]) -> Graph:
    """Trace `source`: a module, a (module, example input) pair, or a function that returns either."""
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
        torch.default_generator.manual_seed(0)  # shapes may depend on the data, and therefore on random weights
        module, example_input = resolve_module_and_example(source, input_shape)
        args, kwargs = convert_to_arguments(example_input)
        tracer = OperatorTracer(module, Graph(macs_overrides), collect_tensors((args, kwargs)))
        try:
            with use_eval_mode(module), _disable_compilation(), torch.no_grad():
                if any(map(nn.parameter.is_lazy, (*module.parameters(), *module.buffers()))):
                    module(*args, **kwargs)  # initialises the lazy layers
                with tracer.record_operations():
                    output = module(*args, **kwargs)
        except InputError:
            raise
        except Exception as error:
            shapes_text = " and ".join(str(list(tensor.shape)) for tensor in tracer.graph.inputs)
            raise InputError(
                f"fails on an input of shape {shapes_text}: {type(error).__name__}: {str(error).rstrip('.')}. "
                "Check the input shape. For tokens or several inputs, pass a pair: the module and an example input."
            ) from error
    tracer.graph.finalize_outputs([tracer.get_graph_tensor(tensor) for tensor in collect_tensors(output)])
    return tracer.graph


def resolve_module_and_example(source: Any, input_shape: Shape | None) -> tuple[nn.Module, Any]:
    if callable(source) and not isinstance(source, nn.Module):
        try:
            source = source()
        except Exception as error:
            reason = f"fails when it is called without arguments: {type(error).__name__}: {str(error).rstrip('.')}."
            raise InputError(f"{reason} Specify a module or a module factory.") from error
    module, example_input = source if isinstance(source, tuple | list) and len(source) == 2 else (source, None)
    if not isinstance(module, nn.Module):
        raise InputError(f"is a value of type {type(module).__name__}. Specify a module or a module factory.")
    if example_input is not None:
        if input_shape:
            raise InputError("has an example input, which sets the input shape. Remove input_shape or pixels.")
        return module, example_input
    if not input_shape:
        raise InputError("requires an input shape, as in input_shape = [1, 3, 224, 224], or --input-shape 1,3,224,224.")
    if (element_count := Tensor(input_shape).element_count) > MAX_INPUT_ELEMENT_COUNT:
        raise InputError(f"has {element_count:,} elements; the limit is {MAX_INPUT_ELEMENT_COUNT:,}.", "input_shape")
    float_weight = next((weight for weight in module.parameters() if weight.is_floating_point()), torch.empty(0))
    return module, torch.rand(input_shape, dtype=float_weight.dtype).to(float_weight.device)


def convert_to_arguments(example_input: Any) -> tuple[Sequence[Any], Mapping[str, Any]]:
    """Return the positional and keyword arguments for an example: a tensor, a tuple or a dictionary."""
    if isinstance(example_input, Mapping):
        return (), example_input
    return example_input if isinstance(example_input, tuple | list) else (example_input,), {}


@contextmanager
def use_eval_mode(module: nn.Module) -> Iterator[None]:
    training_flags = [(submodule, submodule.training) for submodule in module.modules()]
    with suppress(NotImplementedError):  # the mode of an exported module is fixed
        module.eval()
    try:
        yield
    finally:
        for submodule, was_training in training_flags:
            submodule.training = was_training


@contextmanager
def _disable_compilation() -> Iterator[None]:
    """Run `torch.compile` modules eagerly. None exists unless the compiler is imported, which takes seconds."""
    with ExitStack() as stack:
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", message=".*global hooks on modules")
        yield
