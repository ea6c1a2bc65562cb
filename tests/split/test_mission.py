"""The split mission: hand-calculated timelines, the channel from the link budget, and the policies."""

import math
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from support import REPOSITORY_ROOT, invoke_cli

import uavsim
from uavsim.errors import InputError, SolverError
from uavsim.learning.split.networks import EdgeNetwork, ServerNetwork

POLICIES = ("adaptive", "always_send", "always_exit")
EDGE_COMPUTE_S = (6 * 4 * 6 * (2 + 6) + 6 * 10) / 12_120  # 0.1
EXIT_COMPUTE_S = 10 / 12_120
FREE_SPACE_RADIO = {"model": "free_space", "coding": "shannon", "range": 1500, "power": "0 dBm"}


@pytest.fixture
def make_scenario(training_directory):
    """Place a sensor, a relay and the ground station 1 km apart. Encoding and each hop take 0.1 s."""

    def make_scenario(split=(), **tables):
        model = {"model": str(training_directory / "model.safetensors"), "policy": "always_send"}
        return {
            "duration": 3,
            "split": model | dict(split),
            "sensors": [{"position": [2000, 0], "compute": 12_120}],
            "ground": {"compute": 1e18, "memory": "1 GB"},
            "uavs": [{"positions": [[1000, 0, 0]]}],
            "radio": {"model": "fixed", "rate": "3200 bit/s", "range": 1500},
        } | tables

    return make_scenario


def simulate_readings(scenario, **settings):
    return uavsim.run(scenario, **settings).table("readings")


def run_buoys(policy, relay_y_m, **overrides):
    static_overrides = {
        "mobility": {},
        "uavs.0.count": 1,
        "uavs.0.positions": [[3000, relay_y_m, 120]],
        "output.max_rows": 0,
    }
    return uavsim.run("split_buoys", solver=policy, overrides=static_overrides | overrides)


def compute_snr(distance_m):
    """Return the linear SNR of 1 mW in free space at 2.4 GHz, with a bandwidth of 20 MHz."""
    return 1e-3 * (299_792_458 / (4 * math.pi * 2.4e9 * distance_m)) ** 2 / (4e-21 * 20e6)


def test_latency_of_sent_reading_includes_edge_hops_and_server(make_scenario, sine_series):
    result = uavsim.run(make_scenario(), overrides={"ground.delay": 0.03})
    rows = result.table("readings")
    assert rows["latency_s"].tolist() == pytest.approx([EDGE_COMPUTE_S + 0.2 + 0.03] * 3)
    assert rows[["status", "sent_bits", "relays", "erasure"]].to_numpy().tolist() == [["served", 320, "0", 0]] * 3
    assert rows["target"].tolist() == pytest.approx(sine_series[636:639])  # the first targets of the test split
    expected_mse = np.mean((rows["forecast"] - sine_series[636:639]) ** 2) / sine_series[:540].var()
    assert result.summary["mse"] == pytest.approx(expected_mse)
    assert [result.summary[name] for name in ("exit_share", "sent_bits", "end_s")] == [0, 960, 3]


def test_early_exit_sends_nothing_and_matches_training_error(make_scenario, training_directory):
    result = uavsim.run(make_scenario(duration=264), solver="always_exit")
    expected = pd.read_csv(training_directory / "evaluation.csv").iloc[0]
    assert result.summary["mean_latency_s"] == pytest.approx(EDGE_COMPUTE_S + EXIT_COMPUTE_S)
    assert [result.summary[name] for name in ("exit_share", "sent_bits")] == [1, 0]
    assert [result.summary["mse"], result.summary["rmse"]] == pytest.approx(
        expected[["exit_mse", "exit_rmse"]].tolist(), 1e-4
    )


def test_erasures_compound_over_hops_and_match_training_error(make_scenario, training_directory):
    result = uavsim.run(make_scenario({"erasure": 1 - 0.2**0.5}, duration=264 * 15))
    expected = pd.read_csv(training_directory / "evaluation.csv").query("erasure_probability == 0.8")["ours_mse"].item()
    assert result.table("readings")["erasure"].to_numpy() == pytest.approx(0.8)
    assert result.summary["mse"] == pytest.approx(expected, rel=0.15)


def test_channel_matches_link_budget_of_each_hop(make_scenario):
    scenario = make_scenario({"outage_snr": "-10 dB"}, radio=FREE_SPACE_RADIO)
    row = simulate_readings(scenario, overrides={"uavs.0.positions": [[600, 0, 0]]}).iloc[0]
    first_snr, second_snr = compute_snr(1400), compute_snr(600)
    assert 10 ** (row["snr_db"] / 10) == pytest.approx(first_snr * second_snr / (first_snr + second_snr + 1))
    assert row["erasure"] == pytest.approx(1 - math.exp(-0.1 / first_snr - 0.1 / second_snr))
    assert (row["expected_snr_db"], row["expected_erasure"]) == (row["snr_db"], row["erasure"])


