"""The plots of an inference run, checked against its CSV files as read by pandas."""

import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from support import invoke_cli, make_layer, make_line_scenario, make_timed_requests

import uavsim
from uavsim.missions.inference import plots
from uavsim.reporting import flight, gantt, style
from uavsim.reporting.run_data import RunData
from uavsim.reporting.run_report import list_run_plots
from uavsim.reporting.summary import format_percentage, format_significant_digits
from uavsim.results import SavedRun

PLOT_FUNCTIONS = (
    flight.plot_flight_paths,
    plots.plot_latency_distribution,
    plots.plot_latency_parts,
    plots.plot_latency_over_time,
    gantt.plot_gantt,
)
requires_poppler = pytest.mark.skipif(not shutil.which("pdftotext"), reason="poppler's pdftotext is not on PATH")


@pytest.fixture(autouse=True)
def paper_style():
    with style.use_paper_style():
        yield


def plot_run(plot_function, directory):
    return plot_function(RunData(SavedRun(directory)))


def save_run(scenario, directory, **settings):
    return uavsim.run(scenario, out=directory, plots=False, **settings).directory


def get_texts(figure):
    return [text.get_text() for text in figure.findobj(Text)]


def get_marker_points(axes, marker):
    (line,) = (line for line in axes.lines if line.get_marker() == marker)
    return line.get_xydata()


def test_flight_paths_and_failure_markers_match_csv(fire_directory):
    (axes,) = plot_run(flight.plot_flight_paths, fire_directory).axes
    tracks = [rows for _, rows in pd.read_csv(fire_directory / "positions.csv").groupby("uav")]
    paths, cells = axes.collections
    for path, track in zip(paths.get_segments(), tracks, strict=True):
        assert path[:-1] == pytest.approx(track[["x_m", "y_m"]].to_numpy()[: len(path) - 1])
    ends_m = np.array([path[-1] for path in paths.get_segments()])
    assert get_marker_points(axes, "o") == pytest.approx(ends_m[:12])
    assert get_marker_points(axes, "s") == pytest.approx(ends_m[12:])
    assert {"11.2 GMAC/s", "22.4 GMAC/s"} <= set(get_texts(axes.figure))
    assert get_marker_points(axes, "^").tolist() == [[200, 200]]
    assert [path.get_extents().bounds for path in cells.get_paths()] == [(600, 400, 200, 200), (200, 800, 200, 200)]
    outages = pd.read_csv(fire_directory / "activity.csv").query("kind == 'outage'")
    assert len(outages) > 20
    for position_m, outage in zip(get_marker_points(axes, "x"), outages.itertuples(), strict=True):
        previous_row = tracks[int(outage.node)].query(f"time_s <= {outage.start_s}").iloc[-1]
        assert np.hypot(*(position_m - previous_row[["x_m", "y_m"]])) < 16  # at most the distance of one mobility step


def test_path_ends_at_permanent_failure(tmp_path):
    events = [{"uav": 0, "at": 10}, {"uav": 1, "at": 10, "until": 20}]
    directory = save_run("crowded_15uav", tmp_path, overrides={"requests": [], "failures.events": events})
    positions_m = pd.read_csv(directory / "positions.csv").set_index(["uav", "time_s"])[["x_m", "y_m"]]
    final_positions_m = get_marker_points(plot_run(flight.plot_flight_paths, directory).axes[0], "o")
    assert final_positions_m[:3] == pytest.approx(positions_m.loc[[(0, 10), (1, 30), (2, 30)]].to_numpy())


def test_long_path_is_truncated_to_duration_in_legend(tmp_path):
    directory = save_run("crowded_15uav", tmp_path, overrides={"duration": "400 s", "requests": []})
    figure = plot_run(flight.plot_flight_paths, directory)
    (duration_s,) = re.findall(r"Path, last (\d+) s", " ".join(get_texts(figure)))
    track = pd.read_csv(directory / "positions.csv").query(f"uav == 3 and time_s >= {400 - int(duration_s)}")
    assert figure.axes[0].collections[0].get_segments()[3] == pytest.approx(track[["x_m", "y_m"]].to_numpy())


