"""Split learning: accuracy, CPU time, and the figures of the COMSPLIT slides.

A series is given as three arguments: the CSV file, the target column, and the comma-separated input columns.
"""

import math
import shutil
import tempfile
import time
from pathlib import Path

import click
import numpy as np
import pandas as pd
from scipy.signal import lfilter

import uavsim
from uavsim.cli.terminal import print_table
from uavsim.learning.split.evaluation import compute_mse_by_channel_state
from uavsim.missions.split.mission import SplitMission
from uavsim.missions.split.policies import POLICIES
from uavsim.reporting.style import save_figure
from uavsim.results import write_csv
from uavsim.scenario import list_example_files, load_scenario
from uavsim.training import train
from uavsim.training.recipe import load_recipe
from uavsim.training.split.plots import plot_error_curves
from uavsim.training.split.report import ERASURE_STATES, NOISE_STATES
from uavsim.training.trainers import build_trainer

INPUT_DIRECTORY = list_example_files()["split_buoys"].parent / "inputs"
RIVER_PATH = INPUT_DIRECTORY / "synthetic_river.csv"
RIVER_SERIES = (RIVER_PATH, "upstream", "upstream")
RIVER_SAMPLE_PERIOD_S = 900
RIVER_DELAY_STEP_COUNT = 2  # the delay of a disturbance between neighbouring buoys
RELAY_DISTANCES_M = (0, 50, 100, 150, 200, 300, 500, 1000, 2000, 4000)
SERIES_OPTION = {"type": (click.Path(exists=True, dir_okay=False), str, str), "metavar": "FILE TARGET INPUTS"}


def write_synthetic_river(path, reading_count):
    """Write synthetic dissolved oxygen in mg/l at three buoys.

    The signal is a daily cycle, a slow weather trend, and a disturbance that drifts downstream. An upstream buoy
    therefore measures the disturbance before its neighbour does.
    """
    rng, burn_in_count = np.random.default_rng(0), 500
    step_count = burn_in_count + reading_count

    def sample_ar1_process(correlation, std):
        return lfilter([std * np.sqrt(1 - correlation**2)], [1, -correlation], rng.normal(size=step_count))

    times_s = np.arange(step_count) * RIVER_SAMPLE_PERIOD_S
    daily_cycle = np.sin(2 * np.pi * times_s / 86_400) * (1 + sample_ar1_process(0.995, 0.15))
    common_signal, disturbance = 8 + daily_cycle + sample_ar1_process(0.998, 0.3), sample_ar1_process(0.9, 0.4)
    oxygen_mg_per_l = np.column_stack(
        [common_signal + np.roll(disturbance, RIVER_DELAY_STEP_COUNT * buoy) for buoy in range(3)]
    )
    readings = (oxygen_mg_per_l[burn_in_count:] + rng.normal(scale=0.02, size=(reading_count, 3))).round(2)
    columns = dict(zip(("upstream", "middle", "downstream"), readings.T, strict=True))
    write_csv(path, {"time_s": times_s[:reading_count], **columns})


def build_series_overrides(series):
    path, target, inputs = series
    return {"options.file": str(path), "options.target": target, "options.inputs": inputs.split(",")}


@click.group()
def main():
    pass


@main.command("inputs")
def regenerate_inputs():
    """Regenerate the shipped synthetic series and the model of split_buoys."""
    write_synthetic_river(RIVER_PATH, 4000)
    with tempfile.TemporaryDirectory() as directory:
        train("train_buoys", overrides={"options.baseline": False}, out=directory, plots=False)
        shutil.copyfile(Path(directory, "model.safetensors"), INPUT_DIRECTORY / "buoys.safetensors")


