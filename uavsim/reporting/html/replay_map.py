"""The map of the replay: the nodes' tracks, and the terrain and obstacles, in a bounded size."""

import io
import math
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from uavsim.arrays import Floats
from uavsim.reporting import obstacles, style
from uavsim.reporting.html.page import build_data_url
from uavsim.reporting.run_data import RunData, interpolate_track
from uavsim.scenario import TIME_EPSILON_S

_MAX_POSITION_COUNT = 60_000  # moving nodes × frames
_GRID_SIZE = 10_000  # positions are quantised to this many steps along the longer side of the map
_BACKGROUND_SIDE_IN, _BACKGROUND_DPI = 4.5, 400
_MAX_SVG_BYTES = 300_000  # a larger vector image is too slow to draw in each frame


def build_map(run: RunData, frame_times_s: Floats) -> dict[str, Any]:
    """Return the map in grid steps. A track is a flat list of one (x, y) per frame, or one pair for a static node."""
    lower_m, upper_m = run.map_bounds_m
    grid_step_m = (upper_m - lower_m).max() / _GRID_SIZE

    def quantise_positions(positions_m: Floats) -> Any:
        return np.rint((positions_m - lower_m) / grid_step_m).astype(int)

    tracks = run.tracks + run.user_tracks
    tracks_m = [interpolate_track(track, frame_times_s if len(track) > 1 else 0.0) for track in tracks]
    tracks_m[run.ground_index : run.ground_index] = [run.ground_position_m, *run.sensor_positions_m]
    return {
        "grid_step_m": grid_step_m,
        "origin_m": lower_m.tolist(),
        "ground_index": run.ground_index,
        "first_user_index": run.first_user_index,
        "size": quantise_positions(upper_m).tolist(),
        "area": None if run.area_size_m is None else quantise_positions(np.outer([0, 1], run.area_size_m)).tolist(),
        "hot_cells": quantise_positions(run.hot_cell_corners_m).tolist(),
        "background": _render_background(run),
        "frame_times_s": frame_times_s.round(6).tolist(),
        "tracks": [quantise_positions(track_m).ravel().tolist() for track_m in tracks_m],
    }


def _render_background(run: RunData) -> dict[str, Any] | None:
    """Return the terrain and obstacles as one image: an SVG, which stays sharp, or a PNG if that is too large."""
    size_m = np.ptp(bounds_m := run.map_bounds_m, axis=0)
    with style.use_paper_style(), mpl.rc_context({"svg.hashsalt": "uavsim"}):  # the salt fixes the SVG's ids
        figure = Figure(figsize=tuple(size_m * _BACKGROUND_SIDE_IN / size_m.max()))
        axes = figure.add_axes((0, 0, 1, 1), xlim=bounds_m[:, 0], ylim=bounds_m[:, 1])
        axes.set_axis_off()
        if not (entries := obstacles.draw_background(axes, run.scenario, bounds_m)):
            return None
        figure.savefig(stream := io.BytesIO(), format="svg", metadata={"Date": None})
        if is_large := stream.tell() > _MAX_SVG_BYTES:
            figure.savefig(stream := io.BytesIO(), format="png", dpi=_BACKGROUND_DPI)
    return {
        "url": build_data_url(stream.getvalue(), "image/png" if is_large else "image/svg+xml"),
        "legend": {label: to_hex(handle.get_facecolor(), keep_alpha=True) for handle, label in entries},
    }


def select_frame_times(run: RunData, work_window_s: list[float]) -> tuple[Floats, list[str]]:
    """Return the frame times, and a note if they are subsampled.

    Each mobility step is a frame, unless that exceeds _MAX_POSITION_COUNT. Then `work_window_s` is sampled more finely.
    """
    if not (tracks := [track for track in run.tracks + run.user_tracks if len(track) > 1]):
        return np.zeros(1), []
    step_s = run.scenario["mobility"].get("step") or run.scenario["control"]["interval"]
    max_frame_count = _MAX_POSITION_COUNT // len(tracks)
    last_step = math.ceil(max(track[-1, 0] for track in tracks) / step_s - 1e-6)
    if last_step <= max_frame_count:
        return np.arange(last_step + 1.0) * step_s, []
    start_step, end_step = (min(last_step, math.floor((time_s + TIME_EPSILON_S) / step_s)) for time_s in work_window_s)
    is_uniform = end_step - start_step > last_step / 2
    stride = math.ceil(last_step / (max_frame_count if is_uniform else max_frame_count // 2))
    fine_stride = stride if is_uniform else max(1, math.ceil((end_step - start_step) / (max_frame_count // 2)))
    fine_steps = np.arange(0 if is_uniform else start_step, end_step + 1, fine_stride)
    steps = np.unique(np.concatenate([np.arange(0, last_step, stride), fine_steps, [last_step]]))
    note = f"To limit the page size, positions are sampled every {stride * step_s:,g} s"
    if fine_stride < stride and end_step > start_step:
        note += f" (every {fine_stride * step_s:,g} s where tensors are shown)"
    return steps * step_s, [f"{note} and interpolated linearly."]