def test_delayed_code_uses_snr_of_traversed_hops(make_scenario, tmp_path):
    """There is no route at first. Then the relay is at 1,300 m for the first hop, and at 800 m for the second."""
    (tmp_path / "relay.csv").write_text("time_s,uav,x_m,y_m,z_m\n0,0,100,0,0\n1,0,1300,0,0\n2,0,800,0,0\n")
    hop_s = 0.8
    symbol_bits = round(hop_s * 20e6 * math.log2(1 + compute_snr(700)) / 10)
    mobility_keys = {"mobility": {"model": "trace", "file": str(tmp_path / "relay.csv")}, "duration": 1, "drain": 9}
    scenario = make_scenario({"timeout": 9, "symbol_bits": symbol_bits}, radio=FREE_SPACE_RADIO, **mobility_keys)
    (row,) = simulate_readings(scenario, overrides={"uavs.0.positions": None}).to_dict("records")
    first_snr, second_snr = compute_snr(700), compute_snr(800)
    assert (row["status"], row["expected_erasure"]) == ("served", 1)
    assert 10 ** (row["snr_db"] / 10) == pytest.approx(first_snr * second_snr / (first_snr + second_snr + 1))


@pytest.mark.parametrize(
    ("overrides", "latency_s", "sent_bits"),
    [
        ({"radio.range": 10}, 0.5, 0),
        ({"split.timeout": 0.25}, 0.25, 320),
        ({"split.timeout": 0.05}, EDGE_COMPUTE_S, 0),
        ({"failures.events": [{"uav": 0, "at": 0.25}], "duration": 1}, 0.5, 320),
    ],
    ids=["no route", "timeout in transfer", "timeout on the edge", "relay fails"],
)
def test_lost_code_is_scored_with_fully_erased_forecast(make_scenario, overrides, latency_s, sent_bits):
    result = uavsim.run(make_scenario(), overrides=overrides)
    rows = result.table("readings")
    assert set(zip(rows["status"], rows["sent_bits"], rows["erasure"], strict=True)) == {("lost", sent_bits, 1)}
    assert rows["latency_s"].to_numpy() == pytest.approx(latency_s)
    assert rows["forecast"].to_numpy() == pytest.approx(8, abs=0.3)
    assert result.summary["mse"] > 20 * result.summary["exit_mse"]


def test_overloaded_sensor_leaves_readings_unfinished_and_warm_up_is_excluded(make_scenario):
    summary = uavsim.run(make_scenario({"period": 0.05}, duration=1, drain=0.01, warm_up=0.2)).summary
    assert summary["readings"] == 16
    assert summary["unfinished"] >= 10
    assert summary["served"] + summary["lost"] + summary["unfinished"] == 16


def test_sensors_contend_for_relay_and_start_at_different_offsets(make_scenario, sine_series):
    sensors = [{"position": [2000, y_m], "compute": 12_120} for y_m in (0, 10)]
    rows = simulate_readings(make_scenario({"timeout": 0.9}, sensors=sensors, duration=1))
    assert rows["latency_s"].max() == pytest.approx(EDGE_COMPUTE_S + 4 * 0.1)
    assert rows["target"].tolist() == pytest.approx(sine_series[[636, 636 + 132]])


def test_adaptive_policy_matches_better_fixed_policy_and_exits_more_with_distance():
    near_mse, far_mse = ({name: run_buoys(name, y_m).summary["mse"] for name in POLICIES} for y_m in (0, 5000))
    assert near_mse["adaptive"] == near_mse["always_send"] < 0.7 * near_mse["always_exit"]
    assert far_mse["adaptive"] == far_mse["always_exit"] < 0.7 * far_mse["always_send"]
    exit_fractions = [run_buoys("adaptive", y_m, duration=1).summary["exit_share"] for y_m in range(250, 3000, 250)]
    assert (exit_fractions, exit_fractions[0], exit_fractions[-1]) == (sorted(exit_fractions), 0, 1)


def test_custom_policy_receives_link_and_server_waits_for_exited_sensors():
    links = []
    rows = run_buoys(lambda link: links.append(link) or link.sensor != 1, 0, duration=1).table("readings")
    assert rows["status"].tolist() == ["served", "exited", "served"]
    assert rows["latency_s"][[0, 2]].tolist() == pytest.approx([0.2, 0.2], abs=1e-4)
    assert [(link.hops, link.snr_db) for link in sorted(links)] == [(2, snr_db) for snr_db in rows["expected_snr_db"]]
    with pytest.raises(SolverError, match="must return True"):
        run_buoys(lambda link: None, 0)


