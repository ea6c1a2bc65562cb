"""The key cases of beacons."""

from scenario.key_case import INFERENCE, KeyCase, prefix_keys

CASES = [
    KeyCase(
        "beacons",
        INFERENCE,
        {"control.observation": "local"},
        prefix_keys("control", observation="global", beacon_size="1 kB", beacon_rate="1 Mbit/s", beacon_interval=0.3),
    )
]
