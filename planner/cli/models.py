"""`clplan run`, and the options and arrays of the commands that take an ONNX model."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from costmodels import PlannerError
from costmodels.errors import unknown
from planner.cli import arrays
from planner.cli.options import DeviceOption, EffortOption, PrecisionOption, writable
from planner.common.paths import check_apart, expanded
from planner.common.units import format_seconds

if TYPE_CHECKING:
    from planner.onnx.model import Model

ShapeOption = Annotated[
    list[str] | None,
    typer.Option(help="Fixes a model's sizes: input=1,3,224,224, or batch=1. May be repeated."),
]
InputOption = Annotated[
    list[str] | None,
    typer.Option(
        "--input", help="A model's input: name=x.npy, or an .npz of them. May be repeated."
    ),
]


def run(
    model: Annotated[Path, typer.Argument(help="An ONNX file.")],
    output: Annotated[Path, typer.Option(help="An .npz file, with an array for each output.")],
    inputs: InputOption = None,
    device: DeviceOption = "auto",
    effort: EffortOption = "close_calls",
    precision: PrecisionOption = "fp32",
) -> None:
    """Run an ONNX model on arrays from files, whose shapes fix its open sizes."""
    from calibration import files
    from planner.execution.arguments import in_order
    from planner.onnx import opened
    from planner.workloads.file_reports import planned_model

    output = writable(output)
    if output.suffix.lower() != ".npz":
        raise PlannerError(f"The results are written as a NumPy archive. Name {output.stem}.npz.")
    read = opened(model)
    given, sources = given_inputs(inputs, read)
    check_apart("--output ", output, [*read.files, *sources])
    in_order([each.name for each in read.feeding(given).inputs], (), given)
    plan, values = planned_model(read, {}, given, device=device, effort=effort, precision=precision)
    results = plan(*values)
    several = results if isinstance(results, tuple) else [results]
    members, saved = arrays.member_names(plan.output_names), {}
    for name, result in zip(plan.output_names, several, strict=True):
        saved[members[name]] = result
        renamed = "" if members[name] == name else f", as {members[name]}"
        typer.echo(f"{name}: {result.shape} {result.dtype}{renamed}", err=True)
    files.write(output, arrays.archive(saved))
    typer.echo(
        f"Wrote {output}. A call is predicted to take {format_seconds(plan.predicted_s)}.", err=True
    )


def given_shapes(texts: Sequence[str] | None, model: "Model") -> dict[str, tuple[int, ...]]:
    """What `--shape` gives, by name."""
    shapes = {}
    for text in texts or ():
        name, equals, sizes = text.rpartition("=")
        name = name if equals else _only_input(model, "--shape", text, "1,3")
        if name in shapes:
            raise _twice("--shape", name)
        shapes[name] = _sizes(sizes)
    return shapes


def given_inputs(texts: Sequence[str] | None, model: "Model") -> tuple[arrays.Arrays, list[Path]]:
    """What `--input` gives, by name and in the model's types, and the files that it is from."""
    from planner.onnx.inputs import declared_type
    from planner.onnx.model import UnsupportedError

    declared = {each.name: each for each in model.proto.graph.input}
    given, sources = {}, []
    for text in texts or ():
        stated, path = _name_and_path(text, model)
        sources.append(path)
        for name, values in _inputs_in(path, stated, model).items():
            if name in given:
                raise _twice("--input", name)
            given[name] = values
            # Importing lists such a type with all else that it refuses.
            with contextlib.suppress(UnsupportedError):
                given[name] = arrays.converted(name, values, declared_type(declared[name]))
    return given, sources


def _name_and_path(text: str, model: "Model") -> tuple[str, Path]:
    """A name and a path may both have `=` in them, so what exists decides."""
    names = (each.name for each in model.proto.graph.input)
    ways = [
        (name, expanded(text[len(name) + 1 :])) for name in names if text.startswith(f"{name}=")
    ]
    for name, path in (*ways, ("", expanded(text))):
        if os.path.exists(path):
            return name, path
    name, _, rest = text.partition("=")
    if not ways and os.path.isfile(expanded(rest)):
        raise unknown("input", name, [each.name for each in model.inputs])
    return ways[0] if ways else ("", expanded(text))


def _inputs_in(path: Path, name: str, model: "Model") -> arrays.Arrays:
    """Other members of an archive are passed over, unless one may be meant to replace a default."""
    members, required = arrays.load(path), [each.name for each in model.inputs]
    names = [name] if name else [*required, *model.defaults]
    found = {each: members[each] for each in names if each in members}
    if not found and len(members) == 1:
        (values,) = members.values()
        return {name or _only_input(model, "--input", str(path), "x.npy"): values}
    if not found or (not name and len(found) < len(members) and model.defaults - found.keys()):
        raise PlannerError(
            f"{path} holds {', '.join(members)[:200]}, and the model takes "
            f"{name or ', '.join(required)}. Save each array under the name of its input, as in "
            "np.savez(file, NAME=array), and pick one with --input NAME=FILE."
        )
    return found


def _only_input(model: "Model", option: str, text: str, example: str) -> str:
    """A model with one input needs no name for it."""
    names = [each.name for each in model.inputs]
    if len(names) != 1:
        raise PlannerError(
            f"{option} {text} names no input. Write {option} NAME={example}, where NAME is one "
            f"of: {', '.join(names)}."
        )
    return names[0]


def _twice(option: str, name: str) -> PlannerError:
    return PlannerError(f"{option} gives {name} twice. Give it once.")


def _sizes(text: str) -> tuple[int, ...]:
    try:
        return tuple(int(each) for each in text.replace("x", ",").split(",") if text)
    except ValueError:
        raise PlannerError(f"--shape got {text!r}. Give whole numbers, like 1,3,224,224.") from None
