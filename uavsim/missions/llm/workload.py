"""The generations of a run, sampled or read before it starts."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from uavsim.arrays import Bools, Floats, Ints
from uavsim.errors import InputError
from uavsim.missions.llm.config import LlmScenario
from uavsim.models.transformers import Transformer
from uavsim.scenario import TIME_EPSILON_S, limits
from uavsim.scenario.distributions import SizeDistribution
from uavsim.world.arrival_times import sample_arrival_times_s
from uavsim.world.random_streams import RandomStream, create_rng
lazy from uavsim.missions.llm.trace import read_trace

MAX_GENERATION_COUNT = 10_000_000


class LengthStatistics(NamedTuple):
    """The lengths for which a deployment is planned. The contexts include the prompt."""

    mean_prompt_tokens: float = 1
    mean_output_tokens: float = 1
    mean_cached_tokens: float = 1  # over all output tokens, the context that precedes them
    mean_reserved_tokens: float = 2  # over all output tokens, the final context of their generation
    max_context_tokens: int = 2


@dataclass(frozen=True, eq=False)
class Generations:
    """Arrays by generation id. Ids are in order of arrival."""

    arrival_s: Floats
    sources: Ints  # node indices
    prompt_tokens: Ints
    output_tokens: Ints
    is_accepted: Bools  # whether the context is within `max_context_tokens`

    @classmethod
    def sample_from_scenario(cls, scenario: LlmScenario, model: Transformer) -> Self:
        """Raise InputError if a context exceeds that of `model`, or every context exceeds `max_context_tokens`."""
        arrival_s, sources, prompt_tokens, output_tokens = _sample_columns(scenario)
        is_accepted = _check_contexts(prompt_tokens + output_tokens, scenario, model)
        return cls(arrival_s, sources, prompt_tokens, output_tokens, is_accepted)

    def __len__(self) -> int:
        return len(self.arrival_s)

    def compute_statistics(self) -> LengthStatistics:
        """Return the lengths of the accepted generations."""
        prompts, outputs = self.prompt_tokens[self.is_accepted], self.output_tokens[self.is_accepted]
        if not len(prompts):
            return LengthStatistics()
        cached, reserved = (np.average(prompts + share * outputs, weights=outputs) for share in (0.5, 1.0))
        return LengthStatistics(prompts.mean(), outputs.mean(), cached, reserved, int((prompts + outputs).max()))


def _sample_columns(scenario: LlmScenario) -> tuple[Floats, Ints, Ints, Ints]:
    """Return the arrival times, sources, prompt lengths and output lengths."""
    config, nodes = scenario.llm, scenario.llm.list_source_nodes(scenario.num_uavs)
    trace = config.trace and read_trace(config.trace.path, needs_times=config.arrivals == "trace")
    if trace and config.arrivals == "trace":
        rows = _select_trace_rows(trace.arrival_s, scenario.duration_s)
        return trace.arrival_s[rows], np.resize(nodes, len(rows)), trace.prompt_tokens[rows], trace.output_tokens[rows]
    key = f"llm.{config.keys_by_arrivals[config.arrivals][0]}"
    _check_generation_count(config.compute_expected_count(scenario) * len(nodes), key)
    substreams = [0 if node == scenario.num_uavs else node + 1 for node in nodes]  # independent of the UAV count
    rngs = [create_rng(scenario.seed, RandomStream.ARRIVALS, substream) for substream in substreams]
    times_s = [sample_arrival_times_s(rng, config, scenario) for rng in rngs]
    order, counts = np.argsort(np.concatenate(times_s), kind="stable"), list(map(len, times_s))
    if trace:
        lengths = [np.resize(column, len(order)) for column in trace[:2]]
    else:
        samples = np.concatenate([rng.spawn(1)[0].random((count, 2)) for rng, count in zip(rngs, counts, strict=True)])
        assert config.prompt_tokens
        assert config.output_tokens
        lengths = [
            _compute_token_counts(config.prompt_tokens, samples[order, 0]),
            _compute_token_counts(config.output_tokens, samples[order, 1]),
        ]
    return np.concatenate(times_s)[order], np.repeat(nodes, counts)[order], lengths[0], lengths[1]


def _select_trace_rows(arrival_s: Floats, duration_s: float) -> Ints:
    """Return the indices of the rows that arrive before `duration_s`, in order of arrival."""
    rows = np.argsort(arrival_s, kind="stable")
    if not len(rows := rows[arrival_s[rows] < duration_s - TIME_EPSILON_S]):
        reason = f"its first generation arrives at {arrival_s.min():,.10g} s, but `duration` is {duration_s:,.10g} s."
        raise InputError(f"{reason} Increase it, or name the time column timestamp to start at 0.", "llm.trace")
    _check_generation_count(len(rows), "llm.trace")
    return rows


def _check_generation_count(count: float, key: str) -> None:
    limits.check_limit(MAX_GENERATION_COUNT, count, "generations", key, "Decrease the load or `duration`.")


def _compute_token_counts(distribution: SizeDistribution, probabilities: Floats) -> Ints:
    """Return quantiles of the discrete counterpart of `distribution`: uniform, or geometric with the same mean."""
    if distribution.is_exponential and distribution.mean > 1:
        return np.asarray(1 + np.log1p(-probabilities) // np.log1p(-1 / distribution.mean), np.int64)
    return (distribution.low + (distribution.high + 1 - distribution.low) * probabilities // 1).astype(np.int64)


def _check_contexts(context_tokens: Ints, scenario: LlmScenario, model: Transformer) -> Bools:
    """Return whether each context is accepted."""
    max_tokens = scenario.llm.max_context_tokens
    model_limit = f"{model.name} has a context of {model.max_context_tokens:,} tokens"
    if max_tokens is None:
        if (longest := context_tokens.max(initial=0)) > model.max_context_tokens:
            reason = f"the longest generation has {longest:,} prompt and output tokens, but {model_limit}."
            key = "llm.trace" if scenario.llm.trace else "llm.prompt_tokens"
            raise InputError(f"{reason} Decrease the lengths, or set max_context_tokens to reject longer ones.", key)
        return np.ones(len(context_tokens), np.bool_)
    if max_tokens > model.max_context_tokens:
        raise InputError(f"is {max_tokens:,}, but {model_limit}. Decrease it.", "llm.max_context_tokens")
    if len(context_tokens) and (shortest := context_tokens.min()) > max_tokens:
        reason = f"is {max_tokens:,}, but the shortest generation has {shortest:,} prompt and output tokens."
        raise InputError(f"{reason} Increase it.", "llm.max_context_tokens")
    return context_tokens <= max_tokens
