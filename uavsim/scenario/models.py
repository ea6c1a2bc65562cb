"""The scenario's `models` tables, and the model profile that each table defines."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PlainValidator

from uavsim.arrays import Shape
from uavsim.errors import InputError, add_error_context, format_suggestion
from uavsim.io.documents import validate_document
from uavsim.io.input_files import InputFile, is_code_reference, resolve_path
from uavsim.models import BUILTIN_ARCHITECTURES, ModelProfile, build_builtin_profile, read_model_profile
from uavsim.models.exit_predictions import ExitPredictions
from uavsim.models.importers import load_onnx_graph, load_torch_graph
from uavsim.models.model_profile import MAX_LAYER_COUNT
from uavsim.models.partitioning import DEFAULT_MAX_LAYER_COUNT, BitWidths, partition_graph
from uavsim.models.transformers import BUILTIN_TRANSFORMERS, Transformer, load_transformer
from uavsim.models.transformers.loading import CONFIG_FILENAME, is_transformer_config
from uavsim.models.transformers.prefill import build_prefill_profile
from uavsim.scenario import units
from uavsim.scenario.accuracy import MAX_OPTION_COUNT, Accuracy, CodecConfig, ExitsSource
from uavsim.scenario.config_model import (
    IDENTITY_SERIALIZER,
    ConfigModel,
    NonEmptyString,
    PositiveCount,
    PositiveNumber,
    StrictFlag,
    define_key,
    find_inapplicable_keys,
)
from uavsim.scenario.layers import LayerConfig, build_layers
from uavsim.scenario.overrides import apply_override
from uavsim.scenario.transformers import ValueWidth

DEFAULT_PROMPT_TOKENS = 128  # of `uavsim profile`
_PICKLE_SUFFIXES = (".pt", ".pth", ".pt2", ".pkl", ".pickle", ".ckpt", ".bin", ".joblib")
_UNSUPPORTED_SUFFIXES = (".safetensors", ".h5", ".keras", ".pb", ".tflite", ".engine", ".ort", ".gguf", ".mlmodel")


class OnnxFile(InputFile):
    """An ONNX file, detected by its suffix before symlinks are resolved: a symlink's target may have no suffix."""


class TransformerFile(InputFile):
    """The Hugging Face `config.json` of a language model, detected by its keys."""


def _validate_model_source(value: object) -> object:
    """Return an InputFile for a path or `file.py:name`. A torch module, factory or (module, example) pair is kept."""
    if callable(value[0] if isinstance(value, list | tuple) and len(value) == 2 else value):
        return value
    if isinstance(value, str | Path) and (config_path := resolve_path(value) / CONFIG_FILENAME).is_file():
        return TransformerFile(config_path.resolve())
    suffix = Path(str(value)).suffix.lower()
    if suffix in _PICKLE_SUFFIXES or suffix in _UNSUPPORTED_SUFFIXES:
        reason = "is a pickle, which can run arbitrary code" if suffix in _PICKLE_SUFFIXES else "is not supported"
        raise InputError(f'a {suffix} file {reason}. Export the network to ONNX, or build it in Python: "net.py:name".')
    file = InputFile.from_reference(value, is_code=suffix == ".py" or str(value).rpartition(":")[0].endswith(".py"))
    if isinstance(value, InputFile) or file.member_name:
        return file
    if suffix == ".onnx":
        return OnnxFile(file.path)
    return TransformerFile(file.path) if is_transformer_config(file.path) else file


