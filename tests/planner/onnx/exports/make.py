"""Writes the models in this folder: small networks with random weights, as PyTorch's two exporters
give them. It needs torch and onnxscript, which the tests don't."""

from pathlib import Path

import onnx
import torch
from torch import nn
from torch.nn import functional


def normed(inputs, outputs, taps, stride=1, groups=1):
    norm = nn.BatchNorm2d(outputs)
    nn.init.normal_(norm.running_mean, std=0.2)
    convolution = nn.Conv2d(inputs, outputs, taps, stride, taps // 2, groups=groups, bias=False)
    nn.init.kaiming_normal_(convolution.weight)
    return nn.Sequential(convolution, norm)


class ResNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(normed(3, 8, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        self.same = nn.Sequential(normed(8, 8, 3), nn.ReLU(), normed(8, 8, 3))
        self.down = nn.Sequential(normed(8, 12, 3, 2), nn.ReLU(), normed(12, 12, 3))
        self.shortcut = normed(8, 12, 1, 2)
        self.fc = nn.Linear(12, 5)

    def forward(self, x):
        x = self.stem(x)
        x = torch.relu(x + self.same(x))
        x = torch.relu(self.shortcut(x) + self.down(x))
        return self.fc(functional.adaptive_avg_pool2d(x, 1).flatten(1))


class MobileNet(nn.Module):
    """A block of version 2, and one of version 3."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(normed(3, 8, 3, 2), nn.Hardswish())
        self.two = nn.Sequential(
            normed(8, 16, 1), nn.ReLU6(), normed(16, 16, 3, groups=16), nn.ReLU6(), normed(16, 8, 1)
        )
        self.three = nn.Sequential(normed(8, 16, 1), nn.SiLU(), normed(16, 16, 5, 2, groups=16))
        self.excite = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), nn.Conv2d(16, 4, 1), nn.ReLU(), nn.Conv2d(4, 16, 1)
        )
        self.head = nn.Sequential(nn.Dropout(), nn.Linear(16, 5))

    def forward(self, x):
        x = self.stem(x)
        x = self.three(x + self.two(x))
        return self.head((x * functional.hardsigmoid(self.excite(x))).mean((2, 3)))


class ViT(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, 16, 8, 8)
        self.token = nn.Parameter(torch.randn(1, 1, 16))
        self.places = nn.Parameter(torch.randn(1, 17, 16))
        self.layer = nn.TransformerEncoderLayer(
            16, 2, 32, activation="gelu", batch_first=True, norm_first=True
        )
        self.head = nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 5))

    def forward(self, x):
        x = self.patches(x).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1) + self.places
        return self.head(self.layer(x)[:, 0])


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList(normed(n, 6, 3) for n in (3, 6, 6, 6))
        self.spread = nn.ConvTranspose2d(6, 6, 3, 2, 1, output_padding=1)
        self.up = nn.ModuleList(nn.Conv2d(12, 6, 3, padding=1) for _ in range(3))
        self.norm = nn.GroupNorm(2, 6)

    def forward(self, x):
        skips = []
        for layer in self.down[:-1]:
            skips.append(torch.relu(layer(x)))
            x = functional.max_pool2d(skips[-1], 2)
        x = self.down[-1](x)
        ways = (
            self.spread,
            lambda x: functional.interpolate(x, scale_factor=2),
            lambda x: functional.interpolate(x, skips[0].shape[2:], mode="bilinear"),
        )
        for way, layer, skip in zip(ways, self.up, skips[::-1], strict=True):
            x = functional.leaky_relu(layer(torch.cat([way(x), skip], 1)))
        return self.norm(x)


class Signal(nn.Module):
    """In one dimension."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Flatten(2), nn.Conv1d(3, 6, 5, 2, 4, 2), nn.BatchNorm1d(6), nn.ReLU()),
            *(nn.MaxPool1d(3, 2, ceil_mode=True), nn.ConvTranspose1d(6, 4, 4, 2, 1, groups=2)),
            nn.AvgPool1d(5, 4, ceil_mode=True),
        )

    def forward(self, x):
        return self.layers(x)


if __name__ == "__main__":
    ways = {
        "script": {"dynamo": False, "opset_version": 14, "dynamic_axes": {"input": {0: "batch"}}},
        "dynamo": {"external_data": False, "dynamic_shapes": ({0: "batch"},)},
    }
    for kind in (ResNet, MobileNet, ViT, UNet, Signal):
        for exporter, options in ways.items():
            torch.manual_seed(0)
            path = Path(__file__).with_name(f"{kind.__name__.lower()}_{exporter}.onnx")
            example = (torch.zeros(2, 3, 32, 32),)
            torch.onnx.export(kind().eval(), example, path, input_names=["input"], **options)
            # Exporters note the paths of the source files.
            model = onnx.load(path)
            graph = model.graph
            for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
                part.ClearField("metadata_props")
                part.ClearField("doc_string")
            onnx.save(model, path)
