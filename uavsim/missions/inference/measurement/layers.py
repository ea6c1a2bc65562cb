"""Measurement of a network's layer times on this machine, for a `layer_times` file."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from uavsim.arrays import Floats
from uavsim.errors import InputError, add_error_context, require_extra
from uavsim.io.input_files import InputFile
from uavsim.models import BUILTIN_ARCHITECTURES, ModelProfile
from uavsim.models.importers import load_onnx_graph
from uavsim.models.partitioning import BitWidths, find_cuts, partition_graph
from uavsim.models.timing import ExecutableNetwork, measure_network
from uavsim.results import CategoricalColumn
from uavsim.results.columns import write_csv
from uavsim.scenario.models import ModelConfig, build_model_profile, parse_model_arguments
lazy from uavsim.models.onnx.execution import build_onnx_network
lazy from uavsim.models.torch.builtin import build_builtin_network

DEFAULT_REPEAT_COUNT = 15
_MAX_THREAD_COUNT, _MAX_REPEAT_COUNT = 1_024, 10_000
_MAX_BUILTIN_BYTES = 2 * 10**9  # the weights and the largest layer output


@dataclass(frozen=True, eq=False)
class LayerMeasurement:
    """The median times of the layers of `profile`, scaled so that their sum is `network_time_s`."""

    profile: ModelProfile
    times_s: Floats
    network_time_s: float
    unscaled_sum_s: float
    thread_count: int

    def save(self, path: str | PathLike[str]) -> None:
        """Write a `layer_times` file. Its layer names let a scenario reject a file for other layers."""
        labels = [" ".join((str(index), *layer.name.split())) for index, layer in enumerate(self.profile.layers)]
        columns = {"model": [self.profile.name] * len(labels), "layer": labels}
        table = {name: CategoricalColumn.from_values(values) for name, values in columns.items()}
        try:
            write_csv(Path(path), {**table, "time_ms": np.round(1e3 * self.times_s, 6)})
        except OSError as error:
            raise InputError(f"cannot be written: {error.strerror}.", file=path) from None


def measure_layers(
    model: Any,
    pixels: int | None = None,
    *,
    name: str | None = None,
    threads: int | None = None,
    repeats: int = DEFAULT_REPEAT_COUNT,
    **settings: Any,
) -> LayerMeasurement:
    """Time the layers of `model` on this machine's CPU. `model`, `pixels` and `settings` are as in `profile`.

    `name` is the model's name in the scenario. `threads` defaults to torch's choice. `repeats` runs are timed.
    """
    for key, count, max_count in (("threads", threads, _MAX_THREAD_COUNT), ("repeats", repeats, _MAX_REPEAT_COUNT)):
        if count is not None and not (type(count) is int and 1 <= count <= max_count):
            raise InputError(f"must be an integer from 1 to {max_count:,}, not {count!r:.60}.", key)
    default_name, config = parse_model_arguments(model, pixels, settings)
    reject_width_keys(config)
    with require_extra("torch", "Measuring a network"):
        from uavsim.models.torch.execution import configure_torch
    with configure_torch(threads) as thread_count, open_network(config) as network, np.errstate(all="ignore"):
        times_s, network_time_s = measure_network(network, find_cuts(network.graph, config.max_layers)[:-1], repeats)
    profile = partition_graph(network.graph, name or default_name, BitWidths(), config.max_layers)
    sum_s = float(times_s.sum())
    return LayerMeasurement(profile, times_s * (network_time_s / sum_s), network_time_s, sum_s, thread_count)


def reject_width_keys(config: ModelConfig) -> None:
    for key in ("weight_width", "activation_width"):
        if config.is_key_set(key):
            raise InputError("has no effect on a measurement, which uses the network's own data types. Remove it.", key)


@contextmanager
def open_network(config: ModelConfig, *, requires_weights: bool = False) -> Iterator[ExecutableNetwork]:
    """Yield the executable form of `config`. Unless `requires_weights`, absent ONNX weights are random."""
    source, pixels, operator_macs = config.file, config.pixels, config.operator_macs or {}
    if config.is_onnx:
        graph = load_onnx_graph(source.path, config.input_shape, pixels, config.shapes or {}, operator_macs)
        with add_error_context(file=source):
            yield build_onnx_network(source.path, graph, config.shapes or {}, requires_weights=requires_weights)
    elif config.is_torch:
        from uavsim.models.torch.execution import ModuleNetwork

        with add_error_context(file=source if (is_file := isinstance(source, InputFile)) else None):
            network = ModuleNetwork(
                source.load_member() if is_file else source, config.torch_input_shape, operator_macs
            )
            with network.use_eval_mode():
                yield network
    elif config.base is None:
        raise InputError("has only layer costs, which cannot be run. Measure the network itself.", file=source)
    else:
        profile = build_model_profile(config.base, config)
        if (size_bytes := profile.memory_bytes + max(profile.cut_bits) // 8) > _MAX_BUILTIN_BYTES:
            reason = f"gives {size_bytes:,} B of weights and activations, but the limit is {_MAX_BUILTIN_BYTES:,} B."
            raise InputError(f"{reason} Decrease it.", "pixels")
        yield build_builtin_network(BUILTIN_ARCHITECTURES[config.base.lower()], pixels)
