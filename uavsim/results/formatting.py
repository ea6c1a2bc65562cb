"""The titles, units and cells of a study's printed tables, and their Markdown form."""

import re
from collections.abc import Iterable
from collections.abc import Set as AbstractSet
from functools import partial
from typing import NamedTuple

from uavsim.io.time_units import SECONDS_PER_UNIT
from uavsim.results import comparison, metrics
from uavsim.results.estimates import Estimate, read_estimates
from uavsim.results.study import StudyResult, get_column_values

FULL_DELIVERY_NOTE = "Every request was delivered."
SINGLE_SEED_NOTE = "One seed, so no intervals."
_UNIT_SUFFIX_PATTERN = re.compile(r"(.*?)\s*(?:[(\[,/]|\bin )\s*(1?/?[^\s()\[\],/]+)[)\]]?")  # as in "Latency (ms)"
_SYMBOLS_BY_SECONDS = {1e-9: "ns", 1e-6: "µs", 1e-3: "ms", 1.0: "s", 60.0: "min", 3600.0: "h"}


class FormattedTable(NamedTuple):
    """A table of strings. The first `label_column_count` columns are left-aligned labels; the rest are numeric.

    `best_cells` and `significant_cells` hold (row, column) indices.
    """

    header: list[str]
    rows: list[list[str]]
    caption: str = ""
    label_column_count: int = 1
    best_cells: AbstractSet[tuple[int, int]] = frozenset()
    significant_cells: AbstractSet[tuple[int, int]] = frozenset()


class MetricColumn(NamedTuple):
    """One metric of a printed table. `estimates` are in the unit that `title` names."""

    title: str
    estimates: list[Estimate]
    best_rows: set[int]
    significant_rows: set[int]


def format_setting_title(study: StudyResult, setting: str) -> str:
    if setting == "variant" and setting not in study.metadata["names"]:
        get_values = partial(get_column_values, study.tables["summary"])
        equal_columns = (name for name in ("solver", "controller") if get_values(name) == get_values("variant"))
        return next(equal_columns, "variant").capitalize()
    return str(study.metadata["names"].get(setting, setting))


def format_setting_value(study: StudyResult, setting: str, value: str) -> str:
    """Return `value`, prefixed with the title of `setting` if it is a quantity, a list or a boolean."""
    is_self_explanatory = setting == "variant" or not re.match(r"[-+.\d\[]|(true|false|unset)$", value)
    return value if is_self_explanatory else f"{format_setting_title(study, setting)} = {value}"


def get_metric_label(study: StudyResult, metric: str) -> tuple[str, str | None]:
    """Return the label of `metric` without a unit, and the unit that the study's `units` or `names` sets, if any."""
    label, symbol = study.metadata["names"].get(metric) or metrics.format_metric_label(metric), None
    if metric in study.metadata["names"] and (match := _UNIT_SUFFIX_PATTERN.fullmatch(label)):
        suffix = _SYMBOLS_BY_SECONDS.get(SECONDS_PER_UNIT.get(match[2], 0), match[2])
        if suffix in metrics.list_unit_symbols(metric):
            label, symbol = match[1], suffix
    return label, study.metadata.get("units", {}).get(metric, symbol)


def describe_metric(study: StudyResult, metric: str, values: Iterable[float]) -> tuple[str, metrics.DisplayUnit]:
    """Return the title and the unit of `metric`. Unless the study sets the unit, it suits the size of `values`."""
    label, symbol = get_metric_label(study, metric)
    unit = metrics.parse_unit(metric, symbol) if symbol else metrics.select_unit(metrics.get_base_unit(metric), values)
    return (f"{label} ({unit.symbol})" if unit.symbol else label), unit


def group_metrics_by_unit(names: Iterable[str]) -> dict[str, list[str]]:
    """Return for each of `names` those that share its display unit. All latencies do, so that they can be compared."""
    names = list(names)
    latencies = [name for name in names if name.endswith(("latency_s", "planned_s"))]
    return {name: latencies if name in latencies else [name] for name in names}


def format_sentence(text: str) -> str:
    return text if text.endswith((".", "?", "!")) else f"{text}."


def get_seed_count(study: StudyResult) -> int:
    return int(get_column_values(study.tables["summary"], "runs")[0])


def get_baseline_label(study: StudyResult) -> str:
    return ", ".join(format_setting_value(study, key, str(value)) for key, value in study.metadata["baseline"].items())


