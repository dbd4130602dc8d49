"""`x[mask]` for a traced mask. It keeps all of `x` beside the mask for as long as it can, since
its length would cost a wait."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import optree

from kernels_cl.dtypes import is_float
from planner.ir import shapes
from planner.ir.graph import Node
from planner.tracing.traced import Traced, Wrapper

_REDUCTIONS = ("sum", "prod", "mean", "var", "std", "any", "all", "min", "max", "count_nonzero")
_DEEPEST = 6


class Selection(Wrapper):
    """`whole` has the mask's axes, and then those of each selected part."""

    def __init__(self, whole: Any, mask: Traced) -> None:
        self.whole, self.mask = whole, mask
        self.dtype, self.ndim = whole.dtype, 1 + whole.ndim - mask.ndim
        self._gathered: Traced | None = None
        """Once there is this, it may be written into, and so it answers for all."""

    @classmethod
    def of(cls, view: Traced, mask: Traced) -> "Selection":
        return cls(view.detached(), mask.detached())

    @property
    def wide_mask(self) -> Traced:
        return self.mask[(..., *[None] * (self.ndim - 1))]

    @property
    def shape(self) -> tuple[Any, ...]:
        if self._gathered is None and self.mask.recorder.is_in_body:
            return self.mask.sum(), *self.whole.shape[self.mask.ndim :]
        return self.as_traced().shape

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    def astype(self, dtype: Any) -> Any:
        if self._gathered is not None:
            return self._gathered.astype(dtype)
        return Selection(self.whole.astype(dtype), self.mask)

    def as_traced(self) -> Traced:
        if self._gathered is None:
            rows, rest = self.mask.size, self.whole.shape[self.mask.ndim :]
            self._gathered = self.whole.reshape((rows, *rest))[np.flatnonzero(self.mask)]
        return self._gathered

    def whole_of(self, value: Any) -> Any:
        """What stands beside `whole` for a value that stands beside the selection. None if only the
        selected elements can."""
        if self._gathered is not None:
            return None
        if isinstance(value, Selection):
            is_alike = value.ndim == self.ndim and is_same(value.mask.node, self.mask.node)
            return value.whole if is_alike and value._gathered is None else None
        if np.ndim(value) < self.ndim:
            return value
        length = value.node.shape[0] if isinstance(value, Traced) else len(value)
        return value[0] if np.ndim(value) == self.ndim and length == 1 else None

    def __len__(self) -> int:
        return len(self.as_traced())

    def __iter__(self) -> Any:
        return iter(self.as_traced())

    def __getitem__(self, index: Any) -> Any:
        return self.as_traced()[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        self.as_traced()[index] = value

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        # An integer power may raise, for an element that isn't selected.
        may_fault = ufunc is np.power and isinstance(inputs[-1], Selection | Traced)
        out = options.get("out", (None,))[0]
        is_plain = method == "__call__" and ufunc.nout == 1 and not ufunc.signature
        is_plain &= "where" not in options and (out is None or isinstance(out, Selection))
        if is_plain and not (may_fault and not is_float(self.dtype)):
            wholes = [self.whole_of(each) for each in (*inputs, *[out] * (out is not None))]
            if all(each is not None for each in wholes):
                own = options if out is None else options | {"out": wholes.pop()}
                result = ufunc(*wholes, **own)
                return Selection(result, self.mask) if out is None else out
        return _on_gathered(getattr(ufunc, method), *inputs, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        name = function.__name__.replace("amin", "min").replace("amax", "max")
        if name in _REDUCTIONS and args and args[0] is self:
            return self._reduced(name, *args[1:], **options)
        if function is np.ndim:
            return self.ndim
        if function in (np.shape, np.size) and len(args) == 1 and not options:
            return getattr(self, name)
        if function in (np.clip, np.where, np.round) and args[1:] and not options:
            wholes = [self.whole_of(each) for each in args]
            if all(x is not None or y is None for x, y in zip(wholes, args, strict=True)):
                return Selection(function(*wholes), self.mask)
        return _on_gathered(function, *args, **options)

    def __getattr__(self, name: str) -> Any:
        if name in _REDUCTIONS:
            return partial(self._reduced, name)
        if hasattr(np.ndarray, name) and not name.startswith("_"):
            return getattr(self.as_traced(), name)
        raise AttributeError(name)

    def _reduced(self, name: str, axis: Any = None, *more: Any, **options: Any) -> Any:
        is_unusual = more or options.keys() - {"dtype", "ddof", "keepdims"}
        if self._gathered is not None or is_unusual or options.get("keepdims"):
            return _on_gathered(getattr(np, name), self, axis, *more, **options)
        rank, own = self.mask.ndim, shapes.reduced_axes("sum", (1,) * self.ndim, axis)
        axes = (*range(rank * (0 in own)), *(each + rank - 1 for each in own if each))
        if 0 not in own:
            return Selection(getattr(np, name)(self.whole, axes, **options), self.mask)
        if name == "count_nonzero":
            return np.count_nonzero(self.whole.astype(bool) & self.wide_mask, axes, **options)
        if name in ("min", "max"):
            # NumPy raises where nothing is selected, and so does this index then.
            place = np.where(self.mask.any(), np.argmax(self.mask), self.mask.size)
            first = np.take(self.whole.reshape((-1, *self.whole.shape[rank:])), place, 0)
            return getattr(np, name)(np.where(self.wide_mask, self.whole, first), axes, **options)
        return getattr(np, name)(self.whole, axes, where=self.wide_mask, **options)


def _on_gathered(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    given: Any = args, options
    given = optree.tree_map(lambda x: x.as_traced() if type(x) is Selection else x, given)
    return function(*given[0], **given[1])


def is_same(a: Node, b: Node, depth: int = _DEEPEST) -> bool:
    """Whether they are written alike, as the two masks of `x[x > 0] = 2 * x[x > 0]` are."""
    if a is b or not depth or a.op not in ("formula", "view", "reshape"):
        return a is b
    is_alike = (a.op, a.shape, a.view, a.formula) == (b.op, b.shape, b.view, b.formula)
    return is_alike and all(
        is_same(x, y, depth - 1) for x, y in zip(a.inputs, b.inputs, strict=True)
    )
