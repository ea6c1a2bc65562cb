"""The axes of one plot: those of a new figure in uavsim's style, or the caller's."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, cast

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.typing import NDArray

from uavsim.errors import InputError
from uavsim.reporting import style

type AxesArgument = Axes | Sequence[Axes] | NDArray[np.object_] | None
"""Where to draw: one Axes, which is divided if the plot has several panels, an Axes for each, or a new figure."""


@contextmanager
def use_plot_style(ax: AxesArgument, overrides: Mapping[str, Any] | None = None) -> Iterator[None]:
    """Apply uavsim's style with `overrides` for a new figure. In the caller's `ax`, the caller's rcParams apply."""
    with style.use_paper_style(overrides) if ax is None else mpl.rc_context(style.LITERAL_TEXT_RC_PARAMS):
        yield


class Panels:
    """A grid of panels, with a row for each of `height_ratios`. `axes` lists them by row.

    `height_in` and `width_in` apply to a new figure. If `shares_x`, only the last row has x tick labels, and if
    `shares_y`, only the first panel has y tick labels.
    """

    def __init__(
        self,
        ax: AxesArgument,
        height_in: float = 2.4,
        height_ratios: Sequence[float] = (1,),
        *,
        width_in: float = style.COLUMN_WIDTH_IN,
        column_count: int = 1,
        shares_x: bool = True,
        shares_y: bool = False,
    ) -> None:
        self._is_new_figure, shape = ax is None, (len(height_ratios), column_count)
        if ax is None:
            figure = style.create_figure(height_in, width_in)
            self.axes: list[Axes] = list(figure.subplots(*shape, squeeze=False, height_ratios=height_ratios).flat)
        else:
            self.axes = _resolve_axes(ax, height_ratios, column_count)
        self.figure = cast(Figure, self.axes[0].get_figure(root=True))
        for axes in self.axes[:-1] if shares_x else ():
            if len(axes.get_shared_x_axes().get_siblings(axes)) == 1:
                axes.sharex(self.axes[-1])
            axes.tick_params(labelbottom=False)
        for axes in self.axes[1:] if shares_y else ():
            if len(axes.get_shared_y_axes().get_siblings(axes)) == 1:
                axes.sharey(self.axes[0])
            axes.tick_params(labelleft=False)

    def finish(self, entries: style.LegendEntries, max_column_count: int = 3, *, is_map: bool = False) -> Figure:
        """Add a legend of `entries`, and return the figure. If `is_map`, both axes get the same scale."""
        style.add_top_legend(self.figure if self._is_new_figure else self.axes[0], entries, max_column_count)
        self.figure.align_ylabels(self.axes)
        if is_map and self._is_new_figure:
            style.freeze_layout(self.figure)  # before set_aspect, with which constrained layout computes wrong margins
        for axes in self.axes:
            if is_map:
                axes.set_aspect("equal")
            for text in () if self._is_new_figure else axes.findobj(Text):  # some were created with the caller's axes
                if "$" in text.get_text():
                    text.set(parse_math=False, usetex=False)
        return self.figure


def _resolve_axes(ax: AxesArgument, height_ratios: Sequence[float], column_count: int) -> list[Axes]:
    """Return an Axes for each panel. A single `ax` shrinks to the first panel, and new ones fill the rest of it."""
    panel_count = len(height_ratios) * column_count
    given_axes = list(np.array(ax, dtype=object).flat)
    if not all(isinstance(axes, Axes) for axes in given_axes):
        raise InputError(f"must be a matplotlib Axes or a sequence of them, not {ax!r:.60}.", "ax")
    if len(given_axes) == panel_count:
        return given_axes
    if len(given_axes) != 1 or (area := given_axes[0].get_subplotspec()) is None:
        raise InputError(f"must be one subplot, or an Axes for each of the plot's {panel_count} panels.", "ax")
    first_area, *other_areas = area.subgridspec(len(height_ratios), column_count, height_ratios=height_ratios)
    given_axes[0].set_subplotspec(first_area)
    return [*given_axes, *map(given_axes[0].figure.add_subplot, other_areas)]
