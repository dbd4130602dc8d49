"""What a table of measured steps says as a whole. The columns are part of the public interface."""

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

SUMMARY_COLUMNS = (
    *("op", "strategy", "steps", "median_error", "p90_error", "interval_held"),
    *("by_model", "by_measuring", "by_cache"),
)
LOSS_COLUMNS = ("mean_loss", "worst_loss")
ALL = "all"
_MISSES = 5


def summary(steps: "pd.DataFrame") -> "pd.DataFrame":
    """A row for each strategy, for each operation that has several, and for all."""
    rows = []
    for op, own in steps.groupby("op"):
        strategies = own.groupby("strategy")
        rows += [_row(op, strategy, part) for strategy, part in strategies]
        if len(strategies) > 1 and steps["op"].nunique() > 1:
            rows.append(_row(op, ALL, own))
    rows += [_row(ALL, ALL, steps)] if len(steps) else []
    return type(steps)(rows, columns=[*SUMMARY_COLUMNS, *LOSS_COLUMNS * ("loss" in steps)])


def _row(op: object, strategy: object, steps: "pd.DataFrame") -> list[Any]:
    errors = steps["error"].abs()
    held = steps["measured_s"].between(steps["low_s"], steps["high_s"]).mean()
    shares = [(steps["decided_by"] == each).mean() for each in ("model", "measured", "cache")]
    losses = [steps["loss"].mean(), steps["loss"].max()] if "loss" in steps else []
    return [op, strategy, len(steps), errors.median(), errors.quantile(0.9), held, *shares, *losses]


def misses(steps: "pd.DataFrame") -> "pd.DataFrame":
    """Those furthest from their prediction by ratio, so that half and twice count alike."""
    distance = np.abs(np.log1p(steps["error"].to_numpy(float)))
    return steps.iloc[np.argsort(-distance, kind="stable")[:_MISSES]]
