"""Flight logs in CSV, against closed forms for the ellipsoid."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from terrain_files import compute_metres_per_degree

import uavsim
from uavsim import InputError

HOME_DEG = (47.0, 8.0)
START_UNIX_TIME_S = 1_781_429_400  # 2026-06-14 09:30 UTC


def convert_to_degrees(east_m, north_m, home_deg=HOME_DEG):
    """Return latitude and longitude from WGS 84's two radii of curvature, accurate to millimetres within 100 m."""
    east_deg, north_deg = [east_m, north_m] / compute_metres_per_degree(home_deg[0])
    return home_deg[0] + north_deg.item(), (home_deg[1] + east_deg.item() + 180) % 360 - 180


WAYPOINTS = [(0, 0, 0, 0), (10, 0, 0, 30), (30, 80, -60, 30)]  # time in s; east, north and up in m
EXPECTED_POSITIONS_M = {0: (0, 0, 0), 5: (0, 0, 15), 20: (40, -30, 30), 99: (80, -60, 30)}


def format_log(header, format_row, waypoints=WAYPOINTS, home_deg=HOME_DEG):
    return (
        header
        + "\n"
        + "".join(format_row(t, *convert_to_degrees(x, y, home_deg), z, x, y) + "\n" for t, x, y, z in waypoints)
    )


def make_airdata_log(waypoints=WAYPOINTS, format_timestamp=lambda t: f"2026-06-14 09:30:{t:02}"):
    header = "time(millisecond),datetime(utc),latitude,longitude,altitude(feet), height_above_takeoff(feet),message"
    return format_log(
        header, lambda t, lat, lon, z, *_: f"{t}000,{format_timestamp(t)},{lat},{lon},7,{z / 0.3048},ok", waypoints
    )


def make_px4_log(waypoints=WAYPOINTS, delay_s=0):
    def format_row(t, lat, lon, z, *_):
        return f"{20 + t}000000,{START_UNIX_TIME_S + delay_s + t}000000,{lat * 1e7:.0f},{lon * 1e7:.0f},{500 + z}000,3"

    return format_log("timestamp,time_utc_usec,lat,lon,alt,fix_type\n1000,0,5,5,0,0", format_row, waypoints)


def make_gps_log(header="time,lat,lon,alt", format_time=str, convert_height=lambda z: z, home_deg=HOME_DEG):
    return format_log(
        header, lambda t, lat, lon, z, *_: f"{format_time(t)},{lat},{lon},{convert_height(z)}", home_deg=home_deg
    )


def make_px4_local_log(reference=""):
    header = "timestamp,x,y,z,xy_valid" + (",ref_lat,ref_lon" if reference else "")
    return format_log(header, lambda t, lat, lon, z, x, y: f"{20 + t}000000,{y},{x},{-z},1{reference}")


def make_ned_log(header):
    return format_log(header, lambda t, lat, lon, z, x, y: f"{t},{y},{x},{-z}")


