"""Flight power against published values, and each UAV's energy against independent calculations."""

import math

import numpy as np
import pytest
from flight_power import compute_zeng_power_w
from support import make_layer, make_line_scenario, make_timed_requests

import uavsim
from uavsim.engine.engine import Engine
from uavsim.engine.recorder import SwarmRecorder
from uavsim.engine.scheduler import EventPriority
from uavsim.errors import InputError
from uavsim.scenario import load_scenario
from uavsim.scenario.battery import parse_battery_j
from uavsim.scenario.energy import EnergyConfig
from uavsim.world import World
from uavsim.world.energy import compute_flight_power_w

COMPONENTS = ["flight_j", "compute_j", "radio_j"]


HOVER_W = compute_zeng_power_w(0.0)


def make_swarm_scenario(uav_count=1, tables=None, **uav_keys):
    scenario = make_line_scenario(uav_count, **tables or {})
    scenario["uavs"][0] |= uav_keys
    return scenario


def test_flight_power_matches_published_values():
    speed_mps = np.linspace(0, 40, 4001)
    power_w = compute_flight_power_w(EnergyConfig(), speed_mps)
    assert power_w == pytest.approx(compute_zeng_power_w(speed_mps), rel=1e-9)
    assert round(power_w[0], 1) == 168.5
    assert (round(power_w.min(), 1), round(speed_mps[power_w.argmin()], 1)) == (126.0, 10.2)
    energy_j_per_m = power_w[1:] / speed_mps[1:]
    assert (round(energy_j_per_m.min(), 2), round(speed_mps[1 + energy_j_per_m.argmin()], 1)) == (8.83, 18.3)
    heavy_config = EnergyConfig(weight="100 N", rotor_area=0.79, tip_speed=200, fuselage_drag=0.3)
    assert round(float(compute_flight_power_w(heavy_config, 0.0))) == 1371


def test_energy_of_one_relayed_request():
    """UAV 1 computes for 0.1 s and sends for 0.2 s. UAV 0 relays the result."""
    tables = {
        "radio": {"model": "fixed", "rate": "10 Mbit/s", "range": 150},
        "requests": [make_timed_requests([0], source=1)],
    }
    result = uavsim.run(make_swarm_scenario(2, tables))
    expected_j = np.array([[20 * HOVER_W, 0, 0.2 * 1 + 0.2 * 1.4], [20 * HOVER_W, 0.1 * 10, 0.2 * 1.4]])
    assert result.table("uavs")[COMPONENTS].to_numpy() == pytest.approx(expected_j)
    totals_j = [result.summary[name] for name in (*COMPONENTS, "energy_j")]
    assert totals_j == pytest.approx([*expected_j.sum(0), expected_j.sum()])
    assert result.summary["lifetime_s"] is result.summary["empty_batteries"] is None


def test_run_window_includes_drain_and_excludes_outages():
    tables = {"layers": [make_layer("250 GMAC")], "failures": {"events": [{"uav": 1, "at": 3.3, "until": 7.5}]}}
    tables["placement"] = {"solver": "local", "compute_window": "none"}
    tables["energy"] = {"window": "run"}
    result = uavsim.run(make_swarm_scenario(2, tables, hover_power="100 W"))
    assert result.table("uavs")["flight_j"].tolist() == pytest.approx([2520, 2520 - 420])
    assert result.summary["drain_energy_j"] == 0
    energy_table = result.table("energy").query("uav == 0").set_index("time_s")
    assert energy_table.index.tolist() == pytest.approx([*range(26), 25.2])
    assert energy_table["compute_j"].tolist() == pytest.approx(10 * np.minimum(energy_table.index, 25))


@pytest.mark.parametrize(
    ("tables", "max_row_count"), [({}, 110), ({"drain": 1e5}, 140), ({"energy": {"interval": 4}}, 6)]
)
def test_energy_table_row_count_is_bounded(tables, max_row_count):
    unreachable_tables = {"radio": {"model": "fixed", "rate": "1 Mbit/s", "range": 1}, "duration": 500, "epoch": 10}
    unreachable_tables["energy"] = {"window": "run"}
    result = uavsim.run(make_swarm_scenario(1, tables | ({} if "energy" in tables else unreachable_tables)))
    times_s = result.table("energy")["time_s"]
    assert max_row_count / 2 < len(times_s) <= max_row_count
    assert times_s.diff().min() > 0
    assert times_s.iloc[-1] == result.summary["end_s"]


