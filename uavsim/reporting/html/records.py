"""The rows of a mission's record table that the page can look up, bounded in number."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from uavsim.arrays import Ints
from uavsim.reporting.mission_report import RecordTable
from uavsim.reporting.run_data import RunData
from uavsim.results.columns import unescape_formula

TIME_DECIMAL_COUNT = 7
_MAX_CELL_COUNT = 400_000
_MAX_RANKED_COUNT, _MAX_UNDELIVERED_COUNT = 100, 1_000


class RecordIndex:
    """The rows of `table` in `run`. Only the columns that select rows are read in full."""

    def __init__(self, run: RunData, table: RecordTable) -> None:
        self._run, self.table, self.column_names = run, table, run.list_columns(table.name)
        names = [table.start_column, table.duration_column, *table.rank_columns]
        names += ["abandoned_s"] * ("abandoned_s" in self.column_names)
        self._rows = run.read_columns(table.name, *dict.fromkeys(names))

    def convert_tags(self, tags: pd.Series) -> pd.Series:
        """Return the record id of each of `tags`, or -1 for a job that belongs to no record."""
        return tags.where(tags < len(self._rows), -1).astype(int)

    @cached_property
    def lists(self) -> list[dict[str, Any]]:
        """The lists that the page offers: the first `ids` of each, and the `row_count` that it selects from."""
        duration_column, lists = self.table.duration_column, []
        for column in self.table.rank_columns:
            values = self._rows[column][self._rows[column] > 0]
            title = "Slowest" if column == duration_column else f"Highest {column}"
            lists.append((title, column, values.nlargest(_MAX_RANKED_COUNT).index, len(values)))
        undelivered_ids = self._rows.index[self._rows[duration_column].isna()]
        column = "reason" if "reason" in self.column_names else duration_column
        lists.insert(1, ("Undelivered", column, undelivered_ids[:_MAX_UNDELIVERED_COUNT], len(undelivered_ids)))
        return [
            {"title": title, "column": column, "ids": ids.tolist(), "row_count": row_count}
            for title, column, ids, row_count in lists
        ]

    @cached_property
    def listed_ids(self) -> Ints:
        """The distinct ids in `lists`, in their order."""
        return pd.unique(np.array([record_id for item in self.lists for record_id in item["ids"]], np.int64))

    def read_failed_rows(self) -> pd.DataFrame:
        """Return the source `node`, `start_s` and `abandoned_s` of the rows with the status `failed`, by id."""
        table, rows = self.table, self._rows.reindex(columns=[self.table.start_column, "abandoned_s"])
        ids = rows.index[self._rows[table.duration_column].isna()]
        if not len(ids) or not {"status", table.source_column} <= set(self.column_names):
            texts = pd.DataFrame(columns=["status", table.source_column])
        else:
            texts = self._run.read_text_rows(table.name, ids.to_numpy(), ["status", table.source_column])
        nodes = self._convert_node_names(texts[table.source_column][texts["status"] == "failed"])
        return rows.loc[nodes.index].rename(columns={table.start_column: "start_s"}).assign(node=nodes)

    def build_page_data(self, window_s: list[float], lost_ids: Ints) -> dict[str, Any]:
        """Return the rows by column. If they exceed _MAX_CELL_COUNT, the listed ones come first, then `lost_ids`."""
        start_s = self._rows[self.table.start_column]
        is_shown = (start_s <= window_s[1]) & ~(start_s + self._rows[self.table.duration_column] < window_s[0])
        max_row_count = _MAX_CELL_COUNT // len(self.column_names)
        groups = (self.listed_ids, lost_ids, start_s.index[is_shown], start_s.index)
        ids = np.sort(pd.unique(np.concatenate([group[:max_row_count] for group in groups]))[:max_row_count])
        rows = self._run.read_text_rows(self.table.name, ids, self.column_names)
        sources = rows.get(self.table.source_column)
        has_end_times = "abandoned_s" in self._rows or not self._rows[self.table.duration_column].hasnans
        return self.table._asdict() | {
            "row_count": len(self._rows),
            "has_all_waits": has_end_times and bool(np.isin(start_s.index[is_shown], ids).all()),
            "ids": ids.tolist(),
            "sources": [] if sources is None else self._convert_node_names(sources).tolist(),
            "columns": [self._encode_column(name, rows[name]) for name in rows.columns if name != self.table.noun],
            "lists": self.lists,
            "batches": self._list_batch_intervals(window_s[1]),
        }

    def _list_batch_intervals(self, until_s: float) -> list[dict[Hashable, Any]]:
        """Return the rows of `batch_table` that start before `until_s`, with the row's id as `record`."""
        if self.table.batch_table not in self._run.summary["tables"]:
            return []
        rows = self._run.read_columns(self.table.batch_table, self.table.noun, "tag", "start_s", "end_s")
        rows = rows[rows["start_s"] < until_s].rename(columns={self.table.noun: "record"}).round(TIME_DECIMAL_COUNT)
        return rows.to_dict("records")

    def _convert_node_names(self, names: pd.Series) -> pd.Series:
        return pd.Series(pd.Index(self._run.node_names).get_indexer(pd.Index(names)), names.index)

    def _encode_column(self, name: str, texts: pd.Series) -> dict[str, Any]:
        """Return the `values` of a column: numbers and nulls or, if it has `labels`, indices into those."""
        numbers = pd.to_numeric(texts, errors="coerce")
        is_quantity = name.endswith("_s") or name in self._rows
        is_fractional = name != "model" and np.isfinite(numbers).sum() == texts.count() and (numbers % 1).any()
        if is_quantity or is_fractional:
            numbers = numbers.round(TIME_DECIMAL_COUNT) if is_quantity else numbers.map("{:.7g}".format).astype(float)
            values = [None if not np.isfinite(value) else int(value) if value % 1 == 0 else value for value in numbers]
            return {"name": name, "values": values}
        codes, labels = pd.factorize(texts)
        return {"name": name, "values": codes.tolist(), "labels": list(map(unescape_formula, labels))}
