"""The tables and plots of the placement benchmark."""

import math
from itertools import chain

import numpy as np
from scipy import stats

from uavsim.reporting import style

SMALL_MULTI_REQUEST_PATTERN = r"small-(?!.*-1req)"
# The baseline, the solver, and the problems on which they are compared.
SPEEDUP_COMPARISONS = [
    ("ilp, textbook", "ilp", SMALL_MULTI_REQUEST_PATTERN, "small, several requests"),
    ("cpsat, textbook", "cpsat", SMALL_MULTI_REQUEST_PATTERN, "small, several requests"),
    ("highs, no presolve", "ilp", "small", "small"),
    ("highs, no presolve", "ilp", "mixed|large", "mixed and large"),
    ("highs, no presolve", "search", "", "all that both ran"),
    ("highs, no presolve", "ppo", "small", "small"),
]
EARLIEST_FINISH_LABELS = ("earliest_finish", "earliest_finish, skip_late")
SHARE_TOLERANCE, LATENCY_TOLERANCE = 0.01, 0.03
SIMULATION_METHOD = (
    "Means over seeds, with 95% intervals. Latency covers the delivered requests, late ones included. Each solver that "
    "does not see queues has the compute window that, on a separate seed, gave it the most requests on time and then "
    "the lowest mean latency. `drl_rld` keeps the paper's settings for every solver.\n"
)


def format_markdown_table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines) + "\n"


def format_gap(fraction):
    return f"{fraction:z.3%}" if abs(fraction) < 0.1 else f"{fraction:,.0%}"


def write_problem_report(frame, directory):
    frame.to_csv(directory / "problems.csv", index=False, float_format="%.10g")
    # The time of a solver that timed out is capped at its time limit.
    frame = frame.assign(time_s=np.minimum(frame["solve_s"], frame["time_limit_s"]))
    solver_stats = frame.groupby("solver").agg(
        problems=("gap", "size"),
        proven=("status", lambda status: (status == "optimal").sum()),
        median_gap=("gap", "median"),
        mean_gap=("gap", "mean"),
        worst_gap=("gap", "max"),
        time_s=("time_s", stats.gmean),
    )
    rows = [
        [
            row.Index,
            row.problems,
            row.proven,
            *map(format_gap, (row.median_gap, row.mean_gap, row.worst_gap)),
            f"{1e3 * row.time_s:,.2f}",
        ]
        for row in solver_stats.sort_values("mean_gap").itertuples()
    ]
    tolerance_factor = 1 + 1e-6
    is_false_claim = (frame["status"] == "optimal") & (frame["gap"] > tolerance_factor - 1) | (
        frame["lower_bound_s"] > tolerance_factor * frame["reference_s"]
    )
    text = "\n".join(
        [
            "# Solvers on the problem set\n",
            "Gaps are to the best known objective, penalties included. Times are geometric means of `solve_s`.\n",
            format_markdown_table(
                ["Solver", "Problems", "Proven", "Median gap", "Mean gap", "Worst gap", "Time (ms)"], rows
            ),
            format_markdown_table(["Solver", "Baseline", "Problems", "Speed-up"], _compute_speedups(frame)),
            f"False claims of optimality, or bounds above the best known objective: {is_false_claim.sum()}.\n",
        ]
    )
    (directory / "problems.md").write_text(text, encoding="utf-8")
    _plot_problems(frame, solver_stats.sort_values("time_s").index, directory)
    return text


def _compute_speedups(frame):
    times_s = frame.pivot(index="problem", columns="solver", values="time_s")
    for baseline, solver, pattern, description in SPEEDUP_COMPARISONS:
        if {baseline, solver} <= set(times_s):
            ratios = (times_s[baseline] / times_s[solver])[times_s.index.str.match(pattern)].dropna()
            if len(ratios):
                yield [solver, baseline, f"{description} ({len(ratios)})", f"{stats.gmean(ratios):,.1f}"]


def _plot_problems(frame, solver_order, directory):
    with style.use_paper_style():
        figure = style.create_figure(0.7 + 0.19 * len(solver_order), style.PAGE_WIDTH_IN)
        time_axes, gap_axes = figure.subplots(1, 2, sharey=True)
        rows = frame["solver"].map({solver: row for row, solver in enumerate(solver_order)})
        legend_entries = []
        for status, colour, marker in (("optimal", style.BLUE, "o"), ("feasible", style.ORANGE, "x")):
            has_status = frame["status"] == status
            line_style = {"color": colour, "marker": marker, "linestyle": "", "alpha": 0.6}
            legend_entries.append(
                (time_axes.plot(frame["solve_s"][has_status], rows[has_status], **line_style)[0], f"Status {status}")
            )
            gap_axes.plot(np.maximum(100 * frame["gap"][has_status], 1e-3), rows[has_status], **line_style)
        time_axes.set(
            xscale="log", xlabel="Time to solve (s)", yticks=range(len(solver_order)), yticklabels=solver_order
        )
        gap_axes.set(xscale="log", xlabel="Gap to the best known (%); less is shown as 0.001")
        time_axes.invert_yaxis()
        for axes in (time_axes, gap_axes):
            style.set_decimal_log_ticks(axes.xaxis)
            axes.grid()
        style.add_top_legend(figure, legend_entries, max_column_count=2)
        style.save_figure(figure, directory / "problems")


