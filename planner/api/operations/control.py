"""Loops and branches on traced values. Outside a planned function, they are Python's own."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import optree

from costmodels import PlannerError
from planner.ir.graph import Node, Spec
from planner.tracing import Traced, is_tracing
from planner.tracing.loops import Body
from planner.tracing.pointwise import cast, filled, kind_of
from planner.tracing.traced import Recorder, recorder_of, traced

_INDEX = Spec((), "int64")


def fori_loop(lower: Any, upper: Any, body_fun: Callable[[Any, Any], Any], init_val: Any) -> Any:
    """`val = body_fun(i, val)` for each `i` in `range(lower, upper)`. The body is planned once."""
    if not is_tracing():
        init_val = _copied(init_val)
        for number in range(lower, upper):
            init_val = body_fun(number, init_val)
        return init_val
    recorder = recorder_of()
    if any(np.ndim(x) or np.result_type(kind_of(x)).kind not in "iu" for x in (lower, upper)):
        raise PlannerError(f"fori_loop takes two whole numbers first, not {lower!r} and {upper!r}.")
    is_known = not (isinstance(lower, Traced) or isinstance(upper, Traced))
    turns = max(0, int(upper) - int(lower)) if is_known else 1.0
    if not turns:
        return _copied(init_val)

    def turn(state: Any, index: Any) -> Any:
        index.is_weak = True
        return body_fun(index, state)

    state = _State(
        recorder, init_val, lambda val: turn(val, filled(recorder, (), 0, "int64").as_array(False))
    )
    body = Body(recorder, [*state.nodes, _INDEX])
    with body.inside() as (*values, index):
        outputs = state.following(turn(state.of(values), index))
        is_counted, following = body.reads(-1, outputs), (index + 1).node
    first, last = (cast(recorder, each, "int64") for each in (lower, upper))
    starts = [*state.nodes, *[first.node] * is_counted]
    results = body.loop((last - first).node, starts, [*outputs, *[following] * is_counted], turns)
    return state.of(results[: len(values)])


def while_loop(
    cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any
) -> Any:
    """`val = body_fun(val)` while `cond_fun(val)`. The host waits for the test at each turn."""
    if not is_tracing():
        init_val = _copied(init_val)
        while cond_fun(init_val):
            init_val = body_fun(init_val)
        return init_val
    recorder = recorder_of()
    state = _State(recorder, init_val, body_fun)

    def test(nodes: Sequence[Node]) -> Traced:
        values = [Traced(recorder, each, "the state in a loop's test") for each in nodes]
        return _truth(recorder, cond_fun(state.of(values)), "while_loop's cond_fun")

    starts, body = test(state.nodes).astype(np.int64).node, Body(recorder, state.nodes)
    with body.inside() as values:
        outputs = state.following(body_fun(state.of(values)))
        outputs.append(test(outputs).node)
    return state.of(body.loop(starts, state.nodes, outputs, 1.0))


def cond(
    pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any
) -> Any:
    """`true_fun(*operands)` if `pred`, and else `false_fun(*operands)`. Only that one runs."""
    if not isinstance(pred, Traced):
        return (true_fun if pred else false_fun)(*_copied(operands))
    recorder = recorder_of()
    truth, branches = _truth(recorder, pred, "cond's pred"), []
    for function in (true_fun, false_fun):
        with (body := Body(recorder, ())).inside():
            branches.append((body, function(*_copied(operands))))
    # Each is a loop of one turn or none, which replaces the state.
    (_, first), (_, second) = branches
    state = _State(recorder, first, lambda _: second)
    state.following(second)
    nodes = [filled(recorder, x.shape, 0, x.dtype).node for x in state.nodes]
    for (body, result), taken in zip(branches, (truth, ~truth), strict=True):
        outputs = state.following(result)
        results = body.given(nodes).loop(taken.astype(np.int64).node, nodes, outputs, 0.5)
        nodes = [each.node for each in results]
    return state.of(results)


class _State:
    """Arrays in any nesting. A Python number among them takes the type that one turn gives it."""

    def __init__(self, recorder: Recorder, first: Any, turn: Callable[[Any], Any]) -> None:
        self._recorder, (leaves, self._nesting) = recorder, optree.tree_flatten(first)
        if not leaves:
            raise PlannerError("A loop's state, or a branch's result, needs an array or a number.")
        after = leaves
        if any(map(_is_number, leaves)):
            with Body(recorder, ()).inside():
                after = self._leaves(turn(_copied(first)))
        self._weak = [_is_number(x) and _is_number(y) for x, y in zip(leaves, after, strict=True)]
        self._arrays = [not traced(recorder, x).is_scalar or type(x) is np.ndarray for x in leaves]
        self.nodes = [
            filled(recorder, np.shape(y), x, np.result_type(kind_of(x), kind_of(y)).name).node
            if _is_number(x)
            else recorder.node_of(x)
            for x, y in zip(leaves, after, strict=True)
        ]

    def of(self, values: Sequence[Traced]) -> Any:
        for value, is_weak, is_array in zip(values, self._weak, self._arrays, strict=True):
            value.as_array(is_array).is_weak = is_weak
        return self._nesting.unflatten(values)

    def following(self, result: Any) -> list[Node]:
        nodes = []
        for value, old in zip(self._leaves(result), self.nodes, strict=True):
            if _is_number(value) and np.result_type(old.dtype, kind_of(value)) == old.dtype:
                value = filled(self._recorder, old.shape, value, old.dtype)
            nodes.append(new := self._recorder.node_of(value))
            if (new.shape, new.dtype) != (old.shape, old.dtype):
                raise PlannerError(
                    f"A turn or a branch gives {new.dtype}{list(new.shape)} in the place of "
                    f"{old.dtype}{list(old.shape)}. Keep each shape, and each type with astype."
                )
        return nodes

    def _leaves(self, result: Any) -> list[Any]:
        leaves, nesting = optree.tree_flatten(result)
        if nesting != self._nesting:
            raise PlannerError(
                f"A turn or a branch gives {nesting} in the place of {self._nesting}."
            )
        return leaves


def _is_number(value: Any) -> bool:
    return type(value) is bool or not isinstance(kind_of(value), np.dtype)


def _copied(state: Any) -> Any:
    """A body may write into its state, and never into what that started from."""

    def copy(x: Any) -> Any:
        if type(x) is np.ndarray:
            return traced(recorder_of(), x).as_array() if is_tracing() else x.copy()
        return x.detached() if type(x) is Traced and not x.is_weak else x

    return optree.tree_map(copy, state)


def _truth(recorder: Recorder, value: Any, what: str) -> Traced:
    if np.size(value) != 1:
        raise PlannerError(
            f"{what} must be one truth, not an array of the shape {np.shape(value)}."
        )
    return cast(recorder, value, "bool").reshape(())
