"""The `rgb_array` frames: a top view of the swarm, in the style of the plots."""

from typing import Any, cast

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from uavsim.engine.simulation import Simulation
from uavsim.problems import Observation
from uavsim.reporting import obstacles, style
from uavsim.scenario import Scenario

_DPI, _MARGIN_FRACTION = 160, 0.03
_SIZE_IN = 4.0  # 640 pixels: video codecs require a multiple of 16


class FrameRenderer:
    """Draws the map once, and only the nodes and their links for each frame."""

    def __init__(self, scenario: Scenario, observation: Observation) -> None:
        corners_m = np.vstack([(0, 0), observation.limits.area_m, observation.positions_m[:, :2]])
        margin_m = _MARGIN_FRACTION * np.ptp(corners_m, axis=0).max()
        bounds_m = np.array([corners_m.min(axis=0) - margin_m, corners_m.max(axis=0) + margin_m])
        with style.use_paper_style():
            figure = style.create_figure(_SIZE_IN, _SIZE_IN)
            figure.set_dpi(_DPI)
            self._axes = figure.subplots()
            self._canvas = cast(Any, figure.canvas)  # matplotlib does not annotate its methods for blitting
            self._routes = self._add_lines(style.GREY)
            self._offloads = self._add_lines(style.ORANGE)
            self._users, self._ground = self._add_markers("s", style.GREEN, 3), self._add_markers("^", "black", 6)
            self._uavs = self._add_markers("o", style.BLUE, 5)
            self._failed_uavs = self._add_markers("X", style.RED, 6.5)
            entries: style.LegendEntries = [(self._uavs, "UAV"), (self._failed_uavs, "Failed UAV")]
            entries += [(self._ground, "Ground station"), (self._routes, "Route to the ground")]
            if len(observation.labels) > observation.ground_index + 1:
                entries.append((self._users, "User" if len(observation.user_indices) else "Sensor"))
            if len(observation.sources):
                entries.append((self._offloads, "Offloading"))
            entries += obstacles.draw_background(self._axes, scenario.to_document(), bounds_m)
            self._axes.set(xlabel="x (m)", ylabel="y (m)", xlim=bounds_m[:, 0], ylim=bounds_m[:, 1], title="0 s")
            style.add_top_legend(figure, entries, max_column_count=3)
            style.freeze_layout(figure)
            self._axes.set_aspect("equal")
            self._axes.title.set_text("")
            self._canvas.draw()
        self._background = self._canvas.copy_from_bbox(figure.bbox)

    def draw_frame(self, simulation: Simulation, observation: Observation) -> NDArray[np.uint8]:
        """Return the true state, with failures that have not been detected yet, by row, column and colour."""
        points_m, ground = observation.positions_m[:, :2], observation.ground_index
        is_failed = np.isin(np.arange(ground), list(simulation.failed_uavs))
        self._uavs.set_data(points_m[:ground][~is_failed].T)
        self._failed_uavs.set_data(points_m[:ground][is_failed].T)
        self._ground.set_data(points_m[[ground]].T)
        self._users.set_data(points_m[ground + 1 :].T)
        next_hop = simulation.links.get_routing_tree(ground).next_hop[:ground]
        self._routes.set_segments([points_m[[uav, hop]] for uav, hop in enumerate(next_hop) if hop >= 0])
        offloads = zip(observation.sources, observation.offload, strict=True)
        pairs = [[source, int(host)] for source, (host, fraction) in offloads if host >= 0 and fraction > 0]
        self._offloads.set_segments([points_m[pair] for pair in pairs])
        self._axes.title.set_text(f"{observation.time_s:g} s")
        self._canvas.restore_region(self._background)
        with style.use_paper_style():
            lines, markers = (self._routes, self._offloads), (self._users, self._ground, self._uavs, self._failed_uavs)
            for artist in (*lines, *markers, self._axes.title):
                self._axes.draw_artist(artist)
        return np.array(self._canvas.buffer_rgba())[..., :3].copy()

    def _add_lines(self, colour: str) -> LineCollection:
        lines = LineCollection([], colors=colour, linewidths=0.6)
        self._axes.add_collection(lines, autolim=False)
        return lines

    def _add_markers(self, marker: str, colour: str, size_pt: float) -> Line2D:
        return self._axes.plot([], [], marker, c=colour, markersize=size_pt, **style.MARKER_OUTLINE_STYLE)[0]
