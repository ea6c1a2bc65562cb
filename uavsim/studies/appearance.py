"""The study keys `size` and `style`, resolved to plain values, so that a saved study is redrawn without its files."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

lazy import matplotlib as mpl
lazy from matplotlib import style as mpl_style

from uavsim.errors import InputError, format_suggestion
from uavsim.io.input_files import InputFile
from uavsim.io.text import read_text
from uavsim.scenario.units import Dimension
lazy from uavsim.reporting.style import COLUMN_WIDTH_IN, PAGE_WIDTH_IN

_PAGE_LENGTH = Dimension("a length", "8.5 cm", {"in": 1, "cm": 1 / 2.54, "mm": 1 / 25.4, "pt": 1 / 72.27})
_MIN_LENGTH_IN, _MAX_LENGTH_IN = 1, 20


def flatten_keys(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield dotted keys, so that TOML's nested `radio.range = 1` and quoted `"radio.range" = 1` are equivalent."""
    for key, value in table.items():
        if isinstance(value, Mapping) and value:
            yield from flatten_keys(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def parse_size(value: object) -> tuple[float, ...]:
    """Return the width, and the height if `value` has one, in inches."""
    entries = value if isinstance(value, list | tuple) else [value]
    if not 1 <= len(entries) <= 2:
        raise InputError(f'must be a width, or a width and a height such as ["8.5 cm", "5 cm"], not {value!r:.60}.')
    widths_in = {"column": COLUMN_WIDTH_IN, "page": PAGE_WIDTH_IN}
    try:
        size_in = tuple(widths_in.get(str(entry).lower()) or _PAGE_LENGTH.parse_quantity(entry) for entry in entries)
    except InputError as error:
        raise InputError(f'{error.reason} A width may also be "column" or "page".') from None
    if not all(_MIN_LENGTH_IN <= length_in <= _MAX_LENGTH_IN for length_in in size_in):
        limits = f"must be from {_MIN_LENGTH_IN} to {_MAX_LENGTH_IN} inches, not {value!r:.60}."
        raise InputError(f'{limits} A number without a unit is in inches; others are "cm", "mm" and "pt".')
    return size_in


def parse_style(value: object) -> dict[str, Any]:
    """Return the rcParams of a style's name, a style file, a table of rcParams or a list of those, as JSON values."""
    if isinstance(value, list):
        return {key: setting for item in value for key, setting in parse_style(item).items()}
    if isinstance(value, Mapping):
        settings: dict[Any, Any] = dict(flatten_keys(value))
    elif not isinstance(value, str):
        raise InputError(f"must be a matplotlib style's name, a .mplstyle file or a table, not {value!r:.60}.")
    elif value in mpl_style.library:
        settings = dict(mpl_style.library[value].items())
    elif value.endswith(("mplstyle", "matplotlibrc")):
        settings = _read_style_file(InputFile.from_reference(value))
    else:
        suggestion = format_suggestion(value, mpl_style.available)
        raise InputError(f'"{value}" is neither a matplotlib style nor a .mplstyle file. {suggestion}')
    for key, setting in settings.items():
        if key not in mpl.rcParams:
            raise InputError(f"is not a matplotlib setting. {format_suggestion(key, mpl.rcParams)}", key)
        try:
            mpl.RcParams({key: setting})
        except (TypeError, ValueError) as error:
            raise InputError(f"is rejected by matplotlib: {str(error).rstrip('.')}.", key) from None
    json_settings: dict[str, Any] = json.loads(json.dumps(settings, default=str))  # a cycler becomes its expression
    return json_settings


def _read_style_file(file: InputFile) -> dict[Any, Any]:
    read_text(file.path)  # for its error messages
    try:
        return dict(mpl.rc_params_from_file(file.path, fail_on_error=True, use_default_template=False).items())
    except ValueError as error:
        raise InputError(f"is rejected by matplotlib: {str(error).rstrip('.')}.", file=file.path) from None
