"""Device presets, whole-model times and data-sheet speeds."""

import pytest
from scenario.key_case import FEDERATED, SCENARIOS_BY_MISSION, copy_with_overrides
from support import invoke_cli, make_layer, make_line_scenario

import uavsim
from uavsim.errors import InputError
from uavsim.scenario import build_bundle, devices, load_scenario

NANO = {"device": "jetson_nano"}
RESNET50_MACS = 4_089_184_256


def make_host_scenario(host_keys, model="resnet50", request_count=1, **tables):
    stream = {"model": model, "source": 0, "arrivals": "times", "times": [0] * request_count}
    return {
        "duration": 20,
        "uavs": [{"positions": [[10, 0, 10]], **host_keys}],
        "radio": {"model": "fixed", "rate": "1000 Tbit/s"},
        "requests": [stream],
        "placement": {"solver": "local", "decide": "arrival", "compute_window": "none"},
    } | tables


def simulate_latency_s(*args, **kwargs):
    return uavsim.run(make_host_scenario(*args, **kwargs)).summary["mean_latency_s"]


def get_layer_times_s(scenario):
    """Return the times by layer and host that a solver receives for the first request."""
    times_s = []

    def record_times(problem):
        times_s.append(problem.costs(problem.requests[0].model).time_s)
        return [None] * len(problem.requests)

    uavsim.run(scenario | {"duration": 1, "drain": 0}, solver=record_times)
    return times_s[0]


@pytest.mark.parametrize(
    ("device", "model", "expected_s"),
    [
        ("raspberry_pi_4", "vgg16", 0.98865),
        ("Raspberry Pi 5", "yolov8n", 0.09428),
        ("jetson-nano", "ResNet50", 0.0298),
        ("jetson_orin_nano", "yolov8n", 0.00443),
    ],
)
def test_preset_gives_published_latency_and_throughput(device, model, expected_s):
    result = uavsim.run(make_host_scenario({"device": device}, model, request_count=4))
    expected_latencies_s = [expected_s * position for position in (1, 2, 3, 4)]
    assert sorted(result.table("requests")["latency_s"]) == pytest.approx(expected_latencies_s, rel=1e-4)


def test_presets_have_sources_and_match_builtin_models():
    for device in devices.load_device_presets().values():
        assert set(device.sources) == set(device.model_dump()) - {"description", "sources", "times"}
        for name, published in device.times.items():
            assert published.source
            assert " px" in published.method
            assert published.macs == uavsim.profile(name).macs


def test_published_time_requires_same_architecture_and_size():
    median_macs_per_s = (4_371_993_600 / 0.0526 + RESNET50_MACS / 0.0298) / 2
    models = {"same": {"base": "resnet50"}, "resnet50": {"pixels": 448}}
    assert simulate_latency_s(NANO, "same", models=models) == pytest.approx(0.0298)
    expected_s = uavsim.profile("resnet50", 448).macs / median_macs_per_s
    assert simulate_latency_s(NANO, "resnet50", models=models) == pytest.approx(expected_s)


def test_other_keys_override_device():
    assert simulate_latency_s(NANO | {"compute": RESNET50_MACS}) == pytest.approx(1)
    assert simulate_latency_s(NANO | {"model_times": {"resnet50": "4 ms"}}) == pytest.approx(0.004)
    for power_keys, expected_w in (({}, 12), ({"compute_power": 3}, 3)):
        summary = uavsim.run(make_host_scenario({"device": "raspberry_pi_5", **power_keys}, "yolov8n")).summary
        assert summary["compute_j"] == pytest.approx(expected_w * 0.09428)
    with pytest.raises(InputError, match="largest memory is 1 MB"):
        uavsim.run(make_host_scenario(NANO | {"memory": "1 MB"}))


@pytest.mark.parametrize(("key", "value"), [("device", "raspberry_pi_5"), ("frequency", "2 GHz")])
def test_stored_scenario_takes_the_default_power_of_an_overriding_key(key, value, tmp_path):
    host = {"memory": "1 GB", "compute": 1e10}
    scenario = load_scenario(make_host_scenario(host, users=[host]))
    (path := tmp_path / "scenario.toml").write_bytes(build_bundle(scenario)["scenario.toml"])
    stored = load_scenario(path, {f"uavs.0.{key}": value, f"users.0.{key}": value})
    expected_w = {"device": 12, "frequency": 1e-28 * 2e9**3}[key]
    assert [stored.uavs[0].compute_w, stored.users[0].compute_w] == pytest.approx([expected_w] * 2)


def test_cores_scale_published_times_but_not_stated_times():
    assert get_layer_times_s(make_host_scenario(NANO | {"cores": 4})).sum() == pytest.approx(4 * 0.0298)
    stated_keys = NANO | {"cores": 4, "model_times": {"resnet50": "4 ms"}}
    assert get_layer_times_s(make_host_scenario(stated_keys)).sum() == pytest.approx(0.004)


def test_cores_keep_throughput_and_energy_of_device():
    summary = uavsim.run(make_host_scenario(NANO | {"cores": 4}, request_count=4)).summary
    assert (summary["mean_latency_s"], summary["compute_j"]) == pytest.approx((4 * 0.0298, 4 * 0.0298 * 10))


