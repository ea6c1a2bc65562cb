"""Hand-calculated timelines, and invariants of any federated run."""

import math

import numpy as np
import pytest
from pytest import approx

import uavsim
from uavsim.missions.federated.sample_ownership import SampleOwnership

SHANNON_RADIO = {"model": "free_space", "coding": "shannon", "min_snr": "none"}  # a link at any distance


def get_rows(result, table_name, *columns):
    return result.table(table_name)[list(columns)].to_numpy().tolist()


def make_fixed_solver(*transfers):
    def plan_transfers(problem):
        plan = problem.keep_all()
        for source, target, sample_count in transfers:
            plan[source, [source, target]] += -sample_count, sample_count
        return plan

    return plan_transfers


@pytest.mark.parametrize("solver", ["none", "ot", "ot_paper", "joint"])
@pytest.mark.parametrize("seed", [1, 2])
def test_static_swarm_on_ideal_medium_matches_equation_5(solver, seed):
    """Recompute equations 1 to 5 from the result tables, with Shannon rates and Friis path loss."""
    overrides = {"mobility": {"model": "static"}, "federated.window": None, "federated.moment": None}
    overrides |= {"area.size": 20, "ground.position": [10, 10, 10]}
    result = uavsim.run("azmy", solver=solver, seed=seed, overrides=overrides)
    positions_m = np.array([*get_rows(result, "positions", "x_m", "y_m", "z_m"), [10, 10, 10]])

    def compute_rate_bps(source, target, power_w=0.2):
        gain = (299_792_458 / (4 * math.pi * 2.4e9 * math.dist(positions_m[source], positions_m[target]))) ** 2
        return 5e6 * math.log2(1 + gain * power_w / 1e-9)

    round_s = max(
        8_974_080 / compute_rate_bps(6, uav, 1)
        + 5 * 6e6 / macs_per_s * sample_count
        + 8_974_080 / compute_rate_bps(uav, 6)
        for uav, (macs_per_s, sample_count) in enumerate(get_rows(result, "uavs", "macs_per_s", "samples_at_end"))
    )
    transfers = get_rows(result, "transfers", "source", "target", "samples")
    exchange_s = max(
        (784 * sample_count / compute_rate_bps(source, target) for source, target, sample_count in transfers), default=0
    )
    assert bool(transfers) == (solver != "none")
    assert result.summary["total_time_s"] == approx(10 * round_s + exchange_s, rel=1e-9)
    assert result.summary["equation_5_s"] == approx(result.summary["total_time_s"], rel=1e-12)


def test_half_duplex_transfers_are_serialised_as_forecast(make_scenario):
    """One radio sends two transfers of 0.3 s. Each round then has three downloads and three uploads."""
    result = uavsim.run(make_scenario([90, 0, 0], radio={"medium": "half_duplex"}), solver="ot")
    assert get_rows(result, "transfers", "end_s", "queue_s") == approx(np.array([[0.3, 0], [0.6, 0.3]]))
    assert result.summary["total_time_s"] == approx(0.6 + 2 * (0.3 + 3 + 0.1))
    assert get_rows(result, "decisions", "forecast_with_s", "forecast_without_s") == [approx([7.4, 2 * 9.2])]


def test_samples_and_models_are_relayed(make_scenario):
    result = uavsim.run(make_scenario([20, 0, 0], radio={"range": 100}), solver=make_fixed_solver((0, 2, 10)))
    assert get_rows(result, "transfers", "hops", "end_s") == [approx([2, 0.2])]
    assert result.summary["total_time_s"] == approx(0.2 + 2 * (0.3 + 1 + 0.3))


def test_ground_compute_adds_aggregation_time(make_scenario):
    scenario = make_scenario(
        [10, 10], federated={"layers": [9, 10]}, ground={"compute": 1000, "memory": "1 GB", "delay": 1}
    )
    summary = uavsim.run(scenario).summary
    assert [summary["total_time_s"], summary["equation_5_s"]] == approx([2 * (1.2 + 1 + 2 * 100 / 1000)] * 2)


