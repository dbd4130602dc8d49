"""Reports on a workload or an ONNX model in a file."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from costmodels import PlannerError
from costmodels.errors import unknown
from planner.api.plans import Plan
from planner.common.paths import check_apart, expanded
from planner.onnx import Shapes, opened, plan_of, source_in
from planner.reporting.drift import launches_of
from planner.reporting.report import Report
from planner.workloads.plans import planned_rows

if TYPE_CHECKING:
    import pandas as pd

    from planner.onnx.model import Model

Arrays = Mapping[str, NDArray[Any]]


def report(
    path: str | os.PathLike[str],
    *,
    shapes: Shapes | None = None,
    inputs: Arrays | None = None,
    exhaustive: bool = False,
    progress: bool = False,
    **options: Any,
) -> Report:
    """Plan and measure each row of a workload, or each step of a model whose name ends in `.onnx`.

    `shapes` and `inputs` are for a model, and `options` are those of `plan`. `exhaustive` also
    measures every candidate, to say what each pick lost against the best.
    """
    if not isinstance(path, str | os.PathLike):
        raise PlannerError(f"report takes a path, not a {type(path).__name__}. A plan has its own.")
    file, log = expanded(path), options.get("log")
    if is_model(file, shapes or inputs):
        plan, arrays = planned_model(opened(file, log), shapes or {}, inputs or {}, **options)
        return replace(plan.report(*arrays, exhaustive=exhaustive), _title=file.name)
    check_apart("log=", log, [file])
    frames, launches = [], []
    for row, plan in planned_rows(file, progress, **options):
        frames.append(plan._measured(plan._measuring(row.arrays(), {})[1], exhaustive))
        launches += launches_of(plan._schedule)
    return Report.of(joined(frames), launches, file.name)


def is_model(file: Path, model_options: object) -> bool:
    if model_options and file.suffix.lower() != ".onnx":
        raise PlannerError(f"Shapes and inputs are for models, and {file} doesn't end in .onnx.")
    return file.suffix.lower() == ".onnx"


def joined(frames: Iterable["pd.DataFrame"]) -> "pd.DataFrame":
    """The tables of a workload's rows, of which only some may have a name."""
    import pandas as pd

    frame = pd.concat(frames, ignore_index=True)
    return frame.assign(name=frame.pop("name").fillna("")) if "name" in frame else frame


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
