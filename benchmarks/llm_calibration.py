"""Predicted prefill and decode times against those of torch, after calibration on two sequence lengths.

python benchmarks/llm_calibration.py [MODEL ...] [--calibration-lengths 128 512] [--lengths 64 256 768] [--repeats 5]

MODEL is a Hugging Face name or directory. Only its config is read: the weights are random, in float32. Each time is the
minimum CPU time on one thread. The repeats cycle through all lengths, so that a change in load affects each of them.
"""

import argparse
import math
import time

import torch
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.utils import cached_file

import uavsim
from uavsim.cli.terminal import print_table
from uavsim.models.transformers import load_transformer

MODELS = ("openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct")
DECODE_STEP_COUNT = 6  # per prefill
WIDTH_BITS = 32


def time_step(network, token_count, cache=None):
    """Return the CPU time of one step as `generate` runs it, and the KV cache after it."""
    tokens = torch.randint(network.config.vocab_size, (1, token_count))
    start_s = time.process_time()
    output = network(tokens, cache=cache, use_cache=True, logits_to_keep=1)
    return time.process_time() - start_s, output.cache


@torch.inference_mode()
def measure_times_s(config_path, lengths, repeat_count):
    """Return the prefill times and the decode times, each by length."""
    network = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(config_path), dtype=torch.float32).eval()
    prefill_s, decode_s = dict.fromkeys(lengths, math.inf), dict.fromkeys(lengths, math.inf)
    for _ in range(repeat_count):
        caches = {}
        for length in lengths:
            time_s, caches[length] = time_step(network, length)
            prefill_s[length] = min(prefill_s[length], time_s)
        for length in lengths * DECODE_STEP_COUNT:
            decode_s[length] = min(decode_s[length], time_step(network, 1, caches[length])[0])
    return prefill_s, decode_s


def report_model(name, calibration_lengths, other_lengths, repeat_count):
    config_path, lengths = cached_file(name, "config.json"), sorted({*calibration_lengths, *other_lengths})
    prefill_s, decode_s = measure_times_s(config_path, lengths, repeat_count)
    calibration = uavsim.calibrate(
        config_path,
        prefill={length: prefill_s[length] for length in calibration_lengths},
        decode={length: decode_s[length] for length in calibration_lengths},
        weight_width=f"{WIDTH_BITS} bit",
        kv_width=f"{WIDTH_BITS} bit",
    )
    model = load_transformer(config_path, weight_bits=WIDTH_BITS, kv_bits=WIDTH_BITS)
    print(f"\n{name}: {calibration.host_keys}")
    rows = []
    for length in lengths:
        cells = [f"{length} (fitted)" if length in calibration_lengths else str(length)]
        for times_s, load in ((prefill_s, model.build_step_load(length)), (decode_s, model.build_step_load(1, length))):
            predicted_s = calibration.speed.compute_step_time_s(model.compute_range_cost(), load)
            error = predicted_s / times_s[length] - 1
            cells += [f"{1e3 * times_s[length]:.1f}", f"{1e3 * predicted_s:.1f}", f"{error:+.1%}"]
        rows.append(cells)
    print_table(["Tokens", "Prefill (ms)", "Predicted", "Error", "Decode (ms)", "Predicted", "Error"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--calibration-lengths", type=int, nargs="+", default=(128, 512))
    parser.add_argument("--lengths", type=int, nargs="+", default=(16, 32, 64, 256, 768, 1000))
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for name in arguments.models:
        report_model(name, arguments.calibration_lengths, arguments.lengths, arguments.repeats)


if __name__ == "__main__":
    main()
