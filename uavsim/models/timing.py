"""Executable networks, and their timing: each operation of the graph, and the whole network."""

from collections import ChainMap
from collections.abc import Callable, Hashable, Mapping, Sequence
from time import perf_counter
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from uavsim.arrays import Floats
from uavsim.models.graph import Graph

_WARM_UP_COUNT = 3
type Array = NDArray[Any]
type Transform = Callable[[Array], Array]


class ExecutableNetwork(Protocol):
    graph: Graph

    def run_inference(self) -> object: ...

    def time_operations_s(self) -> Floats:
        """Run one inference, and return the time of each operation of `graph`."""

    def run_sample(self, sample: Array, cut: int = 0, transform: Transform | None = None) -> list[Array]:
        """Return the outputs for `sample`. `transform` replaces each floating-point tensor that crosses `cut`.

        The network must have one input. `cut` is the index of an operation of `graph`.
        """


class Step(NamedTuple):
    """A function of the values under `input_keys` that returns one value for each of `output_keys`."""

    function: Callable[..., Sequence[Any]]
    input_keys: Sequence[Hashable]
    output_keys: Sequence[Hashable]


class StepNetwork:
    """An ExecutableNetwork with one step per operation of `graph`. `constants` has its inputs and weights."""

    def __init__(
        self,
        graph: Graph,
        steps: Sequence[Step],
        constants: Mapping[Any, Any],
        input_key: Hashable = None,
        output_keys: Sequence[Hashable] = (),
    ) -> None:
        self.graph, self._steps, self._constants = graph, steps, constants
        self._input_key, self._output_keys = input_key, output_keys  # only `run_sample` requires them
        self._last_use_indices = {key: index for index, step in enumerate(steps) for key in step.input_keys}

    def run_inference(self, on_step_end: Callable[[], None] = lambda: None) -> dict[Any, Any]:
        """Return the values that no step reads. The others are freed after their last use, as a runtime does."""
        values = dict(self._constants)
        for index, (function, input_keys, output_keys) in enumerate(self._steps):
            values.update(zip(output_keys, function(*(values[key] for key in input_keys)), strict=False))
            for key in input_keys:
                if self._last_use_indices[key] == index:
                    values.pop(key, None)
            on_step_end()
        return values

    def run_sample(self, sample: Array, cut: int = 0, transform: Transform | None = None) -> list[Array]:
        activations = {self._input_key: sample.astype(self._constants[self._input_key].dtype)}
        values = ChainMap(activations, dict(self._constants))
        for index, (function, input_keys, output_keys) in enumerate(self._steps):
            for key, array in activations.items() if index == cut else ():
                is_live = self._last_use_indices.get(key, -1) >= cut or key in self._output_keys
                if transform and is_live and array.dtype.kind == "f":
                    activations[key] = transform(array.copy())
            activations.update(zip(output_keys, function(*(values[key] for key in input_keys)), strict=False))
        return [values[key] for key in self._output_keys]

    def time_operations_s(self) -> Floats:
        timestamps_s = [perf_counter()]
        self.run_inference(lambda: timestamps_s.append(perf_counter()))
        return np.diff(timestamps_s)


def measure_network(network: ExecutableNetwork, cuts: Sequence[int], repeat_count: int) -> tuple[Floats, float]:
    """Return the median times of the layers that start at the operations `cuts`, and of the whole network.

    The two kinds of run alternate, so that a change in the machine's load affects both.
    """
    layer_times_s, network_times_s = [], []
    for _ in range(_WARM_UP_COUNT + repeat_count):
        layer_times_s.append(np.add.reduceat(network.time_operations_s(), cuts))
        start_s = perf_counter()
        network.run_inference()
        network_times_s.append(perf_counter() - start_s)
    return np.median(layer_times_s[_WARM_UP_COUNT:], axis=0), float(np.median(network_times_s[_WARM_UP_COUNT:]))
