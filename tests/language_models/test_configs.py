"""Reading of config files, their refusals, and language models in `uavsim profile` and the inference mission."""

import json

import pytest
from support import invoke_cli, make_line_scenario, make_timed_requests, simulate_requests

import uavsim
from uavsim import InputError
from uavsim.models.transformers import BUILTIN_TRANSFORMERS, ValueWidths, load_transformer

CONFIG = dict(BUILTIN_TRANSFORMERS["smollm2-135m"])
PARAMETERS = 134_515_008


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("filename", ["", "config.json"])
def test_config_is_read_from_a_file_or_its_directory(tmp_path, encoding, filename):
    (directory := tmp_path / "SmolLM2-0.1B").mkdir()
    (directory / "config.json").write_text(json.dumps(CONFIG | {"hidden_size": 576.0}), encoding=encoding)
    assert load_transformer(directory / filename).parameters == PARAMETERS
    assert uavsim.profile(directory / filename).parameters == PARAMETERS


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model_type": "mixtral", "num_local_experts": 8}, '"mixtral" is a mixture of experts'),
        ({"num_experts": 8}, '"llama" is a mixture of experts'),
        ({"model_type": "minicpm3", "kv_lora_rank": 256}, '"minicpm3" has latent attention'),
        ({"model_type": "mamba", "state_size": 16}, '"mamba" has state-space layers'),
        ({"model_type": "t5", "is_encoder_decoder": True}, '"t5" is an encoder-decoder'),
        ({"model_type": "gemma3", "text_config": CONFIG}, '"gemma3" is a multimodal'),
        ({"model_type": "bert"}, 'model_type: "bert" is not supported'),
        ({"model_type": None}, "model_type: is missing"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "architectures: .* does not generate text"),
        ({"model_type": "phi", "qk_layernorm": True}, "qk_layernorm: true is not supported"),
        ({"layer_types": ["linear_attention"] * 30}, 'layer_types: has "linear_attention"'),
        ({"layer_types": ["full_attention"]}, "layer_types: must be a list with one entry for each of the 30"),
        ({"hidden_size": None}, "hidden_size: is missing"),
        ({"hidden_size": "576"}, "hidden_size: must be an integer"),
        ({"vocab_size": True}, "vocab_size: must be an integer"),
        ({"intermediate_size": -1}, "intermediate_size: must be an integer"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers: must be an integer from 1 to 998"),
        ({"num_key_value_heads": 2}, "num_key_value_heads: must divide num_attention_heads = 9"),
        ({"num_attention_heads": 15}, "num_attention_heads: must divide hidden_size = 576"),
        ({"tie_word_embeddings": "false"}, "tie_word_embeddings: must be true or false"),
        ({"dtype": "int3"}, 'dtype: "int3" is not a known data type'),
        ({"quantization_config": {"quant_method": "aqlm"}}, 'quantization_config.quant_method: .*"aqlm"'),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantization_config.bits: is missing"),
        ({"quantization_config": {"quant_method": "gptq", "lm_head": True}}, "quantization_config.lm_head: selects"),
    ],
)
def test_unsupported_or_invalid_config_is_refused_by_name(tmp_path, keys, message):
    (path := tmp_path / "config.json").write_text(json.dumps(CONFIG | keys))
    with pytest.raises(InputError, match=f"config.json: .*{message}"):
        uavsim.profile(path)


