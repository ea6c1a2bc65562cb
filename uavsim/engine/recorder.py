"""The tables and summary entries that every mission has: the UAVs, their flight, activity, links and energy."""

import platform
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uavsim.arrays import Floats, Ints
from uavsim.engine.energy.recorder import EnergyRecorder
from uavsim.engine.engine import Engine
from uavsim.engine.kernel.state import BEACON_TAG, SEND
from uavsim.results import FORMAT_VERSION, CategoricalColumn, ResultTable
from uavsim.world.mobility.velocity_limits import LIMIT_NAMES

_MAX_LINKS_PER_INTERVAL = 2_000  # above this link count, only the links on routes to the ground are logged


@cache
def get_versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in ("numpy", "scipy", "simpy")}
    return {"uavsim": metadata.version("uavsim"), "python": platform.python_version(), **libraries}


class SwarmRecorder:
    """Create this recorder before the engine runs, and read it after the run has ended."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._scenario, self._link_log = engine, engine.world.scenario, _LinkLog(engine)
        self.energy_recorder = EnergyRecorder(engine)

    def build_tables(self) -> dict[str, ResultTable]:
        energy_columns, energy_table = self.energy_recorder.build_tables()
        world, last_step = self._engine.world, self._engine.world.get_mobility_step(self._engine.now_s)
        return {
            "uavs": {**self._build_uav_columns(), **energy_columns, **self._get_clip_counts()},
            "positions": self._build_positions_table("uav", world.trajectories.get_position_history_m(last_step)),
            "activity": self._build_activity_table(),
            "links": self._link_log.build_table(),
            "energy": energy_table,
            **({"lost_jobs": self._build_lost_jobs_table()} if self._engine.outages else {}),
            **(self._build_user_tables(last_step) if self._scenario.num_users else {}),
        }

    def build_summary(self, solver_name: str) -> dict[str, Any]:
        log_start_s, log_end_s = self._engine.adapter.kernel.header[["log_start_s", "log_end_s"]].item()
        source_name = self._scenario.source_name
        return {
            "format_version": FORMAT_VERSION,
            "versions": dict(get_versions()),
            **({} if source_name == "scenario" else {"scenario_name": Path(source_name).stem}),  # a dictionary has none
            "mission": self._scenario.mission,
            "solver": solver_name,
            "seed": self._scenario.seed,
            "end_s": (end_s := self._engine.now_s),
            "activity_window_s": [min(log_start_s, end_s), min(max(log_end_s, log_start_s), end_s)],
            **self.energy_recorder.build_summary(),
            **{name: int(counts.sum()) for name, counts in self._get_clip_counts().items()},
        }

    def _get_clip_counts(self) -> dict[str, Ints]:
        """Return the number of mobility steps in which each limit has changed a UAV's commanded velocity."""
        if (flight := self._engine.world.flight) is None:
            return {}
        return {f"{name}_clips": counts for name, counts in zip(LIMIT_NAMES, flight.count_clips().T, strict=True)}

    def _build_user_tables(self, last_step: int) -> dict[str, ResultTable]:
        world, usage = self._engine.world, self._engine.read_usage()
        nodes, labels = np.array(world.user_indices), world.nodes.labels[world.user_indices.start :]
        positions = self._build_positions_table("user", world.user_trajectories.get_position_history_m(last_step))
        users: ResultTable = {
            "user": CategoricalColumn(np.arange(len(nodes)), labels),
            "busy_s": usage.compute_s[nodes],
            "sent_bits": np.round(usage.sent_bits[nodes]),
            **self.energy_recorder.build_user_columns(),
        }
        return {"users": users, "user_positions": {**positions, "user": CategoricalColumn(positions["user"], labels)}}

    def _build_uav_columns(self) -> ResultTable:
        uavs, usage = np.arange(self._scenario.num_uavs), self._engine.read_usage()
        busy_s, sent_bits, downtime_s = usage.compute_s[uavs], np.round(usage.sent_bits[uavs]), np.zeros(len(uavs))
        for outage in self._engine.outages:
            downtime_s[outage.uav] += outage.end_s - outage.start_s
        return {"uav": uavs, "busy_s": busy_s, "sent_bits": sent_bits, "down_s": downtime_s}

    def _build_positions_table(self, index_name: str, history_m: Floats) -> dict[str, NDArray[Any]]:
        """Return each node's position at the start, and before and after every step in which it moves."""
        has_moved = (history_m[1:] != history_m[:-1]).any(axis=2)
        is_recorded = np.ones(history_m.shape[:2], dtype=bool)
        is_recorded[1:] = has_moved
        is_recorded[:-1] |= has_moved
        (steps, indices), (x_m, y_m, z_m) = np.nonzero(is_recorded), history_m[is_recorded].T
        return {
            "time_s": steps * self._scenario.mobility.step_s,
            index_name: indices,
            "x_m": x_m,
            "y_m": y_m,
            "z_m": z_m,
        }

    def _build_activity_table(self) -> ResultTable:
        """Return the computations and hops of the logged window, and every outage of the run."""
        engine, kernel = self._engine, self._engine.adapter.kernel
        labels = [*engine.world.nodes.labels, None]  # the code -1 of an outage selects the last category of a column
        outage_rows = np.full(len(engine.outages), -1, kernel.log.dtype)
        outage_rows[["node", "start_s", "end_s"]] = [tuple(outage) for outage in engine.outages] or 0
        rows = np.concatenate([kernel.log[: kernel.header["log_count"].item()], outage_rows])
        rows = rows[np.argsort(rows["start_s"], kind="stable")]
        is_beacon = (rows["kind"] == SEND) & (rows["node"] == rows["peer"])
        rows["kind"][is_beacon], rows["peer"][is_beacon] = 2, -1
        part_count = rows["part"].max(initial=-1) + 1
        return {
            **{name: rows[name] for name in ("start_s", "end_s")},
            "kind": CategoricalColumn(rows["kind"], ("hop", "compute", "beacon", "outage")),  # kernel codes come first
            **{name: CategoricalColumn(rows[name], labels) for name in ("node", "peer")},
            "tag": _build_tag_column(rows["tag"].tolist()),
            "outcome": CategoricalColumn(rows["outcome"], ("done", "lost", "cancelled", None)),
            "ready_s": np.where(rows["outcome"] < 0, np.nan, rows["ready_s"]),
            **({"part": CategoricalColumn(rows["part"], [*range(part_count), None])} if part_count else {}),
        }

    def _build_lost_jobs_table(self) -> ResultTable:
        """Return every job that a failure aborted or interrupted."""
        jobs = [job for job in self._engine.adapter.lost_jobs if job.tag != BEACON_TAG]
        return {
            "time_s": np.array([job.time_s for job in jobs], np.float64),
            "uav": np.array([job.uav for job in jobs], np.int32),
            "tag": _build_tag_column([job.tag for job in jobs]),
            "lost_s": np.array([job.lost_s for job in jobs], np.float64),
        }


