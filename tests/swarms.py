"""Short scenarios for the tests of the environments."""

SHORT = {"duration": 8, "drain": 4}
FAILURES = {"failures": {"detection": 1.5, "events": [{"uav": 0, "at": 1.2, "until": 5}, {"uav": 2, "at": 3}]}}
LOCAL = {"control.observation": "local"}
ALL_ACTIONS = ["velocity_mps", "power_w", "frequency_hz", "bandwidth_fraction", "offload"]
ENV_OPTIONS = {
    "default": {"scenario": "edge_3uav", "overrides": SHORT | FAILURES},
    "offload": {"scenario": "edge_3uav", "overrides": SHORT | FAILURES, "actions": ["offload"]},
    "all": {"scenario": "edge_3uav", "overrides": SHORT | FAILURES, "actions": ALL_ACTIONS, "reward": "latency_energy"},
    "local": {"scenario": "edge_3uav", "overrides": SHORT | FAILURES | LOCAL, "discrete": True, "reward": "on_time"},
    "battery": {"scenario": "edge_3uav", "overrides": SHORT | {"uavs.0.battery": "900 J"}, "reward": "rate"},
    "no_control": {"scenario": "fire_15uav", "overrides": {"duration": 4, "placement.solver": "nearest"} | FAILURES},
}
