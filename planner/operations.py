"""The matrix product and the activations."""

from typing import Any

import numpy as np

from kernels_cl.epilogue import Epilogue
from planner.eager import trace_or_run


def matmul(a: Any, b: Any) -> Any:
    """`a @ b`, with NumPy's rules for batches, broadcasting, vectors and types."""
    return trace_or_run("matmul", np.matmul, a, b)


def relu(x: Any) -> Any:
    """`max(x, 0)`."""
    return _activation(x, Epilogue(activation="clip", low=0.0))


def leaky_relu(x: Any, negative_slope: float = 0.01) -> Any:
    """`x`, times `negative_slope` where it is negative."""
    return _activation(x, Epilogue(activation="leaky_relu", slope=float(negative_slope)))


def gelu(x: Any) -> Any:
    """`x` times the normal distribution function of `x`: the exact form, with `erf`."""
    return _activation(x, Epilogue(activation="gelu"))


def silu(x: Any) -> Any:
    """`x / (1 + exp(-x))`."""
    return _activation(x, Epilogue(activation="silu"))


def hardswish(x: Any) -> Any:
    """`x * clip(x + 3, 0, 6) / 6`."""
    return _activation(x, Epilogue(activation="hardswish"))


def _activation(x: Any, epilogue: Epilogue) -> Any:
    return trace_or_run(epilogue, lambda traced: traced.apply(epilogue), x)
