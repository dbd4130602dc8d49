"""A plan as bytes: a ZIP file of its graphs and choices in JSON, and its constants as `.npy`."""

import io
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, NamedTuple, get_type_hints

import msgspec
import numpy as np

from calibration import files
from costmodels import PlannerError
from costmodels.stored import parsed
from kernels_cl.dtypes import TYPES
from kernels_cl.generated.expression import FOLDS, READS
from kernels_cl.generated.functions import FUNCTIONS
from planner.api.options import Options
from planner.choosing.menus import Option
from planner.ir.graph import Graph, Node
from planner.ir.layouts import operand_like
from planner.lowering.operations import OPERATIONS
from planner.passes import default_passes
from planner.scheduling.order import Slot
from planner.scheduling.schedule import Schedule

_TERMS = {*FUNCTIONS, *FOLDS, *READS, "scalar", "cast"}
_LINKS = ("inputs", "addends", "nodes", "outputs")
"""The fields of a node or a graph that hold nodes, which are saved as their numbers."""
_FIELDS: dict[type, dict[str, Any]] = {kind: get_type_hints(kind) for kind in (Node, Graph)}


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


class Saved(NamedTuple):
    source: Graph
    graph: Graph
    options: Options
    """Without the passes of the user's own, which are code."""
    devices: list[SavedDevice]
    choices: list[SavedChoice]
    """For each step but the transfers."""
    slots: list[Slot]


def kernel_keys(option: Option) -> list[str]:
    return [launch.kernel.key for launch in option.candidate.launches()]


def dumps(source: Graph, graph: Graph, options: Options, schedule: Schedule) -> bytes:
    """Equal plans give equal bytes. What both graphs hold is written once."""
    nodes = dict.fromkeys((*source.inputs, *source.nodes, *graph.inputs, *graph.nodes))
    index = {node: number for number, node in enumerate(nodes)}
    built_in = {type(each) for each in default_passes()}
    passes = [each.name for each in options.passes if type(each) in built_in]
    content = {
        "nodes": [_entry(node, index) for node in nodes],
        "source": _entry(source, index),
        "graph": _entry(graph, index),
        "options": vars(options) | {"pins": list(options.pins.items()), "passes": passes},
        "devices": [(x.info.id, x.info.with_driver, x.info.fingerprint) for x in schedule.places],
        "choices": [
            (x.chosen.name, n, x.menu.pin, x.settled_by, kernel_keys(x.chosen), x.menu.room_bytes)
            for x, (_, n, *_) in zip(schedule.choices, schedule.tasks, strict=True)
            if x.chosen.work
        ],
        "slots": schedule.slots if schedule.forks else (),
    }
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        plain = msgspec.to_builtins(content, enc_hook=np.generic.item)
        archive.writestr(zipfile.ZipInfo("plan.json"), files.encode("plan", plain))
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
        options, known = content["options"], {each.name: each for each in default_passes()}
        passes = tuple(known[name] for name in options["passes"])
        return Saved(
            Graph(**_fields(Graph, content["source"], nodes)),
            Graph(**_fields(Graph, content["graph"], nodes)),
            Options(**options | {"pins": dict(options["pins"]), "passes": passes}),
            parsed(content["devices"], list[SavedDevice]),
            parsed(content["choices"], list[SavedChoice]),
            parsed(content["slots"], list[Slot]),
        )
    except (*files.DAMAGE, zipfile.BadZipFile, EOFError, OSError, RuntimeError) as error:
        raise PlannerError(
            f"{source} isn't a whole saved plan ({error!r}). Make it again with plan.save."
        ) from error


def _entry(item: Node | Graph, index: Mapping[Node, int]) -> dict[str, Any]:
    """A constant's entry has the layout of its file."""
    entry = {
        x.name: value for x in fields(item) if (value := getattr(item, x.name)) is not x.default
    }
    if "value" in entry:
        entry["layout"] = operand_like(entry.pop("value"))
    return entry | {name: [index[each] for each in entry[name]] for name in _LINKS if name in entry}


def _fields(kind: type, entry: Mapping[str, Any], nodes: Sequence[Node]) -> dict[str, Any]:
    return {
        name: tuple(nodes[n] for n in value)
        if name in _LINKS
        else parsed(value, _FIELDS[kind][name])
        for name, value in entry.items()
    }


def _node(entry: Mapping[str, Any], before: Sequence[Node], archive: zipfile.ZipFile) -> Node:
    given = _fields(Node, entry, before)
    if given["op"] != "input":
        given["attributes"] = parsed(given.get("attributes"), OPERATIONS[given["op"]].attributes)
    if given["op"] == "constant":
        flat = np.load(io.BytesIO(archive.read(f"{len(before)}.npy")), allow_pickle=False)
        layout = given.pop("layout")
        if (flat.size, flat.dtype) != (layout.size, layout.dtype):
            raise ValueError("a constant doesn't match its node")
        given["value"] = layout.view(flat)
    node = Node(**given)
    # A formula's names go into a kernel's source, so only known ones pass.
    if node.formula and not all(
        x.op in _TERMS and x.dtype in TYPES for x in node.formula.expression
    ):
        raise ValueError("a formula has an unknown function or type")
    return node
