"""Brings an older file's content up to the next version. Readers know only the newest."""

import base64
from collections.abc import Callable
from typing import Any

from costmodels.stored import parsed


def _plan_from_1(plan: Any) -> Any:
    """Version 1 has only the graph after the passes. That serves as the source too, with the two
    passes that depend on the device alone."""
    for node in plan["nodes"]:
        geometry, pooling, axis = (node.pop(name) for name in ("geometry", "pooling", "axis"))
        attributes = {"pool2d": [*(pooling or ()), geometry], "concatenate": axis}
        node["attributes"] = attributes.get(node["op"], geometry)
        for term in node["formula"][0] if node["formula"] else ():
            term[-1] = base64.b64encode(bytes.fromhex(term[-1])).decode()
    options, count = plan["options"], sum(node["op"] == "input" for node in plan["nodes"])
    parallel = options.pop("parallel")
    options.setdefault("precision", "fp32")
    graph = {name: plan.pop(name) for name in _GRAPH_FIELDS if name in plan}
    graph |= {"inputs": [*range(count)], "nodes": [*range(count, len(plan["nodes"]))]}
    plan |= {"source": graph, "graph": graph | {"parallel": parallel}}
    options["passes"] = ["channels_last", *["auto_parallelization"] * parallel]
    plan["slots"] = [slot[:3] for slot in plan["slots"]]
    return plan


def _samples_from_1(samples: Any) -> Any:
    """A row gains the calls of functions, before its roundtrips."""
    rows = parsed(samples, dict[str, list[list[Any]]])
    return {key: [[*row[:9], [], *row[9:]] for row in own] for key, own in rows.items()}


def _export_from_1(export: Any) -> Any:
    entries = parsed(export, dict[str, dict[str, Any]]).items()
    return {key: x | {"samples": _samples_from_1(x.get("samples"))} for key, x in entries}


_GRAPH_FIELDS = ("outputs", "returns_tuple", "index_limits", "input_names", "output_names")
MIGRATIONS: dict[tuple[str, int], Callable[[Any], Any]] = {
    ("plan", 1): _plan_from_1,
    ("samples", 1): _samples_from_1,
    ("export", 1): _export_from_1,
}
"""By the kind of file, and the version that each reads."""
