"""A Llama for the other runtimes: in onnxruntime's fused operators, and in PyTorch."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

Config = Mapping[str, Any]
Arrays = Mapping[str, np.ndarray]
Generate = Callable[[list[int]], Iterator[int]]

_PRODUCTS = {
    "qkv": ("self_attn.q", "self_attn.k", "self_attn.v"),
    "o": ("self_attn.o",),
    "gate": ("mlp.gate",),
    "up": ("mlp.up",),
    "down": ("mlp.down",),
}


def _joined(arrays: Arrays, layer: int, *products: str) -> np.ndarray:
    parts = (part for product in products for part in _PRODUCTS[product])
    return np.concatenate([arrays[f"model.layers.{layer}.{part}_proj.weight"] for part in parts])


def _heads(config: Config) -> tuple[int, int, int]:
    """For queries, for keys, and their width."""
    heads = config["num_attention_heads"]
    return heads, config["num_key_value_heads"], config["hidden_size"] // heads


def _angles(config: Config, length: int) -> np.ndarray:
    width = _heads(config)[2]
    return np.outer(np.arange(length), config["rope_theta"] ** (-np.arange(0, width, 2) / width))


def onnx_decoder(config: Config, arrays: Arrays) -> onnx.ModelProto:
    """In the form that onnxruntime's model builder gives. It ends in the likeliest next token."""
    nodes: list[Any] = []
    tensors: list[Any] = []
    (heads, shared, width), eps = _heads(config), {"epsilon": config["rms_norm_eps"]}

    def constant(values: Any) -> str:
        tensors.append(onnx.numpy_helper.from_array(np.asarray(values), f"c{len(tensors)}"))
        return str(tensors[-1].name)

    def node(op: str, *inputs: Any, gives: tuple[str, ...] = (), **attributes: Any) -> str:
        names, y = [x if isinstance(x, str) else constant(x) for x in inputs], f"v{len(nodes)}"
        domain = "com.microsoft" * op.startswith(("Skip", "Group"))
        nodes.append(helper.make_node(op, names, [y, *gives], y, domain=domain, **attributes))
        return y

    def added(x: str, y: str, gamma: str) -> tuple[str, str]:
        total, op = f"sum{len(nodes)}", "SkipSimplifiedLayerNormalization"
        return total, node(op, x, y, arrays[gamma], gives=("", "", total), **eps)

    angles = _angles(config, config["max_position_embeddings"])
    tables = [constant(each(angles).astype(np.float32)) for each in (np.cos, np.sin)]
    count, table = config["num_hidden_layers"], arrays["model.embed_tokens.weight"]
    norms = [f"model.layers.{n}.input_layernorm.weight" for n in range(count)]
    x = node("Gather", table, "input_ids")
    y = node("SimplifiedLayerNormalization", x, arrays[norms[0]], **eps)
    for n, norm in enumerate([*norms[1:], "model.norm.weight"]):
        y = node(
            *("GroupQueryAttention", node("MatMul", y, _joined(arrays, n, "qkv").T), "", ""),
            *(f"past.{n}.key", f"past.{n}.value", "last", "total", *tables),
            gives=(f"present.{n}.key", f"present.{n}.value"),
            num_heads=heads,
            kv_num_heads=shared,
            do_rotary=1,
        )
        y = node("MatMul", y, _joined(arrays, n, "o").T)
        x, y = added(x, y, f"model.layers.{n}.post_attention_layernorm.weight")
        gate, up = (node("MatMul", y, _joined(arrays, n, each).T) for each in ("gate", "up"))
        y = node("Mul", node("Mul", gate, node("Sigmoid", gate)), up)
        x, y = added(x, node("MatMul", y, _joined(arrays, n, "down").T), norm)
    y = node("Slice", y, [-1], [2**62], [1])
    token = node("ArgMax", node("MatMul", y, arrays.get("lm_head.weight", table).T), axis=-1)

    kinds, value = onnx.TensorProto, helper.make_tensor_value_info
    ends = [f"{n}.{each}" for n in range(count) for each in ("key", "value")]
    inputs = [value("input_ids", kinds.INT64, [1, "new"]), value("last", kinds.INT32, [1])]
    inputs += [value("total", kinds.INT32, [])]
    inputs += [value(f"past.{end}", kinds.FLOAT, [1, shared, "past", width]) for end in ends]
    outputs = [value(token, kinds.INT64, [1, 1, 1])]
    outputs += [value(f"present.{end}", kinds.FLOAT, [1, shared, None, width]) for end in ends]
    sets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "llama", inputs, outputs, tensors)
    return helper.make_model(graph, opset_imports=sets, ir_version=10)


