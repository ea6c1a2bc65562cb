"""The lookup of a record, and its timeline."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from llm import tiny_model
from patches import skip_run_plots
from playwright.sync_api import expect
from reporting.pages.page_actions import get_node_rows, get_playback_time_s, get_rows
from support import make_edge_scenario, make_line_scenario, make_task_requests, make_timed_requests

import uavsim
from uavsim.reporting.html import records, replay

STORED_RUNS_DIRECTORY = Path(__file__).parents[2] / "stored/version_1/runs"
# Returns the total duration of each kind of step, and of the loads, for each record.
SUM_STEPS_SCRIPT = """records.ids.map((id) => {
    const steps = buildSteps(getRecord(id));
    const groups = Object.groupBy(steps, (step) => step.kind);
    groups.load = steps.filter((step) => step.text.includes("weights to load"));
    return Object.fromEntries(Object.entries(groups).map(([kind, items]) => [`${kind}_s`, sumDurations(items)]));
})"""


def look_up(page, text):
    page.locator("#record-id").fill(str(text))
    page.keyboard.press("Enter")


def test_timelines_add_up_to_the_components_in_requests_csv(open_report, save_page):
    failures = {"events": [], "mean_time_between": "30 s", "mean_repair": "3 s"}
    ground = {"position": [200, 200, 2], "memory": "1 GB", "compute": "20 GMAC/s", "delay": "20 ms"}
    directory = save_page("fire_15uav", overrides={"duration": 30, "ground": ground, "failures": failures})
    rows = pd.read_csv(directory / "requests.csv").dropna(subset="latency_s")
    totals_s = pd.DataFrame(open_report(directory).evaluate(SUM_STEPS_SCRIPT)).fillna(0).loc[rows.index]
    totals_s["load_s"] = totals_s["load_s"].where(rows["restarts"] == 0, rows["load_s"])
    columns = ["wait_s", "queue_s", "compute_s", "transfer_s", "lost_s", "load_s"]
    assert (rows[columns].max() > 0.01).all()
    pd.testing.assert_frame_equal(totals_s[columns], rows[columns], atol=1e-5, rtol=0)


def test_restarted_request_shows_each_step_and_moves_the_replay(open_report, save_page):
    """A request of UAV 0 is placed on UAV 1, which fails after 50 ms of work, and then on UAV 0."""
    hosts = iter([1, 0])
    failures = {"events": [{"uav": 1, "at": 0.25}], "detection": 0.5}
    scenario = make_line_scenario(2, requests=[make_timed_requests([0])], failures=failures)
    scenario["placement"]["decide"] = "arrival"
    page = open_report(save_page(scenario, solver=lambda _: [[next(hosts)]]), "request=0")
    assert get_rows(page, "#steps") == [
        ["+0 s", "200 ms", "Sending from UAV 0 to UAV 1"],
        ["+200 ms", "50 ms", "Computing on UAV 1 (lost)"],
        ["+250 ms", "", "Interrupted, as UAV 1 is down (failure 1)"],
        ["+250 ms", "500 ms", "Waiting for the detection of UAV 1's failure (failure 1)"],
        ["+750 ms", "100 ms", "Restart: Computing on UAV 0"],
        ["+850 ms", "200 ms", "Sending from UAV 0 to Ground"],
    ]
    expect(page.locator("#record-outcome")).to_contain_text("Completed after 1.05 s, with 1 restart.")
    page.get_by_role("link", name="+750").click()
    expect(page.locator("#selection")).to_contain_text("Request 0: Restart: Computing on UAV 0.")
    expect(page.locator("#map")).to_be_in_viewport(ratio=0.99)
    assert (get_playback_time_s(page), get_node_rows(page)[0][3]) == (0.75, "computing request 0, net")
    page.go_back()
    expect(page.locator("#slider")).to_have_value("0")


def test_lists_and_ids_match_requests_csv(open_report, fire_directory):
    page, rows = open_report(fire_directory), pd.read_csv(fire_directory / "requests.csv")
    slowest_ids = rows["latency_s"].nlargest(100).index.tolist()
    assert [int(row[0]) for row in get_rows(page, "#record-list-rows")] == slowest_ids
    expect(page.locator("#record-title")).to_contain_text(f"Request {slowest_ids[0]},")
    page.locator("#record-list").select_option("Undelivered")
    undelivered_rows = rows[rows["latency_s"].isna()][["request", "status", "reason"]].astype(str).head(100)
    assert get_rows(page, "#record-list-rows")[:100] == undelivered_rows.to_numpy().tolist()
    page.locator("#record-list-rows a").first.click()
    expect(page.locator("#record-outcome")).to_contain_text(f"({undelivered_rows['reason'].iloc[0]}) at")
    look_up(page, " 123 ")
    expect(page.locator("#record-title")).to_have_text(f"Request 123, {rows['model'][123]}")
    assert page.url.endswith("#request=123")
    for text in (len(rows), "<b>x"):
        look_up(page, text)
        expected = f'There is no request "{text}". The ids are 0 to {len(rows) - 1}.'
        expect(page.locator("#record-error")).to_have_text(expected)
        expect(page.locator("#record")).to_be_hidden()


def test_split_request_shows_its_branches(open_report, save_page):
    task = {"input": "2 Mbit", "cycles_per_bit": 1000, "divisible": True}
    scenario = make_edge_scenario(requests=[make_task_requests([0], task=task, deliver_to="source")])
    page = open_report(save_page(scenario, controller=lambda _: {"offload": {"user0": (0, 0.6)}}))
    steps = [row[1:] for row in get_rows(page, "#steps")]
    assert ["800 ms", "Part 1: Computing on User 0"] in steps
    assert ["240 ms", "Part 0: Computing on UAV 0"] in steps
    assert sorted(page.locator("#lanes > span:not(:empty)").all_inner_texts()) == ["UAV 0", "User 0"]


def test_members_of_a_batch_show_its_steps(open_report, save_page, tmp_path):
    """Three generations of 10 tokens arrive together, so all have the same prefill and 9 decode steps."""
    (tmp_path / "config.json").write_text(json.dumps(tiny_model.CONFIG))
    scenario = tiny_model.make_scenario(str(tmp_path / "config.json"), times=[0, 0, 0], prompt_tokens=4)
    page = open_report(save_page(scenario), "generation=2")
    expected_s = sum(tiny_model.compute_step_s([step] * 3) for step in [(4, 0), *((1, 4 + n) for n in range(9))])
    assert [totals["compute_s"] for totals in page.evaluate(SUM_STEPS_SCRIPT)] == pytest.approx([expected_s] * 3)
    expect(page.locator("#record-note")).to_contain_text("in a batch")
    assert page.evaluate("waitSteps") == []


def test_omitted_rows_and_steps_are_reported(open_report, save_page, monkeypatch):
    """Request 51 is the slowest, request 30 is beyond the page's window, and request 60 is beyond the log's."""
    monkeypatch.setattr(records, "_MAX_CELL_COUNT", 18 * 40)
    monkeypatch.setattr(records, "_MAX_RANKED_COUNT", 2)
    monkeypatch.setattr(replay, "_MAX_ROW_COUNT", 20)
    requests = [make_timed_requests(sorted([*range(60), 50, 59]))]
    scenario = make_line_scenario(duration=70, requests=requests, output={"max_rows": 110})
    page = open_report(save_page(scenario))
    expect(page.get_by_text("the page has 40 of the 62 rows of requests.csv")).to_be_visible()
    for request_id, selector, expected in (
        (51, "#steps", "Queued for the processor of UAV 0"),
        (30, "#record-note", "This page omits some of its steps"),
        (61, "#record-note", "activity.csv. To see them, run the scenario with --set output.start=59"),
        (45, "#record-error", "See requests.csv for request 45."),
    ):
        look_up(page, request_id)
        expect(page.locator(selector)).to_contain_text(expected)


@pytest.mark.parametrize(("mission", "noun"), [("inference", "request"), ("staged", "task"), ("split", "reading")])
def test_records_of_format_version_1_are_looked_up(open_report, mission, noun, tmp_path):
    directory = shutil.copytree(STORED_RUNS_DIRECTORY / mission, tmp_path / "stored")
    with skip_run_plots():
        uavsim.report(directory)
    page = open_report(directory, f"{noun}=1")
    expect(page.locator("#record-title")).to_contain_text(f"{noun.capitalize()} 1")
    expect(page.locator("#steps")).to_contain_text("Computing on")
    expect(page.get_by_text("These result files have no queue times")).to_be_visible()
    if mission == "inference":
        assert get_rows(page, "#steps")[0] == ["+0 s", "946.9 ms", "Waiting or queued"]
        assert get_rows(page, "#failure-rows")[0] == ["#1 UAV 2", "1.3 s to 2.6 s", "scripted event", "not recorded"]
