"""Says what an image shows, with a ResNet-18 written in NumPy and `planner` on timm's weights.

pip install ".[examples]"
python examples/classify_image.py photo.jpg
"""

import json
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import planner as pl

MODEL = "timm/resnet18.a1_in1k"
LABELS = "microsoft/resnet-50"
"""Its configuration names ImageNet's classes, which timm's doesn't."""


def resnet18(weights: dict[str, np.ndarray], x: Any) -> Any:
    """Planning folds each batch norm, sum and ReLU into the convolution before it."""

    def layer(x: Any, convolution: str, norm: str, stride: int = 1) -> Any:
        w = weights[f"{convolution}.weight"]
        scale, shift, mean, variance = (
            weights[f"{norm}.{name}"][:, None, None]
            for name in ("weight", "bias", "running_mean", "running_var")
        )
        y = pl.conv2d(x, w, stride=stride, padding=w.shape[-1] // 2)
        return (y - mean) / np.sqrt(variance + 1e-5) * scale + shift

    x = pl.max_pool2d(pl.relu(layer(x, "conv1", "bn1", 2)), 3, 2, 1)
    for block in (f"layer{stage}.{index}" for stage in range(1, 5) for index in range(2)):
        shortcut, stride = x, 1
        if f"{block}.downsample.0.weight" in weights:
            stride = 2
            shortcut = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = pl.relu(layer(x, f"{block}.conv1", f"{block}.bn1", stride))
        x = pl.relu(layer(x, f"{block}.conv2", f"{block}.bn2") + shortcut)
    return pl.softmax(x.mean((2, 3)) @ weights["fc.weight"].T + weights["fc.bias"])


def pixels(path: Path, settings: dict[str, Any]) -> np.ndarray:
    """The middle of the image, scaled as in training, as a batch of one."""
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file).convert("RGB")
    side = settings["input_size"][-1]
    whole = round(side / settings["crop_pct"])
    margin = (whole - side) // 2
    values = np.asarray(ImageOps.fit(image, (whole, whole)))[margin:, margin:][:side, :side] / 255
    values = (values - settings["mean"]) / settings["std"]
    return np.ascontiguousarray(values.transpose(2, 0, 1)[None], np.float32)


def configuration(model: str) -> dict[str, Any]:
    return json.loads(Path(hf_hub_download(model, "config.json")).read_text())


def main(
    image: Annotated[Path, typer.Argument(exists=True, dir_okay=False)], device: str = "auto"
) -> None:
    weights = load_file(hf_hub_download(MODEL, "model.safetensors"))
    x = pixels(image, configuration(MODEL)["pretrained_cfg"])
    (chances,) = pl.plan(lambda x: resnet18(weights, x), x, device=device)(x)
    labels = configuration(LABELS)["id2label"]
    for index in np.argsort(-chances)[:5]:
        print(f"{chances[index]:6.1%}  {labels[str(index)]}")


if __name__ == "__main__":
    typer.run(main)
