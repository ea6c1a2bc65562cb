"""The plausibility check of every flight that is read from a file."""

from collections.abc import Callable, Sequence

import numpy as np

from uavsim.arrays import Floats
from uavsim.errors import InputError
from uavsim.scenario.base import TIME_EPSILON_S
from uavsim.scenario.limits import MAX_SPEED_MPS
from uavsim.scenario.mobility import MobilityConfig
from uavsim.world.mobility.recording import MSL_AMBIGUITY_THRESHOLD_M, FlightRecording, RecordedTrack

DEFAULT_MAX_SPEED_MPS = 150.0
CLIMB_SPEED_FRACTION = 1 / 3  # of the maximum speed
MIN_INTERVAL_S = 0.4  # closer samples count as this far apart, so that noise at a high sample rate is not a speed
MIN_GROUND_TOLERANCE_M, MAX_GROUND_TOLERANCE_M = 2.0, 10.0  # barometers drift, and GPS heights are noisy
_MAX_DEGREES_PER_S = 0.002  # 220 m/s in latitude
_MAX_TAKEOFF_CLIMB_MPS = 10.0  # from an altitude of exactly 0 above sea level
_MAX_GENERATED_SPEED_MPS = 2.0 * MAX_SPEED_MPS  # CARATE reaches almost twice its mean speed

type Axes = tuple[Floats, Floats, Floats]
"""A track's x, y and z in metres, by sample."""


def check_plausibility(recording: FlightRecording, positions_m: Sequence[Axes], config: MobilityConfig) -> None:
    """Raise InputError, naming the sample's source, unless a UAV can fly each track."""
    # A run's own table must replay any generated flight, and the outer UAVs of a turning formation have no speed limit.
    if not (recording.is_run_output or recording.is_geodetic or recording.is_unit_certain):
        _check_not_degrees(recording, positions_m)
    for track, axes_m in zip(recording.tracks, positions_m, strict=True):
        if not recording.is_run_output or config.max_speed_mps is not None:
            _check_speeds(recording, track, axes_m, config.max_speed_mps)
        if recording.is_above_sea_level and not config.has_ground_elevation:
            _check_zero_elevations(recording, track)


def _check_not_degrees(recording: FlightRecording, positions_m: Sequence[Axes]) -> None:
    """Reject x and y that are a valid longitude and latitude, in either order, and change as slowly as degrees do."""
    lower = np.array([(x_m.min(), y_m.min()) for x_m, y_m, _ in positions_m]).min(axis=0)
    upper = np.array([(x_m.max(), y_m.max()) for x_m, y_m, _ in positions_m]).max(axis=0)
    smaller_magnitude, larger_magnitude = sorted(np.maximum(-lower, upper))
    if smaller_magnitude > 90 or larger_magnitude > 180 or np.abs(lower).max() <= 1:
        return
    rates_per_s = np.concatenate(
        [
            np.hypot(np.diff(x_m), np.diff(y_m)) / np.maximum(np.diff(track.times_s), TIME_EPSILON_S)
            for track, (x_m, y_m, _) in zip(recording.tracks, positions_m, strict=True)
        ]
    )
    rate_per_s = np.median(rates_per_s[rates_per_s > 0]) if rates_per_s.any() else 0
    extent = (upper - lower).max()
    if (0 < extent < 1 and rate_per_s < 10 * _MAX_DEGREES_PER_S) or 0 < rate_per_s < _MAX_DEGREES_PER_S:
        source, (x_m, y_m, _) = recording.format_source(recording.tracks[0].source_numbers[0]), positions_m[0]
        reason = f"{source} has x = {x_m[0]:g} and y = {y_m[0]:g}, which change slowly, like degrees, not metres."
        hint = 'Name the columns in mobility.columns.longitude and latitude, or set mobility.columns.xy_unit = "m".'
        raise InputError(f"{reason} {'Convert them to metres.' if recording.kind == 'trace' else hint}")


