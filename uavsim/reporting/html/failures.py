"""The cause of each failure in a saved run, and the jobs and records that it lost."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from uavsim.reporting.html.records import RecordIndex
from uavsim.reporting.run_data import RunData

CAUSES = ("empty battery", "scripted event", "batch failure", "random failure", "call of fail_uav")
_TOLERANCE_S = 1e-6


def describe_failures(run: RunData, losses: pd.DataFrame) -> pd.DataFrame:
    """Return the outages with the index of their `cause` in CAUSES, and the `loss_count` and `lost_s` of `losses`."""
    outages, config = run.outages.reset_index(drop=True), run.scenario.get("failures", {})

    def match_times(times_s: ArrayLike) -> pd.Series:
        return (outages["start_s"] - np.asarray(times_s, float)).abs() < _TOLERANCE_S

    has_batteries = "empty_s" in run.list_columns("uavs")
    empty_s = run.read_columns("uavs", "empty_s")["empty_s"].to_numpy()[outages["node"]] if has_batteries else np.nan
    events = [(event["uav"], round(event["at"], 6)) for event in config.get("events", ())]
    conditions: list[ArrayLike] = [  # the first that holds selects the cause
        match_times(empty_s),
        pd.MultiIndex.from_arrays([outages["node"], outages["start_s"].round(6)]).isin(events),
        match_times(config["at"] if config.get("count") else np.nan),
        np.full(len(outages), "mean_time_between" in config),
        np.full(len(outages), True),
    ]
    lost_s = losses.groupby("failure")["lost_s"]
    return outages.assign(
        cause=np.column_stack(conditions).argmax(axis=1),
        loss_count=lost_s.size().reindex(outages.index, fill_value=0),
        lost_s=lost_s.sum().reindex(outages.index, fill_value=0.0),
    )


def find_losses(run: RunData, records: RecordIndex | None) -> pd.DataFrame:
    """Return the `time_s`, `record` and `lost_s` of each loss, with the index of its `failure` in `run.outages`.

    A loss is a record that has rows in lost_jobs.csv or failed with its source, or a row of that file without a record.
    """
    if "lost_jobs" not in run.summary["tables"]:
        return pd.DataFrame({"failure": 0, "record": 0, "time_s": 0.0, "lost_s": 0.0}, index=[])
    jobs = run.read_columns("lost_jobs", "time_s", "tag", "lost_s", uav=run.node_names)
    jobs = jobs.assign(node=jobs["uav"].astype(int), record=records.convert_tags(jobs["tag"]) if records else -1)
    outages = run.outages.assign(node=run.outages["node"].astype(int), failure=range(len(run.outages)))
    starts = outages[["node", "failure"]].assign(time_s=outages["start_s"] - _TOLERANCE_S)
    losses = pd.merge_asof(jobs.sort_values("time_s", kind="stable"), starts, on="time_s", by="node")
    if records:
        rows = records.read_failed_rows().drop(jobs["record"], errors="ignore").reset_index(names="record")
        losses = pd.concat([losses, _match_source_failures(rows, outages)])
    losses = losses[["failure", "record", "time_s", "lost_s"]].dropna().astype({"failure": int, "record": int})
    has_record = losses["record"] >= 0
    totals = losses[has_record].groupby(["failure", "record"]).agg({"time_s": "max", "lost_s": "sum"}).reset_index()
    return pd.concat([totals, losses[~has_record]]).sort_values("failure", kind="stable")


def _match_source_failures(rows: pd.DataFrame, outages: pd.DataFrame) -> pd.DataFrame:
    """Assign each of the failed `rows` to the first outage of its source within its lifetime, if there is one."""
    ends = outages[["node", "failure", "end_s"]].assign(time_s=outages["start_s"]).sort_values("end_s")
    rows = pd.merge_asof(
        rows.sort_values("start_s"), ends, left_on="start_s", right_on="end_s", by="node", direction="forward"
    ).dropna(subset="failure")
    rows = rows[~(rows["time_s"] > rows["abandoned_s"] + _TOLERANCE_S)]
    return rows.assign(time_s=rows[["time_s", "start_s"]].max(axis=1), lost_s=0.0)
