"""Measurement of the accuracy of a network's codecs, exits and variants on the user's samples."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from os import PathLike
from statistics import fmean
from typing import Any

import numpy as np
import tomli_w

from uavsim.errors import InputError, add_error_context, require_extra
from uavsim.io.documents import validate_document
from uavsim.io.input_files import InputFile
from uavsim.io.samples import Samples, read_samples, select_samples
from uavsim.missions.inference.measurement.layers import open_network, reject_width_keys
from uavsim.models.agreement import (
    CodecFunction,
    Metric,
    apply_codec_function,
    compare_top_classes,
    get_class_scores,
    quantise_uniformly,
)
from uavsim.models.partitioning import BitWidths, find_cuts, partition_graph
from uavsim.models.timing import Array, ExecutableNetwork
from uavsim.scenario.accuracy import CodecConfig, ExitConfig
from uavsim.scenario.models import ModelConfig, build_model_profile, parse_model_arguments

MAX_SAMPLE_COUNT = 50_000
_DECIMAL_COUNT = 6


@dataclass(frozen=True)
class AccuracyMeasurement:
    """`models` is a scenario's table of that name. Without labels, an accuracy is agreement with the full network."""

    models: dict[str, dict[str, Any]]
    sample_count: int
    has_labels: bool

    def format_toml(self) -> str:
        """Return `models` as scenario text, without the `file` of a module that was passed as an object."""
        models = {
            name: {key: value for key, value in keys.items() if key != "file" or isinstance(value, str)}
            for name, keys in self.models.items()
        }
        quantity = "Top-1 accuracy" if self.has_labels else "Agreement with the full network"
        return f"# {quantity}, on {self.sample_count:,} samples.\n{tomli_w.dumps({'models': models})}"


def measure_accuracy(
    model: Any,
    samples: Any,
    *,
    codecs: Mapping[str, Any] | None = None,
    exits: Mapping[str, tuple[int | str, Any]] | None = None,
    variants: Mapping[str, Any] | None = None,
    metric: Metric | str | None = None,
    name: str | None = None,
    pixels: int | None = None,
    **settings: Any,
) -> AccuracyMeasurement:
    """Run the trained `model` on `samples`: a file, an array of inputs, or a pair of inputs and labels.

    `codecs` has widths or codec functions, `exits` pairs of a layer and a head, and `variants` networks with the same
    input. `model`, `pixels` and `settings` are as in `profile`. docs/how-to/accuracy.md has the method.
    """
    if keys := sorted(key for key in settings if key.partition(".")[0] in ("accuracy", "codecs", "exits")):
        raise InputError("is a result of the measurement. Name a codec with --codec, and an exit with --exit.", keys[0])
    default_name, config = parse_model_arguments(model, pixels, settings)
    reject_width_keys(config)
    if (name := name or default_name) in (variants := variants or {}):
        raise InputError(f'has "{name}", which is the name of the model. Choose another.', "variants")
    with add_error_context("samples"):
        data = _load_samples(samples)
    with add_error_context("metric"):
        metric_function = _load_function(metric) if metric else None
    with require_extra("torch", "Measuring a network"):
        from uavsim.models.torch.execution import configure_torch
    with configure_torch(None), _open_trained_network(config) as network:
        evaluator = _AccuracyEvaluator(network, config, data, metric_function)
        keys_by_model = {name: _list_source_keys(config)}
        keys_by_model[name]["accuracy"] = evaluator.accuracy
        for table, options, measure in (
            ("codecs", codecs, evaluator.measure_codec),
            ("exits", exits, evaluator.measure_exit),
        ):
            for option_name, option in (options or {}).items():
                with add_error_context(f"{table}.{option_name}"):
                    keys_by_model[name].setdefault(table, {})[option_name] = measure(option)
        for variant_name, variant in variants.items():
            with add_error_context(f"variants.{variant_name}"):
                variant_config = parse_model_arguments(variant, None, {"input_shape": evaluator.inputs.shape[1:]})[1]
                accuracy = evaluator.measure_network(variant_config, evaluator.inputs)
            keys_by_model[variant_name] = _list_source_keys(variant_config) | {"accuracy": accuracy}
            keys_by_model[name].setdefault("variants", []).append(variant_name)
    return AccuracyMeasurement(keys_by_model, len(data.inputs), data.labels is not None)


