"""The summary rows, plots and notes in the report of a federated run."""

from collections.abc import Mapping
from typing import Any

from uavsim.reporting.mission_report import Plot, SummaryRowFormats
from uavsim.reporting.summary import format_count, format_percentage, format_significant_digits
lazy from uavsim.missions.federated import plots

SUMMARY_ROWS: SummaryRowFormats = {
    "total_time_s": ("Total time (s)", format_significant_digits),
    "waiting_s": ("  before the first decision", format_significant_digits),
    "exchange_s": ("  exchanging samples", format_significant_digits),
    "rounds_s": ("  in rounds", format_significant_digits),
    "out_of_reach_s": ("  with no UAV connected", format_significant_digits),
    "equation_5_s": ("Equation 5, as first planned (s)", format_significant_digits),
    "no_exchange_s": ("  without an exchange", format_significant_digits),
    "rounds": ("Rounds completed", format_count),
    "updates_missed": ("Updates missed", format_count),
    "samples": ("Samples", format_count),
    "samples_moved": ("  moved", format_count),
    "samples_undelivered": ("  sent but not delivered", format_count),
    "samples_unavailable": ("  on failed UAVs at the end", format_count),
    "trained_share": ("  trained on, over all rounds", format_percentage),
    "exchanges": ("Exchanges", format_count),
    "called_off": ("  skipped, as they would save no time", format_count),
    "accuracy": ("Accuracy", format_percentage),
    "test_seen_share": ("  test samples also trained on", format_percentage),
    "solve_s": ("Solver wall time (s)", format_significant_digits),
    "energy_by_end_j": ("Energy until training ended (J)", format_significant_digits),
    "energy_j": ("Energy, flying on to the end of duration (J)", format_significant_digits),
}
_CAPTIONS = {
    "learning_curve": "Test accuracy after each round or, without training, the rounds completed.",
    "exchange_plan": "The first exchange, over the flights up to its start. An arrow's width shows its sample count.",
    "load_by_uav": "Each UAV's training time in one round, on its initial and on its final samples.",
    "cost_by_moment": "For each start time in the window, the plan's transport cost and its forecast time saving.",
}


def list_plots() -> list[Plot]:
    return [Plot(name, caption, getattr(plots, f"plot_{name}")) for name, caption in _CAPTIONS.items()]


def build_report_notes(summary: Mapping[str, Any], scenario: Mapping[str, Any]) -> list[str]:
    round_count, total_time_s = scenario["federated"]["rounds"], summary["total_time_s"]
    if total_time_s is None:
        outcome_note = f"Only {summary['rounds']:,} of {round_count:,} rounds were completed before the run ended."
    else:
        outcome_note = f"Rounds: {round_count:,}, in {format_significant_digits(total_time_s)} s."
    outcome_note += f" Samples moved: {summary['samples_moved']:,}."
    if summary["accuracy"] is not None:
        outcome_note += f" Accuracy: {format_percentage(summary['accuracy'])}."
    if (trained_fraction := summary["trained_share"]) is not None and trained_fraction < 1:
        outcome_note += f" Only {format_percentage(trained_fraction)} of the samples were trained on, over all rounds."
    if summary["called_off"]:
        outcome_note += f" Exchanges skipped, as they would have saved no time: {summary['called_off']:,}."
    energy_note = summary["end_s"] < scenario["duration"] and (
        f"Training took {format_significant_digits(summary['energy_by_end_j'])} J. The other energy metrics include"
        f" the flight after training, up to the duration of {scenario['duration']:,.10g} s."
    )
    return [outcome_note, *filter(None, [summary["solver_note"], energy_note])]