@pytest.mark.parametrize(
    ("federated_keys", "expected_moved_count", "expected_total_s"),
    [
        ({}, 50, 0.5 + 2 * 5.2),
        ({"solve_time": 9}, 50, 9.5 + 2 * 5.2),
        ({"solve_time": 10}, 0, 2 * 10.2),
        ({"solve_time": 10, "only_if_it_pays": False}, 50, 10.5 + 2 * 5.2),
        ({"exchange_cutoff": 0.4}, 0, 2 * 10.2),
        ({"exchange_cutoff": 0.4, "only_if_it_pays": False}, 0, 0.4 + 2 * 10.2),
        ({"exchange_cutoff": 0.5}, 50, 0.5 + 2 * 5.2),
        ({"window": [3, 8]}, 50, 3.5 + 2 * 5.2),
    ],
)
def test_exchange_requires_time_saving_and_delivery_before_cutoff(
    make_scenario, federated_keys, expected_moved_count, expected_total_s
):
    summary = uavsim.run(make_scenario([100, 0], federated=federated_keys)).summary
    assert (summary["samples_moved"], summary["total_time_s"]) == (expected_moved_count, approx(expected_total_s))


@pytest.mark.parametrize("failed_uav", [0, 1])
def test_sender_keeps_undelivered_samples(make_scenario, failed_uav):
    result = uavsim.run(make_scenario([100, 0], failures={"events": [{"uav": failed_uav, "at": 0.25}]}))
    assert get_rows(result, "transfers", "status", "end_s") == [["failed", 0.75]]
    assert result.table("uavs")["samples_at_end"].tolist() == [100, 0]
    assert result.summary["samples_unavailable"] == (100, 0)[failed_uav]
    assert result.summary["trained_share"] == failed_uav


@pytest.mark.parametrize(("recovery", "expected"), [("replace", ["delivered", 1, 1.4]), ("none", ["failed", 0, 0.8])])
def test_transfer_lost_at_relay_follows_recovery_setting(make_scenario, recovery, expected):
    failures = {"events": [{"uav": 1, "at": 0.3, "until": 1}], "recovery": recovery}
    scenario = make_scenario([40, 0, 0], radio={"range": 100}, failures=failures)
    result = uavsim.run(scenario, solver=make_fixed_solver((0, 2, 20)))
    assert get_rows(result, "transfers", "status", "restarts", "end_s") == [approx(expected)]


def test_failed_uav_is_excluded_until_repair(make_scenario):
    failures = {"events": [{"uav": 1, "at": 2, "until": 3}]}
    result = uavsim.run(make_scenario([10, 50], federated={"rounds": 3}, failures=failures), solver="none")
    assert get_rows(result, "rounds", "end_s", "samples", "missed_samples", "unavailable_samples") == approx(
        np.array([[2.5, 10, 50, 0], [3.7, 10, 0, 50], [8.9, 60, 0, 0]])
    )


@pytest.mark.parametrize(("cutoff_s", "expected_status"), [(5.2, "delivered"), (5.15, "late"), (2, "late")])
def test_round_ends_at_cutoff(make_scenario, cutoff_s, expected_status):
    result = uavsim.run(make_scenario([10, 50], federated={"cutoff": cutoff_s}), solver="none")
    assert result.table("updates")["status"].tolist() == ["delivered", expected_status] * 2
    assert result.summary["total_time_s"] == approx(2 * cutoff_s)


def test_update_without_route_is_stranded_after_timeout(make_scenario):
    """UAV 2 loses its relay. All jobs end by 5.3 s, so the checks at 11 s and 21 s read the same busy time."""
    scenario = make_scenario([10, 10, 50], radio={"range": 100}, failures={"events": [{"uav": 1, "at": 1}]})
    result = uavsim.run(scenario, solver="none")
    assert result.table("updates")["status"].tolist() == ["delivered", "failed", "stranded", "delivered"]
    assert get_rows(result, "rounds", "end_s", "unreachable_samples") == approx(np.array([[21, 0], [22.2, 50]]))


def test_mission_waits_for_connectivity_and_incomplete_run_has_no_total_time(make_scenario):
    outage_summary = uavsim.run(make_scenario([10], failures={"events": [{"uav": 0, "at": 0, "until": 7}]})).summary
    assert outage_summary["total_time_s"] == approx(7 + 2.4)
    for scenario_keys, round_count in (
        ({"duration": 1}, 1),
        ({"duration": 1, "drain": 0}, 0),
        ({"failures": {"count": 1}}, 0),
    ):
        summary = uavsim.run(make_scenario([10], **scenario_keys)).summary
        assert (summary["total_time_s"], summary["rounds"]) == (None, round_count)


