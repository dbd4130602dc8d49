"""A plan as bytes: a ZIP file of its graphs and choices in JSON, and its constants as `.npy`."""

import io
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, NamedTuple, get_type_hints

import msgspec
import numpy as np
from numpy.typing import NDArray

from calibration import files
from costmodels import PlannerError, PlannerWarning
from costmodels.stored import parsed
from kernels_cl.dtypes import TYPES, from_file
from kernels_cl.generated.expression import FOLDS, READS
from kernels_cl.generated.functions import FUNCTIONS
from planner.api.options import Options
from planner.api.pipeline import Way
from planner.api.saved_values import decoded, encoded
from planner.api.signatures import Argument, Signature
from planner.api.sources import Source
from planner.choosing.menus import Option
from planner.choosing.places import Place
from planner.ir.graph import Graph, Node
from planner.ir.layouts import aligned_copy, operand_like
from planner.ir.loops import Loop
from planner.lowering.operations import OPERATIONS
from planner.passes import default_passes
from planner.scheduling.order import Slot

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
    source: Source
    graph: Graph | None
    """After the passes. A plan with open sizes has none, and no choices."""
    options: Options
    """Without the passes of the user's own, which are code."""
    devices: list[SavedDevice]
    choices: list[SavedChoice]
    """For each step that has kernels."""
    slots: list[Slot]
    state: list[NDArray[Any] | None]


def kernel_keys(option: Option) -> list[str]:
    return [launch.kernel.key for launch in option.candidate.launches()]


def dumps(
    source: Source,
    options: Options,
    places: Sequence[Place],
    way: Way | None,
    state: Sequence[NDArray[Any] | None],
) -> bytes:
    """Equal plans give equal bytes. What both graphs hold is written once."""
    if source.graph is None or source.retrace:
        raise PlannerError(
            "This plan needs its function or its model again for each size, since that reads a "
            "size as a number. So it can't be saved. Save plan.at(...) for the sizes that you need."
        )
    graphs = [source.graph, way.graph] if way else [source.graph]
    nodes = dict.fromkeys(node for each in graphs for node in _every_node(each))
    index = {node: number for number, node in enumerate(nodes)}
    built_in = {type(each) for each in default_passes()}
    passes = [each.name for each in options.passes if type(each) in built_in]
    if way is None and (own := [x for x in options.passes if type(x) not in built_in]):
        warnings.warn(
            f"A plan with open sizes is planned again when it is loaded, and {own} is code, which "
            "isn't saved. To keep what that does, save plan.at(...).",
            PlannerWarning,
            stacklevel=4,
        )
    chosen = zip(way.schedule.choices, way.schedule.tasks, strict=True) if way else ()
    content = {
        "nodes": [_entry(node, index) for node in nodes],
        "source": _entry(source.graph, index),
        "graph": way and _entry(way.graph, index),
        "signature": [source.signature.given, source.signature.carried],
        "options": vars(options) | {"pins": list(options.pins.items()), "passes": passes},
        "devices": [(x.info.id, x.info.with_driver, x.info.fingerprint) for x in places],
        "choices": [
            (x.chosen.name, n, x.menu.pin, x.settled_by, kernel_keys(x.chosen), x.menu.room_bytes)
            for x, (_, n, *_) in chosen
            if x.chosen.work
        ],
        "slots": way.schedule.slots if way and way.schedule.forks else (),
        "state": [each is not None for each in state],
    }
    arrays = {f"{n}.npy": x.value.ravel("K") for x, n in index.items() if x.value is not None}
    arrays |= {f"state{n}.npy": each for n, each in enumerate(state) if each is not None}
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        plain = msgspec.to_builtins(content, enc_hook=encoded)
        archive.writestr(zipfile.ZipInfo("plan.json"), files.encode("plan", plain))
        for name, values in arrays.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as file:
                np.save(file, values, allow_pickle=False)
    return data.getvalue()


