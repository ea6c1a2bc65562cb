"""The migration of scenarios of format version 1, which had other defaults, by stating those defaults."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from warnings import warn

from uavsim.errors import InputError
from uavsim.scenario import units

FORMAT_VERSION = 2
# Version 1 stored no version number, but every key that had a value.
_STORED_KEYS = {"area": "size", "mobility": "model", "radio": "buildings", "energy": "solidity", "output": "max_rows"}


def is_stored_version_1(document: dict[str, Any]) -> bool:
    """Return whether `document` is a resolved scenario that version 1 wrote, or is derived from one."""
    tables = ((document.get(name), key) for name, key in _STORED_KEYS.items())
    return "format_version" not in document and all(isinstance(table, dict) and key in table for table, key in tables)


def migrate_version_1(document: dict[str, Any], mission: str) -> None:
    """Add to `document` each default of version 1 that has changed since. Invalid values are left for validation."""
    document["format_version"] = FORMAT_VERSION
    for mobility in _get_tables(document, "mobility"):
        if str(mobility.get("model")).lower() == "carate":
            mobility.setdefault("turn_interval", mobility.get("step", 1.0))
        elif str(mobility.get("model")).lower() == "trace":  # flights were not checked for plausibility
            mobility |= {"max_speed": 1e18, "ground_tolerance": 1e18} | mobility
    for radio in _get_tables(document, "radio"):
        radio.setdefault("medium", "half_duplex")
        has_coding = str(radio.get("model")).lower() not in ("fixed", "measured_rate")
        if has_coding and str(radio.setdefault("coding", "shannon")).lower() == "shannon":
            radio.setdefault("min_snr", "none")
    for energy in _get_tables(document, "energy"):
        energy.setdefault("window", "run")
    for federated in _get_tables(document, "federated") if mission == "federated" else ():
        if federated.get("train", True):
            federated.setdefault("standardise", "global")
    if mission == "inference":
        _migrate_inference(document)


def _migrate_inference(document: dict[str, Any]) -> None:
    for models in _get_tables(document, "models"):
        for stream in _get_tables(document, "requests") if "requests" in document else ():
            if str(stream.get("model")).lower() == "yolov8n":
                models.setdefault(stream["model"], {})
        for name, model in models.items():
            is_built_in = isinstance(model, dict) and not model.keys() & {"file", "layers"}
            if is_built_in and str(model.get("base", name)).lower() == "yolov8n":
                model.setdefault("nms", False)
    for placement in _get_tables(document, "placement"):
        solver, options = placement.get("solver"), placement.get("options", {})
        if solver == "ppo" and isinstance(options, dict) and "policy" not in options:
            placement["options"] = {"sees_queues": False} | options
        if solver == "queue_aware":
            warn(
                "queue_aware has changed since format version 1, so its decisions differ from that version's.",
                stacklevel=1,
            )
        decide = str(placement.get("decide", "epoch")).lower()
        placement["decide"] = "epoch_and_arrival" if decide == "arrival" else decide
        placement.setdefault("weights", "per_request")
        with suppress(InputError):
            placement.setdefault("compute_window", max(units.TIME.parse_positive(document.get("epoch", 1.0)), 1.0))


def _get_tables(document: dict[str, Any], name: str) -> Iterator[dict[str, Any]]:
    """Yield the table `name`, which is created if it is missing, or each table of an array of that name."""
    value = document.setdefault(name, {})
    yield from (table for table in (value if isinstance(value, list) else [value]) if isinstance(table, dict))
