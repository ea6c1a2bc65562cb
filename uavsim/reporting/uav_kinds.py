"""The kinds of UAV in a scenario: its [[uavs]] groups, merged where their hardware is equal."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from uavsim.arrays import Ints
from uavsim.results.metrics import select_unit
from uavsim.scenario import units

MAX_KIND_COUNT = 5
_PLACEMENT_KEYS = ("count", "positions", "altitude")


def group_uavs_by_kind(groups: Sequence[Mapping[str, Any]]) -> dict[str, Ints]:
    """Return the UAV indices of each kind, by label. Kinds beyond MAX_KIND_COUNT are merged into the last one."""
    hardware = [{key: value for key, value in group.items() if key not in _PLACEMENT_KEYS} for group in groups]
    kinds = list({repr(item): item for item in hardware}.values())
    kind_indices = np.repeat([kinds.index(item) for item in hardware], [group["count"] for group in groups])
    if len(kinds) == 1:
        return {"UAV": np.arange(len(kind_indices))}
    descriptions, labels = list(map(_describe_hardware, kinds)), [""] * len(kinds)
    for texts in zip(*descriptions, strict=True):  # add the properties that differ, until the labels do
        if len(set(texts)) > 1 and len(set(labels)) < len(labels):
            labels = [", ".join(filter(None, pair)) for pair in zip(labels, texts, strict=True)]
    if len(set(labels)) < len(labels) or not all(labels):
        labels = [", ".join(filter(None, (f"Kind {index + 1}", label))) for index, label in enumerate(labels)]
    if len(labels) > MAX_KIND_COUNT:
        labels[MAX_KIND_COUNT - 1 :] = ["Other UAVs"]
        kind_indices = kind_indices.clip(max=MAX_KIND_COUNT - 1)
    return {label: np.flatnonzero(kind_indices == index) for index, label in enumerate(labels)}


def _describe_hardware(group: Mapping[str, Any]) -> list[str]:
    """Return the device, speed, memory, battery and cores of `group`, each empty if the group does not state it."""
    texts = dict.fromkeys(("device", "compute", "frequency", "memory", "battery", "cores"), "")
    texts["device"] = group.get("device", {}).get("description", "").partition(",")[0]
    if "compute" in group:
        texts["compute"] = f"{units.MAC_RATE.parse_quantity(group['compute']) / 1e9:.4g} GMAC/s"
    if "frequency" in group:
        texts["frequency"] = f"{units.FREQUENCY.parse_quantity(group['frequency']) / 1e9:.4g} GHz"
    if "memory" in group:
        unit = select_unit("B", [memory_bytes := units.DATA_SIZE.parse_quantity(group["memory"]) / 8])
        texts["memory"] = f"{unit.scale * memory_bytes:.4g} {unit.symbol}"
    if "battery" in group:
        texts["battery"] = f"{group['battery'] / 3600:.4g} Wh"
    if group.get("cores", 1) > 1:
        texts["cores"] = f"{group['cores']} cores"
    return list(texts.values())
