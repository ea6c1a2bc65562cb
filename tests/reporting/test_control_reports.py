"""Plots, the replay's data and the summary of runs with users, controlled flights and beacons."""

import numpy as np
import pandas as pd
import pytest
from support import invoke_cli

import uavsim
from uavsim.errors import InputError
from uavsim.reporting import energy, flight, gantt, style
from uavsim.reporting.html.replay import build_replay_data
from uavsim.reporting.run_data import RunData
from uavsim.reporting.summary import format_summary_table
from uavsim.results import SavedRun


@pytest.fixture
def run(controlled_directory):
    with style.use_paper_style():
        yield RunData(SavedRun(controlled_directory))


def get_legend_labels(figure):
    (legend,) = figure.legends
    return [text.get_text() for text in legend.get_texts()]


def test_map_shows_the_commanded_flight_and_the_users(run, controlled_directory):
    figure = flight.plot_flight_paths(run)
    assert {"Path", "User", "User's path"} < set(get_legend_labels(figure))
    uav_paths, user_paths = figure.axes[0].collections
    assert uav_paths.get_segments()[0][[0, -1]].tolist() == [[100, 100], [300, 100]]
    assert len(user_paths.get_segments()) == 1
    (users,) = (line for line in figure.axes[0].lines if line.get_marker() == "D")
    final_rows = pd.read_csv(controlled_directory / "user_positions.csv").groupby("user").last()
    assert np.array_equal(users.get_xydata(), final_rows[["x_m", "y_m"]])


def test_gantt_chart_has_rows_for_users_and_a_bar_for_each_beacon(run, controlled_directory):
    figure = gantt.plot_gantt(run)
    (axes,) = figure.axes
    assert [label.get_text() for label in axes.get_yticklabels()] == ["UAV 0", "Ground", "User 0", "User 1"]
    beacons = pd.read_csv(controlled_directory / "activity.csv").query("kind == 'beacon'")
    bars = axes.collections[get_legend_labels(figure).index("Beacon")].get_paths()
    expected_starts_s = beacons.loc[beacons["start_s"].between(*axes.get_xlim()), "start_s"]
    assert [bar.vertices[0, 0] for bar in bars] == expected_starts_s.tolist() != []


def test_user_energy_bars_stack_to_each_total(run, controlled_directory):
    users = pd.read_csv(controlled_directory / "users.csv")
    compute_bars, radio_bars = energy.plot_user_energy(run).axes[0].patches
    assert compute_bars.get_data().values.tolist() == users["compute_j"].tolist()
    assert radio_bars.get_data().values == pytest.approx(users["compute_j"] + users["radio_j"])
    assert (controlled_directory / "figures" / "user_energy.pdf").is_file()


def test_replay_tracks_follow_the_flight_and_the_users(run, controlled_directory):
    data, _ = build_replay_data(run)
    grid_step_m, times_s = data["map"]["grid_step_m"], data["map"]["frame_times_s"]
    tracks_m = [np.reshape(track, (-1, 2)) * grid_step_m + run.map_bounds_m[0] for track in data["map"]["tracks"]]
    assert tracks_m[0][:, 0] == pytest.approx(100 + 20 * np.array(times_s), abs=grid_step_m)
    assert np.vstack(tracks_m[2:3]) == pytest.approx(np.array([[200, 50]]), abs=grid_step_m)
    rows = pd.read_csv(controlled_directory / "user_positions.csv").query("user == 'user1'")
    assert tracks_m[3] == pytest.approx(rows[["x_m", "y_m"]].to_numpy(), abs=grid_step_m)
    assert len(data["beacons"]["node"]) == run.summary["beacons"]


def test_summary_shows_the_controller_nonzero_clip_counts_and_beacons(run):
    header, rows = format_summary_table(run.summary)
    assert header[0] == "fly_east, seed 1"
    assert format_summary_table(run.summary | {"solve_s": 0.1})[0][0] == "fly_east and queue_aware, seed 1"
    values = {label.strip(): value for label, value in rows}
    assert {label: value for label, value in values.items() if "clipped" in label} == {"clipped: speed": "10"}
    assert (values["Control steps"], values["Beacons"]) == (str(run.summary["control_steps"]), "40")
    assert float(values["Users' energy (J)"]) == pytest.approx(run.summary["user_energy_j"], rel=1e-3)


def test_missing_user_track_names_the_file(controlled_directory, tmp_path):
    directory = controlled_directory.copy(tmp_path / "copy")
    pd.read_csv(path := directory / "user_positions.csv").query("user == 'user1'").to_csv(path, index=False)
    with pytest.raises(InputError, match=r"user_positions\.csv.*expected users 0 to 1, but found 1"):
        build_replay_data(RunData(SavedRun(directory)))


def test_report_of_an_incomplete_run_is_refused_with_the_cause(tmp_path):
    with pytest.raises(uavsim.errors.ControllerError):
        uavsim.run("edge_3uav", controller=lambda observation: {} if observation.time_s < 2 else 1 / 0, out=tmp_path)
    result = invoke_cli("report", tmp_path)
    assert result.exit_code and "is an incomplete run" in result.output
