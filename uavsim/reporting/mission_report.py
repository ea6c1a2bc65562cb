"""The interface through which a mission adds plots, notes and summary rows to the report of a run."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

lazy from matplotlib.figure import Figure

from uavsim.results.formatting import FormattedTable
from uavsim.scenario.missions import load_mission_class
lazy from uavsim.reporting.run_data import RunData

# NamedTuple evaluates its annotations. This alias keeps the imports of matplotlib and pandas lazy.
type PlotFunction = Callable[[RunData], Figure]
type SummaryRowFormats = Mapping[str, tuple[str, Callable[[Any], str]]]
"""The label and the format function of each summary entry that is shown."""


class Plot(NamedTuple):
    """A plot of a saved run, written to figures/`name`.pdf and .png, and shown in the report with `caption`."""

    name: str
    caption: str
    draw: PlotFunction


class ReportSection(NamedTuple):
    """A section of a report. `title` is its heading, and the other fields are rendered in declaration order."""

    title: str
    notes: Sequence[str] = ()  # each note is one paragraph
    warning: str = ""  # an emphasised paragraph
    template: str = ""  # the name of a template that shows the page's `replay_data`
    table: FormattedTable | None = None
    images: Sequence[tuple[Path, str]] = ()  # the path and caption of each PNG file to embed
    files: Mapping[str, Path] = {}  # the files to offer for download, by their name in the result directory


class RecordTable(NamedTuple):
    """The table `name`.csv of a mission, whose rows the report looks up and shows as timelines.

    The index of a row is its id, and the `tag` of its jobs. `noun` names one row, as in "request 12".
    `duration_column` is empty in an undelivered row. Each of `rank_columns` gets a list of its highest rows, and
    `wait_cause` completes "Waiting …" where no job of a row is running or queued. The columns `status`, `reason`,
    `abandoned_s` and the latency components of requests.csv are used if they exist. If jobs serve several rows,
    `batch_table` names a table of the intervals (`start_s`, `end_s`) in which the row `noun` shares the jobs of `tag`.
    """

    name: str
    noun: str
    start_column: str = "arrival_s"
    duration_column: str = "latency_s"
    source_column: str = "source"
    rank_columns: Sequence[str] = ("latency_s",)
    wait_cause: str = "to start"
    batch_table: str = ""


class MissionReport(Protocol):
    """The class attributes of `uavsim.Mission` that reports use."""

    @property
    def record_table(self) -> RecordTable | None: ...

    def get_summary_rows(self) -> SummaryRowFormats: ...

    def list_plots(self) -> Sequence[Plot]: ...

    def build_report_notes(self, summary: Mapping[str, Any], scenario: Mapping[str, Any]) -> list[str]: ...

    def build_report_sections(self, run: RunData) -> Sequence[ReportSection]: ...


def load_mission_report(mission: str) -> MissionReport:
    report: MissionReport = load_mission_class(mission)
    return report
