"""Activations, and the dropout that inference leaves out."""

import math
from typing import Any

import numpy as np

from planner import operations
from planner.onnx.operators.registry import one_of, operator
from planner.onnx.operators.values import as_type
from planner.onnx.reading import UnsupportedError

operator("Relu")(lambda x: np.maximum(x, 0))
operator("Sigmoid")(operations.sigmoid)
operator("HardSwish")(operations.hardswish)
operator("Softplus")(lambda x: np.logaddexp(x, 0))
operator("Softsign")(lambda x: x / (1 + np.abs(x)))
operator("Mish")(lambda x: x * np.tanh(np.logaddexp(x, 0)))
operator("PRelu")(lambda x, slope: np.where(x < 0, x * slope, x))


@operator("LeakyRelu")
def _leaky_relu(x: Any, *, alpha: float = 0.01) -> Any:
    return operations.leaky_relu(x, alpha)


@operator("ThresholdedRelu")
def _thresholded_relu(x: Any, *, alpha: float = 1.0) -> Any:
    return np.where(x > alpha, x, 0)


@operator("Elu")
def _elu(x: Any, *, alpha: float = 1.0) -> Any:
    return np.where(x < 0, alpha * np.expm1(x), x)


@operator("Selu")
def _selu(x: Any, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Any:
    return gamma * _elu(x, alpha=alpha)


@operator("Celu")
def _celu(x: Any, *, alpha: float = 1.0) -> Any:
    return np.where(x < 0, alpha * np.expm1(x / alpha), x)


@operator("HardSigmoid")
def _hard_sigmoid(x: Any, *, alpha: float = 0.2, beta: float = 0.5) -> Any:
    return np.clip(x * alpha + beta, 0, 1)


@operator("Swish")
def _swish(x: Any, *, alpha: float = 1.0) -> Any:
    return operations.silu(x) if alpha == 1 else x * operations.sigmoid(x * alpha)


@operator("Gelu")
def _gelu(x: Any, *, approximate: str = "none") -> Any:
    one_of("approximate", approximate, ("none", "tanh"))
    if approximate == "none":
        return operations.gelu(x)
    return x * operations.sigmoid(math.sqrt(8 / math.pi) * x * (1 + 0.044715 * x * x))


@operator("Shrink")
def _shrink(x: Any, *, bias: float = 0.0, lambd: float = 0.5) -> Any:
    return as_type(np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0)), x.dtype)


@operator("Dropout", known="ratio training_mode", limit="not at random, as in training")
def _dropout(x: Any, ratio: Any = None, training_mode: Any = None, *, seed: int = 0) -> Any:
    if training_mode and (ratio is None or ratio != 0):
        raise UnsupportedError("training_mode isn't supported, since it drops values at random")
    return x, np.ones_like(x, bool)