_GRAPH_KEYS = ("pixels", "weight_width", "activation_width", "input_width", "max_layers")
_TRANSFORMER_KEYS = ("prompt_tokens", "weight_width", "activation_width")
_KEYS_BY_SOURCE = {
    "`layers`": ("input", "layers", "value_bits"),
    "a JSON `file`": ("file", "value_bits"),
    "an ONNX `file`": ("file", "input_shape", "shapes", "operator_costs", *_GRAPH_KEYS),
    "a torch module": ("file", "input_shape", "operator_costs", *_GRAPH_KEYS),
    "a language model's `file`": ("file", *_TRANSFORMER_KEYS),
    "a built-in language model": ("base", *_TRANSFORMER_KEYS),
    "a built-in model": ("base", "nms", *_GRAPH_KEYS),
}
TensorShape = Annotated[tuple[Annotated[PositiveCount, Field(le=2**31)], ...], Field(min_length=1, max_length=16)]
_LayerList = Annotated[tuple[LayerConfig, ...], Field(min_length=1, max_length=MAX_LAYER_COUNT)]
_ImageSide = Annotated[int, Field(strict=True, ge=1, le=16_384)]


class ModelConfig(ConfigModel):
    """A neural network: defined inline by `layers`, read from a `file`, or a built-in model with other settings."""

    input_bits: units.Bits | None = define_key(None, "input", doc="Size of the input. Required with `layers`")
    layers: _LayerList | None = define_key(None, doc="The layers, in execution order")
    file: Annotated[Any, PlainValidator(_validate_model_source), IDENTITY_SERIALIZER] = define_key(
        None,
        doc="An ONNX file, a torch module as `my_net.py:name`, a language model's `config.json`, or layer costs as "
        "`uavsim profile --json` prints",
    )
    base: NonEmptyString | None = define_key(None, doc="The built-in model to use. Default: this table's name")
    pixels: _ImageSide | None = define_key(None, doc="Side of the square input image. Default: the model's")
    prompt_tokens: PositiveCount | None = define_key(
        None, doc="Required for a [language model](../how-to/transformers.md): the length of the prefill"
    )
    use_nms: StrictFlag | None = define_key(
        None, "nms", doc="`yolov8n`: if false, the result is the raw output, before non-maximum suppression"
    )
    input_shape: TensorShape | None = define_key(None, doc="Shape of the first input of a torch module or ONNX file")
    shapes: dict[str, TensorShape] | None = define_key(
        None, doc="Shapes by tensor name, for an ONNX file's other inputs and its data-dependent shapes"
    )
    operator_macs: dict[str, units.MacCount] | None = define_key(
        None, "operator_costs", doc="MACs per call, by operator. Required for operators of unknown cost"
    )
    weight_bits: ValueWidth | None = define_key(
        None, "weight_width", doc="Size of a weight. Default: the model's data type (32 bit if built in)"
    )
    activation_bits: ValueWidth | None = define_key(
        None, "activation_width", doc="Size of an activation. Default: the model's data type (32 bit if built in)"
    )
    input_element_bits: units.BitWidth | None = define_key(
        None, "input_width", doc="Size of an input element. Default: 8 bit for an image, else the model's data type"
    )
    max_layers: Annotated[PositiveCount, Field(le=MAX_LAYER_COUNT)] = define_key(
        DEFAULT_MAX_LAYER_COUNT, doc="Deeper networks are merged to this depth", source="our measurement"
    )
    accuracy: Accuracy | None = define_key(None, doc="The accuracy of its results, from 0 to 1. Default: unknown")
    codecs: Annotated[dict[NonEmptyString, CodecConfig], Field(max_length=MAX_OPTION_COUNT)] | None = None
    value_bits: Annotated[tuple[PositiveNumber, ...], Field(min_length=1)] | None = define_key(
        None, doc="For `codecs`: the bits of one value of each layer's input. Default: 8 for layer 0, otherwise 32"
    )
    exits: ExitsSource | None = define_key(
        None, doc="Early exits by name or, if the layers are the stages.json of a training, its exits.csv"
    )
    variants: Annotated[tuple[NonEmptyString, ...], Field(max_length=MAX_OPTION_COUNT)] | None = define_key(
        None, doc="The names of other models that may answer a request for this one"
    )

    @property
    def is_onnx(self) -> bool:
        return isinstance(self.file, OnnxFile)

    @property
    def is_torch(self) -> bool:
        return self.file.member_name is not None if isinstance(self.file, InputFile) else self.file is not None

    @property
    def torch_input_shape(self) -> Shape | None:
        """The input shape of a torch module, for which `pixels` means one RGB image."""
        return self.input_shape or ((1, 3, self.pixels, self.pixels) if self.pixels else None)

    @property
    def is_transformer(self) -> bool:
        """Whether this is a language model. Without `file` or `base`, only `prompt_tokens` indicates one."""
        if self.file is not None or self.layers or self.input_bits is not None:
            return isinstance(self.file, TransformerFile)
        return self.base.lower() in BUILTIN_TRANSFORMERS if self.base else self.prompt_tokens is not None

    def load_transformer(self, name: str, kv_bits: float | None = None) -> Transformer:
        """Return the language model of the table called `name`."""
        source = self.file or self.base or name
        return load_transformer(
            source, weight_bits=self.weight_bits, activation_bits=self.activation_bits, kv_bits=kv_bits
        )

    def get_ignored_keys(self) -> Mapping[str, str]:
        if self.is_transformer:
            source = "a language model's `file`" if self.file else "a built-in language model"
        elif self.file is not None:
            source = "an ONNX `file`" if self.is_onnx else "a torch module" if self.is_torch else "a JSON `file`"
        else:
            source = "`layers`" if self.layers or self.input_bits is not None else "a built-in model"
        ignored_keys = dict.fromkeys(find_inapplicable_keys("", source, _KEYS_BY_SOURCE), source)
        if not self.codecs:
            ignored_keys.setdefault("value_bits", "no `codecs`")
        if isinstance(self.exits, InputFile):
            ignored_keys["accuracy"] = "a file of `exits`, which gives the accuracy"
        has_input_shape = self.input_shape and self.file is not None
        return {"pixels": "`input_shape`"} | ignored_keys if has_input_shape else ignored_keys

    def check_consistency(self) -> None:
        if self.layers or self.input_bits is not None:
            self.require_keys("input", "layers", required_by="an inline model")
        for key, bits in (("weight_width", self.weight_bits), ("activation_width", self.activation_bits)):
            if bits and bits % 1 and not self.is_transformer:
                raise InputError(f"must be a whole number of bits, except in a language model, not {bits:g}.", key)
        for name, count in Counter(layer.name for layer in self.layers or ()).items():
            if name and count > 1:
                raise InputError(f'has {count} layers named "{name}". Make the names unique.', "layers")


