"""Invalid and ineffective serving keys exit with status 2, and name the key and the fix."""

import pytest
from support import invoke_cli

import uavsim

SCENARIO = """
duration = 2
[ground]
memory = "1 GB"
compute = "20 GMAC/s"
[[uavs]]
count = 2
memory = "1 GB"
compute = "10 GMAC/s"
[[requests]]
model = "alexnet"
source = 0
arrivals = "periodic"
rate = 2
"""
HOST_ERRORS = [
    ("cores=0", "cores", "1"),
    ("cores=1.5", "cores", "integer"),
    ("cores=true", "cores", "integer"),
    ("cores=5000", "cores", "4096"),
    ("batching=8", "batching", "{ max_size = 8, marginal_cost = 0.3 }"),
    ("batching={max_size=8}", "batching.marginal_cost", "missing"),
    ("batching={size=8,marginal_cost=0.3}", "batching.size", "max_size"),
    ("batching={max_size=0,marginal_cost=0.3}", "batching.max_size", "1"),
    ("batching={max_size=8,marginal_cost=-1}", "batching.marginal_cost", "0"),
    ("batching={max_size=8,marginal_cost=30}", "batching.marginal_cost", "1"),
    ("batching={max_size=8,marginal_cost=nan}", "batching.marginal_cost", "nan"),
    ("load_rate=0", "load_rate", "0"),
    ("load_rate=200 MB", "load_rate", "/s"),
    ("load_rate=1 GB/s;placement.weights=per_request", "load_rate", "has no effect"),
]
ERRORS = [
    ('users=[{frequency=1e9,load_rate="1 GB/s"}];placement.weights=per_request', "users.0.load_rate", "has no effect"),
    *[
        (f"{table}.{setting}", f"{table}.{key}", fix)
        for table in ("uavs.0", "ground")
        for setting, key, fix in HOST_ERRORS
    ],
    ("ground={cores=2}", "ground.cores", "has no effect"),
    ("ground={batching={max_size=2,marginal_cost=0}}", "ground.batching", "has no effect"),
    ("format_version=3", "format_version", "2"),
    ("placement.decide=arrivals", "placement.decide", "arrival"),
    ("placement.weights=shared", "placement.weights", "resident"),
    ("placement.cold_start=1", "placement.cold_start", "true"),
    ("placement.cold_start=true;placement.weights=per_request", "placement.cold_start", "has no effect"),
    ("placement.on_infeasible=drop", "placement.on_infeasible", "fail"),
    ("requests.0.source=[]", "requests.0.source", "list"),
    ("requests.0.source=[0,0]", "requests.0.source", "duplicates"),
    ("requests.0.source=[0,2]", "requests.0.source", "1"),
    ("requests.0.source=[0,-1]", "requests.0.source", "UAV index"),
    ("requests.0.source=every", "requests.0.source", '"all"'),
    ("requests.0.rate=0", "requests.0.rate", "0"),
    ("requests.0.rate=1e12", "requests", "Decrease"),
    ("requests.0.offset=-1", "requests.0.offset", "non-negative"),
    ("requests.0.offset=2", "requests.0.offset", "duration"),
    ("requests.0.jitter=5 m", "requests.0.jitter", "s"),
    ("requests.0.jitter=0.1;requests.0.arrivals=poisson", "requests.0.jitter", "has no effect"),
    ("requests.0.input_size=-1", "requests.0.input_size", "0"),
    ("requests.0.input_size=5 GB", "requests.0", "memory"),
    ("requests.0.result_size=3 s", "requests.0.result_size", "B"),
    ("requests.0.deliver_to=1", "requests.0.deliver_to", "source"),
    ("requests.0.on_deadline=cancel", "requests.0.on_deadline", "no `deadline`"),
    ("requests.0.on_deadline=drop;requests.0.deadline=1", "requests.0.on_deadline", "cancel"),
    ("requests.0.queue=lifo", "requests.0.queue", "newest"),
]


@pytest.fixture
def scenario_path(tmp_path):
    (path := tmp_path / "scenario.toml").write_text(SCENARIO)
    return path


@pytest.mark.parametrize(("settings", "key", "fix"), ERRORS)
def test_invalid_value_is_refused(scenario_path, settings, key, fix):
    result = invoke_cli("check", scenario_path, *(f"--set={setting}" for setting in settings.split(";")))
    assert result.exit_code == 2
    assert fix in " ".join(result.output.split()).partition(key)[2]


def test_stored_scenario_omits_load_rate_without_resident_weights(scenario_path, tmp_path):
    overrides = {"placement.weights": "per_request", "placement.solver": "local"}
    result = uavsim.run(scenario_path, overrides=overrides, out=tmp_path / "run", plots=False)
    assert uavsim.run(tmp_path / "run" / "scenario.toml").table("requests").equals(result.table("requests"))


def test_batching_none_disables_batching(scenario_path, tmp_path):
    overrides = {"placement.solver": "local", "uavs.0.batching": "none", "ground.batching": "None"}
    result = uavsim.run(scenario_path, overrides=overrides, out=tmp_path / "run", plots=False)
    assert "batching" not in (tmp_path / "run" / "scenario.toml").read_text()
    assert result.table("requests").equals(uavsim.run(scenario_path, solver="local").table("requests"))
