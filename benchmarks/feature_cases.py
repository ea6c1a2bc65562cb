"""A benchmark case for every feature. Each takes a size factor and a directory, and returns the call to time."""

from functools import partial

import feature_inputs as inputs
from feature_calls import build_gymnasium_call, build_pettingzoo_call, build_run_call


def build_key_case(name, key, base_value, overrides=None, plots=False):
    """Return a case that runs the scenario `name` with `key` set to `base_value` times the size factor."""
    return lambda size_factor, directory: build_run_call(
        name, (overrides or {}) | {key: base_value * size_factor}, directory, plots
    )


def build_duration_case(name, base_duration_s, overrides=None, plots=False):
    return build_key_case(name, "duration", base_duration_s, overrides, plots)


def _build_solver_case(name, base_duration_s):
    return build_duration_case("fire_15uav", base_duration_s, _NO_FAILURES | {"placement.solver": name})


def _build_size_case(name, base_uav_count, duration_s, overrides):
    return build_key_case(name, "uavs.0.count", base_uav_count, overrides | {"duration": duration_s})


def _build_deployment_case(solver, get_size):
    """Return a case that solves one problem. `get_size` maps the size factor to the counts of hosts and layers."""
    return lambda size_factor, directory: inputs.prepare_deployment_problem(solver, *get_size(size_factor), directory)


def _prepare_scaled_load(size_factor, directory):
    """Scale the requests and the capacity of processors and links together, so that the load stays the same."""
    overrides = {
        "duration": 10,
        "requests.0.rate": 10 * size_factor,
        "uavs.0.compute": 1e10 * size_factor,
        "radio.rate": f"{50 * size_factor} Mbit/s",
        "placement": {"solver": "queue_aware"},
    }
    return build_run_call("throughput", overrides, directory)


_NO_FAILURES = {"failures": None}  # with failures, a longer run would have harder placement problems
_GREEDY = {"placement.solver": "greedy"}
_GROUND_SERVER = {"placement.solver": "offload", "ground.compute": "200 GMAC/s", "ground.memory": "32 GB"}
_OVERLOAD = {"requests.0.rate": 100}  # six times the swarm's capacity
_DECIDE_EACH_EPOCH = _OVERLOAD | {"placement.decide": "epoch", "placement.compute_window": 1}
_NO_GROUND_ROUTE = {"radio.range": 150, "ground.position": [2000, 0]}
_HIGH_LOAD = _NO_FAILURES | {"requests.0.count": 150, "requests.0.deadline": None}
_SHORT_RUN = {"duration": 5, "failures": None}
_PERIODIC = {"requests.0.arrivals": "periodic"}  # so that the request count grows by exactly the size factor
_LOCAL = {"control.observation": "local"}
_BATCHING = _NO_FAILURES | {"uavs.1.batching": {"max_size": 8, "marginal_cost": 0.3}}
_LLM = _NO_FAILURES | {"warm_up": 0, "llm.arrivals": "periodic"}
_IDLE = {"requests.0.rate": 1 / 3600, "placement": {"solver": "local"}}
_MOBILITY_KEYS = {"static": {}, "carate": {"speed": 8}, "grid": {}, "random_waypoint": {"speed": 8}}
_CONTROLLERS = ("follow_users", "mpc", "swarm_ppo")
_PLAN_SOLVERS = ("parallel", "modnn", "deepthings", "coedge")

