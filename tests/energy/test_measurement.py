"""Measurement of layer times. A simulated clock replaces the real one where a test asserts a time."""

import json

import pytest
import torch
from support import REPOSITORY_ROOT, invoke_cli, make_line_scenario
from torch import nn

import uavsim
from uavsim import measure_layers
from uavsim.models import BUILTIN_ARCHITECTURES, timing
from uavsim.models.torch import execution
from uavsim.models.torch.builtin import build_builtin_network

SMOKE_NET_PATH = REPOSITORY_ROOT / "scenarios" / "inputs" / "smoke_net.onnx"
MODULE_CODE = (
    "from torch import nn\nnet = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.LazyLinear(2))\n"
)


@pytest.mark.parametrize(
    ("model", "arguments", "name", "model_table"),
    [
        ("lenet5", [], "lenet5", {}),
        ("yolov8n", ["--pixels", 64, "--set", "max_layers=5"], "yolov8n", {"pixels": 64, "max_layers": 5}),
        (SMOKE_NET_PATH, ["--pixels", 64], "smoke_net", {"file": str(SMOKE_NET_PATH), "pixels": 64}),
        ("module.py:net", ["--pixels", 8, "--name", "=a, b"], "=a, b", {"file": "module.py:net", "pixels": 8}),
    ],
)
def test_scenario_reads_measured_file(model, arguments, name, model_table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "module.py").write_text(MODULE_CODE)
    result = invoke_cli("profile", model, *arguments, "--measure", "--repeats", 1, "--out", "times.csv", "--json")
    measurement = json.loads(result.stdout)
    scenario = make_line_scenario(models={name: model_table}, requests=[{"model": name, "source": 0}], duration=1)
    scenario["uavs"][0] = {"memory": "1 GB", "layer_times": "times.csv"}
    scenario["placement"] |= {"compute_window": "none"}
    busy_s = uavsim.run(scenario).table("uavs")["busy_s"].item()
    assert busy_s == pytest.approx(measurement["network_time_s"], abs=1e-8)
    assert min(measurement["times_s"]) > 0


def test_times_are_medians_by_layer_after_warm_up(monkeypatch):
    """Only the two slow operators advance the clock. The warm-up and one timed run are 100 times slower."""
    clock = {"time_s": 0.0, "call_count": 0}

    @torch.library.custom_op("uavsim_test::delay", mutates_args=())
    def delay(data: torch.Tensor, duration_s: float) -> torch.Tensor:
        clock["time_s"] += duration_s * (100 if clock["call_count"] <= 9 else 1)
        return data.clone()

    class Network(nn.Module):
        def forward(self, data):
            clock["call_count"] += 1
            return delay(delay(data, 1.0).relu(), 3.0)

    for module in (timing, execution):
        monkeypatch.setattr(module, "perf_counter", lambda: clock["time_s"])
    thread_count, network = torch.get_num_threads(), Network()
    result = measure_layers(network, input_shape=[1, 4], operator_costs={"delay": 1}, repeats=3, threads=3)
    assert (result.times_s.tolist(), result.network_time_s, result.unscaled_sum_s) == ([1, 3], 4, 4)
    assert (result.thread_count, torch.get_num_threads(), network.training) == (3, thread_count, True)


@pytest.mark.parametrize(("name", "pixels"), [("lenet5", 32), ("resnet50", 32), ("mobilenetv2", 32), ("yolov8n", 64)])
def test_builtin_network_performs_macs_of_its_profile(name, pixels):
    from torch.utils.flop_counter import FlopCounterMode

    network = build_builtin_network(BUILTIN_ARCHITECTURES[name], pixels)
    with FlopCounterMode(display=False) as counter:
        (output,) = network.run_inference().values()
    assert (tuple(output.shape), output.isfinite().all()) == (network.graph.outputs[0].shape, True)
    assert counter.get_total_flops() / 2 == pytest.approx(uavsim.profile(name, pixels).macs, rel=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lenet5", "--threads", 2], "--threads has no effect without --measure"),
        (["lenet5", "--measure", "--repeats", 0], "repeats: must be an integer from 1"),
        (["lenet5", "--measure", "--set", "weight_width=8 bit"], "weight_width: has no effect"),
        (["lenet5", "--measure", "--out", "missing/times.csv"], "missing: is not a directory"),
        (["lenet5", "--measure", "--out", "costs.json", "--force"], "costs.json: already exists"),
        (["costs.json", "--measure"], "has only layer costs"),
        (["vgg16", "--measure", "--pixels", 4096], "but the limit is"),
        (["lenet", "--measure"], 'Did you mean "lenet5"'),
    ],
)
def test_invalid_measurement_is_rejected(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "costs.json").write_text("{}")
    result = invoke_cli("profile", *arguments)
    assert (result.exit_code, message in result.output) == (2, True)


def test_earlier_measurement_is_replaced_only_with_force(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exit_codes = [invoke_cli("profile", "lenet5", "--measure", *flags).exit_code for flags in ([], [], ["--force"])]
    assert exit_codes == [0, 2, 0]
    assert (tmp_path / "lenet5_times.csv").read_text().splitlines()[1].startswith("lenet5,0 conv1,")


def test_devices_command_lists_figures_with_sources():
    output = invoke_cli("devices").output
    assert all(text in output for text in ("jetson_orin_nano", "29.8 ms", "TensorRT, FP16, 224 px", "torch2trt"))
