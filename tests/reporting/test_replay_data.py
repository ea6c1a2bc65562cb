"""The replay data is bounded in size and complete within its windows, and notes describe each truncation."""

import numpy as np
import pandas as pd
import pytest

import uavsim
from uavsim.reporting.html import replay, replay_map
from uavsim.reporting.run_data import RunData
from uavsim.results import SavedRun


def load_replay_data(directory):
    data, notes = replay.build_replay_data(RunData(SavedRun(directory)))
    return data, " ".join(notes)


def select_active_rows(rows, time_s):
    return rows[(rows["start_s"] <= time_s) & (time_s < rows["end_s"])]


def to_frame(columns):
    return pd.DataFrame({name: column for name, column in columns.items() if name not in ("window_s", "is_truncated")})


def test_short_run_is_complete_and_merged_links_match_csv(fire_directory):
    data, notes = load_replay_data(fire_directory)
    assert notes == ""
    logged_rows, merged_rows = (
        pd.read_csv(fire_directory / "links.csv", dtype={"node": str, "peer": str}),
        to_frame(data["links"]),
    )
    logged_rows[["node", "peer"]] = logged_rows[["node", "peer"]].replace("ground", "15").astype(int)
    assert len(merged_rows) < len(logged_rows) / 5
    for time_s in np.random.default_rng(0).uniform(0, 30, 20):
        expected_rows, actual_rows = select_active_rows(logged_rows, time_s), select_active_rows(merged_rows, time_s)
        for query in ("to_ground >= 0", "to_ground == 1"):
            pairs = {tuple(sorted(pair)) for pair in expected_rows.query(query)[["node", "peer"]].to_numpy()}
            assert sorted(map(tuple, actual_rows.query(query)[["node", "peer"]].to_numpy())) == sorted(pairs)


def test_row_limit_shortens_window_and_keeps_all_rows_in_it(fire_directory, monkeypatch):
    monkeypatch.setattr(replay, "_MAX_ROW_COUNT", 300)
    monkeypatch.setattr(replay, "_MAX_EXTENDED_ROW_COUNT", -1)
    data, notes = load_replay_data(fire_directory)
    _, window_end_s = data["work"]["window_s"]
    logged_rows = pd.read_csv(fire_directory / "activity.csv").query(f"kind != 'outage' and start_s < {window_end_s}")
    assert 250 < len(logged_rows) <= len(data["work"]["record"]) == 300
    assert data["work"]["record"][: len(logged_rows)] == logged_rows["tag"].tolist()
    assert f"Tensors and load are shown from 0 s to {window_end_s:g} s" in notes


def test_long_flight_is_sampled_more_finely_in_activity_window(tmp_path, monkeypatch):
    monkeypatch.setattr(replay_map, "_MAX_POSITION_COUNT", 15 * 20)
    overrides = {"duration": 100, "requests.0.count": 1, "output.start": 50, "output.max_rows": 8}
    uavsim.run("crowded_15uav", solver="local", overrides=overrides, out=tmp_path, plots=False)
    data, notes = load_replay_data(tmp_path)
    frame_times_s = data["map"]["frame_times_s"]
    assert len(frame_times_s) <= 22
    assert {0, 50, 51, 52, 100} <= set(frame_times_s)
    assert "sampled every 10 s (every 1 s where tensors are shown)" in notes
    track_m, ground_m = (
        np.reshape(data["map"]["tracks"][node], (-1, 2)) * data["map"]["grid_step_m"] for node in (7, 15)
    )
    positions = pd.read_csv(tmp_path / "positions.csv").query("uav == 7").set_index("time_s").loc[frame_times_s]
    assert track_m - ground_m == pytest.approx(positions[["x_m", "y_m"]].to_numpy(), abs=0.02)
