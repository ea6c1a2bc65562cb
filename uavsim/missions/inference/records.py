"""One fixed-size record for each request, and the table and summary that are built from the records."""

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uavsim.arrays import Bools, Floats, Ints, compute_mean, describe_distribution
from uavsim.engine.jobs import DURATION_FIELDS, LATENCY_COMPONENTS, Job
from uavsim.jit import compiled
from uavsim.missions.inference.arrivals import RequestArrivals
from uavsim.missions.inference.config import InferenceScenario
from uavsim.results import CategoricalColumn, ResultTable
from uavsim.scenario import TIME_EPSILON_S


class RequestStatus(IntEnum):
    COMPLETED = 0
    LATE = 1
    DROPPED = 2
    FAILED = 3
    MISSED = 4
    UNFINISHED = 5


class Reason(IntEnum):
    """Why a request was not delivered."""

    NONE = 0
    NO_ROUTE = 1
    NO_MEMORY = 2
    COMPUTE_WINDOW = 3
    SOLVER_DECLINED = 4
    DEADLINE = 5
    SUPERSEDED = 6
    HOST_FAILED = 7
    NOT_SENSED = 8
    RUN_ENDED = 9


REASON_NAMES = [reason.name.lower() for reason in Reason if reason]
STATUS_NAMES = [status.name.lower() for status in RequestStatus]
NO_SOURCE = -1
_ABANDONED_STATUSES = (RequestStatus.DROPPED, RequestStatus.FAILED, RequestStatus.MISSED)
_INTEGER_FIELDS = [("status", "i2"), ("reason", "i2"), ("hosts", "i4"), ("hops", "i4"), ("restarts", "i4")]
_TIME_FIELDS = [(name, "f8") for name in ("planned_s", "end_s", "latency_s", *DURATION_FIELDS)]
# `hosts` is the code of a list of hosts. For an offloaded task it is minus the number of parts: see _OFFLOAD_DTYPE.
_ROW_DTYPE = np.dtype(_INTEGER_FIELDS + _TIME_FIELDS, align=True)
# `fraction` is the share of the work that left the source, and NaN if the solver placed the request. A generic task
# has the `host` of that share, and the kernel index of its `sink`.
_OFFLOAD_DTYPE = np.dtype([("host", "i4"), ("sink", "i4"), ("fraction", "f8")], align=True)


@compiled.entry_point
def _write_placement(rows: Any, arrivals_s: Floats, ids: Ints, hosts_code: int, planned_s: float, now_s: float) -> None:
    for request_id in ids:
        row = rows[request_id]
        row.hosts, row.planned_s, row.wait_s = hosts_code, planned_s, max(0.0, now_s - arrivals_s[request_id])


@compiled.entry_point
def _write_finished_jobs(rows: Any, arrivals_s: Floats, deadlines_s: Floats, jobs: Any, finished_ids: Any) -> bool:
    """Return whether any of `jobs` was dropped."""
    has_dropped_job = False
    for index, job in enumerate(jobs):
        finished_ids[index], row = job.tag, rows[job.tag]
        row.hops, row.end_s = row.hops + job.hop_count, job.end_s
        if job.is_dropped:
            is_failed, has_dropped_job = row.reason == Reason.HOST_FAILED.value, True
            row.status = RequestStatus.FAILED.value if is_failed else RequestStatus.DROPPED.value
            if not is_failed and row.reason != Reason.DEADLINE.value:  # Python sets these two before it drops a job
                row.reason = Reason.DEADLINE.value if job.is_expired else Reason.SUPERSEDED.value
            if job.computation_count < -row.hosts:
                row.hosts = 0
            continue
        row.reason = Reason.NONE.value
        is_late = job.end_s > deadlines_s[job.tag] + TIME_EPSILON_S
        row.status = RequestStatus.LATE.value if is_late else RequestStatus.COMPLETED.value
        row.latency_s = job.end_s - arrivals_s[job.tag]
        row.wait_s += job.wait_s
        row.queue_s += job.queue_s
        row.compute_s += job.compute_s
        row.transfer_s += job.transfer_s
        row.lost_s += job.lost_s
        row.load_s += job.load_s
    return has_dropped_job


