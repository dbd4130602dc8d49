"""Fifteen networks with random weights, as ONNX files. It needs torchvision and transformers."""

import warnings
from pathlib import Path
from typing import Any

_IMAGES = {
    "resnet18": 16,
    "resnext50_32x4d": 8,
    "vgg16": 4,
    "densenet121": 8,
    "googlenet": 16,
    "squeezenet1_1": 32,
    "mobilenet_v2": 32,
    "mobilenet_v3_large": 1,
    "efficientnet_b0": 16,
    "regnet_y_800mf": 4,
    "convnext_tiny": 16,
    "vit_b_16": 4,
}
"""torchvision's, each with its batch."""
_TEXTS = {"Bert": (8, 128), "GPT2": (1, 512), "Llama": (2, 256)}
"""transformers', each with the shape of its tokens."""
_SMALLER = {"Llama": {"hidden_size": 1024, "intermediate_size": 2816, "num_hidden_layers": 6}}
NAMES = (*_IMAGES, *_TEXTS)

Size = tuple[int, ...]
"""A batch, and for a text its tokens."""


def exported(name: str, folder: Path, size: Size | None = None, dtype: str = "float32") -> Path:
    """A file that is there already is kept."""
    stem = name if size is None else "_".join(map(str, (name, *size, dtype)))
    if not (path := folder / f"{stem}.onnx").exists():
        import torch

        folder.mkdir(parents=True, exist_ok=True)
        options = {"opset_version": 22} if dtype == "bfloat16" else {}
        with warnings.catch_warnings(action="ignore"):
            module, example = network(name, size, dtype)
            torch.onnx.export(
                module, (example,), path, external_data=False, verbose=False, **options
            )
    return path


def unmasked(module: Any) -> Any:
    """While a CUDA graph is captured, transformers writes its masks out, which rules the fastest
    attention out. It makes none for an attention that it doesn't know."""
    if hasattr(module, "model"):
        from transformers import AttentionInterface
        from transformers.integrations.sdpa_attention import sdpa_attention_forward

        AttentionInterface.register("unmasked", sdpa_attention_forward)
        module.model.config._attn_implementation = "unmasked"
    return module


def network(name: str, size: Size | None = None, dtype: str = "float32") -> tuple[Any, Any]:
    """A module, which has the same weights each time, and its input."""
    import torch

    torch.manual_seed(0)
    kind = getattr(torch, dtype)
    if name not in _TEXTS:
        import torchvision

        module, (batch,) = torchvision.models.get_model(name), size or (_IMAGES[name],)
        if name.startswith("vit"):  # Its head starts as zeros.
            module.heads.head.reset_parameters()
        return module.to(kind).eval(), torch.randn(batch, 3, 224, 224).to(kind)
    import transformers

    class LastStates(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            kind = getattr(transformers, f"{name}Model")
            self.model = kind(kind.config_class(use_cache=False, **_SMALLER.get(name, {})))

        def forward(self, tokens: Any) -> Any:
            return self.model(input_ids=tokens).last_hidden_state

    return LastStates().to(kind).eval(), torch.randint(1000, size or _TEXTS[name])
