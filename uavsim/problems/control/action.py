"""The types of a controller and of its action."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from uavsim.errors import InputError, format_suggestion
from uavsim.problems.control.observation import Observation

type Action = Mapping[str, Any]
type Controller = Callable[[Observation], Action | None]
ACTION_NAMES = ("velocity_mps", "power_w", "frequency_hz", "bandwidth_fraction", "offload")


def parse_action_names(names: Collection[str] | str, key: str) -> tuple[str, ...]:
    """Return one or several `names` in the order of ACTION_NAMES. An unknown one raises an InputError for `key`."""
    names = [names] if isinstance(names, str) else list(names)
    for name in names:
        if name not in ACTION_NAMES:
            raise InputError(f'there is no action "{name}". {format_suggestion(str(name), ACTION_NAMES)}', key)
    return tuple(name for name in ACTION_NAMES if name in names)
