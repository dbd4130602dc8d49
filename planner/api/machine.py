"""`verify`: every candidate against float64, as a table."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from kernels_cl.registry import operations, types_for
from planner.choosing.places import Devices, listed, targets

if TYPE_CHECKING:
    import pandas as pd

_KEYS = ["device", "op", "dtype", "strategy"]


def verify(
    device: Devices = "auto",
    *,
    op: str | Sequence[str] | None = None,
    dtype: str | Sequence[str] | None = None,
    progress: bool = True,
) -> "pd.DataFrame":
    """Check every candidate on awkward problems, on every device that `device` allows.

    A row for each device, operation, type and strategy counts `checks` and `failures`, and gives
    the `worst_error` and the `first_failure`, if there is one.
    """
    import pandas as pd

    from calibration.progress import progress_bars
    from calibration.verify import verify_device

    rows = []
    with progress_bars(progress) as bars:
        for target in targets(device):
            wanted = operations(listed(op)), types_for(target.info, listed(dtype))
            for each in verify_device(target.session(), *wanted, bars):
                problem, candidate = each.problem, each.candidate
                failure = each.failure and f"{candidate.name}, {problem}: {each.failure}"
                names = target.info.id, problem.op, problem.dtype, candidate.strategy
                rows.append((*names, each.error, failure))
    checks = pd.DataFrame(rows, columns=[*_KEYS, "error", "failure"])
    return checks.groupby(_KEYS, as_index=False).agg(
        checks=("error", "size"),
        failures=("failure", "count"),
        worst_error=("error", "max"),
        first_failure=("failure", "first"),
    )
