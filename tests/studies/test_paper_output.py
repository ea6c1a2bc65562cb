"""Units, sizes, styles, the plot functions, and LaTeX pages. The tables are synthetic, so that nothing is simulated."""

import re
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from support import make_line_scenario

import uavsim
from uavsim import plots
from uavsim.reporting.output import save_study_result, write_formatted_tables
from uavsim.reporting.study_plot_data import StudyPlotData
from uavsim.results.formatting import format_study_table
from uavsim.results.metrics import infer_better_direction, select_unit
from uavsim.results.study import StudyResult
from uavsim.studies import load_study, plan_study
from uavsim.studies.tables import build_study_tables

requires_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="requires pdflatex")
IEEE_PREAMBLE = r"""\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}
\setlength\textwidth{516pt}\setlength\columnsep{12pt}\setlength\textheight{672pt}\begin{document}"""
LATENCIES_S = {"slow": [0.030, 0.031, 0.032], "fast": [0.003, 0.004, 0.005], "noisy": [0.001, 0.002, 0.090]}


def build_study(compute_summary, labels=tuple(LATENCIES_S), **keys):
    """Return a study in which `compute_summary(point, seed)` replaces each run."""
    variants = [{"label": label, "set": {"drain": 100 + index}} for index, label in enumerate(labels)]
    plan = plan_study(load_study({"scenario": make_line_scenario(), "seeds": [0, 1, 2], "variants": variants} | keys))
    points = {job.cache_key: point for job, point in zip(plan.jobs, plan.grid_points, strict=True)}
    store = SimpleNamespace(read_summary=lambda task: compute_summary(points[task[0].cache_key], task[1]))
    return StudyResult({"format_version": 2, **plan.report_layout}, build_study_tables(plan, store, {}))


def summarize_known_run(point, seed):
    delivered_share = 0.5 if point["variant"] == "noisy" else 1
    return {"mean_latency_s": LATENCIES_S[point["variant"]][seed], "delivered_share": delivered_share}


def build_known_study(**keys):
    return build_study(summarize_known_run, **{"metrics": ["mean_latency_s"]} | keys)


def compile_page(*names):
    """Return the warnings of pdflatex about content that exceeds a column."""
    Path("page.tex").write_text(IEEE_PREAMBLE + "".join(rf"\input{{{name}}}" for name in names) + r"\end{document}")
    subprocess.run(["pdflatex", "-halt-on-error", "page.tex"], check=True, stdin=subprocess.DEVNULL)
    log = Path("page.log").read_text(encoding="latin-1")
    return re.findall(r"Overfull.*|Float too large.*", log)


@pytest.mark.parametrize(
    ("base_unit", "values", "expected"),
    [
        ("s", [0.003], ("ms", 1e3)),
        ("s", [0.5, 20, np.nan], ("s", 1)),
        ("s", [0, 2e-5], ("µs", 1e6)),
        ("J", [150e3], ("kJ", 1e-3)),
        ("B", [2e9], ("GB", 1e-9)),
        ("fraction", [0.5], ("%", 100)),
        ("fraction", [50], ("", 1)),
    ],
)
def test_unit_follows_magnitude(base_unit, values, expected):
    assert tuple(select_unit(base_unit, values)) == pytest.approx(expected)


def test_direction_follows_name():
    expected = {"by_model.a.p95_latency_s": "lower", "energy_j": "lower", "mse": "lower", "reasons.no_route": "lower"}
    expected |= {"lifetime_s": "higher", "throughput_per_s": "higher", "exit_share": None, "coverage_s": None}
    assert {name: infer_better_direction(name) for name in expected} == expected


def test_best_and_significant_cells_match_hand_calculation():
    table = format_study_table(build_known_study(), "summary")
    assert table.header == ["Variant", "Mean latency (ms)", "Delivered (%)"]
    assert table.rows[1] == ["fast", "4.0 ± 2.5", "100 ± 0"]
    assert table.best_cells == {(1, 1), (0, 2), (1, 2)}
    assert table.significant_cells == {(1, 1), (2, 2)}


