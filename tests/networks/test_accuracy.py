"""Codecs, exits and variants in scenarios: what is permitted, what they cost, and the accuracy that is reported."""

import numpy as np
import pandas as pd
import pytest
from support import INPUTS_DIRECTORY, make_layer, make_line_scenario

import uavsim
from uavsim.errors import InputError
from uavsim.missions.inference.answers import AnswerRecords
from uavsim.missions.inference.hosts import HostResources
from uavsim.models.accuracy import (
    compute_accuracy,
    find_accuracy_violation,
    list_permitted_alternatives,
    list_permitted_codecs,
)
from uavsim.problems.placement.plan_compiler import compile_plan

CODECS = {"int8": {"width": "8 bit", "accuracy_loss": 0.01}, "sparse": {"ratio": 0.1, "accuracy_loss": [0, 0.1, 0.2]}}
NET = {
    "input": "2 Mbit",
    "layers": [make_layer()] * 3,
    "accuracy": 0.9,
    "codecs": CODECS,
    "exits": {"early": {"after": 0, "compute": "0.5 GMAC", "memory": "1 MB", "output": "1 Mbit", "accuracy": 0.6}},
    "variants": ["small"],
}
SMALL = {"input": "1 Mbit", "layers": [make_layer()], "accuracy": 0.8}


def make_scenario(overrides=None, net=NET, **request_keys):
    requests = [{"model": "net", "source": 0, "arrivals": "times", "times": [0], **request_keys}]
    document = make_line_scenario(2, models={"net": net, "small": SMALL}, requests=requests)
    return uavsim.load_scenario(document, overrides or {})


def build_model(*args, **kwargs):
    return HostResources.from_scenario(make_scenario(*args, **kwargs)).stream_models[0]


def test_losses_of_encoded_cuts_add_up():
    model = build_model()
    assert compute_accuracy(model, [(0, "int8")]) == 0.9  # the input has 8 bits already
    assert compute_accuracy(model, [(1, "int8"), (1, "int8"), (2, "sparse")]) == pytest.approx(0.69)
    assert compute_accuracy(model.slice_layers(2), [(0, "sparse")]) == pytest.approx(0.7)
    assert compute_accuracy(model.exits["early"], [(1, "sparse")]) == pytest.approx(0.5)
    assert compute_accuracy(build_model({"models.net.codecs.int8.accuracy_loss": None}), [(1, "int8")]) is None


def test_encoding_follows_value_bits_and_skips_an_encoded_input():
    model = build_model({"models.net.value_bits": [32, 16, 8], "models.net.codecs.int8.encoding_work": "4 MAC"})
    assert [model.get_encoding("int8", cut) for cut in range(4)] == [
        (0.25, 0.125, 0, 0.01),
        (0.5, 0.25, 0, 0.01),
        None,
        None,
    ]
    assert build_model(input_size="1 kB").get_encoding("sparse", 0) is None
    zoo_model = uavsim.profile("lenet5", activation_width="16 bit", codecs={"int8": {"width": "8 bit"}})
    assert zoo_model.get_encoding("int8", 1).ratio == 0.5


@pytest.mark.parametrize(
    ("min_accuracy", "expected_networks", "expected_codecs"),
    [
        (None, ["net"], ["int8"]),
        (0.8, ["net", "small"], ["int8", "sparse"]),
        (0, ["net", "net/early", "small"], ["int8", "sparse"]),
    ],
)
def test_min_accuracy_selects_permitted_options(min_accuracy, expected_networks, expected_codecs):
    model = build_model(min_accuracy=min_accuracy)
    assert [item.model.name for item in list_permitted_alternatives(model)] == expected_networks
    assert list_permitted_codecs(model) == expected_codecs


def test_violation_names_min_accuracy():
    model, limited_model = build_model(), build_model(min_accuracy=0.88)
    assert find_accuracy_violation(model, model, [(1, "int8"), (2, "int8")]) is None
    assert "min_accuracy" in find_accuracy_violation(model, model, [(1, "sparse")])
    assert "min_accuracy" in find_accuracy_violation(model, model.exits["early"])
    assert find_accuracy_violation(limited_model, limited_model, [(1, "int8"), (2, "int8")]) is None
    assert "is 0.8, but" in find_accuracy_violation(limited_model, limited_model, [(1, "sparse")])


def test_mildest_codec_is_permitted_if_a_loss_is_unknown():
    assert list_permitted_codecs(build_model({"models.net.codecs.sparse.accuracy_loss": None})) == ["int8"]


def test_measured_times_cover_exits_and_variants():
    scenario = make_scenario({"uavs.0.model_times": {"net": 6, "small": 0.5}, "placement.compute_window": "none"})
    resources = HostResources.from_scenario(scenario)
    model, get_costs = resources.stream_models[0], resources.hardware.get_layer_costs
    assert get_costs(model.exits["early"]).time_s[:, 0].tolist() == [2, 1]
    assert get_costs(model.variants["small"]).time_s[:, 0].tolist() == [0.5]


def test_model_is_feasible_if_a_permitted_exit_fits():
    overrides = {"models.net.layers.2.memory": "2 GB", "models.net.variants": None}
    assert build_model(overrides, min_accuracy=0.6).name == "net"
    with pytest.raises(InputError, match="layer 2 of net exceeds"):
        build_model(overrides, min_accuracy=0.7)


