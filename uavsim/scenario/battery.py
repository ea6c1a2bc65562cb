"""Battery capacities, as an energy or as the charge and voltage on a battery's label."""

import re
from typing import Annotated

from pydantic import BeforeValidator

from uavsim.errors import InputError
from uavsim.scenario import units

_CELL_VOLTAGE_V = 3.7  # the nominal voltage of a lithium polymer cell
_NUMBER = r"(\d{1,9}(?:\.\d{1,9})?)"
_CHARGE = rf"{_NUMBER} ?(m?)Ah"
_VOLTAGE = rf"{_NUMBER} ?(V|S)"
_SEPARATOR = r" ?(?:at|[,@x×*])? ?"


def parse_battery_j(value: object) -> float:
    """Parse an energy, or a charge with a voltage or series cell count: "5200 mAh at 14.8 V", "4S 5200 mAh"."""
    text = " ".join(str(value).split())
    if "ah" not in text.lower():
        return units.ENERGY.parse_positive(value)
    if match := re.fullmatch(_CHARGE + _SEPARATOR + _VOLTAGE, text, re.IGNORECASE):
        charge_text, milli_prefix, voltage_text, unit = match.groups()
    elif match := re.fullmatch(_VOLTAGE + _SEPARATOR + _CHARGE, text, re.IGNORECASE):
        voltage_text, unit, charge_text, milli_prefix = match.groups()
    else:
        reason = f'"{value}" must specify a capacity and a voltage, as in "5200 mAh at 14.8 V" or "4S 5200 mAh".'
        raise InputError(reason)
    voltage_v = float(voltage_text) * (_CELL_VOLTAGE_V if unit in "sS" else 1)
    return units.ENERGY.parse_positive(float(charge_text) * (3.6 if milli_prefix else 3600) * voltage_v)


BatteryCapacity = Annotated[float, BeforeValidator(parse_battery_j)]
