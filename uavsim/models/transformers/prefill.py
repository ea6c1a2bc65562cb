"""One prefill of a language model as a ModelProfile, for the inference mission and `uavsim profile`."""

from uavsim.errors import InputError
from uavsim.models.model_profile import Layer, ModelProfile
from uavsim.models.transformers.transformer import TOKEN_BITS, Transformer


def build_prefill_profile(model: Transformer, name: str, prompt_tokens: int) -> ModelProfile:
    """Return a profile with one layer per unit, whose input is `prompt_tokens` token ids and whose result is one.

    A tied table takes memory in both layers that use it, but its parameters count once.
    """
    if prompt_tokens > model.max_context_tokens:
        reason = f"must be at most the context length of {model.name}, {model.max_context_tokens:,}"
        raise InputError(f"{reason}, not {prompt_tokens:,}.", "prompt_tokens")
    load, hidden_bits = model.build_step_load(prompt_tokens), prompt_tokens * model.activation_bits_per_token
    *costs, head_cost = (model.compute_range_cost(unit, unit + 1) for unit in range(model.unit_count))
    names = ["embedding", *(f"block{index}" for index in range(model.block_count))]
    layers = [
        Layer(cost.weight_bytes, cost.compute_macs(load), hidden_bits, layer_name, cost.parameters)
        for cost, layer_name in zip(costs, names, strict=True)
    ]
    head_parameters = model.parameters - sum(cost.parameters for cost in costs)
    layers.append(Layer(head_cost.weight_bytes, head_cost.compute_macs(load), TOKEN_BITS, "head", head_parameters))
    value_bits = (TOKEN_BITS, *[model.widths.activation_bits] * len(costs))
    return ModelProfile(name, prompt_tokens * TOKEN_BITS, tuple(layers), value_bits=value_bits)
