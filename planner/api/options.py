"""The options of `plan` that stay with a plan, and what makes one wrong."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from costmodels import PlannerError
from costmodels.errors import unknown
from kernels_cl.algorithm import PRECISIONS
from planner.choosing.pins import Pins, check_pin_types
from planner.passes import AutoParallelization, OptimizationPass, default_passes
from planner.passes.quantising import FORMATS

BUDGETS_S = {"estimate": 0.0, "close_calls": 2.0, "exhaustive": math.inf}
"""For measuring, by effort."""


@dataclass(frozen=True)
class Options:
    effort: str
    tune_budget: float | None
    pins: Pins
    precision: str
    memory_limit: int | None
    passes: tuple[OptimizationPass, ...]
    spread: bool
    """Whether the program may be split between the devices."""


def checked_options(
    device: object,
    effort: str = "estimate",
    tune_budget: Any = None,
    pin: Pins | None = None,
    precision: str = "fp32",
    memory_limit: Any = None,
    parallel: object = True,
    passes: object = None,
) -> Options:
    if effort not in list(BUDGETS_S):
        raise unknown("effort", effort, BUDGETS_S)
    if precision not in PRECISIONS:
        raise unknown("precision", precision, PRECISIONS)
    if tune_budget is not None and not (isinstance(tune_budget, Real) and float(tune_budget) >= 0):
        raise PlannerError(f"tune_budget={tune_budget!r} isn't seconds. Give a number, 0 or more.")
    is_bytes = isinstance(memory_limit, Real) and 1 <= float(memory_limit) < math.inf
    if memory_limit is True or not (memory_limit is None or is_bytes):
        raise PlannerError(f"memory_limit={memory_limit!r} isn't bytes. Give a number, like 2**30.")
    if parallel not in (True, False):
        raise PlannerError(f"parallel={parallel!r} must be True or False.")
    check_pin_types(pins := {} if pin is None else pin)
    given = default_passes() if passes is None else passes
    if not isinstance(given, Sequence) or not all(isinstance(x, OptimizationPass) for x in given):
        wrong = (
            (x for x in given if not isinstance(x, OptimizationPass))
            if isinstance(given, list | tuple)
            else iter([given])
        )
        raise PlannerError(
            f"passes= has {next(wrong)!r}, so it isn't a list of passes. Give instances of "
            "OptimizationPass, as planner.passes.default_passes() does."
        )
    return Options(
        effort,
        None if tune_budget is None else float(tune_budget),
        dict(pins),
        precision,
        None if memory_limit is None else int(memory_limit),
        tuple(each for each in given if parallel or not isinstance(each, AutoParallelization)),
        isinstance(device, list | tuple),
    )


def check_weights(weights: object) -> None:
    if weights is not None and not (isinstance(weights, str) and weights in FORMATS):
        raise unknown("weights", weights, FORMATS)