ARDUPILOT_LOG = format_log(
    "TimeUS,Status,Lat,Lng,Alt\n5,1,47.1,8,0", lambda t, lat, lon, z, *_: f"{50 + t}000000,3,{lat},{lon},{60 + z}"
)
LOG_CASES = {
    "airdata": (make_airdata_log(), {}),
    "airdata before a fix": (make_airdata_log().replace("\n", "\n0,,0,0,,0,\n0,,,,,0,\n", 1), {}),
    "px4": (make_px4_log(), {}),
    "px4 in degrees": (
        make_gps_log("timestamp,latitude_deg,longitude_deg,altitude_msl_m,eph", "{}e6".format, (9).__add__),
        {},
    ),
    "px4 local": (make_px4_local_log(), {}),
    "north, east, down": (make_ned_log("t,x,y,z"), {"columns": {"frame": "NED"}}),
    "named north, east, down": (make_ned_log("t,north,east,down"), {}),
    "named and stated north, east, down": (make_ned_log("t,north,east,down"), {"columns": {"frame": "ned"}}),
    "ardupilot gps": (ARDUPILOT_LOG, {}),
    "altitude_agl": (make_gps_log("time,lat,lon,altitude_agl"), {}),
    "elevation": (make_gps_log("time,lat,lon,elevation", convert_height=(60).__add__), {}),
    "ele": (make_gps_log("time,lat,lon,ele", convert_height=(900).__add__), {}),
    "mm:ss": (make_gps_log(format_time="00:{:02}".format), {}),
    "mm:ss by name": (make_gps_log("time (mm:ss),lat,lon,alt", "10:{:02}".format), {}),
    "mm:ss by key": (make_gps_log(format_time="10:{:02}".format), {"columns": {"time_unit": "s"}}),
    "mm:ss.0 over the hour": (make_gps_log(format_time={0: "59:55.5", 10: "00:05.5", 30: "00:25.5"}.get), {}),
    "line breaks in the header": (make_gps_log('"time\n(s)",lat,lon,"height\n\n(m)"'), {}),
    "numbered columns": (make_gps_log("a,b,c,d"), {"columns": {"time": 1, "latitude": 2, "longitude": "c", "z": 4}}),
    "gps": (make_gps_log(), {}),
    "late start": (make_gps_log(format_time=(5000).__add__), {}),
    "over the date line": (make_gps_log(home_deg=(-33.0, 179.9995)), {}),
    "from 0, 0": (make_gps_log(home_deg=(0.0, 0.0)), {}),
    "unix ms": (make_gps_log("timestamp,lat,lng,height", lambda t: (START_UNIX_TIME_S + t) * 1000), {}),
    "iso": (make_gps_log(format_time="2026-06-14T11:30:{:02}+02:00".format), {}),
    "date and time": (make_gps_log("Date,Time,Lat,Lon,Alt", "14/06/2026,9:30:{:02}".format), {}),
    "over midnight": (make_gps_log(format_time={0: "23:59:50", 10: "00:00:00", 30: "00:00:20"}.get), {}),
    "above sea level": (make_gps_log(convert_height=(900).__add__), {"columns": {"z_above": "sea"}}),
    "above sea level with origin": (make_gps_log(convert_height=(900).__add__), {"origin": [*HOME_DEG, 900]}),
    "units in names": (
        format_log("t [min],x ft,y_km,Z (cm)", lambda t, lat, lon, z, x, y: f"{t / 60},{x / 0.3048},{y / 1e3},{z}00"),
        {},
    ),
    "configured columns": (
        make_gps_log("Zeit,Breite,Länge,Höhe", "{}000".format, lambda z: z / 0.3048),
        {
            "columns": {
                "time": "zeit",
                "latitude": "Breite",
                "longitude": "LÄNGE",
                "z": "Höhe",
                "time_unit": "ms",
                "z_unit": "ft",
            }
        },
    ),
}


@pytest.mark.parametrize("name", LOG_CASES)
@pytest.mark.parametrize(
    "convert_dialect",
    [
        str,
        lambda text: "\ufeffFlight 7;Pilot;A;2026;1;2;3;4\r\n\r\n" + text.replace(",", ";").replace(".", ",").upper(),
    ],
    ids=["clean", "spreadsheet"],
)
def test_log_formats_give_the_same_trajectory(load_positions_m, name, convert_dialect):
    text, mobility_config = LOG_CASES[name]
    assert_allclose(
        load_positions_m(convert_dialect(text), **mobility_config)[list(EXPECTED_POSITIONS_M), 0],
        list(EXPECTED_POSITIONS_M.values()),
        atol=0.012,
    )


def test_px4_local_position_uses_each_row_reference_on_a_sphere(load_positions_m):
    """The reference is reset at 20 s to 1,000 m north and 30 m higher, while the UAV hovers there."""
    latitude_deg = 47 + math.degrees(1000 / 6_371_000)
    rows = [
        "0,0,0,0,nan,nan,nan",
        "1e6,0,0,0,47,8,500",
        "19e6,1000,0,-50,47,8,500",
        f"20e6,0,0,-20,{latitude_deg},8,530",
    ]
    positions_m = load_positions_m("\n".join(["timestamp,x,y,z,ref_lat,ref_lon,ref_alt", *rows]), origin=[47, 8, 490])
    north_m = 1000 * (latitude_deg - 47) / (convert_to_degrees(0, 1000)[0] - 47)
    assert_allclose(positions_m[[0, 19, 20], 0], [(0, 0, 10), (0, north_m, 60), (0, north_m, 60)], atol=0.01)


