"""`clplan verify`."""

import typer

from kernels_cl.registry import operations, types_for
from planner.cli.options import (
    DeviceOption,
    DtypeOption,
    FormatOption,
    OpOption,
    Output,
    OutputOption,
)
from planner.machine import targets

_LISTED_FAILURES = 20


def verify(
    device: DeviceOption = "auto",
    op: OpOption = None,
    dtype: DtypeOption = None,
    form: FormatOption = None,
    output: OutputOption = None,
) -> None:
    """Check every candidate against a float64 reference. Exits with 1 on a mismatch."""
    import pandas as pd

    from calibration.progress import progress_bars
    from calibration.verify import verify_device

    destination = Output(form, output)
    rows, failures = [], []
    with progress_bars() as bars:
        for target in targets(device):
            types = types_for(target.info, dtype)
            for each in verify_device(target.session(), operations(op), types, bars):
                problem, failed = each.problem, each.failure is not None
                names = target.info.id, problem.op, problem.dtype, each.candidate.strategy
                rows.append((*names, 1, int(failed), each.error))
                if failed:
                    failures.append(f"{names[0]} {each.candidate.name}, {problem}: {each.failure}")
    keys = ["device", "op", "dtype", "strategy"]
    frame = pd.DataFrame(rows, columns=[*keys, "checks", "failures", "worst_error"])
    totals = {"checks": "sum", "failures": "sum", "worst_error": "max"}
    frame = frame.groupby(keys, as_index=False).agg(totals)
    closing = f"{len(rows) - len(failures)} of {len(rows)} checks passed."
    destination.write(frame, list(frame.columns), closing)
    for failure in failures[:_LISTED_FAILURES]:
        typer.echo(f"mismatch: {failure}", err=True)
    if failures:
        raise typer.Exit(1)
