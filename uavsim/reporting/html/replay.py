"""The data of the replay, truncated to a bounded size, with a note on each truncation."""

import math
from typing import Any

import numpy as np
import pandas as pd

from uavsim.arrays import Ints
from uavsim.reporting import style
from uavsim.reporting.html.failures import CAUSES, describe_failures, find_losses
from uavsim.reporting.html.records import TIME_DECIMAL_COUNT, RecordIndex
from uavsim.reporting.html.replay_map import build_map, select_frame_times
from uavsim.reporting.mission_report import load_mission_report
from uavsim.reporting.run_data import RunData

_MAX_ROW_COUNT = 32_000  # per table, and above the default of output.max_rows
_MAX_EXTENDED_ROW_COUNT = 8_000

type ReplayData = dict[str, Any]


def build_replay_data(run: RunData) -> tuple[ReplayData, list[str]]:
    """Return the data for the scripts of run.html, and notes on the parts of the run that the data omits."""
    end_s, (log_start_s, log_end_s) = run.summary["end_s"], run.summary["activity_window_s"]
    table = load_mission_report(run.summary["mission"]).record_table
    records = RecordIndex(run, table) if table else None
    work, legend_names = _read_work(run, records)
    extended_work = _select_extended_work(work, records.listed_ids) if records else work.head(0)
    work_columns = ["node", "peer", "record", "model", "holds_core", "outcome"]
    work_columns += ["part"] * bool((work["part"] >= 0).any()) + ["ready_s"] * ("ready_s" in work)
    links, losses = _read_link_intervals(run), find_losses(run, records)
    links_end_s = links["end_s"].max() if len(links) else log_start_s
    data: ReplayData = {
        "end_s": end_s,
        "epoch_s": run.epoch_s,
        "log_window_s": [log_start_s, log_end_s],
        "detection_s": run.scenario.get("failures", {}).get("detection", 0.0),
        "ground_delay_s": run.scenario["ground"].get("delay", 0.0),
        "median_latency_s": run.summary.get("p50_latency_s"),
        "models": [{"name": name, "colour": style.get_series_style(i)["color"]} for i, name in enumerate(legend_names)],
        "work": _encode_intervals(work, log_start_s, log_end_s, *work_columns, extra_rows=extended_work),
        "beacons": _encode_intervals(run.beacons, log_start_s, log_end_s, "node"),
        "core_counts": run.core_counts.tolist(),
        "links": _encode_intervals(links, log_start_s, links_end_s, "node", "peer", "to_ground"),
        "outages": _encode_intervals(describe_failures(run, losses), 0, end_s, "node", "cause", "loss_count", "lost_s"),
        "causes": CAUSES,
        "has_losses": "lost_jobs" in run.summary["tables"],
        "losses": _encode_columns(losses := losses.head(_MAX_ROW_COUNT), "failure", "record", "time_s"),
        "arrivals": _build_arrival_bins(run) if run.has_requests else None,
        "records": None,
    }
    if records:
        lost_ids = losses["record"][losses["record"] >= 0].to_numpy()
        data["records"] = records.build_page_data(data["work"]["window_s"], lost_ids)
        data["records"]["extended_ids"] = extended_work["record"].unique().tolist()
    frame_times_s, notes = select_frame_times(run, data["work"]["window_s"])
    data["map"] = build_map(run, frame_times_s)
    return data, [" ".join(notes)] if (notes := notes + _describe_omissions(data)) else []


def _describe_omissions(data: ReplayData) -> list[str]:
    notes, end_s = [], data["end_s"]
    for key, subject in (("work", "Tensors and load"), ("links", "Links"), ("outages", "Failures")):
        first_s, last_s = data[key]["window_s"]
        if last_s <= first_s:
            notes.append(f"{subject} are not shown: none were logged.")
        elif first_s > 0 or last_s < end_s - 1e-6:
            reason = "to limit the page size" if data[key]["is_truncated"] else "which is the range of the log"
            notes.append(f"{subject} are shown from {first_s:,g} s to {last_s:,g} s of {end_s:,g} s, {reason}.")
    if data["beacons"]["is_truncated"]:
        notes.append(f"Beacons are shown until {data['beacons']['window_s'][1]:,g} s, to limit the page size.")
    if notes:
        notes.append("The scenario's output.start sets the start time of the log.")
    if "ready_s" not in data["work"]:
        notes.append("These result files have no queue times, so queues are not shown separately.")
    if (records := data["records"]) and not records["has_all_waits"]:
        notes.append(f"Counts of waiting jobs are lower bounds: the page lacks some {records['name']}, or their ends.")
    return notes


