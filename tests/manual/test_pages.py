"""The manual's references resolve, and the manual covers every public name."""

import re
from importlib import metadata

import pytest
import yaml
from support import PAGE_PATHS, REPOSITORY_ROOT

import uavsim
from uavsim.reporting.run_report import list_run_plots
from uavsim.scenario import list_example_files
from uavsim.scenario.missions import find_missions


def read_prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def find_code_spans(*page_names):
    return {span for name in page_names for span in re.findall(r"`([^`]+)`", read_prose(PAGE_PATHS[name]))}


def find_code_identifiers(*page_names):
    return {identifier for span in find_code_spans(*page_names) for identifier in re.findall(r"\w+", span)}


@pytest.mark.parametrize("page", PAGE_PATHS.values(), ids=PAGE_PATHS)
def test_links_scripts_and_make_targets_exist(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read_prose(page)):
        linked_path = page.parent / target if target else page
        assert linked_path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", read_prose(linked_path), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
    text = page.read_text(encoding="utf-8")
    for script in re.findall(r"python (\w+/\w+\.py)", text):
        assert (REPOSITORY_ROOT / script).is_file(), script
    make_targets = re.findall(r"^([\w-]+):", (REPOSITORY_ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"(?:`|^)make ([\w-]+)(?:`| +#|$)", text, re.MULTILINE)) <= set(make_targets)


def test_examples_page_lists_exactly_the_example_files():
    first_cells = re.findall(r"^\| ([^|]*)\|", read_prose(PAGE_PATHS["reference/examples"]), re.MULTILINE)
    assert sorted(re.findall(r"`(\w+)`", " ".join(first_cells))) == sorted(list_example_files())


def test_architecture_page_references_existing_code():
    source = "\n".join(path.read_text(encoding="utf-8") for path in (REPOSITORY_ROOT / "uavsim").rglob("*.py"))
    defined_names = set(re.findall(r"(?:\bdef |\bclass |^)(\w+)", source, re.MULTILINE))
    defined_names |= set(uavsim.solvers())
    text = read_prose(PAGE_PATHS["explanation/architecture"]).partition("## Developing")[0]
    for reference in re.findall(r"`([\w./]+)`", text):
        if "/" in reference or reference.endswith(".py"):
            assert (REPOSITORY_ROOT / "uavsim" / reference).exists() or (REPOSITORY_ROOT / reference).exists(), (
                reference
            )
        elif not reference.startswith("uavsim_") and not reference.endswith(".csv"):
            assert set(reference.split(".")) <= defined_names, reference


def test_every_trainer_and_plot_is_documented():
    assert metadata.entry_points(group="uavsim.trainers").names <= find_code_spans("how-to/training")
    assert {plot.name for mission in find_missions() for plot in list_run_plots(mission)} <= find_code_spans(
        "how-to/figures"
    )


def test_every_result_column_and_metric_is_documented():
    result = uavsim.run("crowded_15uav", solver="nearest", overrides={"duration": 1})
    columns = {name for table in result.tables.values() for name in table}
    assert {*columns, *result.summary} <= find_code_identifiers("reference/results")


def test_citation_and_changelog_have_current_version():
    assert yaml.safe_load((REPOSITORY_ROOT / "CITATION.cff").read_bytes())["version"] == uavsim.__version__
    assert f"## {uavsim.__version__}\n" in (REPOSITORY_ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
