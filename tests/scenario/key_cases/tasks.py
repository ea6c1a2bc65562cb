"""The key cases of generic tasks."""

from scenario.key_case import INFERENCE, KeyCase, prefix_keys

_TASK = {"input": "1 Mbit", "cycles_per_bit": 1000}
_STREAM = {"source": "user0", "task": _TASK, "count": 2}
_SCENARIO = {key: value for key, value in INFERENCE.items() if key != "models"} | {
    "users": [{"count": 2, "frequency": "1 GHz"}],
    "requests": [_STREAM],
}

CASES = [
    KeyCase(
        "task",
        _SCENARIO,
        {},
        prefix_keys("requests.0.task", input=["1 Mbit", "2 Mbit"], cycles_per_bit={"exponential": 1000}, result_ratio=1)
        | prefix_keys("requests.0", source="users", deliver_to="user1", result_size="1 Mbit"),
    ),
    KeyCase(
        "task cycles",
        _SCENARIO,
        {"requests.0.task": {"input": "1 Mbit", "cycles": 1e9}},
        {"requests.0.task.cycles": 2e9},
    ),
    KeyCase("task parts", _SCENARIO, {"control.offloading": "balanced"}, {"requests.0.task.divisible": True}),
    KeyCase("task names", _SCENARIO, {"requests": [_STREAM, _STREAM]}, {"requests.1.task.name": "second"}),
]
