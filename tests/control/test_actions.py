"""Validation, clipping and application of actions."""

import math

import numpy as np
import pytest
from comparisons import assert_results_equal
from control.swarm import make_swarm_scenario, sample_timed_action
from support import make_line_scenario

import uavsim


def observe_after(*actions, **tables):
    """Apply one of `actions` in each step. Return the next observation, and the simulation."""
    simulation = uavsim.Simulation(make_swarm_scenario(**tables))
    for action in actions:
        simulation.advance_to_control()
        simulation.control.set_action(action)
    return simulation.advance_to_control(), simulation


class GradientTensor:
    """Behaves like a torch tensor that requires a gradient."""

    def __init__(self, values):
        self._values = np.asarray(values)
        self.ndim = self._values.ndim

    def __array__(self, *args, **kwargs):
        raise RuntimeError("Can't call numpy() on Tensor that requires grad")

    def tolist(self):
        return self._values.tolist()


def test_omitted_actions_and_entries_keep_their_values():
    first_action = {
        "velocity_mps": [[3, 4, 0], [0, 0, 0]],
        "power_w": [0.05, 0.02],
        "frequency_hz": {"user1": 5e8},
        "bandwidth_fraction": {"user0": 0.25, "user1": 0.5},
        "offload": {"user0": (1, 0.5), "user1": ("user1", 0)},
    }
    second_action = {"velocity_mps": {1: [-1, 0, 0]}, "power_w": {"ground": 0.01}, "offload": {"user1": None}}
    observation, _ = observe_after(first_action, second_action, {"bandwidth_fraction": {"user1": None}}, None)
    assert observation.uav_positions_m.tolist() == [[112, 116, 50], [297, 100, 50]]
    assert observation.power_w.tolist() == [0.05, 0.02, 0.01, 0.1, 0.1]
    assert observation.frequency_hz.tolist() == [4e9, 4e9, 0, 1e9, 5e8]
    np.testing.assert_equal(observation.bandwidth_fraction, [math.nan] * 3 + [0.25, math.nan])
    assert observation.offload[0].tolist() == [1, 0.5]
    assert observation.offload[1, 0] == -1


def test_values_beyond_limits_are_clipped_and_counted():
    action = {
        "power_w": [1.0, -1.0, np.float32(0.1), 0.1, 0.05],
        "frequency_hz": [5e9, 0, 1e9, 1e9, 2e9],
        "bandwidth_fraction": {"user0": 1.5},
        "offload": [[0, 2.0], [1, -0.5]],
    }
    observation, simulation = observe_after(action)
    assert observation.power_w.tolist() == [0.1, 0, 0.1, 0.1, 0.05]
    assert observation.frequency_hz.tolist() == [4e9, 4e6, 0, 1e9, 1e9]
    assert observation.bandwidth_fraction[3] == 1
    assert observation.offload.tolist() == [[0, 1], [1, 0]]
    summary = simulation.finish().summary
    assert [summary[f"{name}_clips"] for name in ("power", "frequency", "bandwidth", "offload")] == [2, 3, 1, 2]


