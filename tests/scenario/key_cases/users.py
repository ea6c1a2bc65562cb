"""The key cases of ground users and of processor frequencies."""

from scenario.key_case import HARDWARE, INFERENCE, KeyCase, prefix_keys

_SCENARIO = INFERENCE | {"users": [{"count": 2, **HARDWARE}], "radio": {"coding": "shannon"}}
_LOCAL = {"requests.0.source": "user0", "placement": {"solver": "local", "cold_start": True}}
_CLUSTERS = prefix_keys("users.0", clusters=1, mobility={"model": "clusters", "speed": 50})

CASES = [
    KeyCase(
        "user positions",
        _SCENARIO,
        {},
        prefix_keys("users.0", count=3, positions=[[1, 2], [3, 4]], height=2, power="1 W", clusters=2)
        | {"users.0.mobility.model": "random_waypoint"},
    ),
    KeyCase(
        "user clusters",
        _SCENARIO,
        _CLUSTERS,
        prefix_keys("users.0.mobility", speed=2, pause=1, member_speed=1) | {"users.0.cluster_radius": 20},
    ),
    KeyCase(
        "user hardware",
        _SCENARIO,
        _LOCAL | {"users.0.batching": {"max_size": 3, "marginal_cost": 0.5}},
        prefix_keys("users.0", compute=3e9, compute_efficiency=0.5, compute_power=3, cores=2, load_rate="10 MB/s")
        | prefix_keys("users.0", memory="1 kB", model_times={"net": 0.01}, layer_times="times.csv")
        | prefix_keys("users.0.batching", max_size=1, marginal_cost=0.1),
    ),
    KeyCase(
        "user FLOPs",
        _SCENARIO,
        _LOCAL | prefix_keys("users.0", compute="10 GFLOPS", flops_per_mac=1),
        {"users.0.flops_per_mac": 2},
    ),
    KeyCase(
        "user device", _SCENARIO, _LOCAL | {"users.0": {"device": "jetson_nano"}}, {"users.0.device": "raspberry_pi_5"}
    ),
    KeyCase(
        "user frequency",
        _SCENARIO,
        _LOCAL | {"users.0": {"frequency": "5 GHz"}},
        prefix_keys("users.0", frequency="8 GHz", capacitance=1e-27),
    ),
    KeyCase(
        "UAV frequency",
        INFERENCE,
        prefix_keys("uavs.0", compute=None, frequency="5 GHz"),
        prefix_keys("uavs.0", frequency="8 GHz", capacitance=1e-27),
    ),
    KeyCase(
        "ground frequency",
        INFERENCE,
        {"ground": {"memory": "1 GB", "frequency": "5 GHz"}, "placement.solver": "offload"},
        {"ground.frequency": "8 GHz"},
    ),
]
