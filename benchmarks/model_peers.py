"""ResNet-50 and MiniLM in PyTorch, and the other runtimes' fastest ways to run a model."""

import copy
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import nn
from torch.nn import functional

from benchmarks.contest import Contestant
from kernels_cl.operand import widened

_SPINS_S = 0.3
_HEADS = 12


class _Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            *(*_normed(inputs, width, 1), nn.ReLU(inplace=True)),
            *(*_normed(width, width, 3, stride), nn.ReLU(inplace=True)),
            *_normed(width, 4 * width, 1),
        )
        self.shortcut = nn.Sequential(
            *_normed(inputs, 4 * width, 1, stride) * (inputs != 4 * width)
        )

    def forward(self, x: Any) -> Any:
        return self.branch(x).add_(self.shortcut(x)).relu_()


def _normed(inputs: int, outputs: int, taps: int, stride: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, taps, stride, taps // 2, bias=False)
    nn.init.kaiming_normal_(convolution.weight)
    norm = nn.BatchNorm2d(outputs)
    nn.init.normal_(norm.bias, std=0.1)
    return [convolution, norm]


def resnet50(path: Path) -> nn.Module:
    """torchvision's architecture with random weights, exported to `path` with an open batch."""
    torch.manual_seed(0)
    layers, channels = [*_normed(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)], 64
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            layers.append(_Bottleneck(channels, width, 1 + (width > 64 and not block)))
            channels = 4 * width
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000)
    module = nn.Sequential(*layers, *head).eval()
    names = {"input_names": ["input"], "dynamic_axes": {"input": {0: "batch"}}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, (torch.zeros(1, 3, 224, 224),), path, dynamo=False, **names)
    return module


class MiniLM(nn.Module):
    """With the weights of the ONNX file, one product for the queries, keys and values, and
    PyTorch's fused attention."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        graph = onnx.load(path).graph
        named = {x.name: torch.tensor(onnx.numpy_helper.to_array(x)) for x in graph.initializer}
        for node in graph.node:
            if node.op_type == "MatMul" and node.input[1] in named:
                layer = ".".join(node.name.split("/")[1:-1])
                named[f"{layer}.weight"] = named.pop(node.input[1]).T.contiguous()
        self.layers = sum(name.endswith("query.bias") for name in named)
        for name in [name for name in named if ".query." in name]:
            parts = [named.pop(name.replace("query", each)) for each in ("query", "key", "value")]
            named[name] = torch.cat(parts)
        for name, values in named.items():
            self.register_buffer(name.replace(".", "/"), values)

    def forward(self, ids: Any, mask: Any, types: Any) -> Any:
        words, kinds, places = (
            self._pair(f"embeddings/{each}_embeddings")[0]
            for each in ("word", "token_type", "position")
        )
        x = functional.embedding(ids, words) + functional.embedding(types, kinds)
        x = self._norm("embeddings", x + places[: ids.shape[1]])
        hidden = (1.0 - mask[:, None, None, :]) * torch.finfo(x.dtype).min
        for layer in (f"encoder/layer/{n}" for n in range(self.layers)):
            qkv = functional.linear(x, *self._pair(f"{layer}/attention/self/query"))
            qkv = qkv.view(*ids.shape, 3, _HEADS, -1).permute(2, 0, 3, 1, 4)
            y = functional.scaled_dot_product_attention(*qkv, hidden).transpose(1, 2).flatten(2)
            y = functional.linear(y, *self._pair(f"{layer}/attention/output/dense"))
            x = self._norm(f"{layer}/attention/output", x + y)
            y = functional.gelu(functional.linear(x, *self._pair(f"{layer}/intermediate/dense")))
            y = functional.linear(y, *self._pair(f"{layer}/output/dense"))
            x = self._norm(f"{layer}/output", x + y)
        return x

    def _pair(self, layer: str) -> tuple[Any, Any]:
        return self._buffers[f"{layer}/weight"], self._buffers.get(f"{layer}/bias")

    def _norm(self, layer: str, x: Any) -> Any:
        return functional.layer_norm(x, x.shape[-1:], *self._pair(f"{layer}/LayerNorm"), 1e-12)


def onnxruntime_run(model: Path | bytes, arrays: Mapping[str, np.ndarray]) -> Callable[[], Any]:
    """With every optimisation, and a thread for each CPU. The run gives the first output."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, arrays)[0]


def on_cpu(run: Callable[[], Any]) -> list[Contestant]:
    return [("onnxruntime", [run], _SPINS_S)]


def tensor_of(x: np.ndarray) -> Any:
    """PyTorch takes no bfloat16 from NumPy."""
    return torch.from_numpy(widened(x)).to(getattr(torch, x.dtype.name))


def on_gpu(
    module: nn.Module, arrays: Mapping[str, np.ndarray], compiled: bool = False
) -> tuple[list[Contestant], Any]:
    """Eager and as a CUDA graph, each in both memory formats, and PyTorch's result. `compiled` adds
    `torch.compile` with its own CUDA graphs, in the last of those formats."""
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.set_grad_enabled(False)
    wait, forms, compiling = torch.cuda.current_stream().synchronize, [], []
    images = next(iter(arrays.values())).ndim == 4
    for form in [torch.contiguous_format] + [torch.channels_last] * images:
        own = copy.deepcopy(module).cuda().to(memory_format=form)
        given = [tensor_of(x).cuda().contiguous(memory_format=form) for x in arrays.values()]
        forms.append(partial(own, *given))
    # It frees cuBLAS's workspaces, which a graph that was captured before would go on using.
    if compiled:
        fused = partial(torch.compile(own, mode="reduce-overhead"), *given)
        compiling = [("torch.compile", [lambda: (fused(), wait())], 0.0)]
        for _ in range(4):
            fused()
    eager, graphs = [], []
    for run in forms:
        for _ in range(3):
            result = run()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            run()
        eager.append(lambda run=run: (run(), wait()))
        graphs.append(lambda graph=graph: (graph.replay(), wait()))
    peers = [("eager", eager, 0.0), ("CUDA graph", graphs, 0.0), *compiling]
    return peers, result.float().cpu().numpy()
