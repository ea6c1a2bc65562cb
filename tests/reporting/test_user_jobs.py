"""Reports of runs with jobs that belong to no request: plug-in mission jobs and user-submitted jobs."""

from types import SimpleNamespace

import pandas as pd
import pytest
from patches import skip_run_plots
from support import make_line_scenario, make_timed_requests

import uavsim
from uavsim.io.plugins import find_entry_points
from uavsim.reporting import gantt, style
from uavsim.reporting.html.replay import build_replay_data
from uavsim.reporting.run_data import RunData
from uavsim.results import SavedRun


def relay_image(simulation, tag=None):
    """Compute on UAV 0 from 0 to 0.5 s, and send to the ground station until 0.7 s."""
    yield simulation.compute(0, duration_s=0.5, tag=tag)
    yield simulation.send(0, "ground", bits=2e6, tag=tag)


class RelayMission(uavsim.Mission):
    def run(self, simulation):
        yield from relay_image(simulation)


def load_report_data(directory):
    """Return the replay's jobs as (request id, legend name), and the Gantt chart's time window."""
    assert (directory / "report.html").is_file()
    run = RunData(SavedRun(directory))
    data, _ = build_replay_data(run)
    names = [data["models"][index]["name"] for index in data["work"]["model"]]
    with style.use_paper_style():
        return list(zip(data["work"]["record"], names, strict=True)), gantt.plot_gantt(run).axes[0].get_xlim()


def test_plugin_mission_with_untagged_jobs_is_reported(tmp_path, monkeypatch):
    entry_point = SimpleNamespace(name="relay", module="relay_plugin", load=lambda: RelayMission)
    monkeypatch.setitem(find_entry_points("uavsim.missions"), "relay", entry_point)
    scenario = {key: make_line_scenario()[key] for key in ("duration", "uavs", "radio")} | {"relay": {}}
    uavsim.run(scenario, out=tmp_path)
    assert pd.read_csv(tmp_path / "activity.csv")["tag"].isna().tolist() == [True, True]
    assert load_report_data(tmp_path) == ([(-1, "relay")] * 2, pytest.approx((0, 0.7), abs=1e-5))
    assert uavsim.check({"scenario": scenario}).report_layout["metrics"] == ["energy_j"]


@pytest.mark.parametrize(("tag", "has_request"), [(None, True), (1, False), (1, True), (2**47 - 1, True)])
def test_user_jobs_in_inference_run_are_not_attributed_to_requests(tag, has_request, tmp_path):
    simulation = uavsim.Simulation(make_line_scenario(requests=[make_timed_requests([4])] if has_request else []))
    simulation.env.process(relay_image(simulation, tag))
    with skip_run_plots():  # only the Gantt chart reads tags, and `load_report_data` draws it
        uavsim.save(simulation.finish(), tmp_path)
    jobs, window_s = load_report_data(tmp_path)
    assert jobs == [(-1, "other jobs")] * 2 + [(0, "net")] * 2 * has_request
    assert window_s == pytest.approx((0, 1.1 * (4.3 if has_request else 0.7)), abs=1e-5)