def test_policy_receives_options(make_scenario):
    scenario = make_scenario({"policy": lambda link, max_hops=2: link.hops <= max_hops})
    assert uavsim.run(scenario).summary["exit_share"] == 0
    assert uavsim.run(scenario, overrides={"split.options.max_hops": 1}).summary["exit_share"] == 1


def test_networks_are_evaluated_in_batches(monkeypatch):
    calls = []

    def count_calls(forward):
        return lambda *arguments: calls.append(1) or forward(*arguments)

    for network_class in (EdgeNetwork, ServerNetwork):
        monkeypatch.setattr(network_class, "forward", count_calls(network_class.forward))
    assert run_buoys("always_send", 0, duration=1000).summary["served"] == 3000
    assert len(calls) < 20


def test_saved_run_is_reproducible(tmp_path):
    original_directory, repeated_directory, reseeded_directory = (
        tmp_path / name for name in ("original", "repeated", "reseeded")
    )
    result = invoke_cli("run", "split_buoys", "--set", "duration=20", "--out", original_directory, "--no-plots")
    assert "Exits" in result.output
    invoke_cli("run", original_directory / "scenario.toml", "--out", repeated_directory, "--no-plots")
    invoke_cli("run", original_directory / "scenario.toml", "--out", reseeded_directory, "--no-plots", "--seed", 2)
    assert (original_directory / "readings.csv").read_bytes() == (repeated_directory / "readings.csv").read_bytes()
    assert (original_directory / "readings.csv").read_bytes() != (reseeded_directory / "readings.csv").read_bytes()


def test_series_file_is_required_and_only_held_out_times_are_used(make_scenario, training_directory, tmp_path):
    model = shutil.copy(training_directory / "model.safetensors", tmp_path)
    with pytest.raises(InputError, match=r"split\.file: is missing"):
        uavsim.run(make_scenario({"model": str(model)}))
    (path := tmp_path / "other.csv").write_text("time,oxy\n" + "".join(f"{time},8\n" for time in range(-8, 637)))
    rows = simulate_readings(make_scenario({"model": str(model), "file": str(path)}))
    assert rows["series_time_s"].tolist() == [-3, -2, 635]


def test_without_torch_report_writes_plots_and_run_error_names_the_extra(tmp_path):
    directory = uavsim.run("split_buoys", overrides={"duration": 3}, out=tmp_path, plots=False).directory
    script = (
        "import sys, uavsim.missions.split.mission, uavsim.missions.staged.mission\n"
        "print(sorted({'torch', 'numba', 'simpy', 'matplotlib', 'uavsim.engine'} & set(sys.modules)))\n"
        "sys.modules['torch'] = None; uavsim.report(sys.argv[1]); uavsim.run('split_buoys')"
    )
    process = subprocess.run([sys.executable, "-c", script, directory], capture_output=True, text=True)
    assert process.stdout == "[]\n"
    assert all((directory / f"figures/{name}.png").is_file() for name in ("forecasts", "error_over_time"))
    assert "requires the torch extra" in process.stderr


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"split.policy": "always"}, 'split.policy: there is no policy "always". Did you mean'),
        ({"split.policy": lambda: True}, "split.policy: .* must take .* as its first argument"),
        ({"split.model": str(REPOSITORY_ROOT / "solvers/learned/ppo.safetensors")}, "must have kind comsplit"),
        ({"split.period": "10 us"}, "split.period: .* the limit is"),
        ({"sensors.2": None}, "sensors: has 2 entries, and the model has 3 devices"),
        ({"sensors": None}, "sensors: is missing"),
        ({"ground.compute": None, "ground.memory": None}, "ground.compute: is missing"),
        ({"ground.memory": "1 kB"}, "ground.memory: 1,000 B is too small"),
        ({"epoch": 2}, "epoch: has no effect"),
    ],
)
def test_invalid_scenario_error_names_key(overrides, message):
    with pytest.raises(InputError, match=message):
        uavsim.check("split_buoys", overrides=overrides)


def test_sinr_medium_is_refused(make_scenario):
    with pytest.raises(InputError, match="has no interference"):
        uavsim.run(make_scenario(radio=FREE_SPACE_RADIO | {"coding": "shannon", "medium": "sinr"}))


def test_snr_follows_a_change_of_transmit_power(make_scenario):
    simulation = uavsim.Simulation(make_scenario(radio=FREE_SPACE_RADIO | {"coding": "shannon", "power": "10 mW"}))
    simulation.advance(1.9)
    simulation.set_transmit_power({0: 0.1, "sensor0": 0.1})
    snrs_db = simulation.finish().table("readings")["snr_db"]
    assert snrs_db.iloc[-1] - snrs_db.iloc[0] == pytest.approx(10, abs=0.6)
