"""`clplan run`, and the options and arrays of the commands that take an ONNX model."""

import io
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer
from numpy.typing import NDArray

from costmodels import PlannerError
from planner.cli.options import DeviceOption, EffortOption, PrecisionOption, check_writable
from planner.units import format_seconds

if TYPE_CHECKING:
    from planner.onnx.reading import Model

ShapeOption = Annotated[
    list[str] | None,
    typer.Option(help="Fixes a model's sizes: input=1,3,224,224, or batch=1. May be repeated."),
]
InputOption = Annotated[
    list[str] | None, typer.Option("--input", help="A model's input: name=x.npy. May be repeated.")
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
    from planner.checking import in_order
    from planner.file_reports import planned_model
    from planner.onnx import opened

    check_writable(output)
    if output.suffix.lower() != ".npz":
        raise PlannerError(f"The results are written as a NumPy archive. Name {output.stem}.npz.")
    read = opened(model)
    _, given = model_arguments(None, inputs, read)
    in_order([each.name for each in read.inputs], (), given)
    plan, arrays = planned_model(read, {}, given, device=device, effort=effort, precision=precision)
    results = plan(*arrays)
    data = io.BytesIO()
    # np.savez would take an output named "file" for its own argument.
    with zipfile.ZipFile(data, "w") as archive:
        named = zip(
            plan.output_names, results if isinstance(results, tuple) else [results], strict=True
        )
        for name, values in dict(named).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, values)
            typer.echo(f"{name}: {values.shape} {values.dtype}", err=True)
    files.write(output, data.getvalue())
    typer.echo(
        f"Wrote {output}. A call is predicted to take {format_seconds(plan.predicted_s)}.", err=True
    )


def model_arguments(
    shapes: Sequence[str] | None, inputs: Sequence[str] | None, model: "Model"
) -> tuple[dict[str, tuple[int, ...]], dict[str, NDArray[Any]]]:
    """What `--shape` and `--input` give, by name."""
    names = [each.name for each in model.inputs]
    sizes, paths = (
        _pairs("--shape", "1,3", shapes, names),
        _pairs("--input", "x.npy", inputs, names),
    )
    return {n: _sizes(x) for n, x in sizes.items()}, {n: _array(x) for n, x in paths.items()}


def _pairs(
    option: str, example: str, given: Sequence[str] | None, inputs: Sequence[str]
) -> dict[str, str]:
    """A model with one input needs no name for it."""
    pairs = {}
    for text in given or ():
        name, equals, value = text.partition("=")
        if not equals and len(inputs) != 1:
            raise PlannerError(
                f"{option} {text} names no input. Write {option} NAME={example}, where NAME is one "
                f"of: {', '.join(inputs)}."
            )
        name, value = (name, value) if equals else (inputs[0], text)
        if name in pairs:
            raise PlannerError(f"{option} gives {name} twice. Give it once.")
        pairs[name] = value
    return pairs


def _sizes(text: str) -> tuple[int, ...]:
    try:
        return tuple(int(each) for each in text.replace("x", ",").split(",") if text)
    except ValueError:
        raise PlannerError(f"--shape got {text!r}. Give whole numbers, like 1,3,224,224.") from None


def _array(path: str) -> NDArray[Any]:
    try:
        with open(path, "rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise PlannerError(f"Can't read {path}: {error.strerror}. Check the path.") from error
    except (ValueError, MemoryError) as error:
        raise PlannerError(
            f"{path} isn't a whole .npy file of numbers. Write it with np.save."
        ) from error
