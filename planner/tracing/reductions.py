"""Reductions of traced values, with NumPy's semantics."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from costmodels import PlannerError
from kernels_cl.dtypes import FLOAT_TYPES, arithmetic_of, is_float
from kernels_cl.generated.expression import Terms
from kernels_cl.parts import MAX_PART
from kernels_cl.reduce.problem import REDUCTIONS
from planner.ir import shapes
from planner.ir.graph import Access, Formula, Node, type_name
from planner.ir.sizes import bounds, greatest
from planner.ir.templates import is_open
from planner.ir.views import along, fixed
from planner.tracing.axes import moveaxis
from planner.tracing.joins import concatenate
from planner.tracing.pointwise import cast, filled
from planner.tracing.refusals import unsupported
from planner.tracing.traced import Traced, call, implements, recorder_of, traced

_PART = 2**20


def reduced(reduction: str, x: Traced, axis: Any, keepdims: bool, dtype: Any = None) -> Traced:
    """One of `REDUCTIONS`, `any` or `all`."""
    axes = shapes.reduced_axes(reduction, x.shape, axis)
    kept = [each for each in range(x.ndim) if keepdims or each not in axes]
    shape = tuple(1 if each in axes else x.shape[each] for each in kept)
    runs = [each for each in axes if x.shape[each] != 1]
    wanted = _result_type(reduction, x.dtype) if dtype is None else type_name(np.dtype(dtype))
    if not runs:
        places = reduction.startswith("arg")
        result = filled(x.recorder, shape, 0, wanted) if places else x.reshape(shape)
        return cast(x.recorder, result, wanted)
    long = bounds(math.prod(x.shape[each] for each in runs))[0] > MAX_PART
    if long and reduction.startswith("arg") and not is_float(x.dtype):
        rows = x.ravel() if len(runs) > 1 else moveaxis(x, runs[0], -1)
        return cast(x.recorder, _place_by_parts(reduction, rows).reshape(shape), wanted)

    where = {each: len(shape) + runs.index(each) for each in runs}
    where |= {each: kept.index(each) for each in kept if each not in axes}
    view = tuple(along(where[n], x.shape[n]) if n in where else fixed() for n in range(x.ndim))
    lengths, given = tuple(x.shape[each] for each in runs), x.node.dtype
    terms = Terms()
    count, inputs, accesses = math.prod(lengths), [x.node], [Access(view)]
    if reduction == "mean" and is_open(count) and wanted in FLOAT_TYPES:
        inputs.append(x.recorder.node_of(count, arithmetic_of(wanted)))
        accesses.append(Access(()))
    folded = _fold(terms, reduction, terms.load(0, given), wanted, count)
    tuned = reduction in REDUCTIONS and given in FLOAT_TYPES and (dtype is None or wanted == given)
    space, plain = shape + lengths, reduction if tuned else ""
    trailing = tuple(range(len(shape), len(space)))
    formula = Formula(terms.expression(folded), tuple(accesses), space, trailing, plain)
    return x.recorder.add(Node("formula", shape, wanted, tuple(inputs), formula=formula))


def _place_by_parts(reduction: str, x: Any) -> Any:
    """Along the last axis. A generated kernel finds a place in one pass, and counts in 32 bits."""
    count, rest = divmod(x.shape[-1], _PART)
    parts = [x[..., : count * _PART].reshape(*x.shape[:-1], count, _PART)]
    parts += [x[..., None, count * _PART :]] * bool(rest)
    extremes, places = (
        concatenate([reduced(name, each, -1, False) for each in parts], -1)
        for name in (reduction.removeprefix("arg"), reduction)
    )
    part = reduced(reduction, extremes, -1, True)
    return part * _PART + call(np.take_along_axis, places, part, -1)


def _result_type(reduction: str, given: np.dtype[Any]) -> str:
    return type_name(getattr(np.ones(1, given), reduction)().dtype)


def _fold(terms: Terms, reduction: str, x: int, wanted: str, count: int) -> int:
    """A boolean is folded as a number."""
    if reduction in ("any", "all"):
        x, reduction = terms.cast(x, "bool"), "max" if reduction == "any" else "min"
    elif reduction in ("sum", "prod", "mean"):
        x = terms.cast(x, wanted)
    if terms[x].dtype == "bool":
        x = terms.cast(x, "uint32")
    if reduction.startswith("arg"):
        return terms.call(reduction, x, dtype=wanted)
    if reduction != "mean":
        return terms.cast(terms.call(reduction, x), wanted)
    if wanted not in FLOAT_TYPES:
        unsupported(f"a mean in {wanted}", "Leave dtype out, or give a float type.")
    held = arithmetic_of(wanted)
    divisor = terms.load(1, held) if is_open(count) else terms.scalar(count, held)
    return terms.call("divide", terms.call("sum", x), divisor, dtype=wanted)


def _given(
    reduction: str, a: Traced, axis: Any, keepdims: bool, dtype: Any, where: Any, initial: Any
) -> Any:
    """With NumPy's `where` and `initial`."""
    if where is not True and reduction == "mean":
        wanted = _result_type("mean", a.dtype) if dtype is None else type_name(np.dtype(dtype))
        total = _given("sum", a, axis, keepdims, arithmetic_of(wanted), where, None)
        return (total / _count(a, axis, keepdims, where, total.dtype)).astype(wanted)
    if where is not True:
        nothing = {"sum": 0, "any": 0, "prod": 1, "all": 1}.get(reduction, initial)
        if nothing is None:
            raise PlannerError(f"np.{reduction} with where= needs initial=, as in NumPy.")
        a = call(np.where, where, a, filled(a.recorder, (), nothing, a.node.dtype))
    if initial is None:
        return reduced(reduction, a, axis, keepdims, dtype)
    start = filled(
        a.recorder, (), initial, type_name(np.dtype(dtype or _result_type(reduction, a.dtype)))
    )
    if a.size == 0:
        return call(np.full_like, reduced("sum", a, axis, keepdims, start.dtype), start)
    ufunc = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}[reduction]
    return ufunc(start, reduced(reduction, a, axis, keepdims, dtype))


