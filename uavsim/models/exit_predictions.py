"""The per-sample outputs of a staged network: one whose layers are stages, each of which ends in an exit."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from uavsim.arrays import Bools, Floats
from uavsim.errors import InputError, add_error_context
from uavsim.models.model_profile import Exit, Layer, ModelProfile
lazy from uavsim.io.csv_table import CsvTable, read_table

_IS_TEST_BY_SPLIT = {"validation": 0, "valid": 0, "val": 0, "test": 1}
_BOOLEAN_VALUES = {"1": 1, "1.0": 1, "true": 1, "yes": 1, "0": 0, "0.0": 0, "false": 0, "no": 0}


@dataclass(frozen=True, eq=False)
class ExitPredictions:
    """Each exit's confidence and correctness, indexed by test sample and stage."""

    confidence: Floats
    is_correct: Bools
    validation_confidence: Floats  # by validation sample and stage

    @classmethod
    def from_csv(cls, path: Path, stage_count: int) -> Self:
        confidence_columns = [f"confidence_{stage}" for stage in range(1, stage_count + 1)]
        correct_columns = [f"correct_{stage}" for stage in range(1, stage_count + 1)]
        table = read_table(path, ("split", *confidence_columns, *correct_columns))
        with add_error_context(file=path):
            if (extra_column := f"confidence_{stage_count + 1}") in table:
                reason = f"exceeds the stage count of the network, {stage_count}. Use the files of one training run."
                raise InputError(reason, extra_column)
            confidence = table.get_matrix(confidence_columns)
            for row, column in np.argwhere((confidence < 0) | (confidence > 1))[:1]:
                reason = f"line {table.line_numbers[row]} has {confidence[row, column]:g}."
                raise InputError(f"{reason} Use a probability from 0 to 1.", confidence_columns[column])
            is_test = _read_flags(table, "split", _IS_TEST_BY_SPLIT, "validation or test")
            if is_test.all() or not is_test.any():
                reason = f"has {(~is_test).sum():,} validation rows and {is_test.sum():,} test rows."
                raise InputError(f"{reason} At least one of each is required.", "split")
            correct_flags = [_read_flags(table, name, _BOOLEAN_VALUES, "1 or 0") for name in correct_columns]
        is_correct = np.column_stack(correct_flags)
        return cls(confidence[is_test], is_correct[is_test], confidence[~is_test])

    def build_exits(self, profile: ModelProfile) -> tuple[Exit, ...]:
        """Return the exit of each stage, with its test accuracy. The stage includes the cost of the exit's head."""
        head = Layer(0, 0, profile.layers[-1].output_bits, "exit")
        accuracies = self.is_correct.mean(axis=0).tolist()
        return tuple(Exit(f"stage{depth}", depth, head, accuracy) for depth, accuracy in enumerate(accuracies, 1))


def _read_flags(table: CsvTable, column: str, flags_by_cell: dict[str, int], choices: str) -> Bools:
    cells = table.get_strings(column)
    flags = np.array([flags_by_cell.get(cell.casefold(), -1) for cell in cells])
    for row in np.flatnonzero(flags < 0)[:1]:
        raise InputError(f'line {table.line_numbers[row]} has "{cells[row]}". Use {choices}.', column)
    return flags.astype(bool)