@pytest.mark.parametrize("share_name", ["delivered_share", "answered_share", "trained_share"])
@pytest.mark.parametrize(
    ("shares", "expected_rows"),
    [([1, 0.99, 1], {1}), ([1, 0.98, 1], {0}), ([0.5, 0.5, 0.5], {1}), ([0.5, 0.5, 0.9], set())],
)
def test_mean_is_not_best_if_it_completed_less_work(share_name, shares, expected_rows):
    def summarize_run(point, _):
        index = int(point["variant"])
        return {"mean_latency_s": [2, 1, 3][index], "solve_s": [2, 1, 3][index], share_name: shares[index]}

    study = build_study(summarize_run, "012", metrics=["mean_latency_s", "solve_s"])
    assert {row for row, column in format_study_table(study, "summary").best_cells if column == 1} == expected_rows
    assert (1, 2) in format_study_table(study, "summary").best_cells
    write_formatted_tables(study, Path(), Path())
    has_note = f"not ranked if its {share_name.replace('_', ' ')}" in Path("summary_table.tex").read_text("utf-8")
    assert has_note == (expected_rows != {1})


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, r"\textbf{4.0}$_{\pm 2.5}$"),
        ({"units": {"mean_latency_s": "us"}}, r"\textbf{4000}"),
        ({"names": {"mean_latency_s": "Delay (s)"}}, r"\textbf{0.0040}"),
        ({"names": {"mean_latency_s": "Delay in seconds"}}, r"\textbf{0.0040}"),
        ({"better": {"mean_latency_s": "higher"}}, r"\textbf{31.0}"),
    ],
)
def test_latex_table_has_the_best_mean_in_bold(keys, expected):
    write_formatted_tables(build_known_study(**keys), Path(), Path())
    assert expected in Path("summary.tex").read_text(encoding="utf-8")


def test_paired_table_names_its_only_variant_in_the_caption():
    write_formatted_tables(build_study(summarize_known_run, ["slow", "fast"], grid={"epoch": [1, 2]}), Path(), Path())
    caption, tabular = Path("paired_table.tex").read_text(encoding="utf-8").split(r"\begin{tabular}")
    assert "Differences of fast from slow" in caption
    assert "fast" not in tabular
    assert tabular.count("$-$27") == 2


@requires_latex
def test_comparison_plot_and_tables_fit_a_column():
    save_study_result(build_known_study(title="50% of $x_1$ & {y}"), Path("out"), plots=True)
    assert compile_page("out/figures/mean_latency_s", "out/summary_table", "out/paired_table", "out/summary") == []
    Path("natural.tex").write_text(r"\noindent\includegraphics{out/figures/mean_latency_s.pdf}")
    assert compile_page("natural") == []
    Path("wide.tex").write_text(r"\noindent\rule{253pt}{1pt}")
    assert compile_page("wide")


@requires_latex
@pytest.mark.parametrize(
    ("labels", "grid", "metric_count"),
    [
        (["a"], {}, 1),
        ([f"Solver {index}" for index in range(12)], {}, 5),
        (["a label that is far longer than any column of a page could be", "W" * 40, "模型_$%"], {"epoch": [1, 2]}, 3),
        (["a", "b", "c"], {"epoch": [1, 2, 3], "radio.rate": ["1 Mbit/s", "2 Mbit/s"], "duration": [5, 6, 7]}, 4),
    ],
)
def test_table_of_any_shape_fits_and_has_every_mean(labels, grid, metric_count):
    rng, metrics = np.random.default_rng(0), ["mean_latency_s", "energy_j", "restarts", "solve_s", "p95_latency_s"]

    def summarize_random_run(_, seed):
        return {name: rng.lognormal(0, 4) if seed or rng.random() > 0.1 else None for name in metrics}

    study = build_study(summarize_random_run, labels, grid=grid, metrics=metrics[:metric_count])
    write_formatted_tables(study, Path(), Path())
    assert compile_page(*(f"{name}_table" for name in study.tables if name != "runs")) == []
    cell_count = len(re.findall(r"\$_\{\\pm|\$\^\{\+", Path("summary.tex").read_text(encoding="utf-8")))
    assert cell_count == metric_count * len(study.table("summary"))


