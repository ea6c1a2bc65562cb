"""A swarm in which a row of a tensor takes 0.1 s to send, and 0.1 s to compute."""

import uavsim
from uavsim.problems import Room

CONVOLUTION = {"memory": "10 MB", "compute": "12 GMAC", "output": "12 Mbit", "windows": [{"kernel": 3, "padding": 1}]}
DENSE = {"memory": "100 MB", "compute": "4 GMAC", "output": "2 Mbit", "units": 4}


def make_scenario(uav_count=4, times_s=(0,), uav=None, stream=None, model=None, **tables):
    """Return a scenario whose model has two 3×3 convolutions of 12 rows, and a dense layer of 4 units."""
    positions_m = [[10 * (index + 1), 0, 0] for index in range(uav_count)]
    layers = [CONVOLUTION | {"input_grid": [12, 12]}, CONVOLUTION, DENSE]
    return {
        "duration": 20,
        "uavs": [{"memory": "1 GB", "compute": "10 GMAC/s", "positions": positions_m} | (uav or {})],
        "radio": {"model": "fixed", "rate": "10 Mbit/s", "medium": "ideal"},
        "models": {"net": {"input": "12 Mbit", "layers": layers} | (model or {})},
        "requests": [{"model": "net", "source": 0, "arrivals": "times", "times": list(times_s)} | (stream or {})],
    } | tables


def make_solver(*add_blocks):
    """Return a solver that builds the plan of request k with `add_blocks[k]`, or else with the last of them."""

    def build_plans(problem):
        room, assignment = Room(problem), []
        for request, number in zip(problem.requests, problem.situation.numbers, strict=True):
            plan = add_blocks[min(number, len(add_blocks) - 1)](uavsim.PlanBuilder(request.model)).build()
            assignment.append(plan if room.take(request, plan) else None)
        return assignment

    return build_plans


def add_fused_strips(builder):
    return builder.add_strips([1, 2], 2).add_segment(0)


def add_exchanged_strips(builder):
    return builder.add_strips([1, 2], 2, exchange=True).add_segment(0)


def run_plans(scenario, *add_blocks):
    """Return the rows of the requests table, and the result."""
    result = uavsim.run(scenario, solver=make_solver(*add_blocks))
    return list(result.table("requests").itertuples()), result


def list_activity(result, kind):
    """Return the node, start and end of each activity of `kind`, and its outcome unless that is `done`."""
    rows = result.table("activity").query("kind == @kind").itertuples()
    items = ((row.node, round(row.start_s, 6), round(row.end_s, 6), row.outcome) for row in rows)
    return sorted(item[:3] if item[3] == "done" else item for item in items)
