"""CSV tables of measured layer times."""

import pytest
from support import make_layer, make_line_scenario, make_timed_requests, simulate_requests

import uavsim
from uavsim.errors import InputError
from uavsim.missions.inference.layer_times import read_layer_times
from uavsim.models import Layer, ModelProfile

NAMED_LAYER_MODEL = ModelProfile("my_net", 8, tuple(Layer(1, 1, 1, name) for name in ("conv1", "conv2", "dense")))
DUPLICATE_NAME_MODEL = ModelProfile("other", 8, (Layer(1, 1, 1, "twin"), Layer(1, 1, 1, "twin")))


def write_times_file(directory, text):
    path = directory / "times.csv"
    path.write_bytes(text.encode())
    return path


@pytest.mark.parametrize(
    "text",
    [
        "model,layer,time_s\nmy_net,0,0.0015\nmy_net,1,0.02\nmy_net,2,0.3\n",
        "layer,time_ms\n1,1.5\n2,20\n3,300\n",
        "layer,latency_us\ndense,300000\nCONV1,1500\nconv_2,20000\ntotal,321500\n",
        "Layer,Time (µs),MACs\n0 conv1,1500,7\n1 conv2,20000,7\n2 dense,300000,7\n",
        "layer,time\n0,1.5 ms\n1,20ms\n2,0.3 s\n",
        "network,layer,time_ms\nmy_net,0,1.5 ms\nmy_net,1,20 ms\nmy_net,2,300 ms\nbig,0,1 ms\n",
        "layer,std_ms,timeMs\n0.0,9,1.5\n1.0,9,20\n2.0,9,300\n",
        "\ufeffBoard\r\n\r\nModel;Layer;Time [ms]\r\nMy-Net;0;1,5\r\n;;\r\nMy-Net;1;20\r\nbig;9;1\r\nMy-Net;2;300\r\n",
    ],
)
def test_table_formats_give_the_same_times(text, tmp_path):
    assert read_layer_times(write_times_file(tmp_path, text), [NAMED_LAYER_MODEL])["my_net"] == pytest.approx(
        [0.0015, 0.02, 0.3]
    )


@pytest.mark.parametrize(
    ("text", "models", "message"),
    [
        ("layer,time\n0,1.5\n1,20\n2,300\n", [NAMED_LAYER_MODEL], 'line 2 has "1.5", with no unit'),
        ("layer,cpu_ms,gpu_ms\n0,1,2\n", [NAMED_LAYER_MODEL], "cpu_ms or gpu_ms"),
        ("layer,macs\n0,1\n", [NAMED_LAYER_MODEL], "no time column"),
        ("layer,time_s\n0,1\n2,1\n", [NAMED_LAYER_MODEL], "no time for layer 1 conv2"),
        ("layer,time_s\n1,1\n2,1\n", [NAMED_LAYER_MODEL], "no time for layer 0 conv1"),
        ("layer,time_s\n0,1\n1,1\n2,1\n3,1\n", [NAMED_LAYER_MODEL], 'line 5 has "3", which matches no layer'),
        ("layer,time_s\n0 conv2,1\n", [NAMED_LAYER_MODEL], "matches no layer"),
        ("layer,time_s\n0,1\nconv1,2\n", [NAMED_LAYER_MODEL], "lines 2 and 3 both refer to layer 0"),
        ("layer,time_s\n0,-1\n", [NAMED_LAYER_MODEL], "line 2 has -1 s"),
        ("layer,time_s\ntwin,1\n", [DUPLICATE_NAME_MODEL], "several layers"),
        ("layer,time_s\n0,1\n", [NAMED_LAYER_MODEL, DUPLICATE_NAME_MODEL], "has no `model` column"),
        ("model,layer,time_s\nmy_nett,0,1\n", [NAMED_LAYER_MODEL], 'no times for my_net. Did you mean "my_nett"'),
        ("model,layer,time_s\nmy_net,0,1\n,1,1\n", [NAMED_LAYER_MODEL], "line 3 is empty"),
    ],
)
def test_ambiguous_or_incomplete_table_is_rejected(text, models, message, tmp_path):
    with pytest.raises(InputError, match=rf"times\.csv.*{message}"):
        read_layer_times(write_times_file(tmp_path, text), models)


def make_two_model_scenario(tmp_path, **uav_config):
    scenario = make_line_scenario(
        requests=[make_timed_requests([0]), make_timed_requests([5]) | {"model": "unmeasured"}]
    )
    scenario["models"]["unmeasured"] = scenario["models"]["net"]
    scenario["uavs"] = [
        {"memory": "1 GB", "layer_times": write_times_file(tmp_path, "model,layer,time_s\nnet,0,0.37\n"), **uav_config}
    ]
    return scenario


def test_unmeasured_model_falls_back_to_compute_rate(tmp_path):
    requests = simulate_requests(make_two_model_scenario(tmp_path, compute="10 GMAC/s"))
    assert [request["compute_s"] for request in requests] == pytest.approx([0.37, 0.1])
    with pytest.raises(InputError, match=r"uavs\.0\.layer_times: has no times for unmeasured"):
        uavsim.run(make_two_model_scenario(tmp_path))


def test_compute_window_uses_measured_times(tmp_path):
    """Four layers of 0.25 s fill a window of 1 s, regardless of their MAC counts."""
    scenario = make_line_scenario(requests=[make_timed_requests([0] * 5)])
    scenario["uavs"][0]["layer_times"] = write_times_file(tmp_path, "layer,time_s\n0,0.25\n")
    assert [request["wait_s"] for request in simulate_requests(scenario)] == [0, 0, 0, 0, 1]
    write_times_file(tmp_path, "layer,time_s\n0,1.25\n")
    with pytest.raises(InputError, match=r"requires at least 1\.25 s\. Increase placement\.compute_window"):
        uavsim.run(scenario)


def test_greedy_solver_finds_only_feasible_host_order(tmp_path):
    """The two UAVs have equal memory and budgets, and UAV 1 is too slow for the second layer."""
    (tmp_path / "other.csv").write_text("layer,time_s\n0,0.9\n1,0.9\n")
    paths = [write_times_file(tmp_path, "layer,time_s\n0,0.2\n1,1.5\n"), tmp_path / "other.csv"]
    uavs = [{"memory": "1 GB", "layer_times": path} for path in paths[::-1]]
    layers = [make_layer(memory="900 MB"), make_layer()]
    (request,) = simulate_requests(make_line_scenario(layers=layers, uavs=uavs), solver="greedy")
    assert request["hosts"] == "1 0"


def test_saved_run_bundles_layer_time_files(tmp_path):
    result = uavsim.run("measured_hardware", overrides={"duration": 2}, out=tmp_path / "run", plots=False)
    assert result.table("requests")["compute_s"].tolist() == pytest.approx([0.0761] * result.summary["requests"])
    assert uavsim.run(tmp_path / "run" / "scenario.toml").table("uavs").equals(result.table("uavs"))
