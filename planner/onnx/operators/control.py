"""Operators that hold graphs of their own."""

import itertools
from collections.abc import Callable, Sequence
from operator import index
from typing import Any

import numpy as np

from planner.api.operations.control import cond, fori_loop, while_loop
from planner.onnx.model import UnsupportedError
from planner.onnx.operators.registry import operator
from planner.tracing import Traced

_Graph = Callable[..., list[Any]]
_MOST_UNROLLED = 10_000


@operator(
    "If",
    known="condition",
    waits=lambda *counts: True,
    limit="on a value from a call, branches of one shape",
)
def _if(condition: Any, *, then_branch: _Graph, else_branch: _Graph) -> Any:
    return cond(condition, then_branch, else_branch)


@operator(
    "Loop",
    known="count goes_on",
    waits=lambda inputs, outputs: outputs <= inputs - 2,
    limit="a state of one shape; with scan outputs, turns that are known while planning",
)
def _loop(
    count: Any = None, goes_on: Any = None, *state: Any, body: _Graph, outputs: Sequence[str]
) -> Any:
    """Without a first condition, the body's own is passed over."""
    carried, count = len(state), None if count is None else count.reshape(())
    if len(outputs) > carried:
        return _unrolled(count, goes_on, state, body)
    if goes_on is None and count is not None:
        return fori_loop(0, count, lambda n, x: body(n, np.array(True), *x)[1:], list(state))

    def test(x: list[Any]) -> Any:
        return x[1] if count is None else x[1] & (x[0] < count)

    def turn(x: list[Any]) -> list[Any]:
        again, *following = body(*x)
        return [x[0] + 1, again.reshape(()), *following]

    if goes_on is None:
        raise UnsupportedError("it has neither a count nor a condition, and would never end")
    return while_loop(test, turn, [np.array(0), goes_on.reshape(()), *state])[2:]


def _unrolled(count: Any, goes_on: Any, state: Sequence[Any], body: _Graph) -> list[Any]:
    carried, is_tested, kept = len(state), goes_on is not None, list[Any]()
    for turn in itertools.count():
        if isinstance(count, Traced) or isinstance(goes_on, Traced) or turn > _MOST_UNROLLED:
            raise UnsupportedError("its scan outputs need turns that are known, and 10,000 at most")
        if (count is not None and turn >= count) or (is_tested and not goes_on):
            break
        again, *results = body(np.array(turn), np.array(True), *state)
        goes_on, state = again if is_tested else None, results[:carried]
        kept.append(results[carried:])
    if not kept:
        raise UnsupportedError("its scan outputs have no shape without a turn")
    return [*state, *map(np.stack, zip(*kept, strict=True))]


@operator("Scan")
def _scan(
    *inputs: Any,
    body: _Graph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> Any:
    def directed(x: Any, directions: Sequence[int], number: int) -> Any:
        return x[::-1] if directions and directions[number] else x

    state, kept = inputs[:-num_scan_inputs], []
    sequences = [
        directed(
            np.moveaxis(x, scan_input_axes[n] if scan_input_axes else 0, 0),
            scan_input_directions,
            n,
        )
        for n, x in enumerate(inputs[-num_scan_inputs:])
    ]
    if len({index(each.shape[0]) for each in sequences} - {0}) != 1:
        raise UnsupportedError("its sequences must have one length, above 0")
    for turn in range(sequences[0].shape[0]):
        results = body(*state, *(each[turn, ...] for each in sequences))
        kept.append(results[len(state) :])
        state = tuple(results[: len(state)])
    stacks = (
        np.stack(
            directed(x, scan_output_directions, n), scan_output_axes[n] if scan_output_axes else 0
        )
        for n, x in enumerate(zip(*kept, strict=True))
    )
    return [*state, *stacks]
