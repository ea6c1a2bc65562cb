"""The plots and the report of a split run."""

import pandas as pd
from pytest import approx

import uavsim
from uavsim.missions.split.mission import SplitMission
from uavsim.reporting import gantt, style
from uavsim.reporting.run_data import RunData
from uavsim.results import SavedRun


def test_gantt_chart_spans_one_reading_when_latency_is_short(tmp_path):
    uavsim.run("split_buoys", overrides={"duration": 5}, out=tmp_path, plots=False)
    with style.use_paper_style():
        (axes,) = gantt.plot_gantt(RunData(SavedRun(tmp_path))).axes
    assert axes.get_xlim() == approx((0, 1.1 * pd.read_csv(tmp_path / "readings.csv")["latency_s"][0]))


def test_report_states_unfinished_reading_count(tmp_path):
    uavsim.run("split_buoys", overrides={"duration": 1.001, "drain": 0}, out=tmp_path, plots=False)
    saved_run = SavedRun(tmp_path)
    notes = SplitMission.build_report_notes(saved_run.summary, saved_run.scenario)
    assert "Of 6 readings, 3 were unfinished" in notes[0]