class _AccuracyEvaluator:
    """Runs one sample at a time, as a request does. Each `measure_` method returns scenario keys or their value."""

    def __init__(
        self, network: ExecutableNetwork, config: ModelConfig, samples: Samples, metric: Metric | None
    ) -> None:
        self._network, self._labels, self._metric = network, samples.labels, metric or compare_top_classes
        self._profile = partition_graph(
            network.graph, "", BitWidths(input_bits=config.input_element_bits), config.max_layers
        )
        self._cuts = find_cuts(network.graph, config.max_layers)[:-1]
        self.inputs = _reshape_inputs(samples.inputs, network)
        self._reference_outputs = [network.run_sample(sample) for sample in self.inputs]
        if self._labels is not None:
            if metric:
                raise InputError("compares outputs, so it cannot use labels. Remove it, or the labels.", "metric")
            class_count = len(get_class_scores(self._reference_outputs[0]))
            if not np.isin(self._labels, np.arange(class_count)).all():
                raise InputError(f"has labels that are not class indices from 0 to {class_count - 1}.", "samples")
        self.accuracy = self._compute_accuracy(self._reference_outputs)

    def measure_codec(self, codec: Any) -> dict[str, Any]:
        if callable(codec) or ".py" in str(codec):
            function = _load_function(codec)
            ratios, losses = zip(
                *(self._measure_function(function, cut) for cut in range(len(self._cuts))), strict=True
            )
            return {"ratio": list(ratios), "accuracy_loss": list(losses)}
        config = validate_document(CodecConfig, {"width": f"{codec} bit" if str(codec).isdecimal() else codec})
        width_bits = config.width_bits or 0
        quantise = partial(quantise_uniformly, width_bits=width_bits)
        losses = tuple(
            self._measure_loss(cut, quantise) if width_bits < value_bits else 0.0
            for cut, value_bits in enumerate(self._profile.value_bits)
        )
        return {"width": f"{width_bits} bit", "accuracy_loss": list(losses)}

    def measure_exit(self, layer_and_head: Any) -> dict[str, Any]:
        if not isinstance(layer_and_head, tuple | list) or len(layer_and_head) != 2:
            raise InputError("must be a pair: the index or name of a layer, and the head that follows it.")
        after, head = layer_and_head
        cut = validate_document(ExitConfig, {"after": after}).build_exit("", self._profile.layers).layer_count
        if cut == len(self._cuts):
            raise InputError("is the last layer, whose output is the result. Choose an earlier one.", "after")
        input_shape = self._capture_tensor(self.inputs[0], cut).shape
        head_config = parse_model_arguments(head, None, {"input_shape": input_shape})[1]
        accuracy = self.measure_network(head_config, (self._capture_tensor(sample, cut) for sample in self.inputs))
        costs = build_model_profile("", head_config)
        sizes = {"memory": f"{costs.memory_bytes} B", "output": f"{costs.cut_bits[-1]} bit"}
        return {"after": after, "compute": costs.macs, **sizes, "accuracy": accuracy}

    def measure_network(self, config: ModelConfig, inputs: Iterable[Array]) -> float:
        with _open_trained_network(config) as network:
            return self._compute_accuracy(network.run_sample(_reshape_inputs(x[None], network)[0]) for x in inputs)

    def _measure_function(self, codec: CodecFunction, cut: int) -> tuple[float, float]:
        """Return the mean ratio and the loss at `cut`. A ratio of 1 means that the codec does not reduce the size."""
        encoded_bits = []

        def transform(values: Array) -> Array:
            decoded, bits = apply_codec_function(codec, values)
            encoded_bits.append(bits)
            return decoded

        loss = self._measure_loss(cut, transform)
        ratio = sum(encoded_bits) / (len(self.inputs) * self._profile.cut_bits[cut])
        return (float(f"{ratio:.{_DECIMAL_COUNT}g}"), loss) if 0 < ratio < 1 else (1.0, 0.0)

    def _measure_loss(self, cut: int, transform: Callable[[Array], Array]) -> float:
        outputs = (self._network.run_sample(sample, self._cuts[cut], transform) for sample in self.inputs)
        return max(0.0, round(self.accuracy - self._compute_accuracy(outputs), _DECIMAL_COUNT))

    def _capture_tensor(self, sample: Array, cut: int) -> Array:
        tensors: list[Array] = []

        def record_tensor(values: Array) -> Array:
            tensors.append(values.copy())
            return values

        self._network.run_sample(sample, self._cuts[cut], record_tensor)
        if len(tensors) != 1:
            raise InputError(f"has {len(tensors)} output tensors, but a head takes one. Choose another layer.", "after")
        return tensors[0]

    def _compute_accuracy(self, outputs_by_sample: Iterable[Sequence[Array]]) -> float:
        scores = []
        for index, outputs in enumerate(outputs_by_sample):
            if not 0 <= (score := float(self._metric(outputs, self._reference_outputs[index]))) <= 1:
                raise InputError(f"returned {score:g}, but must return a number from 0 to 1.", "metric")
            scores.append(score if self._labels is None else float(outputs[0].argmax() == self._labels[index]))
        return round(fmean(scores), _DECIMAL_COUNT)