def _read_work(run: RunData, records: RecordIndex | None) -> tuple[pd.DataFrame, list[str]]:
    """Return the computations and hops with their `record`, `outcome` and `model`, and the names of the models."""
    work, legend_names = run.work_intervals, [run.summary["mission"]]
    outcomes = np.select([work["is_done"], work["is_lost"]], [0, 1], 2)  # as in records.js
    work = work.assign(model=0, outcome=outcomes, record=records.convert_tags(work["tag"]) if records else -1)
    if run.has_requests:  # jobs without a request get a legend entry after the models
        work["model"] = np.append(run.requests["model"], len(run.model_names))[work["record"]]
        legend_names = run.model_names + (["other jobs"] if (work["record"] < 0).any() else [])
    return work, legend_names


def _select_extended_work(work: pd.DataFrame, record_ids: Ints) -> pd.DataFrame:
    """Return the rows after _MAX_ROW_COUNT of as many of `record_ids` as fit, so that their timelines are complete."""
    rows = work.iloc[_MAX_ROW_COUNT:]
    total_counts = rows["record"].value_counts().reindex(record_ids, fill_value=0).cumsum()
    return rows[rows["record"].isin(total_counts.index[total_counts <= _MAX_EXTENDED_ROW_COUNT])]


def _encode_intervals(
    rows: pd.DataFrame, start_s: float, end_s: float, *columns: str, extra_rows: pd.DataFrame | None = None
) -> ReplayData:
    """Convert `rows`, sorted by start time, to lists. Truncation shortens `window_s`, and appends `extra_rows`."""
    if is_truncated := len(rows) > _MAX_ROW_COUNT:
        end_s = max(start_s, min(end_s, rows["start_s"].iloc[_MAX_ROW_COUNT]))
        rows = pd.concat([rows.head(_MAX_ROW_COUNT), extra_rows])
    lists = _encode_columns(rows, "start_s", "end_s", *columns)
    return {"window_s": [start_s, float(end_s)], "is_truncated": is_truncated, **lists}


def _encode_columns(rows: pd.DataFrame, *columns: str) -> ReplayData:
    """Convert each of `columns` to a list: of rounded times if its name ends in `_s`, and otherwise of integers."""
    return {
        name: (rows[name].round(TIME_DECIMAL_COUNT) if name.endswith("_s") else rows[name].astype(int)).tolist()
        for name in columns
    }


def _read_link_intervals(run: RunData) -> pd.DataFrame:
    """Read links.csv, merging both directions of a link and its adjacent intervals with equal `to_ground`."""
    links = run.read_columns("links", "start_s", "end_s", "to_ground", node=run.node_names, peer=run.node_names)
    nodes, peers = np.sort(links[["node", "peer"]].to_numpy(), axis=1).T
    links = links.assign(node=nodes, peer=peers).groupby(["node", "peer", "start_s"]).max().reset_index()
    keys = links[["node", "peer", "to_ground"]]
    is_first_row = (keys != keys.shift()).any(axis=1) | (links["start_s"] != links["end_s"].shift())
    intervals = links[is_first_row].assign(end_s=links["end_s"].groupby(is_first_row.cumsum()).last().to_numpy())
    return intervals.sort_values("start_s", kind="stable")


def _build_arrival_bins(run: RunData) -> ReplayData:
    latency_s = run.group_by_arrival_bin(run.requests)["latency_s"]
    bin_indices = np.arange(math.ceil(run.scenario["duration"] / run.bin_width_s))
    return {
        "bin_width_s": run.bin_width_s,
        "end_s": run.scenario["duration"],
        "request_counts": latency_s.size().reindex(bin_indices, fill_value=0).tolist(),
        "delivered_counts": latency_s.count().reindex(bin_indices, fill_value=0).tolist(),
        "mean_latency_s": latency_s.mean().reindex(bin_indices).fillna(0).tolist(),
    }
