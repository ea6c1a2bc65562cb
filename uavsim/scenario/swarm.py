"""The scenario's `area`, `ground` and `uavs` tables."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field

from uavsim.errors import InputError
from uavsim.scenario import limits, units
from uavsim.scenario.battery import BatteryCapacity
from uavsim.scenario.config_model import SCALAR_AS_PAIR, ConfigModel, Count, PositiveCount, define_key
from uavsim.scenario.host import LANGUAGE_MODEL_KEYS, NOMINAL_MACS_PER_S, LanguageModelHostConfig, MeteredHostConfig

Point = Annotated[tuple[units.Coordinate, ...], Field(min_length=2, max_length=3)]
Points2d = tuple[tuple[units.Coordinate, units.Coordinate], ...]
GridCells = tuple[tuple[Count, Count], ...]


class AreaConfig(ConfigModel):
    """The rectangle that confines generated movement. The origin is a corner."""

    size_m: Annotated[tuple[units.Length, units.Length], SCALAR_AS_PAIR] = define_key(
        (100.0, 100.0), "size", doc="Extent in x and y; one length for a square", source="DRL-RLD"
    )
    cells: Annotated[tuple[PositiveCount, PositiveCount], SCALAR_AS_PAIR] = define_key(
        (5, 5), doc="Columns and rows of the grid", source="DRL-RLD"
    )
    hot_cells: GridCells = define_key((), doc="Cells where requests originate, as [column, row] from 0")

    def check_consistency(self) -> None:
        limits.check_limit(limits.MAX_CELL_COUNT, math.prod(self.cells), "cells", "cells", "Use a coarser grid.")
        if min(self.size_m) < 1:
            raise InputError(f"must be at least 1 m along each axis, not {min(self.size_m):g} m.", "size")
        self.check_cells(self.hot_cells, "hot_cells")

    def check_cells(self, cells: GridCells, key: str) -> None:
        for index, cell in enumerate(cells):
            if cell[0] >= self.cells[0] or cell[1] >= self.cells[1]:
                last_cell = [self.cells[0] - 1, self.cells[1] - 1]
                raise InputError(f"{list(cell)} is outside the grid, [0, 0] to {last_cell}.", f"{key}.{index}")
        if len(set(cells)) < len(cells):
            raise InputError(f"has {len(cells)} cells, but only {len(set(cells))} are unique. Remove duplicates.", key)

    def check_points(self, points_m: Iterable[Sequence[float]], key: str) -> None:
        for point_m in points_m:
            if not all(0 <= point_m[axis] <= self.size_m[axis] for axis in (0, 1)):
                reason = f"{list(point_m)} is outside the area of size {list(self.size_m)} m. Increase area.size."
                raise InputError(reason, key)

    def list_cells(self) -> list[tuple[int, int]]:
        return [(column, row) for column in range(self.cells[0]) for row in range(self.cells[1])]

    def compute_cell_centre_m(self, cell: tuple[int, int]) -> tuple[float, float]:
        return (cell[0] + 0.5) * self.size_m[0] / self.cells[0], (cell[1] + 0.5) * self.size_m[1] / self.cells[1]


class GroundConfig(LanguageModelHostConfig):
    """The ground station, which receives the results. With a `device`, or `compute` and `memory`, it is also a host."""

    position_m: Point = define_key(
        (0.0, 0.0, 0.0), "position", doc="[x, y, height above the ground], or [x, y]", source="our choice"
    )
    power_w: units.Power | None = define_key(None, "power", doc="Transmit power. Default: `radio.power`")
    delay_s: units.Time = define_key(
        0.0, "delay", doc="Round-trip time to a remote server, added to each of its segments", source="our choice"
    )

    @property
    def position_3d_m(self) -> tuple[float, ...]:
        return (*self.position_m, 0.0)[:3]

    @property
    def macs_per_s(self) -> float | None:
        return self.sustained_macs_per_s or (NOMINAL_MACS_PER_S if self.has_measured_times else None)

    @property
    def memory_bytes(self) -> int | None:
        return self.installed_memory_bytes

    def get_ignored_keys(self) -> Mapping[str, str]:
        relay_keys = () if self.is_host else ("delay", "cores", "batching", "load_rate", *LANGUAGE_MODEL_KEYS)
        return {**super().get_ignored_keys(), **dict.fromkeys(relay_keys, "no ground.compute or ground.device")}


class UavGroupConfig(LanguageModelHostConfig, MeteredHostConfig):
    """A group of identical UAVs. UAV indices start at 0 and follow the order in the file."""

    dependent_defaults: ClassVar[Mapping[str, str]] = {"positions": "count"}

    count: Count = define_key(
        1, doc="Number of UAVs. With `positions`, the default is their number", source="our choice"
    )
    altitude_m: Annotated[tuple[units.Coordinate, units.Coordinate], SCALAR_AS_PAIR] = define_key(
        (40.0, 40.0),
        "altitude",
        doc="One height above the ground, or [minimum, maximum] for flight in 3D",
        source="DRL-RLD",
    )
    positions_m: tuple[Point, ...] | None = define_key(
        None, "positions", doc="At the start: [x, y, height above ground], or [x, y] at `altitude`. Default: uniform"
    )
    power_w: units.Power | None = define_key(None, "power", doc="Transmit power. Default: `radio.power`")
    battery_j: BatteryCapacity | None = define_key(
        None, "battery", doc='Usable energy: "77 Wh", "5200 mAh at 14.8 V" or "4S 5200 mAh". Depletion is a failure'
    )
    rated_compute_w: units.PowerConsumption = define_key(
        10.0,
        "compute_power",
        doc="Power with all cores busy. A `device` or a `frequency` sets its own default",
        source="our choice",
    )
    hover_w: Annotated[float, BeforeValidator(units.POWER_CONSUMPTION.parse_positive)] | None = define_key(
        None, "hover_power", doc="Power consumption when hovering, to which the flight power of `energy` is scaled"
    )

    def model_post_init(self, context: Any) -> None:
        if self.positions_m is not None and not self.is_key_set("count"):
            self.__dict__["count"] = len(self.positions_m)

    @property
    def memory_bytes(self) -> int:
        return self.installed_memory_bytes or 0

    @property
    def has_explicit_heights(self) -> bool:
        """Whether the positions give every height, so that the default altitude does not apply."""
        if self.positions_m is None or self.is_key_set("altitude"):
            return False
        return all(len(point_m) == 3 for point_m in self.positions_m)

    def get_ignored_keys(self) -> Mapping[str, str]:
        ignored_keys = dict(super().get_ignored_keys())
        if self.has_explicit_heights:
            ignored_keys["altitude"] = "positions that give heights"
        return ignored_keys

    def check_consistency(self) -> None:
        min_z_m, max_z_m = self.altitude_m
        if min_z_m > max_z_m:
            raise InputError(f"must be [minimum, maximum], not {list(self.altitude_m)}. Swap the values.", "altitude")
        if self.positions_m is None:
            return
        if len(self.positions_m) != self.count:
            reason = f"has {len(self.positions_m)} entries for count = {self.count}. Set one for each UAV."
            raise InputError(reason, "positions")
        for index, point_m in enumerate(self.positions_m):
            if not self.has_explicit_heights and len(point_m) == 3 and not min_z_m <= point_m[2] <= max_z_m:
                reason = f"has z = {point_m[2]:g} m, outside `altitude` = [{min_z_m:g}, {max_z_m:g}] m. Change either."
                raise InputError(reason, f"positions.{index}")
