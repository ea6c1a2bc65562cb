"""Overrides of config values by dotted key, such as `--set uavs.0.memory="2 GB"`."""

import tomllib
from typing import Any

from uavsim.errors import InputError, add_error_context, find_closest_name
from uavsim.io.documents import MAX_NESTING_DEPTH, parse_toml


def parse_override(assignment: str) -> tuple[str, Any]:
    """Parse `key=value`. The value is TOML, or else a plain string. An empty value is None, which removes the key."""
    key, separator, text = map(str.strip, assignment.partition("="))
    if not separator or not key:
        raise InputError(f'--set takes key=value, such as radio.bandwidth="1 MHz", not "{assignment}".')
    try:
        with add_error_context(key):
            return key, parse_toml(f"value = {text}")["value"] if text else None
    except tomllib.TOMLDecodeError as error:
        if text.startswith(("[", "{")):
            raise InputError(f"{text} is not a TOML list or table: {error}.", key) from None
        return key, text  # the shell removed the quotes


def apply_override(document: dict[str, Any], key: str, value: Any) -> None:
    """Set the dotted `key` of `document` in place, or remove it if `value` is None."""
    *parent_parts, last_part = parts = key.split(".")
    if len(parts) > MAX_NESTING_DEPTH:
        raise InputError(f"is nested more than {MAX_NESTING_DEPTH} deep: it has {len(parts)} components.", f"{key:.60}")
    node: Any = document
    for depth, part in enumerate(parent_parts):
        subscript = _parse_subscript(node, part, ".".join(parts[:depth]), key)
        if isinstance(node, dict) and node.get(subscript) is None:
            if value is None:  # an empty table would enable its feature, as `radio.fading` does
                if find_closest_name(part, node):
                    node[subscript] = None  # so that validation detects a misspelling of a present table
                return
            node[subscript] = {}
        node = node[subscript]
    subscript = _parse_subscript(node, last_part, ".".join(parent_parts), key)
    if value is None and (isinstance(node, list) or subscript in node):
        del node[subscript]
    else:
        node[subscript] = value  # an absent key is set to None, so that validation detects a misspelling


def _parse_subscript(node: Any, part: str, parent_key: str, key: str) -> Any:
    """Return `part` of the dotted `key` as a dictionary key or list index of `node`, the value of `parent_key`."""
    if isinstance(node, dict):
        return part
    if not isinstance(node, list):
        raise InputError(f"{parent_key} is a scalar, and has no keys. Set {parent_key} itself.", key)
    if not part.isdecimal():
        raise InputError(f"{parent_key} is a list. Select an entry by its index, as in {parent_key}.0.{part}.", key)
    if int(part) >= len(node):
        raise InputError(f"{parent_key} has no entry {part}. Its length is {len(node)}, and indices start at 0.", key)
    return int(part)
