"""Scenario tables of the inference mission: requests and placement."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import BeforeValidator, Field, PlainValidator

from uavsim.errors import InputError
from uavsim.missions.inference.task_config import TaskConfig
from uavsim.problems.placement.problem import DEFAULT_PLACEMENT_SOLVER
from uavsim.scenario import limits, units
from uavsim.scenario.accuracy import Accuracy
from uavsim.scenario.arrivals import ArrivalConfig
from uavsim.scenario.config_model import (
    CASE_INSENSITIVE,
    IDENTITY_SERIALIZER,
    ConfigModel,
    NonEmptyString,
    StrictFlag,
    build_keyword_validator,
    define_key,
)
from uavsim.scenario.models import ModelConfig
from uavsim.scenario.schema import MissionConfig, Scenario
from uavsim.scenario.solver_reference import SolverReference
from uavsim.scenario.swarm import GroundConfig, UavGroupConfig
from uavsim.scenario.users import UserGroupConfig

type NodeConfig = UavGroupConfig | GroundConfig | UserGroupConfig

_SOURCE_STRIDE = 2**32  # separates the random streams of a list of sources from those of `[[requests]]` indices
_USER_SUBSTREAM_OFFSET = 2**20  # a user's random stream does not depend on the UAV count
_USER_LABEL = re.compile(r"user(0|[1-9][0-9]{0,8})")


def _is_user_label(value: object) -> bool:
    return isinstance(value, str) and bool(_USER_LABEL.fullmatch(value))


def _parse_source(value: object) -> object:
    items = value if isinstance(value, list | tuple) else [value]
    sources = tuple(item.lower() if isinstance(item, str) else item for item in items)
    if value is not items and sources == ("hot_cells",):
        return "hot_cells"
    if not sources or not all(
        item >= 0 if type(item) is int else item in ("all", "users") or _is_user_label(item) for item in sources
    ):
        choices = 'a UAV index, a user such as "user0", "all", "users", a list of these, or "hot_cells"'
        raise InputError(f"must be {choices}, not {value!r:.60}.")
    return sources if value is items else sources[0]


def _parse_destination(value: object) -> str:
    if not isinstance(value, str) or not ((name := value.lower()) in ("ground", "source") or _is_user_label(name)):
        raise InputError(f'must be "ground", "source" or a user such as "user0", not {value!r:.60}.')
    return name


class _StreamSubjectConfig(ConfigModel):
    """The first keys of a stream. Digests of stored scenarios depend on the order of keys."""

    model: NonEmptyString | None = define_key(
        None, doc="A built-in model's name, or one under `models`. A stream requires it, unless it has a `task`"
    )
    task: TaskConfig | None = None
    source: Annotated[int | str | tuple[int | str, ...], PlainValidator(_parse_source), IDENTITY_SERIALIZER] = (
        define_key(
            doc="A UAV index or a user, such as `user0`; `all` (the UAVs), `users` or a list, for one stream from "
            "each; or `hot_cells`: the hot cells in round-robin order, each through its nearest operational UAV"
        )
    )


class RequestStreamConfig(ArrivalConfig, _StreamSubjectConfig):
    """A stream of requests for one model or task."""

    deadline_s: units.Duration | None = define_key(None, "deadline", doc="The latency beyond which a result is late")
    on_deadline: Annotated[Literal["finish", "cancel"], CASE_INSENSITIVE] = define_key(
        "finish", doc="Whether a placed request continues after its deadline, or is dropped", source="our choice"
    )
    queue: Annotated[Literal["fifo", "newest"], CASE_INSENSITIVE] = define_key(
        "fifo", doc="`newest`: a request replaces its source's older one in any queue", source="our choice"
    )
    input_bits: units.Bits | None = define_key(
        None, "input_size", doc="The size of the input as sent, such as a JPEG. Default: the model's"
    )
    result_bits: units.Bits | None = define_key(
        None, "result_size", doc="The size of the result. Default: the model's, or 0 bit for a task"
    )
    min_accuracy: Accuracy | None = define_key(
        None,
        doc="The least accuracy that a solver may choose. "
        "Default: only the most accurate codec, and no exit or variant that is less accurate than the model",
    )
    deliver_to: Annotated[str, BeforeValidator(_parse_destination)] = define_key(
        "ground", doc="The node that receives the result: `ground`, `source` or a user", source="DRL-RLD"
    )
    sensing_range_m: units.Length | None = define_key(
        None, "sensing_range", doc="`hot_cells`: the maximum horizontal distance from a cell's centre to its UAV"
    )

    @property
    def model_name(self) -> str:
        return self.task.name if self.task else self.model or ""

    def get_ignored_keys(self) -> Mapping[str, str]:
        task_keys = {"input_size": "a `task`, whose size is `task.input`"} if self.task else {}
        if self.task:
            task_keys["min_accuracy"] = "a `task`"
        if self.task and self.task.result_ratio is not None:
            task_keys["result_size"] = "task.result_ratio"
        source_keys = {} if self.source == "hot_cells" else {"sensing_range": f"source = {self.source}"}
        deadline_keys = {} if self.deadline_s else {"on_deadline": "no `deadline`"}
        return {**super().get_ignored_keys(), **source_keys, **deadline_keys, **task_keys}

    def check_consistency(self) -> None:
        if not self.task:
            self.require_keys("model", required_by="a stream without a `task`")
        elif self.model:
            raise InputError("cannot be set together with `model`. Remove one of them.", "task")
        super().check_consistency()


class RequestStream(NamedTuple):
    """The requests of one `[[requests]]` table from one source."""

    config: RequestStreamConfig
    source: int | Literal["hot_cells"]  # a node index
    table_index: int
    random_substream: int
    user_destination: int | None  # the node index of the user that `deliver_to` names

    def get_destination(self, source: int) -> int | None:
        """Return the `Request.destination` of a request that arrives at the node `source`."""
        return source if self.config.deliver_to == "source" else self.user_destination


class HostGroup(NamedTuple):
    """The hosts that the table `key` describes."""

    key: str
    config: NodeConfig
    host_count: int


class PlacementConfig(MissionConfig):
    """The solver that assigns layers to hosts, and when it is called."""

    solver: SolverReference = define_key(
        DEFAULT_PLACEMENT_SOLVER, doc='A name from `uavsim solvers`, or "my_solver.py:name"', source="our best"
    )
    options: dict[str, Any] = define_key({}, doc="The solver's options")
    decide: Annotated[Literal["arrival", "epoch", "epoch_and_arrival"], CASE_INSENSITIVE] = define_key(
        "arrival",
        doc="`arrival`: at each epoch and arrival, and when a waiting request may have become placeable. "
        "`epoch` is the papers'. `epoch_and_arrival`: at those times only",
        source="our choice",
    )
    compute_window_s: Annotated[float | Literal["none"], build_keyword_validator("none", units.TIME.parse_positive)] = (
        define_key(
            "none",
            "compute_window",
            doc="The maximum work reserved on a host, as time. The papers' is 1 s",
            source="our choice",
        )
    )
    weights: Annotated[Literal["resident", "per_request"], CASE_INSENSITIVE] = define_key(
        "resident",
        doc="`resident`: a host's copy serves all its requests until it is evicted, and activations take memory. "
        "`per_request` is the papers'",
        source="our choice",
    )
    cold_start: StrictFlag = define_key(
        False, doc="If false, a layer that fits into never-used memory was loaded before take-off", source="our choice"
    )
    on_infeasible: Annotated[Literal["error", "fail"], CASE_INSENSITIVE] = define_key(
        "error",
        doc="Whether a placement that lacks a resource stops the run, or fails its request",
        source="our choice",
    )
    delay_s: Annotated[
        float | Literal["measured"], build_keyword_validator("measured", units.TIME.parse_non_negative)
    ] = define_key(
        0.0,
        "delay",
        doc="Time until a decision takes effect, or `measured`: the solver's wall time, which is not reproducible",
        source="DRL-RLD",
    )
    look_ahead_s: units.Time = define_key(
        0.0,
        "look_ahead",
        doc="Offer the solver link rates averaged this far ahead, extrapolated from past motion (OULD-MP)",
        source="DRL-RLD",
    )
    sees_failures: StrictFlag = define_key(
        True, doc="If false, first placements ignore failures, as DRL-RLD's baselines do", source="DRL-RLD"
    )
    energy_weight_s_per_j: (
        Annotated[float, BeforeValidator(units.TIME_PER_ENERGY.parse_non_negative), Field(le=1e6)] | None
    ) = define_key(None, "energy_weight", doc="The cost of a joule of compute or radio energy, as latency")
    battery_exponent: Annotated[float, Field(strict=True, ge=0, le=100)] = define_key(
        0.0,
        doc="A UAV's energy cost is multiplied by (mean charge / its charge) to this power",
        source="our choice",
    )

    @property
    def expected_delay_s(self) -> float:
        """The `delay` that a solver assumes, which is 0 if it is measured."""
        return 0.0 if self.delay_s == "measured" else self.delay_s

    def get_ignored_keys(self) -> Mapping[str, str]:
        weight_keys = {} if self.weights == "resident" else {"cold_start": 'weights = "per_request"'}
        return weight_keys | ({"battery_exponent": "no energy_weight"} if self.energy_weight_s_per_j is None else {})

    def check_against_scenario(self, scenario: Scenario) -> None:
        if self.battery_exponent and not any(group.battery_j for group in scenario.uavs):
            reason = "has no effect without batteries. Set `battery` for at least one UAV."
            raise InputError(reason, "placement.battery_exponent")


class InferenceScenario(Scenario):
    mission: ClassVar[str] = "inference"
    mission_table: ClassVar[str] = "placement"

    models: dict[str, ModelConfig] = Field(default_factory=dict)
    requests: tuple[RequestStreamConfig, ...] = ()
    placement: PlacementConfig = Field(default_factory=PlacementConfig)

    @property
    def request_sources(self) -> set[int | Literal["hot_cells"]]:
        sources, uav_count = {stream.source for stream in self.list_streams()}, self.num_uavs
        return {source for source in sources if source == "hot_cells" or source < uav_count}

    @property
    def needs_host_memory(self) -> bool:
        return not (self.requests and all(config.task for config in self.requests))

    def list_host_groups(self) -> list[HostGroup]:
        """Return the groups of equal hosts in node order. With users, the ground has a host index even if it relays."""
        return [
            *(HostGroup(key, group, group.count) for key, group in self.groups_by_key.items()),
            HostGroup("ground", self.ground, int(self.ground.is_host or self.num_users > 0)),
            *(HostGroup(key, group, group.count) for key, group in self.user_groups_by_key.items()),
        ]

    def list_streams(self) -> list[RequestStream]:
        streams, uav_count = [], self.num_uavs
        for index, config in enumerate(self.requests):
            destination = None
            if config.deliver_to not in ("ground", "source"):
                (destination,) = self._list_nodes(config.deliver_to, f"requests.{index}.deliver_to")
            if config.source == "hot_cells":
                streams.append(RequestStream(config, "hot_cells", index, index, destination))
                continue
            for node in self._list_nodes(config.source, f"requests.{index}.source"):
                source_number = node + 1 if node < uav_count else node - uav_count + _USER_SUBSTREAM_OFFSET
                substream = index if isinstance(config.source, int) else index + source_number * _SOURCE_STRIDE
                streams.append(RequestStream(config, node, index, substream, destination))
        return streams

    def _list_nodes(self, selection: int | str | tuple[int | str, ...], key: str) -> Sequence[int]:
        """Return the node indices of `selection`, the value of `key`."""
        if isinstance(selection, tuple):
            nodes = [node for item in selection for node in self._list_nodes(item, key)]
            if len(set(nodes)) < len(nodes):
                raise InputError(
                    f"has {len(nodes)} nodes, but only {len(set(nodes))} are unique. Remove duplicates.", key
                )
            return nodes
        if isinstance(selection, int):
            self.check_uav_index(selection, key)
            return [selection]
        if selection == "all":
            return range(self.num_uavs)
        if not (users := range(self.num_uavs + 1, self.num_uavs + 1 + self.num_users)):
            raise InputError(f'is "{selection}", but the scenario has no users. Add a [[users]] table.', key)
        if selection == "users":
            return users
        if (user := int(selection.removeprefix("user"))) >= len(users):
            raise InputError(f"there is no {selection}. The users range from user0 to user{len(users) - 1}.", key)
        return [users[user]]

    @property
    def compute_window_s(self) -> float:
        window_s = self.placement.compute_window_s
        return math.inf if window_s == "none" else window_s

    def get_ignored_keys(self) -> Mapping[str, str]:
        return {"sensors": "no [split] table"}

    def _find_ignored_nested_keys(self) -> dict[str, str]:
        load_keys = [
            f"{table}.load_rate" for table in ("uavs", "ground", "users") if self.placement.weights != "resident"
        ]
        return super()._find_ignored_nested_keys() | dict.fromkeys(load_keys, 'placement.weights = "per_request"')

    def _check_mission_keys(self) -> None:
        if self.num_users and self.mobility.formation == "optimal":
            raise InputError('cannot be "optimal" with [[users]]. Choose another formation.', "mobility.formation")
        expected_count = 0.0
        network_names = {config.model.lower() for config in self.requests if config.model}
        network_names |= {name.lower() for config in self.models.values() for name in config.variants or ()}
        for stream, source, index, *_ in self.list_streams():
            if stream.task and stream.task.name.lower() in network_names:
                reason = f'is "{stream.task.name}", which is also a requested model. Choose another name.'
                raise InputError(reason, f"requests.{index}.task.name")
            if source == "hot_cells" and not self.area.hot_cells:
                raise InputError("requires hot cells. Add area.hot_cells = [[2, 2]].", f"requests.{index}.source")
            if stream.offset_s >= self.duration_s:
                reason = f"must be less than duration = {self.duration_s:g} s, not {stream.offset_s:g} s."
                raise InputError(reason, f"requests.{index}.offset")
            expected_count += stream.compute_expected_count(self)
        hint = "Decrease the load or `duration`."
        limits.check_limit(limits.MAX_REQUEST_COUNT, expected_count, "requests", "requests", hint)
