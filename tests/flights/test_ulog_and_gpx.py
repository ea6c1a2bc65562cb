"""PX4's binary logs and GPX tracks, against the closed-form flight of the CSV logs."""

import gzip
import sys

import pytest
from flights.log_writers import encode_ulog, format_gpx
from flights.test_logs import EXPECTED_POSITIONS_M, START_UNIX_TIME_S, WAYPOINTS, convert_to_degrees
from numpy.testing import assert_allclose

from uavsim import InputError

GLOBAL_FORMAT = "vehicle_global_position:uint64_t timestamp;double lat;double lon;float alt;bool lat_lon_valid;"
GPS_FORMAT = (
    "vehicle_gps_position:uint64_t timestamp;uint64_t time_utc_usec;"
    "int32_t lat;int32_t lon;int32_t alt;uint8_t fix_type;"
)
SENSOR_FORMAT = "sensor_gps:uint64_t timestamp;double latitude_deg;double longitude_deg;double altitude_msl_m;"
LOCAL_FORMAT = "vehicle_local_position:uint64_t timestamp;float x;float y;float z;"
SAMPLES = [((20 + t) * 10**6, *convert_to_degrees(x, y), 500 + z) for t, x, y, z in WAYPOINTS]
GLOBAL_ROWS = [(0, 47.001, 8, 500, True), (5, 47.1, 8, 0, False), *((*sample, True) for sample in SAMPLES)]


def make_gps_rows(delay_s=0, fix_type=3):
    boot_time_us = (START_UNIX_TIME_S + delay_s) * 10**6
    return [(t, boot_time_us + t, round(lat * 1e7), round(lon * 1e7), z * 1000, fix_type) for t, lat, lon, z in SAMPLES]


def make_gpx_points(time_format="2026-06-14T09:30:{:02}Z", east_offset_m=0):
    return [(time_format.format(t), *convert_to_degrees(x + east_offset_m, y), 60 + z) for t, x, y, z in WAYPOINTS]


FILES_BY_NAME = {
    "global.ulg": encode_ulog({SENSOR_FORMAT: [(1, 47, 8, 0)], GLOBAL_FORMAT: GLOBAL_ROWS}),
    "gps.ulg": encode_ulog({GLOBAL_FORMAT: GLOBAL_ROWS[:2], GPS_FORMAT: make_gps_rows()}),
    "sensor.ulg": encode_ulog({SENSOR_FORMAT: SAMPLES}),
    "indoor.ulg": encode_ulog(
        {GPS_FORMAT: make_gps_rows(fix_type=0), LOCAL_FORMAT: [(10**6 * (t + 1), y, x, -z) for t, x, y, z in WAYPOINTS]}
    ),
    "truncated.ulg": encode_ulog({SENSOR_FORMAT: [*SAMPLES, SAMPLES[0]]})[:-9],
    "compressed.ulg.gz": gzip.compress(encode_ulog({SENSOR_FORMAT: SAMPLES})),
    "track.gpx": format_gpx([], make_gpx_points()),
    "zone.xml": "\ufeff\n" + format_gpx(make_gpx_points("2026-06-14T11:30:{:02}.000+02:00")[::-1]),
    "unpadded.gpx": format_gpx(make_gpx_points("2026-6-14T9:30:{}.0Z")),
    "no namespace.gpx": format_gpx(make_gpx_points("\n 2026-06-14 09:30:{:02} ")).replace("<trk>", '<trk xmlns="">'),
    "no fix.gpx": format_gpx([("2026-06-14T09:29:59Z", 47.1, 8, 60), *make_gpx_points()]).replace(
        "</trkpt>", "<fix>none</fix></trkpt>", 1
    ),
    "repeated time.gpx": format_gpx([*make_gpx_points(), make_gpx_points(east_offset_m=1)[1]]),
    "before a fix.gpx": format_gpx([("2026-06-14T09:29:00Z", 47.1, 8, None), *make_gpx_points()]),
}


@pytest.mark.parametrize("name", FILES_BY_NAME)
def test_file_gives_the_same_trajectory_as_a_csv_log(load_positions_m, name):
    positions_m = load_positions_m(FILES_BY_NAME[name], suffix=name)
    assert_allclose(positions_m[list(EXPECTED_POSITIONS_M), 0], list(EXPECTED_POSITIONS_M.values()), atol=0.012)


def test_ulog_files_are_aligned_by_gps_time(load_positions_m):
    logs = [encode_ulog({GLOBAL_FORMAT: GLOBAL_ROWS, GPS_FORMAT: make_gps_rows(delay_s)}) for delay_s in (7, 0)]
    positions_m = load_positions_m(logs, suffix=".ulg")
    assert_allclose(positions_m[[12, 27], 0], [EXPECTED_POSITIONS_M[5], EXPECTED_POSITIONS_M[20]], atol=0.012)
    assert_allclose(positions_m[7:107, 0], positions_m[:100, 1], atol=1e-5)


def test_each_gpx_track_is_one_uav(load_positions_m):
    tracks = [[(*point[:3], None) for point in make_gpx_points(east_offset_m=offset_m)] for offset_m in (0, 9)]
    positions_m = load_positions_m(format_gpx(*tracks), 2, suffix=".gpx", group={"altitude": 12})
    assert_allclose(positions_m[20], [(40, -30, 12), (49, -30, 12)], atol=0.012)


@pytest.mark.parametrize(
    ("content", "suffix", "message"),
    [
        (b"ULog\x01", ".ulg", "cannot be read as a PX4 log"),
        (encode_ulog({}) + b"\x01\0\0", ".ulg", "extends past the end"),
        (encode_ulog({GPS_FORMAT: make_gps_rows(fix_type=2)}), ".ulg", "no position fix"),
        (encode_ulog({SENSOR_FORMAT: [(19 * 10**6, 47.1, 8, 500), *SAMPLES]}), ".ulg", "sensor_gps sample 1 to"),
        (format_gpx(make_gpx_points())[:-3], ".gpx", "is not valid GPX"),
        (format_gpx([]), ".gpx", "has no track points"),
        (format_gpx(make_gpx_points("noon")), ".gpx", "track point 1 has no valid <time>"),
        (format_gpx(make_gpx_points("2026-06-14")), ".gpx", "track point 1 has no valid <time>"),
        (format_gpx([("2026-06-14T09:29:59Z", "47,1", 8, 60)]), ".gpx", "track point 1 has a lat, lon or <ele> that"),
        (format_gpx([("2026-06-14T09:29:59Z", 47.1, 8, 60), *make_gpx_points()]), ".gpx", "track point 1 to"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "binary",
)
def test_invalid_file_is_rejected_with_cause(load_positions_m, content, suffix, message):
    with pytest.raises(InputError, match=f"flight0.*{message}"):
        load_positions_m(content, suffix=suffix)


def test_missing_pyulog_names_the_extra(load_positions_m, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyulog", None)
    with pytest.raises(InputError, match=r"uavsim\[ulog\]"):
        load_positions_m(FILES_BY_NAME["gps.ulg"], suffix=".ulg")