def in_four_bits(model: onnx.ModelProto, accuracy_level: int) -> onnx.ModelProto:
    """By onnxruntime's quantiser. At level 1 products are in float32, and at 4 in 8 bits."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    (own := onnx.ModelProto()).CopyFrom(model)
    quantiser = MatMulNBitsQuantizer(own, block_size=32, accuracy_level=accuracy_level)
    quantiser.process()
    return quantiser.model.model


def by_feeding(run: Callable[[dict[str, np.ndarray]], Any], prompt: list[int]) -> Iterator[int]:
    """Tokens from what runs an `onnx_decoder` and keeps its cache."""
    tokens, total = prompt, 0
    while True:
        total += len(tokens)
        lengths = {"last": np.array([total - 1], np.int32), "total": np.array(total, np.int32)}
        yield (token := run({"input_ids": np.array([tokens])} | lengths).item())
        tokens = [token]


def by_onnxruntime(path: Path, length: int, threads: int) -> Generate:
    """Its cache is bound as both past and present, so nothing is copied."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    binding, kept = session.io_binding(), []
    binding.bind_output(session.get_outputs()[0].name)
    for past, present in zip(session.get_inputs()[3:], session.get_outputs()[1:], strict=True):
        empty = np.zeros((*past.shape[:2], length, past.shape[3]), np.float32)
        kept.append(onnxruntime.OrtValue.ortvalue_from_numpy(empty))
        binding.bind_ortvalue_input(past.name, kept[-1])
        binding.bind_ortvalue_output(present.name, kept[-1])

    def run(arrays: dict[str, np.ndarray], kept: Any = kept) -> Any:
        for name, x in arrays.items():
            binding.bind_cpu_input(name, x)
        session.run_with_iobinding(binding)
        return binding.get_outputs()[0].numpy()

    return lambda prompt: by_feeding(run, prompt)


def by_pytorch(config: Config, arrays: Arrays, length: int, device: str, way: str) -> Generate:
    """With a static cache and joined products. A token is `eager`, a `CUDA graph`, or made by
    `torch.compile`."""
    import torch
    from torch.nn import functional

    from benchmarks.model_peers import tensor_of

    def put(x: np.ndarray) -> Any:
        return tensor_of(x).to(device)

    (heads, shared, width), table = _heads(config), put(arrays["model.embed_tokens.weight"])
    head = put(arrays["lm_head.weight"]) if "lm_head.weight" in arrays else table
    gammas = {name: put(x) for name, x in arrays.items() if x.ndim == 1}
    layers = [
        [put(_joined(arrays, n, *each.split())) for each in ("qkv", "o", "gate up", "down")]
        + [table.new_zeros(1, shared, length, width) for _ in "kv"]
        for n in range(config["num_hidden_layers"])
    ]
    angles, everywhere = _angles(config, length)[:, None], torch.arange(length, device=device)
    cosines, sines = (put(x).to(table) for x in (np.cos(angles), np.sin(angles) * [[-1], [1]]))

    def normed(x: Any, name: str) -> Any:
        gamma = gammas[f"model.{name}.weight"]
        return functional.rms_norm(x, gamma.shape, gamma, config["rms_norm_eps"])

    def next_token(tokens: Any, places: Any) -> Any:
        x, cos, sin = table[tokens], cosines[places], sines[places]
        seen = everywhere <= places[:, None]
        for n, (qkv, out, gated, down, keys, values) in enumerate(layers):
            y = functional.linear(normed(x, f"layers.{n}.input_layernorm"), qkv)
            y = y.view(1, len(x), -1, width).transpose(1, 2)
            halves = y[:, : heads + shared].unflatten(-1, (2, -1))
            q, k = (halves * cos + halves.flip(-2) * sin).flatten(-2).split([heads, shared], 1)
            keys.index_copy_(2, places, k), values.index_copy_(2, places, y[:, -shared:])
            y = functional.scaled_dot_product_attention(q, keys, values, seen, enable_gqa=True)
            x = torch.addmm(x, y.transpose(1, 2).reshape(x.shape), out.T)
            y = functional.linear(normed(x, f"layers.{n}.post_attention_layernorm"), gated)
            gate, up = y.chunk(2, -1)
            x = torch.addmm(x, functional.silu(gate) * up, down.T)
        return functional.linear(normed(x[-1:], "norm"), head).argmax(-1)

    token, place = everywhere[:1].clone(), everywhere[:1].clone()
    run = torch.compile(next_token, fullgraph=True) if way == "torch.compile" else next_token

    def step() -> None:
        token.copy_(run(token, place)), place.add_(1)

    for _ in range(3):
        step()
    if way != "eager":
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            step()

    def generated(prompt: list[int]) -> Iterator[int]:
        token.copy_(next_token(torch.tensor(prompt, device=device), everywhere[: len(prompt)]))
        place.fill_(len(prompt))
        while True:
            yield token.item()
            step() if way == "eager" else graph.replay()

    return generated
