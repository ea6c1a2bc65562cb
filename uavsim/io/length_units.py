"""Length units, each with its length in metres."""

METRES_PER_FOOT = 0.3048
METRES_PER_UNIT = {
    **dict.fromkeys(("m", "metre", "metres", "meter", "meters"), 1.0),
    **dict.fromkeys(("ft", "foot", "feet"), METRES_PER_FOOT),
    "mm": 1e-3,
    "cm": 1e-2,
    "km": 1e3,
}
"""Metres per unit, keyed by each lower-case spelling that is accepted in a data file."""
