"""The plots and the HTML report of a saved run."""

from collections.abc import Iterator
from pathlib import Path

from uavsim.reporting import energy, flight, gantt, style
from uavsim.reporting.html.page import REPORT_FILE_NAME, write_page
from uavsim.reporting.html.replay import ReplayData, build_replay_data
from uavsim.reporting.mission_report import Plot, ReportSection, load_mission_report
from uavsim.reporting.run_data import RunData
from uavsim.reporting.summary import format_run_name, format_summary_table
from uavsim.results import SavedRun
from uavsim.results.formatting import FormattedTable
from uavsim.results.run_directory import SUMMARY_FILE_NAME


def list_run_plots(mission: str, *, has_users: bool = False) -> list[Plot]:
    energy_caption = "Each UAV's energy over time, and each component's power as a mean over all UAVs, where above 0."
    gantt_caption = "The activity of each node's processor, above that of its radio."
    if mission == "inference":
        gantt_caption += " Numbers are request ids, or the parts of one request. Dotted lines separate epochs."
    return [
        Plot("flight_paths", "Flight paths from above, with a marker where each node ends.", flight.plot_flight_paths),
        *load_mission_report(mission).list_plots(),
        Plot("energy", energy_caption, energy.plot_energy),
        *[Plot("user_energy", "Each user's energy over the run.", energy.plot_user_energy)] * has_users,
        Plot("gantt", gantt_caption, gantt.plot_gantt),
    ]


def write_run_report(saved_run: SavedRun, output_directory: Path) -> None:
    """Write the plots of `saved_run` to `output_directory`/figures, and its page to `output_directory`/report.html."""
    run, summary, images = RunData(saved_run), saved_run.summary, []
    with style.use_paper_style():
        for name, caption, draw in list_run_plots(summary["mission"], has_users=bool(run.user_tracks)):
            style.save_captioned_figure(draw(run), output_directory / "figures" / name, caption, saved_run.directory)
            images.append((output_directory / "figures" / f"{name}.png", caption))
    mission, (replay_data, replay_notes) = load_mission_report(summary["mission"]), build_replay_data(run)
    files = {name: saved_run.directory / name for name in ("scenario.toml", SUMMARY_FILE_NAME)}
    sections = [
        *mission.build_report_sections(run),
        ReportSection("Replay", replay_notes, template="replay.html"),
        *_list_lookup_sections(replay_data, len(run.outages)),
        ReportSection("Summary", table=FormattedTable(*format_summary_table(summary))),
        ReportSection("Figures", ["Each plot is saved as PDF, PNG and LaTeX in figures/."], images=images),
        ReportSection("Files", ["scenario.toml has every setting of the run, with any overrides."], files=files),
    ]
    notes = [_describe_setup(run), *mission.build_report_notes(summary, run.scenario)]
    path = output_directory / REPORT_FILE_NAME
    write_page(path, _format_title(run), notes=notes, sections=sections, replay_data=replay_data)


def _list_lookup_sections(replay_data: ReplayData, failure_count: int) -> Iterator[ReportSection]:
    """Yield the sections of the mission's records and of the failures, if there are any."""
    if (records := replay_data["records"]) and (row_count := records["row_count"]):
        note = (
            f"To limit its size, the page has {len(records['ids']):,} of the {row_count:,} rows of"
            f" {records['name']}.csv: those in the lists, then those that failures lost, then those in the replay."
        )
        title = records["name"].replace("_", " ").capitalize()
        yield ReportSection(title, [note] * (len(records["ids"]) < row_count), template="lookup.html")
    if failure_count:
        note = f"Failures: {failure_count:,}."
        if (listed_count := len(replay_data["outages"]["node"])) < failure_count:
            note += f" The first {listed_count:,} are listed; activity.csv has all."
        if replay_data["has_losses"]:
            note += " Each loses the jobs that are on its UAV or need it. Those may restart, and still finish."
        yield ReportSection("Failures", [note], template="failures.html")


def _format_title(run: RunData) -> str:
    node_counts = {"UAV": run.uav_count, "user": len(run.user_tracks)}
    nodes = " and ".join(f"{count:,} {noun}{'s' * (count > 1)}" for noun, count in node_counts.items() if count)
    title = f"{nodes} under {format_run_name(run.summary)}"
    return f"{name}: {title}" if (name := run.summary.get("scenario_name")) else title


def _describe_setup(run: RunData) -> str:
    template = "Mobility: {mobility[model]}. Radio: {radio[model]}, {radio[medium]}."
    if "controller" in run.summary:
        template += " Control: every {control[interval]:g} s, on {control[observation]} observations."
    return template.format_map(run.scenario)
