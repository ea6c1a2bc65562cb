"""The summary rows, plots and notes of an llm run's report."""

from collections.abc import Mapping
from typing import Any

from uavsim.reporting.mission_report import Plot, SummaryRowFormats
from uavsim.reporting.summary import format_count, format_percentage, format_significant_digits
lazy from uavsim.missions.llm import plots


def get_summary_rows() -> SummaryRowFormats:
    """Return the label and format of each summary entry that is shown."""
    return {
        "generations": ("Generations", format_count),
        **{status: (f"  {status}", format_count) for status in ("completed", "rejected", "failed", "unfinished")},
        "delivered_share": ("Delivered in full", format_percentage),
        "tokens": ("Tokens", format_count),
        "repeated_prefills": ("Repeated prefills", format_count),
        "mean_ttft_s": ("Time to first token (s)", format_significant_digits),
        "p95_ttft_s": ("  95th percentile", format_significant_digits),
        "mean_tpot_s": ("Time per token (s)", format_significant_digits),
        "p95_tpot_s": ("  95th percentile", format_significant_digits),
        "mean_latency_s": ("Time to last token (s)", format_significant_digits),
        "tokens_per_s": ("Tokens per second", format_significant_digits),
        "planned_tokens_per_s": ("  the deployment's maximum", format_significant_digits),
        "energy_per_token_j": ("Energy per token (J)", format_significant_digits),
        "serving_energy_per_token_j": ("  without flight", format_significant_digits),
    }


def list_plots() -> list[Plot]:
    """Return the mission's plots, in the order of the report."""
    load_caption = "Delivered tokens per second, the generations in progress, and the size of all KV caches."
    times_caption = "Each generation's time to first token and time per token, by arrival time."
    return [
        Plot("tokens_over_time", load_caption, plots.plot_tokens_over_time),
        Plot("generation_times", times_caption, plots.plot_generation_times),
    ]


def build_report_notes(summary: Mapping[str, Any], scenario: Mapping[str, Any]) -> list[str]:
    """Return the paragraphs at the top of the report."""
    setup_note = f"The swarm serves {summary['model']} with {scenario['llm']['parallelism']} parallelism."
    setup_note += f" Generations arrive for {scenario['duration']:,.10g} s."
    if warm_up_s := scenario["warm_up"]:
        setup_note += f" Those that arrived in the warm-up, the first {warm_up_s:,g} s, are excluded."
    if not summary["generations"]:
        return [setup_note, "There were no generations."]
    result_note = (
        f"Generations: {summary['generations']:,}. Delivered in full: {format_percentage(summary['delivered_share'])}."
    )
    if summary["completed"] < summary["generations"]:
        result_note += " The time to first token covers those that got one, and the other times the completed ones."
    return [setup_note, result_note]
