"""A mean across seeds with its confidence interval, and its rounding."""

import math
import re
from typing import NamedTuple

from uavsim.results.study import StudyResult, get_column_values

FULL_DIGIT_COUNT, PAPER_DIGIT_COUNT = 6, 4  # the maximum number of significant digits of a mean
_MAX_DECIMAL_COUNT = 9  # smaller numbers have an exponent


class Estimate(NamedTuple):
    """A mean with its 95% interval. `sample_count` of the grid point's `run_count` runs have a value."""

    mean: float
    lower_bound: float
    upper_bound: float
    sample_count: float = 1
    run_count: float = 1

    @property
    def is_partial(self) -> bool:
        return 0 < self.sample_count < self.run_count

    @property
    def is_symmetric(self) -> bool:
        """False if the metric's range truncates the interval."""
        asymmetry = abs(self.upper_bound + self.lower_bound - 2 * self.mean)
        return not asymmetry > 1e-9 * max(abs(self.lower_bound), abs(self.upper_bound))

    @property
    def excludes_zero(self) -> bool:
        return self.lower_bound > 0 or self.upper_bound < 0

    def convert_unit(self, scale: float) -> Estimate:
        return Estimate(scale * self.mean, scale * self.lower_bound, scale * self.upper_bound, *self[3:])

    def format_numbers(self, *values: float, max_digit_count: int = FULL_DIGIT_COUNT) -> list[str]:
        """Format `values` to two digits of the interval's half-width, and at most `max_digit_count` of the mean."""
        half_width = max(self.upper_bound - self.mean, self.mean - self.lower_bound)
        if not half_width > 1e-9 * abs(self.mean):
            values = tuple(0 if abs(value) <= 1e-9 * abs(self.mean) else value for value in values)
            format_spec = ".0f" if abs(self.mean) >= 1e4 else "z.4g"
        else:
            resolution = max(half_width, 10 ** (2 - max_digit_count) * abs(self.mean))
            decimal_count = max(0, 1 - math.floor(math.log10(resolution)))
            format_spec = ".2g" if decimal_count > _MAX_DECIMAL_COUNT else f"z.{decimal_count}f"
        return [re.sub(r"^-", "−", format(value, format_spec)) for value in values]

    def __str__(self) -> str:
        """Return `mean ± half-width`, or `mean [lower, upper]` for an asymmetric interval."""
        if math.isnan(self.mean):
            return "n/a"
        if not self.is_symmetric:
            return "{} [{}, {}]".format(*self.format_numbers(*self[:3]))
        mean_text, half_width_text = self.format_numbers(self.mean, self.upper_bound - self.mean)
        return mean_text if math.isnan(self.upper_bound) else f"{mean_text} ± {half_width_text}"


def read_estimates(study: StudyResult, table_name: str, metric: str) -> list[Estimate]:
    """Return the estimate of `metric` in each row of the table `summary` or `paired`."""
    columns = (metric, f"{metric}_low", f"{metric}_high", f"{metric}_n", "runs")
    return list(
        map(Estimate, *(get_column_values(study.tables[table_name], column) for column in columns), strict=True)
    )
