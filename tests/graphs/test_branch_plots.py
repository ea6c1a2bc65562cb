"""Branches in the Gantt chart and the replay."""

from graphs.strip_swarm import add_fused_strips, make_scenario, make_solver
from matplotlib.collections import LineCollection

import uavsim
from uavsim.reporting.gantt import plot_gantt
from uavsim.reporting.html.replay import build_replay_data
from uavsim.reporting.run_data import RunData
from uavsim.results import SavedRun


def test_plots_show_the_parts_and_hops_of_a_split_request(tmp_path):
    uavsim.run(make_scenario(times_s=[0, 0.5]), solver=make_solver(add_fused_strips), out=tmp_path, plots=False)
    run = RunData(SavedRun(tmp_path))
    (axes,) = plot_gantt(run).axes
    labels = {text.get_text(): round(text.get_position()[1]) for text in axes.texts if text.get_text().isdigit()}
    assert labels == {"0": 1, "1": 2}
    (hop_lines,) = (item for item in axes.collections if isinstance(item, LineCollection) and item.get_alpha())
    assert sorted(line[0, 0].round(6) for line in hop_lines.get_segments()) == [0.8, 0.8, 2.7, 2.7, 3.3]
    assert sorted(build_replay_data(run)[0]["work"]["part"]) == [-1] * 4 + [0] * 6 + [1] * 6
