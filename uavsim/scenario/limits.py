"""Size limits and value ranges of a scenario, which are checked before it runs."""

from uavsim.errors import InputError

MAX_UAV_COUNT = 5_000
MAX_REQUEST_COUNT = 20_000_000
MAX_DURATION_S = 10_000_000  # float64 resolves about a nanosecond up to this time
MAX_EPOCH_COUNT = 100_000_000
MAX_STEP_S = 3_600  # bounds the simulated time that one block of trajectory steps covers
MAX_POSITION_COUNT = 100_000_000  # moving UAVs × steps
MAX_FAILURE_COUNT = 1_000_000
MAX_CELL_COUNT = 100_000
MAX_FORMATION_SITE_COUNT = 400  # cells × UAV types, for the optimal formation
MAX_FORMATION_REQUEST_COUNT = 2_000  # in the first epoch, for the optimal formation
MAX_SPEED_MPS = 1_000
MAX_ACTIVITY_ROW_COUNT = 10_000_000

INTERVAL_HINT = "Increase it, or decrease `duration` and `drain`."


def check_limit(limit: int, amount: float, unit: str, key: str, hint: str) -> None:
    if amount > limit:
        raise InputError(f"results in {amount:,.0f} {unit}, and the limit is {limit:,}. {hint}", key)


def check_min_interval(interval_s: float, key: str) -> None:
    if interval_s < 1e-6:
        raise InputError(f'must be at least "1 us", not {interval_s:g} s.', key)


def is_whole_multiple(interval_s: float, step_s: float) -> bool:
    """Return whether `interval_s` is a whole number of `step_s`, within rounding error."""
    step_count = interval_s / step_s
    return abs(step_count - round(step_count)) <= 1e-9 * step_count


def check_origin(origin_deg: tuple[float, ...] | None) -> None:
    if origin_deg and (abs(origin_deg[0]) > 90 or abs(origin_deg[1]) > 180):
        raise InputError(f"must be [latitude, longitude] within ±90° and ±180°, not {list(origin_deg)}.", "origin")
