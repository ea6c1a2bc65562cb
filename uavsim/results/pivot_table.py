"""The layout of a pivot table as LaTeX tabulars, each at most one column of a two-column page wide and high."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import batched, groupby, product
from typing import NamedTuple

from uavsim.results.latex import escape_latex, estimate_width_pt, wrap_to_width

_MAX_WIDTH_PT = 250  # IEEEtran's column has 252 pt
_MAX_LINE_COUNT = 48  # leaves room for a caption
_FLOAT_LINE_COUNT = 8  # the cost of another float, when layouts are compared
_INDENT_PT = 4  # of the continuation lines of a label
_MAX_SEARCH_CELL_COUNT = 2_000  # a larger table takes the first layout that fits
_COLUMN_GAP_PT = 6
_LABEL_WIDTHS_PT = (130, 90, 75, 60, 45)  # the widths at which labels may wrap
_MAX_HEADER_WORD_WIDTH_PT = 70
_HEADING_LINE_COUNT = 0.5  # the height of the rule and the space around a heading or a header
type CellKey = tuple[str, ...]  # a value of each dimension


class Cell(NamedTuple):
    latex: str
    width_pt: float


class Dimension(NamedTuple):
    """An axis of the table. For each of its values, `headings` has a text that is meaningful without `title`."""

    title: str
    headings: Mapping[str, str]


class _Row(NamedTuple):
    header: tuple[str, ...]  # LaTeX lines, as `heading` is
    heading: tuple[str, ...]
    labels: list[list[str]]  # the text lines of each label column
    cells: list[str]


class _Layout(NamedTuple):
    alignments: str
    rows: list[_Row]


_MISSING_CELL = Cell("--", 5)


def format_pivot_tabulars(dimensions: Sequence[Dimension], cells: Mapping[CellKey, Cell]) -> list[str]:
    """Return the tabulars of the layout with the fewest lines. The first of `dimensions` is the metric.

    One dimension spans the columns, which are folded into blocks if they are too wide. Of the others, the outer ones
    are section headings, and the inner ones are label columns.
    """
    last_index, candidates = len(dimensions) - 1, []
    for column_index in dict.fromkeys((last_index, 0, *range(last_index))):
        # The metric is a label column only if it is the sole row dimension.
        min_heading_count = int(column_index > 0 and last_index > 1)
        for heading_count, label_width_pt in product(range(min_heading_count, last_index), _LABEL_WIDTHS_PT):
            if layout := _build_layout(dimensions, cells, column_index, heading_count, label_width_pt):
                candidates.append(list(_paginate_rows(layout)))
                if len(cells) > _MAX_SEARCH_CELL_COUNT:
                    return [text for text, _ in candidates[0]]
    return [text for text, _ in min(candidates, key=lambda pages: sum(count + _FLOAT_LINE_COUNT for _, count in pages))]


def _build_layout(
    dimensions: Sequence[Dimension],
    cells: Mapping[CellKey, Cell],
    column_index: int,
    heading_count: int,
    label_width_pt: float,
) -> _Layout | None:
    """Return the rows of one layout, or None if it has many empty cells, or no room for a column beside its labels."""
    columns, row_dimensions = dimensions[column_index], [*dimensions[:column_index], *dimensions[column_index + 1 :]]
    cells_by_row: dict[CellKey, dict[str, Cell]] = {}
    widths_pt = {value: _get_word_width_pt(value) for value in columns.headings}
    for key, cell in cells.items():
        cells_by_row.setdefault(key[:column_index] + key[column_index + 1 :], {})[key[column_index]] = cell
        widths_pt[key[column_index]] = max(widths_pt[key[column_index]], cell.width_pt)
    if len(cells_by_row) * len(widths_pt) > 1.5 * len(cells):
        return None
    label_dimensions = row_dimensions[heading_count:]
    label_lines = [
        {text: wrap_to_width(text, label_width_pt) for text in (dimension.title, *dimension.headings)}
        for dimension in label_dimensions
    ]
    labels_width_pt = sum(max(map(_get_label_width_pt, column.values())) + _COLUMN_GAP_PT for column in label_lines)
    if not (blocks := _fold_columns(widths_pt, _MAX_WIDTH_PT - labels_width_pt)):
        return None
    column_count, rows = len(label_dimensions) + len(blocks[0]), []
    titles = [lines[dimension.title] for lines, dimension in zip(label_lines, label_dimensions, strict=True)]
    sections: dict[CellKey, list[CellKey]] = {}
    for key in cells_by_row:
        sections.setdefault(key[:heading_count], []).append(key)
    for block in blocks:
        header = _format_header([*titles, *(wrap_to_width(value, block[value]) for value in block)])
        if any(heading != value.rstrip() for value, heading in columns.headings.items()):
            header = (*_format_spanning_title(columns.title, len(titles), list(block.values())), *header)
        for section, keys in sections.items():
            text = "; ".join(item.headings[value] for item, value in zip(row_dimensions, section, strict=False))
            heading = _format_heading(text, column_count)
            for key in keys:
                labels = [lines[value] for lines, value in zip(label_lines, key[heading_count:], strict=True)]
                row_cells = [cells_by_row[key].get(value, _MISSING_CELL).latex for value in block]
                rows.append(_Row(header, heading, labels, row_cells))
    return _Layout(("l" * len(label_dimensions)).ljust(column_count, "r"), rows)


def _get_label_width_pt(lines: Sequence[str]) -> float:
    return max(estimate_width_pt(line) + _INDENT_PT * (index > 0) for index, line in enumerate(lines))


def _get_word_width_pt(header: str) -> float:
    return min(max(map(estimate_width_pt, header.split()), default=0), _MAX_HEADER_WORD_WIDTH_PT)


def _fold_columns(widths_pt: Mapping[str, float], available_width_pt: float) -> list[dict[str, float]]:
    """Split the columns into the fewest blocks that fit when they are stacked, and widen them to fill the space."""
    values = list(widths_pt)
    for block_size in dict.fromkeys(math.ceil(len(values) / count) for count in range(1, len(values) + 1)):
        shared_widths_pt = [max(map(widths_pt.__getitem__, values[index::block_size])) for index in range(block_size)]
        spare_width_pt = available_width_pt - sum(shared_widths_pt) - _COLUMN_GAP_PT * (block_size - 1)
        if spare_width_pt >= 0:
            shared_widths_pt = [width_pt + spare_width_pt / block_size for width_pt in shared_widths_pt]
            blocks = batched(values, block_size, strict=False)
            return [dict(zip(block, shared_widths_pt, strict=False)) for block in blocks]
    return []


def _format_header(columns: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """Return the LaTeX lines of a header, whose `columns` are aligned at their last line."""
    line_count = max(map(len, columns))
    padded_columns = ([""] * (line_count - len(lines)) + list(lines) for lines in columns)
    return tuple(" & ".join(map(escape_latex, line)) + r" \\" for line in zip(*padded_columns, strict=True))


def _format_spanning_title(title: str, label_count: int, widths_pt: Sequence[float]) -> list[str]:
    """Return the LaTeX lines of a `title` above the columns of `widths_pt`, which follow `label_count` others."""
    span = "& " * label_count + rf"\multicolumn{{{len(widths_pt)}}}{{c@{{}}}}"
    lines = [rf"{span}{{{escape_latex(line)}}} \\" for line in wrap_to_width(title, sum(widths_pt))]
    return [*lines, rf"\cmidrule(l){{{label_count + 1}-{label_count + len(widths_pt)}}}"]


def _format_heading(text: str, column_count: int) -> tuple[str, ...]:
    lines = wrap_to_width(text, 0.95 * _MAX_WIDTH_PT) if text else []  # italics are wider
    span = rf"\multicolumn{{{column_count}}}{{@{{}}l@{{}}}}"
    return tuple(rf"{span}{{\textit{{{escape_latex(line)}}}}} \\" for line in lines)


def _paginate_rows(layout: _Layout) -> Iterator[tuple[str, float]]:
    """Yield each tabular with its height in lines."""
    lines: list[str] = []
    previous_row = None
    for rows in _group_rows(layout.rows):
        if lines and _count_lines([*lines, *_format_rows(rows, previous_row)]) > _MAX_LINE_COUNT:
            yield _format_tabular(layout.alignments, lines), _count_lines(lines)
            lines, previous_row = [], None
        lines += _format_rows(rows, previous_row)
        previous_row = rows[-1]
    yield _format_tabular(layout.alignments, lines), _count_lines(lines)


def _group_rows(rows: list[_Row], depth: int = 0) -> Iterator[list[_Row]]:
    """Yield the rows that stay in one tabular: those that share a heading and `depth` labels, if they fit."""
    for _, members in groupby(rows, key=lambda row: (row.header, row.heading, row.labels[:depth])):
        group = list(members)
        if len(group) <= _MAX_LINE_COUNT and _count_lines(_format_rows(group, None)) <= _MAX_LINE_COUNT:
            yield group
        elif depth < len(group[0].labels):
            yield from _group_rows(group, depth + 1)
        else:
            yield from ([row] for row in group)


def _format_rows(rows: list[_Row], previous_row: _Row | None) -> list[str]:
    pairs = zip(rows, [previous_row, *rows], strict=False)
    return [line for pair in pairs for line in _format_row(*pair)]


def _count_lines(lines: Sequence[str]) -> float:
    return sum(1 if line.endswith(r"\\") else _HEADING_LINE_COUNT for line in lines)


def _format_row(row: _Row, previous_row: _Row | None) -> list[str]:
    """Return the LaTeX lines of `row`, with the header, heading and outer labels that differ from `previous_row`."""
    lines, labels = [], list(row.labels)
    if previous_row is None or row.header != previous_row.header:
        lines = [r"\midrule" if previous_row else r"\toprule", *row.header, r"\midrule", *row.heading]
    elif row.heading != previous_row.heading:
        lines = [r"\midrule", *row.heading]
    else:
        for index in range(len(labels) - 1):
            if row.labels[index] != previous_row.labels[index]:
                break
            labels[index] = []
        if len(labels) > 1 and labels[0]:
            lines = [r"\addlinespace"]
    for index in range(max(map(len, labels))):
        indent = r"\enspace " * (index > 0)
        texts = [indent + escape_latex(label[index]) if index < len(label) else "" for label in labels]
        lines.append(" & ".join([*texts, *(row.cells if index == 0 else ())]) + r" \\")
    return lines


def _format_tabular(alignments: str, lines: Sequence[str]) -> str:
    preamble = rf"{{\footnotesize\setlength{{\tabcolsep}}{{{_COLUMN_GAP_PT // 2}pt}}"
    preamble += r"\renewcommand{\arraystretch}{1.15}\noindent"
    start = rf"\begin{{tabular}}{{@{{}}{alignments}@{{}}}}"
    return "\n".join([preamble, start, *lines, r"\bottomrule", r"\end{tabular}}"])