def build_model_profile(name: str, config: ModelConfig) -> ModelProfile:
    """Return the profile with its accuracy, codecs and exits. Only a scenario can resolve the names of `variants`."""
    profile = _build_network_profile(name, config)
    layer_count, codecs = len(profile.layers), {}
    if config.value_bits and len(config.value_bits) != layer_count:
        reason = f"has {len(config.value_bits)} entries, but the model has {layer_count} layers. Give one per layer."
        raise InputError(reason, "value_bits")
    for codec_name, codec in (config.codecs or {}).items():
        with add_error_context(f"codecs.{codec_name}"):
            codecs[codec_name] = codec.build_codec(layer_count)
    accuracy, exits = config.accuracy, []
    if isinstance(config.exits, InputFile):
        *exits, last_exit = ExitPredictions.from_csv(config.exits.path, layer_count).build_exits(profile)
        accuracy = last_exit.accuracy
    elif config.exits:
        for exit_name, exit_config in config.exits.items():
            with add_error_context(f"exits.{exit_name}"):
                exits.append(exit_config.build_exit(exit_name, profile.layers))
    value_bits = config.value_bits or profile.value_bits
    return replace(profile, accuracy=accuracy, value_bits=value_bits, codecs=codecs, early_exits=tuple(exits))


def build_inline_config(name: str, config: ModelConfig) -> ModelConfig:
    """Return an equivalent of `config` that has `layers` instead of a `file`."""
    profile = _build_network_profile(name, config)
    values = {key: getattr(config, key) for key in ("accuracy", "codecs", "exits", "variants")}
    values |= {"input_bits": profile.input_bits, "layers": tuple(map(LayerConfig.from_layer, profile.layers))}
    values["value_bits"] = profile.value_bits if config.codecs and profile.value_bits else None
    return ModelConfig.model_construct(**{key: value for key, value in values.items() if value is not None})


