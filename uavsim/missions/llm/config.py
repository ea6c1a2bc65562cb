"""The scenario's `llm` table."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, PlainValidator

from uavsim.errors import InputError
from uavsim.problems.deployment.problem import DEFAULT_DEPLOYMENT_SOLVER
from uavsim.scenario.arrivals import ArrivalConfig
from uavsim.scenario.config_model import (
    CASE_INSENSITIVE,
    IDENTITY_SERIALIZER,
    FileReference,
    PositiveCount,
    StrictFlag,
    define_key,
)
from uavsim.scenario.distributions import SizeDistribution, define_distribution
from uavsim.scenario.host import LANGUAGE_MODEL_KEYS, MAX_BATCH_SIZE
from uavsim.scenario.schema import MissionConfig, Scenario
from uavsim.scenario.solver_reference import SolverReference
from uavsim.scenario.transformers import TransformerConfig

MAX_TOKEN_COUNT = 10**9  # in a prompt or an output
DEFAULT_BATCH_TOKENS = 512
_LENGTH_KEYS = ("prompt_tokens", "output_tokens")


def _parse_token_count(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or value % 1 or not 1 <= value <= MAX_TOKEN_COUNT:
        raise InputError(f"must be a whole number of tokens from 1 to {MAX_TOKEN_COUNT:,}, not {value!r:.60}.")
    return value


def _parse_source(value: object) -> object:
    items = value if isinstance(value, list | tuple) else [value]
    sources = tuple(item.lower() if isinstance(item, str) else item for item in items)
    if not sources or not all(item >= 0 if type(item) is int else item in ("ground", "all") for item in sources):
        raise InputError(f'must be "ground", a UAV index, "all", or a list of these, not {value!r:.60}.')
    return sources if value is items else sources[0]


DrawnTokenCount = Annotated[SizeDistribution, *define_distribution(_parse_token_count, int)]


class LlmConfig(ArrivalConfig, TransformerConfig, MissionConfig):
    """The swarm serves a [language model](../how-to/llm.md). A length may be [min, max] or { exponential = mean }."""

    keys_by_arrivals: ClassVar[Mapping[str, tuple[str, ...]]] = {**ArrivalConfig.keys_by_arrivals, "trace": ()}
    dependent_defaults: ClassVar[Mapping[str, str]] = dict.fromkeys(("rate", "times", "trace"), "arrivals")
    arrivals: Annotated[Literal["poisson", "periodic", "per_epoch", "times", "trace"], CASE_INSENSITIVE] = define_key(  # type: ignore[assignment]
        "poisson",
        doc="The arrival process. The default is `times` with `times`, and `trace` with a `trace` and no `rate`",
        source="our choice",
    )
    source: Annotated[int | str | tuple[int | str, ...], PlainValidator(_parse_source), IDENTITY_SERIALIZER] = (
        define_key(
            "ground",
            doc="The node that sends prompts and receives tokens: `ground` or a UAV index. `all` (the UAVs) or a "
            "list gives one stream from each",
            source="our choice",
        )
    )
    prompt_tokens: DrawnTokenCount | None = define_key(None, doc="The length of a prompt. Required without a `trace`")
    output_tokens: DrawnTokenCount | None = define_key(None, doc="The tokens to generate. Required without a `trace`")
    trace: FileReference | None = define_key(None, doc="A CSV file of prompt lengths, output lengths and arrival times")
    max_context_tokens: PositiveCount | None = define_key(
        None, doc="A generation with more prompt and output tokens than this is rejected"
    )
    parallelism: Annotated[Literal["pipeline", "tensor"], CASE_INSENSITIVE] = define_key(
        "pipeline", doc="Whether a host holds a range of blocks, or a shard of every block", source="our choice"
    )
    solver: SolverReference = define_key(
        DEFAULT_DEPLOYMENT_SOLVER,
        doc='`pipeline`: a [deployment solver](solvers.md), or "my_solver.py:name"',
        source="our best",
    )
    options: dict[str, Any] = define_key({}, doc="The solver's options")
    group_size: PositiveCount | None = define_key(
        None, doc="`tensor`: the hosts that share one copy of the model. Default: all, up to the attention heads"
    )
    max_batch_size: Annotated[PositiveCount, Field(le=MAX_BATCH_SIZE)] = define_key(
        16, doc="The maximum generations in a micro-batch", source="our choice"
    )
    max_batch_tokens: PositiveCount | None = define_key(
        None,
        doc="The maximum new tokens in a step. A longer prompt is prefilled in chunks. Default: 512, or in a busy "
        "pipeline as many as keep its steps about equally long",
    )
    micro_batch_count: Annotated[PositiveCount, Field(le=1000)] | None = define_key(
        None, "micro_batches", doc="The micro-batches of each pipeline or group. Default: enough to keep it busy"
    )
    cold_start: StrictFlag = define_key(
        False, doc="If false, the first deployment's weights were loaded before take-off", source="our choice"
    )

    def model_post_init(self, context: Any) -> None:
        if not self.is_key_set("arrivals") and self.rate_per_s is None:
            self.__dict__["arrivals"] = "times" if self.times_s is not None else "trace" if self.trace else "poisson"

    @property
    def solver_reference(self) -> Any:
        return self.solver if self.parallelism == "pipeline" else None

    def list_source_nodes(self, uav_count: int) -> list[int]:
        """Return the node indices of `source`."""
        nodes_by_name: dict[int | str, range] = {"all": range(uav_count), "ground": range(uav_count, uav_count + 1)}
        items = self.source if isinstance(self.source, tuple) else (self.source,)
        return [node for item in items for node in ((item,) if isinstance(item, int) else nodes_by_name[item])]

    def get_ignored_keys(self) -> Mapping[str, str]:
        parallelism_keys = ("solver", "options") if self.parallelism == "tensor" else ("group_size",)
        return {
            **super().get_ignored_keys(),
            **dict.fromkeys(parallelism_keys, f'parallelism = "{self.parallelism}"'),
            **dict.fromkeys(_LENGTH_KEYS if self.trace else (), "a `trace`"),
        }

    def get_unused_keys(self) -> tuple[str, ...]:
        uses_epoch = self.arrivals == "per_epoch" or self.parallelism == "pipeline"
        return ("sensors",) if uses_epoch else ("sensors", "epoch")

    def check_consistency(self) -> None:
        super().check_consistency()
        if self.arrivals not in ArrivalConfig.keys_by_arrivals:
            self.require_keys("trace", required_by='arrivals = "trace"')
        if not self.trace:
            self.require_keys(*_LENGTH_KEYS, required_by="a table without a `trace`")
        if self.max_batch_tokens and self.max_batch_tokens < self.max_batch_size:
            reason = f"must be at least max_batch_size = {self.max_batch_size}, not {self.max_batch_tokens}."
            raise InputError(reason, "max_batch_tokens")

    def check_against_scenario(self, scenario: Scenario) -> None:
        for item in self.source if isinstance(self.source, tuple) else (self.source,):
            if isinstance(item, int):
                scenario.check_uav_index(item, "llm.source")
        if len(set(nodes := self.list_source_nodes(scenario.num_uavs))) < len(nodes):
            reason = f"has {len(nodes)} nodes, but only {len(set(nodes))} are unique. Remove duplicates."
            raise InputError(reason, "llm.source")
        for prefix, host in ({"ground": scenario.ground} | scenario.groups_by_key).items():
            if host.is_host and host.memory_bandwidth_bps is None:
                reason = 'is missing, but it limits the speed of a language model. Add it, as in "4 GB/s".'
                raise InputError(reason, f"{prefix}.memory_bandwidth")


class LlmScenario(Scenario):
    """A scenario with an `llm` table."""

    mission: ClassVar[str] = "llm"
    mission_table: ClassVar[str] = "llm"
    host_keys: ClassVar[tuple[str, ...]] = (*LANGUAGE_MODEL_KEYS, "load_rate")

    llm: LlmConfig

    @property
    def request_sources(self) -> set[int | Literal["hot_cells"]]:
        return {node for node in self.llm.list_source_nodes(self.num_uavs) if node < self.num_uavs}
