"""The scenario's `mobility` table."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import BeforeValidator, Field, PlainValidator, TypeAdapter, ValidationError, model_validator

from uavsim.errors import InputError
from uavsim.io.input_files import InputFile
from uavsim.scenario import limits, units
from uavsim.scenario.base import BaseScenario
from uavsim.scenario.config_model import (
    CASE_INSENSITIVE,
    IDENTITY_SERIALIZER,
    ConfigModel,
    FileReference,
    define_key,
    find_inapplicable_keys,
)
from uavsim.scenario.log_columns import LogColumnsConfig
from uavsim.scenario.swarm import GridCells, Points2d

STEPS_PER_BLOCK = 128  # the number of trajectory steps that are generated at a time
MAX_LEG_COUNT = 10_000_000  # the limit for a formation's route or a lawnmower survey
MAX_RANDOM_LEG_COUNT = 100_000_000  # the limit on the total over all UAVs in the random waypoint and CARATE models
# The limits on the part of the first block that lies after the end of a run. Each takes a few seconds to generate.
MAX_SURPLUS_LEG_COUNT, MAX_SURPLUS_TURN_COUNT = 5_000_000, 50_000

_ANGLE_RATE = units.Dimension(
    "a rate of turn", "10 deg/s", {f"{unit}/s": factor for unit, factor in units.ANGLE.unit_factors.items()}
)
_ShapeName = Literal["v", "line", "column", "square"]
_SHAPE_NAMES = get_args(_ShapeName)
_OriginCoordinate = Annotated[float, Field(strict=True, ge=-1e5, le=1e5)]


def _validate_shape(value: object) -> object:
    if isinstance(value, str) and value.lower() in _SHAPE_NAMES:
        return value.lower()
    try:
        return TypeAdapter(Points2d).validate_python(value)
    except ValidationError:
        reason = f'must be "v", "line", "column", "square", or an [ahead, left] for each UAV, not {value!r:.60}.'
        raise InputError(reason) from None


def _validate_formation(value: object) -> object:
    if isinstance(value, str) and value.lower() in ("gaussian", "optimal"):
        return value.lower()
    try:
        return TypeAdapter(GridCells).validate_python(value)
    except ValidationError:
        hint = " A flying formation is configured by mobility.shape." if value in _SHAPE_NAMES else ""
        reason = f'must be "gaussian", "optimal", or a [column, row] for each UAV, not {value!r:.60}.{hint}'
        raise InputError(reason) from None


_KEYS_BY_MODEL = {
    "static": (),
    "controlled": (),
    "carate": ("speed", "history", "turn_interval", "turn", "speed_spread", "turn_spread", "climb_spread"),
    "grid": ("formation", "spread"),
    "random_waypoint": ("speed", "pause"),
    "formation": ("speed", "pause", "shape", "spacing", "route", "turn_rate"),
    "lawnmower": ("speed", "spacing", "strip"),
    "trace": (
        *("file", "files", "columns", "origin", "start", "clock", "dimensions"),
        *("speed", "max_speed", "ground_tolerance"),
    ),
}


class MobilityConfig(ConfigModel):
    """How the UAVs move."""

    dependent_defaults: ClassVar[Mapping[str, str]] = {"file": "model", "files": "model"}

    model: Annotated[
        Literal["static", "carate", "grid", "random_waypoint", "formation", "lawnmower", "trace", "controlled"],
        CASE_INSENSITIVE,
    ] = define_key("static", doc="The mobility model; `trace` if there is a `file` or `files`", source="our choice")
    step_s: units.Duration = define_key(
        1.0,
        "step",
        doc="Update interval of positions and links. `controlled`: by default `control.interval`",
        source="Azmy",
    )
    speed_mps: units.Speed = define_key(
        1.8,
        "speed",
        doc="`carate`: mean speed. `random_waypoint`, `formation`, `lawnmower`: speed. "
        "`trace`: the initial speed in a `.waypoints` file, by default 10 m/s",
        source="Azmy",
    )
    history: Annotated[int, Field(strict=True, ge=2, le=1000)] = define_key(
        2, doc="`carate`: number of past positions that set the next heading and speed", source="Azmy"
    )
    turn_interval_s: units.Duration = define_key(
        1.0, "turn_interval", doc="`carate`: time between changes of heading and speed, at any `step`", source="Azmy"
    )
    turn_rad: units.Angle = define_key(
        0.0, "turn", doc='`carate`: mean angle of a turn; Azmy\'s "0.35 pi" gives circles', source="our choice"
    )
    speed_spread_mps: units.Speed = define_key(
        0.25, "speed_spread", doc="`carate`: standard deviation of a turn's change of speed", source="Azmy"
    )
    turn_spread_rad: units.AngleSpread = define_key(
        0.05 * math.pi, "turn_spread", doc="`carate`: like `speed_spread`, for heading", source="Azmy"
    )
    climb_spread_rad: units.AngleSpread = define_key(
        0.02 * math.pi, "climb_spread", doc="`carate`: like `speed_spread`, for climb angle", source="our choice"
    )
    pause_s: units.Time = define_key(
        0.0, "pause", doc="`random_waypoint`, `formation`: dwell time at each waypoint", source="our choice"
    )
    formation: Annotated[
        Literal["gaussian", "optimal"] | GridCells, PlainValidator(_validate_formation), IDENTITY_SERIALIZER
    ] = define_key(
        "gaussian",
        doc="`grid`: `gaussian`, `optimal` for the first epoch's requests, or each UAV's [column, row]",
        source="DRL-RLD",
    )
    spread_m: units.Length | None = define_key(
        None, "spread", doc="`grid`: the Gaussian's standard deviation. Default: a quarter of the longer side"
    )
    shape: Annotated[_ShapeName | Points2d, PlainValidator(_validate_shape), IDENTITY_SERIALIZER] = define_key(
        "v",
        doc="`formation`: `v`, `line` (abreast), `column`, `square`, or each UAV's [ahead, left] of the leading point",
        source="our choice",
    )
    spacing_m: units.Length = define_key(
        20.0, "spacing", doc="`formation`: between neighbours. `lawnmower`: maximum between passes", source="our choice"
    )
    route_m: Points2d | None = define_key(
        None, "route", doc="`formation`: the [x, y] waypoints of a closed route. Default: random waypoints"
    )
    turn_rate_radps: Annotated[float, BeforeValidator(_ANGLE_RATE.parse_non_negative)] = define_key(
        math.radians(15),
        "turn_rate",
        doc="`formation`: rate of turn at a waypoint; 0 keeps the initial heading",
        source="our choice",
    )
    strip_m: units.Length | None = define_key(
        None, "strip", doc="`lawnmower`: the width that each UAV sweeps. Default: an equal fraction of the area"
    )
    file: FileReference | None = define_key(
        None, doc="`trace`: a [log, plan or trace](../how-to/flights.md#flights-from-files) of the whole swarm"
    )
    files: Annotated[tuple[FileReference, ...], Field(min_length=1)] | None = define_key(
        None, doc="`trace`: one file per UAV, instead of `file`"
    )
    columns: LogColumnsConfig | None = None
    origin: Annotated[tuple[_OriginCoordinate, ...], Field(min_length=2, max_length=3)] | None = define_key(
        None,
        doc="`trace`: the [latitude, longitude] where x and y are 0, by default UAV 0's initial position. "
        "A third number is the ground's height above sea level in metres",
    )
    start_s: units.Time = define_key(
        0.0, "start", doc="`trace`: the time in the trace at which the run starts", source="our choice"
    )
    clock: Annotated[Literal["shared", "own"], CASE_INSENSITIVE] = define_key(
        "shared", doc="`files`: align them by time of day, or start each at its first row", source="our choice"
    )
    dimensions: Literal[2, 3] | None = define_key(
        None, doc="`trace`: 2 or 3, for a BonnMotion trace that could be either"
    )
    max_speed_mps: units.Speed | None = define_key(
        None,
        "max_speed",
        doc="`trace`: a faster flight is refused, as is a climb at over a third of this. Default: 150 m/s",
    )
    ground_tolerance_m: units.Length | None = define_key(
        None,
        "ground_tolerance",
        doc="`trace`: the accepted depth below the ground. Default: 2 m, or up to 10 m in a log",
    )

    @model_validator(mode="before")
    @classmethod
    def _default_to_trace_model(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("model") is None and (data.get("file") or data.get("files")):
            return data | {"model": "trace"}
        return data

    @property
    def trace_files(self) -> tuple[InputFile, ...]:
        return (self.file,) if self.file else self.files or ()

    @property
    def needs_clock_alignment(self) -> bool:
        return len(set(self.trace_files)) > 1 and self.clock == "shared"

    @property
    def has_ground_elevation(self) -> bool:
        """Whether `origin` gives the ground's height above sea level."""
        return len(self.origin or ()) == 3

    @property
    def is_mobile(self) -> bool:
        return self.model not in ("static", "grid")

    def get_ignored_keys(self) -> Mapping[str, str]:
        ignored_keys = {} if self.formation == "gaussian" else {"spread": "a formation that is not Gaussian"}
        if not isinstance(self.shape, str):
            ignored_keys["spacing"] = "a shape that lists its offsets"
        if self.files is None:
            ignored_keys["clock"] = "one file"
        if self.model == "trace" and not self.is_key_set("speed"):  # omits the generated flights' default from dumps
            ignored_keys["speed"] = 'model = "trace"'
        return ignored_keys | find_inapplicable_keys("model", self.model, _KEYS_BY_MODEL)

    def check_consistency(self) -> None:
        if self.model == "trace" and self.files is None:
            self.require_keys("file", required_by='model = "trace"')
        if self.file and self.files:
            raise InputError("cannot be combined with `file`. Remove one.", "files")
        limits.check_origin(self.origin)
        if self.route_m is not None and len(set(self.route_m)) < 2:
            raise InputError(f"must have at least two different points, but has {len(set(self.route_m))}.", "route")
        limits.check_limit(limits.MAX_SPEED_MPS, self.speed_mps, "m/s", "speed", "Check its unit.")

    def get_unused_uav_keys(self) -> tuple[str, ...]:
        """Return the keys of `[[uavs]]` that have no effect with this mobility model."""
        if self.model == "trace":
            return ("positions", "altitude")
        return ("positions",) if self.model in ("grid", "formation", "lawnmower") else ()

    def check_against_scenario(self, scenario: BaseScenario) -> None:
        """Raise InputError if the UAVs or the area of `scenario` conflict with this mobility model."""
        area, uav_count = scenario.area, scenario.num_uavs
        for prefix, group in scenario.groups_by_key.items():
            # Whether a trace needs `altitude` is known only after its file is read.
            if group.is_key_set("positions") and "positions" in self.get_unused_uav_keys():
                reason = f'has no effect with mobility.model = "{self.model}". Remove it.'
                raise InputError(reason, f"{prefix}.positions")
            if self.is_mobile:
                area.check_points(group.positions_m or (), f"{prefix}.positions")
        if self.model == "grid" and not len(area.hot_cells) <= uav_count <= math.prod(area.cells):
            counts = f"{uav_count} UAVs, {math.prod(area.cells)} cells and {len(area.hot_cells)} hot cells"
            reason = f'"grid" requires hot cells <= UAVs <= cells, but there are {counts}. Change one count.'
            raise InputError(reason, "mobility.model")
        if not isinstance(self.formation, str):
            area.check_cells(self.formation, "mobility.formation")
        for key, noun in (("formation", "cells"), ("shape", "offsets"), ("files", "files")):
            if isinstance(entries := getattr(self, key), tuple) and len(entries) != uav_count:
                raise InputError(f"has {len(entries)} {noun} for {uav_count} UAVs. Set one per UAV.", f"mobility.{key}")
        if self.model == "formation":
            self._check_route(scenario)
        elif self.model == "random_waypoint":
            leg_count, hint = uav_count * self._estimate_leg_count(scenario), "Decrease it, or increase area.size."
            limits.check_limit(MAX_RANDOM_LEG_COUNT, leg_count, "legs in total", "mobility.speed", hint)
            self._check_surplus_count(scenario, leg_count, MAX_SURPLUS_LEG_COUNT, "legs")
        elif self.model == "lawnmower":
            self._check_strips(scenario)
        elif self.model == "carate":
            self._check_turn_count(scenario)

    def _check_turn_count(self, scenario: BaseScenario) -> None:
        limits.check_min_interval(self.turn_interval_s, key := "mobility.turn_interval")
        if self.turn_interval_s < self.step_s:  # otherwise the limit on steps also bounds the turns
            turn_count = scenario.num_uavs * (scenario.horizon_s + STEPS_PER_BLOCK * self.step_s) / self.turn_interval_s
            hint = "Increase it, or decrease mobility.step, `duration` and `drain`."
            limits.check_limit(MAX_RANDOM_LEG_COUNT, turn_count, "turns in total", key, hint)
            # All UAVs turn in one array operation, so the time depends on the turns of one UAV.
            self._check_surplus_count(scenario, turn_count / scenario.num_uavs, MAX_SURPLUS_TURN_COUNT, "turns")

    def _check_surplus_count(self, scenario: BaseScenario, total_count: float, limit: int, noun: str) -> None:
        """Limit the part of `total_count`, which covers the run and one block, that a short run generates unused."""
        block_s = STEPS_PER_BLOCK * self.step_s
        surplus_count = total_count * (block_s - scenario.horizon_s) / (block_s + scenario.horizon_s)
        hint = f"Decrease it, since flights are generated {STEPS_PER_BLOCK} steps at a time."
        limits.check_limit(limit, surplus_count, f"{noun} after the end of the run", "mobility.step", hint)

    def _check_route(self, scenario: BaseScenario) -> None:
        scenario.area.check_points(self.route_m or (), "mobility.route")
        hint = "Decrease it, or increase the distance between waypoints."
        leg_count = self._estimate_leg_count(scenario)
        limits.check_limit(MAX_LEG_COUNT, leg_count, "legs", "mobility.speed", hint)
        self._check_surplus_count(scenario, leg_count, MAX_SURPLUS_LEG_COUNT, "legs")

    def _estimate_leg_count(self, scenario: BaseScenario) -> float:
        """Return the approximate number of legs, each with its pause, that are generated for one flight."""
        mean_leg_m = max(scenario.area.size_m) / 3  # between random waypoints
        if route_m := self.route_m:
            mean_leg_m = sum(map(math.dist, route_m, route_m[1:] + route_m[:1], strict=True)) / len(route_m)
        distance_m = self.speed_mps * (scenario.horizon_s + STEPS_PER_BLOCK * self.step_s)
        return distance_m / (mean_leg_m + self.speed_mps * self.pause_s)

    def _check_strips(self, scenario: BaseScenario) -> None:
        area_width_m, uav_count = scenario.area.size_m[0], scenario.num_uavs
        if self.strip_m and (total_width_m := self.strip_m * uav_count) > area_width_m * (1 + 1e-9):
            reason = f"makes {uav_count} strips {total_width_m:g} m wide in total, but the area is {area_width_m:g} m"
            raise InputError(f"{reason} wide. Decrease it, or increase area.size.", "mobility.strip")
        leg_count = 2 * (self.strip_m or area_width_m / uav_count) / self.spacing_m
        limits.check_limit(MAX_LEG_COUNT, leg_count, "legs", "mobility.spacing", "Increase it.")
