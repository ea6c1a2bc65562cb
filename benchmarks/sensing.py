"""DeepSense and DeepIoT: test metrics over seeds, and Figures 1 and 2 of the overview.

The results on MotionSense in docs/explanation/validation.md come from:

    python benchmarks/sensing.py measure --data motionsense.npz --set options.data.rate="50 Hz" \\
      --set "options.data.test=[19, 20, 21, 22, 23, 24]"
"""

import statistics
from pathlib import Path

import click
import pandas as pd

from uavsim.cli.terminal import overrides_option, print_table
from uavsim.reporting.style import save_figure
from uavsim.training import check_recipe, train
from uavsim.training.sensing.plots import plot_compression_trade_off

FORMATS_BY_METRIC_SUFFIX = {
    "accuracy": ".1%",
    "r2": ".3f",
    "error_m": ".1f",
    "removed_share": ".1%",
    "speed_up": ".2f",
    "parameters": ",.0f",
    "macs": ",.0f",
    "cpu_s": ".0f",
}
TASKS = ("deepsense", "dead_reckoning", "deepiot", "uncompressed")
KEEP_FRACTIONS = (0.1, 0.03, 0.01)
# Figure 2 needs three compressions, so each has fewer steps than the recipe, and no augmentation, to converge.
FIGURE_2_OVERRIDES = {
    "steps": 1000,
    "rounds": 2,
    "options.data.intervals": 10,
    "options.data.flights": 600,
    "options.augment": {},
}
data_option = click.option(
    "--data",
    "data_path",
    type=click.Path(exists=True, dir_okay=False),
    help="A file of recordings. Default: synthetic flights.",
)


@click.group()
def main():
    pass


def resolve_recipe(task, overrides):
    """Return the recipe name and overrides of `task`. `uncompressed` trains DeepIoT's network without pruning."""
    if task == "dead_reckoning":
        return "sensing_dead_reckoning", {}
    if task != "uncompressed":
        return f"sensing_{task}", overrides
    recipe = check_recipe("sensing_deepiot", overrides=overrides)
    return "sensing_deepsense", overrides | {"steps": recipe.steps, "options.network": recipe.options["network"]}


@main.command("measure")
@data_option
@overrides_option
@click.option("--task", "tasks", type=click.Choice(TASKS), multiple=True, default=TASKS)
@click.option("--seeds", "seed_count", default=3, show_default=True)
@click.option("--out", "output_directory", type=click.Path(path_type=Path), help="The training output directory.")
def measure_recipes(data_path, overrides, tasks, seed_count, output_directory):
    """Print the test metrics of the shipped recipes. Dead reckoning always uses its default synthetic flights."""
    overrides = dict(overrides) | ({"options.data.file": data_path} if data_path else {})
    for task in tasks:
        recipe_name, task_overrides = resolve_recipe(task, overrides)
        metrics_by_seed = []
        for seed in range(seed_count):
            run_directory = output_directory and output_directory / f"{task}-{seed}"
            summary = train(recipe_name, overrides=task_overrides | {"seed": seed}, out=run_directory).summary
            metrics_by_seed.append(summary["evaluation"] | {"cpu_s": summary["cpu_s"]})
        rows = [
            [name, *(format(value, format_spec) for value in (*values, statistics.mean(values)))]
            for name in metrics_by_seed[0]
            for suffix, format_spec in FORMATS_BY_METRIC_SUFFIX.items()
            if name.endswith(suffix) and (values := [metrics[name] for metrics in metrics_by_seed])
        ]
        print_table([task, *(f"Seed {seed}" for seed in range(seed_count)), "Mean"], rows)


@main.command("paper")
@click.option("--out", "output_directory", type=Path, default="results/paper/sensing", show_default=True)
def draw_paper_figures(output_directory):
    """Write Figure 1 to OUT/figure1/figures/tracks, and Figure 2 to OUT/figure2."""
    train("sensing_dead_reckoning", out=output_directory / "figure1")
    tables, overrides = [], FIGURE_2_OVERRIDES
    for keep_fraction in KEEP_FRACTIONS:
        run_directory = output_directory / f"keep-{keep_fraction}"
        train("sensing_deepiot", overrides=overrides | {"options.keep": keep_fraction}, out=run_directory, plots=False)
        tables.append(table := pd.read_csv(run_directory / "compression.csv"))
        for column in ("time_s", "batched_time_s"):  # normalise by the time of the original network in the same run
            table[column] *= tables[0][column][0] / table[column][0]
        if len(tables) == 1:  # the remaining runs reuse the original network of the first run
            pretrained_path = run_directory / "original.safetensors"
            overrides = overrides | {"options.pretrained": pretrained_path, "options.network": None}
    pd.concat(tables).to_csv(output_directory / "figure2.csv", index=False)
    figure = plot_compression_trade_off(output_directory / "figure2.csv", is_synthetic=True)
    save_figure(figure, output_directory / "figure2")
    click.echo(f"Results are in {output_directory}")


if __name__ == "__main__":
    main()
