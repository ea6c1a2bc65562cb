"""RDeepSense, SenseGAN and the confidence scheduler over seeds, and Figure 3 of the overview.

The results are in docs/explanation/validation.md. Those on MotionSense come from:

    python benchmarks/confidence.py measure --task TASK --data motionsense.npz --set options.data.rate=50 \\
      --set "options.data.test=[19,20,21,22,23,24]"

with `--set options.data.stride=2` for the task `staged`, and with `--set options.data.validation=0` and
`--set "options.augment.rotation=15 deg"` for `sensegan`.
"""

import statistics
import tempfile
from pathlib import Path

import click
from sensing import data_option

import uavsim
from uavsim.cli.terminal import overrides_option, print_table
from uavsim.missions.staged.schedulers import SCHEDULERS
from uavsim.reporting.style import save_figure
from uavsim.training import train
from uavsim.training.sensing.plots import plot_interval_coverage

UNCERTAINTY_METHODS = ("rdeepsense", "likelihood", "squared_error", "mc_dropout", "mc_dropout_noise")
LABELLED_FRACTIONS = (0.1, 0.01)
LOAD_FACTORS = (0.5, 1, 1.5, 2, 3, 6, 12)


def measure_rdeepsense(overrides, run_directory):
    evaluation = train("sensing_rdeepsense", overrides=overrides, out=run_directory).summary["evaluation"]
    metrics_by_group = {method: evaluation[method] for method in UNCERTAINTY_METHODS} | evaluation["by_target"]
    metrics = {
        f"{group_name}: {name}": value
        for group_name, values in metrics_by_group.items()
        for name, value in values.items()
    }
    return {"alpha": evaluation["alpha"]} | metrics


def measure_sensegan(overrides, run_directory):
    metrics = {}
    for fraction in LABELLED_FRACTIONS:
        run_overrides = overrides | {"options.labelled": fraction}
        summary = train("sensing_sensegan", overrides=run_overrides, out=run_directory / str(fraction)).summary
        metric_names = ("labelled_share", "accuracy", "baseline_accuracy", "gain")
        metrics |= {f"{fraction:.0%} labelled: {name}": summary["evaluation"][name] for name in metric_names}
    return metrics


def measure_staged(overrides, run_directory):
    evaluation = train("sensing_staged", overrides=overrides, out=run_directory).summary["evaluation"]
    stage_names = [key for key in evaluation if key.startswith("stage")]
    metric_names = ("accuracy", "calibration_error", "uncalibrated_error")
    metrics = {f"{stage}: {name}": evaluation[stage][name] for stage in stage_names for name in metric_names}
    file_overrides = {"staged.exits": run_directory / "exits.csv", "staged.stages": run_directory / "stages.json"}
    for load_factor in LOAD_FACTORS:
        for scheduler in SCHEDULERS:
            scenario_overrides = file_overrides | {"staged.load": load_factor}
            result = uavsim.run("staged_rescue", solver=scheduler, seed=overrides["seed"], overrides=scenario_overrides)
            metrics[f"load {load_factor}: {scheduler}"] = result.summary["accuracy"]
    return metrics


TASKS = {"rdeepsense": measure_rdeepsense, "sensegan": measure_sensegan, "staged": measure_staged}


@click.group()
def main():
    pass


@main.command("measure")
@data_option
@overrides_option
@click.option("--task", "tasks", type=click.Choice(list(TASKS)), multiple=True, default=list(TASKS))
@click.option("--seeds", "seed_count", type=click.IntRange(min=1), default=3, show_default=True, help="Starts at 1.")
@click.option("--out", "output_directory", type=click.Path(path_type=Path), help="The training output directory.")
def measure_recipes(data_path, overrides, tasks, seed_count, output_directory):
    """Print the test metrics of the shipped recipes. With --data, RDeepSense uses its default synthetic flights."""
    seeds = range(1, seed_count + 1)  # the recipes were tuned on seed 0
    with tempfile.TemporaryDirectory() as temporary_directory:
        root_directory = Path(output_directory or temporary_directory)
        for task in tasks:
            task_overrides = overrides
            if data_path:
                task_overrides = {} if task == "rdeepsense" else overrides | {"options.data.file": data_path}
            metrics_by_seed = [
                TASKS[task](task_overrides | {"seed": seed}, root_directory / f"{task}-{seed}") for seed in seeds
            ]
            rows = []
            for name in metrics_by_seed[0]:
                values = [metrics[name] for metrics in metrics_by_seed]
                rows.append([name, *(f"{value:.3f}" for value in (*values, statistics.mean(values)))])
            print_table([task, *(f"Seed {seed}" for seed in seeds), "Mean"], rows)


@main.command("paper")
@click.option("--out", "output_directory", type=Path, default="results/paper/confidence", show_default=True)
@overrides_option
def draw_paper_figure(output_directory, overrides):
    """Write Figure 3: the fraction of test targets inside the interval of each confidence level."""
    train("sensing_rdeepsense", overrides=overrides, out=output_directory / "rdeepsense", plots=False)
    save_figure(plot_interval_coverage(output_directory / "rdeepsense"), output_directory / "figure3")


if __name__ == "__main__":
    main()
