"""Formatting of a run's summary as a table, and the number formats used by the plots."""

import math
from collections.abc import Mapping
from typing import Any

from uavsim.reporting.mission_report import SummaryRowFormats, load_mission_report


def format_count(count: int) -> str:
    """Format `count` with thousands separators."""
    return f"{count:,d}"


def format_percentage(fraction: float) -> str:
    """Format `fraction` as a percentage, rounded down so that only 1 gives 100%."""
    return f"{math.floor(1000 * fraction + 1e-9) / 10:g}%"


def format_significant_digits(value: float, digit_count: int = 4) -> str:
    """Format `value` with at least `digit_count` significant digits and no exponent."""
    decimal_count = digit_count - 1 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:,.{max(decimal_count, 0)}f}"


def format_metric(value: object) -> str:
    if isinstance(value, float):
        return format_significant_digits(value)
    return format_count(value) if type(value) is int else str(value)


_ENERGY_ROWS: SummaryRowFormats = {
    "energy_j": ("Energy (J)", format_significant_digits),
    "flight_j": ("  flight", format_significant_digits),
    "compute_j": ("  computing", format_significant_digits),
    "radio_j": ("  radio", format_significant_digits),
}
_BATTERY_ROWS: SummaryRowFormats = {
    "empty_batteries": ("Batteries that ran out", format_count),
    "lifetime_s": ("  the first, at (s)", format_significant_digits),
    "least_charge_share": ("Least charge left", format_percentage),
}
_CLIPPED_LIMITS = (
    "speed",
    "acceleration",
    "separation",
    "area",
    "altitude",
    "power",
    "frequency",
    "bandwidth",
    "offload",
)
_OPTIONAL_ROWS: SummaryRowFormats = {
    "user_energy_j": ("Users' energy (J)", format_significant_digits),
    "user_compute_j": ("  computing", format_significant_digits),
    "user_radio_j": ("  radio", format_significant_digits),
    "control_steps": ("Control steps", format_count),
    "control_s": ("  controller wall time (s)", format_significant_digits),
    **{f"{limit}_clips": (f"  clipped: {limit}", format_count) for limit in _CLIPPED_LIMITS},
    "beacons": ("Beacons", format_count),
    "beacon_airtime_s": ("  airtime (s)", format_significant_digits),
}


def format_run_name(summary: Mapping[str, Any]) -> str:
    """Return the run's algorithms and its seed. Beside a controller, a solver is named only if it was called."""
    keys = ("controller", "solver") if summary.get("solve_s") != 0 or "controller" not in summary else ("controller",)
    return f"{' and '.join(summary[key] for key in keys if key in summary)}, seed {summary['seed']}"


def format_summary_table(summary: Mapping[str, Any]) -> tuple[list[str], list[list[str]]]:
    """Return the header and rows of `summary`, with a total column and, if there are several models, one per model."""
    by_model = summary["by_model"] if len(summary.get("by_model", ())) > 1 else {}
    columns = [summary, *by_model.values()]
    mission_rows = load_mission_report(summary["mission"]).get_summary_rows()
    row_formats = {**mission_rows, **{name: row for name, row in _ENERGY_ROWS.items() if name not in mission_rows}}
    if summary.get("drain_energy_j"):
        row_formats["drain_energy_j"] = ("Energy after duration (J)", format_significant_digits)
    if summary["empty_batteries"] is not None:
        row_formats |= _BATTERY_ROWS
    row_formats |= {name: row for name, row in _OPTIONAL_ROWS.items() if summary.get(name) or "_clips" not in name}
    rows = []
    for name, (label, format_value) in row_formats.items():
        if name not in summary:
            continue
        values_by_label = {label: [column.get(name) for column in columns]}
        if isinstance(counts := summary.get(name), Mapping):  # a breakdown has a row for each nonzero entry
            values_by_label = {
                f"{label}: {key}": [column[name][key] for column in columns] for key in counts if counts[key]
            }
        for row_label, values in values_by_label.items():
            rows.append([row_label, *("" if value is None else format_value(value) for value in values)])
    return [format_run_name(summary), "all" if "by_model" in summary else "", *by_model], rows