def test_latency_distribution_counts_undelivered_requests_and_excludes_warm_up(fire_directory):
    figure = plot_run(plots.plot_latency_distribution, fire_directory)
    requests = pd.read_csv(fire_directory / "requests.csv").query("arrival_s >= 4")
    assert requests["latency_s"].isna().any()
    for line, (model, model_requests) in zip(figure.axes[0].lines, requests.groupby("model"), strict=True):
        steps = pd.Series(line.get_ydata()).groupby(line.get_xdata()).max()
        assert steps.to_numpy() == pytest.approx(
            [100 * (model_requests["latency_s"] <= time_s).mean() for time_s in steps.index]
        )
        assert f"{model}, {format_percentage(model_requests['latency_s'].notna().mean())} delivered" in get_texts(
            figure
        )


def test_latency_parts_are_stacked_means_of_delivered_requests(fire_directory):
    (axes,) = plot_run(plots.plot_latency_parts, fire_directory).axes
    means = pd.read_csv(fire_directory / "requests.csv").query("arrival_s >= 4 and latency_s > 0").groupby("model")
    means = means.mean(numeric_only=True)
    for bars, part in zip(axes.containers, ("wait_s", "queue_s", "compute_s", "transfer_s", "lost_s"), strict=True):
        assert [bar.get_width() for bar in bars] == pytest.approx(means[part].tolist())
    assert [bar.get_x() + bar.get_width() for bar in axes.containers[-1]] == pytest.approx(means["latency_s"].tolist())
    assert get_marker_points(axes, "D")[:, 0] == pytest.approx(means["planned_s"].tolist())


def test_latency_over_time_shows_mean_and_delivered_share_per_epoch(fire_directory):
    latency_axes, share_axes = plot_run(plots.plot_latency_over_time, fire_directory).axes
    for index, (_, model_requests) in enumerate(pd.read_csv(fire_directory / "requests.csv").groupby("model")):
        latency_by_epoch = model_requests.groupby("arrival_s")["latency_s"]
        means, percentages = (
            latency_by_epoch.mean().reset_index(),
            100 * latency_by_epoch.count() / latency_by_epoch.size(),
        )
        assert latency_axes.lines[index].get_xydata() == pytest.approx(means.to_numpy(), nan_ok=True)
        assert share_axes.lines[index].get_ydata() == pytest.approx(percentages.tolist())


def get_gantt_bars(figure):
    """Return the (node, lane, start_s, end_s) of each Gantt bar, by legend label."""
    (axes,) = figure.axes
    node_labels = [label.get_text() for label in axes.get_yticklabels()]
    kinds = [text.get_text() for text in figure.legends[0].get_texts() if text.get_text() != "Lost"]

    def describe_bar(bounding_box):
        row = round(centre_y := (bounding_box.y0 + bounding_box.y1) / 2)
        lane = "both" if bounding_box.height > 0.9 else "processor" if centre_y < row else "radio"
        return node_labels[row], lane, round(bounding_box.x0, 4), round(bounding_box.x1, 4)

    pairs = zip(kinds, axes.collections, strict=False)
    return {kind: [describe_bar(path.get_extents()) for path in bars.get_paths()] for kind, bars in pairs}


def test_gantt_bars_match_hand_computed_timeline(tmp_path):
    """UAV 0 computes and sends a result, and fails halfway through the next request."""
    scenario = make_line_scenario(
        requests=[make_timed_requests([0, 1])], failures={"events": [{"uav": 0, "at": 1.05, "until": 2}]}
    )
    figure = plot_run(gantt.plot_gantt, save_run(scenario, tmp_path))
    assert get_gantt_bars(figure) == {
        "Computing": [("UAV 0", "processor", 0, 0.1), ("UAV 0", "processor", 1, 1.05)],
        "Sending": [("UAV 0", "radio", 0.1, 0.3)],
        "Receiving": [("Ground", "radio", 0.1, 0.3)],
        "Down": [("UAV 0", "both", 1.05, 2)],
    }
    assert get_marker_points(figure.axes[0], "X")[:, 0].tolist() == [1.05]


