"""The shared plot style: one journal column wide, colour-blind safe, and without math parsing of labels."""

import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib import style as mpl_style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import FixedLocator, FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from uavsim.results.latex import format_caption, format_float, format_label

COLUMN_WIDTH_IN, PAGE_WIDTH_IN = 3.48, 7.13  # just below the 252 pt and 516 pt of IEEEtran
# Okabe and Ito's palette. Line styles, markers and hatches also distinguish series in greyscale.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY_BLUE = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9"
GREY = "#777777"
SERIES_COLOURS = (BLUE, ORANGE, GREEN, PURPLE, SKY_BLUE, RED, "#000000", GREY)
LINE_STYLES = ("-", "--", "-.", ":", (0, (8, 2)), (0, (3, 1.2, 1, 1.2, 1, 1.2)), (0, (1, 3)))
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "<", ">")
_HATCHES = ("", "/////", ".....", "xxxxx", "\\" * 5, "-----", "|||||")
MARKER_OUTLINE_STYLE: dict[str, Any] = {"markeredgecolor": "white", "markeredgewidth": 0.3}
SMALL_FONT_SIZE_PT = 8
LINE_SPACING = 1.1  # the STIX font's default line spacing is larger, to accommodate formulas
_LEGEND_HEIGHT_IN = 0.4  # the part of a figure's height that is reserved for two legend rows

type LegendEntries = list[tuple[Artist, str]]  # handles and labels

_RC_PARAMS: dict[Any, Any] = {
    # matplotlib includes both fonts. STIX matches Times and is much faster to embed; DejaVu has more glyphs.
    "font.family": ["STIXGeneral", "DejaVu Sans"],
    "font.size": 9,
    "axes.titlesize": 9,
    "legend.fontsize": SMALL_FONT_SIZE_PT,
    "xtick.labelsize": SMALL_FONT_SIZE_PT,
    "ytick.labelsize": SMALL_FONT_SIZE_PT,
    "axes.linewidth": 0.6,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.axisbelow": True,
    "grid.linewidth": 0.4,
    "grid.color": "#DDDDDD",
    "lines.linewidth": 1.1,
    "lines.markersize": 3.5,
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "legend.handlelength": 2.2,
    "legend.handletextpad": 0.5,
    "legend.labelspacing": 0.3,
    "legend.borderaxespad": 0.1,
    "axes.prop_cycle": cycler(color=SERIES_COLOURS),
    "hatch.linewidth": 0.6,
    "savefig.dpi": 300,
    "pdf.fonttype": 42,  # publishers reject Type 3 fonts
}
LITERAL_TEXT_RC_PARAMS: dict[Any, Any] = {
    "text.parse_math": False,  # a $ in a user's label is literal
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
}


