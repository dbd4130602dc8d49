"""What has to be calibrated for a model or a workload in a file."""

from collections.abc import Iterator
from pathlib import Path

from costmodels import PlannerError
from planner.api.entry_points import setting_for
from planner.api.sources import Source, source_of
from planner.choosing.places import Place
from planner.onnx import opened, source_in
from planner.workloads.file_reports import is_model
from planner.workloads.reader import read_workload

_TRIAL_SIZES = (1, 32, 256)


def needed_by(file: Path, place: Place) -> set[tuple[str, str]]:
    """The operation and type of each problem that planning prices, the passes' ways included.

    All kernels of such a pair are needed, so that other sizes of the same work get their best too.
    """
    setting = setting_for((), place.info)
    found, errors = set[tuple[str, str]](), list[PlannerError]()
    for source in _sources(file):
        assert source.graph is not None, "its sizes are fixed"
        pipeline = setting.pipeline()
        errors += (
            x for x in pipeline.on_each(source.graph).values() if isinstance(x, PlannerError)
        )
        found |= {(each.op, each.dtype) for each in pipeline.estimators[place].problems}
    if errors and not found:
        raise errors[0]
    return found


def _sources(file: Path) -> Iterator[Source]:
    if not is_model(file, None):
        yield from (source_of(row.function, row.specs, {}) for row in read_workload(file))
        return
    source = source_in(opened(file), None, leave_open=True)
    names, errors = list(source.signature.open_axes), []
    if not names:
        yield source
        return
    # The first size is mostly a batch, which any value suits. The others may have to be large.
    for size in _TRIAL_SIZES:
        try:
            yield source.at(dict.fromkeys(names, size) | {names[0]: min(size, 2)})
        except PlannerError as error:
            errors.append(error)
    if len(errors) == len(_TRIAL_SIZES):
        raise PlannerError(f"{errors[-1]} Name what to calibrate with --op and --dtype instead.")
