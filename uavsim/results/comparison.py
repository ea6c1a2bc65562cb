"""Comparisons between a study's grid points: the best mean, significant differences, and the delivered share."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from uavsim.results.estimates import PAPER_DIGIT_COUNT, Estimate, read_estimates
from uavsim.results.metrics import infer_better_direction
from uavsim.results.study import StudyResult, get_column_values

MAX_SHARE_DEFICIT = 0.01  # below the highest share of completed work, for a mean that can still be the best


def list_printed_settings(study: StudyResult) -> list[str]:
    """Return the setting columns that identify a grid point in printed tables."""
    return [column for column in study.metadata["settings"] if column not in study.metadata["unprinted"]]


def list_row_keys(study: StudyResult, table_name: str, settings: Sequence[str]) -> list[tuple[str, ...]]:
    """Return the values of `settings` in each row of a table. They are strings, as in a saved study."""
    table = study.tables[table_name]
    columns = [list(map(str, get_column_values(table, setting))) for setting in settings]
    return [tuple(column[row] for column in columns) for row in range(len(table["variant"]))]


def has_multiple_values(study: StudyResult, setting: str) -> bool:
    return len(set(list_row_keys(study, "summary", [setting]))) > 1


def find_compared_setting(study: StudyResult) -> str:
    """Return the setting whose values compete: the variant, or else the baseline's, or else the last that varies."""
    settings = list_printed_settings(study)
    candidates = ("variant", *study.metadata["baseline"], *reversed(settings))
    return next((name for name in candidates if name in settings and has_multiple_values(study, name)), "variant")


def find_best_rows(study: StudyResult, metric: str, estimates: Sequence[Estimate]) -> set[int]:
    """Return the summary rows with the best of `estimates`, among those that differ only in the compared setting.

    The rows of `find_unranked_rows` cannot be the best. Means that a LaTeX table prints as equal are tied, and the
    best rows must beat at least one other row.
    """
    if not (sign := _get_cost_sign(study, metric)):
        return set()
    unranked_rows, best_rows = find_unranked_rows(study, metric), set[int]()
    for rows in _group_competing_rows(study):
        costs = {row: sign * estimates[row].mean for row in rows if not math.isnan(estimates[row].mean)}
        if ranked_rows := [row for row in costs if row not in unranked_rows]:
            printed_costs = {row: sign * _round_mean(estimates[row]) for row in costs}
            best_cost = printed_costs[min(ranked_rows, key=costs.__getitem__)]
            if any(printed_costs.get(row, math.inf) > best_cost for row in rows):
                best_rows.update(row for row in ranked_rows if printed_costs[row] == best_cost)
    return best_rows


def find_unranked_rows(study: StudyResult, metric: str) -> set[int]:
    """Return the summary rows whose `metric` may be better only because they completed less work than a competitor."""
    if not _get_cost_sign(study, metric) or not (share_metric := find_completed_share(study, metric)):
        return set()
    shares, unranked_rows = get_column_values(study.tables["summary"], share_metric), set[int]()
    for rows in _group_competing_rows(study):
        max_share = max((shares[row] for row in rows if not math.isnan(shares[row])), default=0)
        unranked_rows.update(row for row in rows if max_share - shares[row] > MAX_SHARE_DEFICIT + 1e-9)
    return unranked_rows


def _get_cost_sign(study: StudyResult, metric: str) -> int:
    """Return 1 if lower values of `metric` are better, -1 if higher ones are, and otherwise 0."""
    direction = study.metadata.get("better", {}).get(metric) or infer_better_direction(metric)
    return {"lower": 1, "higher": -1}.get(str(direction), 0)


def _group_competing_rows(study: StudyResult) -> Iterable[list[int]]:
    """Return the groups of summary rows that differ only in the compared setting."""
    compared_setting, groups = find_compared_setting(study), defaultdict(list)
    other_settings = [setting for setting in list_printed_settings(study) if setting != compared_setting]
    for row, key in enumerate(list_row_keys(study, "summary", other_settings)):
        groups[key].append(row)
    return groups.values()


def _round_mean(estimate: Estimate) -> float:
    return float(estimate.format_numbers(estimate.mean, max_digit_count=PAPER_DIGIT_COUNT)[0].replace("−", "-"))


def find_significant_rows(study: StudyResult, table_name: str, metric: str) -> set[int]:
    """Return the rows of a table for which the 95% interval of the paired difference in `metric` excludes 0."""
    if "paired" not in study.tables:
        return set()
    settings = study.metadata["settings"]
    differences = zip(list_row_keys(study, "paired", settings), read_estimates(study, "paired", metric), strict=True)
    significant_keys = {key for key, difference in differences if difference.excludes_zero}
    return {row for row, key in enumerate(list_row_keys(study, table_name, settings)) if key in significant_keys}


def find_delivered_share(study: StudyResult, metric: str) -> str | None:
    """Return the `delivered_share` that qualifies `metric`, since dropping requests lowers latency and energy."""
    group, separator, name = metric.rpartition(".")
    share_metric = f"{group}{separator}delivered_share"
    is_affected = not name.endswith("_share") and name not in study.metadata["wall_time_figures"]
    return share_metric if is_affected and share_metric in study.tables["summary"] else None


def find_completed_share(study: StudyResult, metric: str) -> str | None:
    """Return the share of completed work that qualifies `metric`: that of requests, staged tasks or samples."""
    if share_metric := find_delivered_share(study, metric):
        return share_metric
    if not metric.endswith(("_s", "_j")) or metric in study.metadata["wall_time_figures"]:
        return None
    return next((name for name in ("answered_share", "trained_share") if name in study.tables["summary"]), None)


def is_fully_delivered(shares: Iterable[float]) -> bool:
    """Return whether all `shares` are 1. NaN, from a run without requests, is ignored."""
    return not any(share < 1 for share in shares)
