"""A deployment solver as a placement solver: each request takes a path through the deployed ranges."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, partial

from uavsim.arrays import Floats
from uavsim.missions.deployment import Path
from uavsim.missions.inference.dispatcher import RequestDispatcher
from uavsim.missions.inference.problem_builder import SituationSnapshot
from uavsim.missions.inference.streams.deployments import StreamDeployments, StreamKey
from uavsim.problems import PlacementProblem, Request, Room, Segment
from uavsim.scenario import TIME_EPSILON_S


class StreamScheduler:
    """Admits as many requests of each stream as saturate its flow. The others wait in the backlog."""

    def __init__(self, dispatcher: RequestDispatcher, deployments: StreamDeployments) -> None:
        self._dispatcher, self._deployments, config = dispatcher, deployments, dispatcher.scenario.placement
        self._active_ids = defaultdict[StreamKey, set[int]](set)  # placed requests, of which some may have ended
        self._delay_s = config.expected_delay_s
        # The time for which a decision must supply work, beyond the requests' own latency.
        self._lead_s = self._delay_s + (0.0 if config.decide == "arrival" else dispatcher.scenario.epoch_s)
        self._lacks_capacity, self._finished_count = False, 0  # at the last decision
        self.takes_backlog_ends = True

    def is_retry_needed(self) -> bool:
        """Return whether a waiting request may have room now: one has ended, or the last decision lacked capacity."""
        self._dispatcher.record_finished_jobs()
        return self._lacks_capacity or self._dispatcher.records.finished_count != self._finished_count

    def __call__(self, problem: PlacementProblem) -> list[list[int] | None]:
        self._deployments.update()
        situation = problem.situation
        assert isinstance(situation, SituationSnapshot)
        keys = {request.template: _get_stream_key(problem, request) for request in dict.fromkeys(problem.requests)}
        for key in set(keys.values()):
            self._active_ids[key] = self._dispatcher.execution_plans.keys() & self._active_ids[key]
        admission = _PathAdmission(problem, situation, self._deployments, self._dispatcher.hosts.core_counts)
        assignment: list[list[int] | None] = [None] * len(problem.requests)
        for index, (request, request_id) in enumerate(zip(problem.requests, situation.numbers, strict=True)):
            if request in admission.blocked_requests:
                continue
            if path := self._select_path(admission, request, request_id, key := keys[request.template]):
                assignment[index] = path.layer_hosts
                self._active_ids[key].add(request_id)
        self._lacks_capacity = bool(admission.refused_paths) or self._deployments.has_pending_loads
        self._finished_count = self._dispatcher.records.finished_count
        return assignment

    def _get_window(self, key: StreamKey) -> float:
        deployer, stream_index = self._deployments.deployers[key.model_name], self._deployments.stream_indices.get(key)
        if stream_index is None:  # a resumed request, or one of a former source
            return 2 * len(deployer.ranges)
        return deployer.get_window(stream_index) + deployer.get_stream_throughput_per_s(stream_index) * self._lead_s

    def _select_path(self, admission: _PathAdmission, request: Request, request_id: int, key: StreamKey) -> Path | None:
        """Reserve and return the path of a request, or defer the request if it has a path but must wait."""
        deployer, stream_index = self._deployments.deployers[key.model_name], self._deployments.stream_indices.get(key)
        if not (fastest_path := admission.find_fastest_path(key)):
            admission.blocked_requests.add(request)
            return None
        active_count, path, slack_s = len(self._active_ids[key]), None, math.inf
        if active_count < self._get_window(key):
            slack_s = self._compute_slack_s(request, request_id, fastest_path.latency_s)
            take_path = partial(admission.take_path, request, slack_s)
            if stream_index is not None and slack_s >= fastest_path.latency_s:
                path = deployer.select_path(stream_index, active_count, take_path)
            # An idle stream need not wait for flows that predate a change of the links.
            if not path and (stream_index is None or not active_count) and take_path(fastest_path):
                path = fastest_path
        if not path:
            admission.problem.defer(request)
            if math.isinf(slack_s):  # otherwise a later request has more slack
                admission.blocked_requests.add(request)
        return path

    def _compute_slack_s(self, request: Request, request_id: int, min_latency_s: float) -> float:
        """Return the longest acceptable latency from now. It is −∞ if the request would overtake an older one."""
        dispatcher, records = self._dispatcher, self._dispatcher.records
        stream_index = records.arrivals.stream_indices.item(request_id)
        config = dispatcher.streams[stream_index].config
        if config.deadline_s and (config.on_deadline == "cancel" or config.deadline_s >= self._delay_s + min_latency_s):
            return records.get_deadline_s(request_id) - dispatcher.engine.now_s - self._delay_s + TIME_EPSILON_S
        unoffered_ids = dispatcher.new_backlog.groups.get((request.template, stream_index))
        return -math.inf if unoffered_ids and unoffered_ids[0] < request_id else math.inf


def _get_stream_key(problem: PlacementProblem, request: Request) -> StreamKey:
    return StreamKey(request.model.name, request.source, problem.get_destination(request), request.model.first_layer)


class _PathAdmission:
    """The capacity and the queues that are left during one decision."""

    def __init__(
        self,
        problem: PlacementProblem,
        situation: SituationSnapshot,
        deployments: StreamDeployments,
        core_counts: Floats,
    ) -> None:
        self.problem, self._situation = problem, situation
        self._deployments, self._core_counts = deployments, core_counts
        self.refused_paths = set[tuple[Request, Path]]()  # those that lack memory or compute budget
        self.blocked_requests = set[Request]()  # no further request that equals one of these can be placed

    @cached_property
    def _room(self) -> Room:
        return Room(self.problem)

    @cached_property
    def _backlog_s(self) -> list[float]:
        return list(self._situation.processor_backlog_s.tolist())

    def find_fastest_path(self, key: StreamKey) -> Path | None:
        return self._deployments.find_fastest_path(key, self._situation.links)

    def take_path(self, request: Request, slack_s: float, path: Path) -> bool:
        """Reserve `path` if its hosts are loaded and have room, and its latency with queues is within `slack_s`."""
        is_loaded = self._deployments.is_loaded(request.model.name, path)
        if path.latency_s > slack_s or not is_loaded or (request, path) in self.refused_paths:
            return False
        hosts = path.layer_hosts
        segments = self.problem.hardware.get_segments(request.model, tuple(hosts)) if slack_s < math.inf else ()
        if segments and path.latency_s + self._estimate_queue_s(request.source, segments) > slack_s:
            return False
        if not self._room.take(request, hosts):
            self.refused_paths.add((request, path))
            return False
        for segment in segments:
            self._backlog_s[segment.host] += segment.time_s / self._core_counts[segment.host]
        return True

    def _estimate_queue_s(self, source: int, segments: Sequence[Segment]) -> float:
        """Return the longest wait for a processor or a radio. The queues along a path drain concurrently."""
        queue_s = elapsed_s = 0.0
        for segment in segments:
            queue_s = max(queue_s, self._backlog_s[segment.host] - elapsed_s)
            elapsed_s += segment.time_s
        nodes = list({source, *(segment.host for segment in segments)})
        return max(queue_s, self._situation.radio_backlog_s[nodes].max()) if len(nodes) > 1 else queue_s
