"""The optimal formation, against brute force over all formations and placements on 3 × 3 cells."""

from itertools import permutations

import numpy as np
import oracle
import pytest
from support import PAPER_PLACEMENT

import uavsim

CELLS = [(column, row) for column in range(3) for row in range(3)]
PENALTY_S = 1e6


def sample_formation_case(seed):
    rng = np.random.default_rng(seed)
    layer_sizes = (rng.integers(1, 6, (2, 3)) * (10**8, 10**9, 10**5)).tolist()
    uavs = [{"memory": int(rng.choice([5, 9])) * 10**8, "compute": float(rng.choice([6e9, 9e9])), "altitude": 40}] * 2
    uavs.append({"memory": 6 * 10**8, "compute": 12e9, "altitude": int(rng.choice([40, 70]))})
    uavs = [uav | {"load_rate": load_bps} for uav, load_bps in zip(uavs, (8e9, 2e9, 8e9), strict=True)]
    hot_cells = [CELLS[cell] for cell in rng.choice(9, rng.integers(1, 3), replace=False)]
    return uavs, layer_sizes, hot_cells, ["hot_cells", "hot_cells", 1 if seed % 2 else "hot_cells"]


def compute_rate_bps(sender_m, receiver_m):
    distance_m = np.linalg.norm(np.subtract(sender_m, receiver_m))
    snr = 0.1 * (299_792_458 / (4 * np.pi * 2.4e9 * max(distance_m, 1))) ** 2 / (1e-15 * 1e5)
    return 1e5 * np.log2(1 + snr) * (distance_m <= 260)


def solve_by_brute_force(uavs, layer_sizes, hot_cells, sources, weights, deliver_to):
    """Return the optimal unplaced count and cost over all formations."""
    optimum_s = np.inf
    layers = [dict(zip(("memory_bytes", "macs", "output_bits"), row, strict=True)) for row in layer_sizes]
    for cells in permutations(CELLS, len(uavs)):
        if set(hot_cells) <= set(cells):
            centres_m = 100 * np.array(cells) + 50
            positions_m = np.column_stack([centres_m, [uav["altitude"] for uav in uavs]])
            # The first two requests are one stream, which cycles through the hot cells.
            source_uavs = [
                cells.index(hot_cells[0]),
                cells.index(hot_cells[1 % len(hot_cells)]),
                cells.index(hot_cells[0]) if sources[2] != 1 else 1,
            ]
            problem = {
                "uavs": [
                    {"memory_bytes": uav["memory"], "budget_macs": uav["compute"], "macs_per_s": uav["compute"]}
                    | ({"load_bps": uav["load_rate"]} if weights == "resident" else {})
                    | {"ground_bps": compute_rate_bps(position_m, (0, 0, 0))}
                    for uav, position_m in zip(uavs, positions_m, strict=True)
                ],
                "rate_bps": [
                    [compute_rate_bps(sender_m, receiver_m) for receiver_m in positions_m] for sender_m in positions_m
                ],
                "models": {"net": {"input_bits": 10**6, "layers": layers}},
                "requests": [{"model": "net", "source": source} for source in source_uavs],
                "unplaced_penalty_s": PENALTY_S,
                "weights": weights,
            }
            problem["requests"][2]["destination"] = source_uavs[2] if deliver_to == "source" else None
            optimum_s = min(optimum_s, oracle.compute_optimum_s(problem))
    return divmod(optimum_s, PENALTY_S)


@pytest.mark.parametrize(
    ("seed", "weights", "deliver_to"),
    [
        *((seed, "per_request", "ground" if seed < 6 else "source") for seed in range(8)),
        *((seed, "resident", "ground" if seed < 2 else "source") for seed in range(5)),
    ],
)
def test_formation_matches_brute_force(seed, weights, deliver_to):
    uavs, layer_sizes, hot_cells, sources = sample_formation_case(seed)
    layers = [
        {"memory": f"{size_bytes} B", "compute": macs, "output": f"{bits} bit"}
        for size_bytes, macs, bits in layer_sizes
    ]
    is_resident = weights == "resident"
    result = uavsim.run(
        {
            "duration": 1,
            "area": {"size": 300, "cells": 3, "hot_cells": hot_cells},
            "uavs": [
                uav
                | {"memory": f"{uav['memory']} B", "load_rate": f"{uav['load_rate']} bit/s" if is_resident else None}
                for uav in uavs
            ],
            "mobility": {"model": "grid", "formation": "optimal"},
            "radio": {
                "model": "free_space",
                "coding": "shannon",
                "bandwidth": 1e5,
                "noise_density": 1e-15,
                "range": 260,
            },
            "models": {"net": {"input": "1 Mbit", "layers": layers}},
            "requests": [
                {"model": "net", "source": sources[0], "count": 2},
                {"model": "net", "source": sources[2], "deliver_to": deliver_to},
            ],
            "placement": PAPER_PLACEMENT | ({"weights": weights, "cold_start": True} if is_resident else {}),
        },
        solver="local",
    )
    formation = result.summary["formation"]
    unplaced_count, cost_s = solve_by_brute_force(uavs, layer_sizes, hot_cells, sources, weights, deliver_to)
    assert formation["status"] == "optimal"
    assert (formation["unplaced"], formation["objective_s"]) == (unplaced_count, pytest.approx(cost_s, rel=2e-6))
    positions_m = result.table("positions")[["x_m", "y_m"]].to_numpy()
    assert positions_m.tolist() == (100 * np.array(formation["cells"]) + 50).tolist()


def test_formation_uses_ground_server_as_host():
    overrides = {
        "duration": 1,
        "mobility": {"model": "grid", "formation": "optimal"},
        "ground": {"compute": "1 TMAC/s", "memory": "64 GB", "delay": "5 ms"},
        "requests.0.count": 2,
    }
    result = uavsim.run("crowded_15uav", solver="ilp", overrides=overrides)
    assert set(result.table("requests")["hosts"]) == {"ground"}
    assert result.summary["formation"]["objective_s"] == pytest.approx(result.table("requests")["planned_s"].sum())


def test_formation_runs_generic_task_at_the_frequency_of_its_host():
    """The UAVs differ only in `frequency`, so 1e9 cycles take 1 s on one and 0.25 s on the other."""
    uavs = [{"memory": "1 GB", "compute": "10 GMAC/s", "frequency": frequency} for frequency in ("1 GHz", "4 GHz")]
    scenario = {
        "duration": 1,
        "area": {"size": 300, "cells": 3, "hot_cells": [[1, 1]]},
        "uavs": uavs,
        "mobility": {"model": "grid", "formation": "optimal"},
        "radio": {"model": "fixed", "rate": "1 Mbit/s"},
        "requests": [{"task": {"input": "1 Mbit", "cycles_per_bit": 1000}, "source": "hot_cells", "count": 1}],
    }
    formation = uavsim.run(scenario, solver="local").summary["formation"]
    assert formation["cells"][1] == [1, 1]
    assert (formation["objective_s"], formation["lower_bound_s"]) == pytest.approx((0.25, 0.25), abs=1e-3)


def test_site_count_above_limit_is_rejected():
    overrides = {"mobility": {"model": "grid", "formation": "optimal"}, "area.cells": [30, 30]}
    with pytest.raises(uavsim.InputError, match=r"mobility\.formation: results in 900 sites"):
        uavsim.check("crowded_15uav", overrides=overrides)