_MISSION_CASES = {
    "inference": build_duration_case("fire_15uav", 60),
    "inference, with figures": build_duration_case("fire_15uav", 600, _GREEDY, plots=True),
    "inference, more requests at equal load": _prepare_scaled_load,
    "inference, more UAVs": build_key_case("fire_1000uav", "uavs.0.count", 90, _SHORT_RUN),
    "inference, more failures": build_key_case(
        "fire_1000uav", "failures.count", 20, {"duration": 5, "failures.at": 2.05}
    ),
    "cameras": build_duration_case("cameras_12uav", 2, _NO_FAILURES),
    "batching": build_duration_case("cameras_12uav", 2, _BATCHING),
    "codecs": build_duration_case("parallel_15uav", 10, _PERIODIC | {"models.vgg16.codecs.int8.width": "8 bit"}),
    "exits": build_duration_case("accuracy_6uav", 1, {"warm_up": 0}),
    "idle, 3 and 30 days": build_duration_case("throughput", 3 * 86400, _IDLE),
    "federated": build_key_case("federated_10uav", "federated.rounds", 2),
    "federated, more UAVs": build_key_case("federated_10uav", "uavs.0.count", 15, {"federated.train": False}),
    "split": build_duration_case("split_buoys", 1000),
    "staged": build_duration_case("staged_rescue", 30),
    "staged, more load": build_key_case("staged_rescue", "staged.load", 1, {"duration": 20}),
    "llm pipeline": build_duration_case("llm_swarm", 20, _LLM),
    "llm pipeline, more UAVs": _build_size_case("llm_swarm", 12, 20, _LLM),
    "llm tensor": build_duration_case("llm_swarm", 20, _LLM | {"llm.parallelism": "tensor"}),
    "llm tensor, more UAVs": _build_size_case("llm_swarm", 12, 20, _LLM | {"llm.parallelism": "tensor"}),
    "overload": build_duration_case("throughput", 100, _OVERLOAD),
    "overload, more requests": build_key_case("throughput", "requests.0.rate", 100, {"duration": 100}),
    "overload, with deadlines": build_duration_case("throughput", 100, _OVERLOAD | {"requests.0.deadline": 30}),
    "overload, deciding each epoch": build_duration_case("throughput", 200, _DECIDE_EACH_EPOCH),
    "overload, default solver": build_duration_case("fire_15uav", 2, _HIGH_LOAD),
    "overload, ground out of reach": build_duration_case("throughput", 1000, _NO_GROUND_ROUTE),
}
_CONTROL_CASES = {
    **{
        f"controller {name}": build_duration_case("edge_15uav", 10, {"control.controller": name})
        for name in ("hover", *_CONTROLLERS)
    },
    **{
        f"controller {name}, more UAVs": _build_size_case("edge_15uav", 15, 10, {"control.controller": name})
        for name in _CONTROLLERS
    },
    "training swarm_ppo": inputs.prepare_controller_training,
    "local observations": build_duration_case("edge_15uav", 10, _LOCAL),
    "local observations, more UAVs": _build_size_case("edge_15uav", 15, 5, _LOCAL),
    "offloading, more users": build_key_case("edge_15uav", "users.0.count", 15, {"duration": 20}),
    "offloading by a solver": build_duration_case("edge_15uav", 5, {"control.offloading": "solver"}),
    "Gymnasium": lambda size_factor, _: build_gymnasium_call(50 * size_factor, 15),
    "Gymnasium, more UAVs": lambda size_factor, _: build_gymnasium_call(50, 15 * size_factor),
    "PettingZoo": lambda size_factor, _: build_pettingzoo_call(20 * size_factor, 15),
    "PettingZoo, more UAVs": lambda size_factor, _: build_pettingzoo_call(20, 15 * size_factor),
}
_WORLD_CASES = {
    **{
        f"medium {name}": build_duration_case("fire_15uav", 120, _GREEDY | {"radio.medium": name, "radio.range": 600})
        for name in ("csma", "sinr", "ofdma", "half_duplex", "shared", "ideal")
    },
    "medium shared, more UAVs": build_key_case(
        "fire_1000uav", "uavs.0.count", 90, _SHORT_RUN | {"radio.medium": "shared"}
    ),
    **{
        f"mobility {name}": build_duration_case(
            "fire_15uav", 120, _GREEDY | {"mobility": {"model": name, **mobility_keys}}
        )
        for name, mobility_keys in _MOBILITY_KEYS.items()
    },
    **{f"mobility {name}": build_duration_case(f"flight_{name}", 120, _GREEDY) for name in ("formation", "survey")},
    **{
        f"channel {name}": build_duration_case(f"channel_{name}", 60, _GREEDY)
        for name in ("3gpp", "doppler", "fading", "measured", "obstacles")
    },
    "batteries": build_duration_case("batteries", 30, _GREEDY),
    "terrain": build_duration_case("hills_15uav", 30, _GREEDY),
    "terrain, more buildings": inputs.prepare_buildings_run,
    "measured hardware": build_duration_case("measured_hardware", 30),
}
_SOLVER_CASES = {
    **{
        f"solver {name}": _build_solver_case(name, 60)
        for name in ("greedy", "nearest", "hrm", "random", "local", "layer_avg", "comp_avg")
    },
    **{
        f"solver {name}": _build_solver_case(name, 10)
        for name in ("earliest_finish", "neurosurgeon", "genetic", "search", "ppo", "ilp", "highs", "cpsat")
    },
    "solver offload": build_duration_case("fire_15uav", 60, _NO_FAILURES | _GROUND_SERVER),
    **{
        f"solver {name}": build_duration_case("parallel_15uav", 10, _PERIODIC | {"placement.solver": name})
        for name in _PLAN_SOLVERS
    },
    **{
        f"solver {name}, more UAVs": _build_size_case("parallel_15uav", 10, 10, _PERIODIC | {"placement.solver": name})
        for name in _PLAN_SOLVERS
    },
    **{
        f"solver {name}": build_key_case(
            "federated_10uav", "uavs.0.count", 15, {"federated.train": False, "federated.redistribution": name}
        )
        for name in ("none", "ot", "ot_paper")
    },
    **{
        f"deployment {name}, more hosts": _build_deployment_case(name, lambda size_factor: (12 * size_factor, 32))
        for name in ("pipeline", "petals", "memory_split")
    },
    "deployment pipeline, more layers": _build_deployment_case("pipeline", lambda size_factor: (12, 16 * size_factor)),
    "deployment in a run": build_duration_case("pipeline_12uav", 20, _NO_FAILURES),
    "deployment in a run, more UAVs": _build_size_case("pipeline_12uav", 8, 20, _NO_FAILURES),
}
_FILE_CASES = {
    "reader csv_log": partial(inputs.prepare_trace_run, inputs.write_csv_log, 2000),
    "reader gps_log": partial(inputs.prepare_trace_run, inputs.write_gps_log, 2000),
    "reader ns2": partial(inputs.prepare_trace_run, inputs.write_ns2, 2000),
    "reader bonnmotion": partial(inputs.prepare_trace_run, inputs.write_bonnmotion, 2000),
    "reader gpx": partial(inputs.prepare_trace_run, inputs.write_gpx, 200),
    "reader plan": inputs.prepare_plan_run,
    "reader onnx": inputs.prepare_onnx_profile,
    "reader transformer": inputs.prepare_transformer_profile,
    "reader llm trace": inputs.prepare_llm_trace_run,
    "report": inputs.prepare_report,
    "study, with own metric": inputs.prepare_study,
}
CASES = _MISSION_CASES | _CONTROL_CASES | _WORLD_CASES | _SOLVER_CASES | _FILE_CASES
