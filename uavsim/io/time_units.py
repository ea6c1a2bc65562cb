"""Time units, each with its length in seconds."""

SECONDS_PER_DAY = 86_400
_UNIT_SPELLINGS = {  # the first spelling is the unit's symbol
    1e-9: "ns nsec nanosecond nanoseconds",
    1e-6: "us usec micros microsecond microseconds µs",
    1e-3: "ms msec millis millisecond milliseconds",
    1.0: "s sec secs second seconds",
    60.0: "min minute minutes",
    3600.0: "h hour hours",
}

SECONDS_PER_SYMBOL = {words.split()[0]: unit_s for unit_s, words in _UNIT_SPELLINGS.items()} | {"µs": 1e-6}
SECONDS_PER_UNIT = {word.casefold(): unit_s for unit_s, words in _UNIT_SPELLINGS.items() for word in words.split()}
"""Seconds per unit, keyed by each case-folded spelling that is accepted as a column name's suffix."""


def select_subminute_units(*, exclude: str = "") -> dict[str, float]:
    """Return the units below a minute ("min" may mean minimum), without the space-separated spellings in `exclude`."""
    return {unit: unit_s for unit, unit_s in SECONDS_PER_UNIT.items() if unit_s < 60 and unit not in exclude.split()}