def describe_best_cells(study: StudyResult) -> str:
    """Return the sentences that explain the bold cells of the summary table."""
    setting = comparison.find_compared_setting(study)
    title = format_setting_title(study, setting)
    text = f"Bold: the best {title.lower() if setting == 'variant' else f'setting of {title}'}."
    for metric in study.metadata["metrics"]:
        if comparison.find_unranked_rows(study, metric):
            share_name = str(comparison.find_completed_share(study, metric)).rpartition(".")[2].replace("_", " ")
            deficit = f"{100 * comparison.MAX_SHARE_DEFICIT:g} percentage point"
            return f"{text} A mean is not ranked if its {share_name} is over {deficit} below the highest."
    return text


def build_metric_columns(study: StudyResult, table_name: str) -> tuple[list[MetricColumn], str]:
    """Return the printed metrics of the table `summary` or `paired`, and a caption that describes them.

    A delivered share is added unless every request was delivered.
    """
    names, seed_count = list(study.metadata["metrics"]), get_seed_count(study)
    caption = f"Means of {seed_count} seeds ± half their 95% interval." if seed_count > 1 else SINGLE_SEED_NOTE
    if table_name == "paired":
        caption = f"Differences from {get_baseline_label(study)}, seed by seed. {caption}"
    has_latency = any(name.endswith("latency_s") for name in names)
    for share in dict.fromkeys(filter(None, [comparison.find_delivered_share(study, name) for name in names])):
        if not comparison.is_fully_delivered(get_column_values(study.tables["summary"], share)):
            names.append(share)
            caption += " Latencies cover delivered requests only." * (share == "delivered_share" and has_latency)
        elif share == "delivered_share" and share not in names:
            caption += f" {FULL_DELIVERY_NOTE}"
    columns = []
    for name, group in group_metrics_by_unit(names).items():
        means = (mean for member in group for mean in get_column_values(study.tables[table_name], member))
        title, unit = describe_metric(study, name, means)
        estimates = [estimate.convert_unit(unit.scale) for estimate in read_estimates(study, table_name, name)]
        best_rows = comparison.find_best_rows(study, name, estimates) if table_name == "summary" else set()
        significant_rows = comparison.find_significant_rows(study, table_name, name)
        title = f"Δ {title}" if table_name == "paired" else title
        columns.append(MetricColumn(title, estimates, best_rows, significant_rows))
    if any(estimate.is_partial for column in columns for estimate in column.estimates):
        caption += " †n: over n seeds only, as the others crashed or have no value for this metric."
    return columns, caption


def format_study_table(study: StudyResult, name: str) -> FormattedTable:
    """Format the table `name`, which is `summary` or `paired`, with a row for each grid point."""
    settings, (columns, caption) = comparison.list_printed_settings(study), build_metric_columns(study, name)
    header = [*(format_setting_title(study, setting) for setting in settings), *(column.title for column in columns)]
    rows = [list(key) for key in comparison.list_row_keys(study, name, settings)]
    for column in columns:
        for row, estimate in zip(rows, column.estimates, strict=True):
            row.append(f"{estimate} †{estimate.sample_count:.0f}" if estimate.is_partial else str(estimate))
    if not all(estimate.is_symmetric for column in columns for estimate in column.estimates):
        caption += " [a, b]: the interval, limited to the metric's range."
    if study.crashed_run_count:
        header.append("Crashed")
        for row, count in zip(rows, get_column_values(study.tables[name], "crashed"), strict=True):
            row.append(f"{count:.0f}")
    indexed_columns = list(enumerate(columns, len(settings)))
    best_cells = {(row, index) for index, column in indexed_columns for row in column.best_rows}
    significant_cells = {(row, index) for index, column in indexed_columns for row in column.significant_rows}
    return FormattedTable(header, rows, caption, len(settings), best_cells, significant_cells)


def format_study_tables(study: StudyResult) -> dict[str, FormattedTable]:
    return {name: format_study_table(study, name) for name in ("summary", "paired") if name in study.tables}


def to_markdown(table: FormattedTable) -> str:
    def escape_text(text: str) -> str:
        return re.sub(r"[\\`*\[\]<>|$&~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.splitlines()))

    alignments = [":--" if index < table.label_column_count else "--:" for index in range(len(table.header))]
    rows = [map(escape_text, table.header), alignments, *(map(escape_text, row) for row in table.rows)]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows) + f"\n{escape_text(table.caption)}\n"