def test_battery_depletes_during_computation():
    """Hover power is 100 W, and compute power adds 50 W from 2 s. The scheduled repair has no effect."""
    tables = {"layers": [make_layer("9 GMAC")], "requests": [make_timed_requests([2, 9])]}
    tables["failures"] = {"events": [{"uav": 0, "at": 5, "until": 6}]}
    result = uavsim.run(make_swarm_scenario(1, tables, battery="275 J", hover_power=100, compute_power=50))
    (uav,) = result.table("uavs").to_dict("records")
    columns = (*COMPONENTS, "charge_j", "empty_s", "down_s")
    assert [uav[name] for name in columns] == pytest.approx([250, 25, 0, 0, 2.5, 17.5])
    assert result.table("requests")["status"].tolist() == ["failed", "failed"]
    assert (result.summary["lifetime_s"], result.summary["empty_batteries"]) == (pytest.approx(2.5), 1)


@pytest.mark.parametrize("interval_s", [1, 3, 50])
@pytest.mark.parametrize("battery_j", [2201, 2300])
def test_drain_is_reported_separately_and_depletes_no_battery(interval_s, battery_j):
    """A computation takes 25 s of a 20 s mission, at 100 W + 10 W. Its result takes 0.2 s to send, at 1.4 W."""
    tables = {"layers": [make_layer("250 GMAC")], "energy": {"interval": interval_s}}
    tables["placement"] = {"solver": "local", "compute_window": "none"}
    result = uavsim.run(make_swarm_scenario(1, tables, hover_power=100, battery=battery_j))
    summary, drain_j = result.summary, 5.2 * 100 + 5 * 10 + 0.2 * 1.4
    names = ("energy_j", "drain_energy_j", "energy_by_end_j", "empty_batteries", "least_charge_share")
    assert [summary[name] for name in names] == pytest.approx([2200, drain_j, 2200 + drain_j, 0, 1 - 2200 / battery_j])
    assert result.table("requests")["latency_s"].tolist() == pytest.approx([25.2])
    assert result.table("energy")["time_s"].iloc[-1] == 20
    for table in ("uavs", "energy"):
        last_row = result.table(table).iloc[-1]
        assert last_row[[*COMPONENTS, "charge_j"]].tolist() == pytest.approx([2000, 200, 0, battery_j - 2200])


def test_solver_observes_charge_of_duration_during_drain():
    observed_charges_j = []

    def place_during_drain(problem):
        observed_charges_j.append(problem.situation.charge_j.item())
        return [[0] if len(observed_charges_j) > 24 else None]

    uavsim.run(make_swarm_scenario(battery=2100, hover_power=100), solver=place_during_drain)
    assert observed_charges_j[-4:] == pytest.approx([100] * 4)


def test_depletion_is_equivalent_to_failure_at_same_time():
    tables = {"layers": [make_layer()] * 2, "requests": [{"model": "net", "source": 0, "count": 12}], "duration": 8}
    scenario = make_swarm_scenario(2, tables | {"placement": {"solver": "greedy"}})
    scenario["uavs"].append(scenario["uavs"][0] | {"positions": [[50, 0, 0]], "compute": 9e10, "battery": "700 J"})
    depleted_result = uavsim.run(scenario)
    del scenario["uavs"][1]["battery"]
    failed_result = uavsim.run(
        scenario | {"failures": {"events": [{"uav": 2, "at": depleted_result.summary["lifetime_s"]}]}}
    )
    assert depleted_result.table("requests")["restarts"].sum() > 0
    latency_s = [result.table("requests")["latency_s"].tolist() for result in (depleted_result, failed_result)]
    assert latency_s[0] == pytest.approx(latency_s[1], nan_ok=True)


