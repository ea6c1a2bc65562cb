"""The learned solvers: the gaps and runs of `ppo`, and DRL-RLD's Figure 3."""

import copy
import math
import statistics
from itertools import product
from pathlib import Path

import click
import numpy as np
import pandas as pd
import problem_sets
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

import uavsim
from uavsim.cli.terminal import print_table
from uavsim.problems import PlacementEvaluation, decide_placement, load_solver
from uavsim.reporting import style
from uavsim.results import CategoricalColumn, write_csv
from uavsim.training import Problems, check_recipe, train
from uavsim.training.evaluation import sample_held_out_problems

BASELINES = ("greedy", "nearest", "layer_avg", "comp_avg")
RUN_SCENARIOS = ("fire_15uav", "crowded_15uav", "hills_15uav", "cameras_12uav", "measured_hardware")
FIRST_RUN_SEED = 1001
SWARM_SIZES = (5, 10, 15)
MODELS = {"alexnet": "AlexNet", "yolov1": "YOLOv1", "vgg16": "VGG16"}


def build_solver(name, **options):
    return load_solver(name, options).build_solver(np.random.default_rng(0))


@click.group()
def main():
    pass


@main.command("gaps")
@click.argument("policy_paths", metavar="[POLICY]...", nargs=-1)
@click.option("--fresh", "fresh_seed", type=int, metavar="SEED", help="Sample new problems like the stored ones.")
def print_gaps(policy_paths, fresh_seed):
    """Print the optimality gaps of the baselines and of each POLICY file (default: the shipped policy)."""
    solvers = {path: build_solver("ppo", policy=path) for path in policy_paths} or {"ppo": build_solver("ppo")}
    solvers |= {name: build_solver(name) for name in BASELINES}
    rows, low_bandwidth_results = [], {name: [] for name in solvers}
    is_stored = fresh_seed is None
    problems = problem_sets.read_stored_problems() if is_stored else problem_sets.sample_fresh_problems(fresh_seed)
    for problem_name, problem in problems.items():
        reference_evaluation = (
            get_reference_evaluation(problem_name, problem)
            if is_stored
            else decide_placement(build_solver("ilp", time_limit_s=5), problem).evaluation
        )
        rows.append([problem_name])
        for name, solver in solvers.items():
            evaluation = decide_placement(solver, problem).evaluation
            extra_unplaced_count, gap = (
                evaluation.unplaced - reference_evaluation.unplaced,
                evaluation.cost / reference_evaluation.cost - 1,
            )
            rows[-1].append(f"{extra_unplaced_count} fewer" if extra_unplaced_count else f"{gap:z.2%}")
            if problem_name.endswith("1khz"):
                objective_s = evaluation.objective_s
                low_bandwidth_results[name].append((objective_s / reference_evaluation.objective_s - 1, objective_s))
    columns = [list(zip(*pairs, strict=True)) for pairs in low_bandwidth_results.values()]
    rows.append(["1 kHz: median gap", *(f"{statistics.median(gap):.2%}" for gap, _ in columns)])
    rows.append(["1 kHz: worst gap", *(f"{max(gap):.2%}" for gap, _ in columns)])
    rows.append(["1 kHz: geometric mean (s)", *(f"{statistics.geometric_mean(cost):.1f}" for _, cost in columns)])
    print_table(["Problem", *solvers], rows)


