"""The key cases of the llm mission."""

from scenario.key_case import KeyCase, prefix_keys

_HOST = {"memory": "200 MB", "compute": "10 GMAC/s", "memory_bandwidth": "2 GB/s"}
_LENGTHS = {"prompt_tokens": [20, 60], "output_tokens": [2, 9]}
LLM = {
    "duration": 2,
    "uavs": [{"count": 4, **_HOST}],
    "radio": {"model": "fixed", "rate": "1 Gbit/s"},
    "llm": {"model": "gpt2", "weight_width": "16 bit", "parallelism": "tensor", "rate": 4, **_LENGTHS},
}
_PIPELINE = prefix_keys("llm", parallelism="pipeline", solver="memory_split")
_TRACE = prefix_keys("llm", rate=None, prompt_tokens=None, output_tokens=None, trace="generations_3.csv")
_HOST_VALUES = {"memory_bandwidth": "1 GB/s", "block_overhead": "1 ms"}

CASES = [
    KeyCase(
        "language model",
        LLM,
        {},
        prefix_keys("llm", model="smollm2-135m", weight_width="q4_0", activation_width="8 bit", kv_width="8 bit")
        | prefix_keys("llm", arrivals="periodic", rate=2, source=1, prompt_tokens=5, output_tokens=5)
        | prefix_keys("llm", max_context_tokens=45, group_size=2, max_batch_size=1, max_batch_tokens=16)
        | prefix_keys("llm", parallelism="pipeline", micro_batches=2, cold_start=True)
        | prefix_keys("uavs.0", **_HOST_VALUES),
    ),
    KeyCase("language model on the ground", LLM, {"ground": _HOST}, prefix_keys("ground", **_HOST_VALUES)),
    KeyCase("periodic generations", LLM, {"llm.arrivals": "periodic"}, prefix_keys("llm", offset=0.1, jitter=0.1)),
    KeyCase("generations per epoch", LLM, prefix_keys("llm", arrivals="per_epoch", rate=None), {"llm.count": 2}),
    KeyCase("scripted generations", LLM, prefix_keys("llm", times=[0], rate=None), {"llm.times": [1]}),
    KeyCase("traced generations", LLM, _TRACE, {"llm.trace": "generations_4.csv"}),
    KeyCase("deployed language model", LLM, _PIPELINE, {"llm.solver": "stages.py:deploy_two_stages"}),
    KeyCase(
        "options of a language model's solver",
        LLM,
        _PIPELINE | {"llm.solver": "stages.py:deploy_two_stages"},
        {"llm.options": {"cut": 6}},
    ),
]


def write_inputs(directory):
    for output_tokens in (3, 4):
        text = f"arrival_s,prompt_tokens,output_tokens\n0.5,20,{output_tokens}\n"
        (directory / f"generations_{output_tokens}.csv").write_text(text)
    (directory / "stages.py").write_text(
        "from uavsim.problems.deployment import deploys\n\n"
        "@deploys\n"
        "def deploy_two_stages(problem, cut: int = 7):\n"
        "    return [(0, cut), (cut, problem.layer_count - cut), *[None] * problem.host_count][: problem.host_count]\n"
    )
