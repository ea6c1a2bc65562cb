"""The `KernelView` of a running inference mission."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from typing import cast

from uavsim.missions.inference.dispatcher import RequestDispatcher
from uavsim.problems.placement.situation import StreamRules
from uavsim.scenario import TIME_EPSILON_S
from uavsim.world import LinkState
lazy from uavsim.engine.scratch import ScratchKernels


class RunningKernelView:
    def __init__(self, dispatcher: RequestDispatcher) -> None:
        self._dispatcher, config, arrivals = dispatcher, dispatcher.scenario.placement, dispatcher.records.arrivals
        self._arrival_times_s, self._all_stream_indices = arrivals.times_s.data, arrivals.stream_indices.data
        self._epoch_s = 0.0 if config.decide == "arrival" else dispatcher.scenario.epoch_s
        self.layer_offsets = dispatcher.hosts.weights.offsets
        self.delay_s = config.expected_delay_s
        self.scratch: ScratchKernels | None = None
        self.stream_indices: Sequence[int] = ()
        self.deadlines_s, self.next_decision_s = dispatcher.records.deadlines_s[:0], 0.0

    def refresh(self, known_links: LinkState) -> None:
        """Copy the current state, with `known_links` as its links."""
        engine = self._dispatcher.engine
        if self.scratch is None:
            layer_count = max(len(model.layers) for model in self._dispatcher.hosts.stream_models)
            self.scratch = ScratchKernels(layer_count)
        now_s = self.next_decision_s = engine.scheduler.now_s
        self.scratch.copy_from(engine.adapter.kernel, engine.links, known_links, now_s)
        arrival_count = bisect_right(self._arrival_times_s, now_s + TIME_EPSILON_S)
        self.stream_indices = cast(Sequence[int], self._all_stream_indices[:arrival_count])
        self.deadlines_s = self._dispatcher.records.deadlines_s[:arrival_count]
        if self._epoch_s:
            self.next_decision_s = (math.floor((now_s + TIME_EPSILON_S) / self._epoch_s) + 1) * self._epoch_s

    def get_stream_rules(self, stream_index: int, source: int) -> StreamRules:
        config = self._dispatcher.streams[stream_index].config
        frame_key = self._dispatcher.compute_frame_key(stream_index, source)
        return StreamRules(config.deadline_s or math.inf, frame_key, config.on_deadline == "cancel")
