"""The summary rows, plots and notes of an inference run's report."""

from collections.abc import Mapping
from typing import Any

from uavsim.reporting.mission_report import Plot, RecordTable, SummaryRowFormats
from uavsim.reporting.summary import format_count, format_percentage, format_significant_digits
lazy from uavsim.missions.inference import plots

REQUEST_TABLE = RecordTable(
    "requests", "request", rank_columns=("latency_s", "wait_s", "queue_s", "restarts"), wait_cause="to be placed"
)


def _format_latency_part(time_s: float) -> str:
    return format_significant_digits(round(time_s, 9))  # shorter times are rounding error


def get_summary_rows() -> SummaryRowFormats:
    statuses = ("completed", "late", "dropped", "failed", "missed", "unfinished")
    return {
        "requests": ("Requests", format_count),
        **{status: (f"  {status}", format_count) for status in statuses},
        "reasons": ("Not delivered", format_count),
        "delivered_share": ("Delivered", format_percentage),
        "on_time_share": ("On time", format_percentage),
        "mean_accuracy": ("Mean accuracy", "{:.2%}".format),
        "mean_latency_s": ("Mean latency (s)", format_significant_digits),
        "p50_latency_s": ("  median", format_significant_digits),
        "p95_latency_s": ("  95th percentile", format_significant_digits),
        "p99_latency_s": ("  99th percentile", format_significant_digits),
        "mean_planned_s": ("  planned, without queues", format_significant_digits),
        "mean_wait_s": ("Latency in waiting (s)", _format_latency_part),
        "mean_queue_s": ("  in queues", _format_latency_part),
        "mean_compute_s": ("  in computing", _format_latency_part),
        "mean_transfer_s": ("  in transfer", _format_latency_part),
        "mean_lost_s": ("  lost to failures", _format_latency_part),
        "mean_age_s": ("Age of information (s)", format_significant_digits),
        "throughput_per_s": ("Throughput (1/s)", format_significant_digits),
        "planned_throughput_per_s": ("  planned by the deployment", format_significant_digits),
        "utilisation": ("Processor utilisation", "{:.1%}".format),
        "solve_s": ("Solver wall time (s)", format_significant_digits),
    }


def list_plots() -> list[Plot]:
    timeline_caption = "Latency and delivery ratio, by arrival time."
    distribution_caption = "The fraction of all requests that was delivered within each latency."
    components_caption = "Latency components of the delivered requests. The planned latency excludes queueing."
    return [
        Plot("latency_over_time", timeline_caption, plots.plot_latency_over_time),
        Plot("latency_distribution", distribution_caption, plots.plot_latency_distribution),
        Plot("latency_parts", components_caption, plots.plot_latency_parts),
    ]


def build_report_notes(summary: Mapping[str, Any], scenario: Mapping[str, Any]) -> list[str]:
    setup_note = f"Requests arrive for {scenario['duration']:,.10g} s, with an epoch of {scenario['epoch']:,g} s."
    setup_note += f" Models: {', '.join(summary['by_model']) or 'none'}."
    if scenario.get("control", {}).get("offloading") == "balanced":
        setup_note += " Where the controller sets no host, the rule balanced does."
    if warm_up_s := scenario["warm_up"]:
        setup_note += f" Requests that arrived in the warm-up, the first {warm_up_s:,g} s, are excluded."
    if not summary["requests"]:
        return [setup_note, "There were no requests."]
    result_note = f"Requests: {summary['requests']:,}. Delivered: {format_percentage(summary['delivered_share'])}."
    result_note += f" On time: {format_percentage(summary['on_time_share'])}."
    if (latency_s := summary["mean_latency_s"]) is not None:
        result_note += f" Mean latency: {format_significant_digits(latency_s)} s."
        result_note += " Latencies cover requests that were completed or late."
    if (accuracy := summary.get("mean_accuracy")) is not None:
        result_note += f" Their mean accuracy, from the scenario's figures: {accuracy:.2%}."
    elif "mean_accuracy" in summary and latency_s is not None:
        result_note += " Their mean accuracy is unknown, because the scenario lacks an accuracy or an accuracy_loss."
    return [setup_note, result_note]
