"""The JSON format of redistribution problems."""

from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from uavsim.errors import InputError, add_error_context
from uavsim.io.documents import read_json
from uavsim.models.files import INTEGRAL_FLOAT_TO_INT, ClosedSchema
from uavsim.problems.redistribution.problem import MAX_SAMPLE_COUNT, MAX_UAV_COUNT, RedistributionProblem

MAX_FILE_BYTES = 10**8
_BoundedCount = Annotated[int, Field(strict=True, ge=0, le=MAX_SAMPLE_COUNT), INTEGRAL_FLOAT_TO_INT]
_DurationSeconds = Annotated[float, Field(strict=True, ge=0, le=1e12)]


class _RedistributionFile(ClosedSchema):
    kind: Literal["redistribution"] = "redistribution"
    rounds: Annotated[_BoundedCount, Field(ge=1)]
    samples: Annotated[list[_BoundedCount], Field(min_length=1, max_length=MAX_UAV_COUNT)]
    compute_s_per_sample: list[Annotated[_DurationSeconds, Field(ge=1e-12)]]
    fixed_s: list[_DurationSeconds]
    transfer_s_per_sample: list[list[_DurationSeconds | None]]
    room: list[_BoundedCount | None] | None = None

    def check_consistency(self) -> None:
        per_uav_lists: dict[str, Any] = {key: values for key, values in self if isinstance(values, list)}
        per_uav_lists |= {f"transfer_s_per_sample.{uav}": row for uav, row in enumerate(self.transfer_s_per_sample)}
        for key, values in per_uav_lists.items():
            if len(values) != (uav_count := len(self.samples)):
                raise InputError(f"has {len(values)} entries, but `samples` has {uav_count}. Set one per UAV.", key)
        if (total_count := sum(self.samples)) > MAX_SAMPLE_COUNT:
            reason = f"sum to {total_count:,}, but the limit is {MAX_SAMPLE_COUNT:,}. Use a batch as the unit."
            raise InputError(reason, "samples")
        for uav, row in enumerate(self.transfer_s_per_sample):
            if row[uav]:
                reason = f"is {row[uav]:g}, but keeping a sample takes no time. Set the diagonal entries to 0."
                raise InputError(reason, f"transfer_s_per_sample.{uav}.{uav}")


def read_redistribution(path: str | PathLike[str]) -> RedistributionProblem:
    """Read a redistribution problem file. docs/reference/problem-files.md specifies the format."""
    with add_error_context(file=Path(path)):
        document = read_json(Path(path), _RedistributionFile, MAX_FILE_BYTES, "Use fewer UAVs.")
        document.check_consistency()
    return RedistributionProblem.from_arrays(**{name: value for name, value in document if name != "kind"})
