"""The Scenario class, the base class of mission tables, and validation across tables."""

from collections.abc import Callable, Mapping
from itertools import product
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, cast, get_args

from pydantic import Field, PrivateAttr, ValidationInfo, field_validator

from uavsim.errors import InputError, add_error_context
from uavsim.io.documents import validate_document
from uavsim.io.input_files import InputFile
from uavsim.scenario import limits, units
from uavsim.scenario.base import BaseScenario
from uavsim.scenario.config_model import ConfigModel, Count, define_key
from uavsim.scenario.control import ControlConfig
from uavsim.scenario.energy import EnergyConfig
from uavsim.scenario.failures import FailuresConfig
from uavsim.scenario.host import LANGUAGE_MODEL_KEYS
from uavsim.scenario.limits import check_limit
from uavsim.scenario.mobility import STEPS_PER_BLOCK, MobilityConfig
from uavsim.scenario.radio import RadioConfig
from uavsim.scenario.swarm import AreaConfig
from uavsim.scenario.terrain import TerrainConfig


class MissionConfig(ConfigModel):
    """A mission's own table. If the mission's solver takes options, they are under the key `options`."""

    solver_key: ClassVar[str] = "solver"  # the key that --solver sets

    @field_validator("*", mode="before")
    @classmethod
    def _resolve_paths(cls, value: Any, info: ValidationInfo) -> Any:
        """Resolve the input files of a key whose type has `Path`, relative to the file that names them."""
        annotation = cls.model_fields[str(info.field_name)].annotation
        if Path not in (annotation, *get_args(annotation)):
            return value
        if isinstance(value, list | tuple):
            return [InputFile.from_reference(item).path for item in value]
        return InputFile.from_reference(value).path

    @property
    def solver_reference(self) -> Any:
        return getattr(self, self.solver_key, None)

    @property
    def solver_options(self) -> Mapping[str, Any]:
        return getattr(self, "options", {})

    def get_unused_keys(self) -> tuple[str, ...]:
        """Return the shared keys that have no effect in this mission, such as `epoch` or `uavs.memory`."""
        return ()

    def check_against_scenario(self, scenario: Scenario) -> None:
        """Raise InputError if this table conflicts with the rest of `scenario`."""


class OutputConfig(ConfigModel):
    """The time window that `activity.csv` and `links.csv` record."""

    start_s: units.Time = define_key(0.0, "start", doc="Start of the window", source="our choice")
    max_rows: Annotated[Count, Field(le=limits.MAX_ACTIVITY_ROW_COUNT)] = define_key(
        30_000, doc="Each file's window ends after about this many rows", source="our choice"
    )


