"""The outcome of each generation, and the table and summary of all."""

import math
from enum import IntEnum
from typing import Any

import numpy as np

from uavsim.arrays import compute_mean, describe_distribution
from uavsim.missions.llm.workload import Generations
from uavsim.results import CategoricalColumn, ResultTable
from uavsim.scenario import TIME_EPSILON_S


class Outcome(IntEnum):
    """Each outcome has a status and a reason in `generations.csv`."""

    UNFINISHED = 0
    COMPLETED = 1
    CONTEXT_TOO_LONG = 2
    SOURCE_FAILED = 3
    UAV_FAILED = 4


STATUSES = ("completed", "rejected", "failed", "unfinished")
_STATUS_CODES = np.array([3, 0, 1, 2, 2])  # by outcome
_REASONS = [None, None, *(outcome.name.lower() for outcome in list(Outcome)[2:])]


class GenerationRecords:
    """Arrays by generation id. A time is NaN until its event."""

    def __init__(self, generations: Generations) -> None:
        self.generations = generations
        self.outcomes = np.full(len(generations), Outcome.UNFINISHED, np.int8)
        self.tokens, self.prefill_counts = np.zeros((2, len(generations)), np.int64)
        self.admitted_s, self.first_token_s, self.end_s = np.full((3, len(generations)), math.nan)

    def build_table(self, node_labels: tuple[int | str, ...]) -> ResultTable:
        """Return `generations.csv`."""
        generations, is_completed = self.generations, self.outcomes == Outcome.COMPLETED
        last_token_s = np.where(is_completed, self.end_s, math.nan)
        return {
            "generation": np.arange(len(generations)),
            "source": CategoricalColumn(generations.sources, node_labels),
            "arrival_s": generations.arrival_s,
            "prompt_tokens": generations.prompt_tokens,
            "output_tokens": generations.output_tokens,
            "status": CategoricalColumn(_STATUS_CODES[self.outcomes], STATUSES),
            "reason": CategoricalColumn(self.outcomes, _REASONS),
            "tokens": self.tokens,
            "admission_s": self.admitted_s - generations.arrival_s,
            "ttft_s": self.first_token_s - generations.arrival_s,
            "tpot_s": (last_token_s - self.first_token_s) / np.where(self.tokens > 1, self.tokens - 1, math.nan),
            "latency_s": last_token_s - generations.arrival_s,
            "prefills": self.prefill_counts,
            "abandoned_s": np.where(is_completed, math.nan, self.end_s),
        }

    def build_summary(self, table: ResultTable, warm_up_s: float) -> dict[str, Any]:
        """Return counts and times over the generations after the warm-up. A mean over none is None."""
        is_measured = self.generations.arrival_s >= warm_up_s - TIME_EPSILON_S
        outcomes = self.outcomes[is_measured]
        status_counts = np.bincount(_STATUS_CODES[outcomes], minlength=len(STATUSES)).tolist()
        summary = {
            "generations": len(outcomes),
            **dict(zip(STATUSES, status_counts, strict=True)),
            "delivered_share": compute_mean(outcomes == Outcome.COMPLETED),
            "tokens": int(self.tokens[is_measured].sum()),
            "repeated_prefills": int(np.maximum(self.prefill_counts[is_measured] - 1, 0).sum()),
        }
        for name in ("ttft_s", "tpot_s", "latency_s"):
            times_s = np.asarray(table[name])[is_measured]
            summary |= describe_distribution(name, times_s[~np.isnan(times_s)])
        return summary
