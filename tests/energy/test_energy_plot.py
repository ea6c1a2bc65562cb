"""The energy plot shows the values in the result files."""

import pytest
from support import make_line_scenario

import uavsim
from uavsim.reporting import style
from uavsim.reporting.energy import plot_energy
from uavsim.reporting.run_data import RunData
from uavsim.results import SavedRun


def plot_run_energy(output_directory, uavs, **tables):
    uavs = [{"memory": "1 GB", "compute": 1e10, "hover_power": 90, **uav_keys} for uav_keys in uavs]
    uavsim.run(make_line_scenario(uavs=uavs, requests=[], **tables), out=output_directory, plots=False)
    with style.use_paper_style():
        figure = plot_energy(RunData(SavedRun(output_directory)))
        style.freeze_layout(figure)
    return figure.axes


def test_charge_curve_ends_at_depletion(tmp_path):
    energy_axes, power_axes = plot_run_energy(tmp_path, [{"battery": "0.26 Wh"}, {}, {"battery": "1 Wh"}])
    small_battery_curve, large_battery_curve = energy_axes.collections[0].get_segments()
    assert [*small_battery_curve[0], *small_battery_curve[-1], *large_battery_curve[-1]] == pytest.approx(
        [0, 0.26, 10.4, 0, 20, 0.5]
    )
    assert power_axes.lines[0].get_ydata()[[0, -1]] == pytest.approx([90, 60])


def test_consumed_energy_is_plotted_without_batteries(tmp_path):
    energy_axes, _ = plot_run_energy(tmp_path, [{"count": 2}])
    assert [curve[-1].tolist() for curve in energy_axes.collections[0].get_segments()] == [[20, 1800]] * 2


def test_message_is_shown_if_flight_time_is_zero(tmp_path):
    _, power_axes = plot_run_energy(tmp_path, [{}], failures={"events": [{"uav": 0, "at": 0}]})
    assert power_axes.texts[0].get_text() == "No UAV flew"
