"""The admission of arrived requests: each receives its source, and joins the backlog or ends at once."""

from collections.abc import Callable
from functools import cache
from itertools import cycle

from uavsim.missions.inference.backlog import GroupKey, RequestBacklog
from uavsim.missions.inference.config import RequestStream
from uavsim.missions.inference.hosts import HostResources
from uavsim.missions.inference.records import NO_SOURCE, Reason, RequestRecords, RequestStatus
from uavsim.problems import Request
from uavsim.scenario import TIME_EPSILON_S
from uavsim.world import World


class RequestAdmission:
    """Admits requests in the order of their ids."""

    def __init__(
        self,
        world: World,
        records: RequestRecords,
        backlog: RequestBacklog,
        streams: list[RequestStream],
        hosts: HostResources,
    ) -> None:
        self._world, self._records, self._backlog = world, records, backlog
        self._streams, self._models = streams, hosts.stream_models
        arrivals = records.arrivals
        self._oversize_reasons = hosts.find_oversized_tasks(streams, arrivals)
        self.admitted_count = 0
        # Starts an arriving request without the solver, and returns whether it did. Its owner admits all requests.
        self.offload_request: Callable[[Request, int], bool] | None = None
        self.newest_streams = {index for index, stream in enumerate(streams) if stream.config.queue == "newest"}
        # A memoryview is much faster than numpy for single values.
        self._arrival_views = arrivals.times_s.data, arrivals.stream_indices.data, records.source_nodes.data
        self._configured_sources = [stream.source for stream in streams]
        self._hot_cell_cycles = [cycle(range(len(world.scenario.area.hot_cells))) for _ in streams]
        self.get_group_key = cache(self._build_group_key)

    def admit_requests(self, until_s: float, failed_uavs: frozenset[int], stop_id: int | None = None) -> None:
        """Admit the requests before `stop_id` that arrive up to `until_s`, at which time `failed_uavs` had failed."""
        times_s, stream_indices, source_nodes = self._arrival_views
        offload_request = self.offload_request
        configured_sources, previous_stream_index, previous_source = self._configured_sources, -1, NO_SOURCE
        for request_id in range(self.admitted_count, stop_id or len(times_s)):
            if (time_s := times_s[request_id]) > until_s:
                break
            self.admitted_count, stream_index = request_id + 1, stream_indices[request_id]
            source = configured_sources[stream_index]
            if source == "hot_cells":
                source = self._select_hot_cell_source(stream_index, time_s, failed_uavs)
            source_nodes[request_id] = source
            if source == NO_SOURCE:
                self._records.mark_undelivered(request_id, RequestStatus.MISSED, Reason.NOT_SENSED, time_s)
            elif source in failed_uavs:
                self._records.mark_undelivered(request_id, RequestStatus.FAILED, Reason.HOST_FAILED, time_s)
            elif request_id in self._oversize_reasons:
                reason = Reason[self._oversize_reasons[request_id].upper()]
                self._records.mark_undelivered(request_id, RequestStatus.DROPPED, reason, time_s)
            elif not (offload_request and offload_request(self.get_group_key(stream_index, source)[0], request_id)):
                if stream_index != previous_stream_index or source != previous_source:  # hashing a key is slow
                    ids = self._backlog.groups[self.get_group_key(stream_index, source)]
                    previous_stream_index, previous_source = stream_index, source
                # A frame whose deadline has passed is not superseded: the caller drops it as expired.
                is_newest = ids and stream_index in self.newest_streams
                if is_newest and self._records.get_deadline_s(ids[-1]) > time_s + TIME_EPSILON_S:
                    self._records.mark_undelivered(ids.pop(), RequestStatus.DROPPED, Reason.SUPERSEDED, time_s)
                ids.append(request_id)

    def _build_group_key(self, stream_index: int, source: int) -> GroupKey:
        destination = self._streams[stream_index].get_destination(source)
        return Request(self._models[stream_index], source, destination), stream_index

    def _select_hot_cell_source(self, stream_index: int, time_s: float, failed_uavs: frozenset[int]) -> int:
        cell, range_m = next(self._hot_cell_cycles[stream_index]), self._streams[stream_index].config.sensing_range_m
        uav = self._world.find_nearest_uav(cell, time_s, failed_uavs, range_m)
        return NO_SOURCE if uav is None else uav