def loads(data: bytes, name: object) -> Saved:
    """The ZIP file's checksums find damage, and nothing in it is run."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            content = files.decode("plan", archive.read("plan.json"), name)
            nodes: list[Node] = []
            for entry in content["nodes"]:
                nodes.append(_node(entry, nodes, archive))
            started = enumerate(content.get("state", ()))
            state = [_array(archive, f"state{n}.npy") if each else None for n, each in started]
        options, known = content["options"], {each.name: each for each in default_passes()}
        passes = tuple(known[name] for name in options["passes"])
        arguments = decoded(content.get("signature", ()), tuple[tuple[Argument, ...], ...])
        source = Graph(**_fields(Graph, content["source"], nodes))
        return Saved(
            Source.of(source, Signature(*arguments) if arguments else None),
            content["graph"] and Graph(**_fields(Graph, content["graph"], nodes)),
            Options(**options | {"pins": dict(options["pins"]), "passes": passes}),
            parsed(content["devices"], list[SavedDevice]),
            parsed(content["choices"], list[SavedChoice]),
            parsed(content["slots"], list[Slot]),
            state,
        )
    except (*files.DAMAGE, zipfile.BadZipFile, EOFError, OSError, RuntimeError) as error:
        raise PlannerError(
            f"{name} isn't a whole saved plan ({error!r}). Make it again with plan.save."
        ) from error


def _every_node(graph: Graph) -> Iterator[Node]:
    """Those of a loop's body come before the loop."""
    for node in (*graph.inputs, *graph.nodes):
        if node.op == "loop":
            yield from _every_node(node.attributes.body)
        yield node


def _array(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    return from_file(np.load(io.BytesIO(archive.read(name)), allow_pickle=False))


def _entry(item: Node | Graph, index: Mapping[Node, int]) -> dict[str, Any]:
    """A constant's entry has the layout of its file."""
    entry = {
        x.name: value for x in fields(item) if (value := getattr(item, x.name)) is not x.default
    }
    entry.pop("contractions", None)
    if isinstance(loop := entry.get("attributes"), Loop):
        entry["attributes"] = _entry(loop.body, index), loop.turns, loop.is_tested
    if "value" in entry:
        entry["layout"] = operand_like(entry.pop("value"))
    return entry | {name: [index[each] for each in entry[name]] for name in _LINKS if name in entry}


def _fields(kind: type, entry: Mapping[str, Any], nodes: Sequence[Node]) -> dict[str, Any]:
    return {
        name: tuple(nodes[n] for n in value)
        if name in _LINKS
        else decoded(value, _FIELDS[kind][name])
        for name, value in entry.items()
    }


def _node(entry: Mapping[str, Any], before: Sequence[Node], archive: zipfile.ZipFile) -> Node:
    if entry["op"] == "loop":
        body, *rest = entry["attributes"]
        turns, is_tested = parsed(rest, tuple[int | float, bool])
        loop = Loop(Graph(**_fields(Graph, body, before)), turns, is_tested)
        return replace(
            Node(**_fields(Node, {**entry, "attributes": None}, before)), attributes=loop
        )
    given = _fields(Node, entry, before)
    if given["op"] not in ("input", *OPERATIONS):
        raise PlannerError(
            f"The plan has the operation {given['op']!r}, which isn't defined. Import the module "
            "that calls pl.define_operation for it, and load the plan after that."
        )
    if given["op"] != "input":
        given["attributes"] = parsed(given.get("attributes"), OPERATIONS[given["op"]].attributes)
    if given["op"] == "constant":
        flat = _array(archive, f"{len(before)}.npy")
        layout = given.pop("layout")
        if (flat.size, flat.dtype) != (layout.size, layout.dtype):
            raise ValueError("a constant doesn't match its node")
        given["value"] = aligned_copy(layout.view(flat), layout.dtype)
    node = Node(**given)
    # A formula's names go into a kernel's source, so only known ones pass.
    if node.formula and not all(
        x.op in _TERMS and x.dtype in TYPES for x in node.formula.expression
    ):
        raise ValueError("a formula has an unknown function or type")
    return node
