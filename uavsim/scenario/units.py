"""Quantities with units, such as "20 MHz", parsed to numbers in SI units."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer

from uavsim.errors import InputError, format_suggestion
from uavsim.io.length_units import METRES_PER_UNIT
from uavsim.io.time_units import SECONDS_PER_SYMBOL

MAX_MAGNITUDE = 1e18
MIN_MAGNITUDE = 1e-30
MAX_BIT_WIDTH = 64
_QUANTITY = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,4})?)\s*(.*?)\s*")
# Letter case distinguishes bits from bytes, and milli from mega. Other units are case-insensitive.
_CASE_SENSITIVE_UNIT = re.compile(r"(?<!d)b(ps|/s)?$|^m[wj]", re.IGNORECASE)


def _add_si_prefixes(*units: str, scale: float = 1) -> dict[str, float]:
    prefixes = {"": 1, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
    return {prefix + unit: scale * factor for unit in units for prefix, factor in prefixes.items()}


@dataclass(frozen=True)
class Dimension:
    """A physical dimension, with the conversion factor from each of its units to the internal unit."""

    name: str
    example: str
    unit_factors: Mapping[str, float]
    requires_unit: bool = False
    dbm_unit: str | None = None

    def parse_quantity(self, value: object) -> float:
        number, unit = self._split_quantity(value)
        if not unit and self.requires_unit:
            raise InputError(f'{value} requires a unit, to distinguish bits from bytes: "{self.example}".')
        if self.dbm_unit and unit.casefold() == self.dbm_unit.casefold():
            quantity = 10 ** ((min(max(float(number), -300), 300) - 30) / 10)
        else:
            quantity = float(number * Decimal(str(self._get_unit_factor(unit))))  # so that 11.2 G is exactly 11.2e9
        if quantity and not MIN_MAGNITUDE <= abs(quantity) <= MAX_MAGNITUDE:
            raise InputError(f'"{value}" is out of range for {self.name}. A typical value is "{self.example}".')
        return quantity

    def _split_quantity(self, value: object) -> tuple[Decimal, str]:
        match = _QUANTITY.fullmatch(str(value).replace("−", "-"))
        if not match or match[2].startswith((",", ".")):
            raise InputError(f'"{value}" is not {self.name}. Write a number and a unit: "{self.example}".')
        return Decimal(match[1]), match[2].replace(" ", "")

    def _get_unit_factor(self, unit: str) -> float:
        if not unit or unit in self.unit_factors:
            return self.unit_factors.get(unit, 1)
        matches = [symbol for symbol in self.unit_factors if symbol.casefold() == unit.casefold()]
        if matches and not _CASE_SENSITIVE_UNIT.search(unit):
            return self.unit_factors[matches[0]]
        if self.requires_unit and _CASE_SENSITIVE_UNIT.search(unit):
            hint = f'Write B for bytes and bit for bits: "{self.example}".'
        else:
            hint = format_suggestion(unit, [*self.unit_factors, *filter(None, [self.dbm_unit])])
        raise InputError(f'"{unit}" is not a unit of {self.name.split(" ", 1)[1]}. {hint}')

    def parse_positive(self, value: object) -> float:
        if (number := self.parse_quantity(value)) <= 0:
            raise InputError(f'must be positive, not {value}. A typical value is "{self.example}".')
        return number

    def parse_non_negative(self, value: object) -> float:
        if (number := self.parse_quantity(value)) < 0:
            raise InputError(f"must be non-negative, not {value}.")
        return abs(number)  # numpy rejects -0.0 as a standard deviation


_BITS_PER_UNIT = {
    **_add_si_prefixes("bit", "bits"),
    **_add_si_prefixes("B", "byte", "bytes", scale=8),
    **{f"{prefix}iB": 8 * 1024**power for power, prefix in enumerate("KMGT", start=1)},
}
_WATTS_PER_UNIT = {"W": 1, "mW": 1e-3, "uW": 1e-6, "µW": 1e-6, "nW": 1e-9}

TIME = Dimension("a time", "1 s", SECONDS_PER_SYMBOL)
LENGTH = Dimension("a length", "100 m", {symbol: METRES_PER_UNIT[symbol] for symbol in ("cm", "m", "km", "ft")})
SPEED = Dimension("a speed", "8 m/s", {"m/s": 1, "km/h": 1 / 3.6, "kn": 1852 / 3600})
ANGLE = Dimension("an angle", "9 deg", {"rad": 1, "deg": math.pi / 180, "°": math.pi / 180, "pi": math.pi})
FREQUENCY = Dimension("a frequency", "20 MHz", _add_si_prefixes("Hz"))
EVENT_RATE = Dimension("a rate", "10 /s", {"/s": 1, "/min": 1 / 60, "/h": 1 / 3600, "Hz": 1, "kHz": 1e3, "fps": 1})
POWER = Dimension("a power", "20 dBm", {**_WATTS_PER_UNIT, "kW": 1e3}, dbm_unit="dBm")
POWER_CONSUMPTION = Dimension("a power", "10 W", POWER.unit_factors, dbm_unit="dBm")
ENERGY = Dimension(
    "an energy", "77 Wh", {"mJ": 1e-3, "J": 1, "kJ": 1e3, "MJ": 1e6, "mWh": 3.6, "Wh": 3600, "kWh": 3.6e6}
)
TIME_PER_ENERGY = Dimension("a time per energy", "0.1 s/J", {"s/J": 1, "ms/J": 1e-3, "s/kJ": 1e-3, "s/Wh": 1 / 3600})
WEIGHT = Dimension("a weight", "2 kg", {"N": 1, "kg": 9.80665, "g": 9.80665e-3})
AREA = Dimension("an area", "0.5 m2", {"m2": 1, "m^2": 1, "m²": 1, "cm2": 1e-4, "cm^2": 1e-4, "cm²": 1e-4})
DENSITY = Dimension("a density", "1.225 kg/m3", {"kg/m3": 1, "kg/m^3": 1, "kg/m³": 1})
_NOISE_DENSITY_FACTORS = {f"{unit}/Hz": factor for unit, factor in _WATTS_PER_UNIT.items()}
NOISE_DENSITY = Dimension("a noise density", "-174 dBm/Hz", _NOISE_DENSITY_FACTORS, dbm_unit="dBm/Hz")
LOSS = Dimension("a loss", "20 dB", {"dB": 1})
DATA_SIZE = Dimension("a size", "200 MB", _BITS_PER_UNIT, requires_unit=True)
_BPS_PER_UNIT = {
    **_add_si_prefixes("bps", "b/s"),
    **_add_si_prefixes("Bps", scale=8),
    **{f"{unit}/s": bits for unit, bits in _BITS_PER_UNIT.items()},
}
DATA_RATE = Dimension("a data rate", "50 Mbit/s", _BPS_PER_UNIT, requires_unit=True)
MAC_COUNT = Dimension("an amount of work", "1.5 GMAC", _add_si_prefixes("MAC", "MACs"))
MAC_RATE = Dimension("a computing speed", "11.2 GMAC/s", _add_si_prefixes("MAC/s", "MACs/s"))
FLOP_COUNT = Dimension("an amount of work", "3 GFLOP", _add_si_prefixes("FLOP", "FLOPs", "OP", "OPs"))
FLOP_RATE = Dimension("a computing speed", "22.4 GFLOPS", _add_si_prefixes("FLOPS", "FLOP/s", "OPS", "OP/s", "OPs/s"))


def _parse_bit_width(value: object) -> int:
    if (bits := DATA_SIZE.parse_quantity(value)) % 1 or not 1 <= bits <= MAX_BIT_WIDTH:
        raise InputError(f'must be a whole number of bits from 1 to {MAX_BIT_WIDTH}, such as "8 bit", not "{value}".')
    return int(bits)


Duration = Annotated[float, BeforeValidator(TIME.parse_positive)]
Time = Annotated[float, BeforeValidator(TIME.parse_non_negative)]
Length = Annotated[float, BeforeValidator(LENGTH.parse_positive)]
Height = Annotated[float, BeforeValidator(LENGTH.parse_non_negative)]
Coordinate = Annotated[float, BeforeValidator(LENGTH.parse_quantity)]
Speed = Annotated[float, BeforeValidator(SPEED.parse_non_negative)]
Angle = Annotated[float, BeforeValidator(ANGLE.parse_quantity)]
AngleSpread = Annotated[float, BeforeValidator(ANGLE.parse_non_negative)]
Frequency = Annotated[float, BeforeValidator(FREQUENCY.parse_positive)]
EventRate = Annotated[float, BeforeValidator(EVENT_RATE.parse_positive)]
Power = Annotated[float, BeforeValidator(POWER.parse_positive)]
PowerConsumption = Annotated[float, BeforeValidator(POWER_CONSUMPTION.parse_non_negative)]
NoiseDensity = Annotated[float, BeforeValidator(NOISE_DENSITY.parse_positive)]
Loss = Annotated[float, BeforeValidator(LOSS.parse_non_negative)]
MacRate = Annotated[float, BeforeValidator(MAC_RATE.parse_positive)]
MacCount = Annotated[int, BeforeValidator(lambda value: round(MAC_COUNT.parse_non_negative(value)))]
Bits = Annotated[
    int,
    BeforeValidator(lambda value: math.ceil(DATA_SIZE.parse_non_negative(value))),
    PlainSerializer(lambda bits: f"{bits} bit"),
]
BitWidth = Annotated[int, BeforeValidator(_parse_bit_width), PlainSerializer(lambda bits: f"{bits} bit")]
Bytes = Annotated[
    int,
    BeforeValidator(lambda value: math.ceil(DATA_SIZE.parse_non_negative(value) / 8)),
    PlainSerializer(lambda size_bytes: f"{size_bytes} B"),
]
DataRate = Annotated[float, BeforeValidator(DATA_RATE.parse_positive), PlainSerializer(lambda bps: f"{bps!r} bit/s")]
