"""An ONNX model goes in, and a `Plan` comes out, by way of the graph that tracing would give.

Only this package's other modules import `onnx`, which is optional.
"""

import importlib.util
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from costmodels import PlannerError
from kernels_cl.runtime.memories import return_freed_memory
from planner.api.entry_points import plan
from planner.api.plans import Plan
from planner.api.sources import Source
from planner.common.paths import check_apart
from planner.ir.graph import Spec
from planner.reporting.breakdown import layer_of

if TYPE_CHECKING:
    from onnx import ModelProto

    from planner.onnx.model import Model

__all__ = ["from_onnx"]

Shapes = Mapping[str, int | Sequence[int]]


def from_onnx(
    path_or_model: "str | os.PathLike[str] | ModelProto",
    shapes: Shapes | None = None,
    **options: Any,
) -> Plan:
    """Plan an ONNX model, with the options of `plan`. Its weights become constants.

    The model's open sizes stay open, unless `shapes` fixes them: `{"input": (1, 3, 224, 224)}`
    gives an input's whole shape, and `{"batch": 1}` a named size. The plan takes the model's inputs
    in their order or by name, and returns a tuple if there are several outputs. An input that has a
    default is a constant, unless `shapes` names it.
    """
    carry = options.pop("carry", None)
    source = source_in(opened(path_or_model, options.get("log")), shapes, carry, leave_open=True)
    planned = plan_of(source, **options)
    del source
    return_freed_memory()  # That of the model's own copy of the weights, and of the passes'.
    return planned


def opened(path_or_model: object, log: object = None) -> "Model":
    """`log` is the option of `plan`, and must be none of the model's files."""
    if importlib.util.find_spec("onnx") is None:
        raise PlannerError(
            "ONNX models need the onnx package, which is the extra clplan[onnx]. "
            "Install it with `pip install onnx`."
        )
    from planner.onnx.model import read

    model = read(path_or_model)
    check_apart("log=", log, model.files)
    return model


def source_in(
    model: "Model", shapes: Shapes | None, carry: Any = None, leave_open: bool = False
) -> Source:
    """What the model can never do is said before the sizes that it lacks."""
    from planner.onnx.importer import imported, refuse_unsupported
    from planner.onnx.inputs import carry_of, inputs_named, specs_of

    shapes = {} if shapes is None else shapes
    try:
        model = model.feeding(inputs_named(model, shapes))
        specs = specs_of(model, shapes, leave_open)
    except PlannerError:
        refuse_unsupported(model)
        raise
    source = imported(model, specs, carry=carry_of(model, carry))
    files = tuple(each.absolute() for each in model.files)
    return replace(source, files=files, layers=_layers_of(model))


def plan_of(source: Source, **options: Any) -> Plan:
    if options.get("carry") is not None:
        raise PlannerError("Only pl.plan and pl.from_onnx take carry=. Leave it out here.")
    return plan(source, *[Spec(())] * len(source.signature.labels), **options)


def _layers_of(model: "Model") -> dict[str, str]:
    """PyTorch's newer exporter lists a node's modules beside it, and last the operation."""
    return {
        node.name: layer_of(re.findall(r"'([^']*)'", each.value)[:-1])
        for node in model.proto.graph.node
        for each in node.metadata_props
        if each.key == "pkg.torch.onnx.name_scopes" and isinstance(each.value, str)
    }