def get_reference_evaluation(problem_name, problem):
    objective_s = problem_sets.read_reference_objectives()[problem_name]
    unplaced_count = int(objective_s // problem.unplaced_penalty_s)  # the penalty exceeds any placement's cost
    cost_s = objective_s - unplaced_count * problem.unplaced_penalty_s
    return PlacementEvaluation([], unplaced_count, cost_s, objective_s)


@main.command("runs")
@click.argument("policy_paths", metavar="[POLICY]...", nargs=-1)
@click.option("--scenario", "scenarios", multiple=True, default=RUN_SCENARIOS, show_default=True)
@click.option("--seeds", "seed_count", default=20, show_default=True, help=f"Seeds, from {FIRST_RUN_SEED}.")
def print_run_metrics(policy_paths, scenarios, seed_count):
    """Print the means over seeds of the baselines and of each POLICY file (default: the shipped policy) in runs."""
    entrants = {name: (name, {}) for name in ("queue_aware", "earliest_finish", "greedy")}
    policies = {path: ("ppo", {"placement.options.policy": path}) for path in policy_paths}
    entrants |= policies or {"ppo": ("ppo", {})}
    rows = []
    for scenario in scenarios:
        summaries = pd.DataFrame(
            uavsim.run(scenario, solver=solver, seed=seed, overrides=overrides).summary | {"entrant": label}
            for seed in range(FIRST_RUN_SEED, FIRST_RUN_SEED + seed_count)
            for label, (solver, overrides) in entrants.items()
        )
        means = summaries.groupby("entrant", sort=False).mean(numeric_only=True)
        for label, row in means.iterrows():
            latency_ratio = row["mean_latency_s"] / means["mean_latency_s"]["queue_aware"]
            shares = f"{row['delivered_share']:.2%}", f"{row['on_time_share']:.2%}"
            solve_us = f"{1e6 * row['solve_s'] / row['requests']:.0f}"
            rows.append([scenario, label, f"{row['mean_latency_s']:.4f}", f"{latency_ratio:.3f}", *shares, solve_us])
    print_table(["Scenario", "Solver", "Latency (s)", "Ratio", "Delivered", "On time", "µs per request"], rows)


@main.command("figure3")
@click.option("--out", "output_directory", type=Path, default="results/paper/figure3", show_default=True)
@click.option("--steps", default=150_000, show_default=True, help="Steps of each of the nine trainings.")
def reproduce_figure3(output_directory, steps):
    """Train `drl_rld` for each swarm size and model, and plot its rewards. Trainings already in --out are reused."""
    points, rows = [], []
    for model, title in MODELS.items():
        model_overrides = {"steps": steps, "scenario.requests.0.model": model, "scenario.requests.0.count": 1}
        optimal_cost_s = compute_best_formation_cost_s(model_overrides | {"scenario.uavs.0.count": max(SWARM_SIZES)})
        # The paper does not specify the reward scale A. This value gives initial rewards near 1.
        model_overrides["options.reward_scale"] = float(f"{40 * optimal_cost_s:.1g}")
        for uav_count in SWARM_SIZES:
            overrides = model_overrides | {"scenario.uavs.0.count": uav_count}
            options = check_recipe("train_drl_rld", overrides=overrides).options
            training_directory = output_directory / f"{model}-{uav_count}"
            result = train("train_drl_rld", overrides=overrides, out=training_directory, plots=False)
            max_reward = options["episode_steps"] * options["reward_scale"] / optimal_cost_s
            curve, evaluation = result.curve, result.summary["evaluation"]
            for step, reward in zip(curve["step"], curve["reward"], strict=True):
                points.append((title, uav_count, step, reward, max_reward))
            fractions = (
                curve["reward"][-1] / max_reward,
                *curve["violation_share"][[0, -1]],
                1 - evaluation["placed_as_many_share"],
                math.nan if evaluation["median_gap"] is None else evaluation["median_gap"],
            )
            rows.append(
                [title, str(uav_count), *(f"{fraction:.1%}" for fraction in fractions), f"{curve['cpu_s'][-1]:.0f}"]
            )
    models, *numeric_columns = zip(*points, strict=True)
    columns = dict(zip(("uavs", "step", "reward", "maximum_reward"), map(np.array, numeric_columns), strict=True))
    write_csv(output_directory / "figure3.csv", {"model": CategoricalColumn.from_values(models)} | columns)
    plot_rewards(output_directory / "figure3.csv", output_directory / "figure3")
    header = ["Model", "UAVs", "Of maximum", "Violations: first", "last", "held out", "Median gap", "CPU (s)"]
    print_table(header, rows)
    click.echo()
    print_agent_comparison(output_directory)


def plot_rewards(csv_path: Path, output_stem: Path) -> None:
    """Plot DRL-RLD's Figure 3 from `csv_path`, with the columns `model, uavs, step, reward, maximum_reward`."""
    rewards = pd.read_csv(csv_path)
    swarm_sizes = sorted(rewards["uavs"].unique())
    with style.use_paper_style():
        figure = style.create_figure(2.3, style.PAGE_WIDTH_IN)
        panels = figure.subplots(1, rewards["model"].nunique(), squeeze=False)[0]
        for axes, (model, rows) in zip(panels, rewards.groupby("model", sort=False), strict=True):
            for index, uav_count in enumerate(swarm_sizes):
                curve = rows[rows["uavs"] == uav_count]
                axes.plot(curve["step"], curve["reward"], **style.get_series_style(index))
            axes.axhline(rows["maximum_reward"].max(), color="black", linewidth=0.8)
            axes.set(title=str(model), xlabel="Training steps", xlim=(0, None), ylim=(0, None))
            axes.xaxis.set_major_locator(MaxNLocator(4))
            axes.xaxis.set_major_formatter(EngFormatter())
        panels[0].set_ylabel("Mean reward of an episode")
        legend_entries = [
            (Line2D([], [], **style.get_series_style(index)), f"{uav_count} UAVs")
            for index, uav_count in enumerate(swarm_sizes)
        ]
        legend_entries.append((Line2D([], [], color="black", linewidth=0.8), "Optimum in the best formation"))
        style.add_top_legend(figure, legend_entries, len(legend_entries))
        style.save_figure(figure, output_stem)


def print_agent_comparison(output_directory):
    """Print Figures 4 and 6 for the largest swarm: the mean latency, and the placed fraction if it is below 100%."""
    solver_names, rows = ("drl_rld", "nearest", "layer_avg", "comp_avg", "ppo", "ilp"), []
    for (model, title), failed_count in product(MODELS.items(), range(3)):
        training_directory = output_directory / f"{model}-{max(SWARM_SIZES)}"
        scenario = check_recipe(training_directory / "recipe.toml").scenario
        problems = list(sample_held_out_problems(Problems(scenario, {"failed": failed_count}), 100))
        rows.append([title, str(failed_count)])
        for name in solver_names:
            options = {"policy": training_directory / "policy.safetensors"} if name == "drl_rld" else {}
            solver = build_solver(name, **options)
            # The agent stores its last allocation, so each problem uses a new copy of the solver.
            evaluations = [decide_placement(copy.copy(solver), problem).evaluation for problem in problems]
            costs_s = [evaluation.cost for evaluation in evaluations if not evaluation.unplaced]
            fraction_suffix = f" ({len(costs_s) / len(problems):.0%})" if len(costs_s) < len(problems) else ""
            rows[-1].append(f"{statistics.fmean(costs_s or [math.nan]):,.2f}{fraction_suffix}")
    print_table(["Model", "Failed", *(f"{name} (s)" for name in solver_names)], rows)


def compute_best_formation_cost_s(overrides):
    """Return the cost of the optimal placement in the best formation, with no UAV failed."""
    scenario = check_recipe("train_drl_rld", overrides=overrides).scenario
    problems = Problems(scenario, {"failed": 0, "vary": {"mobility.formation": ["optimal"]}})
    return uavsim.solve(problems.sample_problem(np.random.default_rng(0)), "ilp").evaluation.cost


if __name__ == "__main__":
    main()
