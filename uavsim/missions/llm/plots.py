"""The plots of an llm run: tokens, queues and KV caches over time, and the times of each generation."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from uavsim.reporting import style
from uavsim.reporting.panels import AxesArgument, Panels
from uavsim.reporting.run_data import RunData
from uavsim.reporting.run_plot import accept_run_source
from uavsim.results.metrics import select_unit

_MAX_VECTOR_POINT_COUNT = 5_000


@accept_run_source
def plot_tokens_over_time(run: RunData, ax: AxesArgument = None) -> Figure:
    """Plot the delivered tokens per second, the running and waiting generations, and the size of all KV caches."""
    panels = Panels(ax, 3.8, (1, 1, 1))
    token_axes, count_axes, cache_axes = panels.axes
    samples = run.read_columns("tokens", "time_s", "tokens", "waiting", "running", "kv_bytes")
    times_s, unit = samples["time_s"].to_numpy(), select_unit("B", [samples["kv_bytes"].max()])
    token_axes.stairs(np.diff(samples["tokens"]) / np.diff(times_s), times_s, baseline=None, color="black")
    legend_entries: style.LegendEntries = [
        (count_axes.plot(times_s, samples[name], **style.get_series_style(index))[0], name.capitalize())
        for index, name in enumerate(("running", "waiting"))
    ]
    cache_axes.plot(times_s, unit.scale * samples["kv_bytes"], color="black")
    for axes, label in zip(panels.axes, ("Tokens (1/s)", "Generations", f"KV caches ({unit.symbol})"), strict=True):
        axes.set(ylabel=label, ylim=(0, None))
        axes.grid(axis="y")
    cache_axes.set(xlabel="Time (s)", xlim=(0, times_s[-1] or 1))
    return panels.finish(legend_entries)


@accept_run_source
def plot_generation_times(run: RunData, ax: AxesArgument = None) -> Figure:
    """Plot each generation's time to first token and time per token by its arrival, and mark the undelivered ones."""
    panels = Panels(ax, 3.2, (1, 1))
    rows = run.read_columns("generations", "arrival_s", "ttft_s", "tpot_s", "latency_s")
    options: dict[str, Any] = {"linestyle": "", "markersize": 3, "rasterized": len(rows) > _MAX_VECTOR_POINT_COUNT}
    for axes, column, label in zip(panels.axes, ("ttft_s", "tpot_s"), ("First token", "Per token"), strict=True):
        unit = select_unit("s", [rows[column].max()])
        (points,) = axes.plot(rows["arrival_s"], unit.scale * rows[column], marker=".", color=style.BLUE, **options)
        axes.set(ylabel=f"{label} ({unit.symbol})", ylim=(0, 1.1 * axes.get_ylim()[1]))
        axes.grid(axis="y")
    legend_entries: style.LegendEntries = [(points, "Generation")]
    if len(undelivered_s := rows.loc[rows["latency_s"].isna(), "arrival_s"]):
        heights, transform = np.full(len(undelivered_s), 0.96), axes.get_xaxis_transform()
        (marks,) = axes.plot(undelivered_s, heights, marker="x", color=style.RED, transform=transform, **options)
        legend_entries.append((marks, "Not delivered in full"))
    axes.set(xlabel="Arrival (s)", xlim=(0, run.scenario["duration"]))
    if rows.empty:
        style.draw_empty_message(panels.axes[0], "There were no generations")
    return panels.finish(legend_entries)
