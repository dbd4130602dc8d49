"""The nine networks that come with the onnx package, with random weights in place of its fills."""

import math
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

_FOLDER = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"
NAMES = tuple(sorted(path.stem.removeprefix("light_") for path in _FOLDER.glob("*.onnx")))


def network(name: str) -> onnx.ModelProto:
    """It ends before its softmax, which would hide the errors of all but the greatest value."""
    model = onnx.load(_FOLDER / f"light_{name}.onnx")
    graph, rng = model.graph, np.random.default_rng(0)
    values = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    readers = {name: node for node in graph.node for name in node.input}
    kept = []
    for node in graph.node:
        if node.op_type == "ConstantOfShape":
            shape = values.pop(node.input[0]).tolist()
            values[node.output[0]] = _random(rng, node.output[0], shape, readers)
        elif node.op_type == "Softmax":
            graph.output[0].name = node.input[0]
        else:
            kept.append(node)
    weights = [numpy_helper.from_array(x, name) for name, x in values.items() if name in readers]
    stored = {each.name for each in graph.initializer}
    inputs = [each for each in graph.input if each.name not in stored]
    graph = onnx.helper.make_graph(kept, name, inputs, graph.output, weights)
    return onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=7)


def _random(
    rng: np.random.Generator, name: str, shape: list[int], readers: dict[str, onnx.NodeProto]
) -> np.ndarray:
    """Scaled for what reads it, to keep the signal alive."""
    while readers[name].op_type in ("Unsqueeze", "Reshape"):
        name = readers[name].output[0]
    role = readers[name].op_type, list(readers[name].input).index(name)
    values = rng.random(shape, np.float32) - np.float32(0.5)
    if role in (("Conv", 1), ("Gemm", 1)):
        terms = math.prod(shape[1:]) if role[0] == "Conv" else shape[-1]
        values *= math.sqrt(24 / terms)
        return values
    return values / 4 + (role in (("BatchNormalization", 1), ("BatchNormalization", 4), ("Mul", 1)))