def compute_energy_from_logs_j(result, uav, until_s, compute_w):
    """Return the energy components of `uav` up to `until_s`, from its positions and the activity table alone."""
    activity, step_s = result.table("activity"), result.scenario.mobility.step_s
    activity = activity.assign(
        node=activity["node"].astype(str), peer=activity["peer"].map(lambda peer: str(peer).removesuffix(".0"))
    )
    durations_s = (activity["end_s"].clip(upper=until_s) - activity["start_s"]).clip(lower=0)
    is_uav_row, is_hop = activity["node"] == str(uav), activity["kind"] == "hop"
    radio_j = 1.4 * durations_s[is_uav_row & is_hop].sum() + durations_s[is_hop & (activity["peer"] == str(uav))].sum()
    world = World(result.scenario)
    edges_s = np.arange(0, until_s + step_s, step_s)
    speed_mps = np.linalg.norm(np.diff([world.positions_m(time_s)[uav] for time_s in edges_s], axis=0), axis=1) / step_s
    starts_s, ends_s = edges_s[:-1], np.minimum(edges_s[1:], until_s)
    flight_s = (ends_s - starts_s).clip(min=0)
    for outage in activity[is_uav_row & (activity["kind"] == "outage")].itertuples():
        flight_s -= (np.minimum(ends_s, outage.end_s) - np.maximum(starts_s, outage.start_s)).clip(min=0)
    return [
        flight_s @ compute_zeng_power_w(speed_mps),
        compute_w * durations_s[is_uav_row & (activity["kind"] == "compute")].sum(),
        radio_j,
    ]


@pytest.mark.parametrize("window", ["duration", "run"])
@pytest.mark.parametrize("seed", range(12))
def test_components_sum_to_charge_consumed(seed, window):
    rng = np.random.default_rng(seed)
    batteries_j, compute_w = rng.uniform(300, 3500, 4).tolist(), float(rng.choice([10, 400]))
    result = uavsim.run(
        make_line_scenario(
            seed=seed,
            duration=15,
            layers=[make_layer(), make_layer("2 GMAC")],
            uavs=[
                {"memory": "1 GB", "compute": 1e10, "battery": battery_j, "compute_power": compute_w}
                for battery_j in batteries_j
            ],
            mobility={"model": "carate", "step": float(rng.choice([0.07, 1]))} if seed % 4 else {},
            radio={"model": "fixed", "rate": "10 Mbit/s", "medium": ["half_duplex", "shared", "ideal"][seed % 3]},
            requests=[{"model": "net", "source": uav, "arrivals": "poisson", "rate": 1} for uav in range(4)],
            failures={"mean_time_between": 6, "mean_repair": 1},
            placement={"solver": "random"},
            energy={"window": window},
        )
    )
    uavs, end_s = result.table("uavs"), result.summary["end_s"] if window == "run" else 15
    assert uavs["empty_s"].max() <= end_s
    assert uavs["empty_s"].notna().tolist() == (uavs["charge_j"] == 0).tolist()
    assert (uavs[COMPONENTS].sum(axis=1) + uavs["charge_j"]).tolist() == pytest.approx(batteries_j, abs=1e-6)
    for uav, row in uavs.iterrows():
        assert row[COMPONENTS].tolist() == pytest.approx(
            compute_energy_from_logs_j(result, uav, end_s, compute_w), abs=1e-6
        )
    energy_table = result.table("energy")
    totals_j = energy_table[[*COMPONENTS, "charge_j"]].sum(axis=1)
    assert totals_j.tolist() == pytest.approx(np.take(batteries_j, energy_table["uav"]).tolist(), abs=1e-6)
    midpoint_row = energy_table.query("time_s == 7 and uav == 0").iloc[0]
    assert midpoint_row[COMPONENTS].tolist() == pytest.approx(
        compute_energy_from_logs_j(result, 0, 7, compute_w), abs=1e-6
    )


