"""The scenario's `mobility.columns` table."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import PlainValidator

from uavsim.errors import InputError
from uavsim.scenario.config_model import CASE_INSENSITIVE, IDENTITY_SERIALIZER, ConfigModel, define_key


def _validate_column(value: object) -> object:
    if (isinstance(value, str) and value) or (type(value) is int and 1 <= value < 2**63):
        return value
    raise InputError(f"must be a column's name in quotes, or its number from 1, not {value!r:.60}.")


_Column = Annotated[str | int, PlainValidator(_validate_column, json_schema_input_type=str | int), IDENTITY_SERIALIZER]
_COLUMN_ROLES = ("time", "date", "uav", "x", "y", "latitude", "longitude", "z")
_LengthUnit = Annotated[Literal["m", "ft", "mm", "cm", "km"] | None, CASE_INSENSITIVE]


class LogColumnsConfig(ConfigModel):
    """The columns of a CSV flight log, by name or by number from 1, if not [detected](flight-files.md#logs)."""

    time: _Column | None = define_key(None, doc="Numbers, dates with times, or times of day")
    date: _Column | None = define_key(None, doc="The date, if `time` contains times of day")
    uav: _Column | None = define_key(None, doc="Each row's UAV, in a file that has several")
    x: _Column | None = define_key(None, doc="Distance east")
    y: _Column | None = define_key(None, doc="Distance north")
    latitude: _Column | None = define_key(None, doc="In degrees, instead of `y`")
    longitude: _Column | None = define_key(None, doc="In degrees, instead of `x`")
    z: _Column | None = define_key(None, doc="Height")
    time_unit: Annotated[Literal["s", "ms", "us", "ns", "min", "h"] | None, CASE_INSENSITIVE] = define_key(
        None, doc="`s`, `ms`, `us`, `ns`, `min` or `h`. Default: the unit in the column's name, or seconds"
    )
    xy_unit: _LengthUnit = define_key(
        None, doc="`m`, `ft`, `mm`, `cm` or `km`. Default: the unit in the columns' names, or metres"
    )
    z_unit: _LengthUnit = define_key(None, doc="Like `xy_unit`, for `z`")
    z_above: Annotated[Literal["ground", "takeoff", "sea"] | None, CASE_INSENSITIVE] = define_key(
        None, doc="`ground`, `takeoff` or `sea`: the reference level of heights, if the column's name does not state it"
    )
    frame: Annotated[Literal["enu", "ned"] | None, CASE_INSENSITIVE] = define_key(
        None, doc="`x`, `y`, `z` are east, north, up (`enu`) or north, east, down (`ned`). Default: detected, or `enu`"
    )

    def list_column_names(self) -> list[str]:
        return [name for role in _COLUMN_ROLES if isinstance(name := getattr(self, role), str)]

    def get_column_numbers_by_role(self) -> dict[str, int]:
        return {role: number for role in _COLUMN_ROLES if isinstance(number := getattr(self, role), int)}

    def get_ignored_keys(self) -> Mapping[str, str]:
        is_geographic = self.latitude or self.longitude
        return dict.fromkeys(("x", "y", "xy_unit", "frame"), "latitude and longitude") if is_geographic else {}
