"""The replay: its state, controls and text."""

import pytest
from patches import skip_run_plots
from playwright.sync_api import expect
from reporting.pages.page_actions import get_node_rows, get_playback_time_s, seek_to
from support import make_line_scenario, make_timed_requests

import uavsim
from uavsim.reporting.html.page import write_page
from uavsim.reporting.mission_report import ReportSection
from uavsim.results.formatting import FormattedTable

BLUE, RED = (0x00, 0x72, 0xB2), (0xD5, 0x5E, 0x00)
# Returns x / width of each pixel that has the colour, excluding the rows covered by the line between the nodes.
FIND_COLOUR_SCRIPT = """(canvas, colour) => {
    const context = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
    context.drawImage(canvas, 0, 0);
    const { data, width, height } = context.getImageData(0, 0, canvas.width, canvas.height);
    const xs = [];
    for (let index = 0; index < width * height; index++) {
        const matches = [...colour, 255].every((value, channel) => data[4 * index + channel] === value);
        if (matches && Math.abs(index / width - height / 2) > 3) xs.push((index % width) / width);
    }
    return xs;
}"""


def capture_map(page):
    return page.locator("#map").evaluate("canvas => canvas.toDataURL()")


def find_colour_x_m(page, colour):
    """Return the mean x of the pixels of `colour` on the single-request map, which spans -5 m to 105 m."""
    fractions = page.locator("#map").evaluate(FIND_COLOUR_SCRIPT, colour)
    return 110 * sum(fractions) / len(fractions) - 5 if fractions else None


def test_seeking_renders_state_at_selected_time(open_report, single_request_directory):
    page = open_report(single_request_directory)
    seek_to(page, 0.25)
    assert get_node_rows(page)[0] == ["UAV 0", "100%", "", "computing request 0, net"]
    assert find_colour_x_m(page, BLUE) == pytest.approx(100, abs=1)
    seek_to(page, 1)
    assert get_node_rows(page) == [
        ["UAV 0", "50%", "", "sending to Ground"],
        ["Ground", "0%", "", "receiving from UAV 0"],
    ]
    assert find_colour_x_m(page, BLUE) == pytest.approx(75, abs=1)
    seek_to(page, 2)
    assert (find_colour_x_m(page, BLUE), find_colour_x_m(page, RED)) == (pytest.approx(25, abs=1), None)
    expect(page.locator("#status")).to_contain_text("Tensors in flight: 1.Links drawn: 1.Down: 0.")
    seek_to(page, 6)
    assert (find_colour_x_m(page, BLUE), find_colour_x_m(page, RED)) == (None, pytest.approx(100, abs=1))
    expect(page.locator("#status")).to_contain_text("Tensors in flight: 0.Links drawn: 0.Down: 1.")
    seek_to(page, 9)
    assert find_colour_x_m(page, RED) is None


def test_play_advances_time_and_pause_stops_it(open_report, fire_directory):
    page = open_report(fire_directory)
    initial_image = capture_map(page)
    page.get_by_role("button", name="Play").click()
    expect(page.locator("#slider")).not_to_have_value("0")
    page.get_by_role("button", name="Pause").click()
    paused_image, paused_s = capture_map(page), get_playback_time_s(page)
    page.wait_for_timeout(150)
    assert initial_image != paused_image == capture_map(page)
    assert get_playback_time_s(page) == paused_s > 0
    page.get_by_label("Speed").select_option("1000")
    page.get_by_role("button", name="Play").click()
    expect(page.get_by_role("button", name="Play")).to_be_visible()  # playback stops at the end of the run
    assert get_playback_time_s(page) >= 30


def test_keyboard_controls_playback(open_report, single_request_directory):
    page = open_report(single_request_directory)
    page.locator("#play").focus()
    for _ in range(3):
        page.keyboard.press("Tab")
    expect(page.locator("#slider")).to_be_focused()
    page.get_by_label("Speed").select_option("10")
    for key, time_s in (("ArrowRight", 1), ("ArrowRight", 2), ("ArrowLeft", 1), ("End", 20), ("Home", 0)):
        page.keyboard.press(key)
        expect(page.locator("#clock")).to_have_text(f"{time_s}.000 s of 20 s")
    page.get_by_label("Speed").select_option("0.01")
    page.keyboard.press("Space")
    expect(page.locator("#slider")).not_to_have_value("0")
    page.keyboard.press("Space")
    expect(page.locator("#play")).to_have_text("Play")


def test_page_contains_summary_and_images(open_report, single_request_directory):
    page = open_report(single_request_directory)
    expect(page.get_by_role("row", name="Mean latency (s)")).to_contain_text("2.500")
    assert (
        page.locator("figure img").evaluate_all("images => images.map(image => image.naturalWidth > 1000)")
        == [True] * 6
    )


def test_model_names_are_escaped(open_report, special_names_run):
    directory, names = special_names_run
    page = open_report(directory)
    assert page.locator(".legend .model").all_inner_texts() == names
    assert page.locator(".table th").all_inner_texts()[2:] == names
    for request_id, name in enumerate(names):
        seek_to(page, request_id + 0.05)
        assert get_node_rows(page)[0][3] == f"computing request {request_id}, {name}"
        page.evaluate(f"location.hash = 'request={request_id}'")
        expect(page.locator("#record-title")).to_have_text(f"Request {request_id}, {name}")