class Scenario(BaseScenario):
    """The complete configuration of a run. Each mission has a subclass that adds its own table."""

    mission: ClassVar[str]
    mission_table: ClassVar[str]  # the top-level key of the mission's MissionConfig table
    host_keys: ClassVar[tuple[str, ...]] = ()  # the keys of hosts that the mission uses, and most missions reject

    terrain: TerrainConfig | None = None
    mobility: MobilityConfig = Field(default_factory=MobilityConfig)
    control: ControlConfig | None = None
    radio: RadioConfig = Field(default_factory=RadioConfig)
    energy: EnergyConfig = Field(default_factory=EnergyConfig)
    failures: FailuresConfig = Field(default_factory=FailuresConfig)
    output: OutputConfig = Field(default_factory=OutputConfig)

    _source_name: str = PrivateAttr("scenario")

    def model_post_init(self, context: Any) -> None:
        """Apply the defaults of controlled flight, which span two tables, without marking their keys as set."""
        if self.mobility.model == "controlled":
            control = self.__dict__["control"] = self.control or ControlConfig()
            if not self.mobility.is_key_set("step"):
                self.__dict__["mobility"] = mobility = self.mobility.model_copy()
                mobility.__dict__["step_s"] = control.interval_s

    @classmethod
    def from_document(cls, document: dict[str, Any], source_name: str) -> Self:
        """Validate `document`, which was read from `source_name`. Raise InputError for its invalid keys."""
        scenario = validate_document(cls, document)
        scenario._source_name = source_name
        return scenario

    @property
    def source_name(self) -> str:
        """The file that the scenario was read from, for error messages."""
        return self._source_name

    @property
    def mission_config(self) -> MissionConfig:
        return cast(MissionConfig, getattr(self, self.mission_table))

    @property
    def has_mobile_nodes(self) -> bool:
        return self.mobility.is_mobile or self.has_mobile_users

    @property
    def needs_host_memory(self) -> bool:
        """Whether the UAVs and the ground station must state their memory if they compute."""
        return True

    @property
    def request_sources(self) -> set[int | Literal["hot_cells"]]:
        """The sources that `failures.count` never selects."""
        return set()

    @classmethod
    def get_solver_key(cls) -> str:
        """Return the dotted key that --solver sets."""
        return f"{cls.mission_table}.{cls.get_config_class().solver_key}"

    @classmethod
    def get_config_class(cls) -> type[MissionConfig]:
        return cast(type[MissionConfig], cls.model_fields[cls.mission_table].annotation)

    def to_document(self) -> dict[str, Any]:
        """Return the keys in effect, defaults included, as a file would contain them."""
        document = self.model_dump()
        for group, group_table in zip(self.uavs, document["uavs"], strict=True):
            for key in self.mobility.get_unused_uav_keys():
                if not group.is_key_set(key):
                    group_table.pop(key, None)
        host_tables = (*document["uavs"], *document.get("users", ()))
        for host, host_table in zip((*self.uavs, *self.users), host_tables, strict=True):
            if not host.is_key_set("compute_power"):
                host_table.pop("compute_power", None)  # so that it follows an override of `device` or `frequency`
        for dotted_key in self._find_ignored_nested_keys():
            table_name, _, key = dotted_key.partition(".")
            for table in document.get(table_name, ()) if table_name in ("uavs", "users") else [document[table_name]]:
                table.pop(key, None)
        if self.mobility.model == "controlled" and not self.mobility.is_key_set("step"):
            del document["mobility"]["step"]  # so that it follows an override of control.interval
        return document

    def get_ignored_keys(self) -> Mapping[str, str]:
        return {key: f"a [{self.mission}] table" for key in self.mission_config.get_unused_keys() if "." not in key}

    def _find_ignored_nested_keys(self) -> dict[str, str]:
        """Like `get_ignored_keys`, but for dotted keys, such as `failures.recovery`, that another table disables."""
        ignored_keys = {key: f"a [{self.mission}] table" for key in self.mission_config.get_unused_keys() if "." in key}
        for table, key in product(("uavs", "ground"), LANGUAGE_MODEL_KEYS):
            if key not in self.host_keys:
                ignored_keys[f"{table}.{key}"] = "no [llm] table"
        radio, has_elevations = self.radio, self.terrain is not None and self.terrain.file is not None
        if radio.model == "measured_loss" and not (radio.doppler or radio.foliage or radio.losses or has_elevations):
            ignored_keys["radio.frequency"] = 'model = "measured_loss"'
        if not self.has_mobile_nodes:
            ignored_keys["mobility.step"] = f'model = "{self.mobility.model}"'
        if self.control:
            ignored_keys |= self.control.find_unused_keys(self.mobility)
        return ignored_keys | self.energy.find_unused_keys(self, self.mobility)

    def check_consistency(self) -> None:
        self.check_limits()
        for check in self.list_cross_table_checks():
            check()

    def list_cross_table_checks(self) -> list[Callable[[], None]]:
        """Return the independent checks, each of which raises InputError."""
        return [
            self._check_ground_host,
            self._check_nested_keys,
            self._check_mission_keys,
            lambda: self.mobility.check_against_scenario(self),
            lambda: self.radio.check_against_scenario(self, self.mobility),
            lambda: (self.terrain or TerrainConfig()).check_against_tables(self.mobility, self.radio),
            lambda: (self.terrain or TerrainConfig()).check_heights(self),
            self._check_users,
            lambda: self.control.check_against_scenario(self, self.mobility) if self.control else None,
            lambda: self.energy.check_against_scenario(self),
            lambda: self.mission_config.check_against_scenario(self),
            lambda: self.failures.check_against_scenario(self),
            self._check_warm_up,
        ]

    def _check_ground_host(self) -> None:
        if self.ground.is_host or self.ground.memory_bytes is not None:
            with add_error_context("ground"):
                self.ground.check_compute_keys("a ground station that computes", needs_memory=self.needs_host_memory)

    def _check_users(self) -> None:
        for prefix, group in self.user_groups_by_key.items():
            with add_error_context(prefix):
                group.check_against_area(self.area, self.horizon_s + STEPS_PER_BLOCK * self.mobility.step_s)

    def _check_warm_up(self) -> None:
        if self.warm_up_s >= self.duration_s:
            reason = f"must be less than duration = {self.duration_s:g} s, not {self.warm_up_s:g} s."
            raise InputError(reason, "warm_up")

    def _check_nested_keys(self) -> None:
        ignored_keys = self._find_ignored_nested_keys()
        groups_by_table: dict[str, Mapping[str, ConfigModel]] = {
            "uavs": self.groups_by_key,
            "users": self.user_groups_by_key,
        }
        for dotted_key, setting in ignored_keys.items():
            table_name, _, key = dotted_key.partition(".")
            configs = groups_by_table.get(table_name, {table_name: getattr(self, table_name)})
            for prefix, config in configs.items():
                if config.is_key_set(key):
                    raise InputError(f"has no effect with {setting}. Remove it.", f"{prefix}.{key}")
        if "uavs.compute" not in ignored_keys:
            for prefix, group in self.groups_by_key.items():
                with add_error_context(prefix):
                    group.check_compute_keys("a UAV that computes", needs_memory=self.needs_host_memory)

    def _check_mission_keys(self) -> None:
        """Reject the shared keys that only a mission with its own scenario class can use."""
        if self.users:
            raise InputError(f"has no effect with a [{self.mission}] table. Remove it.", "users")
        are_uavs_relays = "uavs.compute" in self.mission_config.get_unused_keys()
        for prefix, host in ({"ground": self.ground} | self.groups_by_key).items():
            with add_error_context(prefix):
                host.check_mission_keys(
                    self.mission, self.host_keys, is_relay=are_uavs_relays and host is not self.ground
                )
        if self.mobility.model != "grid":
            # Default values are accepted, because every resolved scenario contains these keys for the map plot.
            for key in ("hot_cells", "cells"):
                if getattr(self.area, key) != AreaConfig.model_fields[key].default:
                    setting = f'a [{self.mission}] table, unless mobility.model = "grid"'
                    raise InputError(f"has no effect with {setting}. Remove it.", f"area.{key}")

    def check_limits(self) -> None:
        if not (uav_count := self.num_uavs):
            raise InputError("must contain at least one UAV, but the total count is 0.", "uavs")
        check_limit(limits.MAX_UAV_COUNT, uav_count, "UAVs", "uavs", "Decrease `count`.")
        node_count = uav_count + len(self.sensors)
        check_limit(limits.MAX_UAV_COUNT, node_count, "UAVs and sensors", "sensors", "Remove sensors.")
        check_limit(limits.MAX_UAV_COUNT, node_count + self.num_users, "UAVs and users", "users", "Decrease `count`.")
        check_limit(limits.MAX_DURATION_S, self.duration_s, "s", "duration", "Decrease it.")
        check_limit(limits.MAX_DURATION_S, self.drain_s or 0, "s", "drain", "Decrease it.")
        check_limit(limits.MAX_EPOCH_COUNT, self.horizon_s / self.epoch_s, "epochs", "epoch", limits.INTERVAL_HINT)
        limits.check_min_interval(self.epoch_s, "epoch")
        limits.check_min_interval(step_s := self.mobility.step_s, "mobility.step")
        if self.has_mobile_nodes:
            check_limit(limits.MAX_STEP_S, step_s, "s", "mobility.step", "Decrease it.")
            mobile_count = uav_count * self.mobility.is_mobile + self.num_users * self.has_mobile_users
            position_count = mobile_count * self.horizon_s / step_s
            unit = f"positions ({'nodes' if self.users else 'UAVs'} × steps)"
            check_limit(limits.MAX_POSITION_COUNT, position_count, unit, "mobility.step", limits.INTERVAL_HINT)
        self.failures.check_limits(self)
