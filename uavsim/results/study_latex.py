"""A study's tables in LaTeX: pivots with the best means in bold, as bare tabulars and as floats with captions."""

import math
from collections.abc import Iterator
from pathlib import Path

from uavsim.results import comparison, formatting
from uavsim.results.estimates import PAPER_DIGIT_COUNT, Estimate
from uavsim.results.latex import escape_latex, estimate_width_pt, format_caption, format_float, format_label
from uavsim.results.pivot_table import Cell, Dimension, format_pivot_tabulars
from uavsim.results.study import StudyResult

_BOLD_WIDTH_RATIO, _SCRIPT_WIDTH_RATIO = 1.16, 0.86
_STRUT = r"\rule{0pt}{9pt}"  # separates stacked margins from those of the row above
_SIGN_WIDTH_PT = 6.5


def format_latex_tables(study: StudyResult, name: str, study_directory: Path) -> dict[str, str]:
    """Return the contents of `name`.tex and `name`_table.tex, by file name. `name` is `summary` or `paired`."""
    columns, caption = formatting.build_metric_columns(study, name)
    compared_setting, settings = comparison.find_compared_setting(study), comparison.list_printed_settings(study)
    settings = [item for item in settings if item != compared_setting and comparison.has_multiple_values(study, item)]
    settings.append(compared_setting)
    keys = comparison.list_row_keys(study, name, settings)
    study_title = formatting.format_sentence(study.metadata["title"])
    if name == "paired" and len(settings) > 1 and len({key[-1] for key in keys}) == 1:  # a constant column
        label = formatting.format_setting_value(study, settings.pop(), keys[0][-1])
        caption, keys = (
            caption.replace("Differences from", f"Differences of {label} from", 1),
            [key[:-1] for key in keys],
        )
    # Two metrics may have the same name in `names`.
    titles = [column.title + " " * index for index, column in enumerate(columns)]
    dimensions = [Dimension("", {title: title.rstrip() for title in titles})]
    for index, setting in enumerate(settings):
        headings = {key[index]: formatting.format_setting_value(study, setting, key[index]) for key in keys}
        dimensions.append(Dimension(formatting.format_setting_title(study, setting), headings))
    cells = {}
    for title, column in zip(titles, columns, strict=True):
        bold_rows = column.best_rows if name == "summary" else column.significant_rows
        for row, (key, estimate) in enumerate(zip(keys, column.estimates, strict=True)):
            cells[title, *key] = _format_cell(estimate, is_bold=row in bold_rows)
    tabulars = format_pivot_tabulars(dimensions, cells)
    caption = " ".join([study_title, caption, *_explain_cells(study, name, columns)])
    label = format_label("tab", study_directory, name)
    captions = [format_caption(caption, label)]
    captions += (format_caption(f"{study_title} Continued.", f"{label}-{n}") for n in range(2, len(tabulars) + 1))
    floats = (format_float("table", rf"{head}\smallskip", body) for head, body in zip(captions, tabulars, strict=True))
    comment = r"% Needs \usepackage{booktabs}."
    return {
        f"{name}.tex": f"{comment} {escape_latex(caption)}\n" + "\\par\\medskip\n".join(tabulars) + "\n",
        f"{name}_table.tex": f"{comment}\n" + "".join(floats),
    }


def _explain_cells(study: StudyResult, name: str, columns: list[formatting.MetricColumn]) -> Iterator[str]:
    """Yield the sentences of the caption that apply only to the LaTeX form of the table `name`."""
    if not all(estimate.is_symmetric for column in columns for estimate in column.estimates):
        yield "Unequal margins: the interval is limited to the possible values."
    if any(column.best_rows for column in columns):
        yield formatting.describe_best_cells(study)
    if name == "paired" and any(column.significant_rows for column in columns):
        yield "Bold: the interval excludes 0."
    if study.crashed_run_count:
        yield f"Crashed runs, which are excluded: {study.crashed_run_count:,}."


def _format_cell(estimate: Estimate, *, is_bold: bool) -> Cell:
    """Format the mean, followed in a smaller font by its margins, and by its sample count if seeds are missing."""
    if math.isnan(mean := estimate.mean):
        return Cell("n/a", estimate_width_pt("n/a"))
    values = (mean, estimate.upper_bound - mean, mean - estimate.lower_bound)
    mean_text, upper_text, lower_text = estimate.format_numbers(*values, max_digit_count=PAPER_DIGIT_COUNT)
    latex, width_pt = escape_latex(mean_text), estimate_width_pt(mean_text)
    if is_bold:
        latex, width_pt = rf"\textbf{{{latex}}}", _BOLD_WIDTH_RATIO * width_pt
    if not math.isnan(estimate.upper_bound):
        margins = rf"_{{\pm {upper_text}}}" if estimate.is_symmetric else f"^{{+{upper_text}}}_{{-{lower_text}}}"
        latex += f"${margins}$" + ("" if estimate.is_symmetric else _STRUT)
        width_pt += _SIGN_WIDTH_PT + _SCRIPT_WIDTH_RATIO * max(map(estimate_width_pt, (upper_text, lower_text)))
    if estimate.is_partial:
        latex += rf"\textsuperscript{{$\dagger${estimate.sample_count:.0f}}}"
        width_pt += estimate_width_pt(f"0{estimate.sample_count:.0f}")
    return Cell(latex, width_pt)
