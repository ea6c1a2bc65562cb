"""The log of batches.csv, which names the other generations in the jobs that activity.csv tags with one."""

import numpy as np

from uavsim.engine.engine import Engine
from uavsim.missions.llm.micro_batch import MicroBatch
from uavsim.results import ResultTable
from uavsim.scenario import TIME_EPSILON_S

_COLUMN_TYPES = {"generation": np.int64, "tag": np.int64, "start_s": np.float64, "end_s": np.float64}


class BatchLog:
    """The intervals in which a generation shares the jobs of another's tag, within the window of activity.csv."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._rows: list[list[float]] = []  # with the columns of _COLUMN_TYPES
        self._last_rows: dict[tuple[int, int], list[float]] = {}  # by generation and tag

    def record_steps(self, batch: MicroBatch) -> None:
        """Record the submitted steps of `batch`, which end now. Adjacent intervals are merged."""
        if len(batch.running) < 2:
            return
        header, start_s, end_s = self._engine.adapter.kernel.header, batch.submitted_s, self._engine.now_s
        if start_s >= header["log_end_s"].item() or end_s < header["log_start_s"].item():
            return
        for generation in batch.running[1:]:
            key = generation.id, batch.running[0].id
            if (row := self._last_rows.get(key)) and start_s <= row[-1] + TIME_EPSILON_S:
                row[-1] = end_s
            else:
                self._last_rows[key] = row = [*key, start_s, end_s]
                self._rows.append(row)

    def build_table(self) -> ResultTable:
        """Return `batches.csv`."""
        columns = np.reshape(self._rows, (-1, len(_COLUMN_TYPES))).T
        return {name: values.astype(_COLUMN_TYPES[name]) for name, values in zip(_COLUMN_TYPES, columns, strict=True)}
