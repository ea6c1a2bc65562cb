"""The JSON format of deployment problems."""

from collections.abc import Sized
from itertools import zip_longest
from os import PathLike
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from uavsim.arrays import Floats
from uavsim.errors import InputError, add_error_context
from uavsim.io.documents import read_json
from uavsim.models import MAX_LAYER_COUNT
from uavsim.models.files import INTEGRAL_FLOAT_TO_INT, ClosedSchema, NonNegativeFloat
from uavsim.problems.deployment.problem import MAX_HOST_COUNT, DeploymentProblem

MAX_FILE_BYTES = 10**8
_ThroughputRow = Annotated[list[NonNegativeFloat], Field(max_length=MAX_LAYER_COUNT)]
type _Matrix = list[list[NonNegativeFloat]]


def _check_length(values: Sized, expected_count: int, unit: str, key: str) -> None:
    if len(values) != expected_count:
        raise InputError(f"has {len(values)} entries, but must have {expected_count}, one per {unit}.", key)


def _check_square(matrix: _Matrix, expected_count: int, unit: str, key: str) -> None:
    _check_length(matrix, expected_count, unit, key)
    for index, row in enumerate(matrix):
        _check_length(row, expected_count, unit, f"{key}.{index}")


class _HostEntry(ClosedSchema):
    throughput_per_s: _ThroughputRow | None = None
    range_throughput_per_s: list[_ThroughputRow] | None = None
    source_per_s: NonNegativeFloat
    sink_per_s: NonNegativeFloat

    def build_throughput_table(self) -> Floats:
        if self.range_throughput_per_s is None:
            return np.array(self.throughput_per_s)
        return np.array(list(zip_longest(*self.range_throughput_per_s, fillvalue=0))).T


class _DeploymentFile(ClosedSchema):
    kind: Literal["deployment"] = "deployment"
    layer_count: Annotated[int, Field(strict=True, ge=1, le=MAX_LAYER_COUNT), INTEGRAL_FLOAT_TO_INT]
    hosts: Annotated[list[_HostEntry], Field(min_length=1, max_length=MAX_HOST_COUNT)]
    link_per_s: _Matrix
    tensor_sizes: list[Annotated[NonNegativeFloat, Field(ge=1e-18)]] | None = None
    airtime_s: list[_Matrix] = Field(default_factory=list)

    def check_consistency(self) -> None:
        for index, host in enumerate(self.hosts):
            if (host.throughput_per_s is None) == (host.range_throughput_per_s is None):
                raise InputError("must have either throughput_per_s or range_throughput_per_s.", f"hosts.{index}")
            if (rows := host.range_throughput_per_s) is not None:
                _check_length(rows, self.layer_count, "first layer", f"hosts.{index}.range_throughput_per_s")
        _check_square(self.link_per_s, len(self.hosts), "host", "link_per_s")
        if self.tensor_sizes is not None:
            _check_length(self.tensor_sizes, self.layer_count + 1, "layer and one for the result", "tensor_sizes")
        for medium, matrix in enumerate(self.airtime_s):
            _check_square(matrix, len(self.hosts) + 1, "host and one for the source or sink", f"airtime_s.{medium}")


def read_deployment(path: str | PathLike[str]) -> DeploymentProblem:
    """Read a deployment problem file. docs/reference/problem-files.md specifies the format."""
    with add_error_context(file=Path(path)):
        document = read_json(Path(path), _DeploymentFile, MAX_FILE_BYTES, "Use fewer hosts or layers.")
        document.check_consistency()
        return DeploymentProblem.from_arrays(
            document.layer_count,
            [host.build_throughput_table() for host in document.hosts],
            document.link_per_s,
            [host.source_per_s for host in document.hosts],
            [host.sink_per_s for host in document.hosts],
            document.tensor_sizes or 1.0,
            np.stack(document.airtime_s, axis=2) if document.airtime_s else None,
        )
