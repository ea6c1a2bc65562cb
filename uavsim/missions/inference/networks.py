"""The model profiles of a scenario's neural networks and generic tasks."""

from dataclasses import replace
from functools import cache

import numpy as np

from uavsim.errors import InputError, add_error_context, format_suggestion
from uavsim.missions.inference.config import InferenceScenario
from uavsim.missions.inference.task_config import TaskConfig
from uavsim.models import BUILTIN_ARCHITECTURES, ModelProfile, build_builtin_profile
from uavsim.models.accuracy import check_min_accuracy
from uavsim.models.transformers import BUILTIN_TRANSFORMERS
from uavsim.scenario.models import build_inline_config, build_model_profile


def inline_model_profiles(scenario: InferenceScenario) -> InferenceScenario:
    """Return `scenario` with each ONNX file or torch module replaced by its list of layers.

    A result or a study then stores only the layer costs, not the weights.
    """
    inlined_configs = {}
    for name, config in scenario.models.items():
        if config.is_onnx or config.is_torch:
            with add_error_context(f"models.{name}"):
                inlined_configs[name] = build_inline_config(name, config)
    return scenario.model_copy(update={"models": scenario.models | inlined_configs}) if inlined_configs else scenario


def build_requested_profiles(scenario: InferenceScenario) -> dict[str, ModelProfile]:
    """Validate every `[models]` entry, and return the profiles of the networks that the streams name."""
    profiles = {}
    for name, config in scenario.models.items():
        with add_error_context(f"models.{name}"):
            profiles[name] = build_model_profile(name, config)

    def get_profile(name: str) -> ModelProfile:
        if name not in profiles:
            if name.lower() in BUILTIN_TRANSFORMERS:
                hint = f'Use an [llm] table to generate text, or set prompt_tokens in [models."{name}"] for a prefill.'
                raise InputError(f'"{name}" is a language model. {hint}')
            if name.lower() not in BUILTIN_ARCHITECTURES or name.lower() in map(str.lower, scenario.models):
                suggestion = format_suggestion(name, [*BUILTIN_ARCHITECTURES, *scenario.models])
                raise InputError(f'there is no model "{name}". {suggestion}')
            profiles[name] = build_builtin_profile(name)
        return profiles[name]

    for name, config in scenario.models.items():
        with add_error_context(f"models.{name}.variants"):
            if name in (variant_names := config.variants or ()):
                raise InputError(f'has "{name}", which is the model itself. Remove it.')
            variants = {key: replace(get_profile(key), early_exits=(), variants={}) for key in variant_names}
        profiles[name] = replace(profiles[name], variants=variants)
    for index, stream in enumerate(scenario.requests):
        if stream.model:
            with add_error_context(f"requests.{index}.model"):
                profile = get_profile(stream.model)
            with add_error_context(f"requests.{index}.min_accuracy"):
                check_min_accuracy(profile, stream.min_accuracy)
    return {stream.model: profiles[stream.model] for stream in scenario.requests if stream.model}


def build_stream_profiles(scenario: InferenceScenario, profiles: dict[str, ModelProfile]) -> list[ModelProfile]:
    """Return the profile of each stream, with its `input_size`, `result_size` and `min_accuracy`.

    Equal profiles are one object. A task has its mean sizes.
    """
    build_task_profile, apply_request_keys = cache(_build_task_profile), cache(_apply_request_keys)
    table_profiles = [
        build_task_profile(config.task, config.result_bits)
        if config.task
        else apply_request_keys(profiles[config.model_name], config.input_bits, config.result_bits, config.min_accuracy)
        for config in scenario.requests
    ]
    return [table_profiles[stream.table_index] for stream in scenario.list_streams()]


def _apply_request_keys(
    profile: ModelProfile, input_bits: int | None, result_bits: int | None, min_accuracy: float | None
) -> ModelProfile:
    if input_bits is not None:  # the input is already encoded, so no codec applies to it
        all_cuts = frozenset(range(len(profile.layers)))
        codecs = {name: replace(codec, cuts=(codec.cuts or all_cuts) - {0}) for name, codec in profile.codecs.items()}
        profile = replace(profile, input_bits=input_bits, codecs=codecs)
    if result_bits is not None:
        *layers, last_layer = profile.layers
        exits = tuple(replace(item, head=replace(item.head, output_bits=result_bits)) for item in profile.early_exits)
        profile = replace(profile, layers=(*layers, replace(last_layer, output_bits=result_bits)), early_exits=exits)
    variants = {
        name: _apply_request_keys(variant, input_bits, result_bits, min_accuracy)
        for name, variant in profile.variants.items()
    }
    return replace(profile, min_accuracy=min_accuracy, variants=variants)


def _build_task_profile(task: TaskConfig, result_bits: int | None) -> ModelProfile:
    sizes = task.compute_sizes(np.array(task.input_bits.mean), np.array(task.work.mean), result_bits)
    input_bits, cycles, result_bits = map(int, sizes)
    return ModelProfile.from_task(task.name, input_bits, cycles, result_bits)