@pytest.mark.parametrize(
    ("quantization", "expected_bits"),
    [
        ({"quant_method": "gptq", "bits": 4, "group_size": 128}, 4.15625),
        ({"quant_method": "gptq", "bits": 8, "group_size": -1}, 8),
        ({"quant_method": "awq", "bits": 4, "group_size": 64, "modules_to_not_convert": ["lm_head"]}, 4.3125),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, 4.5),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True, "bnb_4bit_use_double_quant": True}, 4.127),  # QLoRA
        ({"quant_method": "bitsandbytes", "load_in_4bit": False, "load_in_8bit": True}, 8),
    ],
)
def test_quantization_config_applies_only_to_the_matrices_of_blocks(quantization, expected_bits):
    other_parameters = 49_152 * 576 + 61 * 576
    expected_bytes = (PARAMETERS - other_parameters) * expected_bits / 8 + 2 * other_parameters
    model = load_transformer(CONFIG | {"quantization_config": quantization})
    assert model.compute_range_cost().weight_bytes == pytest.approx(expected_bytes, rel=1e-5)


def test_config_with_a_syntax_error_is_reported_as_such(tmp_path):
    (path := tmp_path / "config.json").write_text(json.dumps(CONFIG)[:-1] + ",}")
    with pytest.raises(InputError, match="Invalid JSON: trailing comma"):
        uavsim.profile(path, prompt_tokens=4)


def test_given_width_replaces_an_unknown_quantization():
    config = CONFIG | {"dtype": None, "torch_dtype": "float32", "quantization_config": {"quant_method": "aqlm"}}
    assert load_transformer(config, weight_bits=2, kv_bits=8).widths == ValueWidths(2, 2, 32, 8)


def test_profile_prints_the_costs_of_a_prefill_and_of_the_next_token():
    settings = ["--set", "weight_width=Q4_0", "--set", "kv_width=8 bit", "--set", "prompt_tokens=10"]
    costs = json.loads(invoke_cli("profile", "Llama-3.2-1B", "--json", *settings).output)
    assert (costs["parameters"], costs["weight_bytes"]) == (1_235_814_400, 1_235_814_400 * 18 / 32)
    assert costs["kv_bytes"] == 10 * costs["kv_bytes_per_token"] == 10 * 16 * 2 * 512
    assert [layer["output_bits"] for layer in costs["layers"]] == [10 * 2048 * 16] * 17 + [32]
    assert "73,728" in invoke_cli("profile", "gpt2").output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["llama-3.2-1"], 'Did you mean "llama-3.2-1b"?'),
        (["gpt2", "--measure"], "then use `uavsim calibrate`"),
        (["gpt2", "--pixels", "32"], "pixels: has no effect with a built-in language model"),
        (["gpt2", "--set", "prompt_tokens=1025"], "prompt_tokens: must be at most the context length of gpt2, 1,024"),
        (["gpt2", "--set", "kv_width=q4_9"], 'kv_width: "q4_9" is not a known format'),
        (["lenet5", "--set", "kv_width=q4_0"], "kv_width: has no effect"),
        (["lenet5", "--set", "prompt_tokens=4"], "prompt_tokens: has no effect"),
        (["lenet5", "--set", "weight_width=q4_0"], "weight_width: must be a whole number of bits"),
    ],
)
def test_profile_names_an_invalid_argument(arguments, message):
    result = invoke_cli("profile", *arguments)
    assert result.exit_code == 2 and message in result.output


def test_inference_request_is_one_prefill():
    (request,) = simulate_requests(make_line_scenario(models={"net": {"base": "gpt2", "prompt_tokens": 10}}))
    macs = 12 * 10 * (12 * 768**2 + 2 * 10 * 768) + 50_257 * 768
    assert request["compute_s"] == pytest.approx(macs / 10e9)


def test_inference_model_without_a_prompt_length_points_to_the_llm_mission():
    with pytest.raises(InputError, match=r"prompt_tokens: is missing.*\[llm\]"):
        uavsim.check(make_line_scenario(models={"net": {"base": "gpt2"}}))
    with pytest.raises(InputError, match=r"is a language model. Use an \[llm\] table"):
        uavsim.check(make_line_scenario(requests=[make_timed_requests([0], model="gpt2")]))
    uavsim.check(make_line_scenario(models={"net": {"base": "lenet5"}, "llama-3.2-1b": {"prompt_tokens": 4}}))
