"""PX4's binary logs, read with pyulog."""

import gzip
import io
import struct
import zlib
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from uavsim.arrays import Floats
from uavsim.errors import InputError, require_extra
from uavsim.io.csv_table import CsvTable
from uavsim.scenario.log_columns import LogColumnsConfig
from uavsim.scenario.mobility import MobilityConfig
from uavsim.world.mobility.log_columns import find_columns, find_missing_roles
from uavsim.world.mobility.log_times import MIN_UNIX_TIME_S
from uavsim.world.mobility.logs import LogReader, NoFixError
from uavsim.world.mobility.recording import FlightRecording

# In order of preference: the estimator's position, the receiver's under both its names, and the local estimate.
_POSITION_TOPICS = ("vehicle_global_position", "vehicle_gps_position", "sensor_gps", "vehicle_local_position")
_MAX_REWIND_COUNT = 20  # seeks from the end of the file

type _Topic = dict[str, Floats]


class _RewindLimitedReader(io.BufferedReader):
    """Ends pyulog 1.3's infinite loop on a corrupt message that extends past the end, which it rereads."""

    _rewind_count = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._rewind_count += not self.peek(1)
        if self._rewind_count > _MAX_REWIND_COUNT:
            raise EOFError("a corrupt message extends past the end of the file")
        return super().seek(offset, whence)


def read_ulog(path: Path, config: MobilityConfig) -> FlightRecording:
    """Return the track of the first of `_POSITION_TOPICS` that has a fix."""
    topics_by_name, column_config = _read_topics(path), LogColumnsConfig()
    boot_time_us = _estimate_boot_time_us(list(topics_by_name.values()))
    for name, topic in topics_by_name.items():
        if find_missing_roles(find_columns(list(topic), column_config)):
            continue
        table = CsvTable.from_columns(path, topic | {"time_utc_usec": topic["timestamp"] + boot_time_us})
        try:
            reader = LogReader(table, config, column_config, "px4", f"{name} sample {{}}".format)
            return reader.read_recording("a PX4 log")
        except NoFixError:
            continue
    raise InputError(f"has no position fix in any of {', '.join(_POSITION_TOPICS)}. Use a log of a flight.")


def _read_topics(path: Path) -> dict[str, _Topic]:
    """Return the first instance of each of `_POSITION_TOPICS` in the log, without its unpublished samples."""
    with require_extra("ulog", "reading a PX4 .ulg file"):
        from pyulog import ULog
        from pyulog.exceptions import ULogException
    try:
        raw_stream = gzip.GzipFile(path) if path.suffix.lower() == ".gz" else io.FileIO(path)
        with _RewindLimitedReader(raw_stream) as stream, redirect_stdout(io.StringIO()):  # pyulog prints warnings
            datasets = ULog(stream, list(_POSITION_TOPICS)).data_list
    except (ULogException, OSError, EOFError, ValueError, RecursionError, struct.error, zlib.error) as error:
        raise InputError(f"cannot be read as a PX4 log: {error!s:.200}. Copy it from the vehicle again.") from None
    topics_by_name: dict[str, _Topic] = {}
    for dataset in sorted(datasets, key=lambda dataset: (_POSITION_TOPICS.index(dataset.name), dataset.multi_id)):
        if (is_published := dataset.data.get("timestamp", np.zeros(1)) > 0).any():
            with np.errstate(invalid="ignore"):  # a signalling NaN
                topic = {field: values[is_published].astype(np.float64) for field, values in dataset.data.items()}
            topics_by_name.setdefault(dataset.name, topic)
    return topics_by_name


def _estimate_boot_time_us(topics: list[_Topic]) -> float:
    """Return the Unix time at which the autopilot's clock was 0, from the GPS receiver's samples, or NaN."""
    for topic in topics:
        if "time_utc_usec" in topic and (has_utc := topic["time_utc_usec"] > MIN_UNIX_TIME_S * 1e6).any():
            return float(np.median((topic["time_utc_usec"] - topic["timestamp"])[has_utc]))
    return np.nan
