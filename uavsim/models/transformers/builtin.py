"""The dimensions of published language models, as the keys of their configs."""

from collections.abc import Mapping
from typing import Any

_SIZE_KEYS = (
    "num_hidden_layers",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
    "vocab_size",
    "max_position_embeddings",
)


def _build_config(model_type: str, sizes: tuple[int, ...], *, is_tied: bool = False) -> Mapping[str, Any]:
    """Return the config of a model with 16-bit weights, no sliding window, and `sizes` in the order of _SIZE_KEYS."""
    config = {"model_type": model_type, "dtype": "float16", "tie_word_embeddings": is_tied, "sliding_window": None}
    return frozendict(config | dict(zip(_SIZE_KEYS, sizes, strict=True)))


BUILTIN_TRANSFORMERS: Mapping[str, Mapping[str, Any]] = frozendict(
    {
        "gpt2": frozendict(model_type="gpt2", n_layer=12, n_embd=768, n_head=12, vocab_size=50_257),
        "smollm2-135m": _build_config("llama", (30, 576, 1536, 9, 3, 49_152, 8192), is_tied=True),
        "qwen2.5-0.5b": _build_config("qwen2", (24, 896, 4864, 14, 2, 151_936, 32_768), is_tied=True),
        "tinyllama-1.1b": _build_config("llama", (22, 2048, 5632, 32, 4, 32_000, 2048)),
        "llama-3.2-1b": _build_config("llama", (16, 2048, 8192, 32, 8, 128_256, 131_072), is_tied=True),
        "llama-3.2-3b": _build_config("llama", (28, 3072, 8192, 24, 8, 128_256, 131_072), is_tied=True),
        "llama-2-7b": _build_config("llama", (32, 4096, 11_008, 32, 32, 32_000, 4096)),
        "llama-2-13b": _build_config("llama", (40, 5120, 13_824, 40, 40, 32_000, 4096)),
        "llama-2-70b": _build_config("llama", (80, 8192, 28_672, 64, 8, 32_000, 4096)),
        "llama-3-8b": _build_config("llama", (32, 4096, 14_336, 32, 8, 128_256, 8192)),
        "mistral-7b": _build_config("mistral", (32, 4096, 14_336, 32, 8, 32_000, 32_768)),  # version 0.2
    }
)
