"""A plan as bytes: a ZIP file of its graph and choices in JSON, and its constants as `.npy`."""

import io
import zipfile
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from calibration import files
from costmodels import PlannerError
from kernels_cl.conv2d.geometry import Geometry
from kernels_cl.epilogue import Epilogue
from kernels_cl.operand import Operand
from planner.graph import Graph, Node
from planner.layouts import operand_like
from planner.schedule import Schedule
from planner.selection import Option, Pins


@dataclass(frozen=True)
class Recipe:
    """What a plan was made from, and can be made from again."""

    graph: Graph
    layouts: tuple[Operand, ...]
    effort: str
    tune_budget: float | None
    pins: Pins
    memory_limit: int | None


@dataclass(frozen=True)
class Saved:
    recipe: Recipe
    device_id: str
    device_name: str
    fingerprint: str
    choices: list[tuple[str, str, list[str], float]]
    """For each step: the candidate's name, what settled it, its kernels' keys, and its room."""


def kernel_keys(option: Option) -> list[str]:
    return [launch.kernel.key for launch in option.candidate.launches()]


def dumps(recipe: Recipe, schedule: Schedule) -> bytes:
    graph, device = recipe.graph, schedule.device
    index = {node: number for number, node in enumerate((*graph.inputs, *graph.nodes))}
    nodes = [
        {
            "op": node.op,
            "shape": node.shape,
            "dtype": node.dtype,
            "inputs": [index[each] for each in node.inputs],
            "addends": [index[each] for each in node.addends],
            "epilogue": asdict(node.epilogue),
            "axes": node.axes,
            "geometry": node.geometry and asdict(node.geometry),
            "reduction": node.reduction,
            "strides": None if node.value is None else operand_like(node.value).strides,
        }
        for node in index
    ]
    content = {
        "nodes": nodes,
        "outputs": [index[node] for node in graph.outputs],
        "returns_tuple": graph.returns_tuple,
        "layouts": [asdict(layout) for layout in recipe.layouts],
        "effort": recipe.effort,
        "tune_budget": recipe.tune_budget,
        "memory_limit": recipe.memory_limit,
        "pins": [
            (key if isinstance(key, str) else int(key), pin) for key, pin in recipe.pins.items()
        ],
        "device": [device.id, device.with_driver, device.fingerprint],
        "choices": [
            (c.chosen.name, c.settled_by, kernel_keys(c.chosen), c.room_bytes)
            for c in schedule.choices
        ],
    }
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("plan.json", files.encode("plan", content))
        for node, number in index.items():
            if node.value is not None:
                with archive.open(f"{number}.npy", "w", force_zip64=True) as file:
                    np.save(file, node.value.ravel("K"), allow_pickle=False)
    return data.getvalue()


def loads(data: bytes, source: object) -> Saved:
    """The ZIP file's checksums find damage, and nothing in it is run."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            content = files.decode("plan", archive.read("plan.json"), source)
            nodes: list[Node] = []
            for entry in content["nodes"]:
                nodes.append(_node(entry, nodes, archive))
        count = len(content["layouts"])
        outputs = tuple(nodes[number] for number in content["outputs"])
        graph = Graph(tuple(nodes[:count]), tuple(nodes[count:]), outputs, content["returns_tuple"])
        layouts = tuple(Operand(**_with_tuples(each)) for each in content["layouts"])
        options = content["tune_budget"], dict(content["pins"]), content["memory_limit"]
        recipe = Recipe(graph, layouts, content["effort"], *options)
        device_id, name, fingerprint = content["device"]
        return Saved(recipe, device_id, name, fingerprint, content["choices"])
    except (*files.DAMAGE, zipfile.BadZipFile, EOFError, OSError, RuntimeError) as error:
        raise PlannerError(
            f"{source} isn't a whole saved plan ({error!r}). Make it again with plan.save."
        ) from error


def _node(entry: dict[str, Any], before: list[Node], archive: zipfile.ZipFile) -> Node:
    shape, value = tuple(entry["shape"]), None
    if entry["op"] == "constant":
        flat = np.load(io.BytesIO(archive.read(f"{len(before)}.npy")), allow_pickle=False)
        operand = Operand(entry["dtype"], shape, tuple(entry["strides"]))
        if (flat.size, flat.dtype) != (operand.size, operand.dtype):
            raise ValueError("a constant doesn't match its node")
        value = operand.view(flat)
    inputs, addends = (tuple(before[n] for n in entry[name]) for name in ("inputs", "addends"))
    epilogue, axes = Epilogue(**entry["epilogue"]), tuple(entry["axes"])
    options = entry["geometry"] and Geometry(**_with_tuples(entry["geometry"])), entry["reduction"]
    return Node(
        entry["op"], shape, entry["dtype"], inputs, addends, epilogue, axes, value, *options
    )


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(each) if isinstance(each, list) else each for name, each in fields.items()}
