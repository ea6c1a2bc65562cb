"""The key cases of the staged and split missions."""

from scenario.key_case import SPLIT, STAGED, KeyCase, prefix_keys

CASES = [
    KeyCase(
        "staged",
        STAGED,
        {},
        prefix_keys("staged", exits="other_exits.csv", stages="net.json", load=1, deadline=0.1, sources=[0])
        | prefix_keys("staged", scheduler="fcfs", options={"min_gain": 0.5}),
    ),
    KeyCase("staged at a rate", STAGED, prefix_keys("staged", load=None, rate=5), {"staged.rate": 10}),
    KeyCase("staged at times", STAGED, prefix_keys("staged", load=None, times=[0, 1]), {"staged.times": [0, 0.5]}),
    KeyCase(
        "split",
        SPLIT,
        {},
        prefix_keys("split", model="other_buoys.safetensors", file="other_river.csv", policy="always_exit", period=0.5)
        | prefix_keys("split", timeout="1 ms", symbol_bits=8, outage_snr=10, erasure=0.3)
        | prefix_keys("sensors.0", position=[500, 0], power="10 dBm", compute="20 MMAC/s", file="other_river.csv"),
    ),
    KeyCase(
        "split policy", SPLIT, {"split.policy": lambda link, sends=True: sends}, {"split.options": {"sends": False}}
    ),
    KeyCase(
        "sensor in flops",
        SPLIT,
        prefix_keys("sensors.0", compute="20 MFLOPS", flops_per_mac=1),
        {"sensors.0.flops_per_mac": 2},
    ),
]
