"""`x[mask]` for a traced mask. Its length isn't known, so it keeps all of `x` beside the mask."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import numpy as np

from kernels_cl.dtypes import is_float
from planner.ir import shapes
from planner.ir.graph import Node
from planner.tracing.refusals import unsupported
from planner.tracing.traced import Traced, Wrapper

_REDUCTIONS = ("sum", "prod", "mean", "var", "std", "any", "all", "min", "max", "count_nonzero")
_DEEPEST = 6


class Selection(Wrapper):
    """`whole` has the mask's axes, and then those of each selected part."""

    def __init__(self, whole: Any, mask: Traced) -> None:
        self.whole, self.mask = whole, mask
        self.dtype, self.ndim = whole.dtype, 1 + whole.ndim - mask.ndim

    @classmethod
    def of(cls, view: Traced, mask: Traced) -> "Selection":
        return cls(view.detached(), mask.detached())

    @property
    def wide_mask(self) -> Traced:
        return self.mask[(..., *[None] * (self.ndim - 1))]

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.mask.sum(), *self.whole.shape[self.mask.ndim :]

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    def astype(self, dtype: Any) -> "Selection":
        return Selection(self.whole.astype(dtype), self.mask)

    def whole_of(self, value: Any) -> Any:
        """What stands beside `whole` for a value that stands beside the selection."""
        if isinstance(value, Selection):
            is_alike = value.ndim == self.ndim and _is_same(value.mask.node, self.mask.node)
            return value.whole if is_alike else self.refuse()
        if np.ndim(value) < self.ndim:
            return value
        return value[0] if np.ndim(value) == self.ndim and len(value) == 1 else self.refuse()

    def refuse(self, *args: Any, **options: Any) -> NoReturn:
        unsupported(
            "this use of x[mask], whose length depends on values",
            "It can be reduced, go through elementwise functions, and be assigned under the same "
            "mask. Otherwise use np.where.",
        )

    __len__ = __iter__ = __getitem__ = __setitem__ = refuse

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        (out,) = options.pop("out", (None,))
        # An integer power may raise, for an element that isn't selected.
        may_fault = ufunc is np.power and isinstance(inputs[-1], Selection | Traced)
        if method != "__call__" or ufunc.signature or (may_fault and not is_float(self.dtype)):
            self.refuse()
        if out is not None:
            options["out"] = out.whole if isinstance(out, Selection) else self.refuse()
        result = ufunc(*map(self.whole_of, inputs), **options)
        return Selection(result, self.mask) if out is None else out

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        name = function.__name__.replace("amin", "min").replace("amax", "max")
        if name in _REDUCTIONS:
            return self._reduced(name, *args[1:], **options)
        if function in (np.shape, np.ndim, np.size):
            return getattr(self, name)
        if function not in (np.clip, np.where, np.round) or options:
            self.refuse()
        return Selection(function(*map(self.whole_of, args)), self.mask)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name in _REDUCTIONS:
            return partial(self._reduced, name)
        if hasattr(np.ndarray, name) and not name.startswith("_"):
            self.refuse()
        raise AttributeError(name)

    def _reduced(self, name: str, axis: Any = None, **options: Any) -> Any:
        rank, own = self.mask.ndim, shapes.reduced_axes("sum", (1,) * self.ndim, axis)
        axes = (*range(rank * (0 in own)), *(each + rank - 1 for each in own if each))
        if 0 not in own:
            return Selection(getattr(np, name)(self.whole, axes, **options), self.mask)
        if options.get("keepdims") and rank > 1:
            self.refuse()
        if name == "count_nonzero":
            return np.count_nonzero(self.whole.astype(bool) & self.wide_mask, axes, **options)
        if name in ("min", "max"):
            # NumPy raises where nothing is selected, and so does this index then.
            place = np.where(self.mask.any(), np.argmax(self.mask), self.mask.size)
            first = np.take(self.whole.reshape((-1, *self.whole.shape[rank:])), place, 0)
            return getattr(np, name)(np.where(self.wide_mask, self.whole, first), axes, **options)
        return getattr(np, name)(self.whole, axes, where=self.wide_mask, **options)


def _is_same(a: Node, b: Node, depth: int = _DEEPEST) -> bool:
    """Whether they are written alike, as the two masks of `x[x > 0] = 2 * x[x > 0]` are."""
    if a is b or not depth or a.op not in ("formula", "view"):
        return a is b
    is_alike = (a.op, a.shape, a.view, a.formula) == (b.op, b.shape, b.view, b.formula)
    return is_alike and all(
        _is_same(x, y, depth - 1) for x, y in zip(a.inputs, b.inputs, strict=True)
    )
