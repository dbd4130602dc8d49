"""Reports on a workload or an ONNX model in a file."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from costmodels import PlannerError
from costmodels.errors import unknown
from planner.api.advice import Larger
from planner.api.plans import Plan
from planner.api.reports import report_of_call, report_of_rows, span_of
from planner.api.sources import Source
from planner.common.paths import check_apart, expanded
from planner.onnx import Shapes, opened, plan_of, source_in
from planner.reporting.report import Report
from planner.workloads.plans import timed_rows

if TYPE_CHECKING:
    from planner.onnx.model import Model

Arrays = Mapping[str, NDArray[Any]]


def report(
    path: str | os.PathLike[str],
    *,
    shapes: Shapes | None = None,
    inputs: Arrays | None = None,
    exhaustive: bool = False,
    seconds: float | None = None,
    progress: bool = False,
    **options: Any,
) -> Report:
    """Plan and measure each row of a workload, or each step of a model whose name ends in `.onnx`.

    `shapes` and `inputs` are for a model, and `options` are those of `plan`. `exhaustive` also
    measures every candidate, to say what each pick lost against the best. The steps are timed
    for about `seconds`.
    """
    if not isinstance(path, str | os.PathLike):
        raise PlannerError(f"report takes a path, not a {type(path).__name__}. A plan has its own.")
    file, log, seconds = expanded(path), options.get("log"), span_of(seconds)
    if is_model(file, shapes or inputs):
        plan, arrays = planned_model(opened(file, log), shapes or {}, inputs or {}, **options)
        _, measure = plan._measuring(arrays, {})
        return report_of_call(
            file.name, plan._subject, measure, exhaustive, larger_of(plan), seconds
        )
    check_apart("log=", log, [file])
    return report_of_rows(file.name, *timed_rows(file, progress, seconds, **options), exhaustive)


def larger_of(plan: Plan) -> Larger:
    """It reads the model again, with a longer first axis in each input that has the batch."""
    path, leaves = plan._source.files[0], plan._signature.arrays

    def larger(factor: int) -> Source | None:
        shapes = {leaf.label: leaf.shape or () for leaf in leaves}
        batch = next((shape[0] for shape in shapes.values() if shape), 0)
        longer = {x: (factor * batch, *own[1:]) for x, own in shapes.items() if own[:1] == (batch,)}
        return source_in(opened(path), shapes | longer) if batch else None

    return larger


def is_model(file: Path, model_options: object) -> bool:
    if model_options and file.suffix.lower() != ".onnx":
        raise PlannerError(f"Shapes and inputs are for models, and {file} doesn't end in .onnx.")
    return file.suffix.lower() == ".onnx"


def planned_model(
    model: "Model", shapes: Shapes, inputs: Arrays, **options: Any
) -> tuple[Plan, list[NDArray[Any]]]:
    """The plan, and arrays to call it with. Those that weren't given are made up."""
    model = model.feeding(inputs)
    names = [each.name for each in model.inputs]
    for name in inputs.keys() - set(names):
        raise unknown("input", name, names)
    source = source_in(model, {name: np.shape(x) for name, x in inputs.items()} | dict(shapes))
    arrays = dict(inputs)
    if len(arrays) < len(names):
        arrays = dict(zip(source.input_names, source.signature.made_up(), strict=True)) | arrays
    return plan_of(source, **options), [arrays[name] for name in source.input_names]
