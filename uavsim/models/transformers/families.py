"""The facts of each supported `model_type` that its `config.json` does not state."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from uavsim.models.model_profile import MAX_LAYER_COUNT
from uavsim.models.transformers.config_table import ConfigTable

type Flag = bool | str  # a constant, or the key that holds the value
type WindowRule = Callable[[ConfigTable, int], bool]


@dataclass(frozen=True, kw_only=True)
class Family:
    """The structure of a `model_type`. The defaults are those of a Llama block without biases."""

    default_context_tokens: int
    defaults: Mapping[str, Any] = frozendict()  # the values of the keys that a config omits
    key_names: Mapping[str, str] = frozendict()  # its own name for a key, by Llama's name
    required_values: Mapping[str, Any] = frozendict()  # any other value but null selects an unsupported variant
    default_mlp_ratio: int | None = None  # None if the config must give the MLP's size
    has_grouped_queries: bool = True  # if false, num_key_value_heads and head_dim have no effect
    has_gated_mlp: bool = True
    has_qkv_bias: Flag = False
    has_output_bias: Flag = False
    has_mlp_bias: Flag = False
    has_head_bias: bool = False
    has_parallel_residual: Flag = False
    has_final_norm: Flag = True
    has_qk_norm: bool = False
    norms_per_block: int = 2
    vectors_per_norm: int = 1  # 1 for RMSNorm, and 2 for LayerNorm
    position_offset: int | None = None  # the unused rows of a learned position table, or None without such a table
    embedding_size_key: str = "hidden_size"
    window_switch: Flag = True
    window_rule: WindowRule | None = None  # whether a block has the window, by its index, without `layer_types`

    def get_key(self, llama_key: str) -> str:
        """Return this family's name for a key of Llama's config."""
        return self.key_names.get(llama_key, llama_key)


def _has_window_in_all_blocks(config: ConfigTable, index: int) -> bool:
    return True


def _has_qwen_window(config: ConfigTable, index: int) -> bool:
    return index >= config.get_count("max_window_layers", MAX_LAYER_COUNT, 28, min_count=0)


_TIED = frozendict(tie_word_embeddings=True)
_ATTENTION_BIAS: Mapping[str, Any] = {"has_qkv_bias": "attention_bias", "has_output_bias": "attention_bias"}
_LLAMA = Family(default_context_tokens=2048, has_mlp_bias="mlp_bias", **_ATTENTION_BIAS)
_MISTRAL = Family(
    default_context_tokens=131_072,
    defaults={"num_key_value_heads": 8, "sliding_window": 4096},
    window_rule=_has_window_in_all_blocks,
)
_QWEN = Family(
    default_context_tokens=32_768,
    defaults={"num_key_value_heads": 32, "sliding_window": 4096},
    window_switch="use_sliding_window",
    window_rule=_has_qwen_window,
)
_GEMMA = Family(
    default_context_tokens=8192,
    defaults=_TIED | {"num_key_value_heads": 16, "head_dim": 256},
    required_values={"use_bidirectional_attention": False},
    **_ATTENTION_BIAS,
)
_GEMMA2 = replace(
    _GEMMA,
    defaults={**_GEMMA.defaults, "num_key_value_heads": 4, "sliding_window": 4096},
    norms_per_block=4,
    window_rule=lambda config, index: index % 2 == 0,
)
_GPT = Family(
    default_context_tokens=2048,
    has_grouped_queries=False,
    has_gated_mlp=False,
    has_qkv_bias=True,
    has_output_bias=True,
    has_mlp_bias=True,
    vectors_per_norm=2,
)
_GPT2_KEY_NAMES = {
    "hidden_size": "n_embd",
    "intermediate_size": "n_inner",
    "num_hidden_layers": "n_layer",
    "num_attention_heads": "n_head",
    "max_position_embeddings": "n_positions",
}


def _set_biases(family: Family, flag: Flag) -> Family:
    return replace(family, has_qkv_bias=flag, has_output_bias=flag, has_mlp_bias=flag)


FAMILIES = frozendict(
    gemma=_GEMMA,
    gemma2=_GEMMA2,
    gemma3_text=replace(
        _GEMMA2,
        default_context_tokens=131_072,
        has_qk_norm=True,
        window_rule=lambda config, index: (index + 1) % config.get_count("sliding_window_pattern", 2**20, 6) > 0,
    ),
    gpt2=replace(
        _GPT,
        default_context_tokens=1024,
        defaults=_TIED,
        key_names=_GPT2_KEY_NAMES,
        required_values={"add_cross_attention": False},
        default_mlp_ratio=4,
        position_offset=0,
    ),
    gpt_neox=replace(
        _GPT,
        defaults={"attention_bias": True, "use_parallel_residual": True},
        has_parallel_residual="use_parallel_residual",
        **_ATTENTION_BIAS,
    ),
    gptj=replace(
        _set_biases(_GPT, False),
        key_names=_GPT2_KEY_NAMES,
        default_mlp_ratio=4,
        has_mlp_bias=True,
        has_head_bias=True,
        has_parallel_residual=True,
        norms_per_block=1,
    ),
    granite=_LLAMA,
    llama=_LLAMA,
    ministral=_MISTRAL,
    mistral=_MISTRAL,
    olmo=Family(default_context_tokens=2048, vectors_per_norm=0, **_ATTENTION_BIAS),
    opt=replace(
        _set_biases(_GPT, "enable_bias"),
        defaults=_TIED | {"enable_bias": True, "do_layer_norm_before": True},
        key_names={"intermediate_size": "ffn_dim"},
        required_values={"layer_norm_elementwise_affine": True, "_remove_final_layer_norm": False},
        has_final_norm="do_layer_norm_before",
        position_offset=2,
        embedding_size_key="word_embed_proj_dim",
    ),
    phi=replace(
        _GPT,
        required_values={"qk_layernorm": False},
        has_grouped_queries=True,
        has_head_bias=True,
        has_parallel_residual=True,
        norms_per_block=1,
    ),
    phi3=Family(default_context_tokens=4096, window_rule=_has_window_in_all_blocks),
    qwen2=replace(_QWEN, has_qkv_bias=True),
    qwen3=replace(_QWEN, defaults={**_QWEN.defaults, "head_dim": 128}, has_qk_norm=True, **_ATTENTION_BIAS),
    smollm3=replace(
        _LLAMA,
        default_context_tokens=32_768,
        defaults=_TIED | {"num_key_value_heads": 4},
        required_values={"use_sliding_window": False, "sliding_window": None},
    ),
    stablelm=Family(
        default_context_tokens=4096,
        defaults={"num_key_value_heads": 32},
        required_values={"qk_layernorm": False, "use_parallel_residual": False, "head_dim": None},
        has_qkv_bias="use_qkv_bias",
        vectors_per_norm=2,
    ),
    starcoder2=replace(
        _set_biases(_GPT, "use_bias"),
        default_context_tokens=4096,
        defaults=_TIED | {"num_key_value_heads": 2, "use_bias": True},
        has_grouped_queries=True,
        window_rule=_has_window_in_all_blocks,
    ),
)
