"""The plots, formatted tables and HTML report of a study."""

import csv
import html
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from matplotlib.text import Text
from patches import run_studies_in_process
from support import invoke_cli, make_layer, make_line_scenario, make_timed_requests

import uavsim
from uavsim.reporting import style
from uavsim.reporting.study import plot_study_metrics
from uavsim.reporting.study_plot_data import StudyPlotData, parse_quantities
from uavsim.results.formatting import format_study_table
from uavsim.results.latex import escape_latex
from uavsim.results.study import StudyResult

MARKUP_NAME = "<b>$x_1$&=1+1"
PUNCTUATION_NAME = r"=[1]|*a* `_b_` \c{%#~^}--'\""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A saved study in which all requests are delivered, except where the radio range is 50 m."""
    model = {"input": "2 Mbit", "layers": [make_layer()]}
    streams = [make_timed_requests([0, 1]), {"model": MARKUP_NAME, "source": 0, "arrivals": "poisson", "rate": "3 /s"}]
    config = {
        "title": MARKUP_NAME,
        "scenario": make_line_scenario(
            2, duration=4, drain=60, models={"net": model, MARKUP_NAME: model}, requests=streams
        ),
        "seeds": 3,
        "variants": [{"label": MARKUP_NAME, "solver": "local"}, {"label": PUNCTUATION_NAME, "solver": "layer_avg"}],
        "together": [{f"labels.{MARKUP_NAME}": [MARKUP_NAME, "_far"], "radio.range": ["50 m", "1 km"]}],
        "grid": {"radio.rate": ["20 Mbit/s", "5000 kbit/s"]},
        "metrics": ["mean_latency_s", f"by_model.{MARKUP_NAME}.mean_latency_s"],
        "figures": [
            {"name": "lines", "x": "radio.rate", "panels": MARKUP_NAME, "title": MARKUP_NAME},
            {"name": "bars", "x": MARKUP_NAME, "series": "variant", "where": {"radio.rate": "20 Mbit/s"}},
            {"name": "all_delivered", "x": "radio.rate", "where": {MARKUP_NAME: "_far"}, "log_x": True, "log_y": True},
            {"name": "paired", "x": "radio.rate", "paired": True, "where": {MARKUP_NAME: "_far"}},
        ],
    }
    with run_studies_in_process():
        return uavsim.sweep(config, jobs=1, out=tmp_path_factory.mktemp("study") / "out")


def plot_study(study, name):
    with style.use_paper_style():
        return plot_study_metrics(study, next(spec for spec in study.metadata["figures"] if spec["name"] == name))


def extract_pdf_text(pdf_path):
    if not shutil.which("pdftotext"):
        pytest.skip("requires pdftotext")
    return subprocess.check_output(["pdftotext", "-raw", pdf_path, "-"], text=True)


def test_names_are_escaped_in_csv(study):
    for name in ("runs", "summary", "paired"):
        rows = list(csv.DictReader((study.directory / f"{name}.csv").read_text(encoding="utf-8").splitlines()))
        assert rows[0][MARKUP_NAME] == MARKUP_NAME
        assert rows[-1]["variant"] == "'" + PUNCTUATION_NAME  # a spreadsheet must not evaluate the leading =


def test_names_are_escaped_in_markdown(study):
    page = MarkdownIt().enable("table").render((study.directory / "summary.md").read_text(encoding="utf-8"))
    for name in (MARKUP_NAME, PUNCTUATION_NAME):
        assert f">{html.escape(name).replace('&#x27;', chr(39))}</td>" in page


def test_names_are_escaped_in_html(study):
    page = (study.directory / "report.html").read_text(encoding="utf-8")
    assert "<b>" not in page
    assert html.unescape(page).count(MARKUP_NAME) > 10
    assert page.count("data:image/png") == 4


@pytest.mark.parametrize(("plot_name", "expected_count"), [("lines", 2), ("bars", 3)])
def test_names_appear_verbatim_in_plots(study, plot_name, expected_count):
    assert extract_pdf_text(study.directory / "figures" / f"{plot_name}.pdf").count(MARKUP_NAME) == expected_count


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="requires pdflatex")
def test_names_are_escaped_in_latex(study):
    for name in ("summary.tex", "paired.tex"):
        shutil.copy(study.directory / name, name)
    preamble = r"\documentclass{article}\usepackage{booktabs}\pdfpagewidth=50cm"
    Path("paper.tex").write_text(preamble + r"\begin{document}\input{summary}\par\input{paired}\end{document}")
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], check=True, stdin=subprocess.DEVNULL)
    # In TeX's OT1 font encoding, an underscore is a rule, not a glyph, so pdftotext omits it.
    assert MARKUP_NAME.replace("_", "") in extract_pdf_text("paper.pdf").replace(" ", "").replace("_", "")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="requires pdflatex")
def test_any_character_compiles_in_latex():
    blocks = (range(1, 0x500), range(0x1E00, 0x2300), range(0x4E00, 0x4E08), range(0x1F680, 0x1F688))
    lines = ["α ≥ 5 µs", *(f"a{chr(code_point)}b" for block in blocks for code_point in block)]  # noqa: RUF001
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    Path("paper.tex").write_text(
        "\n\n".join([preamble, *map(escape_latex, lines), r"\end{document}"]), encoding="utf-8"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], check=True, stdin=subprocess.DEVNULL)
    text = extract_pdf_text("paper.pdf").replace(" ", "")
    assert "α≥5" in text  # noqa: RUF001
    assert "a[U+4E00]b" in text


def test_points_and_error_bars_match_summary_table(study):
    summary = study.table("summary")
    rows = summary[(summary[MARKUP_NAME] == "_far") & (summary.variant == MARKUP_NAME)][::-1]
    (axes,) = plot_study(study, "all_delivered").axes
    np.testing.assert_allclose(axes.lines[0].get_xydata(), np.c_[[5000, 20000], rows.mean_latency_s])
    interval_bounds = np.array(axes.collections[0].get_segments())[:, :, 1]
    np.testing.assert_allclose(interval_bounds[:, 1], rows.mean_latency_s_high)
    has_arrow = (rows.mean_latency_s_low < rows.mean_latency_s / 10).to_numpy()
    assert has_arrow.tolist() == [True, False]
    np.testing.assert_allclose(interval_bounds[~has_arrow, 0], rows.mean_latency_s_low[~has_arrow])
    assert axes.lines[1].get_xydata().tolist() == [[5000, interval_bounds[0, 0]]]
    assert axes.get_xlabel() == "radio.rate (kbit/s)"


def test_latency_is_always_shown_with_delivered_share(study):
    captions = {spec["name"]: StudyPlotData(study, spec).build_caption() for spec in study.metadata["figures"]}
    figure = plot_study(study, "lines")
    assert len(figure.axes) == 2
    assert "No request was delivered" in [text.get_text() for text in figure.axes[0].texts]
    assert not figure.axes[1].texts
    assert not any("seeds" in text.get_text() for text in figure.findobj(Text))
    assert "share of requests delivered" in captions["lines"]
    assert "Every request was delivered" in captions["all_delivered"]
    for table, prefix in (("summary", ""), ("paired", "Δ ")):
        assert format_study_table(study, table).header[-2:] == [
            f"{prefix}Delivered (%)",
            f"{prefix}Delivered, {MARKUP_NAME} (%)",
        ]


def test_report_command_reproduces_files_from_tables(study):
    Path("copy").mkdir()
    for name in ("study.json", "runs.csv", "summary.csv", "paired.csv"):
        shutil.copy(study.directory / name, "copy")
    assert invoke_cli("report", "copy").exit_code == 0
    for name in ("summary.md", "paired.tex", "figures/lines.png", "figures/bars.png"):
        assert Path("copy", name).read_bytes() == (study.directory / name).read_bytes()


def test_plot_name_with_path_traversal_is_rejected(study):
    Path("study.json").write_text(json.dumps(study.metadata | {"figures": [{"name": "../../thesis"}]}))
    with pytest.raises(uavsim.InputError, match=r'invalid plot name "\.\./\.\./thesis"'):
        StudyResult.from_directory(Path())


def test_rerun_of_changed_study_deletes_stale_files(study, without_workers):
    shutil.copytree(study.directory, "out")
    Path("out/notes.txt").write_text("user notes")
    uavsim.compare(make_line_scenario(), ["local"], seeds=1, out="out", plots=False, force=True)
    names = {path.name for path in Path("out").rglob("*.*") if "store" not in path.parts}
    assert names == {
        ".uavsim.json",
        "notes.txt",
        "study.json",
        "runs.csv",
        "summary.csv",
        "summary.md",
        "summary.tex",
        "summary_table.tex",
    }


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["500 MB", "2 GB"], ([0.5, 2], "GB")),
        (["0.5", "100 ms"], ([500, 100], "ms")),
        (["10 dBm", "20 dBm"], ([10, 20], "dBm")),
        (["1", "2.5"], ([1, 2.5], "")),
        (["1 s", "none"], None),
        (["2d", "3d"], None),
    ],
)
def test_parse_quantities_converts_to_common_unit(cells, expected):
    assert parse_quantities(cells) == expected
