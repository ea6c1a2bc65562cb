"""The plots and the HTML report of a study."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from uavsim.reporting.html.page import REPORT_FILE_NAME, write_page
from uavsim.reporting.mission_report import ReportSection
from uavsim.reporting.study import write_study_figures
from uavsim.results.comparison import list_row_keys
from uavsim.results.formatting import FormattedTable, describe_best_cells, format_study_tables, get_baseline_label
from uavsim.results.study import StudyResult

_MAX_ROW_COUNT = 1_000


def write_study_report(study: StudyResult, study_directory: Path, output_directory: Path) -> None:
    """Write the plots of `study` to `output_directory`/figures, and its page to `output_directory`/report.html.

    The page offers the tables in `study_directory`, unless `output_directory` has newer ones.
    """
    sections, note = [], f"{len(study.tables['runs']['seed']):,} runs"
    if scenario_name := study.metadata.get("scenario_name"):
        note += f" of the scenario {scenario_name}"
    if crashes := study.crashes():
        note += f", of which {study.crashed_run_count:,} crashed"
        header, rows = list(crashes[0]), [list(map(str, crash.values())) for crash in crashes]
        sections.append(_build_table_section("Crashed runs", FormattedTable(header, rows, "", len(header))))
    images = write_study_figures(study, study_directory, output_directory)
    sections += [ReportSection("Figures", images=images)] if images else []
    for name, table in format_study_tables(study).items():
        title = "Summary" if name == "summary" else "Paired differences"
        sections.append(_build_table_section(title, table, *_explain_marks(study, table)))
    if variants := study.metadata.get("variant_overrides"):
        rows = [[label, _format_overrides(overrides)] for label, overrides in variants.items()]
        sections.append(_build_table_section("Variants", FormattedTable(["Variant", "Overrides"], rows, "", 2)))
    if set(study.metadata["unprinted"]) - {"solver", "controller"}:
        sections.append(_build_table_section("Settings", _format_settings(study), "The values behind each label."))
    sections.append(ReportSection("Files", files=_find_files(study, study_directory, output_directory)))
    notes = [f"{note}.", _describe_overrides(study)]
    write_page(output_directory / REPORT_FILE_NAME, study.metadata["title"], notes=notes, sections=sections)


def _describe_overrides(study: StudyResult) -> str:
    if (overrides := study.metadata.get("overrides")) is None:
        return "The overrides were not recorded. The column scenario of runs.csv names each run's complete settings."
    return f"Overrides in every run: {_format_overrides(overrides)}."


def _format_overrides(overrides: Mapping[str, str]) -> str:
    return "; ".join(f"{key} = {value}" for key, value in overrides.items()) or "none"


def _format_settings(study: StudyResult) -> FormattedTable:
    """Return every setting of each grid point, including those that the other tables replace by a label."""
    header = study.metadata["settings"]
    return FormattedTable(header, list(map(list, list_row_keys(study, "summary", header))), "", len(header))


def _explain_marks(study: StudyResult, table: FormattedTable) -> Iterator[str]:
    if table.best_cells:
        yield describe_best_cells(study)
    if table.significant_cells:
        yield f"*: differs from {get_baseline_label(study)}; the 95% interval of the paired difference excludes 0."


def _build_table_section(title: str, table: FormattedTable, *notes: str) -> ReportSection:
    if len(table.rows) > _MAX_ROW_COUNT:
        notes += (f"The first {_MAX_ROW_COUNT:,} of {len(table.rows):,} rows. The CSV files contain all rows.",)
    return ReportSection(title, notes, table=table._replace(rows=table.rows[:_MAX_ROW_COUNT]))


def _find_files(study: StudyResult, study_directory: Path, output_directory: Path) -> dict[str, Path]:
    """Return the PDF, LaTeX and CSV files of `study`, by their names in its directory."""
    names = [f"figures/{spec['name']}{suffix}" for spec in study.metadata["figures"] for suffix in (".pdf", ".tex")]
    names += [f"{name}{suffix}" for name in study.tables if name != "runs" for suffix in (".tex", "_table.tex")]
    names += [f"{name}.csv" for name in study.tables]
    paths = ((name, directory / name) for name in names for directory in (study_directory, output_directory))
    return {name: path for name, path in paths if path.is_file()}