def _build_network_profile(name: str, config: ModelConfig) -> ModelProfile:
    builtin_name = "" if config.file or config.layers else (config.base or name).lower()
    if isinstance(config.file, TransformerFile) or builtin_name in BUILTIN_TRANSFORMERS:
        model = config.load_transformer(name)
        if config.prompt_tokens is None:
            hint = "Add it for one prefill per request, or use an [llm] table to generate text."
            raise InputError(f"is missing, but a language model requires it. {hint}", "prompt_tokens")
        return build_prefill_profile(model, name, config.prompt_tokens)
    weight_bits, activation_bits = (
        int(bits) if bits else None for bits in (config.weight_bits, config.activation_bits)
    )
    widths = BitWidths(weight_bits, activation_bits, config.input_element_bits)
    pixels, operator_macs = config.pixels, config.operator_macs or {}
    if config.is_onnx:
        graph = load_onnx_graph(config.file.path, config.input_shape, pixels, config.shapes or {}, operator_macs)
        return partition_graph(graph, name, widths, config.max_layers)
    if config.is_torch:
        graph = load_torch_graph(config.file, config.torch_input_shape, operator_macs)
        return partition_graph(graph, name, widths, config.max_layers)
    if config.file is not None:
        return read_model_profile(config.file.path, name)
    if config.layers is not None:
        profile = ModelProfile(name, config.input_bits or 0, build_layers(config.layers))
        profile.check_geometry()
        return profile
    if config.base is None and name.lower() not in BUILTIN_ARCHITECTURES:
        raise InputError("is not a built-in model. Set `input` and `layers`, `file`, or `base`.")
    if config.prompt_tokens:
        raise InputError(f"has no effect, as {name} is not a language model. Remove it.", "prompt_tokens")
    if builtin_name not in BUILTIN_ARCHITECTURES:
        suggestion = format_suggestion(builtin_name, [*BUILTIN_ARCHITECTURES, *BUILTIN_TRANSFORMERS])
        raise InputError(f'there is no built-in model "{config.base}". {suggestion}')
    profile = build_builtin_profile(config.base or name, pixels, widths, config.max_layers, use_nms=config.use_nms)
    return replace(profile, name=name)


def _is_file_reference(text: str) -> bool:
    """Return whether `text` is a path, rather than a name. The dot in a name such as llama-3.2-1b precedes a digit."""
    if text.lower() in BUILTIN_ARCHITECTURES or text.lower() in BUILTIN_TRANSFORMERS:
        return False
    return bool(re.match(r"\.\D", Path(text).suffix)) or is_code_reference(text) or resolve_path(text).exists()


def parse_model_arguments(
    model: Any, pixels: int | None, settings: Mapping[str, Any], *, allow_transformer: bool = False
) -> tuple[str, ModelConfig]:
    """Return the default name and the config of the model that the arguments of `uavsim.profile` describe."""
    if not isinstance(model, str | PathLike):
        module = model[0] if isinstance(model, tuple | list) and model else model
        name, document = getattr(module, "__name__", type(module).__name__), {"file": model}
    elif _is_file_reference(str(model)):
        name, document = Path(model).name if Path(model).is_dir() else Path(model).stem, {"file": model}
    else:
        name, document = str(model), {"base": str(model)}
    document["pixels"] = pixels
    for key, value in settings.items():
        apply_override(document, key, value)
    if (config := validate_document(ModelConfig, document)).variants:
        raise InputError("names the models of a scenario, so it has no effect here. Remove it.", "variants")
    if config.is_transformer and not allow_transformer:
        raise InputError(f"{name} has no weights to run. Time it in its own runtime, then use `uavsim calibrate`.")
    if config.is_transformer and config.prompt_tokens is None:
        config = config.model_copy(update={"prompt_tokens": DEFAULT_PROMPT_TOKENS})
    return name, config
