"""The key cases of codecs, exits and variants. Their names are digits, which the test of all keys reads as `*`."""

from scenario.key_case import INFERENCE, KeyCase, prefix_keys

_SOURCE = """
from uavsim import PlanBuilder
from uavsim.models.accuracy import list_permitted_alternatives


def place_last_alternative(problem):
    plans = []
    for request in problem.requests:
        exit_name, variant, network = list_permitted_alternatives(request.model)[-1]
        builder = PlanBuilder(request.model, exit=exit_name, variant=variant).add_segment(0, 1)
        plans.append(builder.add_segment(1, codec=next(iter(network.codecs), None)).build())
    return plans
"""
_BASE = INFERENCE | {"placement": {"solver": "last_alternative.py:place_last_alternative"}}
_EXIT = {"after": 0, "compute": "1 GFLOP", "flops_per_mac": 1, "accuracy": 0.7}


def write_inputs(directory):
    (directory / "last_alternative.py").write_text(_SOURCE)


CASES = [
    KeyCase(
        "width codec",
        _BASE,
        {"models.net.accuracy": 0.9, "models.net.codecs.0": {"width": "8 bit", "accuracy_loss": 0.01}},
        prefix_keys("models.net", accuracy=0.8, value_bits=[8, 16])
        | prefix_keys("models.net.codecs.0", width="4 bit", accuracy_loss=0.1, cuts=[0])
        | prefix_keys("models.net.codecs.0", encoding_work="100 MAC", decoding_work="100 MAC"),
    ),
    KeyCase("ratio codec", _BASE, {"models.net.codecs.0.ratio": 0.5}, {"models.net.codecs.0.ratio": 0.1}),
    KeyCase(
        "exit",
        _BASE,
        {"models.net.accuracy": 0.9, "models.net.exits.0": _EXIT, "requests.0.min_accuracy": 0.5},
        prefix_keys("models.net.exits.0", after=1, compute="2 GFLOP", flops_per_mac=2, memory="5 MB", output="1 kB")
        | {"models.net.exits.0.accuracy": 0.6, "requests.0.min_accuracy": 0.8},
    ),
    KeyCase("variant", _BASE, {"requests.0.min_accuracy": 0}, {"models.net.variants": ["lenet5"]}),
]