def test_memory_limits_received_and_initial_samples(make_scenario):
    scenario = make_scenario([100, 0])
    assert uavsim.run(scenario, overrides={"uavs.1.memory": "3 Mbit"}).summary["samples_moved"] == 20
    with pytest.raises(uavsim.InputError, match=r"uavs\.0\.memory: limits UAV 0 to 20 samples"):
        uavsim.check(scenario, overrides={"uavs.0.memory": "3 Mbit"})


@pytest.mark.parametrize(("interval", "expected_rounds"), [(2, [1, 3, 5]), ("1 s", [1, 2, 3, 4, 5]), ("1 h", [1])])
def test_redistribute_every_repeats_decision_while_uavs_collect(make_scenario, interval, expected_rounds):
    decision_rounds = []

    def solve_and_record(problem):
        decision_rounds.append(6 - problem.rounds)
        return uavsim.solve(problem).solution

    federated_keys = {"rounds": 5, "redistribute_every": interval, "collect_for": 100}
    result = uavsim.run(make_scenario([200, 0], federated=federated_keys), solver=solve_and_record)
    assert decision_rounds == expected_rounds
    assert result.summary["exchanges"] == len(expected_rounds)
    for start_s, sample_count in get_rows(result, "rounds", "start_s", "samples"):
        assert sample_count == 100 + int(start_s + 1e-9)


def test_collection_pauses_during_outage_and_at_full_memory(make_scenario):
    federated_keys, failures = {"start_share": 0.1, "collect_for": 90}, {"events": [{"uav": 1, "at": 1, "until": 2.55}]}
    scenario = make_scenario([100, 100, 100], federated=federated_keys | {"rounds": 5}, failures=failures)
    result = uavsim.run(scenario, solver="none", overrides={"uavs.2.memory": "2.2 Mbit"})
    end_s = result.summary["end_s"]
    assert result.table("uavs")["samples_collected"].tolist() == [int(end_s), int(end_s - 1.55), 2]


@pytest.mark.parametrize(
    ("moment", "sample_size_kb", "expected_start_s"), [("cheapest", 1, 4), ("earliest_finish", 1, 0), (None, 500, 4)]
)
def test_exchange_starts_at_closest_approach_unless_wait_exceeds_saving(
    tmp_path, moment, sample_size_kb, expected_start_s
):
    (trace_path := tmp_path / "pass.csv").write_text(
        "time_s,uav,x_m,y_m,z_m\n0,0,0,0,10\n0,1,3000,0,10\n4,1,10,0,10\n5,1,10,0,10\n6,1,3000,0,10\n"
    )
    federated_keys = {
        "train": False,
        "samples": [4000, 0],
        "window": [0, 8],
        "moment": moment,
        "sample_size": f"{sample_size_kb} kB",
    }
    scenario = {
        "duration": 10_000,
        "uavs": [{"count": 2, "memory": "10 GB", "compute": "1 GMAC/s"}],
        "mobility": {"model": "trace", "file": trace_path, "max_speed": 1e4},
        "radio": SHANNON_RADIO,
        "federated": federated_keys | {"redistribution": "ot", "model_size": "1 kB"},
    }
    result = uavsim.run(scenario)
    assert result.table("moments")["time_s"].tolist() == list(range(9))
    assert result.table("transfers")["start_s"].tolist() == [expected_start_s]


def test_sampled_speeds_follow_distributions_and_are_capped_by_compute():
    def sample_speeds(uav_count, **federated_keys):
        overrides = {"uavs.0.count": uav_count, "federated.rounds": 1, "mobility": {}, "uavs.0.compute": "5.6 GFLOPS"}
        overrides |= {f"federated.{name}": value for name, value in federated_keys.items()}
        return uavsim.run("azmy", solver="none", overrides=overrides).table("uavs")["macs_per_s"].to_numpy()

    frequencies_hz = sample_speeds(200, ops_per_cycle=2) / 2
    ops_per_cycle = sample_speeds(200, cpu_frequency="500 MHz") / 5e8
    macs_per_s = sample_speeds(200)
    assert (frequencies_hz.mean(), frequencies_hz.std()) == (approx(7e8, abs=1.1e7), approx(5e7, rel=0.15))
    assert (ops_per_cycle.min(), ops_per_cycle.mean(), ops_per_cycle.max()) == approx((4, 6, 8), abs=0.25)
    assert macs_per_s.max() == 5.6e9
    assert (sample_speeds(5) == macs_per_s[:5]).all()