@main.command("measure")
@click.option("--series", "series_list", multiple=True, help="One device. Default: synthetic.", **SERIES_OPTION)
@click.option("--pair", "pairs", multiple=True, type=SERIES_OPTION["type"], metavar="FILE A B", help="Two devices.")
@click.option("--seeds", "seed_count", default=5)
def measure_errors(series_list, pairs, seed_count):
    """Print the errors of the shipped recipe, and of the three policies by relay distance."""
    use_defaults = not series_list and not pairs
    cases = {
        f"{Path(path).name}: {target} from {inputs}": build_series_overrides((path, target, inputs))
        for path, target, inputs in ([RIVER_SERIES] if use_defaults else series_list)
    }
    for path, *targets in pairs:
        overrides = {"options.devices": [{"target": target} for target in targets], "options.baseline": False}
        cases[f"{Path(path).name}: {' and '.join(targets)}"] = {"options.file": path, **overrides}
    for title, overrides in cases.items():
        print_statistics(title, [measure_training(overrides, seed) for seed in range(seed_count)])
    if use_defaults:
        model_path = INPUT_DIRECTORY / "buoys.safetensors"
        print_statistics("split_buoys", [compare_policies(model_path, seed, 1170, 3) for seed in range(seed_count)])


def measure_training(overrides, seed):
    with tempfile.TemporaryDirectory() as directory:
        start_s = time.process_time()
        result = train("split_river", overrides=overrides | {"seed": seed}, out=directory, plots=False)
        evaluation = result.summary["evaluation"]
        metrics = {name: value for name, value in evaluation.items() if "mse" in name}
        metrics["training_cpu_s"] = time.process_time() - start_s
        return metrics | compare_policies(Path(directory, "model.safetensors"), seed, evaluation["test_windows"])


def print_statistics(title, rows):
    table = pd.DataFrame(rows).agg(["mean", "min", "max"]).T
    print_table([title, *table], [[name, *(f"{value:.4g}" for value in row)] for name, row in table.iterrows()])


def compare_policies(model_path, seed, window_count, sensor_count=2):
    """Return the policies' error ratios and the exit rates of `adaptive`, on `window_count` windows per distance."""
    overrides = {"split.model": str(model_path), "duration": window_count, "mobility": {}, "uavs.0.count": 1}
    overrides["sensors"] = [{"position": [3000, -10 * sensor], "power": "5 dBm"} for sensor in range(sensor_count)]
    overrides |= {"output.max_rows": 0, "radio.power": "70 dBm"}  # so that the relay's hop is never the bottleneck
    adaptive_ratios, send_ratios, exit_fractions = [], [], []
    for distance_m in RELAY_DISTANCES_M:
        overrides["uavs.0.positions"] = [[3000, distance_m, 30]]
        results = {name: uavsim.run("split_buoys", solver=name, seed=seed, overrides=overrides) for name in POLICIES}
        mse = {name: result.summary["mse"] for name, result in results.items()}
        adaptive_ratios.append(mse["adaptive"] / min(mse["always_send"], mse["always_exit"]))
        send_ratios.append(mse["always_send"] / mse["always_exit"])
        exit_fractions.append(results["adaptive"].summary["exit_share"])
    return {
        "send / exit, good links": send_ratios[0],
        "send / exit, bad links": send_ratios[-1],
        "adaptive / better, good links": adaptive_ratios[0],
        "adaptive / better, bad links": adaptive_ratios[-1],
        "adaptive / better, worst distance": max(adaptive_ratios),
        "exits, good links": exit_fractions[0],
        "exits, bad links": exit_fractions[-1],
        "decreases of the exit rate": int((np.diff(exit_fractions) < 0).sum()),
    }