class _StyledFigure(Figure):
    """A figure that is saved with the rcParams of its creation, which include the font type and the resolution."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.rc_params: dict[Any, Any] = {key: value for key, value in mpl.rcParams.copy().items() if key != "backend"}

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with mpl.rc_context(self.rc_params):
            super().savefig(*arguments, **options)


@contextmanager
def use_paper_style(overrides: Mapping[str, Any] | None = None) -> Iterator[None]:
    """Apply uavsim's style and then the rcParams `overrides` within the block, ignoring the user's rcParams."""
    with mpl.rc_context():
        mpl.rcdefaults()
        # A figure's layout and size are fixed when it is built.
        mpl_style.use([_RC_PARAMS, dict(overrides or {}), LITERAL_TEXT_RC_PARAMS, {"savefig.bbox": "standard"}])
        yield


def create_figure(height_in: float = 2.4, width_in: float = COLUMN_WIDTH_IN) -> Figure:
    """Return an empty figure with constrained layout, which pyplot does not track."""
    figure = _StyledFigure(figsize=(width_in, height_in), layout="constrained")
    FigureCanvasAgg(figure)
    return figure


def get_series_style(index: int) -> dict[str, Any]:
    """Return the colour and the line style of the series `index`."""
    return {"color": SERIES_COLOURS[index % len(SERIES_COLOURS)], "linestyle": LINE_STYLES[index % len(LINE_STYLES)]}


def get_bar_style(colour: Any, pattern_index: int) -> dict[str, Any]:
    """Return the properties of a bar of `colour`, with a white hatch that identifies it in greyscale."""
    return {"facecolor": colour, "edgecolor": "white", "linewidth": 0, "hatch": _HATCHES[pattern_index % len(_HATCHES)]}


def wrap_text(text: str, max_line_length: int = 28) -> str:
    return textwrap.fill(text, max_line_length, max_lines=3, placeholder="…")


def add_top_legend(owner: Figure | Axes, entries: Sequence[tuple[Artist, str]], max_column_count: int) -> None:
    """Add a legend of up to `max_column_count` columns above `owner`, within its width. A figure grows to fit."""
    if not entries:
        return
    handles, labels = zip(*entries, strict=True)
    location: dict[str, Any] = {"loc": "outside upper center"}
    if isinstance(owner, Axes):
        location = {"loc": "best"} if owner.get_title() else {"loc": "lower center", "bbox_to_anchor": (0.5, 1)}
    for column_count in range(max_column_count, 0, -1):
        if column_count > 1 and math.ceil(len(labels) / column_count) == math.ceil(len(labels) / (column_count - 1)):
            continue  # fewer columns give as many rows, and fill them more evenly
        legend = owner.legend(handles, [" "] * len(labels), ncols=column_count, **location)
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set_text(label)  # `legend` would omit a label that starts with _
            if "\n" in label:
                text.set_linespacing(LINE_SPACING)
        width_px, height_px = legend.get_window_extent().size
        if width_px <= owner.bbox.width or column_count == 1:
            if isinstance(owner, Figure):
                owner.set_figheight(owner.get_figheight() + max(0, height_px / owner.dpi - _LEGEND_HEIGHT_IN))
            return
        legend.remove()


def set_decimal_log_ticks(axis: Axis, linear_threshold: float | None = None) -> None:
    """Label the logarithmic `axis` with decimal numbers, because matplotlib's default labels need math text.

    `linear_threshold` is that of a symmetric logarithmic axis.
    """
    lower, upper = sorted(axis.get_view_interval())
    if linear_threshold:
        lower, upper = linear_threshold, max(upper, -lower)
    steps = (1,) if upper > 500 * lower else (1, 2, 5) if upper > 5 * lower else (1, 1.5, 2, 3, 4, 5, 6, 8)
    if linear_threshold:
        ticks = [tick for tick in LogLocator(subs=steps, numticks=9).tick_values(lower, upper) if tick > 0.99 * lower]
        axis.set_major_locator(FixedLocator([*(-tick for tick in reversed(ticks)), 0, *ticks]))
    else:
        axis.set_major_locator(LogLocator(subs=steps) if upper > 2 * lower else MaxNLocator(5, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def draw_empty_message(axes: Axes, text: str) -> None:
    """Draw `text`, which explains why the plot is empty, in the centre of `axes`."""
    background = {"facecolor": "white", "linewidth": 0}
    axes.text(0.5, 0.5, text, transform=axes.transAxes, ha="center", va="center", color=GREY, bbox=background)


def freeze_layout(figure: Figure) -> None:
    """Compute the layout of `figure` once, instead of again for each file format."""
    if layout := figure.get_layout_engine():
        with mpl.rc_context(figure.rc_params if isinstance(figure, _StyledFigure) else None):
            layout.execute(figure)
        figure.set_layout_engine(None)


def save_figure(figure: Figure, stem: Path) -> None:
    """Write `stem`.pdf and `stem`.png. Equal figures give identical files."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    freeze_layout(figure)
    figure.savefig(f"{stem}.png", pil_kwargs={"compress_level": 3})
    figure.savefig(f"{stem}.pdf", metadata={"CreationDate": None})


def save_captioned_figure(figure: Figure, stem: Path, caption: str, result_directory: Path) -> None:
    """Save `figure`, and write `stem`.tex with `caption` and a label that names `result_directory`."""
    save_figure(figure, stem)
    latex_caption = format_caption(caption, format_label("fig", result_directory, stem.name))
    Path(f"{stem}.tex").write_text(_format_latex_figure(stem.name, figure.get_figwidth(), latex_caption), "utf-8")


def _format_latex_figure(name: str, width_in: float, latex_caption: str) -> str:
    """Return a figure environment. It finds the PDF beside its own file, or in figures/ if it is pasted."""
    is_wide = width_in > 1.1 * COLUMN_WIDTH_IN
    fills_line = width_in > 0.9 * (PAGE_WIDTH_IN if is_wide else COLUMN_WIDTH_IN)
    width = r"\linewidth" if fills_line else f"{width_in:.2f}in"
    return "% Needs \\usepackage{graphicx}.\n" + format_float(
        "figure*" if is_wide else "figure",
        r"\graphicspath{{\CurrentFilePath/}{figures/}}",
        rf"\includegraphics[width={width},height=0.8\textheight,keepaspectratio]{{{name}.pdf}}",
        latex_caption,
    )
