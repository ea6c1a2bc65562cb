"""Conversion of a Hugging Face config to an Architecture. What cannot be costed exactly is refused."""

from uavsim.errors import InputError
from uavsim.models.model_profile import MAX_LAYER_COUNT
from uavsim.models.transformers.architecture import Architecture
from uavsim.models.transformers.config_table import ConfigTable
from uavsim.models.transformers.families import FAMILIES, Family

MAX_BLOCK_COUNT = MAX_LAYER_COUNT - 2  # the embedding and the head are layers too
MAX_CONTEXT_TOKENS = 10**8
_MAX_VOCABULARY_SIZE = 10**7
_MAX_DIMENSION = 10**6
_MAX_HEAD_COUNT = _MAX_HEAD_SIZE = 4096
_KEYS_BY_UNSUPPORTED_FEATURE = {
    "is a multimodal model": ("text_config", "vision_config", "audio_config"),
    "is an encoder-decoder model": ("is_encoder_decoder",),
    "is a mixture of experts": ("num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts"),
    "has latent attention": ("kv_lora_rank",),
    "has state-space layers": ("state_size", "mamba_d_state", "ssm_state_size", "ssm_cfg"),
    "has blocks that differ in structure": ("per_layer_config", "kv_sharing_modes", "attention_chunk_size"),
}
_LAYER_TYPES = ("full_attention", "sliding_attention")


def parse_architecture(config: ConfigTable) -> Architecture:
    """Return the architecture that the `transformers` library builds from `config`, or raise InputError."""
    family = _find_family(config)
    config = ConfigTable({**family.defaults, **config})
    hidden_size = config.get_count(family.get_key("hidden_size"), _MAX_DIMENSION)
    block_count = config.get_count(family.get_key("num_hidden_layers"), MAX_BLOCK_COUNT)
    head_count, kv_head_count, head_size = _parse_heads(config, family, hidden_size)
    context_key = family.get_key("max_position_embeddings")
    max_context_tokens = config.get_count(context_key, MAX_CONTEXT_TOKENS, family.default_context_tokens)
    default_mlp_size = family.default_mlp_ratio and family.default_mlp_ratio * hidden_size
    window_blocks = _find_window_blocks(config, family, block_count)
    norm_parameters = family.vectors_per_norm * hidden_size
    return Architecture(
        vocabulary_size=config.get_count("vocab_size", _MAX_VOCABULARY_SIZE),
        embedding_size=config.get_count(family.embedding_size_key, _MAX_DIMENSION, hidden_size),
        hidden_size=hidden_size,
        mlp_size=config.get_count(family.get_key("intermediate_size"), _MAX_DIMENSION, default_mlp_size),
        block_count=block_count,
        head_count=head_count,
        kv_head_count=kv_head_count,
        head_size=head_size,
        max_context_tokens=max_context_tokens,
        position_count=0 if family.position_offset is None else max_context_tokens + family.position_offset,
        window_tokens=config.get_count("sliding_window", MAX_CONTEXT_TOKENS, min_count=2) if window_blocks else None,
        window_blocks=window_blocks,
        block_norm_parameters=family.norms_per_block * norm_parameters + family.has_qk_norm * 2 * head_size,
        final_norm_parameters=config.get_flag(family.has_final_norm) * norm_parameters,
        has_gated_mlp=family.has_gated_mlp,
        has_qkv_bias=config.get_flag(family.has_qkv_bias),
        has_output_bias=config.get_flag(family.has_output_bias),
        has_mlp_bias=config.get_flag(family.has_mlp_bias),
        has_head_bias=family.has_head_bias,
        has_parallel_residual=config.get_flag(family.has_parallel_residual),
        has_tied_embeddings=config.get_flag("tie_word_embeddings"),
    )


def _find_family(config: ConfigTable) -> Family:
    supported_types = f"The supported types are {', '.join(FAMILIES)}."
    if config.get("model_type") is None:
        raise InputError(f"is missing, so this is not a Hugging Face config.json. {supported_types}", "model_type")
    model_type = config.format_value("model_type")
    for feature, keys in _KEYS_BY_UNSUPPORTED_FEATURE.items():
        if key := next(filter(config.get, keys), None):
            reason = f"{model_type} {feature} (it has `{key}`), which is not supported."
            raise InputError(f"{reason} {supported_types}", "model_type")
    if not (family := FAMILIES.get(str(config["model_type"]).lower())):
        raise InputError(f"{model_type} is not supported. {supported_types}", "model_type")
    if any(task in str(config.get("architectures")) for task in ("Classification", "QuestionAnswering")):
        reason = f"{config.format_value('architectures')} does not generate text."
        raise InputError(f"{reason} Use the config of a causal language model.", "architectures")
    for key, value in family.required_values.items():
        if config.get(key) not in (value, None):
            raise InputError(f"{config.format_value(key)} is not supported for the model_type {model_type}.", key)
    return family


def _parse_heads(config: ConfigTable, family: Family, hidden_size: int) -> tuple[int, int, int]:
    """Return the number of query heads, the number of KV heads, and the size of a head."""
    head_key = family.get_key("num_attention_heads")
    head_count = config.get_count(head_key, _MAX_HEAD_COUNT)
    grouping = config if family.has_grouped_queries else ConfigTable()
    kv_head_count = grouping.get_count("num_key_value_heads", _MAX_HEAD_COUNT, head_count)
    if head_count % kv_head_count:
        raise InputError(f"must divide {head_key} = {head_count}, but is {kv_head_count}.", "num_key_value_heads")
    if grouping.get("head_dim") is None and hidden_size % head_count:
        raise InputError(f"must divide {family.get_key('hidden_size')} = {hidden_size}, but is {head_count}.", head_key)
    return head_count, kv_head_count, grouping.get_count("head_dim", _MAX_HEAD_SIZE, hidden_size // head_count)


def _find_window_blocks(config: ConfigTable, family: Family, block_count: int) -> frozenset[int]:
    if (layer_types := config.get("layer_types")) is not None:
        if not isinstance(layer_types, list) or len(layer_types) != block_count:
            raise InputError(f"must be a list with one entry for each of the {block_count} blocks.", "layer_types")
        if other_types := [layer_type for layer_type in layer_types if layer_type not in _LAYER_TYPES]:
            reason = f'has "{other_types[0]!s:.60}", but only {" and ".join(_LAYER_TYPES)} are supported.'
            raise InputError(reason, "layer_types")
    if not (family.window_rule and config.get_flag(family.window_switch)) or config.get("sliding_window") is None:
        return frozenset()
    if layer_types:
        return frozenset(index for index in range(block_count) if layer_types[index] == "sliding_attention")
    return frozenset(index for index in range(block_count) if family.window_rule(config, index))