def _check_speeds(recording: FlightRecording, track: RecordedTrack, axes_m: Axes, max_mps: float | None) -> None:
    if max_mps is None and recording.kind == "positions":
        max_mps = max_climb_mps = _MAX_GENERATED_SPEED_MPS
    else:
        max_mps = DEFAULT_MAX_SPEED_MPS if max_mps is None else max_mps
        max_climb_mps = max_mps if recording.kind == "plan" else CLIMB_SPEED_FRACTION * max_mps  # one speed in a plan
    times_s, sample_count = track.times_s, len(track.times_s)
    samples_per_second = int((sample_count - 1) / max(times_s[-1] - times_s[0], 1))
    # Consecutive samples show a jump, and samples about a second apart show a sustained speed.
    for stride in sorted({1, max(samples_per_second, 1)}):
        elapsed_s, dx_m, dy_m, dz_m = (values[stride:] - values[:-stride] for values in (times_s, *axes_m))
        intervals_s = np.maximum(elapsed_s, MIN_INTERVAL_S)
        for direction, distances_m, limit_mps in (
            ("horizontally", np.sqrt(dx_m**2 + dy_m**2), max_mps),
            ("vertically", np.abs(dz_m), max_climb_mps),
        ):
            for index in np.flatnonzero(distances_m > limit_mps * 1.001 * intervals_s)[:1]:  # 0.1% for the projection
                sources = dict.fromkeys(map(recording.format_source, track.source_numbers[[index, index + stride]]))
                raise InputError(
                    f"{' to '.join(sources)}: the UAV moves {distances_m[index]:,.0f} m {direction} in "
                    f"{elapsed_s[index]:.3g} s, and the speed limit is {limit_mps:,.4g} m/s. Remove an invalid "
                    "position, such as a stale GPS fix, check the units, or increase mobility.max_speed."
                )


def _check_zero_elevations(recording: FlightRecording, track: RecordedTrack) -> None:
    """Reject the altitude of exactly 0 that a receiver reports without a fix, as it would become the ground level."""
    is_zero = (elevations_m := track.coordinates[2]) == 0
    if not len(transitions := np.flatnonzero(np.diff(is_zero))):
        return
    interval_s = max(np.diff(track.times_s)[transitions].min(), MIN_INTERVAL_S)
    if (min_m := elevations_m[~is_zero].min()) > min(MSL_AMBIGUITY_THRESHOLD_M, _MAX_TAKEOFF_CLIMB_MPS * interval_s):
        source = recording.format_source(track.source_numbers[is_zero.argmax()])
        reason = f"{source} has an altitude of 0, as without a fix, but all other altitudes are from {min_m:,.0f} m."
        raise InputError(f"{reason} Remove such rows, or set the ground's height above sea level in mobility.origin.")


def check_flat_clearance(
    recording: FlightRecording, track: RecordedTrack, heights_m: Floats, tolerance_m: float | None
) -> None:
    """Raise InputError if a recorded height is under the plane z = 0."""
    if not recording.has_heights or recording.is_run_output:
        return
    if recording.is_above_sea_level:
        hint = "Check the ground's height above sea level in mobility.origin"
    elif recording.kind == "log" and not recording.is_geodetic and heights_m.max() < MAX_GROUND_TOLERANCE_M:
        hint = 'If x, y and z are north, east and down, set mobility.columns.frame = "ned". Else correct the height'
    else:
        hint = "Correct the height or its reference level"
    check_clearance(
        recording, heights_m, lambda index: recording.format_source(track.source_numbers[index]), tolerance_m, hint
    )


def check_clearance(
    recording: FlightRecording,
    clearances_m: Floats,
    format_point: Callable[[int], str],
    tolerance_m: float | None,
    hint: str,
) -> None:
    """Raise InputError if a height above the ground is below -`tolerance_m`. `format_point` names its index."""
    max_clearance_m = clearances_m.max()
    if tolerance_m is None:  # a log that never climbs has no drift to excuse, and its z axis may point down
        is_measured = recording.kind in ("log", "positions")
        tolerance_m = np.clip(max_clearance_m * is_measured, MIN_GROUND_TOLERANCE_M, MAX_GROUND_TOLERANCE_M)
    for index in np.flatnonzero(clearances_m < -tolerance_m)[:1]:
        reason = f"{format_point(int(index))} is {-clearances_m[index]:,.1f} m below"
        raise InputError(f"{reason} the ground. {hint}, or increase mobility.ground_tolerance.")
