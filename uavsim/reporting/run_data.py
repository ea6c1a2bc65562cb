"""The tables of a saved run, read once and converted for the plots and the replay."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.typing import DataFrameGroupBy

from uavsim.arrays import Floats, Ints
from uavsim.errors import InputError
from uavsim.reporting.uav_kinds import group_uavs_by_kind
from uavsim.results import SavedRun
from uavsim.results.columns import escape_formula
from uavsim.scenario import TIME_EPSILON_S

_MAX_BIN_COUNT = 120
_ACTIVITY_KINDS, _OUTCOMES = ("compute", "hop", "outage", "beacon"), ("done", "lost", "cancelled")
_NULLABLE_COLUMNS = ("peer", "outcome")


def interpolate_track(track: Floats, times_s: Floats | float) -> Floats:
    """Return the (x, y) rows at `times_s`, interpolated linearly between the (time, x, y) rows of `track`."""
    return np.column_stack([np.interp(times_s, track[:, 0], track[:, axis]) for axis in (1, 2)])


class RunData:
    """The data of a saved run. Nodes are indexed in the order UAVs, ground station, sensors, users."""

    def __init__(self, run: SavedRun) -> None:
        self._directory, self.summary, self.scenario = run.directory, run.summary, run.scenario
        self.has_requests = self.summary["mission"] == "inference"
        self.model_names = list(self.summary.get("by_model", ()))
        self.uav_count = self.ground_index = sum(group["count"] for group in self.scenario["uavs"])
        sensors = self.scenario.get("sensors", ())
        self._users = [group for group in self.scenario.get("users", ()) for _ in range(group["count"])]
        self.node_names = [*map(str, range(self.uav_count)), "ground", *map("sensor{}".format, range(len(sensors)))]
        self.first_user_index = len(self.node_names)
        self.node_names += map("user{}".format, range(len(self._users)))
        self.sensor_positions_m: Floats = np.array([sensor["position"][:2] for sensor in sensors]).reshape(-1, 2)
        self.ground_position_m: Floats = np.array(self.scenario["ground"]["position"][:2])
        hosts = [group for group in self.scenario["uavs"] for _ in range(group["count"])]
        hosts += [self.scenario["ground"], *sensors, *self._users]
        self.core_counts = np.array([host.get("cores", 1) for host in hosts])
        self._max_batch_sizes = np.array([host["batching"]["max_size"] if "batching" in host else 1 for host in hosts])
        self.epoch_s: float = self.scenario.get("epoch", 1.0)
        duration_s = self.scenario.get("duration") or self.summary["end_s"] or 1.0
        # Bins span whole epochs, because a request's latency depends on its arrival offset within the epoch.
        self.bin_width_s: float = self.epoch_s * math.ceil(duration_s / self.epoch_s / _MAX_BIN_COUNT)

    def format_node_label(self, node: int) -> str:
        if node < self.ground_index:
            return f"UAV {node}"
        if node >= self.first_user_index:
            return f"User {node - self.first_user_index}"
        return "Ground" if node == self.ground_index else f"Sensor {node - self.ground_index - 1}"

    @cached_property
    def uav_kinds(self) -> dict[str, Ints]:
        """The indices of the UAVs of each kind, by a label that names the hardware in which the kinds differ."""
        return group_uavs_by_kind(self.scenario["uavs"])

    @cached_property
    def requests(self) -> pd.DataFrame:
        """The requests, indexed by request id. `model` is an index into `model_names`."""
        rows = self.read_columns("requests", "arrival_s", "latency_s", model=[*map(escape_formula, self.model_names)])
        if len(rows) < (min_count := self.summary["requests"]):
            raise self.build_table_error("requests", f"expected at least {min_count:,} rows, but found {len(rows):,}")
        if rows["arrival_s"].diff().min() < -1e-6:
            raise self.build_table_error("requests", "the rows are not sorted by arrival_s")
        return rows

    def group_by_arrival_bin(self, requests: pd.DataFrame) -> DataFrameGroupBy[Any, Any]:
        """Group `requests` by the index of the bin of `bin_width_s` that contains their arrival time."""
        return requests.groupby(np.floor((requests["arrival_s"].to_numpy() + TIME_EPSILON_S) / self.bin_width_s))

    @cached_property
    def work_intervals(self) -> pd.DataFrame:
        """The logged computations and hops, sorted by start time. `request` is the request id in `tag`, or -1.

        `holds_core` marks one computation of each batch: the one that ends last. `part` is -1 outside a branch.
        """
        rows = self._activity[self._activity["kind"].isin(("compute", "hop"))]
        request_count = len(self.requests) if self.has_requests else 0
        request_ids = rows["tag"].where(rows["tag"] < request_count, -1).astype(int)
        return rows.assign(request=request_ids, holds_core=rows.index.isin(self._select_core_holders(rows).index))

    def _select_core_holders(self, work: pd.DataFrame) -> pd.DataFrame:
        """Return one row for each batch. Its members start together and, unless they are aborted, end together."""
        rows = work[work["kind"] == "compute"].sort_values("end_s", ascending=False, kind="stable")
        batch_ends_s = rows["end_s"].where(rows["is_done"], rows.groupby(["node", "start_s"])["end_s"].transform("max"))
        ranks = rows.groupby(["node", "start_s", batch_ends_s]).cumcount()
        return rows[ranks % self._max_batch_sizes[rows["node"]] == 0]

    @cached_property
    def outages(self) -> pd.DataFrame:
        """All outages of the run, sorted by start time."""
        return self._activity[self._activity["kind"] == "outage"]

    @cached_property
    def beacons(self) -> pd.DataFrame:
        """The logged beacons, sorted by start time."""
        return self._activity[self._activity["kind"] == "beacon"]

    @cached_property
    def tracks(self) -> list[Floats]:
        """The (time, x, y) rows of each UAV. Unlike in positions.csv, a track ends at a permanent failure."""
        rows = self.read_columns("positions", "time_s", "uav", "x_m", "y_m")
        tracks = self._split_tracks("positions", rows, rows["uav"], "UAVs", self.uav_count)
        permanent_outages = self.outages[self.outages["end_s"] >= self.summary["end_s"] - 1e-6]
        for uav, failure_s in zip(permanent_outages["node"], permanent_outages["start_s"], strict=True):
            if failure_s < (track := tracks[uav])[-1, 0]:
                final_row = np.append(failure_s, interpolate_track(track, failure_s))
                tracks[uav] = np.vstack([track[track[:, 0] < failure_s], final_row])
        return tracks

    @cached_property
    def user_tracks(self) -> list[Floats]:
        """The (time, x, y) rows of each user."""
        if not self._users:
            return []
        rows = self.read_columns(
            "user_positions", "time_s", "x_m", "y_m", user=self.node_names[self.first_user_index :]
        )
        return self._split_tracks("user_positions", rows, rows["user"], "users", len(self._users))

    def _split_tracks(self, table: str, rows: pd.DataFrame, nodes: pd.Series, noun: str, count: int) -> list[Floats]:
        """Split the `rows` of `table` by `nodes`, which must have every index below `count`."""
        node_indices = nodes.to_numpy(np.int32)
        if len(row_counts := np.bincount(node_indices)) != count or not row_counts.all():
            reason = f"expected {noun} 0 to {count - 1}, but found {np.count_nonzero(row_counts):,} {noun}"
            raise self.build_table_error(table, reason)
        sorted_rows = rows[["time_s", "x_m", "y_m"]].to_numpy()[np.argsort(node_indices, kind="stable")]
        return np.split(sorted_rows, row_counts.cumsum()[:-1])

    @cached_property
    def hot_cell_corners_m(self) -> Floats:
        """The lower left and upper right corner of each hot cell."""
        area = self.scenario["area"]
        corner_indices = np.reshape(area["hot_cells"], (-1, 1, 2)) + np.array([[0], [1]])
        return np.asarray(corner_indices * np.divide(area["size"], area["cells"]))

    @cached_property
    def area_size_m(self) -> Floats | None:
        """The size of the area, or None if it has no hot cells and bounds the positions of no node."""
        is_used = len(self.hot_cell_corners_m) or self.scenario["mobility"]["model"] not in ("static", "trace")
        is_used = is_used or any(
            "positions" not in user or user["mobility"]["model"] != "static" for user in self._users
        )
        return np.array(self.scenario["area"]["size"]) if is_used else None

    @cached_property
    def map_bounds_m(self) -> Floats:
        """The lower left and upper right corner of a map of all nodes, with a margin and a bounded aspect ratio."""
        tracks = self.tracks + self.user_tracks
        points_m = [extremum(track[:, 1:], axis=0) for track in tracks for extremum in (np.min, np.max)]
        points_m += [self.ground_position_m, *self.sensor_positions_m]
        if self.area_size_m is not None:
            points_m += [np.zeros(2), self.area_size_m]
        lower_m, upper_m = np.min(points_m, axis=0), np.max(points_m, axis=0)
        extent_m = (upper_m - lower_m).max() or 100.0
        half_size_m = np.maximum(upper_m - lower_m, (0.5 * extent_m, 0.25 * extent_m)) / 2 + 0.05 * extent_m
        return np.array([(lower_m + upper_m) / 2 - half_size_m, (lower_m + upper_m) / 2 + half_size_m])

    @cached_property
    def _activity(self) -> pd.DataFrame:
        labels = {"node": self.node_names, "peer": self.node_names, "kind": _ACTIVITY_KINDS, "outcome": _OUTCOMES}
        optional_columns = {"part", "ready_s"}.intersection(self.list_columns("activity"))
        rows = self.read_columns("activity", "start_s", "end_s", "tag", *optional_columns, **labels)
        rows["part"] = rows["part"].fillna(-1).astype(int) if "part" in rows else -1
        outcomes = rows.pop("outcome")
        is_done, is_lost = (outcomes == _OUTCOMES.index(outcome) for outcome in ("done", "lost"))
        return rows.assign(kind=np.take(_ACTIVITY_KINDS, rows["kind"]), is_done=is_done, is_lost=is_lost)

    def read_table(self, name: str) -> pd.DataFrame:
        """Return the result file `name`.csv."""
        has_columns = name not in self.summary["tables"] or (self._directory / f"{name}.csv").stat().st_size > 1
        return self._read_csv(name) if has_columns else pd.DataFrame()

    def read_columns(self, name: str, *numeric_columns: str, **labels: Sequence[str]) -> pd.DataFrame:
        """Read columns of `name`.csv. The columns in `labels` become label indices, with -1 for an empty cell.

        The labels are not inferred, because pandas would parse a model named 007 as the number 7.
        """
        categorical_dtypes = {column: pd.CategoricalDtype(list(values)) for column, values in labels.items()}
        rows = self._read_csv(name, dict.fromkeys(numeric_columns, float) | categorical_dtypes)
        for column in labels:
            if column not in _NULLABLE_COLUMNS and rows[column].hasnans:
                raise self.build_table_error(name, f"row {rows[column].isna().argmax() + 1} has an unknown {column}")
        return rows.assign(**{column: rows[column].cat.codes for column in labels})

    def list_columns(self, name: str) -> list[str]:
        """Return the header of `name`.csv."""
        return list(self._read_csv(name, nrows=0).columns)

    def read_text_rows(self, name: str, indices: Ints, columns: Sequence[str]) -> pd.DataFrame:
        """Read `columns` of `name`.csv as strings, in the rows at the ascending `indices`."""
        line_indices = {0, *(indices + 1).tolist()}
        dtypes = dict.fromkeys(columns, str)
        rows = self._read_csv(name, dtypes, nrows=len(indices), skiprows=lambda index: index not in line_indices)
        return rows.set_axis(indices)

    def build_table_error(self, name: str, reason: str) -> InputError:
        return InputError(f"is not a valid result table: {reason}.", file=self._directory / f"{name}.csv")

    def _read_csv(self, name: str, dtypes: dict[str, Any] | None = None, **options: Any) -> pd.DataFrame:
        path, columns = self._directory / f"{name}.csv", list(dtypes) if dtypes else None
        try:
            rows: pd.DataFrame = pd.read_csv(
                path, usecols=columns, dtype=dtypes, keep_default_na=False, na_values="", **options
            )
        except (OSError, ValueError) as error:
            raise self.build_table_error(name, str(error)) from None
        return rows