def test_size_and_style_apply_without_the_style_file():
    Path("mine.mplstyle").write_text("axes.prop_cycle: cycler(color=['123456'])\ntext.usetex: True\n")
    study = build_known_study(size=["127 mm", 2], style=["ggplot", "mine.mplstyle", {"axes": {"labelsize": 11}}])
    save_study_result(study, Path("out"), plots=False)
    Path("mine.mplstyle").unlink()
    figure = plots.plot_study("out")
    (axes,) = figure.axes
    assert figure.get_size_inches() == pytest.approx([5, 2])
    assert (to_hex(axes.patches[0].get_facecolor()), to_hex(axes.get_facecolor())) == ("#123456", "#e5e5e5")
    assert axes.yaxis.label.get_fontsize() == 11
    figure.savefig("saved.pdf")
    assert b"/Type3" not in Path("saved.pdf").read_bytes()


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"units": {"mean_latency_s": "kJ"}}, r"units\.mean_latency_s: .* is not a unit"),
        ({"units": {"latency": "ms"}}, r"units\.latency: is not a metric"),
        ({"better": {"energy_j": "less"}}, r"better\.energy_j: must be"),
        ({"size": [252, 100]}, "size: must be from 1 to 20 inches"),
        ({"style": "gplot"}, "style: .*ggplot"),
        ({"style": {"font.size": "big"}}, r"style\.font\.size: is rejected"),
    ],
)
def test_invalid_appearance_names_its_key(keys, expected):
    with pytest.raises(uavsim.InputError, match=expected):
        build_known_study(**keys)


def test_log_plot_in_own_axes_keeps_intervals_inside_and_offsets_tied_lines():
    study, axes = build_known_study(grid={"epoch": [1, 2]}), Figure().subplots()
    assert plots.plot_study(study, axes, x="epoch", log_y=True) is axes.figure
    assert axes.get_ylabel() == "Mean latency (ms)"
    bounds = np.concat([np.array(intervals.get_segments())[:, :, 1] for intervals in axes.collections])
    assert 0.5 < axes.get_ylim()[0] < bounds.min() < bounds.max() < axes.get_ylim()[1] < 300
    assert len({line.get_transform().transform((1, 10))[0] for line in axes.lines}) == 3
    assert [text.get_text() for text in axes.texts] == ["50%", "50%"]


@pytest.mark.parametrize("means", [(0, 3, 400), (0, 0, 0), (-20, 0.5, 7)])
def test_log_plot_shows_means_that_are_not_positive(means):
    def summarize_run(point, _):
        return {"restarts": means[int(point["variant"])]}

    study = build_study(summarize_run, "012", figures=[{"y": "restarts", "log_y": True}])
    (axes,) = plots.plot_study(study).axes
    assert tuple(axes.lines[0].get_ydata()) == means
    assert axes.get_ylim()[0] < min(means) <= max(means) < axes.get_ylim()[1]
    assert 0 in axes.get_yticks()
    assert "is linear up to" in StudyPlotData(study, study.metadata["figures"][0]).build_caption()


@pytest.mark.parametrize(("share", "expected_labels"), [(0.9995, []), (0.998, ["99.8%", "99.8%"])])
def test_nearly_full_delivery_is_stated_only_in_the_caption(share, expected_labels):
    study = build_study(lambda *_: {"mean_latency_s": 1, "delivered_share": share}, "a", grid={"epoch": [1, 2]})
    caption = StudyPlotData(study, study.metadata["figures"][0]).build_caption()
    assert [text.get_text() for text in plots.plot_study(study).axes[0].texts] == expected_labels
    assert ("at least 99.9% of the requests" in caption) == (not expected_labels)


def test_latex_labels_name_the_result_directory():
    study, labels = build_known_study(), []
    for name in ("size", "大", "小"):
        save_study_result(study, Path(name), plots=name == "size")
        labels += re.findall(r"\\label\{(.*)\}", "".join(path.read_text("utf-8") for path in Path(name).rglob("*.tex")))
    assert sorted(labels[:3]) == ["fig:size:mean_latency_s", "tab:size:paired", "tab:size:summary"]
    assert len(set(labels)) == len(labels) == 7


def test_run_plots_draw_in_own_axes():
    result, figure = uavsim.run(make_line_scenario()), Figure(layout="constrained")
    left, right = figure.subplots(1, 2)
    plots.plot_gantt(result, left, window_s=(0, 0.2))
    plots.plot_energy(result, ax=right)
    assert (left.get_xlabel(), left.get_xlim()) == ("Time (ms)", (0, 0.2))
    assert len(figure.axes) == 3
    assert right.get_ylabel().startswith("Energy")
    with pytest.raises(uavsim.InputError, match="requires a run of the mission split"):
        plots.plot_forecasts(result)
    with pytest.raises(uavsim.InputError, match="each of the plot's 2 panels"):
        plots.plot_energy(result, ax=figure.axes)