def _build_tag_column(tags: list[int]) -> CategoricalColumn:
    """Return `tags` with empty cells for the negative ones, which the engine assigns to untagged jobs."""
    return CategoricalColumn.from_values(None if tag < 0 else tag for tag in tags)


class _LinkLog:
    """The links of each interval between link changes, from `output.start` until `output.max_rows` is reached."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._config = engine, engine.world.scenario.output
        self._links, self._interval_start_s, self._row_count = engine.links, 0.0, 0
        self._intervals_s: list[tuple[float, float]] = []
        # For each interval, the links' indices in the flattened matrix, their rates, and their senders' next hops.
        self._blocks: list[tuple[Ints, Floats, NDArray[Any]]] = []
        engine.on_link_change.append(self._close_interval)

    def build_table(self) -> ResultTable:
        self._close_interval()
        empty_block = (np.empty(0, np.int64), np.empty(0), np.empty(0, np.int32))
        flat_indices, rate_bps, next_hops = map(np.concatenate, zip(*self._blocks, empty_block, strict=True))
        intervals = np.repeat(np.arange(len(self._blocks)), [len(block[0]) for block in self._blocks])
        nodes, peers = np.divmod(flat_indices, len(self._engine.world.nodes))
        start_s, end_s = np.reshape(self._intervals_s, (-1, 2))[intervals].T
        return {
            "start_s": start_s,
            "end_s": end_s,
            "node": CategoricalColumn(nodes.astype(np.int32), self._engine.world.nodes.labels),
            "peer": CategoricalColumn(peers.astype(np.int32), self._engine.world.nodes.labels),
            "rate_bps": rate_bps,
            "to_ground": (next_hops == peers).astype(np.int8),
        }

    def _close_interval(self) -> None:
        links, start_s, end_s = self._links, self._interval_start_s, self._engine.now_s
        self._links, self._interval_start_s = self._engine.links, end_s
        if self._row_count >= self._config.max_rows or end_s <= max(start_s, self._config.start_s):
            return
        next_hop = links.get_routing_tree(self._engine.world.ground_index).next_hop
        flat_indices = np.flatnonzero(links.rate_bps > 0)
        if len(flat_indices) > _MAX_LINKS_PER_INTERVAL:
            nodes = np.flatnonzero(next_hop >= 0)
            flat_indices = nodes * len(next_hop) + next_hop[nodes]
        self._intervals_s.append((start_s, end_s))
        self._blocks.append(
            (flat_indices, links.rate_bps.take(flat_indices), next_hop.take(flat_indices // len(next_hop)))
        )
        self._row_count += max(1, len(flat_indices))