def _load_samples(source: Any) -> Samples:
    if isinstance(source, str | PathLike):
        samples = read_samples(InputFile.from_reference(source).path)
    else:
        samples = select_samples(dict(zip("xy", source, strict=False)) if isinstance(source, tuple) else {"x": source})
    if len(samples.inputs) > MAX_SAMPLE_COUNT:
        raise InputError(f"has {len(samples.inputs):,} samples, but the limit is {MAX_SAMPLE_COUNT:,}. Use a subset.")
    return samples


def _load_function(source: Any) -> Any:
    return source if callable(source) else InputFile.from_reference(source, is_code=True).load_member()


@contextmanager
def _open_trained_network(config: ModelConfig) -> Iterator[ExecutableNetwork]:
    if not (config.is_onnx or config.is_torch):
        raise InputError("has no trained weights, so its accuracy cannot be measured. Use ONNX or a torch module.")
    with open_network(config, requires_weights=True) as network:
        yield network


def _reshape_inputs(inputs: Array, network: ExecutableNetwork) -> Array:
    """Return `inputs` with the network's input shape for each sample, which may add a batch axis of size 1."""
    tensor, *other_tensors = network.graph.inputs
    if other_tensors:
        raise InputError(f"has {len(network.graph.inputs)} inputs, but a measurement of accuracy supports only one.")
    if tensor.shape not in (inputs.shape[1:], (1, *inputs.shape[1:])):
        reason = (
            f"takes an input of shape {list(tensor.shape)}, but each sample has the shape {list(inputs.shape[1:])}."
        )
        raise InputError(f"{reason} Reorder the samples' axes, or set input_shape with a batch size of 1.")
    if inputs.dtype.kind != "f" and not tensor.is_index_or_mask and tensor.element_bits > 8:
        reason = f"takes floating-point inputs, but the samples have the type {inputs.dtype}."
        raise InputError(f"{reason} Convert and normalise them as in training.")
    return inputs.reshape(len(inputs), *tensor.shape)


def _list_source_keys(config: ModelConfig) -> dict[str, Any]:
    """Return the keys that select the network and its layers, to which the measured lists by cut belong."""
    keys = config.model_dump(mode="json", exclude_unset=True, exclude={"file"})
    return {"file": str(config.file) if isinstance(config.file, InputFile) else config.file, **keys}