@pytest.mark.parametrize("mobility", [{}, {"model": "carate", "step": 0.1}])
def test_flight_energy_covers_duration_after_early_end(mobility):
    """Energy and depletion times equal those of an engine that idles until `duration`."""
    uavs = [{"memory": "1 GB", "compute": 1e10, "battery": battery_j} for battery_j in (100, 900, 1500, 2200, 9000)]
    failures = {"mean_time_between": 5, "mean_repair": 2}
    scenario = load_scenario(make_line_scenario(uavs=uavs, mobility=mobility, failures=failures))
    tables, summaries = [], []
    for stop_s in (2.5, 20):
        engine = Engine(World(scenario), scenario.horizon_s)
        recorder = SwarmRecorder(engine)
        engine.compute(3, 0.5)
        engine.scheduler.schedule(stop_s, EventPriority.DECISION, lambda _, engine=engine: engine.scheduler.stop())
        engine.scheduler.run_until(scenario.horizon_s)
        tables.append(recorder.build_tables())
        summaries.append(recorder.build_summary("none"))
    early_tables, full_tables = tables
    is_stop_time = early_tables["energy"]["time_s"] == 2.5
    assert summaries[0]["energy_by_end_j"] == pytest.approx(
        sum(early_tables["energy"][component][is_stop_time].sum() for component in COMPONENTS)
    )
    assert summaries[1]["energy_by_end_j"] == pytest.approx(summaries[0]["energy_j"])
    early_tables["energy"] = {name: column[~is_stop_time] for name, column in early_tables["energy"].items()}
    assert (full_tables["uavs"]["empty_s"] > 2.5).sum() >= 2
    for table, columns in (("uavs", [*COMPONENTS, "empty_s"]), ("energy", ["time_s", *COMPONENTS, "charge_j"])):
        for column in columns:
            assert early_tables[table][column] == pytest.approx(full_tables[table][column], abs=1e-6, nan_ok=True)


def test_solver_observes_current_charge():
    observed_charges_j = []

    def record_charge(problem):
        observed_charges_j.append(problem.situation.charge_j.tolist())
        return [[0]]

    scenario = make_swarm_scenario(1, {"requests": [make_timed_requests([0, 3])]}, battery="1 Wh", hover_power=100)
    scenario["uavs"].append({"memory": "1 GB", "compute": 1e10})
    uavsim.run(scenario, solver=record_charge)
    assert observed_charges_j == [[3600, math.inf], [pytest.approx(3600 - 300 - 1 - 0.28), math.inf]]


@pytest.mark.parametrize(
    "battery_text",
    [
        *("74 Wh", "74wh", "0.074 kWh", "74000 mWh", "266.4 kJ", "0.2664 MJ", 266_400),
        *("5000 mAh at 14.8 V", "5000mAh 14.8V", "5 Ah @ 14.8 V", "14.8 V, 5000 mah", "4S 5000 mAh", "5000mAh 4s"),
    ],
)
def test_battery_notations_parse_to_same_energy(battery_text):
    assert parse_battery_j(battery_text) == pytest.approx(266_400)


@pytest.mark.parametrize(
    ("battery_text", "reason"),
    [
        ("5000 mAh", "a capacity and a voltage"),
        ("5,000 mAh at 14.8 V", "a capacity and a voltage"),
        ("0 Wh", "must be positive"),
        ("74 W", "not a unit of energy"),
        ("74 mj", "not a unit of energy"),
    ],
)
def test_invalid_battery_is_rejected(battery_text, reason):
    with pytest.raises(InputError, match=rf"uavs\.0\.battery.*{reason}"):
        load_scenario(make_swarm_scenario(battery=battery_text))


@pytest.mark.parametrize(
    ("tables", "reason"),
    [
        ({"placement": {"battery_exponent": 1}}, "no effect with no energy_weight"),
        ({"placement": {"battery_exponent": 1, "energy_weight": 1}}, "no effect without batteries"),
        ({"energy": {"interval": "1 us"}}, "rows of energy.csv"),
    ],
)
def test_invalid_energy_settings_are_rejected(tables, reason):
    with pytest.raises(InputError, match=reason):
        load_scenario(make_line_scenario(**tables))