@pytest.mark.parametrize(("request_count", "expected_load"), [(2, "50%"), (4, "100%")])
def test_load_counts_each_batch_as_one_core(open_report, save_page, request_count, expected_load):
    scenario = make_line_scenario(requests=[make_timed_requests([0] * request_count)])
    scenario["uavs"][0] |= {"cores": 2, "batching": {"max_size": 2, "marginal_cost": 0.5}}
    page = open_report(save_page(scenario))
    seek_to(page, 0.25)
    assert get_node_rows(page)[0] == ["UAV 0", expected_load, "", f"computing {request_count} jobs"]


def test_load_is_blank_outside_activity_window(open_report, save_page):
    scenario = make_line_scenario(
        30, requests=[make_timed_requests(list(range(20)))], output={"start": 5, "max_rows": 4}
    )
    page = open_report(save_page(scenario))
    expect(page.get_by_text("Tensors and load are shown from 5 s to 6.3 s of 20 s")).to_be_visible()
    assert get_playback_time_s(page) == 5
    seek_to(page, 10.05)
    expect(page.locator("#status")).to_contain_text("No tensors or load are logged at this time.")
    assert [load for _, load, *_ in get_node_rows(page)] == [""] * 20


def test_run_without_requests_shows_idle_nodes(open_report, save_page):
    page = open_report(save_page(make_line_scenario(requests=[])))
    expect(page.get_by_text("There were no requests.")).to_be_visible()
    seek_to(page, 20)
    assert get_node_rows(page) == [["UAV 0", "0%", "", ""], ["Ground", "0%", "", ""]]


def test_user_job_is_shown_without_request(open_report, tmp_path):
    simulation = uavsim.Simulation(make_line_scenario(requests=[make_timed_requests([1])]))
    simulation.compute(0, duration_s=0.5)
    with skip_run_plots():
        page = open_report(uavsim.save(simulation.finish(), tmp_path / "run").directory)
    assert page.locator(".legend .model").all_inner_texts() == ["net", "other jobs"]
    for time_s, expected in ((0.25, "computing"), (1.05, "computing request 0, net")):
        seek_to(page, time_s)
        assert get_node_rows(page)[0][3] == expected


def test_write_page_escapes_all_strings(open_report, single_request_directory, tmp_path):
    text = '"></title><b>$x_1$&amp;{{ 1 }}'
    section = ReportSection(
        text,
        [text],
        text,
        table=FormattedTable([text], [[text]], text),
        images=[(single_request_directory / "figures/gantt.png", text)],
        files={"<b>&amp;.csv": single_request_directory / "uavs.csv"},
    )
    write_page(tmp_path / "report.html", text, notes=[text], sections=[section])
    page = open_report(tmp_path)
    assert page.locator("h1, h2, p, th, td, caption, figcaption").all_inner_texts() == [text] * 9
    assert page.locator("a").all_inner_texts() == [text, "<b>&amp;.csv"]
    assert page.title() == page.locator("img").get_attribute("alt") == text


def test_replay_shows_users_and_names_the_controller(open_report, controlled_directory):
    page = open_report(controlled_directory)
    expect(page.locator("h1")).to_contain_text("1 UAV and 2 users under fly_east, seed 1")
    expect(page.locator("#map-legend")).to_contain_text("◆User Beacon", use_inner_text=True)
    seek_to(page, 0.001)
    assert [row[0] for row in get_node_rows(page)] == ["UAV 0", "Ground", "User 0", "User 1"]
    assert get_node_rows(page)[2][3] == "computing request 0 part 1, task; sending part 0 to UAV 0"


def test_time_can_be_typed(open_report, single_request_directory):
    page = open_report(single_request_directory)
    for text, expected_s in (("2.5", 2.5), (" 750 ms", 0.75), ("0:12.5", 12.5), ("3,25", 3.25), ("0.1 min", 6)):
        page.get_by_label("Go to time").fill(text)
        page.keyboard.press("Enter")
        assert get_playback_time_s(page) == expected_s
    for text in ("1,200", "21", "-1", "soon"):
        page.get_by_label("Go to time").fill(text)
        page.keyboard.press("Enter")
        expect(page.locator("#time-error")).to_contain_text(f'"{text}" is not a time from 0 to 20 s')
        assert get_playback_time_s(page) == 6


def test_queues_are_counted(open_report, save_page):
    """Four requests of 0.1 s of work and 0.2 s of transfer arrive at 0.5 s, and are placed at 1 s."""
    scenario = make_line_scenario(requests=[make_timed_requests([0.5] * 4)])
    page = open_report(save_page(scenario, overrides={"placement.decide": "epoch"}))
    expected_queues = {0.7: "4 waiting", 1.05: "3 processor", 1.25: "1 processor, 1 radio", 1.45: "2 radio", 1.8: ""}
    for time_s, expected in expected_queues.items():
        seek_to(page, time_s)
        assert get_node_rows(page)[0][2] == expected
