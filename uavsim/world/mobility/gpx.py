"""GPX tracks."""

import math
import re
from datetime import UTC, datetime
from pathlib import Path
from xml.etree import ElementTree as ET

import numpy as np

from uavsim.errors import InputError
from uavsim.io.csv_table import CsvTable
from uavsim.scenario.log_columns import LogColumnsConfig
from uavsim.scenario.mobility import MobilityConfig
from uavsim.world.mobility.logs import LogReader
from uavsim.world.mobility.recording import FlightRecording

_UNPADDED_DIGIT = re.compile(r"(?<![\d.])\d(?!\d)")  # as in 2026-6-14T9:30:0, which some loggers write


def read_gpx(path: Path, text: str, config: MobilityConfig) -> FlightRecording:
    """Return one UAV for each non-empty track, with its segments joined."""
    try:
        root = ET.fromstring(text.lstrip())
    except (ET.ParseError, ValueError) as error:
        raise InputError(f"is not valid GPX: {error!s:.200}. Export it again.") from None
    rows: list[tuple[float, ...]] = []
    for track_number, track in enumerate(root.iterfind("{*}trk"), start=1):
        for point in track.iterfind("{*}trkseg/{*}trkpt"):
            rows.append((track_number, *_parse_point(point, len(rows) + 1)))
    if not rows:
        raise InputError("has no track points (<trkpt>). Export the recorded track, not a route or waypoints.")
    columns = dict(zip(("uav", "time_s", "lat_deg", "lon_deg", "ele_m"), np.array(rows).T, strict=True))
    columns["uav"] = columns["uav"].astype(np.int64)
    if np.isnan(columns["ele_m"]).all():
        del columns["ele_m"]
    reader = LogReader(CsvTable.from_columns(path, columns), config, LogColumnsConfig(), "gpx", "track point {}".format)
    return reader.read_recording("a GPX file")


def _parse_point(point: ET.Element, point_number: int) -> tuple[float, float, float, float]:
    """Return the Unix time, latitude, longitude and elevation of a <trkpt>. The latitude is NaN without a fix."""
    fields = {child.tag.rpartition("}")[2]: (child.text or "").strip() for child in point}
    time_text = _UNPADDED_DIGIT.sub(r"0\g<0>", fields.get("time", "")).replace("−", "-")
    try:
        time = datetime.fromisoformat(time_text if time_text.count(":") >= 2 else "")  # it must have seconds
    except ValueError:
        hint = "Export the track with times such as 2026-06-14T09:30:00Z."
        raise InputError(f"track point {point_number} has no valid <time>. {hint}") from None
    try:
        latitude_deg, longitude_deg = float(point.get("lat", "")), float(point.get("lon", ""))
        elevation_m = float(fields.get("ele") or math.nan)
    except ValueError:
        reason = f"track point {point_number} has a lat, lon or <ele> that is not a number."
        raise InputError(f"{reason} Write numbers as 47.25.") from None
    time_s = (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
    return time_s, math.nan if fields.get("fix") == "none" else latitude_deg, longitude_deg, elevation_m