def test_resumed_request_has_only_the_losses_of_its_last_plan():
    resources = HostResources.from_scenario(make_scenario(min_accuracy=0))
    model, request_ids = resources.stream_models[0], np.arange(2)
    request = uavsim.problems.Request(model.slice_layers(1), 0)
    plan = uavsim.PlanBuilder(request.model).add_segment(1, 1, codec="int8").add_segment(0, codec="sparse")
    records = AnswerRecords([model], np.zeros(2, int))
    records.record_plan(request_ids, 1, compile_plan(resources.hardware, request, 2, plan.build()))
    records.record_plan(request_ids[1:], 1, None)
    columns = records.build_columns(np.ones(2, bool))
    assert columns["codecs"].to_array().tolist() == ["1:int8 2:sparse", None]
    assert columns["accuracy"] == pytest.approx([0.69, 0.9])


def test_accuracy_is_reported_only_if_stated():
    assert "mean_accuracy" not in uavsim.run(make_line_scenario()).summary
    assert uavsim.run(make_scenario({"models.net.accuracy": None})).summary["mean_accuracy"] is None
    result = uavsim.run(make_scenario())
    assert result.summary["mean_accuracy"] == result.summary["by_model"]["net"]["mean_accuracy"] == 0.9


def test_staged_network_has_the_test_accuracy_of_each_exit():
    files = {"file": INPUTS_DIRECTORY / "staged_stages.json", "exits": INPUTS_DIRECTORY / "staged_exits.csv"}
    model, rows = build_model(net=files), pd.read_csv(files["exits"]).query("split == 'test'")
    networks = [model.exits["stage1"], model.exits["stage2"], model]
    assert [item.accuracy for item in networks] == pytest.approx([rows[f"correct_{k}"].mean() for k in (1, 2, 3)])
    assert [(item.macs, item.cut_bits[-1]) for item in networks] == [(192_288, 192), (576_576, 192), (1_920_864, 192)]


def test_stored_onnx_model_keeps_its_options(tmp_path):
    net = {key: NET[key] for key in ("accuracy", "exits", "variants")} | {"codecs": {"int8": CODECS["int8"]}}
    net |= {"file": INPUTS_DIRECTORY / "smoke_net.onnx", "pixels": 32, "activation_width": "16 bit"}
    uavsim.save(uavsim.run(make_scenario(net=net, min_accuracy=0.5)), tmp_path / "run", plots=False)
    stored_model = HostResources.from_scenario(uavsim.load_scenario(tmp_path / "run/scenario.toml")).stream_models[0]
    model = build_model(net=net, min_accuracy=0.5)
    for name in ("accuracy", "min_accuracy", "codecs", "early_exits", "value_bits"):
        assert getattr(stored_model, name) == getattr(model, name)
    assert list(stored_model.variants) == ["small"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"models.net.accuracy": 71.5}, "net.accuracy: must be a number from 0 to 1"),
        ({"models.net.codecs.sparse.ratio": 4}, "sparse.ratio: must be encoded size / original size"),
        ({"models.net.codecs.sparse.accuracy_loss": [0.1]}, "sparse.accuracy_loss: has 1 entries"),
        ({"models.net.codecs.int8.ratio": 0.5}, "int8.ratio: has no effect"),
        ({"models.net.codecs.int8.cuts": [3]}, "int8.cuts: has the cut 3"),
        ({"models.net.exits.early.after": 3}, "early.after: there is no layer 3"),
        ({"models.net.exits.early.acuracy": 1}, "early.acuracy: is not a known key"),
        ({"models.net.exits": "missing.csv"}, "net.exits: there is no file"),
        ({"models.net.variants": ["smal"]}, 'net.variants: there is no model "smal"'),
        ({"requests.0.min_accuracy": 0.95}, "0.min_accuracy: is 0.95, but the accuracy of net is 0.9"),
        ({"requests.0.min_accuracy": 0.5, "models.small.accuracy": None}, "requires models.small.accuracy"),
    ],
)
def test_invalid_key_is_named(overrides, message):
    with pytest.raises(InputError, match=message):
        build_model(overrides)


def test_run_reports_the_choices_and_latency_of_each_plan():
    def select_plan(problem):
        exit_name, codec = (None, "int8") if problem.situation.time_s < 5 else ("early", None)
        builder = uavsim.PlanBuilder(problem.requests[0].model, exit=exit_name)
        return [builder.add_segment(0, 1).add_segment(1, codec=codec).build()]

    overrides = {"placement.solver": select_plan, "placement.weights": "resident", "placement.decide": "arrival"}
    result = uavsim.run(make_scenario(overrides, min_accuracy=0.6, times=[0, 5]))
    requests = result.tables["requests"]
    assert requests["accuracy"] == pytest.approx([0.89, 0.6])
    assert requests["exit"].to_array().tolist() == [None, "early"]
    assert requests["codecs"].to_array().tolist() == ["1:int8", None]
    assert requests["compute_s"] == pytest.approx([0.3, 0.15])
    assert result.summary["mean_accuracy"] == pytest.approx(0.745)
    # UAV 0 holds one copy of layer 0 for both requests, and its input and output.
    assert result.tables["uavs"]["peak_memory_bytes"][0] == 10_500_000
