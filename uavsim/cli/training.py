"""The train command."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import click

from uavsim.cli.terminal import overrides_option, prepare_output_directory, print_table, show_progress_bar
lazy from uavsim import training
lazy from uavsim.results.metrics import format_metric_label, get_base_unit
lazy from uavsim.training.checkpoint import CHECKPOINT_FILE_NAME

_EVALUATION_ROW_FORMATS = {
    "problems": ("Held-out problems", ",d"),
    "proven_share": ("  with a proven optimum", ".1%"),
    "placed_as_many_share": ("  with as many requests placed", ".1%"),
    "median_gap": ("Median gap to {reference}", ".2%"),
    "p90_gap": ("  90th percentile", ".2%"),
    "worst_gap": ("  worst", ".2%"),
}


@click.command()
@click.argument("recipe")
@overrides_option
@click.option("--out", type=click.Path(path_type=Path), help="Directory to train or resume in. Default: a new one.")
@click.option("--force", is_flag=True, help="Restart the training in a non-empty --out.")
@click.option("--no-plots", is_flag=True, help="Do not plot the learning curve.")
def train(recipe: str, out: Path | None, no_plots: bool, **settings: Any) -> None:
    """Train a model from RECIPE: a file, or an example name such as train_ppo."""
    with prepare_output_directory(out, recipe) as directory:
        try:
            with show_progress_bar("Training") as progress:
                result = training.train(recipe, out=directory, plots=not no_plots, progress=progress, **settings)
        except KeyboardInterrupt:
            if (directory / CHECKPOINT_FILE_NAME).is_file():
                click.echo(f"To resume: uavsim train {directory / 'recipe.toml'} --out {directory}", err=True)
            raise
    print_table([f"{result.summary['kind']}, seed {result.summary['seed']}", ""], _format_rows(result.summary))
    click.echo(f"\nResults are in {directory}")


def _format_rows(summary: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    yield "Steps", f"{summary['step']:,d}"
    yield "CPU time (s)", f"{summary['cpu_s']:.1f}"
    yield "Wall time (s)", f"{summary['wall_s']:.1f}"
    for name, value in summary.items():
        if isinstance(value, float) and name not in ("cpu_s", "wall_s"):
            yield f"{_format_label(name)}, last round", f"{value:.4g}"
    evaluation = summary.get("evaluation", {})
    for name, (label, format_spec) in _EVALUATION_ROW_FORMATS.items():
        if evaluation.get(name) is not None:
            yield label.format(**evaluation), format(evaluation[name], format_spec)
    for name, value in evaluation.items():
        if "reference" not in evaluation and isinstance(value, str | int | float):
            yield _format_label(name), f"{value:.4g}" if isinstance(value, float) else str(value)


def _format_label(metric: str) -> str:
    label, unit = format_metric_label(metric), get_base_unit(metric)
    return f"{label} ({unit})" if unit not in ("", "fraction") else label