def make_random_scenario(seed):
    rng = np.random.default_rng(seed)

    def choose_option(*choices):
        return choices[rng.integers(len(choices))]

    return {
        "seed": seed,
        "duration": choose_option(20, 200),
        "drain": choose_option(0, 100),
        "area": {"size": 250},
        "uavs": [
            {"count": 3, "memory": choose_option("1 GB", "25 MB"), "compute": macs_per_s} for macs_per_s in (1e9, 3e9)
        ],
        "mobility": choose_option({}, {"model": "carate", "speed": 15}),
        "radio": {
            "model": "fixed",
            "rate": "20 Mbit/s",
            "range": 170,
            "medium": choose_option("ideal", "half_duplex", "shared"),
        },
        "failures": {
            "mean_time_between": choose_option(10, 60),
            "mean_repair": 5,
            "detection": choose_option(0, 0.5, 4),
        },
        "federated": {
            "train": False,
            "redistribution": choose_option("ot", "ot_paper", "joint"),
            "options": {},
            "rounds": 5,
            "samples": 240,
            "split": "dirichlet",
            "sample_size": "100 kB",
            "model_size": "100 kB",
            "work_per_sample": "30 MMAC",
            "window": choose_option([0, 0], [1, 2]),
            "solve_time": choose_option(0, 1),
            "only_if_it_pays": False,
            "cutoff": choose_option(None, 4),
            "exchange_cutoff": choose_option(None, 1),
            "patience": 2,
            "redistribute_every": choose_option(None, 2),
            "start_share": 1.0,
        },
    }


@pytest.mark.parametrize("seed", range(30))
def test_sample_ownership_changes_only_on_delivery(seed, monkeypatch):
    """Replaying transfers.csv and the outages must reproduce the sample counts of every round."""
    snapshots, original_transfer = [], SampleOwnership.transfer_samples

    def transfer_and_record(ownership, delivered, rng):
        sample_ids_before = ownership.group_samples_by_uav()
        original_transfer(ownership, delivered, rng)
        snapshots.append((sample_ids_before, delivered, ownership.group_samples_by_uav()))

    monkeypatch.setattr(SampleOwnership, "transfer_samples", transfer_and_record)
    scenario = uavsim.load_scenario(make_random_scenario(seed))
    result, world = uavsim.run(scenario), uavsim.world_of(scenario)
    for sample_ids_before, delivered, sample_ids_after in snapshots:
        assert sorted(np.concatenate(sample_ids_after)) == list(range(240))
        moved_counts = np.array(
            [[len(np.intersect1d(old_ids, new_ids)) for new_ids in sample_ids_after] for old_ids in sample_ids_before]
        )
        assert (moved_counts - np.diag(moved_counts.diagonal()) == delivered).all()

    uavs, transfers, updates = (result.table(name) for name in ("uavs", "transfers", "updates"))
    delivered = transfers[transfers["status"] == "delivered"]

    def replay_sample_counts(time_s):
        sample_counts = uavs["samples_at_start"].to_numpy().copy()
        for row in delivered[delivered["end_s"] <= time_s].itertuples():
            sample_counts[[row.source, row.target]] += -row.samples, row.samples
        return sample_counts

    assert all(row.target not in world.get_failed_uavs(row.end_s - 1e-6) for row in delivered.itertuples())
    assert replay_sample_counts(math.inf).tolist() == uavs["samples_at_end"].tolist()
    assert result.summary["samples_moved"] == delivered["samples"].sum()
    failed_uavs = list(world.get_failed_uavs(result.summary["end_s"]))
    assert result.summary["samples_unavailable"] == replay_sample_counts(math.inf)[failed_uavs].sum()
    for row in result.table("rounds").itertuples():
        sample_counts, failed_uavs = replay_sample_counts(row.start_s), list(world.get_failed_uavs(row.start_s))
        round_updates = updates[updates["round"] == row.round]
        assert sample_counts.min() >= 0
        assert round_updates["samples"].tolist() == sample_counts[round_updates["uav"]].tolist()
        assert not round_updates["uav"].isin(failed_uavs).any()
        assert row.unavailable_samples == sample_counts[failed_uavs].sum()
        assert row.samples == round_updates["samples"][round_updates["status"] == "delivered"].sum()
        assert row.samples + row.missed_samples + row.unavailable_samples + row.unreachable_samples == 240