def test_px4_local_log_that_starts_in_the_air_keeps_its_height(load_positions_m):
    assert load_positions_m("timestamp,x,y,z,ref_lat,ref_lon,ref_alt\n1,0,0,-50,47,8,500\n")[0, 0, 2] == 50


@pytest.mark.parametrize(("name", "columns"), [("time", {"time_unit": "min"}), ("time (hh:mm)", {})])
def test_hours_and_minutes_are_read_if_stated(load_positions_m, name, columns):
    assert load_positions_m(f"{name},x,y,z\n10:00,0,0,9\n10:01,60,0,9\n", columns=columns)[30, 0, 0] == 30


def test_logs_share_origin_ground_level_and_clock(load_positions_m):
    offset_waypoints = [(t, x + 25, y, z + 5) for t, x, y, z in WAYPOINTS]
    positions_m = load_positions_m(
        [make_px4_log(delay_s=3), make_px4_log(offset_waypoints, delay_s=7), make_airdata_log()]
    )
    assert_allclose(positions_m[3:103, 0], positions_m[:100, 2], atol=0.012)
    assert_allclose(positions_m[7:107, 1], positions_m[:100, 2] + (25, 0, 5), atol=0.012)
    unaligned_positions_m = load_positions_m(
        [make_px4_log(delay_s=9000), make_airdata_log()], clock="own", start=5, origin=convert_to_degrees(-10, 0)
    )
    assert_allclose(unaligned_positions_m[0], [(10, 0, 15)] * 2, atol=0.012)


def test_logs_are_aligned_when_timestamps_are_truncated_to_minutes(load_positions_m):
    waypoints = [(t, t, 0, 9) for t in range(90)]
    positions_m = load_positions_m(
        [
            make_airdata_log(waypoints, lambda t, start_s=start_s: f"29-08-17 5:0{(start_s + t) // 60}")
            for start_s in (10, 32)
        ]
    )
    assert_allclose(positions_m[50, :, 0], [50, 28], atol=0.01)


@pytest.mark.parametrize("labels", [(0, 1, 2), (1, 2, 10), ("uav1", "UAV2", "uav10")])
def test_uav_ids_follow_natural_label_order(load_positions_m, labels):
    rows = [f"{t},{labels[uav]},{uav},{t}\n" for t in (4, 0) for uav in (2, 0, 1)]
    positions_m = load_positions_m("t,id,x,y\n" + "".join(rows), 3, group={"altitude": 12})
    assert positions_m[1].tolist() == [[0, 1, 12], [1, 1, 12], [2, 1, 12]]


CARTESIAN_LOG = "time_s,x_m,y_m,z_m\n0,0,0,9\n5,10,0,9\n"


