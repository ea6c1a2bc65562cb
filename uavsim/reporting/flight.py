"""The top view of the flight paths."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from uavsim.arrays import Floats
from uavsim.reporting import obstacles, style
from uavsim.reporting.panels import AxesArgument, Panels
from uavsim.reporting.run_data import RunData, interpolate_track
from uavsim.reporting.run_plot import accept_run_source

_MAX_POINT_COUNT = 60_000
_MAX_PATH_LENGTH_RATIO = 15  # total path length / map size; above this ratio, the paths are unreadable
_MAX_LABELLED_UAV_COUNT = 30
_MAX_FAILURE_COUNT = 500
# One for each of MAX_KIND_COUNT. Other nodes have the remaining shapes and colours.
_KIND_STYLES = (("o", style.BLUE), ("s", style.ORANGE), ("P", style.GREEN), ("v", style.SKY_BLUE), ("p", style.GREY))


@accept_run_source
def plot_flight_paths(run: RunData, ax: AxesArgument = None) -> Figure:
    """Plot the paths from above, with each kind of UAV, the users, failures, terrain and obstacles."""
    width_m, height_m = np.ptp(run.map_bounds_m, axis=0)
    panels = Panels(ax, 0.8 + 2.95 * min(height_m / width_m, 1.2))
    (axes,) = panels.axes
    colours = np.empty(run.uav_count, object)
    for uavs, (_, colour) in zip(run.uav_kinds.values(), _KIND_STYLES, strict=False):
        colours[uavs] = colour
    entries = _draw_uavs(axes, run) + _draw_paths(axes, run, run.tracks, "Path", list(colours))
    entries += _draw_users(axes, run)
    entries += _draw_failures(axes, run)
    entries.append((_draw_markers(axes, run.ground_position_m, "^", "black", 6, zorder=4), "Ground station"))
    if len(run.sensor_positions_m):
        entries.append((_draw_markers(axes, run.sensor_positions_m, "D", style.GREEN, 4), "Sensor"))
    entries += _draw_area(axes, run)
    entries += obstacles.draw_background(axes, run.scenario, run.map_bounds_m)
    axes.set(xlabel="x (m)", ylabel="y (m)", xlim=run.map_bounds_m[:, 0], ylim=run.map_bounds_m[:, 1])
    return panels.finish(entries, max_column_count=3, is_map=True)


def _draw_markers(axes: Axes, points_m: Floats, marker: str, colour: str, size_pt: float, zorder: int = 3) -> Line2D:
    return axes.plot(*points_m.T, marker, c=colour, markersize=size_pt, zorder=zorder, **style.MARKER_OUTLINE_STYLE)[0]


def _draw_area(axes: Axes, run: RunData) -> style.LegendEntries:
    if run.area_size_m is not None:
        axes.add_patch(Rectangle((0, 0), *run.area_size_m, fill=False, edgecolor=style.GREY, linewidth=0.4))
    if not len(corners_m := run.hot_cell_corners_m):
        return []
    polygons_m = np.dstack([corners_m[:, [0, 1, 1, 0], 0], corners_m[:, [0, 0, 1, 1], 1]])
    cell_collection = PolyCollection(list(polygons_m), facecolors=style.ORANGE, alpha=0.35, linewidths=0, zorder=0)
    return [(axes.add_collection(cell_collection), "Hot cell")]


def _draw_paths(axes: Axes, run: RunData, tracks: list[Floats], label: str, colours: list[str]) -> style.LegendEntries:
    """Draw the paths of the moving nodes in `tracks`, or only their final part if they would cover the map."""
    colours = [colour for colour, track in zip(colours, tracks, strict=True) if len(track) > 1]
    if not (tracks := [track for track in tracks if len(track) > 1]):
        return []
    length_m = sum(np.hypot(*np.diff(track[:, 1:], axis=0).T).sum() for track in tracks)
    if length_m > (max_length_m := _MAX_PATH_LENGTH_RATIO * np.ptp(run.map_bounds_m, axis=0).max()):
        duration_s = float(f"{0.5 * run.summary['end_s'] * max_length_m / length_m:.1g}")
        label, start_s = f"{label}, last {duration_s:,g} s", run.summary["end_s"] - duration_s
        tracks = [
            np.vstack([np.append(start_s, interpolate_track(track, start_s)), track[track[:, 0] > start_s]])
            for track in tracks
        ]
    stride = 1 + sum(map(len, tracks)) // _MAX_POINT_COUNT
    paths_m = [np.vstack([track[:-1:stride, 1:], track[-1, 1:]]) for track in tracks]
    axes.add_collection(LineCollection(paths_m, colors=colours, linewidths=0.5, alpha=0.45))
    return [(Line2D([], [], color=colours[0] if len(set(colours)) == 1 else style.GREY, linewidth=0.5), label)]


def _draw_users(axes: Axes, run: RunData) -> style.LegendEntries:
    if not run.user_tracks:
        return []
    path_entries = _draw_paths(axes, run, run.user_tracks, "User's path", [style.PURPLE] * len(run.user_tracks))
    positions_m = np.array([track[-1, 1:] for track in run.user_tracks])
    size_pt = np.clip(30 / math.sqrt(len(positions_m)), 1, 2.2)
    (markers,) = axes.plot(*positions_m.T, "D", color=style.PURPLE, markersize=size_pt, markeredgewidth=0, zorder=3.5)
    return [(markers, "User"), *path_entries]


def _draw_uavs(axes: Axes, run: RunData) -> style.LegendEntries:
    """Mark where each UAV ends, with a shape and a colour for each kind."""
    positions_m = np.array([track[-1, 1:] for track in run.tracks])
    entries: style.LegendEntries = []
    for (label, uavs), (marker, colour) in zip(run.uav_kinds.items(), _KIND_STYLES, strict=False):
        size_pt = np.clip(40 / math.sqrt(max(len(uavs), run.uav_count / 4)), 1.2, 4.5)
        axes.plot(*positions_m[uavs].T, marker, color=colour, markersize=size_pt, markeredgewidth=0, zorder=3)
        handle = Line2D([], [], linestyle="none", marker=marker, color=colour, markersize=4.5, markeredgewidth=0)
        entries.append((handle, style.wrap_text(label, 40)))
    if run.uav_count <= _MAX_LABELLED_UAV_COUNT:
        _draw_uav_labels(axes, run, positions_m)
    return entries


def _draw_uav_labels(axes: Axes, run: RunData, positions_m: Floats) -> None:
    """Draw each UAV's index at the offset with the largest clearance from the nodes and the other labels."""
    angles_rad = np.pi / 4 * np.array([1, 3, 7, 5, 2, 6, 0, 4])
    radius_m = 0.034 * np.ptp(run.map_bounds_m, axis=0).max()
    offsets_m = radius_m * np.column_stack([np.cos(angles_rad), np.sin(angles_rad)])
    sufficient_clearance_m = 1.5 * np.hypot(*offsets_m[0])
    points_m = np.vstack([positions_m, run.ground_position_m, *(track[-1, 1:] for track in run.user_tracks)])
    for uav, position_m in enumerate(positions_m):
        distances_m = np.linalg.norm(position_m + offsets_m[:, None] - np.delete(points_m, uav, axis=0), axis=2)
        x_m, y_m = position_m + offsets_m[distances_m.min(axis=1).clip(max=sufficient_clearance_m).argmax()]
        axes.text(x_m, y_m, str(uav), ha="center", va="center_baseline", fontsize=7, in_layout=False)
        points_m = np.vstack([points_m, (x_m, y_m)])


def _draw_failures(axes: Axes, run: RunData) -> style.LegendEntries:
    if run.outages.empty:
        return []
    stride = math.ceil(len(run.outages) / _MAX_FAILURE_COUNT)
    failures = run.outages[["node", "start_s"]].iloc[::stride].itertuples(index=False)
    positions_m = np.vstack([interpolate_track(run.tracks[uav], time_s) for uav, time_s in failures])
    size_pt = 6.5 if len(positions_m) <= 20 else 3  # thin, so that the shape of a UAV that ends there stays visible
    (markers,) = axes.plot(*positions_m.T, "x", color=style.RED, markersize=size_pt, mew=size_pt / 6, zorder=3.6)
    return [(markers, "Failure" if stride == 1 else f"Failure (1 in {stride:,})")]
