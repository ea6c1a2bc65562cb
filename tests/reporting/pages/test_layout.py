"""The pages at the widths of a phone and a laptop, and what their headers say."""

import pandas as pd
import pytest
from playwright.sync_api import expect
from reporting.pages.page_actions import find_clipped_elements, get_rows, seek_to
from support import make_line_scenario, make_timed_requests


@pytest.mark.parametrize("width_px", [390, 1280])
def test_nothing_is_clipped(open_report, fire_directory, special_names_run, controlled_directory, width_px):
    for directory, time_s in ((fire_directory, 5.1), (special_names_run[0], 0.05), (controlled_directory, 0.001)):
        page = open_report(directory, width_px=width_px)
        seek_to(page, time_s)
        assert find_clipped_elements(page) == []


def test_stacked_table_labels_each_value(open_report, special_names_run):
    directory, names = special_names_run
    cells = open_report(directory, width_px=390).locator(".stacked tr", has_text="Mean latency").locator("td")
    assert cells.evaluate_all("cells => cells.map(cell => cell.dataset.label)")[2:] == names


@pytest.mark.parametrize("width_px", [390, 1280])
def test_map_and_controls_fit_on_one_screen(open_report, fire_directory, width_px):
    page = open_report(fire_directory, "t=1", width_px)
    for selector in ("#map", "#play", "#speed", "#typed-time", "#slider"):
        expect(page.locator(selector)).to_be_in_viewport(ratio=0.99)


def test_header_names_the_scenario_and_the_share_on_time(open_report, save_page, fire_directory):
    expect(open_report(fire_directory).locator("h1")).to_have_text("fire_15uav: 15 UAVs under greedy, seed 1")
    page = open_report(save_page(make_line_scenario(requests=[make_timed_requests([0] * 4, deadline=0.4)])))
    expect(page.locator("header")).to_contain_text("Delivered: 100%. On time: 25%.")


def test_split_report_names_sensors_that_do_worse_than_their_last_value(open_report, save_page):
    pytest.importorskip("torch")
    directory = save_page("split_buoys")
    errors = pd.read_csv(directory / "readings.csv").groupby("sensor").mean(numeric_only=True)
    ratio = errors["squared_error"] / errors["last_value_squared_error"]
    page = open_report(directory, width_px=390)
    assert (ratio > 1).sum() == 1
    expect(page.get_by_text("Sensors that do worse than repeating their last value: 1 of 3.")).to_be_in_viewport()
    worst_row = get_rows(page, "#section-1 tbody")[0]
    assert (worst_row[0], worst_row[-1]) == (str(ratio.idxmax()), f"{ratio.max() - 1:.1%} worse")
