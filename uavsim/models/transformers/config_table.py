"""Validated access to the values of a Hugging Face `config.json`."""

import json
from collections.abc import Mapping
from typing import Any

from uavsim.errors import InputError


class ConfigTable(dict[str, Any]):
    """A JSON object. Its getters raise an InputError that names the key."""

    def get_count(self, key: str, max_count: int, default: int | None = None, *, min_count: int = 1) -> int:
        """Return the integer at `key`, or `default` if the key is missing or null. Without one, it is required."""
        if (value := self.get(key)) is None:
            if default is None:
                raise InputError("is missing. Add it, or use the complete config.json of the model.", key)
            return default
        if type(value) not in (int, float) or not min_count <= value <= max_count or value % 1:
            raise InputError(
                f"must be an integer from {min_count} to {max_count:,}, not {self.format_value(key)}.", key
            )
        return int(value)

    def get_flag(self, key: str | bool) -> bool:
        """Return the Boolean at `key`, or False if it is missing or null. A Boolean `key` is returned as it is."""
        if isinstance(key, bool):
            return key
        if not isinstance(self.get(key), bool | None):
            raise InputError(f"must be true or false, without quotes, not {self.format_value(key)}.", key)
        return bool(self.get(key))

    def get_table(self, key: str) -> ConfigTable:
        """Return the object at `key`, which is empty if the key is missing or null."""
        if not isinstance(self.get(key), Mapping | None):
            raise InputError(f"must be a table of keys, not {self.format_value(key)}.", key)
        return ConfigTable(self.get(key) or {})

    def format_value(self, key: str) -> str:
        """Return the start of the value at `key`, as it is written in JSON."""
        return f"{json.dumps(self.get(key), default=str):.60}"
