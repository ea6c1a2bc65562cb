"""The sampled inputs and the outcomes of all tasks of a run."""

import math
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any

import numpy as np

from uavsim.arrays import Floats, compute_mean
from uavsim.missions.staged.config import StagedMissionConfig
from uavsim.models import Exit
from uavsim.models.exit_predictions import ExitPredictions
from uavsim.results import CategoricalColumn, ResultTable
from uavsim.scenario import TIME_EPSILON_S, Scenario
from uavsim.world.arrival_times import sample_poisson_arrivals_s
from uavsim.world.random_streams import RandomStream, create_rng


class TaskStatus(IntEnum):
    ANSWERED = 0  # at least one prediction reached the ground station by the deadline
    LATE = 1  # a stage ran, but no prediction arrived by the deadline
    DROPPED = 2  # no stage ran
    FAILED = 3
    UNFINISHED = 4


_STATUS_NAMES = [status.name.lower() for status in TaskStatus]


class TaskRecords:
    """Arrays by task id. Ids are in order of arrival time, then of UAV index."""

    def __init__(
        self, scenario: Scenario, config: StagedMissionConfig, exits: ExitPredictions, rates_per_s: Mapping[int, float]
    ) -> None:
        self._exits, self._warm_up_s = exits, scenario.warm_up_s
        arrivals_s, variates = [], []
        for uav, rate_per_s in rates_per_s.items():
            if config.times_s is None:
                rng = create_rng(scenario.seed, RandomStream.ARRIVALS, uav)
                times_s = sample_poisson_arrivals_s(rng, rate_per_s, scenario.duration_s)
            else:
                times_s = np.array(config.list_arrival_times_s(scenario.duration_s), np.float64)
            arrivals_s.append(times_s[times_s < scenario.duration_s - TIME_EPSILON_S])
            variates.append(create_rng(scenario.seed, RandomStream.DATA, uav).random((len(arrivals_s[-1]), 2)))
        order = np.argsort(np.concatenate(arrivals_s), kind="stable")
        sample_variates, deadline_variates = np.concatenate(variates)[order].T
        min_deadline_s, max_deadline_s = config.deadline_s
        self.arrival_s: Floats = np.concatenate(arrivals_s)[order]
        self.uav_indices = np.repeat(list(rates_per_s), list(map(len, arrivals_s)))[order]
        self.sample_indices = (sample_variates * len(exits.confidence)).astype(np.int64)
        self.relative_deadline_s: Floats = min_deadline_s + deadline_variates * (max_deadline_s - min_deadline_s)
        self.status = np.full(len(order), TaskStatus.UNFINISHED, np.int8)  # applies only while answer_stage is 0
        self.completed_stage_counts, self.answer_stage = np.zeros((2, len(order)), np.int8)
        self.latency_s = np.full(len(order), math.nan)

    def build_table(self) -> ResultTable:
        has_prediction, prediction_indices = self.answer_stage > 0, (self.sample_indices, self.answer_stage - 1)
        first_confidence = self._exits.confidence[self.sample_indices, 0]
        return {
            "task": np.arange(len(self.status)),
            "uav": self.uav_indices,
            "arrival_s": self.arrival_s,
            "deadline_s": self.relative_deadline_s,
            "sample": self.sample_indices,
            "status": CategoricalColumn(np.where(has_prediction, TaskStatus.ANSWERED, self.status), _STATUS_NAMES),
            "stages_run": self.completed_stage_counts,
            "answer_stage": self.answer_stage,
            "first_confidence": np.where(self.completed_stage_counts > 0, first_confidence, math.nan),
            "confidence": np.where(has_prediction, self._exits.confidence[prediction_indices], math.nan),
            "correct": (has_prediction & self._exits.is_correct[prediction_indices]).astype(np.int8),
            "latency_s": self.latency_s,
        }

    def build_summary(self, table: Mapping[str, Any], exits: Sequence[Exit]) -> dict[str, Any]:
        """Return counts and means over the tasks after the warm-up. A mean over no tasks is None."""
        is_measured = self.arrival_s >= self._warm_up_s - TIME_EPSILON_S
        has_prediction = is_measured & (self.answer_stage > 0)
        status_counts = np.bincount(table["status"].codes[is_measured], minlength=len(TaskStatus)).tolist()
        return {
            "tasks": int(is_measured.sum()),
            **dict(zip(_STATUS_NAMES, status_counts, strict=True)),
            "accuracy": compute_mean(table["correct"][is_measured]),
            "answered_share": compute_mean(has_prediction[is_measured]),
            "answered_accuracy": compute_mean(table["correct"][has_prediction]),
            "mean_confidence": compute_mean(table["confidence"][has_prediction]),
            "mean_latency_s": compute_mean(self.latency_s[has_prediction]),
            "mean_stages": compute_mean(self.completed_stage_counts[is_measured]),
            "by_stage": {
                str(stage_exit.layer_count): {
                    "answer_share": compute_mean(self.answer_stage[is_measured] == stage_exit.layer_count),
                    "exit_accuracy": stage_exit.accuracy,
                }
                for stage_exit in exits
            },
        }
