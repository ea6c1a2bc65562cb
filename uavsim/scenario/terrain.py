"""The scenario's `terrain` table."""

from typing import Annotated

from pydantic import Field

from uavsim.errors import InputError
from uavsim.scenario import limits, units
from uavsim.scenario.base import BaseScenario
from uavsim.scenario.config_model import ConfigModel, FileReference, define_key
from uavsim.scenario.mobility import MobilityConfig
from uavsim.scenario.radio import RadioConfig

_Degrees = Annotated[float, Field(strict=True, allow_inf_nan=False)]


class TerrainConfig(ConfigModel):
    """The [elevation of the ground](../how-to/terrain.md), and the geographic position of the area."""

    file: FileReference | None = define_key(None, doc="An SRTM `.hgt` tile or a GeoTIFF. Default: flat ground at z = 0")
    origin: Annotated[tuple[_Degrees, ...], Field(min_length=2, max_length=2)] | None = define_key(
        None,
        doc="The [latitude, longitude] where x and y are 0. "
        "Default: `mobility.origin`, or else the south-west corner of `file`",
    )
    building_height_m: units.Length | None = define_key(
        None, "building_height", doc="The height of each building in `radio.buildings_file` that has none"
    )

    def check_consistency(self) -> None:
        limits.check_origin(self.origin)

    def check_against_tables(self, mobility: MobilityConfig, radio: RadioConfig) -> None:
        """Raise InputError if this table conflicts with `mobility` or `radio`."""
        if self.building_height_m and not radio.buildings_file:
            raise InputError("has no effect without radio.buildings_file. Remove it.", "terrain.building_height")
        if self.origin and not (self.file or radio.buildings_file):
            raise InputError("has no effect without terrain.file or radio.buildings_file. Add one.", "terrain.origin")
        if radio.buildings_file and not (self.file or self.origin or mobility.origin):
            reason = "is missing, but radio.buildings_file requires it."
            raise InputError(f"{reason} Set the [latitude, longitude] where x and y are 0.", "terrain.origin")
        if self.origin and mobility.origin and self.origin != mobility.origin[:2]:
            raise InputError(f"differs from terrain.origin = {list(self.origin)}. Remove one.", "mobility.origin")
        if self.file and mobility.has_ground_elevation:
            reason = "has a third number, the ground's elevation, which terrain.file sets. Remove the number."
            raise InputError(reason, "mobility.origin")

    def check_heights(self, scenario: BaseScenario) -> None:
        """Raise InputError if a height in `scenario` is below the surface of `file`."""
        if not self.file:
            return
        points_m = [("ground.position", scenario.ground.position_m)]
        points_m += [(f"{prefix}.position", sensor.position_m) for prefix, sensor in scenario.sensors_by_key.items()]
        for prefix, group in scenario.groups_by_key.items():
            points_m += [(f"{prefix}.altitude", (0, 0, group.altitude_m[0]))]
            points_m += [(f"{prefix}.positions.{index}", point) for index, point in enumerate(group.positions_m or ())]
        for key, point_m in points_m:
            if len(point_m) == 3 and point_m[2] < 0:
                reason = f"is {-point_m[2]:g} m below the terrain."
                raise InputError(f"{reason} Set a height above the ground, from 0 m.", key)
