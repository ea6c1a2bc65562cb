"""Units, overrides, and the error messages for invalid input."""

import numpy as np
import pytest
from support import FIRE_SCENARIO_PATH, invoke_cli, make_layer, make_line_scenario

import uavsim
from uavsim.scenario import build_bundle, units


@pytest.mark.parametrize(
    ("dimension", "text", "expected"),
    [
        (units.DATA_SIZE, "1 GB", 8e9),
        (units.DATA_SIZE, "1GiB", 8 * 2**30),
        (units.DATA_SIZE, "0.1 mbit", 1e5),
        (units.DATA_RATE, "50 Mbps", 5e7),
        (units.DATA_RATE, "2 MB/s", 16e6),
        (units.DATA_RATE, "8 Mb/s", 8e6),
        (units.DATA_RATE, "8 MBps", 64e6),
        (units.DATA_RATE, "250 kb/s", 25e4),
        (units.FLOP_RATE, "40 TOPS", 40e12),
        (units.FLOP_RATE, "472 GOP/s", 472e9),
        (units.FLOP_COUNT, "8.7 GOPs", 8.7e9),
        (units.POWER, "20 dBm", 0.1),
        (units.POWER, "−30 dbm", 1e-6),
        (units.POWER, "200 mW", 0.2),
        (units.NOISE_DENSITY, "-170 dBm/Hz", 1e-20),
        (units.FREQUENCY, "2.4 ghz", 2.4e9),
        (units.MAC_RATE, "11.2 GMAC/s", 11.2e9),
        (units.TIME, "1.5 min", 90),
        (units.TIME, 2, 2),
        (units.SPEED, "36 km/h", 10),
        (units.EVENT_RATE, "30 / min", 0.5),
    ],
)
def test_quantity_is_converted_to_base_unit(dimension, text, expected):
    assert dimension.parse_quantity(text) == pytest.approx(expected, rel=1e-15, abs=0)


@pytest.mark.parametrize("text", ["8 mb/s", "8 MBPS", "8 mbps"])
def test_data_rate_in_one_letter_case_is_rejected_as_ambiguous(text):
    with pytest.raises(uavsim.InputError, match="B for bytes and bit for bits"):
        units.DATA_RATE.parse_quantity(text)


def test_flops_are_divided_by_flops_per_mac():
    overrides = {"uavs.0.compute": "22.4 GFLOPS", "uavs.0.flops_per_mac": 2}
    assert uavsim.load_scenario(FIRE_SCENARIO_PATH, overrides).uavs[0].macs_per_s == 11.2e9


