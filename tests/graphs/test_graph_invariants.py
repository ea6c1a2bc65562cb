"""Properties of random plans. tests/engine/test_invariants.py checks those that lists of hosts have too."""

import os

import numpy as np
import pytest
from random_plans import make_plan_scenario, make_plan_solver, make_random_solver

import uavsim
from uavsim.problems.placement.task_graph import COMPUTATION

SEEDS = range(int(os.environ.get("UAVSIM_TEST_SCENARIOS", "8")))


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 4])
def test_pauses_do_not_change_the_result(seed):
    simulation = uavsim.Simulation(make_plan_scenario(seed), solver=make_plan_solver(seed))
    for until_s in np.arange(0.1, 8, 0.1):
        simulation.advance(until_s)
    result, expected = simulation.finish(), uavsim.run(make_plan_scenario(seed), solver=make_plan_solver(seed))
    assert all(result.table(name).equals(expected.table(name)) for name in ("requests", "activity", "uavs"))


@pytest.mark.parametrize("seed", SEEDS)
def test_bits_and_work_are_conserved_without_failures(seed):
    streams = [{"model": "a", "source": 0, "min_accuracy": 0, "arrivals": "times", "times": [0, 0, 0.1, 0.2, 0.2, 1]}]
    scenario, plans_by_request = make_plan_scenario(seed) | {"requests": streams, "duration": 60}, {}
    scenario = {key: value for key, value in scenario.items() if key not in ("failures", "mobility", "ground")}
    scenario["uavs"][0] |= {
        "memory": "10 GB",
        "positions": (20 * np.eye(3)).tolist(),
        "count": 3,
        "cores": 1,
    }
    scenario["uavs"][0].pop("batching", None)
    scenario["ground"] = {"position": [0, 0]}
    result = uavsim.run(scenario, solver=make_random_solver(seed, plans_by_request))
    rows, activity = result.table("requests"), result.table("activity")
    assert result.summary["completed"] == 6
    assert result.summary["restarts"] == 0
    transfers, expected_compute_s = [], 0  # a transfer is a sender, a receiver and bits
    for segments, _, _, graph in plans_by_request.values():
        expected_compute_s += sum(segment.time_s for segment in segments)
        if graph:
            expected_compute_s += graph.macs / 10e9 + sum(
                task.amount for task in graph.task_list if task.kind > COMPUTATION
            )
            transfers += [(*link, bits) for link, bits in graph.links.items()]
        else:
            nodes, result_bits = (
                [segment.host for segment in segments],
                result.scenario.models["a"].layers[-1].output_bits,
            )
            transfers += zip(
                [0, *nodes], [*nodes, 3], [*(item.input_bits for item in segments), result_bits], strict=True
            )
    find_route = uavsim.world_of(result.scenario).links(0).find_route
    expected_bits = sum(bits * (len(find_route(sender, receiver)) - 1) for sender, receiver, bits in transfers)
    computations = activity[activity["kind"] == "compute"]
    assert (computations["end_s"] - computations["start_s"]).sum() == pytest.approx(expected_compute_s)
    assert result.table("uavs")["sent_bits"].sum() == pytest.approx(expected_bits)
    assert rows["hops"].sum() == (activity["kind"] == "hop").sum()
