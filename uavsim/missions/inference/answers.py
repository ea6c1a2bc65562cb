"""How each request was answered: its exit or variant, its codecs, and the resulting accuracy."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from uavsim.arrays import Bools, Floats, Ints, compute_mean
from uavsim.models import ModelProfile
from uavsim.models.accuracy import CodecUse, compute_accuracy
from uavsim.problems import TaskGraph
from uavsim.results import CategoricalColumn, ResultTable


class _Answer(NamedTuple):
    model: ModelProfile  # the stream's whole model
    exit: str | None = None
    variant: str | None = None
    codec_uses: frozenset[CodecUse] = frozenset()  # with the cuts of the whole network

    def compute_accuracy(self) -> float:
        """Return the accuracy, or NaN if it is unknown."""
        network = self.model.variants[self.variant] if self.variant else self.model
        accuracy = compute_accuracy(network.exits[self.exit] if self.exit else network, self.codec_uses)
        return math.nan if accuracy is None else accuracy

    def format_codecs(self) -> str | None:
        return " ".join(f"{cut}:{name}" for cut, name in sorted(self.codec_uses)) or None


class AnswerRecords:
    """The answer of each request. It is the stream's whole model until `record_plan` changes it.

    If no model has an accuracy, a codec, an exit or a variant, there are no columns and no metrics.
    """

    def __init__(self, stream_models: Sequence[ModelProfile], stream_indices: NDArray[np.int32]) -> None:
        self._is_enabled = any(
            model.accuracy is not None or model.codecs or model.early_exits or model.variants for model in stream_models
        )
        self._answers: list[_Answer] = []
        self._codes_by_answer: dict[_Answer, int] = {}
        stream_codes = np.array([self._encode_answer(_Answer(model)) for model in stream_models], np.int32)
        self._codes = stream_codes[stream_indices if self._is_enabled else slice(0)]  # by request id

    def record_plan(self, request_ids: Ints, first_layer: int, graph: TaskGraph | None) -> None:
        """Record that the requests run `graph`, or else a list of hosts, from the input of `first_layer`.

        This replaces their earlier answers. A graph returns to the solver only from its input, which has no losses.
        """
        if not self._is_enabled:
            return
        exit_name, variant_name = (graph.plan.exit, graph.plan.variant) if graph else (None, None)
        codec_uses = frozenset((first_layer + cut, name) for cut, name in graph.codec_uses) if graph else frozenset()
        for request_id in request_ids.tolist():
            model = self._answers[self._codes[request_id]].model
            self._codes[request_id] = self._encode_answer(_Answer(model, exit_name, variant_name, codec_uses))

    def build_columns(self, is_delivered: Bools) -> ResultTable:
        """Return the columns of requests.csv. They are empty for a request that was not delivered."""
        if not self._is_enabled:
            return {}
        codes = np.where(is_delivered, self._codes, len(self._answers))
        labels = {
            "exit": [answer.exit for answer in self._answers],
            "variant": [answer.variant for answer in self._answers],
            "codecs": [answer.format_codecs() for answer in self._answers],
        }
        columns = {name: CategoricalColumn(codes, [*values, None]) for name, values in labels.items()}
        return {"accuracy": np.where(is_delivered, self._list_accuracies()[self._codes], math.nan), **columns}

    def build_summary(self, mask: Bools) -> dict[str, Any]:
        """Return the mean accuracy of the networks' requests in `mask`. It is None if one of them is unknown."""
        if not self._is_enabled:
            return {}
        codes, is_task = self._codes[mask], np.array([answer.model.is_task for answer in self._answers])
        accuracies = self._list_accuracies()[codes[~is_task[codes]]]
        return {"mean_accuracy": None if np.isnan(accuracies).any() else compute_mean(accuracies)}

    def _list_accuracies(self) -> Floats:
        return np.array([answer.compute_accuracy() for answer in self._answers])

    def _encode_answer(self, answer: _Answer) -> int:
        if (code := self._codes_by_answer.setdefault(answer, len(self._answers))) == len(self._answers):
            self._answers.append(answer)
        return code