def _count(a: Traced, axis: Any, keepdims: bool, where: Any, dtype: Any) -> Any:
    """Of the terms that `where` leaves. Along an axis that it lacks, they aren't counted again."""
    mask, axes = cast(a.recorder, where, "bool"), shapes.reduced_axes("sum", a.shape, axis)
    own = (1,) * (a.ndim - mask.ndim) + mask.shape
    wide = [a.shape[each] if each in axes else length for each, length in enumerate(own)]
    return reduced("sum", call(np.broadcast_to, mask, wide), axis, keepdims).astype(dtype)


def _no_out(name: str, out: Any) -> None:
    if out is not None:
        unsupported(f"np.{name} with `out` by position", "Write out=.")


def _with_dtype(reduction: str) -> Callable[..., Traced]:
    def reduce(
        a: Traced,
        axis: Any = None,
        dtype: Any = None,
        out: None = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        _no_out(reduction, out)
        return _given(
            reduction, traced(recorder_of(a, where), a), axis, keepdims, dtype, where, initial
        )

    return reduce


def _without_dtype(reduction: str) -> Callable[..., Traced]:
    def reduce(
        a: Traced,
        axis: Any = None,
        out: None = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        return _with_dtype(reduction)(a, axis, None, out, keepdims, initial, where)

    return reduce


def _spread(
    root: bool,
    a: Traced,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    correction: float = 0,
) -> Traced:
    """float16 squares would overflow, so they are float32."""
    _no_out("var", out)
    wanted = _result_type("mean", a.dtype) if dtype is None else type_name(np.dtype(dtype))
    x, ddof = cast(a.recorder, a, arithmetic_of(wanted)), ddof or correction
    count = math.prod(a.shape[each] for each in shapes.reduced_axes("mean", a.shape, axis))
    squares = np.square(x - _given("mean", x, axis, True, None, where, None))
    freedom = greatest(count - ddof, 0) if is_open(count) else float(max(count - ddof, 0))
    if where is not True:
        freedom = np.maximum(_count(x, axis, keepdims, where, x.dtype) - ddof, 0)
    variance = np.sum(squares, axis, keepdims=keepdims, where=where) / freedom
    return cast(a.recorder, np.sqrt(variance) if root else variance, wanted)


@implements(np.count_nonzero)
def _count_nonzero(a: Traced, axis: Any = None, *, keepdims: bool = False) -> Traced:
    return reduced("sum", cast(a.recorder, a, "bool"), axis, keepdims)


@implements(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = x if is_float(x.dtype) else x.astype(np.float64)
    count = len(shapes.reduced_axes("sum", x.shape, axis))
    if ord is None or (ord, count) in ((2, 1), ("fro", 2)):
        squares = np.square(x.astype(arithmetic_of(x.dtype.name)))
        return np.sqrt(np.sum(squares, axis, keepdims=keepdims)).astype(x.dtype)
    folds: dict[float, Any] = {1: np.sum, math.inf: np.max, -math.inf: np.min}
    if count != 1 or ord not in folds:
        unsupported(f"np.linalg.norm with ord={ord!r} over {count} axes")
    return folds[ord](np.abs(x), axis, keepdims=keepdims)


@implements(np.trace)
def _trace(a: Traced, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Traced:
    return reduced("sum", a.diagonal(offset, axis1, axis2), -1, False)


for _name in ("sum", "prod", "mean"):
    implements(getattr(np, _name))(_with_dtype(_name))
for _name in ("min", "max", "argmin", "argmax", "any", "all"):
    implements(getattr(np, _name))(_without_dtype(_name))
implements(np.amin)(_without_dtype("min"))
implements(np.amax)(_without_dtype("max"))
implements(np.var)(partial(_spread, False))
implements(np.std)(partial(_spread, True))
