"""Recurrent layers. The inputs' product is one step, and the time steps are written out."""

from collections.abc import Callable, Sequence
from operator import index
from typing import Any

import numpy as np

from planner.api.operations.basic import relu, sigmoid
from planner.onnx.model import UnsupportedError
from planner.onnx.operators.registry import one_of, operator
from planner.tracing.traced import traced, tracing

_ACTIVATIONS: dict[bytes, Any] = {b"sigmoid": sigmoid, b"tanh": np.tanh, b"relu": relu}
_LIMIT = "the activations Sigmoid, Tanh and Relu"
_Cell = Callable[[int, Any, Any, Any, list[Any], list[Any]], list[Any]]
"""From a direction's number, the inputs' terms, the recurrent weights and their bias, the
activations and the state, to the next state."""


def _layer(
    cell: _Cell,
    given: Sequence[Any],
    starts: Sequence[Any],
    activations: Sequence[bytes],
    direction: str,
    clip: float | None,
    layout: int,
) -> list[Any]:
    """Each step's output, and the last state."""
    one_of("direction", direction, ("forward", "reverse", "bidirectional"))
    x, w, r, b, lengths = given
    x = traced(tracing.get(), np.swapaxes(x, 0, 1) if layout else x)
    steps, batch, hidden, ways = index(x.shape[0]), x.shape[1], r.shape[-1], w.shape[0]
    if any(name.lower() not in _ACTIVATIONS for name in activations):
        raise UnsupportedError(f"it has only {_LIMIT}")

    def limited(name: bytes) -> Any:
        function = _ACTIVATIONS[name.lower()]
        return function if clip is None else lambda y: function(np.clip(y, -clip, clip))

    zeros: Any = np.zeros_like(x, shape=(batch, hidden))
    outputs, ends = [], []
    for way in range(ways):
        own = activations[way * len(activations) // ways :]
        biases = np.zeros((2, w.shape[1]), x.dtype) if b is None else b[way].reshape(2, -1)
        terms = x @ w[way].T + biases[0]
        state = [zeros if s is None else s[:, way] if layout else s[way] for s in starts]
        kept = {}
        for step in range(steps)[:: -1 if way or direction == "reverse" else 1]:
            new = cell(way, terms[step], r[way], biases[1], list(map(limited, own)), state)
            kept[step] = new[0]
            if lengths is not None:
                is_live = (step < lengths)[:, None]
                kept[step] = np.where(is_live, new[0], zeros)
                new = [np.where(is_live, *pair) for pair in zip(new, state, strict=True)]
            state = new
        outputs.append(np.stack([kept[step] for step in range(steps)]))
        ends.append(state)
    whole, last = np.stack(outputs, 1), [np.stack(each, layout) for each in zip(*ends, strict=True)]
    return [whole.transpose(2, 0, 1, 3) if layout else whole, *last]


def _for_each(names: Sequence[bytes], w: Any, usual: str) -> list[bytes]:
    return list(names) or usual.encode().split() * w.shape[0]


@operator("RNN", limit=_LIMIT)
def _rnn(
    x: Any, w: Any, r: Any, b: Any = None, lengths: Any = None, h: Any = None, *,
    hidden_size: int = 0, activations: Sequence[bytes] = (), direction: str = "forward",
    clip: float | None = None, layout: int = 0,
) -> Any:  # fmt: skip
    def cell(way: int, terms: Any, r: Any, bias: Any, f: list[Any], state: list[Any]) -> list[Any]:
        return [f[0](state[0] @ r.T + bias + terms)]

    names = _for_each(activations, w, "tanh")
    return _layer(cell, (x, w, r, b, lengths), [h], names, direction, clip, layout)


@operator("GRU", limit=_LIMIT)
def _gru(
    x: Any, w: Any, r: Any, b: Any = None, lengths: Any = None, h: Any = None, *,
    hidden_size: int = 0, activations: Sequence[bytes] = (), direction: str = "forward",
    clip: float | None = None, layout: int = 0, linear_before_reset: int = 0,
) -> Any:  # fmt: skip
    def cell(way: int, terms: Any, r: Any, bias: Any, f: list[Any], state: list[Any]) -> list[Any]:
        (h,), gated = state, 2 * r.shape[1]
        update, reset = np.split(f[0](h @ r[:gated].T + bias[:gated] + terms[:, :gated]), 2, -1)
        recalled = (h if linear_before_reset else reset * h) @ r[gated:].T + bias[gated:]
        new = f[1](terms[:, gated:] + (reset * recalled if linear_before_reset else recalled))
        return [(1 - update) * new + update * h]

    names = _for_each(activations, w, "sigmoid tanh")
    return _layer(cell, (x, w, r, b, lengths), [h], names, direction, clip, layout)


@operator("LSTM", limit=_LIMIT)
def _lstm(
    x: Any, w: Any, r: Any, b: Any = None, lengths: Any = None, h: Any = None, c: Any = None,
    peepholes: Any = None, *, hidden_size: int = 0, activations: Sequence[bytes] = (),
    direction: str = "forward", clip: float | None = None, layout: int = 0, input_forget: int = 0,
) -> Any:  # fmt: skip
    def cell(way: int, terms: Any, r: Any, bias: Any, f: list[Any], state: list[Any]) -> list[Any]:
        h, c = state
        *gates, new = np.split(h @ r.T + bias + terms, 4, -1)

        def gate(number: int, c: Any) -> Any:
            """They lie in the order input, output, forget."""
            if peepholes is None:
                return f[0](gates[number])
            return f[0](gates[number] + peepholes[way].reshape(3, -1)[number] * c)

        taken = gate(0, c)
        c = (1 - taken if input_forget else gate(2, c)) * c + taken * f[1](new)
        last = _ACTIVATIONS[names[3 * way + 2].lower()]  # It is never clipped.
        return [gate(1, c) * last(c), c]

    names = _for_each(activations, w, "sigmoid tanh tanh")
    return _layer(cell, (x, w, r, b, lengths), [h, c], names, direction, clip, layout)
