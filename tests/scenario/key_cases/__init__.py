"""For every scenario key, a small scenario and an alternative value. These are also the fuzzer's seed corpus."""

from scenario.key_cases import (
    accuracy,
    beacons,
    control,
    devices,
    federated,
    flights,
    inference,
    language_models,
    llm,
    networks,
    radio,
    sensing,
    tasks,
    terrain,
    users,
)

_MODULES = (
    accuracy,
    inference,
    flights,
    radio,
    networks,
    language_models,
    devices,
    federated,
    sensing,
    terrain,
    tasks,
    users,
    control,
    beacons,
    llm,
)
CASES = [case for module in _MODULES for case in module.CASES]


def write_case_inputs(directory):
    """Write the files that only one module's cases read."""
    for module in _MODULES:
        if hasattr(module, "write_inputs"):
            module.write_inputs(directory)
