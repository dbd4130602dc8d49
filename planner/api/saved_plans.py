"""A plan as bytes: a ZIP file of its graph and choices in JSON, and its constants as `.npy`."""

import io
import zipfile
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from calibration import files
from costmodels import PlannerError
from kernels_cl.conv2d.geometry import Geometry
from kernels_cl.epilogue import Epilogue
from kernels_cl.generated.expression import FOLDS, READS, Term
from kernels_cl.generated.functions import FUNCTIONS
from kernels_cl.operand import ITEM_BYTES, Operand
from planner.api.pipeline import Options
from planner.choosing.menus import Option
from planner.ir.graph import Access, Formula, Graph, Node, Pooling, Slot
from planner.ir.layouts import operand_like
from planner.ir.views import Pick, View
from planner.scheduling.schedule import Schedule
from planner.scheduling.transfers import Transfer

_TERMS = {*FUNCTIONS, *FOLDS, *READS, "scalar", "cast"}


class SavedDevice(NamedTuple):
    id: str
    name: str
    fingerprint: str


class SavedChoice(NamedTuple):
    name: str
    place: int
    pin: str | None
    settled_by: str
    kernels: list[str]
    room_bytes: float


@dataclass(frozen=True)
class Saved:
    graph: Graph
    options: Options
    devices: list[SavedDevice]
    choices: list[SavedChoice]
    """For each step but the transfers."""


def kernel_keys(option: Option) -> list[str]:
    return [launch.kernel.key for launch in option.candidate.launches()]


def dumps(graph: Graph, options: Options, schedule: Schedule) -> bytes:
    """Equal plans give equal bytes."""
    index = {node: number for number, node in enumerate((*graph.inputs, *graph.nodes))}
    pins = [(key if isinstance(key, str) else int(key), pin) for key, pin in options.pins.items()]
    content = {
        "nodes": [_entry(node, index) for node in index],
        "outputs": [index[node] for node in graph.outputs],
        "returns_tuple": graph.returns_tuple,
        "index_limits": graph.index_limits,
        "input_names": graph.input_names,
        "output_names": graph.output_names,
        "slots": graph.slots,
        "options": asdict(options) | {"pins": pins},
        "devices": [(x.id, x.with_driver, x.fingerprint) for x, _ in schedule.places],
        "choices": [
            (c.chosen.name, task.place, c.pin, c.settled_by, kernel_keys(c.chosen), c.room_bytes)
            for c, task in zip(schedule.choices, schedule.tasks, strict=True)
            if not isinstance(c.step.problem, Transfer)
        ],
    }
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr(zipfile.ZipInfo("plan.json"), files.encode("plan", content))
        for node, number in index.items():
            if node.value is not None:
                with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as file:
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
        count = sum(node.op == "input" for node in nodes)
        graph = Graph(
            inputs=tuple(nodes[:count]),
            nodes=tuple(nodes[count:]),
            outputs=tuple(nodes[number] for number in content["outputs"]),
            returns_tuple=content["returns_tuple"],
            index_limits=tuple(map(tuple, content["index_limits"])),
            input_names=tuple(content.get("input_names", ())),
            output_names=tuple(content.get("output_names", ())),
            slots=tuple(Slot(*each) for each in content["slots"]),
        )
        options = Options(**content["options"] | {"pins": dict(content["options"]["pins"])})
        devices = [SavedDevice(*each) for each in content["devices"]]
        return Saved(graph, options, devices, [SavedChoice(*each) for each in content["choices"]])
    except (*files.DAMAGE, zipfile.BadZipFile, EOFError, OSError, RuntimeError) as error:
        raise PlannerError(
            f"{source} isn't a whole saved plan ({error!r}). Make it again with plan.save."
        ) from error


def _entry(node: Node, index: dict[Node, int]) -> dict[str, Any]:
    formula, layout = node.formula, node.layout if node.value is None else operand_like(node.value)
    if formula is not None:
        terms = [(*term[:-1], term.value.hex()) for term in formula.expression]
    return {
        "op": node.op,
        "shape": node.shape,
        "dtype": node.dtype,
        "inputs": [index[each] for each in node.inputs],
        "addends": [index[each] for each in node.addends],
        "epilogue": asdict(node.epilogue),
        "view": node.view,
        "formula": formula and (terms, *formula[1:]),
        "geometry": node.geometry and asdict(node.geometry),
        "pooling": node.pooling,
        "axis": node.axis,
        "layout": layout and asdict(layout),
        "names": node.names,
        "channels_last": node.channels_last,
    }


def _node(entry: dict[str, Any], before: list[Node], archive: zipfile.ZipFile) -> Node:
    layout, value = entry["layout"] and Operand(**_with_tuples(entry["layout"])), None
    if entry["op"] == "constant":
        flat = np.load(io.BytesIO(archive.read(f"{len(before)}.npy")), allow_pickle=False)
        if (flat.size, flat.dtype) != (layout.size, layout.dtype):
            raise ValueError("a constant doesn't match its node")
        value, layout = layout.view(flat), None
    return Node(
        op=entry["op"],
        shape=tuple(entry["shape"]),
        dtype=entry["dtype"],
        inputs=tuple(before[number] for number in entry["inputs"]),
        addends=tuple(before[number] for number in entry["addends"]),
        epilogue=Epilogue(**entry["epilogue"]),
        view=_view(entry["view"]),
        formula=entry["formula"] and _formula(*entry["formula"]),
        geometry=entry["geometry"] and Geometry(**_with_tuples(entry["geometry"])),
        pooling=entry["pooling"] and Pooling(entry["pooling"][0], tuple(entry["pooling"][1])),
        axis=entry["axis"],
        layout=layout,
        channels_last=bool(entry.get("channels_last")),
        value=value,
        names=tuple(entry.get("names", ())),
    )


def _formula(terms: Any, accesses: Any, space: Any, reduced: Any, plain: str) -> Formula:
    """Its names and numbers go into a kernel's source, so only known ones pass."""
    expression = tuple(
        Term(op, dtype, tuple(map(int, args)), int(slot), bytes.fromhex(value))
        for op, dtype, args, slot, value in terms
    )
    if not all(term.op in _TERMS and term.dtype in ITEM_BYTES for term in expression):
        raise ValueError("a formula has an unknown function or type")
    reads = tuple(Access(_view(view), taken) for view, taken in accesses)
    return Formula(expression, reads, tuple(space), tuple(reduced), plain)


def _view(picks: Any) -> View:
    return tuple(Pick(*each) for each in picks)


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(each) if isinstance(each, list) else each for name, each in fields.items()}
