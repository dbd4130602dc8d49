"""What a traced function can't do, with advice that fits what its author wrote."""

import dis
import sys
import weakref
from functools import cache
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from costmodels import PlannerError
from planner.ir.sizes import NumberNeeded

HALTING = ("raise", "call", "log")
"""The modes of `np.errstate` that a function may rely on."""
_WRITABLE = (
    "Make the array with np.zeros_like(x), x.copy() or np.zeros(shape, like=x), where x is traced."
)


def unsupported(
    what: str, remedy: str = "`clplan manual operations` lists what it can."
) -> NoReturn:
    raise PlannerError(f"clplan can't plan {what}. {remedy}")


def has_no_values(how: str, remedy: str) -> NoReturn:
    raise PlannerError(
        f"A traced array has no values while it is planned, so it can't be {how}. {remedy}"
    )


def no_array(caller: FrameType) -> NoReturn:
    """NumPy asks for an array in the same way for several purposes, which its caller shows."""
    _refuse_assignment(caller)
    now = _instruction(caller)
    indexes = now.opname == "BINARY_SUBSCR" or now.argrepr == "[]"
    if indexes or "take" in caller.f_code.co_names or caller.f_code.co_name == "_wrapfunc":
        has_no_values("an index into a NumPy array", "Use pl.take(array, indices, axis).")
    has_no_values(
        "converted to a NumPy array",
        "Use it as it is, without np.array or np.asarray. x.astype changes its type, and np.stack "
        "joins a list of them.",
    )


def no_number(caller: FrameType) -> NoReturn:
    _refuse_assignment(caller)
    has_no_values(
        "converted to a Python number",
        "Keep it an array, with x.astype and NumPy's functions in place of float, int and math.",
    )


def check_errstate() -> None:
    """Tracing starts in no halting mode, so the function has set any that is found."""
    for kind, mode in np.geterr().items():
        if mode in HALTING:
            unsupported(
                f"arithmetic under np.errstate({kind}={mode!r}), which no kernel reports",
                "Leave it out, and test the plan's result with np.isfinite.",
            )


def explained(error: Exception) -> PlannerError | None:
    """What to raise in place of an error from the function, if a traced value brought it about."""
    if isinstance(error, PlannerError | NumberNeeded):
        return None
    if isinstance(error.__cause__, PlannerError) and str(error).startswith("setting an array"):
        return PlannerError(str(error.__cause__))
    if isinstance(error, TypeError | AttributeError | IndexError) and "Traced" in str(error):
        return PlannerError(
            f"The function needs more than a traced array can give ({error}). Such an array has no "
            "values, and works only with NumPy's and clplan's functions: see `clplan manual "
            "operations`."
        )
    return None


def check_callable(function: object) -> None:
    if not callable(function):
        raise PlannerError(
            f"plan takes a function first, not a {type(function).__name__}: plan(fn, x)."
        )
    owner = getattr(function, "__self__", function)
    if any(each.__module__.startswith("torch.") for each in type(owner).__mro__):
        raise PlannerError(
            f"{type(owner).__name__} is PyTorch's, and plan traces NumPy. Export it with "
            "torch.onnx.export, and plan the file with pl.from_onnx."
        )


def _instruction(frame: FrameType) -> dis.Instruction:
    begun = [each for each in dis.get_instructions(frame.f_code) if each.offset <= frame.f_lasti]
    return begun[-1]


def _refuse_assignment(caller: FrameType) -> None:
    if _instruction(caller).opname in ("STORE_SUBSCR", "STORE_SLICE"):
        has_no_values("stored in a NumPy array", _WRITABLE)


def plain_target(what: str) -> NoReturn:
    unsupported(f"{what} into a NumPy array that something else may see", _WRITABLE)


def is_added_to_alone(target: Any, caller: FrameType) -> bool:
    """Whether this is `y += x`, where the local name `y` is all that refers to a NumPy array. The
    name then gets the traced result, and nothing can tell that the array stayed as it was."""
    now = _instruction(caller)
    later = (each for each in dis.get_instructions(caller.f_code) if each.offset > now.offset)
    following = next(each.opname for each in later if each.opname != "EXTENDED_ARG")
    rebinds = now.opname == "BINARY_OP" and following.startswith("STORE_FAST")
    is_own = target.base is None and target.flags.writeable and not weakref.getweakrefcount(target)
    return rebinds and is_own and sys.getrefcount(target) <= _references_when_alone()


@cache
def _references_when_alone() -> int:
    """What a lone array counts on its way to the function above, in this Python and this NumPy."""
    counts = []

    def count(target: Any) -> None:
        counts.append(sys.getrefcount(target))

    class Witness:
        def __array_ufunc__(self, *inputs: Any, **options: Any) -> None:
            count(options["out"][0])

    alone: Any = np.zeros(1)
    alone += Witness()
    return counts[0]
