"""The key cases of models."""

from scenario.key_case import HARDWARE, INFERENCE, KeyCase, prefix_keys
from support import make_layer

_LAYER = make_layer(output="10 kbit")
_CONVOLUTION = _LAYER | {"input_grid": [32, 32], "windows": [{"kernel": 5}]}
CASES = [
    KeyCase(
        "built-in model",
        INFERENCE,
        {"models.net": {"base": "alexnet"}, "uavs": [HARDWARE | {"memory": "1 B"}, HARDWARE, HARDWARE]},
        prefix_keys("models.net", base="mobilenetv2", pixels=256)
        | prefix_keys("models.net", weight_width="8 bit", activation_width="8 bit", input_width="16 bit"),
    ),
    KeyCase(
        "model split evenly",
        INFERENCE,
        {"models.net": {"base": "alexnet"}, "placement.solver": "layer_avg"},
        {"models.net.max_layers": 2},
    ),
    KeyCase("detector", INFERENCE, {"models.net": {"base": "yolov8n", "pixels": 64}}, {"models.net.nms": False}),
    KeyCase("json model", INFERENCE, {"models.net": {"file": "staged_stages.json"}}, {"models.net.file": "net.json"}),
    KeyCase(
        "onnx",
        INFERENCE,
        {"models.net": {"file": "smoke_net.onnx", "input_shape": [1, 3, 64, 64]}},
        prefix_keys("models.net", input_shape=[1, 3, 128, 128], operator_costs={"Relu": "0.1 GMAC"}),
    ),
    KeyCase(
        "onnx with shapes",
        INFERENCE,
        {"models.net": {"file": "smoke_net.onnx", "shapes": {"image": [1, 3, 64, 64]}}},
        {"models.net.shapes": {"image": [1, 3, 128, 128]}},
    ),
    KeyCase(
        "inline geometry",
        INFERENCE,
        {"models.net.layers": [_CONVOLUTION, _LAYER | {"units": 30}], "placement.solver": "modnn"},
        prefix_keys("models.net.layers.0.windows.0", kernel=9, stride=3, padding=3, dilation=2)
        | {"models.net.layers.0.input_grid": [16, 16], "models.net.layers.1.units": 2},
    ),
    KeyCase(
        "stored geometry",
        INFERENCE,
        {
            "models.net.layers": [_LAYER, _LAYER | {"geometry": '{"sharding": {"unit_count": 30}}'}],
            "placement.solver": "modnn",
        },
        {"models.net.layers.1.geometry": '{"sharding": {"unit_count": 2}}'},
    ),
]
