"""The arrival times of requests and the sizes of tasks, sampled before the run starts."""

from dataclasses import dataclass
from itertools import groupby
from typing import Self

import numpy as np
from numpy.typing import NDArray

from uavsim.arrays import Floats, Ints
from uavsim.missions.inference.config import InferenceScenario, RequestStream
from uavsim.models import ModelProfile
from uavsim.world.arrival_times import sample_arrival_times_s
from uavsim.world.random_streams import RandomStream, create_rng


@dataclass(frozen=True, eq=False)
class RequestArrivals:
    """The time and the stream index of each request id. Ids are ordered by time, then by that index."""

    times_s: Floats
    stream_indices: NDArray[np.int32]
    # The sizes of a generic task. They are 0 for a neural network, and a task has at least 1 cycle.
    input_bits: Ints
    cycles: Ints
    result_bits: Ints
    is_drawn_by_stream: list[bool]

    @classmethod
    def sample_from_scenario(cls, scenario: InferenceScenario) -> Self:
        streams = scenario.list_streams()
        rngs = [create_rng(scenario.seed, RandomStream.ARRIVALS, stream.random_substream) for stream in streams]
        times_by_stream_s = [
            sample_arrival_times_s(rng, stream.config, scenario) for stream, rng in zip(streams, rngs, strict=True)
        ]
        times_s, request_counts = np.concatenate([np.empty(0), *times_by_stream_s]), list(map(len, times_by_stream_s))
        order = np.argsort(times_s, kind="stable")
        stream_indices = np.repeat(np.arange(len(streams), dtype=np.int32), request_counts)[order]
        sizes = np.zeros((3, len(order)), np.int64)  # pages that are never written take no memory
        if any(config.task for config in scenario.requests):
            sizes = _sample_sizes(streams, rngs, request_counts).take(order, axis=1)
        is_drawn = [bool(stream.config.task and stream.config.task.is_drawn) for stream in streams]
        return cls(times_s[order], stream_indices, sizes[0], sizes[1], sizes[2], is_drawn)

    def get_model(self, request_id: int, stream_model: ModelProfile) -> ModelProfile:
        """Return the profile of a request. That is `stream_model`, unless the sizes of its stream are drawn."""
        if not self.is_drawn_by_stream[self.stream_indices.item(request_id)]:
            return stream_model
        sizes = self.input_bits.item(request_id), self.cycles.item(request_id), self.result_bits.item(request_id)
        return ModelProfile.from_task(stream_model.name, *sizes, stream_model)


def _sample_sizes(streams: list[RequestStream], rngs: list[np.random.Generator], request_counts: list[int]) -> Ints:
    """Return the rows input bits, cycles and result bits, with the requests of each stream in turn.

    The samples come from a child of each stream's generator, so they do not depend on its arrival process.
    """
    sizes, start = np.zeros((3, sum(request_counts)), np.int64), 0
    for _, rows in groupby(zip(streams, rngs, request_counts, strict=True), lambda row: row[0].table_index):
        table_streams, table_rngs, counts = zip(*rows, strict=True)
        config, stop = table_streams[0].config, start + sum(counts)
        if task := config.task:
            probabilities = np.zeros((1, 2))
            if task.is_drawn:
                pairs = zip(table_rngs, counts, strict=True)
                probabilities = np.concatenate([rng.spawn(1)[0].random((count, 2)) for rng, count in pairs])
            sizes[:, start:stop] = task.compute_quantile_sizes(probabilities.T, config.result_bits)
        start = stop
    return sizes