@pytest.mark.parametrize(
    ("override", "key", "expected_text"),
    [
        ("radio.bandwith=1 MHz", "radio.bandwith", 'Did you mean "bandwidth"?'),
        ("requests.0.dedline=", "requests.0.dedline", 'Did you mean "deadline"?'),
        ("placement.sees_failures=False", "placement.sees_failures", "true or false"),
        ("Duration=5", "Duration", 'Did you mean "duration"?'),
        ("uavs.0.memory_bytes=5", "uavs.0.memory_bytes", 'Did you mean "memory"?'),
        ("uavs.0.memory=1000", "uavs.0.memory", "requires a unit"),
        ("uavs.0.memory=1 Gb", "uavs.0.memory", "B for bytes and bit for bits"),
        ("uavs.0.memory=1,5 GB", "uavs.0.memory", "Write a number and a unit"),
        ("uavs.0.memory=", "uavs.0.memory", "is missing"),
        ("uavs.0.compute=11.2 GFLOPS", "uavs.0.compute", "flops_per_mac"),
        ("uavs.0.flops_per_mac=2", "uavs.0.flops_per_mac", "no effect"),
        ("radio.power=1 MW", "radio.power", '"mW"'),
        ("radio.frequency=2.4 GB", "radio.frequency", "not a unit of frequency"),
        ("radio.model=freespace", "radio.model", "'free_space'"),
        ("radio.rate=5 Mbps", "radio.rate", 'no effect with model = "al_hourani"'),
        ("radio.bandwidth=5 MHz", "radio.bandwidth", '20, 40, 80 or 160 MHz with coding = "wifi"'),
        ("mobility.model=static", "mobility.speed", "no effect"),
        ("epoch=0", "epoch", "must be positive"),
        ("epoch=-1 s", "epoch", "must be positive"),
        ("epoch=nan", "epoch", "not a time"),
        ("epoch=true", "epoch", "not a time"),
        ("epoch=1 us", "epoch", "limit"),
        ("mobility.step=1e17", "mobility.step", "limit"),
        ("duration=1e9", "duration", "limit"),
        ("seed=-1", "seed", "greater than or equal to 0"),
        ("requests.0.source=15", "requests.0.source", "from 0 to 14"),
        ("requests.0.source=hot", "requests.0.source", '"hot_cells"'),
        ("requests.0.model=alexnt", "requests.0.model", 'Did you mean "alexnet"?'),
        ("requests.0.count=1000000", "requests", "limit is 20,000,000"),
        ("requests.2.count=1", "requests.2.count", "has no entry 2"),
        ("requests.count=1", "requests.count", "requests.0.count"),
        ("failures.events.0.uav=99", "failures.events.0.uav", "no UAV 99"),
        ("failures.events.1.until=3", "failures.events.1.until", "later than"),
        ("area.hot_cells=[[5, 0]]", "area.hot_cells.0", "outside the grid"),
        ("area.hot_cells=[]", "requests.0.source", "area.hot_cells"),
        ("uavs.0.count=1000000000", "uavs", "limit is 5,000"),
        ("uavs.1.positions=[[1, 2]]", "uavs.1.positions", "one for each"),
        ("uavs={count = 1}", "uavs", "double brackets"),
        ("models.vgg16.pixels=1024", "models.vgg16", "exceeds the capacity of every UAV"),
        ("models.vgg16.input_width=0.4 bit", "models.vgg16.input_width", "whole number of bits"),
        ("models.vgg16.weight_width=1.58 bit", "models.vgg16.weight_width", "whole number of bits"),
        ("models.vgg16.activation_width=9 B", "models.vgg16.activation_width", "from 1 to 64"),
        ("models.vgg16.pixels=8", "models.vgg16", "below the minimum input size"),
        ("placement.compute_window=0.05", "requests.1.model", "compute_window"),
        ("placement.solver=gredy", "placement.solver", 'Did you mean "greedy"?'),
        ("placement.solver=formation", "placement.solver", "formation problems"),
        ("placement.solver=nowhere.py:f", "placement.solver", "there is no file"),
        ("placement.options.efort=2", "placement.options.efort", 'Did you mean "effort"?'),
        ("placement.options.effort=-1", "placement.options.effort", "greater than 0"),
        ('placement={solver = "fixed", options = {hosts = [0]}}', "placement.options.hosts", "one per layer"),
    ],
)
def test_error_message_names_file_key_and_hint(override, key, expected_text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = invoke_cli("run", FIRE_SCENARIO_PATH, "--set", override)
    (message,) = result.output.splitlines()
    assert result.exit_code == 2
    assert message.startswith(f"Error: {FIRE_SCENARIO_PATH}: {key}: ")
    assert expected_text in message
    assert not list(tmp_path.glob("results/*"))


@pytest.mark.parametrize(
    ("content", "expected_text"),
    [
        (b"duration = 20 s", "Quote values that have a unit"),
        ("duration = 1".encode("utf-16"), "UTF-8"),
        (b"", "duration: is missing"),
    ],
)
def test_unreadable_file_is_rejected(content, expected_text, tmp_path):
    (tmp_path / "bad.toml").write_bytes(content)
    result = invoke_cli("check", tmp_path / "bad.toml")
    assert (result.exit_code, expected_text in result.output) == (2, True)


def test_bom_crlf_and_letter_case_do_not_change_scenario(tmp_path):
    text = FIRE_SCENARIO_PATH.read_text().replace('"carate"', '"CARATE"')
    (tmp_path / "fire.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert (
        uavsim.load_scenario(tmp_path / "fire.toml").to_document()
        == uavsim.load_scenario(FIRE_SCENARIO_PATH).to_document()
    )


def test_scenario_at_size_limits_is_accepted():
    overrides = {"uavs.0.count": 4997, "requests.0.count": 10**7 // 120}
    assert uavsim.check(FIRE_SCENARIO_PATH, overrides=overrides).num_uavs == 5000


@pytest.mark.parametrize(
    ("sizes_mb", "is_feasible"), [([600, 600, 600], False), ([500, 400, 400, 300, 200, 200], True)]
)
def test_model_is_accepted_only_if_memory_packing_is_feasible(sizes_mb, is_feasible):
    """Two UAVs have 1 GB each. The second set of layers has a feasible packing, which first fit does not find."""
    scenario = make_line_scenario(2, [make_layer(memory=f"{size_mb} MB") for size_mb in sizes_mb])
    if is_feasible:
        assert uavsim.run(scenario, solver="ilp").summary["completed"] == 1
    else:
        with pytest.raises(uavsim.InputError, match="exceed swarm capacity"):
            uavsim.check(scenario)


def test_replacing_solver_discards_its_options():
    assert uavsim.load_scenario("throughput", solver="local").placement.options == {}
    assert uavsim.load_scenario("throughput", solver="fixed").placement.options == {"hosts": [0, 1, 2, 3]}


def test_scenario_is_frozen_and_overrides_do_not_mutate_source():
    document = make_line_scenario()
    scenario = uavsim.load_scenario(document, {"uavs.0.memory": "2 GB"})
    assert (document, scenario.uavs[0].memory_bytes) == (make_line_scenario(), 2 * 10**9)
    with pytest.raises(ValueError, match="frozen"):
        scenario.seed = 2


def test_numpy_values_equal_built_in_values():
    overrides = {"seed": 3, "area.size": [300, 200], "area.hot_cells": [[1, 2]], "radio.aggregation": False}
    overrides |= {"requests.0.source": [0, 1], "placement.options": {"effort": 2, "hosts": [0, 1]}}
    numpy_overrides = {key: np.array(value)[()] for key, value in overrides.items()}
    numpy_overrides |= {
        "requests.0.source": range(2),
        "placement.options": {"effort": np.int64(2), "hosts": np.arange(2)},
    }
    expected = build_bundle(uavsim.load_scenario(FIRE_SCENARIO_PATH, overrides))
    assert build_bundle(uavsim.load_scenario(FIRE_SCENARIO_PATH, numpy_overrides)) == expected


@pytest.mark.parametrize("key", ["radio.fading.k_factor", "control.interval", "federated.rounds"])
def test_removing_key_of_absent_table_changes_nothing(key):
    assert uavsim.load_scenario(FIRE_SCENARIO_PATH, {key: None}) == uavsim.load_scenario(FIRE_SCENARIO_PATH)


def test_removing_key_of_absent_model_changes_nothing():
    assert uavsim.load_scenario(make_line_scenario(), {"models.vgg16.pixels": None}).models.keys() == {"net"}


def test_removing_key_of_misspelt_table_is_rejected():
    with pytest.raises(uavsim.InputError, match='Did you mean "mobility"'):
        uavsim.load_scenario(FIRE_SCENARIO_PATH, {"mobilty.speed": None})


def test_removed_table_can_be_set_again():
    scenario = uavsim.load_scenario(FIRE_SCENARIO_PATH, {"radio.fading": None, "radio.fading.k_factor": 3})
    assert scenario.radio.fading.k_factor_db == 3


@pytest.mark.parametrize(("mobility", "expected_step_s"), [({}, 2), ({"step": 0.5}, 0.5)])
def test_stored_default_step_follows_control_interval(mobility, expected_step_s, tmp_path):
    scenario = uavsim.load_scenario(make_line_scenario(mobility={"model": "controlled"} | mobility))
    (path := tmp_path / "scenario.toml").write_bytes(build_bundle(scenario)["scenario.toml"])
    assert uavsim.load_scenario(path, {"control.interval": 2}).mobility.step_s == expected_step_s
