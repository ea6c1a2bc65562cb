"""The section of a split run's report that compares each sensor with repeating its last value."""

from uavsim.reporting.mission_report import ReportSection
from uavsim.reporting.run_data import RunData
from uavsim.reporting.summary import format_significant_digits
from uavsim.results.formatting import FormattedTable
from uavsim.scenario import TIME_EPSILON_S

_MAX_LISTED_SENSOR_COUNT = 12
_COLUMN_TITLES = {"squared_error": "MSE", "last_value_squared_error": "MSE of the last value"}


def build_sensor_section(run: RunData) -> ReportSection:
    """Return the sensors' errors after the warm-up, worst first, with a warning if the last value beats any."""
    rows = run.read_columns("readings", "sensor", "time_s", *_COLUMN_TITLES)
    errors = rows[rows["time_s"] >= run.scenario["warm_up"] - TIME_EPSILON_S].groupby("sensor").mean().dropna()
    errors["change"] = (errors["squared_error"] / errors["last_value_squared_error"] - 1).fillna(0)
    listed_errors = errors.nlargest(_MAX_LISTED_SENSOR_COUNT, "change")
    cells = [
        [f"{sensor:.0f}", *map(format_significant_digits, mse), _format_change(change)]
        for sensor, *mse, change in listed_errors[[*_COLUMN_TITLES, "change"]].itertuples()
    ]
    caption = f"The worst {len(cells)} of {len(errors):,} sensors." if len(cells) < len(errors) else ""
    table = FormattedTable(["Sensor", *_COLUMN_TITLES.values(), "Against the last value"], cells, caption)
    if worse_count := int((errors["change"] > 0).sum()):
        warning = f"Sensors that do worse than repeating their last value: {worse_count:,} of {len(errors):,}."
        return ReportSection("Sensors", warning=warning, table=table)
    return ReportSection("Sensors", ["No sensor does worse than repeating its last value."], table=table)


def _format_change(change: float) -> str:
    """Format the relative `change` of an error, which is infinite if the last value has no error."""
    return "worse" if change == float("inf") else f"{abs(change):,.1%} {'worse' if change > 0 else 'better'}"