class RequestRecords:
    """The arrivals of `scenario`, and a row for each request id that is updated as the request progresses."""

    def __init__(self, scenario: InferenceScenario) -> None:
        self.arrivals = arrivals = RequestArrivals.sample_from_scenario(scenario)
        streams = [stream.config for stream in scenario.list_streams()]
        self.model_names_by_stream = [stream.model_name for stream in streams]
        self.rows = np.zeros(len(arrivals.times_s), _ROW_DTYPE)
        self.rows[["status", "planned_s", "latency_s"]] = RequestStatus.UNFINISHED, math.nan, math.nan
        self.rows["reason"] = Reason.RUN_ENDED
        self.source_nodes = np.zeros(len(self.rows), np.int32)
        self.finished_request_ids, self.finished_count = np.zeros(len(self.rows), np.int32), 0
        relative_deadlines_s = np.array([stream.deadline_s or math.inf for stream in streams])
        self.deadlines_s = arrivals.times_s + relative_deadlines_s[arrivals.stream_indices]
        self._has_tasks, self._has_control = any(stream.task for stream in streams), scenario.control is not None
        self.offloads = np.zeros(len(self.rows) * self._has_control, _OFFLOAD_DTYPE)
        self.offloads["fraction"] = math.nan
        self._host_list_codes: dict[tuple[int, ...], int] = {(): 0}

    @property
    def unfinished_count(self) -> int:
        """The number of requests that have not ended, including future arrivals."""
        return len(self.rows) - self.finished_count

    def get_deadline_s(self, request_id: int) -> float:
        return float(self.deadlines_s.item(request_id))

    def record_first_placement(self, ids: Ints, hosts: tuple[int, ...], planned_s: float, now_s: float) -> None:
        _write_placement(self.rows, self.arrivals.times_s, ids, self._encode_hosts(hosts), planned_s, now_s)

    def clear_placements(self, ids: slice) -> None:
        self.rows["hosts"][ids], self.rows["planned_s"][ids], self.offloads["fraction"][ids] = 0, math.nan, math.nan

    def set_hosts(self, request_id: int, hosts: tuple[int, ...]) -> None:
        self.rows["hosts"][request_id] = self._encode_hosts(hosts)

    def add_job_totals(self, job: Job) -> None:
        row = self.rows[job.tag]
        row["hops"] += job.hop_count
        for name in DURATION_FIELDS:
            row[name] += getattr(job, name)

    def record_finished_jobs(self, finished_jobs: NDArray[np.void]) -> tuple[NDArray[np.int32], bool]:
        """End the request of each finished plan job. Return the request ids, and whether any job was dropped."""
        request_ids = self.finished_request_ids[self.finished_count : self.finished_count + len(finished_jobs)]
        times_s = self.arrivals.times_s
        has_dropped_job = _write_finished_jobs(self.rows, times_s, self.deadlines_s, finished_jobs, request_ids)
        self.finished_count += len(finished_jobs)
        return request_ids, has_dropped_job

    def mark_undelivered(self, request_id: int, status: RequestStatus, reason: Reason, time_s: float) -> None:
        self.rows["reason"][request_id], self.rows["end_s"][request_id] = reason, time_s
        self.rows["status"][request_id], self.finished_request_ids[self.finished_count] = status, request_id
        self.finished_count += 1

    def build_table(self, node_labels: Sequence[int | str]) -> ResultTable:
        rows = self.rows
        for name in DURATION_FIELDS:
            rows[name][rows["status"] > RequestStatus.LATE] = math.nan
        self._encode_offloaded_hosts()
        host_lists = [" ".join(str(node_labels[host]) for host in hosts) for hosts in self._host_list_codes]
        return {
            "request": np.arange(len(rows), dtype=np.int32),
            "model": CategoricalColumn(self.arrivals.stream_indices, self.model_names_by_stream),
            "source": CategoricalColumn(self.source_nodes, [*node_labels, None]),  # NO_SOURCE indexes None
            "arrival_s": self.arrivals.times_s,
            "status": CategoricalColumn(rows["status"], STATUS_NAMES),
            **{name: rows[name] for name in ("latency_s", *LATENCY_COMPONENTS, "planned_s")},
            "hosts": CategoricalColumn(rows["hosts"], host_lists),
            **{name: rows[name] for name in ("hops", "restarts", "load_s")},
            "reason": CategoricalColumn(rows["reason"], [None, *REASON_NAMES]),
            "abandoned_s": np.where(np.isin(rows["status"], _ABANDONED_STATUSES), rows["end_s"], math.nan),
            **self._build_task_columns(),
            **({"offload_fraction": self.offloads["fraction"]} if self._has_control else {}),
        }

    def _build_task_columns(self) -> ResultTable:
        """Return the sizes of generic tasks, if there are any. They are empty in the row of a network."""
        if not self._has_tasks:
            return {}
        columns: dict[str, Any] = {"input_bits": self.arrivals.input_bits, "cycles": self.arrivals.cycles}
        if self.arrivals.cycles.all():
            return columns
        return {name: np.where(self.arrivals.cycles, sizes, math.nan) for name, sizes in columns.items()}

    def _encode_offloaded_hosts(self) -> None:
        """Replace each negative `hosts` by the code of the task's hosts, of which the source comes first."""
        codes = self.rows["hosts"]
        if len(ids := np.flatnonzero(codes < 0)):
            last_hosts = self.offloads["host"][ids].astype(np.int64)
            first_hosts = np.where(codes[ids] == -1, last_hosts, self.source_nodes[ids])
            pairs, pair_indices = np.unique(first_hosts << 32 | last_hosts, return_inverse=True)
            host_lists = (tuple(dict.fromkeys(divmod(pair, 1 << 32))) for pair in pairs.tolist())
            codes[ids] = np.array(list(map(self._encode_hosts, host_lists)))[pair_indices]

    def _encode_hosts(self, hosts: tuple[int, ...]) -> int:
        return self._host_list_codes.setdefault(hosts, len(self._host_list_codes))


def summarise_requests(rows: NDArray[Any], mask: Bools) -> dict[str, Any]:
    """Return the counts, fractions and latency metrics of the `rows` in `mask`. Empty means are None."""
    status, is_delivered = rows["status"][mask], mask & (rows["status"] <= RequestStatus.LATE)
    reason_counts = np.bincount(rows["reason"][mask], minlength=len(Reason)).tolist()
    return {
        "requests": len(status),
        **dict(zip(STATUS_NAMES, np.bincount(status, minlength=len(RequestStatus)).tolist(), strict=True)),
        "delivered_share": compute_mean(status <= RequestStatus.LATE),
        "on_time_share": compute_mean(status == RequestStatus.COMPLETED),
        **describe_distribution("latency_s", rows["latency_s"][is_delivered]),
        **{f"mean_{name}": compute_mean(rows[name][is_delivered]) for name in ("planned_s", *DURATION_FIELDS)},
        "restarts": int(rows["restarts"][mask].sum()),
        "reasons": dict(zip(REASON_NAMES, reason_counts[1:], strict=True)),
    }