def test_stored_scenario_does_not_depend_on_presets(tmp_path, monkeypatch):
    scenario = make_host_scenario({"device": "raspberry_pi_4"}, ground={"device": "jetson_nano"})
    expected = uavsim.run(scenario, out=tmp_path, plots=False).summary
    switched = load_scenario(tmp_path / "scenario.toml", {"uavs.0.device": "raspberry_pi_5"}).uavs[0]
    assert (switched.memory_bytes, switched.compute_w) == (8e9, 12)
    monkeypatch.setattr(devices, "load_device_presets", dict)
    summary = uavsim.run(tmp_path / "scenario.toml").summary
    assert all(summary[name] == expected[name] for name in ("mean_latency_s", "compute_j"))


@pytest.mark.parametrize(("macs", "expected_s"), [((1, 0, 3), [0.1, 0, 0.3]), ((0, 0), [0.2, 0.2])])
def test_model_time_is_spread_by_macs(macs, expected_s):
    ground = {"memory": "1 GB", "model_times": {"NET": "400 ms", "vgg16": "1 s"}}
    scenario = make_line_scenario(layers=[make_layer(layer_macs) for layer_macs in macs], ground=ground)
    assert get_layer_times_s(scenario)[:, 1].tolist() == pytest.approx(expected_s)


@pytest.mark.parametrize(
    ("compute_keys", "expected_macs_per_s"),
    [
        ({"compute": "40 TOPS", "compute_efficiency": 0.05}, 1e12),
        ({"compute": "40 TOP/s", "compute_efficiency": 0.05, "flops_per_mac": 1}, 2e12),
        ({"compute": "472 GFLOPS", "flops_per_mac": 2}, 236e9),
    ],
)
def test_data_sheet_speed_is_converted(compute_keys, expected_macs_per_s):
    latency_s = simulate_latency_s({"memory": "1 GB", **compute_keys})
    assert latency_s == pytest.approx(RESNET50_MACS / expected_macs_per_s)


@pytest.mark.parametrize("extra_arguments", [[], ["--set", "uavs.0.flops_per_mac=2"]])
def test_tops_without_efficiency_exits_with_cause(extra_arguments):
    result = invoke_cli("check", "fire_15uav", "--set", "uavs.0.compute=40 TOPS", *extra_arguments)
    assert result.exit_code == 2
    assert all(text in result.output for text in ("uavs.0.compute", "peak", "`device`", "compute_efficiency"))


@pytest.mark.parametrize(
    ("host_keys", "message"),
    [
        ({"device": "jetson_nona"}, 'device: there is no preset.*Did you mean "jetson_nano"'),
        ({"device": {"memory": "1 GB", "compute_power": 1, "times": {}}}, "device.times"),
        (NANO | {"compute_efficiency": 0.5}, "compute_efficiency: has no effect"),
        (NANO | {"model_times": {"resnet5": 1}}, 'model_times: there is no model.*Did you mean "resnet50"'),
        (NANO | {"model_times": {"vgg16": 1}}, "model_times: has no time for resnet50"),
        (NANO | {"model_times": {"resnet50": 1, "ResNet-50": 2}}, "two times for resnet50"),
        (NANO | {"model_times": {"resnet50": "0 ms"}}, "must be positive"),
        ({"model_times": {"resnet50": 1}}, "memory: is missing"),
    ],
)
def test_invalid_host_keys_are_rejected(host_keys, message):
    with pytest.raises(InputError, match=message):
        uavsim.run(make_host_scenario(host_keys))


def test_unmeasured_model_requires_compute():
    scenario = make_host_scenario({"memory": "1 GB", "model_times": {"resnet50": 1}})
    scenario["requests"].append({"model": "lenet5", "source": 0})
    with pytest.raises(InputError, match=r"uavs\.0\.model_times: has no times for lenet5"):
        uavsim.run(scenario)


@pytest.mark.parametrize(
    ("mission", "key", "value"),
    [
        ("federated", "uavs.0.model_times", {"net": 1}),
        ("federated", "uavs.0.load_rate", "1 MB/s"),
        ("federated", "uavs.0.cores", 2),
        ("staged", "uavs.0.batching", {"max_size": 2, "marginal_cost": 0.5}),
        ("split", "ground.model_times", {"net": 1}),
        ("split", "uavs.0.device", "jetson_nano"),
        ("split", "uavs.0.cores", 2),
    ],
)
def test_mission_rejects_host_key_that_it_ignores(mission, key, value, tmp_path):
    for name in ("exits.csv", "staged_stages.json", "buoys.safetensors", "synthetic_river.csv"):
        (tmp_path / name).touch()
    with pytest.raises(InputError, match="has no effect") as error_info:
        load_scenario(copy_with_overrides(SCENARIOS_BY_MISSION[mission], {key: value}, tmp_path))
    assert error_info.value.key == key


def test_federated_mission_uses_sustained_speed_of_device(tmp_path):
    scenario = FEDERATED | {"uavs": [{"count": 3, "device": "raspberry_pi_5"}]}
    uavsim.run(scenario, out=tmp_path, plots=False)
    speeds = uavsim.run(tmp_path / "scenario.toml").table("uavs")["macs_per_s"]
    assert speeds.tolist() == pytest.approx([4_371_993_600 / 0.09428] * 3)
