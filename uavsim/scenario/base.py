"""The scenario's times and nodes, against which its other tables are validated."""

import math
from typing import Literal

from pydantic import Field, field_validator

from uavsim.errors import InputError
from uavsim.scenario import units
from uavsim.scenario.config_model import ConfigModel, Count, define_key
from uavsim.scenario.sensors import SensorConfig
from uavsim.scenario.swarm import AreaConfig, GroundConfig, UavGroupConfig
from uavsim.scenario.users import UserGroupConfig

TIME_EPSILON_S = 1e-9
"""The tolerance for time comparisons: times that differ by less than this are equal."""


class BaseScenario(ConfigModel):
    format_version: Literal[1, 2] = define_key(
        2, doc="1 restores the defaults of uavsim 0.1, wherever the file does not set a key", source="our choice"
    )
    seed: Count = define_key(0, doc="Seeds every random stream", source="our choice")
    duration_s: units.Duration = define_key(name="duration", doc="Requests arrive from 0 until this time")
    drain_s: units.Time | None = define_key(
        None, "drain", doc="The maximum time for which the run continues after `duration`. Default: `duration`"
    )
    epoch_s: units.Duration = define_key(1.0, "epoch", doc="Time between decisions", source="Azmy")
    warm_up_s: units.Time = define_key(
        0.0, "warm_up", doc="The summary excludes requests that arrive before this time", source="our choice"
    )
    area: AreaConfig = Field(default_factory=AreaConfig)
    ground: GroundConfig = Field(default_factory=GroundConfig)
    uavs: tuple[UavGroupConfig, ...]
    sensors: tuple[SensorConfig, ...] = ()
    users: tuple[UserGroupConfig, ...] = Field((), exclude_if=lambda groups: not groups)

    @field_validator("format_version", mode="before")
    @classmethod
    def _require_integer(cls, value: object) -> object:
        if type(value) is not int:  # a Literal compares by equality, and True == 1
            raise InputError(f"must be 1 or 2, not {value!r:.60}.")
        return value

    @property
    def num_uavs(self) -> int:
        return sum(group.count for group in self.uavs)

    @property
    def num_users(self) -> int:
        return sum(group.count for group in self.users)

    @property
    def has_mobile_users(self) -> bool:
        return any(group.count and group.mobility.is_mobile for group in self.users)

    @property
    def horizon_s(self) -> float:
        """The latest time at which the run can end."""
        return self.duration_s + (self.duration_s if self.drain_s is None else self.drain_s)

    @property
    def epoch_count(self) -> int:
        """The number of epochs that start before `duration`."""
        return max(1, math.ceil((self.duration_s - TIME_EPSILON_S) / self.epoch_s))

    @property
    def groups_by_key(self) -> dict[str, UavGroupConfig]:
        return {f"uavs.{index}": group for index, group in enumerate(self.uavs)}

    @property
    def user_groups_by_key(self) -> dict[str, UserGroupConfig]:
        return {f"users.{index}": group for index, group in enumerate(self.users)}

    @property
    def sensors_by_key(self) -> dict[str, SensorConfig]:
        return {f"sensors.{index}": sensor for index, sensor in enumerate(self.sensors)}

    def list_groups_by_user(self) -> list[UserGroupConfig]:
        return [group for group in self.users for _ in range(group.count)]

    def list_groups_by_uav(self) -> list[UavGroupConfig]:
        return [group for group in self.uavs for _ in range(group.count)]

    def check_uav_index(self, uav_index: int, key: str) -> None:
        if uav_index >= self.num_uavs:
            raise InputError(f"there is no UAV {uav_index}. UAV indices range from 0 to {self.num_uavs - 1}.", key)