def test_action_applies_to_arrivals_of_its_own_instant():
    """The task arrives at 1 s. Its 1e9 cycles take 4 s at 250 MHz."""
    scenario = make_swarm_scenario()
    scenario["requests"][0] |= {
        "source": "user0",
        "deliver_to": "source",
        "arrivals": "times",
        "times": [1],
        "rate": None,
    }

    def select_action(observation):
        if observation.time_s == 1:
            assert observation.arrived_count.tolist() == [0]
            return {"frequency_hz": {"user0": 2.5e8}, "offload": {"user0": ("user0", 0)}}
        return None

    assert uavsim.run(scenario, controller=select_action).table("requests").latency_s.tolist() == [4]


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ([[0, 0, 0]], "must be a dictionary"),
        ({"velocity": []}, "'velocity' is not an action. Did you mean \"velocity_mps\""),
        ({"velocity_mps": np.zeros((2, 2))}, "velocity_mps of UAV 0 must be three numbers"),
        ({"velocity_mps": [[0, 0, 0], [0, 0]]}, "velocity_mps of UAV 1 must be three numbers"),
        ({"velocity_mps": np.zeros((1, 3))}, r"velocity_mps must have the shape \(2, 3\) .*UAV 1 has no entry"),
        ({"velocity_mps": np.zeros((3, 3))}, r"not \(3, 3\): the last entry must be for UAV 1"),
        ({"velocity_mps": [[0, 0, 0], [0, math.nan, 0]]}, "velocity_mps of UAV 1 must be finite, but has NaN"),
        ({"velocity_mps": {"user0": [0, 0, 0]}}, "user0, which is not a UAV"),
        ({"velocity_mps": "fast"}, "velocity_mps must be an array"),
        ({"power_w": 0.1}, r"power_w must be an array of shape \(2,\) by UAV or \(5,\) by node"),
        ({"power_w": [0.1, "0.1"]}, "power_w of UAV 1 must be a number, not '0.1'"),
        ({"power_w": [0.1, 1j]}, "power_w of UAV 1 must be a number"),
        ({"power_w": [0.1, 0.1, 0.1, 0.1, math.inf]}, "power_w of user1 must be finite, but has infinity"),
        ({"power_w": {-1: 0.1}}, "power_w has the unknown node -1"),
        ({"frequency_hz": {"ground": 1e9}}, "ground, which does not compute"),
        ({"bandwidth_fraction": [0.5, math.nan]}, "bandwidth_fraction of UAV 1 must be finite"),
        ({"offload": {0: (1, 1)}}, "UAV 0, which is not a source"),
        ({"offload": {"user0": 1}}, r"offload of user0 must be a pair \(host, fraction\)"),
        ({"offload": {"user0": ("cloud", 1)}}, "offload of user0 has the unknown host 'cloud'"),
        (
            {"offload": {"user0": ("user1", 1)}},
            "host 'user1', which cannot compute for it. Its hosts are 0, 1, 'user0'",
        ),
        ({"offload": [[0, 1], [2, 1]]}, "offload of user1 has the host 'ground'"),
        ({"offload": [[0.5, 1], [0, 1]]}, "offload of user0 has the host 0.5"),
        ({"offload": [[0, 1], [99, 1]]}, "offload of user1 has the host 99"),
        ({"offload": [[0, 1], [0, math.nan]]}, "offload of user1 must be finite"),
    ],
)
def test_invalid_action_names_controller_time_action_and_node(action, message):
    def select_action(observation):
        return action if observation.time_s == 1 else {}

    with pytest.raises(uavsim.ControllerError, match=f"at 1 s, the controller select_action returned .*{message}"):
        uavsim.run(make_swarm_scenario(), controller=select_action)


def test_invalid_external_action_changes_nothing():
    observation, simulation = observe_after()
    with pytest.raises(uavsim.ControllerError, match="at 0 s is invalid: velocity_mps of UAV 0"):
        simulation.control.set_action({"power_w": [0.01, 0.01], "velocity_mps": np.full((2, 3), np.nan)})
    assert simulation.advance_to_control().power_w.tolist() == observation.power_w.tolist()
    simulation.advance(1.5)
    with pytest.raises(RuntimeError, match="advance_to_control"):
        simulation.control.set_action({})


@pytest.mark.parametrize(("name", "requirement"), [("velocity_mps", "controlled"), ("bandwidth_fraction", "ofdma")])
def test_inapplicable_action_names_its_requirement(name, requirement):
    with pytest.raises(uavsim.ControllerError, match=f'the action {name} requires .* = "{requirement}"'):
        uavsim.run(make_line_scenario(), controller=lambda observation: {name: {}})


@pytest.mark.parametrize("convert", [np.ndarray.tolist, np.asfortranarray, GradientTensor])
def test_array_types_give_equal_results(convert):
    def select_action(observation):
        return {name: convert(value) for name, value in sample_timed_action(observation).items()}

    expected = uavsim.run(make_swarm_scenario(), controller=sample_timed_action)
    assert_results_equal(uavsim.run(make_swarm_scenario(), controller=select_action), expected)


def test_mutation_of_returned_arrays_has_no_effect():
    earlier_arrays = []

    def select_action(observation):
        for array in earlier_arrays:
            array[:] = 0
        action = sample_timed_action(observation) if observation.time_s % 2 == 0 else {}
        earlier_arrays.extend(action.values())
        return action

    expected = uavsim.run(
        make_swarm_scenario(), controller=lambda obs: sample_timed_action(obs) if obs.time_s % 2 == 0 else None
    )
    assert_results_equal(uavsim.run(make_swarm_scenario(), controller=select_action), expected)


def test_control_table_has_first_settings_and_changes():
    _, simulation = observe_after({}, {"power_w": {1: 0.05}}, {"power_w": {1: 0.05}, "offload": {"user0": (1, 0.5)}})
    table = simulation.finish().table("control")
    assert table.node[table.time_s == 0].tolist() == [0, 1, "ground", "user0", "user1"]
    changes = table[table.time_s > 0]
    assert changes[["time_s", "node", "power_w"]].to_numpy().tolist() == [[1, 1, 0.05], [2, "user0", 0.1]]
    assert changes[["offload_host", "offload_fraction"]].to_numpy()[1].tolist() == [1, 0.5]


def test_control_table_is_bounded_by_output_window():
    scenario = make_swarm_scenario(output={"start": 2, "max_rows": 10})
    table = uavsim.run(scenario, controller=sample_timed_action).table("control")
    assert table.time_s.tolist() == [2] * 5 + [3] * 5
