"""Assignment of a flight log's columns to roles (time, UAV, coordinates), and detection of their units."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from uavsim.errors import InputError
from uavsim.io.csv_layout import ColumnNameIndex, normalize_column_name
from uavsim.io.csv_table import CsvTable
from uavsim.io.length_units import METRES_PER_UNIT
from uavsim.io.time_units import SECONDS_PER_UNIT
from uavsim.scenario.log_columns import LogColumnsConfig

_DEGREES_PER_UNIT = {
    **dict.fromkeys(("deg", "degree", "degrees"), 1),
    **dict.fromkeys(("rad", "radian", "radians"), 180 / math.pi),
    **dict.fromkeys(("e7", "dege7"), 1e-7),
}

TAKEOFF_STEMS = "heightabovetakeoff ascent relativealt relativealtitude relalt altrel"
HEIGHT_STEMS = "height up"  # above take-off, but an explicit height above the ground is preferred
AGL_STEMS = "agl altagl heightagl altitudeagl aglaltitude altitudeaboveground heightaboveground"
ELEVATION_STEMS = "elevation ele"  # above sea level in a log in degrees
MSL_STEMS = "altitudemsl altmsl altitudeamsl altamsl amsl msl altitudeabovesealevel"
_UPWARD_STEMS = f"{TAKEOFF_STEMS} {AGL_STEMS} {HEIGHT_STEMS} {MSL_STEMS} altitude alt {ELEVATION_STEMS}"
UPWARD_STEMS = set(_UPWARD_STEMS.split())
_TIME_STEMS = "time t timestamp flighttime elapsed elapsedtime timeboot datetime datetimeutc timeutc utc date"
_ROLES: dict[str, tuple[str, Mapping[str, float]]] = {  # the default stems, in order of preference, and the units
    "time": (_TIME_STEMS, SECONDS_PER_UNIT),
    "uav": ("uav uavid drone droneid node nodeid vehicle vehicleid id", {}),
    "x": ("x east easting", METRES_PER_UNIT),
    "y": ("y north northing", METRES_PER_UNIT),
    "z": (f"z {_UPWARD_STEMS} down", METRES_PER_UNIT),
    "latitude": ("latitude lat", _DEGREES_PER_UNIT),
    "longitude": ("longitude lon lng long", _DEGREES_PER_UNIT),
}
_CARTESIAN_ROLES, _GEODETIC_ROLES = ("x", "y"), ("latitude", "longitude")
_PX4_COLUMNS = (
    *("time_utc_usec", "timestamp_sample", "fix_type", "eph"),
    *("alt_ellipsoid", "xy_valid", "lat_lon_valid", "ref_lat"),
)
AIRDATA_UTC_COLUMN = "datetime(utc)"
CLIP_MAGNITUDE = 1e30  # prevents overflow in unit conversion, so that the MAX_MAGNITUDE check can run

type LogDialect = Literal["generic", "px4", "airdata", "ardupilot", "mavlink", "gpx"]


class LogColumn(NamedTuple):
    name: str
    stem: str  # the normalized name without its unit
    unit_factor: float | None  # the factor to seconds, metres or degrees; None if no unit is specified


def _parse_column_name(name: str, unit_factors: Mapping[str, float]) -> LogColumn:
    """Split a trailing unit off `name`, as in "time(millisecond)", "alt_ft" and "altFt"."""
    text = re.sub(r"(?i)(hh?:)?mm?:ss?(\.\w+)?|hh?:mm?", "", name)  # a time format is not part of the stem
    text = "time us" if text.casefold() == "timeus" else text  # ArduPilot's TimeUS, in any letter case
    *stem_words, unit = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold()) or [""]
    stem = "".join(stem_words) if unit in unit_factors else normalize_column_name(text)
    return LogColumn(name, stem, unit_factors.get(unit))


def find_columns(names: Sequence[str], config: LogColumnsConfig) -> dict[str, LogColumn]:
    """Return the column of each role that has one: the column that `config` names, or else one with a default stem."""
    columns = {}
    configured_names = set(map(normalize_column_name, config.list_column_names()))
    unassigned_names = [name for name in names if normalize_column_name(name) not in configured_names]
    for role, (default_stems, unit_factors) in _ROLES.items():
        stems = default_stems.split()
        candidates = (_parse_column_name(name, unit_factors) for name in unassigned_names)
        if (name := getattr(config, role)) is not None:
            indices = ColumnNameIndex(names).find_indices(name)
            columns[role] = _parse_column_name(names[indices[0]] if indices else name, unit_factors)
        elif matches := [column for column in candidates if column.stem in stems]:
            columns[role] = min(matches, key=lambda column: (stems.index(column.stem), column.unit_factor != 1))
    is_cartesian = config.x or config.y or columns.keys() >= set(_CARTESIAN_ROLES)
    is_geodetic = (config.latitude or config.longitude or not is_cartesian) and columns.keys() & _GEODETIC_ROLES
    unused_roles = _CARTESIAN_ROLES if is_geodetic else _GEODETIC_ROLES
    return {role: column for role, column in columns.items() if role not in unused_roles}


def detect_dialect(table: CsvTable, columns: Mapping[str, LogColumn], *, has_e7_degrees: bool) -> LogDialect:
    """Return the program that wrote `table`, which determines the frame, the altitude reference and the clock."""
    time_column = columns["time"]
    has_numeric_timestamps = time_column.stem == "timestamp" and not table.is_date_column(time_column.name)
    has_ardupilot_time = {"timeus", "time us", "timems"} & set(map(str.casefold, table.column_names))
    if "Lng" in table and ("RelHomeAlt" in table or has_ardupilot_time):
        return "ardupilot"
    if "time_boot_ms" in table and "vz" in table and "x" in columns:  # LOCAL_POSITION_NED
        return "mavlink"
    if has_numeric_timestamps and (has_e7_degrees or any(name in table for name in _PX4_COLUMNS)):
        return "px4"
    if time_column.unit_factor == 1e-3 and "time(millisecond)" in table and AIRDATA_UTC_COLUMN in table:
        return "airdata"
    return "generic"


def reject_unused_key(config: LogColumnsConfig, key: str, cause: str) -> None:
    if getattr(config, key):
        raise InputError(f"has no effect, as {cause}. Remove it.", f"mobility.columns.{key}")


def find_missing_roles(columns: Mapping[str, LogColumn]) -> list[str]:
    position_roles = _GEODETIC_ROLES if columns.keys() & _GEODETIC_ROLES else _CARTESIAN_ROLES
    return [role for role in ("time", *position_roles) if role not in columns]


def apply_configured_units(columns: Mapping[str, LogColumn], config: LogColumnsConfig) -> dict[str, LogColumn]:
    """Return a copy of `columns` in which the units of `config` override those in the column names."""
    columns = dict(columns)
    for role, key in (("time", "time_unit"), ("x", "xy_unit"), ("y", "xy_unit"), ("z", "z_unit")):
        unit, column = getattr(config, key), columns.get(role)
        if unit and not column:
            raise InputError(f"has no column for {role}, so mobility.columns.{key} has no effect. Remove the key.")
        if unit and column:
            columns[role] = column._replace(unit_factor=_ROLES[role][1][unit])
        elif column and column.unit_factor is None and role != "time" and re.search(r"[(\[].*\w.*[)\]]", column.name):
            raise InputError(f"has an unknown unit. Set mobility.columns.{key}.", column.name)
    return columns
