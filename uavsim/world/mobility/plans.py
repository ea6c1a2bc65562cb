"""Readers for flight plans: QGroundControl's JSON plans, and the .waypoints text format."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from uavsim.errors import InputError, add_error_context
from uavsim.io.csv_table import read_table
from uavsim.io.documents import convert_validation_error
from uavsim.scenario.units import MAX_MAGNITUDE
from uavsim.world.mobility.autopilot import FlightPlan, PlanItem, Speed, fly_plan, validate_location
from uavsim.world.mobility.mavlink import ARDUPILOT_FIRMWARE, LOCATED_COMMANDS, QUADROTOR_TYPE
from uavsim.world.mobility.recording import WAYPOINTS_FORMAT_NAME, FlightRecording

DEFAULT_WAYPOINTS_SPEED_MPS = 10.0  # ArduCopter's default WPNAV_SPEED
_WAYPOINTS_COLUMN_COUNT = 12  # index, current, frame, command, seven parameters, autocontinue

type _BoundedFloat = Annotated[float, Field(ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE)]


class _CamelCaseModel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


class _Transects(_CamelCaseModel):
    items: list[_MissionItem] = Field([], alias="Items")


class _MissionItem(_CamelCaseModel):
    command: int | None = None
    frame: int | None = None
    params: list[_BoundedFloat | None] = []
    coordinate: list[_BoundedFloat | None] = []  # older plans store the last three parameters here
    auto_continue: bool | None = True
    do_jump_id: int | None = None
    complex_item_type: str | None = None
    transects: _Transects | None = Field(None, alias="TransectStyleComplexItem")


class _Mission(_CamelCaseModel):
    items: list[_MissionItem]
    planned_home_position: tuple[_BoundedFloat, _BoundedFloat, _BoundedFloat | None]
    firmware_type: int | None = None
    vehicle_type: int = QUADROTOR_TYPE
    hover_speed: _BoundedFloat | None = None
    cruise_speed: _BoundedFloat | None = None


class _PlanFile(_CamelCaseModel):
    mission: _Mission


def read_plan(path: Path, text: str, until_s: float) -> FlightRecording:
    """Return the track of the QGroundControl plan in `text`, up to at least `until_s`."""
    try:
        mission = _PlanFile.model_validate_json(text).mission
    except ValidationError as validation_error:
        error = convert_validation_error(validation_error)
        raise InputError(f"{error.reason} A JSON flight file must be a QGroundControl plan.", error.key) from None
    items = []
    for key, item in _flatten_items(mission):
        params = [*item.params, *item.coordinate]
        if item.command is None or len(params) != 7:
            reason = f"must have a command and 7 params, but has command {item.command} and {len(params)} params."
            raise InputError(f"{reason} Save the plan again from QGroundControl.", key)
        items.append(PlanItem(key, item.do_jump_id, item.command, item.frame, params, item.auto_continue is not False))
    latitude_deg, longitude_deg, elevation_m = mission.planned_home_position
    with add_error_context("mission.plannedHomePosition"):
        home_deg = validate_location(longitude_deg, latitude_deg)
    speeds = Speed(mission.hover_speed, "mission.hoverSpeed"), Speed(mission.cruise_speed, "mission.cruiseSpeed")
    plan = FlightPlan(items, home_deg, elevation_m, mission.firmware_type, mission.vehicle_type, *speeds)
    return fly_plan(path, "a QGroundControl plan", plan, until_s)


def _flatten_items(mission: _Mission) -> Iterator[tuple[str, _MissionItem]]:
    for index, item in enumerate(mission.items):
        key = f"mission.items.{index}"
        if item.transects and item.transects.items:
            for nested_index, nested_item in enumerate(item.transects.items):
                yield f"{key}.TransectStyleComplexItem.Items.{nested_index}", nested_item
        elif item.complex_item_type:
            type_name = "structure scan" if item.complex_item_type == "StructureScan" else item.complex_item_type
            reason = f"is a {type_name}, for which the file has no waypoints: QGroundControl computes them on upload."
            raise InputError(f"{reason} Upload the plan, download it from the vehicle and save that copy.", key)
        else:
            yield key, item


def read_waypoints(path: Path, version: int, speed_mps: float | None, until_s: float) -> FlightRecording:
    """Return the track of a "QGC WPL" file. Version 110 is ArduPilot's, whose item 0 is the home position."""
    if version not in (110, 120):
        raise InputError(f'has version {version} of the format. Save it as "QGC WPL 110".')
    items = _read_waypoint_items(path)
    home_item = items.pop(0) if version == 110 and items[0].jump_id == 0 else None
    candidates = [home_item] if home_item else []
    candidates += [item for item in items if item.command in LOCATED_COMMANDS]
    if (first_item := next((item for item in candidates if item.location_deg), None)) is None:
        raise InputError("has no item with a latitude and a longitude. Add the home position and waypoints.")
    with add_error_context(first_item.source):
        home_deg = validate_location(*first_item.location_deg or ())
    elevation_m = first_item.params[6] if first_item is home_item else None
    speed = Speed(DEFAULT_WAYPOINTS_SPEED_MPS if speed_mps is None else speed_mps, "mobility.speed")
    firmware = ARDUPILOT_FIRMWARE if version == 110 else None
    plan = FlightPlan(items, home_deg, elevation_m, firmware, QUADROTOR_TYPE, speed, speed)
    return fly_plan(path, WAYPOINTS_FORMAT_NAME, plan, until_s)


def _read_waypoint_items(path: Path) -> list[PlanItem]:
    table = read_table(path, require_header=False, first_column_number=1)
    if len(table.column_names) != _WAYPOINTS_COLUMN_COUNT:
        reason = f"has {len(table.column_names)} columns, but the format has {_WAYPOINTS_COLUMN_COUNT}."
        raise InputError(f"{reason} Save it again from the ground station.")
    names = table.column_names
    fields, params = table.get_matrix(names[:4]), table.get_matrix(names[4:11], allow_missing=True)
    is_invalid = (fields % 1 != 0).any(axis=1) | (np.abs(np.hstack([fields, params])) > MAX_MAGNITUDE).any(axis=1)
    for line_number in table.line_numbers[is_invalid][:1]:
        raise InputError(
            f"line {line_number} must have four integers, and then seven parameters up to {MAX_MAGNITUDE:g}."
        )
    rows = zip(table.line_numbers, fields.astype(np.int64).tolist(), params.tolist(), strict=True)
    return [
        PlanItem(f"line {line_number}", index, command, frame, [None if np.isnan(value) else value for value in values])
        for line_number, (index, _, frame, command), values in rows
    ]
