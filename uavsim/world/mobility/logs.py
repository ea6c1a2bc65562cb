"""Flight logs as tables: uavsim's positions.csv, exports of Airdata, PX4 and ArduPilot, and users' own columns."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np

from uavsim.arrays import Bools, Floats, Ints
from uavsim.errors import InputError
from uavsim.io.csv_table import CsvTable, read_table
from uavsim.scenario.log_columns import LogColumnsConfig
from uavsim.scenario.mobility import MobilityConfig
from uavsim.scenario.units import MAX_MAGNITUDE
from uavsim.world.mobility.log_columns import (
    AGL_STEMS,
    CLIP_MAGNITUDE,
    ELEVATION_STEMS,
    HEIGHT_STEMS,
    MSL_STEMS,
    TAKEOFF_STEMS,
    UPWARD_STEMS,
    LogColumn,
    LogDialect,
    apply_configured_units,
    detect_dialect,
    find_columns,
    find_missing_roles,
    reject_unused_key,
)
from uavsim.world.mobility.log_times import LogTimeReader
from uavsim.world.mobility.recording import MSL_AMBIGUITY_THRESHOLD_M, FlightRecording, HeightReference, RecordedTrack
lazy from uavsim.world.mobility.geodesy import convert_px4_local_to_degrees

CSV_LOG_FORMAT_NAME = "a CSV log"
_POSITIONS_COLUMNS = ["time_s", "uav", "x_m", "y_m", "z_m"]
_MIN_FIX_VALUES_BY_DIALECT = {  # a row has no fix if one of these columns has a lower value
    "px4": {"fix_type": 3, "xy_valid": 1, "z_valid": 1, "lat_lon_valid": 1, "alt_valid": 1},
    "ardupilot": {"Status": 3},
}


class NoFixError(InputError):
    """No row of a log has a valid position."""


def read_log(path: Path, config: MobilityConfig) -> FlightRecording:
    column_config = config.columns or LogColumnsConfig()

    def is_header(row: list[str]) -> bool:
        return sum(cell[:1].isalpha() for cell in row) >= 3 and not find_missing_roles(find_columns(row, column_config))

    numbers_by_role = column_config.get_column_numbers_by_role()
    table = read_table(
        path,
        column_config.list_column_names(),
        is_header=None if numbers_by_role else is_header,
        require_header=not numbers_by_role,
        first_column_number=1,
        header_hint="Add a header row, or number the columns from 1 in mobility.columns.",
    )
    names_by_role = {role: table.get_column_name(number) for role, number in numbers_by_role.items()}
    return LogReader(table, config, column_config.model_copy(update=names_by_role)).read_recording()


class LogReader:
    """Converts a table of positions to tracks. `dialect` is detected if None, and `format_source` names a row."""

    def __init__(
        self,
        table: CsvTable,
        config: MobilityConfig,
        column_config: LogColumnsConfig,
        dialect: LogDialect | None = None,
        format_source: Callable[[int], str] = "line {}".format,
    ) -> None:
        self._table, self._column_config, self._config = table, column_config, config
        self._format_source = format_source
        columns = find_columns(table.column_names, column_config)
        for role in find_missing_roles(columns):
            hint = f"Set mobility.columns.{role}; the file's columns are: {', '.join(table.column_names):.400}."
            raise InputError(f"has no column for {role}. {hint}")
        self._columns = apply_configured_units(columns, column_config)
        self._is_geodetic = "latitude" in columns
        self._has_e7_degrees = self._is_geodetic and bool((np.abs(self._read_numbers("latitude")) > 1e4).any())
        self._dialect = dialect or detect_dialect(table, columns, has_e7_degrees=self._has_e7_degrees)
        has_sea_level_ground = column_config.z_above == "sea" or config.has_ground_elevation
        if self._dialect == "ardupilot" and "RelHomeAlt" in table and not (column_config.z or has_sea_level_ground):
            self._columns["z"] = LogColumn("RelHomeAlt", "height", None)
        is_local = self._dialect in ("px4", "mavlink") and not self._is_geodetic and column_config.x is None
        self._is_ned = column_config.frame == "ned" or (is_local and column_config.frame is None)
        self._is_px4_local = self._dialect == "px4" and self._is_ned
        if self._is_geodetic:
            reject_unused_key(column_config, "frame", "the log is in latitude and longitude")
        self._valid_rows: slice | Bools = slice(None)

    def read_recording(self, format_name: str = CSV_LOG_FORMAT_NAME) -> FlightRecording:
        coordinates = self._read_coordinates()
        time_reader = LogTimeReader(self._table, self._columns["time"], self._column_config, self._dialect)
        times_s, clock, clock_offset_s = time_reader.read_times(
            is_geodetic=self._is_geodetic, needs_alignment=self._config.needs_clock_alignment
        )
        has_fix = self._compute_fix_mask(times_s, coordinates)
        if not has_fix.any():
            raise NoFixError("has no row with a position fix. Use a log that was recorded outdoors.")
        self._valid_rows = slice(None) if has_fix.all() else has_fix
        times_s, coordinates = times_s[self._valid_rows], coordinates[:, self._valid_rows]
        self._check_ranges(times_s, coordinates)
        is_geodetic = self._is_geodetic or (self._is_px4_local and self._georeference_in_place(coordinates))
        reference_elevation_m = self._add_reference_elevation(coordinates) if is_geodetic else None
        uav_ids, labels = self._read_uav_ids()
        tracks = self._build_tracks(uav_ids[self._valid_rows], times_s, coordinates)
        if len(tracks) < len(labels):
            label = labels[np.setdiff1d(uav_ids, uav_ids[has_fix])[0]]
            raise InputError(f"has no row with a position fix for UAV {label}. Remove its rows.")
        reference = self._find_reference(coordinates) if reference_elevation_m is None else HeightReference.SEA
        return FlightRecording(
            self._table.path,
            format_name,
            tracks,
            is_geodetic=is_geodetic,
            height_reference=reference,
            clock_name=clock,
            clock_offset_s=clock_offset_s,
            uav_labels=labels,
            format_source=self._format_source,
            kind="positions" if self._table.column_names == _POSITIONS_COLUMNS else "log",
            is_unit_certain=self._dialect != "generic" or self._has_length_unit(),
            ground_elevation_m=math.inf if reference_elevation_m is None else reference_elevation_m,
        )

    def _has_length_unit(self) -> bool:
        """Return whether the name of the x column, or `xy_unit`, states a unit."""
        return "x" in self._columns and self._columns["x"].unit_factor is not None

    def _check_ranges(self, times_s: Floats, coordinates: Floats) -> None:
        if (magnitude := max(times_s.max(), -times_s.min(), coordinates.max(), -coordinates.min())) > MAX_MAGNITUDE:
            raise InputError(f"has a magnitude of {magnitude:g}, beyond the limit of {MAX_MAGNITUDE:g}. Check units.")
        if self._is_geodetic:
            longitudes_deg, latitudes_deg = coordinates[:2]
            for row in np.flatnonzero((np.abs(longitudes_deg) > 360) | (np.abs(latitudes_deg) > 90))[:1]:
                position = f"latitude {latitudes_deg[row]:g} and longitude {longitudes_deg[row]:g}"
                hint = "Use degrees, and check that the columns are not swapped."
                raise InputError(f"{self._format_row(row)} has {position}. {hint}")

    def _format_row(self, valid_row_index: int | np.int64) -> str:
        return self._format_source(self._table.line_numbers[self._valid_rows][valid_row_index])

    def _read_numbers(self, role: str) -> Floats:
        """Return the column for `role`. Only a GPS receiver's log may have empty cells, for rows without a fix."""
        allow_missing = self._is_geodetic or "xy_valid" in self._table
        return self._table.get_numbers(self._columns[role].name, allow_missing)

    def _read_coordinates(self) -> Floats:
        """Return the east, north and (if present) up coordinates, indexed by axis and row."""
        default_factors = {"latitude": 1e-7, "longitude": 1e-7, "z": 1e-3} if self._has_e7_degrees else {}  # MAVLink
        z_column = self._columns.get("z")
        if self._has_e7_degrees and z_column and z_column.unit_factor is None and self._dialect != "px4":
            reason = "has an ambiguous unit: metres or millimetres. Set mobility.columns.z_unit."
            raise InputError(reason, z_column.name)
        is_x_north = self._is_ned and not self._columns["x"].stem.startswith("east")
        roles = ["longitude", "latitude"] if self._is_geodetic else ["y", "x"] if is_x_north else ["x", "y"]
        roles += ["z"] if z_column else []
        coordinates = np.empty((len(roles), len(self._table)))
        for axis_values, role in zip(coordinates, roles, strict=True):
            self._read_numbers(role).clip(-CLIP_MAGNITUDE, CLIP_MAGNITUDE, out=axis_values)
            axis_values *= self._columns[role].unit_factor or default_factors.get(role, 1)
        if z_column and (z_column.stem == "down" or (self._is_ned and z_column.stem not in UPWARD_STEMS)):
            coordinates[2:] *= -1
        return coordinates

    def _compute_fix_mask(self, times_s: Floats, coordinates: Floats) -> Bools:
        has_fix: Bools = ~(np.isnan(times_s) | np.isnan(coordinates).any(axis=0))
        if self._is_geodetic and (is_zero := (coordinates[0] == 0) & (coordinates[1] == 0)).any():
            # (0, 0) means no fix, except in a synthetic flight that stays within one degree of it.
            is_synthetic = 0 < np.abs(coordinates[:2, has_fix]).max(initial=0) < 1
            has_fix &= ~is_zero | is_synthetic
        for name, min_value in _MIN_FIX_VALUES_BY_DIALECT.get(self._dialect, {}).items():
            if name in self._table:
                has_fix &= ~(self._table.get_numbers(name, allow_missing=True) < min_value)
        return has_fix

    def _georeference_in_place(self, coordinates: Floats) -> bool:
        """Convert PX4's local metres to degrees if the log has a reference point. Return whether it converted."""
        if (origins_deg := self._read_references(["ref_lon", "ref_lat"], (360, 90), "xy_global")) is not None:
            coordinates[:2] = convert_px4_local_to_degrees(coordinates[:2], origins_deg)
            return True
        if len(self._config.files or ()) > 1:
            raise InputError("has no ref_lat and ref_lon to align it with the other logs. Export vehicle_gps_position.")
        return False

    def _add_reference_elevation(self, coordinates: Floats) -> float | None:
        """Make PX4's local heights relative to sea level, in place. Return the first `ref_alt`, or None if none."""
        if not self._is_px4_local or len(coordinates) < 3 or self._column_config.z or self._column_config.z_above:
            return None
        if (elevations_m := self._read_references(["ref_alt"], (1e5,), "z_global")) is None:
            return None
        coordinates[2:] += elevations_m
        return float(elevations_m[0, 0])

    def _read_references(self, names: list[str], limits: tuple[float, ...], flag_name: str) -> Floats | None:
        """Return PX4's reference values by column and valid row. A row without any uses those of the next row."""
        if not all(name in self._table for name in names):
            return None
        values = self._table.get_matrix(names, allow_missing=True)[self._valid_rows]
        is_set = values.any(axis=1) & (np.abs(values) <= limits).all(axis=1)
        if flag_name in self._table:
            is_set &= self._table.get_numbers(flag_name, allow_missing=True)[self._valid_rows] != 0
        if not len(rows := np.flatnonzero(is_set)):
            return None
        references: Floats = values[rows.take(np.searchsorted(rows, np.arange(len(values))), mode="clip")].T
        return references

    def _find_reference(self, coordinates: Floats) -> HeightReference:
        if (z_column := self._columns.get("z")) is None:
            reject_unused_key(self._column_config, "z_above", "the log has no height column")
            return HeightReference.UNSTATED
        if self._column_config.z_above:
            return HeightReference[self._column_config.z_above.upper()]
        if z_column.stem in MSL_STEMS.split():
            return HeightReference.SEA
        if z_column.stem in AGL_STEMS.split():
            return HeightReference.GROUND
        if z_column.stem in f"{TAKEOFF_STEMS} {HEIGHT_STEMS} down".split() or (self._is_ned and z_column.stem == "z"):
            return HeightReference.TAKEOFF
        if z_column.stem == "z" or not self._is_geodetic:
            return HeightReference.UNSTATED
        if self._dialect != "generic" or z_column.stem in ELEVATION_STEMS.split() or self._config.has_ground_elevation:
            return HeightReference.SEA
        if (min_z_m := coordinates[2].min()) > MSL_AMBIGUITY_THRESHOLD_M:
            hint = 'Set mobility.columns.z_above to "sea", "takeoff" or "ground".'
            reason = f"has a minimum of {min_z_m:,.0f} m, so its altitude reference may be mean sea level. {hint}"
            raise InputError(reason, z_column.name)
        return HeightReference.UNSTATED

    def _read_uav_ids(self) -> tuple[Ints, list[str]]:
        """Return each row's UAV id, and the label of each id."""
        if column := self._columns.get("uav"):
            uav_ids, labels = self._table.factorize_column(column.name)
            is_row_counter = column.stem == "id" and not self._column_config.uav and len(labels) == len(uav_ids)
            if not is_row_counter:
                return uav_ids, labels
        return np.zeros(len(self._table), np.int64), []

    def _build_tracks(self, uav_ids: Ints, times_s: Floats, coordinates: Floats) -> list[RecordedTrack]:
        line_numbers, is_one_device = self._table.line_numbers[self._valid_rows], self._dialect != "generic"
        if not uav_ids.any() and (times_s[1:] > times_s[:-1]).all():
            return [RecordedTrack(times_s, coordinates, line_numbers)]
        row_order = np.argsort(uav_ids.astype(np.min_scalar_type(int(uav_ids.max()))), kind="stable")
        tracks = []
        for rows in filter(len, np.split(row_order, np.bincount(uav_ids).cumsum())):
            track_times_s = times_s[rows]
            if (track_times_s[1:] < track_times_s[:-1]).any():
                time_order = np.argsort(track_times_s, kind="stable" if is_one_device else None)
                rows, track_times_s = rows[time_order], track_times_s[time_order]
            if len(tie_indices := np.flatnonzero(track_times_s[1:] == track_times_s[:-1])):
                if not is_one_device:  # in one device's log, ties are repeated timestamps
                    self._check_equal_positions(coordinates, rows[tie_indices], rows[tie_indices + 1])
                rows, track_times_s = np.delete(rows, tie_indices + 1), np.delete(track_times_s, tie_indices + 1)
            tracks.append(RecordedTrack(track_times_s, coordinates.take(rows, axis=1), line_numbers[rows]))
        return tracks

    def _check_equal_positions(self, coordinates: Floats, rows: Ints, tied_rows: Ints) -> None:
        for index in np.flatnonzero((coordinates[:, rows] != coordinates[:, tied_rows]).any(axis=0))[:1]:
            lines = f"{self._format_row(rows[index])} and {self._format_row(tied_rows[index])}"
            alternative = "" if "uav" in self._columns else ", or set mobility.columns.uav to the column of UAV labels"
            reason = f"{lines} have the same UAV and timestamp, but different positions. Remove one{alternative}."
            raise InputError(reason, self._columns["time"].name)
