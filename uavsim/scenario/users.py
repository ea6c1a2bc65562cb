"""The scenario's `users` tables."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, PlainValidator, TypeAdapter, ValidationError, field_validator

from uavsim.errors import InputError
from uavsim.scenario import limits, units
from uavsim.scenario.config_model import (
    CASE_INSENSITIVE,
    IDENTITY_SERIALIZER,
    ConfigModel,
    Count,
    define_key,
    find_inapplicable_keys,
)
from uavsim.scenario.host import MeteredHostConfig
from uavsim.scenario.swarm import AreaConfig, Point, Points2d

_MAX_LEG_COUNT = 5_000_000  # for each group
_KEYS_BY_MODEL = {"static": (), "random_waypoint": ("speed", "pause"), "clusters": ("speed", "pause", "member_speed")}


def _validate_clusters(value: object) -> object:
    if type(value) is int and 1 <= value <= limits.MAX_UAV_COUNT:
        return value
    try:
        if centres_m := TypeAdapter(Points2d).validate_python(value):
            return centres_m
    except ValidationError:
        pass
    expected = f"a number of clusters from 1 to {limits.MAX_UAV_COUNT:,}, or the [x, y] of each centre"
    raise InputError(f"must be {expected}, not {value!r:.60}.")


class UserMobilityConfig(ConfigModel):
    """How the users of a group move within the area."""

    model: Annotated[Literal["static", "random_waypoint", "clusters"], CASE_INSENSITIVE] = define_key(
        "static",
        doc="`random_waypoint` moves each user. `clusters` moves each centre in that way, with its users around it",
        source="our choice",
    )
    speed_mps: units.Speed = define_key(1.4, "speed", doc="Of a user, or of a cluster's centre", source="our choice")
    pause_s: units.Time = define_key(0.0, "pause", doc="Dwell time at each waypoint", source="our choice")
    member_speed_mps: units.Speed = define_key(
        0.0,
        "member_speed",
        doc="`clusters`: a user's speed relative to its centre, between random points of the cluster",
        source="our choice",
    )

    @property
    def is_mobile(self) -> bool:
        return self.model != "static"

    def get_ignored_keys(self) -> Mapping[str, str]:
        return find_inapplicable_keys("model", self.model, _KEYS_BY_MODEL)

    def check_consistency(self) -> None:
        for key, speed_mps in (("speed", self.speed_mps), ("member_speed", self.member_speed_mps)):
            limits.check_limit(limits.MAX_SPEED_MPS, speed_mps, "m/s", key, "Check its unit.")


class UserGroupConfig(MeteredHostConfig):
    """A group of identical ground devices, which do not relay. With `compute` or `frequency`, each is a host."""

    dependent_defaults: ClassVar[Mapping[str, str]] = {"positions": "count"}

    count: Count = define_key(
        1, doc="Number of users. With `positions`, the default is their number", source="our choice"
    )
    positions_m: tuple[Point, ...] | None = define_key(
        None, "positions", doc="At the start: [x, y, height above ground], or [x, y] at `height`. Default: uniform"
    )
    clusters: Annotated[int | Points2d, PlainValidator(_validate_clusters), IDENTITY_SERIALIZER] | None = define_key(
        None, doc="The number of clusters, or the [x, y] of each centre. User i of the group is in cluster i mod that"
    )
    cluster_radius_m: units.Length | None = define_key(
        None, "cluster_radius", doc="Users are uniform in this disc. Default: a tenth of the area's shorter side"
    )
    height_m: units.Height = define_key(0.0, "height", doc="Antenna height above the ground", source="our choice")
    mobility: UserMobilityConfig = Field(default_factory=UserMobilityConfig)
    power_w: units.Power | None = define_key(None, "power", doc="Transmit power. Default: `radio.power`")
    rated_compute_w: units.PowerConsumption = define_key(
        2.0,
        "compute_power",
        doc="Power with all cores busy. A `device` or a `frequency` sets its own default",
        source="our choice",
    )

    @field_validator("mobility", mode="before")
    @classmethod
    def _expand_model_name(cls, value: object) -> object:
        return {"model": value} if isinstance(value, str) else value

    def model_post_init(self, context: Any) -> None:
        if self.positions_m is not None and not self.is_key_set("count"):
            self.__dict__["count"] = len(self.positions_m)

    @property
    def memory_bytes(self) -> int | None:
        """The memory for networks. None is unlimited."""
        return self.installed_memory_bytes

    @property
    def cluster_count(self) -> int:
        return len(self.clusters) if isinstance(self.clusters, tuple) else self.clusters or 0

    def get_cluster_radius_m(self, area: AreaConfig) -> float:
        return self.cluster_radius_m or min(area.size_m) / 10

    def get_ignored_keys(self) -> Mapping[str, str]:
        ignored_keys = dict(super().get_ignored_keys())
        if not self.is_host:
            host_keys = ("memory", "cores", "batching", "load_rate", "compute_power")
            ignored_keys |= dict.fromkeys(host_keys, "no `compute`, `frequency` or `device`")
        if self.clusters is None:
            ignored_keys["cluster_radius"] = "no `clusters`"
        if self.positions_m and all(len(point_m) == 3 for point_m in self.positions_m):
            ignored_keys["height"] = "positions that give heights"
        return ignored_keys

    def check_consistency(self) -> None:
        if self.positions_m is not None and self.clusters is not None:
            raise InputError("cannot be combined with `positions`. Remove one.", "clusters")
        if self.mobility.model == "clusters":
            self.require_keys("clusters", required_by='mobility.model = "clusters"')
        if self.positions_m is not None and len(self.positions_m) != self.count:
            reason = f"has {len(self.positions_m)} entries for count = {self.count}. Set one for each user."
            raise InputError(reason, "positions")
        for index, point_m in enumerate(self.positions_m or ()):
            if len(point_m) == 3 and point_m[2] < 0:
                raise InputError(f"has a height of {point_m[2]:g} m, but the minimum is 0 m.", f"positions.{index}")

    def check_against_area(self, area: AreaConfig, duration_s: float) -> None:
        """Raise InputError if the group does not fit in `area`, or walks too many legs in `duration_s`."""
        if self.mobility.is_mobile:
            area.check_points(self.positions_m or (), "positions")
        if isinstance(self.clusters, tuple):
            area.check_points(self.clusters, "clusters")
        if 2 * (radius_m := self.get_cluster_radius_m(area)) >= min(area.size_m):
            reason = f"must be less than half the area's shorter side of {min(area.size_m):g} m, not {radius_m:g} m."
            raise InputError(reason, "cluster_radius")
        mobility, is_clustered = self.mobility, self.mobility.model == "clusters"
        walks = [
            ("speed", mobility.speed_mps, (max(area.size_m) - 2 * radius_m * is_clustered) / 3),
            ("member_speed", mobility.member_speed_mps, radius_m),
        ]
        for key, speed_mps, mean_leg_m in walks if mobility.is_mobile else ():
            leg_count = self.count * speed_mps * duration_s / (mean_leg_m + speed_mps * mobility.pause_s)
            hint = "Decrease it, or increase the space in which they move."
            limits.check_limit(_MAX_LEG_COUNT, leg_count, "legs in total", f"mobility.{key}", hint)