def write_simulation_report(frame, directory):
    frame.to_csv(directory / "simulation.csv", index=False, float_format="%.10g")
    means = frame.groupby(["scenario", "solver"], sort=False).agg(
        seeds=("seed", "size"),
        window=("compute_window", "first"),
        latency_s=("mean_latency_s", "mean"),
        error_s=("mean_latency_s", lambda values: stats.t.ppf(0.975, max(values.count() - 1, 1)) * values.sem()),
        on_time=("on_time_share", "mean"),
        delivered=("delivered_share", "mean"),
        solve_s=("mean_solve_s", "mean"),
    )
    sections, lead_rows, advantage_rows = [], [], []
    for scenario, scenario_means in means.groupby("scenario", sort=False):
        scenario_means = scenario_means.droplevel("scenario").sort_values(
            ["on_time", "latency_s"], ascending=[False, True]
        )
        default_row = scenario_means.loc["queue_aware"]
        rows = [
            [
                *(row.Index, row.window, _format_percentage(row.on_time), _format_percentage(row.delivered)),
                *(*_format_latency_cells(row, default_row), f"{1e3 * row.solve_s:.2f}"),
            ]
            for row in scenario_means.itertuples()
        ]
        header = ["Solver", "Window", "On time", "Delivered", "Mean latency (s)", "× queue_aware", "Decision (ms)"]
        sections += [f"## {scenario}, {default_row.seeds:.0f} seeds\n", format_markdown_table(header, rows)]
        leads = (_format_lead_cells(scenario_means.loc[name], default_row) for name in EARLIEST_FINISH_LABELS)
        lead_rows.append([scenario, _format_percentage(default_row.on_time), *chain.from_iterable(leads)])
        advantage_rows += [
            [scenario, row.Index, *advantage]
            for row in scenario_means.itertuples()
            if (advantage := _describe_advantage(row, default_row))
        ]
    lead_header = ["Scenario", "On time", "Lead in share", "In latency", "With skip_late: in share", "In latency"]
    advantage_header = ["Scenario", "Solver", "How", "Beyond the tolerance"]
    text = "\n".join(
        [
            "# Solvers in simulation\n",
            SIMULATION_METHOD,
            "## The lead of queue_aware over earliest_finish\n",
            "Each lead is a ratio, and above 1 where `queue_aware` is better.\n",
            format_markdown_table(lead_header, lead_rows),
            "## Where another solver beats queue_aware\n",
            "A solver does better with more requests on time or, within 1 point of the same share, with a lower mean "
            "latency. The tolerance is 1 point of share, or 3% of latency.\n",
            format_markdown_table(advantage_header, advantage_rows) if advantage_rows else "Nowhere.\n",
            *sections,
        ]
    )
    (directory / "simulation.md").write_text(text, encoding="utf-8")
    _plot_simulation(means, directory)
    return text


def _format_lead_cells(row, default_row):
    share_lead = f"{default_row.on_time / row.on_time:.2f}" if row.on_time else "none on time"
    return share_lead, "none delivered" if math.isnan(row.latency_s) else f"{row.latency_s / default_row.latency_s:.2f}"


def _format_latency_cells(row, default_row):
    if math.isnan(row.latency_s):
        return "none delivered", ""
    decimal_count = max(0, 3 - math.floor(math.log10(row.latency_s)))
    return (
        f"{row.latency_s:,.{decimal_count}f} ± {row.error_s:,.{decimal_count}f}",
        f"{row.latency_s / default_row.latency_s:.2f}",
    )


def _format_percentage(fraction):
    return f"{math.floor(1e4 * fraction + 1e-9) / 100:.2f}%"


def _describe_advantage(row, default_row):
    """Return how `row` is better than `default_row` and whether that exceeds the tolerance, or None."""
    share_gain, latency_ratio = row.on_time - default_row.on_time, default_row.latency_s / row.latency_s
    is_faster = share_gain >= -SHARE_TOLERANCE and latency_ratio > 1 + 1e-4
    if not (is_faster or share_gain > 1e-9):
        return None
    shares = f"{_format_percentage(row.on_time)} on time against {_format_percentage(default_row.on_time)}"
    is_significant = share_gain > SHARE_TOLERANCE or (is_faster and latency_ratio > 1 + LATENCY_TOLERANCE)
    return f"{shares}, at {1 / latency_ratio:.3f} times the mean latency", "**yes**" if is_significant else "no"


def _plot_simulation(means, directory):
    scenarios = list(means.groupby("scenario", sort=False))
    with style.use_paper_style():
        figure = style.create_figure(3.1 * math.ceil(len(scenarios) / 2), style.PAGE_WIDTH_IN)
        for index, (scenario, scenario_means) in enumerate(scenarios):
            axes = figure.add_subplot(math.ceil(len(scenarios) / 2), 2, index + 1)
            scenario_means = (
                scenario_means.droplevel("scenario")
                .dropna(subset="latency_s")
                .sort_values("latency_s", ascending=False)
            )
            labels = [f"{row.Index}, {row.on_time:.0%} on time" for row in scenario_means.itertuples()]
            axes.errorbar(
                scenario_means["latency_s"],
                labels,
                xerr=scenario_means["error_s"],
                fmt="o",
                color=style.BLUE,
                linewidth=0.6,
            )
            limits_s = (scenario_means["latency_s"].min() / 1.6, scenario_means["latency_s"].max() * 1.6)
            axes.set(title=scenario, xlabel="Mean latency (s)", xscale="log", xlim=limits_s)
            style.set_decimal_log_ticks(axes.xaxis)
            axes.tick_params(axis="x", which="both", labelrotation=90)
            axes.grid()
        style.save_figure(figure, directory / "simulation")