@pytest.mark.parametrize(
    ("files", "mobility_config", "message"),
    [
        (make_airdata_log(), {"uav_count": 2}, "of 1 UAV, but the swarm has 2.*mobility.files"),
        ([make_airdata_log()], {"uav_count": 2}, "mobility.files: has 1 files for 2"),
        (["t,uav,x,y,z\n0,0,0,0,1\n0,1,0,0,1\n", CARTESIAN_LOG], {}, "of 2 UAVs.*but mobility.files"),
        ("t,who,x,y,z\n0,a,0,0,1\n0,b,5,0,1\n", {}, "line 2 and line 3.*mobility.columns.uav"),
        ([make_airdata_log(), make_px4_log(delay_s=9000)], {}, 'begins 9,000 s after flight0.csv.*"own"'),
        ([make_px4_local_log(",47,8"), make_px4_local_log(",47,8")], {}, "cannot be aligned"),
        ([make_px4_local_log(), make_px4_local_log()], {"clock": "own"}, "no ref_lat"),
        ([make_airdata_log(), CARTESIAN_LOG], {}, "mobility.origin: is missing"),
        (make_airdata_log(), {"origin": HOME_DEG[::-1]}, "km from the origin"),
        (make_airdata_log(), {"origin": [-47, -172]}, "km from the origin"),
        (make_airdata_log(), {"start": 31}, "mobility.start: is 31 s, but the flights end at 30 s"),
        (make_airdata_log(), {"group": {"altitude": 40}}, "uavs.0.altitude: has no effect"),
        (make_airdata_log(), {"clock": "own"}, "mobility.clock: has no effect"),
        (make_airdata_log(), {"dimensions": 2}, "mobility.dimensions: has no effect"),
        (make_airdata_log(), {"columns": {"z": "baro"}}, "lacks the column baro"),
        (make_airdata_log(), {"columns": {"date": "message"}}, "columns.date: has no effect"),
        (CARTESIAN_LOG, {"origin": HOME_DEG}, "mobility.origin: has no effect"),
        (CARTESIAN_LOG.replace("time_s", "timestamp"), {}, "time_unit"),
        (CARTESIAN_LOG.replace("z_m", "z (yd)"), {"columns": {"z": "z (yd)"}}, "unknown unit"),
        (CARTESIAN_LOG.replace("10", "1e300"), {}, "beyond"),
        (make_gps_log(convert_height=(900).__add__), {}, "minimum of 900 m.*z_above"),
        (make_gps_log("time,lon,lat,alt", home_deg=(40.0, 116.0)), {}, "line 2.*swapped"),
        (make_px4_log([]), {}, "no row with a position fix"),
        (b"\xa3\x95", {"suffix": ".bin"}, "mavlogdump"),
        (make_gps_log(format_time="10:{:02}".format), {}, '"10:00", which may be mm:ss or hh:mm.*time_unit'),
        (make_gps_log(format_time={0: "00:00", 10: "00:10", 30: "0:00:30"}.get), {}, "line 4 .*format is mm:ss"),
        ("0,0,0,9\n5,10,0,9\n", {}, "has no header.*number the columns from 1"),
        ("0,0,0,9\n5,10,0,9\n", {"columns": {"time": 1, "x": 2, "y": 5}}, "has no column 5: it has 4 columns"),
        ("0,0,0,9\n5,ten,0,9\n", {"columns": {"time": 1, "x": 2, "y": 3, "z": 4}}, '2: line 2 has "ten"'),
        (CARTESIAN_LOG, {"columns": {"time": 0}}, "columns.time: must be .* number from 1"),
        ("0,inf,0\n5,10,0\n", {"columns": {"time": 1, "x": 2, "y": 3}}, "line 1 mixes numbers and text"),
        (CARTESIAN_LOG, {"speed": 5}, "mobility.speed: has no effect"),
        (make_gps_log(), {"columns": {"frame": "ned"}}, "columns.frame: has no effect"),
        ([ARDUPILOT_LOG, ARDUPILOT_LOG], {}, "cannot be aligned"),
    ],
)
def test_invalid_log_is_rejected(load_positions_m, files, mobility_config, message):
    with pytest.raises(InputError, match=message):
        load_positions_m(files, **mobility_config)


@pytest.mark.parametrize("name", ["logs", "columns", "plans", "ns2", "bonnmotion", "formation", "survey"])
def test_resolved_scenario_reproduces_shipped_flight(tmp_path, name):
    result = uavsim.run(f"flight_{name}", overrides={"duration": 15}, solver="greedy", out=tmp_path / "a", plots=False)
    uavsim.run(tmp_path / "a" / "scenario.toml", out=tmp_path / "b", plots=False)
    assert np.ptp(result.table("positions").query("uav == 0")[["x_m", "y_m"]].to_numpy(), axis=0).max() > 20
    for table_name in ("positions.csv", "requests.csv"):
        assert (tmp_path / "a" / table_name).read_text() == (tmp_path / "b" / table_name).read_text()
