"""Type aliases for NumPy arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
type Shape = tuple[int, ...]


def as_read_only_array[T: np.generic = np.float64](values: object, dtype: type[T] | None = None) -> NDArray[T]:
    """Return `values` as a read-only array, by default of floats, which is safe to pass to user code."""
    array: NDArray[Any] = np.asarray(values, dtype or np.float64)
    array.setflags(write=False)
    return array


def compute_mean(values: NDArray[Any]) -> float | None:
    """Return the mean, or None if `values` is empty."""
    return float(values.mean()) if len(values) else None


def describe_distribution(name: str, values: Floats) -> dict[str, float | None]:
    """Return the summary entries `mean_`, `p50_`, `p95_` and `p99_` of `name`, which are None if `values` is empty."""
    ranks = (50, 95, 99)
    percentiles = np.percentile(values, ranks).tolist() if len(values) else [None] * len(ranks)
    by_rank = {f"p{rank}_{name}": value for rank, value in zip(ranks, percentiles, strict=True)}
    return {f"mean_{name}": compute_mean(values), **by_rank}


def replace_infinity_with_nan(values: Floats) -> Floats:
    """Return `values` for a result table, which shows NaN as an empty cell."""
    return np.where(np.isfinite(values), values, np.nan)
