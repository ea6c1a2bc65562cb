"""The `task` table of a request stream: a generic computation, whose size may be drawn for each request."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from uavsim.arrays import Floats
from uavsim.errors import InputError
from uavsim.models.model_profile import MAX_EXACT_INTEGER
from uavsim.scenario import limits, units
from uavsim.scenario.config_model import ConfigModel, NonEmptyString, StrictFlag, define_key
from uavsim.scenario.distributions import SizeDistribution, define_distribution

_MAX_QUANTILE = 1 - 2**-53  # the largest uniform sample
_CYCLES_PER_UNIT = {f"{prefix}cycles": 1e3**power for power, prefix in enumerate(("", "k", "M", "G", "T"))}
_CYCLE_COUNT = units.Dimension("a cycle count", "1e9", _CYCLES_PER_UNIT)
_CYCLES_PER_BIT = units.Dimension("a cycle count per bit", "1000", {"cycles/bit": 1})


def _parse_bits(value: object) -> int:
    return math.ceil(units.DATA_SIZE.parse_non_negative(value))


DrawnBits = Annotated[SizeDistribution, *define_distribution(_parse_bits, "{} bit".format)]
DrawnCycles = Annotated[SizeDistribution, *define_distribution(_CYCLE_COUNT.parse_positive, float)]
DrawnCyclesPerBit = Annotated[SizeDistribution, *define_distribution(_CYCLES_PER_BIT.parse_positive, float)]


class TaskConfig(ConfigModel):
    """A generic task. A size is a value, a uniform [minimum, maximum], or { exponential = mean }."""

    input_bits: DrawnBits = define_key(name="input", doc="The size of the input")
    cycles_per_bit: DrawnCyclesPerBit | None = define_key(None, doc="The processor cycles per bit of input")
    cycles: DrawnCycles | None = define_key(None, doc="The processor cycles of a task, in place of `cycles_per_bit`")
    result_ratio: Annotated[float, Field(strict=True, ge=0, le=1000)] | None = define_key(
        None, doc="The size of the result as a multiple of the input, in place of the stream's `result_size`"
    )
    is_divisible: StrictFlag = define_key(
        False,
        "divisible",
        doc="Whether the `offload` action can split a task between two hosts",
        source="our choice",
    )
    name: NonEmptyString = define_key("task", doc="The value of the `model` column in results", source="our choice")

    @property
    def work(self) -> SizeDistribution:
        """`cycles_per_bit` or `cycles`, whichever is set."""
        distribution = self.cycles_per_bit or self.cycles
        assert distribution
        return distribution

    @property
    def is_drawn(self) -> bool:
        return not (self.input_bits.is_constant and self.work.is_constant)

    def compute_sizes(self, input_bits: Floats, work: Floats, result_bits: int | None) -> Floats:
        """Return the rows input bits, cycles and result bits, as whole numbers. `result_bits` is the stream's."""
        input_bits = np.rint(input_bits)
        cycles = np.maximum(work * input_bits if self.cycles_per_bit else work, 1)
        return np.rint([input_bits, cycles, (self.result_ratio or 0) * input_bits + (result_bits or 0)])

    def compute_quantile_sizes(self, probabilities: Floats, result_bits: int | None) -> Floats:
        """Return `compute_sizes` at `probabilities`, which has a row for the input and a row for the work."""
        input_bits = self.input_bits.compute_quantiles(probabilities[0])
        return self.compute_sizes(input_bits, self.work.compute_quantiles(probabilities[1]), result_bits)

    def check_consistency(self) -> None:
        if self.cycles_per_bit and self.cycles:
            raise InputError("cannot be set together with `cycles_per_bit`. Remove one of them.", "cycles")
        if not self.cycles:
            self.require_keys("cycles_per_bit", required_by="a task without `cycles`")
            if not self.input_bits.high:
                raise InputError("must be positive with `cycles_per_bit`, not 0 bit. Or set `cycles`.", "input")
        max_sizes = self.compute_quantile_sizes(np.full(2, _MAX_QUANTILE), None)
        keys = "input", "cycles" if self.cycles else "cycles_per_bit", "result_ratio"
        for size, unit, key in zip(max_sizes.tolist(), ("bits", "cycles", "bits"), keys, strict=True):
            limits.check_limit(MAX_EXACT_INTEGER, size, f"{unit} in the largest task", key, "Decrease it.")