def test_gantt_chart_draws_one_bar_for_each_batch_in_the_lane_of_its_core(tmp_path):
    """Five requests on two cores: two batches of two take 0.3 s, and then the fifth takes 0.2 s."""
    scenario = make_line_scenario(requests=[make_timed_requests([0] * 5)])
    scenario["uavs"][0] |= {"cores": 2, "batching": {"max_size": 2, "marginal_cost": 0.5}}
    figure = plot_run(gantt.plot_gantt, save_run(scenario, tmp_path))
    extents = [path.get_extents().extents for path in figure.axes[0].collections[0].get_paths()]
    expected = [(0, -0.38, 0.3, -0.205), (0, -0.205, 0.3, -0.03), (0.3, -0.38, 0.5, -0.205)]
    assert np.array(extents) == pytest.approx(np.array(expected))


def test_gantt_chart_separates_sending_from_receiving_under_csma(tmp_path):
    """A relay sends one tensor while it receives the next, so one lane would hide either bar."""
    radio = {"coding": "wifi", "medium": "csma", "range": 150}
    scenario = make_line_scenario(2, [make_layer("1 MMAC")], radio=radio, requests=[make_timed_requests([0, 0], 1)])
    _, sends, receptions = plot_run(gantt.plot_gantt, save_run(scenario, tmp_path)).axes[0].collections[:3]
    send, reception = (
        [box for path in bars.get_paths() if (box := path.get_extents()).y1 < 0.5] for bars in (sends, receptions)
    )
    assert send[0].x0 < reception[1].x1
    assert send[0].y1 <= reception[1].y0


def test_gantt_chart_shows_all_computations_in_window(fire_directory):
    figure = plot_run(gantt.plot_gantt, fire_directory)
    start_s, end_s = figure.axes[0].get_xlim()
    rows = pd.read_csv(fire_directory / "activity.csv").query(
        f"kind == 'compute' and end_s >= {start_s} and start_s < {end_s}"
    )
    expected = [
        (f"UAV {row.node}", "processor", round(row.start_s, 4), round(row.end_s, 4)) for row in rows.itertuples()
    ]
    assert (start_s, end_s) == (0, 3)
    assert get_gantt_bars(figure)["Computing"] == expected


def test_gantt_window_extends_to_end_of_first_request(tmp_path):
    scenario = make_line_scenario(radio={"model": "fixed", "rate": "10 kbit/s"}, drain=500)
    assert plot_run(gantt.plot_gantt, save_run(scenario, tmp_path)).axes[0].get_xlim() == pytest.approx((0, 200.1))


LONG_NAMES = [f"a network with a long and descriptive name, quantised, variant {index}" for index in range(7)]
LONG_NAMES.append("YOLO_NANO_QUANTISED_TO_EIGHT_BITS_AND_PRUNED_FOR_THE_BOARD_V2")
EDGE_CASES = {
    "no requests": make_line_scenario(requests=[]),
    "no delivered requests": make_line_scenario(failures={"events": [{"uav": 0, "at": 0.05}]}),
    "no log": make_line_scenario(output={"max_rows": 0}),
    "eight long names": make_line_scenario(
        models={name: {"input": "1 kbit", "layers": [make_layer(output="1 kbit")]} for name in LONG_NAMES},
        requests=[make_timed_requests([time_s], model=name) for time_s, name in enumerate(LONG_NAMES)],
    ),
}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("case", EDGE_CASES)
def test_edge_case_plots_have_no_clipping_or_overlap(case, tmp_path):
    run = RunData(SavedRun(save_run(EDGE_CASES[case], tmp_path)))
    for plot_function in PLOT_FUNCTIONS:
        style.freeze_layout(figure := plot_function(run))
        width_in, height_in = figure.get_size_inches()
        content_box = figure.get_tightbbox()
        assert width_in == style.COLUMN_WIDTH_IN
        assert min(content_box.x0, content_box.y0, width_in - content_box.x1, height_in - content_box.y1) > -0.01
        for axes in figure.axes:
            assert axes.bbox.height > 0.4 * figure.dpi
            assert not any(legend.get_window_extent().overlaps(axes.bbox) for legend in figure.legends)


