"""The list of failures, and finding one on the map."""

import pandas as pd
import pytest
from playwright.sync_api import expect
from reporting.pages.page_actions import get_playback_time_s, get_rows
from support import make_layer, make_line_scenario, make_timed_requests

# Returns the texts that the next frame draws on a canvas.
CAPTURE_LABELS_SCRIPT = """() => {
    const [texts, context] = [[], view.map.getContext("2d")];
    context.fillText = (text) => texts.push(String(text));
    renderFrame(player.time_s);
    delete context.fillText;
    return texts;
}"""


@pytest.fixture(scope="module")
def swarm_directory(save_page):
    """200 UAVs on a line, of which about 40 fail for good."""
    return save_page(make_line_scenario(200, requests=[], failures={"mean_time_between": 90}))


def get_viewport(page):
    return page.evaluate("[viewport.zoom, ...viewport.centre]")


def get_map_centre(page):
    box = page.locator("#map").bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_failures_have_causes_and_losses_outside_the_activity_window(open_report, save_page):
    """UAV 0 fails while it computes request 0 and queues request 1, before the decision on request 2."""
    failures = {"events": [{"uav": 0, "at": 1.05, "until": 3}], "count": 1, "at": 4}
    scenario = make_line_scenario(2, requests=[make_timed_requests([1, 1, 1.02])], failures=failures)
    scenario["uavs"][0]["battery"] = "1 kJ"
    overrides = {"placement.decide": "epoch", "output.start": 15}
    directory = save_page(scenario, solver="local", overrides=overrides)
    page, empty_s = open_report(directory), pd.read_csv(directory / "uavs.csv")["empty_s"][0]
    losses = "3 requests, 50 ms of work: 0 (failed), 1 (failed), 2 (failed)"
    assert get_rows(page, "#failure-rows") == [
        ["#1 UAV 0", "1.05 s to 3 s", "scripted event", losses],
        ["#2 UAV 1", "4 s to the end", "batch failure", "nothing"],
        ["#3 UAV 0", f"{round(empty_s, 3):g} s to the end", "empty battery", "nothing"],
    ]
    page.get_by_label("Only those that lost something").check()
    assert len(get_rows(page, "#failure-rows")) == 1
    page.locator("#failure-rows").get_by_role("link", name="1", exact=True).click()
    expect(page.locator("#record-outcome")).to_contain_text("Failed (host_failed) at 1.05 s.")


@pytest.mark.parametrize("failure_s", [0.9, 1.05])
def test_failure_lists_a_request_that_had_not_reached_its_uav(open_report, save_page, failure_s):
    """The request arrives at 1 s. Its second layer is placed on UAV 2, which fails together with the unused UAV 1."""
    failures, placements = {"events": [{"uav": uav, "at": failure_s} for uav in (1, 2)]}, iter([[0, 2]])
    scenario = make_line_scenario(3, [make_layer()] * 2, requests=[make_timed_requests([1])], failures=failures)
    scenario["placement"]["decide"] = "arrival"

    def place_request(problem):
        return [next(placements, [0] * len(problem.requests[0].model.layers))]

    page = open_report(save_page(scenario, solver=place_request))
    assert [row[-1] for row in get_rows(page, "#failure-rows")] == ["nothing", "1 request: 0 (completed)"]
    expect(page.locator("#steps tr").nth(-3)).to_contain_text("detection of UAV 2's failure")


def test_failure_link_shows_its_numbered_marker_and_details(open_report, swarm_directory):
    page = open_report(swarm_directory)
    outages = pd.read_csv(swarm_directory / "activity.csv").query("kind == 'outage'")
    assert [row[0] for row in get_rows(page, "#failure-rows")] == [
        f"#{index + 1} UAV {uav}" for index, uav in enumerate(outages["node"])
    ]
    index, outage = next(outages.query("50 < node < 150").iterrows())
    uav = outage["node"]
    assert str(uav) not in page.evaluate(CAPTURE_LABELS_SCRIPT)
    page.get_by_role("link", name=f"#{index + 1} UAV {uav}").click()
    expect(page.locator("#selection")).to_contain_text(f"Failure {index + 1}: UAV {uav}, random failure")
    assert get_playback_time_s(page) == pytest.approx(outage["start_s"])
    assert {str(uav), f"#{index + 1}"} <= set(page.evaluate(CAPTURE_LABELS_SCRIPT))
    page.mouse.move(*get_map_centre(page))
    expect(page.get_by_role("tooltip")).to_contain_text(f"UAV {uav} at (")
    expect(page.get_by_role("tooltip")).to_contain_text(f"Down: failure {index + 1}, random failure")
    page.mouse.move(0, 0)
    expect(page.get_by_role("tooltip")).to_be_hidden()
    page.touchscreen.tap(*get_map_centre(page))
    expect(page.get_by_role("tooltip")).to_contain_text(f"UAV {uav} at")


def test_mouse_and_keyboard_zoom_and_pan(open_report, swarm_directory):
    page = open_report(swarm_directory, "t=0")
    (x, y), initial_viewport = get_map_centre(page), get_viewport(page)
    page.mouse.move(x + 100, y)
    label = page.locator("#tooltip b").inner_text()
    page.mouse.wheel(0, -200)
    page.wait_for_function("() => viewport.zoom === 2.25")
    expect(page.locator("#tooltip b")).to_have_text(label)  # the point under the pointer stays there
    page.mouse.down()
    page.mouse.move(x - 50, y, steps=2)
    page.mouse.up()
    page.mouse.move(x - 50, y + 1)
    expect(page.locator("#tooltip b")).to_have_text(label)
    _, centre_x, _ = get_viewport(page)
    for key in ("+", "ArrowLeft"):
        page.keyboard.press(key)
    assert get_viewport(page)[0] == 3.375
    assert get_viewport(page)[1] < centre_x
    page.get_by_role("button", name="Show the whole map").click()
    assert get_viewport(page) == initial_viewport


def test_touch_pinches_and_pans(open_report, swarm_directory):
    page = open_report(swarm_directory, "t=0", width_px=390)
    session, (x, y) = page.context.new_cdp_session(page), get_map_centre(page)

    def drag_fingers(start_offsets_px, end_offsets_px):
        for kind, offsets_px in (("touchStart", start_offsets_px), ("touchMove", end_offsets_px), ("touchEnd", ())):
            points = [{"x": x + offset_px, "y": y, "id": index} for index, offset_px in enumerate(offsets_px)]
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    drag_fingers([-30, 30], [-90, 90])
    zoom, centre_x, _ = get_viewport(page)
    assert zoom == pytest.approx(3)
    drag_fingers([0], [60])
    assert get_viewport(page)[1] == pytest.approx(centre_x - 60 / page.evaluate("getProjection().scale"), rel=1e-3)


def test_building_is_drawn_sharply_at_any_zoom(open_report, save_page):
    """The building is 4 cm wide, a fifth of a pixel at first, and at the centre of the map."""
    building = {"corners": [[49.98, -5], [50.02, 5]], "height": 1}
    scenario = make_line_scenario(requests=[], radio={"model": "free_space", "buildings": [building]})
    page = open_report(save_page(scenario), "t=0")
    expect(page.locator("#map-legend")).to_contain_text("Building")
    page.evaluate("backgroundImage.decode().then(() => transformMap(100))")
    script = "map => [...map.getContext('2d').getImageData(map.width / 2, 50, 14, 1).data]"
    red_values = page.locator("#map").evaluate(script)[::4]
    assert (red_values[:9], red_values[12:]) == ([153] * 9, [255] * 2)
