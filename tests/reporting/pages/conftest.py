"""The browser, and the saved runs that several modules open."""

import shutil

import pytest
from patches import skip_run_plots
from support import make_layer, make_line_scenario, make_timed_requests

import uavsim

playwright = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")


@pytest.fixture(scope="package", name="browser")
def launch_browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        pytest.skip("there is no chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path)


@pytest.fixture(scope="package", name="page")
def create_page(browser):
    return browser.new_page(offline=True, has_touch=True)


@pytest.fixture
def open_report(page, tmp_path):
    """Return a function that opens an isolated copy of a report. Any resource request or log message fails the test."""
    report_urls, errors = [], []
    listeners = {
        "request": lambda request: request.url in report_urls or errors.append(request.url),
        "console": lambda message: errors.append(message.text),
        "pageerror": lambda error: errors.append(error.stack),
    }

    def open_directory(directory, fragment="", width_px=1280):
        report_path = shutil.copyfile(directory / "report.html", tmp_path / f"isolated_{len(report_urls)}.html")
        report_urls.append(report_path.as_uri())
        page.set_viewport_size({"width": width_px, "height": 720})
        page.goto(f"{report_path.as_uri()}#{fragment}")
        return page

    for item in listeners.items():
        page.on(*item)
    yield open_directory
    for item in listeners.items():
        page.remove_listener(*item)
    assert errors == []


@pytest.fixture(scope="package")
def save_page(tmp_path_factory):
    """Return a function that runs a scenario and returns its directory, whose page has no plots."""

    def run_scenario(scenario, **arguments):
        with skip_run_plots():
            return uavsim.run(scenario, out=tmp_path_factory.mktemp("page"), **arguments).directory

    return run_scenario


@pytest.fixture(scope="package")
def single_request_directory(tmp_path_factory):
    """UAV 0, 100 m east of the ground station, computes from 0 to 0.5 s, sends until 2.5 s, and fails from 5 to 8 s."""
    scenario = make_line_scenario(
        layers=[make_layer("5 GMAC", "20 Mbit")],
        requests=[make_timed_requests([0])],
        failures={"events": [{"uav": 0, "at": 5, "until": 8}]},
    )
    return uavsim.run(scenario, out=tmp_path_factory.mktemp("single_request")).directory