def test_saved_scenario_reproduces_result_files(tmp_path):
    overrides = {"federated.redistribute_every": "100 s", "federated.rounds": 3, "federated.options.gap": 0.01}
    uavsim.run("azmy", solver="joint", overrides=overrides, out=tmp_path / "first", plots=False)
    uavsim.run(tmp_path / "first" / "scenario.toml", out=tmp_path / "repeated", plots=False)
    for name in ("rounds.csv", "transfers.csv", "updates.csv", "uavs.csv"):
        assert (tmp_path / "first" / name).read_bytes() == (tmp_path / "repeated" / name).read_bytes()


def test_report_is_written_without_completed_rounds(make_scenario, tmp_path):
    uavsim.run(make_scenario([10], failures={"count": 1}), out=tmp_path)
    assert "Only 0 of 2 rounds" in (tmp_path / "report.html").read_text()


def test_compare_reports_total_time_by_solver(make_scenario):
    summary = uavsim.compare(make_scenario([100, 0]), ["none", "joint"], seeds=2, jobs=1).table("summary")
    assert summary["total_time_s"].tolist() == approx([20.4, 10.9])


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("federated.redistribution", "greedy", "federated.redistribution: greedy solves placement"),
        ("federated.redistribution", "jont", 'Did you mean "joint"'),
        ("federated.samples", [1, 2], "has 2 entries for 6 UAVs"),
        ("federated.window", [5, 1], "Swap the two"),
        ("federated.window", [0, 5000], "limit is 1,000"),
        ("federated.redistribute_every", 0.5, "a number of rounds"),
        ("federated.learning_rate", 0.1, "no effect with train = false"),
        ("federated.ops_per_cycle", None, "ops_per_cycle: is missing"),
        ("federated.ops_per_cycle", {"low": 4}, "ops_per_cycle.high: is missing"),
        ("uavs.0.compute", "1 GFLOPS", "caps the sampled speeds"),
        ("uavs.0.memory", "1 MB", "too small for the model"),
        ("uavs.0.count", 1001, "limit is 1,000"),
    ],
)
def test_invalid_keys_are_rejected(key, value, message):
    with pytest.raises(uavsim.InputError, match=message):
        uavsim.check("azmy", overrides={key: value})


@pytest.mark.parametrize("medium", ["ideal", "half_duplex"])
def test_forecast_matches_total_time_of_static_swarm(medium):
    """An exact forecast means that an executed exchange saves time. The low power forces relaying."""
    scenario = {
        "duration": 1e5,
        "area": {"size": 600},
        "ground": {"position": [300, 300, 0]},
        "uavs": [{"count": 12, "memory": "1 GB", "compute": "1 GMAC/s"}],
        "radio": SHANNON_RADIO | {"power": "-10 dBm", "medium": medium},
        "federated": {"train": False, "split": "dirichlet", "sample_size": "1 kB", "model_size": "1 bit"},
    }
    results = [uavsim.run(scenario, seed=seed) for seed in range(5)]
    assert max(result.table("transfers")["hops"].max() for result in results) > 1
    for result in results:
        assert result.table("decisions")["forecast_with_s"][0] == approx(result.summary["total_time_s"], rel=1e-5)


def test_long_exchange_is_forecast_with_future_positions(tmp_path):
    """The exchange would save time at the initial rate, but the UAVs separate within a second."""
    (trace_path := tmp_path / "part.csv").write_text("time_s,uav,x_m,y_m,z_m\n0,0,0,0,10\n0,1,1,0,10\n1,1,9000,0,10\n")
    scenario = {
        "duration": 10_000,
        "uavs": [{"count": 2, "memory": "10 GB", "compute": "1 GMAC/s"}],
        "mobility": {"model": "trace", "file": trace_path, "max_speed": 1e4},
        "radio": SHANNON_RADIO,
        "federated": {"train": False, "samples": [400, 0], "sample_size": "1.5 MB", "model_size": "1 kB"},
    }
    assert uavsim.run(scenario).summary["samples_moved"] == 0
    static_overrides = {"mobility": {}, "uavs.0.positions": [[0, 0, 10], [1, 0, 10]]}
    assert uavsim.run(scenario, overrides=static_overrides).summary["samples_moved"] == 200
