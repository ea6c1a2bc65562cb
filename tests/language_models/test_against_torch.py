"""Parameters, MACs and KV bytes against the networks that the transformers library builds from the same config."""

import json

import pytest
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode
from transformers.utils import cached_file

from uavsim.models.transformers import load_transformer
from uavsim.models.transformers.families import FAMILIES

SEQUENCE_COUNT = 2
NO_SPECIAL_TOKENS = {"pad_token_id": None, "bos_token_id": None, "eos_token_id": None}
GROUPED = {"num_key_value_heads": 2, "head_dim": 6}
ATTENTION_BIAS, WINDOW = {"attention_bias": True}, {"sliding_window": 4}
LAYER_TYPES = {"layer_types": ["full_attention", "sliding_attention", "sliding_attention"]}
# For each model_type, the optional keys of a config that overrides the defaults.
OPTIONS = {
    "gemma": GROUPED | ATTENTION_BIAS,
    "gemma2": GROUPED | ATTENTION_BIAS | WINDOW,
    "gemma3_text": GROUPED | ATTENTION_BIAS | WINDOW | {"sliding_window_pattern": 3},
    "gpt2": {"n_inner": 24, "n_positions": 40, "num_key_value_heads": 2},
    "gpt_neox": {"attention_bias": False, "use_parallel_residual": False},
    "gptj": {"n_inner": 24},
    "granite": GROUPED | ATTENTION_BIAS | {"mlp_bias": True},
    "llama": GROUPED | ATTENTION_BIAS | {"mlp_bias": True},
    "ministral": GROUPED | WINDOW | LAYER_TYPES,
    "mistral": GROUPED | WINDOW | ATTENTION_BIAS,  # which it ignores
    "olmo": GROUPED | ATTENTION_BIAS,
    "opt": {"enable_bias": False, "do_layer_norm_before": False, "word_embed_proj_dim": 16},
    "phi": {"num_key_value_heads": 2, "head_dim": 8},
    "phi3": GROUPED | WINDOW,
    "qwen2": GROUPED | WINDOW | {"use_sliding_window": True, "max_window_layers": 1},
    "qwen3": GROUPED | WINDOW | ATTENTION_BIAS | LAYER_TYPES | {"use_sliding_window": True},
    "smollm3": GROUPED | ATTENTION_BIAS | {"mlp_bias": True},
    "stablelm": {"num_key_value_heads": 2, "use_qkv_bias": True},
    "starcoder2": GROUPED | WINDOW | {"use_bias": False},
}


def make_minimal_config(model_type):
    """Return the required keys. Every default of num_key_value_heads divides the 64 heads, and none equals it."""
    family = FAMILIES[model_type]
    sizes = {"hidden_size": 512, "num_hidden_layers": 3, "num_attention_heads": 64}
    sizes |= {} if family.default_mlp_ratio else {"intermediate_size": 40}
    config = {family.get_key(key): size for key, size in sizes.items()} | {"model_type": model_type, "vocab_size": 50}
    return config | NO_SPECIAL_TOKENS | ({"rotary_dim": 4} if model_type == "gptj" else {})


def assert_costs_equal_torch(config_path, steps, device="meta"):
    """Compare the parameters, and the MACs and KV cache of each step. `steps` has the new tokens of each.

    The meta device needs no memory, but the CPU runs a small network faster.
    """
    model, config = load_transformer(config_path), transformers.AutoConfig.from_pretrained(config_path)
    with torch.device(device):
        network = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    cost, cache, cached_tokens = model.compute_range_cost(), None, 0
    assert cost.parameters == sum(parameter.numel() for parameter in network.parameters())
    assert cost.weight_bytes == sum(parameter.nbytes for parameter in network.parameters())
    assert model.max_context_tokens == config.max_position_embeddings
    for new_tokens in steps:
        tokens = torch.zeros(SEQUENCE_COUNT, new_tokens, dtype=torch.long, device=device)
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            cache = network(tokens, cache=cache, use_cache=True, logits_to_keep=1).cache
        load = model.build_step_load(new_tokens, cached_tokens, SEQUENCE_COUNT)
        assert 2 * cost.compute_macs(load) == counter.get_total_flops()
        cached_tokens += new_tokens
        kv_bytes = sum(layer.keys.nbytes + layer.values.nbytes for layer in cache.layers)
        assert SEQUENCE_COUNT * model.compute_kv_bytes(cost, cached_tokens) == kv_bytes
    return config


@pytest.mark.parametrize("model_type", FAMILIES)
def test_omitted_keys_have_the_defaults_of_the_library(model_type, tmp_path):
    document = make_minimal_config(model_type) | ({"head_dim": 8} if model_type == "ministral" else {})
    (path := tmp_path / "config.json").write_text(json.dumps(document))
    assert_costs_equal_torch(path, steps=[5000 if FAMILIES[model_type].window_rule else 5, 1])


@pytest.mark.parametrize("model_type", FAMILIES)
def test_optional_keys_have_the_effect_that_they_have_in_the_library(model_type, tmp_path):
    document = make_minimal_config(model_type) | OPTIONS[model_type] | {"dtype": "bfloat16"}
    document["tie_word_embeddings"] = not FAMILIES[model_type].defaults.get("tie_word_embeddings")
    (path := tmp_path / "config.json").write_text(json.dumps(document))
    assert_costs_equal_torch(path, steps=[6, 3], device="cpu")


@pytest.mark.parametrize(
    ("repository", "builtin_name"),
    [("openai-community/gpt2", "gpt2"), ("HuggingFaceTB/SmolLM2-135M-Instruct", "smollm2-135m")],
)
def test_published_config_equals_torch_and_the_builtin_model(repository, builtin_name):
    try:
        path = cached_file(repository, "config.json")
    except OSError:
        pytest.skip(f"the config of {repository} cannot be downloaded")
    assert_costs_equal_torch(path, steps=[100, 1])
    model, builtin_model = load_transformer(path), load_transformer(builtin_name)
    assert (model.architecture, model.widths) == (builtin_model.architecture, builtin_model.widths)
