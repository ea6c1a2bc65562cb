"""The key cases of a language model in the inference mission."""

from scenario.key_case import INFERENCE, KeyCase

CASES = [
    KeyCase(
        "prefill", INFERENCE, {"models.net": {"base": "gpt2", "prompt_tokens": 8}}, {"models.net.prompt_tokens": 16}
    )
]
