"""The seeded random scenarios with models that can be split, and the solvers that return plans."""

import numpy as np
from random_scenarios import make_random_scenario

import uavsim
from uavsim.problems import Room, plan

PLAN_SOLVERS = [None, "parallel", None, "modnn", "deepthings", "parallel", "coedge"]  # None returns random plans
CODEC = {"ratio": 0.25, "encoding_work": "500 MAC", "decoding_work": "200 MAC", "accuracy_loss": 0.02}
MIN_ACCURACIES = {"a": 0.85, "b": 0.75}  # `a` permits two encoded cuts, and `b` also its exit and its variant


def make_splittable_model(rng, accuracy):
    def sample_layer(**geometry):
        memory_units, macs_units, output_units = rng.integers(1, 5, 3).tolist()
        sizes = {"memory": f"{35 * memory_units} MB", "compute": f"{0.6 * macs_units:.1f} GMAC"}
        return sizes | {"output": f"{144 * output_units} kbit"} | geometry

    windows = [{"kernel": 3, "padding": 1}]
    layers = [sample_layer(windows=windows, input_grid=[12, 12]), sample_layer(windows=windows)]
    layers += [sample_layer(units=6), sample_layer(units=6)]
    return {"input": "288 kbit", "layers": layers, "accuracy": accuracy, "codecs": {"lossy": CODEC}}


def make_plan_scenario(seed):
    """Return a random scenario without a solver, in which some hosts have no memory for cached tensors."""
    rng, scenario = np.random.default_rng(seed), make_random_scenario(seed)
    del scenario["placement"]["solver"]
    models = {name: make_splittable_model(rng, accuracy) for name, accuracy in (("a", 0.9), ("b", 0.9), ("c", 0.8))}
    early_exit = {"after": int(rng.integers(3)), "compute": "0.1 GMAC", "memory": "5 MB", "accuracy": 0.78}
    models["b"] |= {"exits": {"early": early_exit}, "variants": ["c"]}
    for stream in scenario["requests"]:
        stream["min_accuracy"] = MIN_ACCURACIES[stream["model"]]
    if rng.random() < 0.3:
        scenario["uavs"][0]["memory"] = "280.3 MB"
    return scenario | {"drain": 3, "models": models}


def make_plan_solver(seed):
    return PLAN_SOLVERS[seed % len(PLAN_SOLVERS)] or make_random_solver(seed)


def sample_plan(rng, model, host_count):
    options = [{}, {}, *({"exit": name} for name in model.exits), *({"variant": name} for name in model.variants)]
    builder = uavsim.PlanBuilder(model, **options[rng.integers(len(options))])
    while builder.start < (layer_count := len(builder.model.layers)):
        hosts, codec = rng.integers(host_count, size=rng.integers(1, 5)), "lossy" if rng.random() < 0.3 else None
        kind, has_strips = rng.integers(6), builder.find_stop() > builder.start
        if kind == 0:
            builder.add_gather(hosts[0], codec=codec)
        elif kind == 1 or not (has_strips or builder.find_stop(is_shard=True) > builder.start):
            builder.add_segment(hosts[0], rng.integers(builder.start, layer_count) + 1, codec=codec)
        elif not has_strips:
            builder.add_shards(hosts, builder.start + 1, weights=rng.integers(1, 4, len(hosts)), codec=codec)
        elif kind == 2:
            builder.add_grid([hosts[:2], hosts[-2:]], exchange=rng.random() < 0.5, codec=codec)
        else:
            builder.add_strips(hosts, exchange=kind == 3, codec=codec)
    return builder.build()


def make_random_solver(seed, plans_by_request=None):
    rng = np.random.default_rng(seed)

    def place_random_plans(problem):
        room, assignment = Room(problem), [None] * len(problem.requests)
        for index, request in enumerate(problem.requests[:2]):
            if room.take(request, candidate := sample_plan(rng, request.model, problem.num_hosts)):
                assignment[index] = candidate
                if plans_by_request is not None:
                    plans_by_request[problem.situation.numbers[index]] = plan(problem, request, candidate)
        assert all(active.segments or active.pending_tasks for active in problem.situation.under_way)
        return assignment

    return place_random_plans
