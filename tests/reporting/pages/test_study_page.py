"""The page of a study."""

import shutil
from pathlib import Path

import pytest
from patches import run_studies_in_process
from playwright.sync_api import expect
from reporting.pages.page_actions import find_clipped_elements
from support import make_line_scenario

import uavsim
from uavsim.reporting.html import page as html_page
from uavsim.reporting.html.page import write_page
from uavsim.reporting.mission_report import ReportSection

STORED_STUDY_DIRECTORY = Path(__file__).parents[2] / "stored/version_1/study"


@pytest.fixture(scope="module")
def study_directory(tmp_path_factory):
    """`twin` equals the baseline `slow`, and `fast` has four times their processor speed."""
    scenario = make_line_scenario(requests=[{"model": "net", "source": 0, "arrivals": "poisson", "rate": 1}])
    variants = [
        {"label": name, "set": {"uavs.0.compute": f"{speed} GMAC/s"}}
        for name, speed in (("slow", 10), ("twin", 10), ("fast", 40))
    ]
    study = {"scenario": scenario, "variants": variants, "seeds": 3}
    overrides = {"radio.rate": "20 Mbit/s"}
    with run_studies_in_process():
        return uavsim.sweep(study, overrides=overrides, jobs=1, out=tmp_path_factory.mktemp("study")).directory


def test_best_and_significant_values_are_marked(open_report, study_directory):
    page = open_report(study_directory)
    cells = page.locator("section", has=page.get_by_role("heading", name="Summary")).locator("td:nth-child(2)")
    marks = cells.evaluate_all("cells => cells.map(cell => [cell.children.length, cell.textContent.endsWith('*')])")
    assert marks == [[0, False], [0, False], [1, True]]
    expect(page.get_by_text("*: differs from slow").first).to_be_visible()
    expect(page.locator("header")).to_contain_text("Overrides in every run: radio.rate = 20 Mbit/s.")
    expect(page.get_by_role("row", name="40 GMAC/s")).to_contain_text("fast")


def test_scenario_name_is_not_a_metric(study_directory):
    assert "scenario_name" not in (study_directory / "summary.csv").read_text(encoding="utf-8")


def test_isolated_page_downloads_the_files_of_the_study(open_report, study_directory):
    page = open_report(study_directory)
    paths = [path for suffix in ("pdf", "tex", "csv") for path in study_directory.rglob(f"*.{suffix}")]
    names = page.locator(".files a").all_inner_texts()
    assert sorted(names) == sorted(path.relative_to(study_directory).as_posix() for path in paths)
    for name in (names[0], "summary.tex", "runs.csv"):
        with page.expect_download() as download:
            page.get_by_role("link", name=name, exact=True).click()
        assert download.value.suggested_filename == Path(name).name
        assert download.value.path().read_bytes() == (study_directory / name).read_bytes()


def test_file_above_the_size_limit_is_linked(open_report, study_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(html_page, "_MAX_EMBEDDED_BYTES", 10)
    section = ReportSection("Files", files={"runs.csv": study_directory / "runs.csv"})
    write_page(tmp_path / "report.html", "Study", sections=[section])
    page = open_report(tmp_path)
    expect(page.locator(".files a")).to_have_attribute("href", "runs.csv")
    expect(page.locator(".files")).to_contain_text("not embedded")


@pytest.mark.parametrize("width_px", [390, 1280])
def test_no_value_is_clipped(open_report, study_directory, width_px):
    assert find_clipped_elements(open_report(study_directory, width_px=width_px)) == []


def test_study_of_format_version_1_has_a_page(open_report, tmp_path):
    uavsim.report(directory := shutil.copytree(STORED_STUDY_DIRECTORY, tmp_path / "stored"))
    page = open_report(directory)
    expect(page.locator("header")).to_contain_text("The overrides were not recorded.")
    expect(page.get_by_role("link", name="summary.tex")).to_be_visible()
