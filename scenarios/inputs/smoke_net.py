"""A small network with branches and a skip connection, which outputs a smoke probability per grid cell of an image.

smoke_net.onnx is this module without its weights. To regenerate it: python smoke_net.py
"""

from pathlib import Path

import torch
from torch import nn


def _build_block(in_channels: int, out_channels: int, kernel_size: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2), nn.ReLU())


class SmokeNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(_build_block(3, 16, 5, 4), _build_block(16, 32, 3, 2), _build_block(32, 16, 3, 2))
        self.near, self.far = _build_block(16, 96, 3), _build_block(16, 96, 7)
        self.mix = _build_block(192, 16, 3)
        self.head = nn.Sequential(
            _build_block(16, 256, 5, 2), _build_block(256, 256, 3), nn.Conv2d(256, 1, 1), nn.Sigmoid()
        )

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        features = self.stem(image)
        context = self.mix(torch.cat([self.near(features), self.far(features)], dim=1))
        probabilities: torch.Tensor = self.head(features + context)
        return probabilities


if __name__ == "__main__":
    import onnx

    path = Path(__file__).with_suffix(".onnx")
    dynamic_axes = {"image": {0: "batch", 2: "height", 3: "width"}}
    torch.onnx.export(
        SmokeNet(), (torch.rand(1, 3, 64, 64),), path, input_names=["image"], dynamic_axes=dynamic_axes, dynamo=False
    )
    model = onnx.load(path)
    for weight in model.graph.initializer:
        onnx.external_data_helper.set_external_data(weight, "smoke_net.weights")
        weight.ClearField("raw_data")
    onnx.save(model, path)
