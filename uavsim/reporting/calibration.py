"""Reliability diagrams, which plot an observed frequency against a predicted one."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from uavsim.reporting import style

_BIN_COUNT = 10


def draw_reliability_axes(axes: Axes, x_label: str, y_label: str) -> None:
    """Draw the diagonal of perfect calibration. Both axes start 10% below the curves that `axes` already has."""
    min_percent = max(0, min(axes.dataLim.min) - 10) if np.isfinite(axes.dataLim.min).all() else 0
    axes.plot([0, 100], [0, 100], color="black", linewidth=0.5, zorder=1.9)
    axes.set(xlabel=x_label, ylabel=y_label, xlim=(min_percent, 100), ylim=(min_percent, 100))
    axes.grid()


def draw_calibration_curve(axes: Axes, confidences: pd.Series, is_correct: pd.Series, series_index: int = 0) -> Line2D:
    """Draw accuracy against confidence in equal-frequency bins, so that all points have a similar sampling error."""
    bin_indices = np.ceil(_BIN_COUNT * confidences.rank(method="max", pct=True))
    x_percent, y_percent = (100 * values.groupby(bin_indices).mean() for values in (confidences, is_correct))
    line_style: dict[str, Any] = style.get_series_style(series_index) | style.MARKER_OUTLINE_STYLE
    line_style["marker"] = style.MARKERS[series_index % len(style.MARKERS)]
    return axes.plot(x_percent, y_percent, clip_on=False, **line_style)[0]