@requires_poppler
@pytest.mark.parametrize("name", ["latency_distribution", "latency_parts", "latency_over_time"])
def test_model_names_appear_verbatim_in_pdf(name, special_names_run):
    directory, names = special_names_run
    text = subprocess.check_output(["pdftotext", directory / "figures" / f"{name}.pdf", "-"], text=True)
    assert set(names) <= set(re.split(r"[,\s]+", text))


def test_numeric_model_names_remain_distinct(tmp_path):
    models = {
        name: {"input": "2 Mbit", "layers": [make_layer(f"{gmac_count} GMAC")]}
        for gmac_count, name in ((1, "7"), (2, "007"))
    }
    scenario = make_line_scenario(
        models=models, requests=[make_timed_requests([0], model="7"), make_timed_requests([1], model="007")]
    )
    lines = plot_run(plots.plot_latency_distribution, save_run(scenario, tmp_path)).axes[0].lines
    assert [line.get_xdata()[-1] for line in lines] == pytest.approx([0.3, 0.4], abs=1e-5)


@pytest.mark.parametrize("name", [plot.name for plot in list_run_plots("inference")])
def test_pdfs_embed_truetype_fonts(name, fire_directory):
    pdf_bytes = (fire_directory / "figures" / f"{name}.pdf").read_bytes()
    assert b"/FontFile2" in pdf_bytes
    assert b"/Type3" not in pdf_bytes


def test_report_command_reproduces_identical_files(special_names_run, tmp_path):
    directory, _ = special_names_run
    copy_directory = tmp_path / directory.name  # the LaTeX labels contain the name
    shutil.copytree(directory, copy_directory, ignore=shutil.ignore_patterns("figures", "*.html"))
    assert invoke_cli("report", copy_directory).exit_code == 0
    paths = [path.relative_to(directory) for path in (directory / "report.html", *directory.glob("figures/*"))]
    assert len(paths) == 1 + 3 * 6
    assert all((copy_directory / path).read_bytes() == (directory / path).read_bytes() for path in paths)


@pytest.mark.parametrize(
    ("name", "corrupt_lines"),
    [
        ("requests", lambda lines: lines[:3]),
        ("requests", lambda lines: [lines[0], *lines[:0:-1]]),
        ("requests", lambda lines: [*lines, ",,,"]),
        ("positions", lambda lines: lines[:1]),
        ("activity", lambda lines: [line.replace(",", ";") for line in lines]),
    ],
)
def test_error_names_corrupted_table(name, corrupt_lines, special_names_run, tmp_path):
    path = shutil.copytree(special_names_run[0], tmp_path / "copy") / f"{name}.csv"
    path.write_text("\n".join(corrupt_lines(path.read_text().splitlines())))
    result = invoke_cli("report", path.parent)
    assert result.exit_code == 2
    assert f"{name}.csv" in result.output


def test_percentage_and_significant_digit_formats():
    assert [format_percentage(fraction) for fraction in (1, 0.99999, 0.29, 0)] == ["100%", "99.9%", "29%", "0%"]
    expected = {0: "0", 0.00001234: "0.00001234", 2: "2.000", 123456.7: "123,457"}
    assert {value: format_significant_digits(value) for value in expected} == expected