@main.command("speed")
@click.option("--readings", "reading_count", default=100_000)
@click.option("--rounds", "repeat_count", default=3)
def measure_speed(reading_count, repeat_count):
    """Print the CPU time of split_buoys, and its ratio to that of minimal SimPy processes with the same jobs."""
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        write_synthetic_river(path := Path(directory, "long.csv"), 4000 + reading_count // 3)
        for title, overrides in {"shipped series": {}, "no repeated window": {"split.file": str(path)}}.items():
            overrides |= {"split.period": 1800 / reading_count, "split.symbol_bits": 8}
            for policy in POLICIES:
                scenario = load_scenario("split_buoys", overrides, solver=policy)
                times_s = np.array([measure_cpu_times_s(scenario) for _ in range(repeat_count)])
                ratios = times_s[:, 0] / times_s[:, 1]
                values = (*np.median(times_s, axis=0), np.median(ratios), ratios.max())
                rows.append([f"{policy}, {title}", *(f"{value:.2f}" for value in values)])
    print_table([f"{reading_count:,} readings", "mission (s)", "baseline (s)", "ratio", "maximum ratio"], rows)


def measure_cpu_times_s(scenario):
    """Return the CPU times of the mission, from reading its files to building its tables, and of the baseline."""
    start_s = time.process_time()
    status = uavsim.Simulation(SplitMission(scenario)).finish().tables["readings"]["status"]
    mission_s = time.process_time() - start_s
    send_decisions = status.codes.reshape(-1, len(scenario.sensors)) != status.labels.index("exited")
    baseline = BaselineMission(scenario, send_decisions.tolist())
    start_s = time.process_time()
    uavsim.Simulation(baseline).advance(math.inf)
    return mission_s, time.process_time() - start_s


class BaselineMission(SplitMission):
    """Submits the jobs of one group for known decisions, by period and sensor. It has no timeouts and no records."""

    def __init__(self, scenario, send_decisions):
        super().__init__(scenario)
        self.send_decisions = send_decisions

    def run(self, simulation):
        workload, ground_index = self.workload, self.world.ground_index
        missing_code_counts = [sum(decisions) for decisions in self.send_decisions]

        def process_reading(period_index, sensor, should_send):
            node = ground_index + 1 + sensor
            yield simulation.compute(node, workload.edge_compute_s[sensor])
            if not should_send:
                yield simulation.compute(node, workload.exit_compute_s[sensor])
                return
            yield simulation.send(node, ground_index, workload.code_bits[sensor])
            missing_code_counts[period_index] -= 1
            if not missing_code_counts[period_index]:
                yield simulation.compute(ground_index, workload.server_compute_s)

        for period_index, decisions in enumerate(self.send_decisions):
            yield simulation.wait_until(period_index * self.config.period_s)
            for sensor, should_send in enumerate(decisions):
                simulation.env.process(process_reading(period_index, sensor, should_send))
        yield simulation.wait_until(self.scenario.duration_s + self.config.timeout_s)


class PaperExperiments:
    """Trains each network at one channel state, as the slides do, and caches the networks."""

    def __init__(self, output_directory, step_count, seed):
        self.output_directory, self.step_count, self.seed, self._cache = output_directory, step_count, seed, {}

    def compute_errors(self, series, states, **options):
        """Return the server's MSE by state and device, and the MSE of the exit and of the last value by device."""
        options = {"erasure": 0.0, "snr": "none", "baseline": False} | options
        if (cache_key := repr((series, sorted(options.items())))) not in self._cache:
            overrides = build_series_overrides(series) | {f"options.{key}": value for key, value in options.items()}
            recipe = load_recipe("split_river", overrides | {"steps": self.step_count, "seed": self.seed})
            trainer = build_trainer(recipe)[0]
            for round_number in range(1, 9):
                trainer.advance(self.step_count * round_number // 8, 8 * self.seed + round_number)
            self._cache[cache_key] = trainer.fitters["ours"].best_network, trainer.splits.test
        network, samples = self._cache[cache_key]
        last_value_mse = samples.compute_mse(samples.get_last_values())
        return *compute_mse_by_channel_state(network, samples, states, self.seed, 10_000), last_value_mse

    def write_figure(self, name, series, channel, variants, titles=("",)):
        """Write the plot and CSV file `name`. The exit curve is that of the first variant trained with a channel."""
        states = ERASURE_STATES if channel == "erasure" else NOISE_STATES[:7]
        results = {label: self.compute_errors(series, states, **options) for label, options in variants.items()}
        _, exit_mse, last_value_mse = next(result for label, result in results.items() if label != "Trained clean")
        errors = {label: server_mse for label, (server_mse, _, _) in results.items()}
        errors |= {"Early exit": exit_mse, "Last value": last_value_mse}
        index, shape = [state[channel == "noise"] for state in states], (len(states), len(titles))
        panels = {
            title: {label: pd.Series(np.broadcast_to(mse, shape)[:, device], index) for label, mse in errors.items()}
            for device, title in enumerate(titles)
        }
        save_figure(plot_error_curves(panels, channel), self.output_directory / name)
        table = pd.concat({device: pd.DataFrame(curves) for device, curves in enumerate(panels.values())})
        state_column = "erasure" if channel == "erasure" else "snr_db"
        table.to_csv(self.output_directory / f"{name}.csv", index_label=["device", state_column])


@main.command("paper")
@click.option("--out", "output_directory", type=Path, default="results/paper/comsplit", show_default=True)
@click.option("--prices", help="For Figures 2 to 4, 8, 9 and the table. Default: a synthetic river.", **SERIES_OPTION)
@click.option("--river", help="For Figures 6 and 7. Default: a synthetic river.", **SERIES_OPTION)
@click.option("--steps", "step_count", default=800)
@click.option("--seed", default=0)
def reproduce_paper(output_directory, prices, river, step_count, seed):
    """Write Figures 2 to 4 and 6 to 9 of the slides, and their table of λ."""
    output_directory.mkdir(parents=True, exist_ok=True)
    experiments = PaperExperiments(output_directory, step_count, seed)
    prices, river = prices or RIVER_SERIES, river or (RIVER_PATH, "downstream", "downstream")
    erasure_variants = {"Trained clean": {}} | {f"Trained at {rate}": {"erasure": rate} for rate in (0.1, 0.3, 0.5)}
    noise_variants = {"Trained clean": {}} | {f"Trained at {snr_db} dB": {"snr": snr_db} for snr_db in (-5, 5, 15)}
    pair_options = {"devices": [{"cut": 1}, {"cut": 2}], "silence": 0.0}
    pair_labels = ("Trained clean", "Trained at 0.1", "Trained at 0.5")
    pair_variants = {label: erasure_variants[label] | pair_options for label in pair_labels}
    pair_titles = ("One layer on the edge", "Two layers on the edge")
    for series, single_name, pair_name in ((prices, "figure2", "figure4"), (river, "figure6", "figure7")):
        experiments.write_figure(single_name, series, "erasure", erasure_variants)
        experiments.write_figure(pair_name, series, "erasure", pair_variants, pair_titles)
    experiments.write_figure("figure3", prices, "noise", noise_variants)
    # The default values are omitted, so that their networks come from the cache.
    length_variants = {f"n = {count}": {"erasure": 0.1, "symbols": count} for count in (1, 5, 15)}
    experiments.write_figure("figure8", prices, "erasure", {"n = 10": {"erasure": 0.1}} | length_variants)
    fade_variants = {f"{count} of 10 faded": {"snr": -5, "faded": count} for count in (1, 9)}
    experiments.write_figure("figure9", prices, "noise", {"5 of 10 faded": {"snr": -5}} | fade_variants)

    rows = []
    for server_weight in (0.1, 0.5, 0.9):
        errors = experiments.compute_errors(prices, [(0.1, math.inf)], erasure=0.1, server_weight=server_weight)
        server_mse, exit_mse, baseline_mse = (mse.item() for mse in errors)
        rows.append(
            {"lambda": server_weight, "exit_mse": exit_mse, "server_mse": server_mse, "last_value_mse": baseline_mse}
        )
    pd.DataFrame(rows).to_csv(output_directory / "table1.csv", index=False)
    print_table(list(rows[0]), [[f"{value:.4g}" for value in row.values()] for row in rows])


if __name__ == "__main__":
    main()
