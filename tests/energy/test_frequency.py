"""The energy of UAVs and users while their frequencies and transmit powers change."""

import pytest

import uavsim

HOVER_W = 100


def build_simulation(host, uav=(), **tables):
    uavs = [{"positions": [[0, 0]], "memory": "1 GB", "hover_power": HOVER_W, **host, **dict(uav)}]
    return uavsim.Simulation({"duration": 20, "uavs": uavs, "users": [{"positions": [[5, 0]], **host}], **tables})


@pytest.mark.parametrize(("node", "table"), [(0, "uavs"), ("user0", "users")])
@pytest.mark.parametrize(
    ("keys", "capacitance"),
    [({}, 1e-28), ({"capacitance": 3e-27, "cores": 4}, 3e-27), ({"compute_power": 16, "cores": 2}, 1e-27)],
)
def test_cycle_consumes_capacitance_times_frequency_squared(node, table, keys, capacitance):
    simulation = build_simulation({"frequency": "2 GHz", **keys})
    job = simulation.compute(node, duration_s=3).job  # 6e9 cycles, of which 2e9 run before the change
    simulation.advance(1)
    simulation.set_frequency({node: 0.5e9})
    result = simulation.finish()
    assert job.end_s == pytest.approx(9)
    assert result.tables[table]["compute_j"][0] == pytest.approx(capacitance * (2e9 * 2e9**2 + 4e9 * 0.5e9**2))


def test_battery_is_depleted_at_exact_time_after_frequency_increase():
    simulation = build_simulation({"frequency": "1 GHz", "capacitance": 1e-26}, {"battery": "1.5 kJ"})
    simulation.compute(0, duration_s=100)
    simulation.advance(2)
    simulation.set_frequency({0: 4e9})
    expected_s = 2 + (1500 - 2 * (HOVER_W + 10)) / (HOVER_W + 640)
    assert simulation.finish().summary["lifetime_s"] == pytest.approx(expected_s, abs=1e-8)


def test_user_radio_energy_follows_transmit_power():
    simulation = build_simulation({"compute": 1e9}, radio={"model": "fixed", "rate": "1 Mbit/s", "power": "1 W"})
    simulation.send("user0", 0, bits=4e6)
    simulation.advance(1)
    simulation.set_transmit_power({"user0": 0.25})
    simulation.advance(5)
    simulation.send(0, "user0", bits=2e6)
    simulation.advance(10)
    expected_j = 1 * (1 + 1 / 0.25) + 3 * (1 + 0.25 / 0.25) + 2 * 1
    uav_j = 10 * HOVER_W + 4 * 1 + 2 * (1 + 1 / 0.25)
    assert simulation.recorder.energy_recorder.read_energy_j() == pytest.approx([uav_j, 0, expected_j])
    summary = simulation.finish().summary
    assert summary["user_energy_j"] == summary["user_radio_j"] == pytest.approx(expected_j)
    assert summary["energy_j"] == pytest.approx(uav_j + 10 * HOVER_W)
