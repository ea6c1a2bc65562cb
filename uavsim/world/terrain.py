"""The ground under a scenario, and the buildings on it. With an elevation file, z is the height above sea level."""

from collections.abc import Sequence

import numpy as np
lazy from scipy.spatial import ConvexHull

from uavsim.arrays import Floats
from uavsim.scenario import Scenario
from uavsim.scenario.channel import expand_polygon_corners
lazy from uavsim.io.elevation import ElevationFile, ElevationWindow
lazy from uavsim.io.geojson import Footprint, read_buildings

_POINTS_PER_EDGE = 17  # the area's edges are curves in the raster's coordinates


class Terrain:
    """The elevations under the points that were passed to `extend_coverage`. Without a file, they are 0."""

    def __init__(
        self,
        file: ElevationFile | None = None,
        origin_deg: Sequence[float] | None = None,
        buildings: Sequence[Footprint] = (),
    ) -> None:
        self.file, self.origin_deg, self.buildings = file, origin_deg, buildings
        self.window: ElevationWindow | None = None
        self._grid_points: Floats = np.empty((0, 2))

    def extend_coverage(self, points_m: Floats, subject: str) -> None:
        """Load the elevations under and between the rows of `points_m`, and the points of earlier calls.

        Raise InputError if the file does not cover `subject`, to which the points belong, or has voids there.
        """
        if self.file is None:
            return
        self.file.check_coverage(points_m, subject)
        grid_points = np.vstack([self._grid_points, self.file.convert_to_grid(points_m)])
        if len(grid_points) > 1000:
            grid_points = grid_points[ConvexHull(grid_points, qhull_options="QJ").vertices]
        if self.window is None or not self.window.contains(grid_points):
            self.window = self.file.read_window(grid_points)
        self.file.check_voids(self.window, grid_points)
        self._grid_points = grid_points

    def compute_elevations_m(self, points_m: Floats) -> Floats:
        """Return the ground's z under `points_m`, which have x and y first on their last axis."""
        return np.zeros(points_m.shape[:-1]) if self.window is None else self.window.compute_elevations_m(points_m)

    def add_elevations(self, positions_m: Floats) -> Floats:
        """Convert `positions_m` from x, y and the height above the ground to x, y and z."""
        if self.window is None:
            return positions_m
        return positions_m + self.compute_elevations_m(positions_m)[..., None] * (0, 0, 1)


FLAT_TERRAIN = Terrain()


def load_terrain(scenario: Scenario) -> Terrain:
    """Return the terrain under the area, the obstacles and the positions that `scenario` lists."""
    if (config := scenario.terrain) is None and scenario.radio.buildings_file is None:
        return FLAT_TERRAIN
    origin_deg: Sequence[float] | None = (config and config.origin) or scenario.mobility.origin
    file = ElevationFile(config.file.path, origin_deg) if config and config.file else None
    origin_deg, buildings = file.origin_deg if file else origin_deg, []
    if origin_deg and (buildings_file := scenario.radio.buildings_file):
        buildings = read_buildings(buildings_file.path, origin_deg, config.building_height_m if config else None)
    terrain = Terrain(file, origin_deg, buildings)
    fractions = np.linspace(0, 1, _POINTS_PER_EDGE)
    area_points_m = np.dstack(np.meshgrid(fractions, fractions)).reshape(-1, 2) * scenario.area.size_m
    terrain.extend_coverage(area_points_m, "the area")
    points_by_key = {
        "ground.position": [scenario.ground.position_m],
        "the sensors": [sensor.position_m for sensor in scenario.sensors],
        "uavs.positions": [point_m for group in scenario.uavs for point_m in group.positions_m or ()],
        "users.positions": [point_m for group in scenario.users for point_m in group.positions_m or ()],
    }
    for name in ("buildings", "foliage"):
        outlines_m = (expand_polygon_corners(shape.corners_m) for shape in getattr(scenario.radio, name))
        points_by_key[f"radio.{name}"] = [corner_m for outline_m in outlines_m for corner_m in outline_m]
    for key, points_m in points_by_key.items():
        if points_m:
            terrain.extend_coverage(np.array([point_m[:2] for point_m in points_m]), key)
    return terrain
