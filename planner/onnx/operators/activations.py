"""Activations, and the dropout that inference leaves out."""

import math
from typing import Any

import numpy as np

from kernels_cl.dtypes import is_float
from planner.api.operations import basic
from planner.onnx.model import UnsupportedError
from planner.onnx.operators.registry import one_of, operator
from planner.onnx.operators.values import as_type, rounded_once

operator("Relu")(lambda x: np.maximum(x, 0))
operator("Sigmoid")(basic.sigmoid)
operator("HardSwish")(basic.hardswish)
operator("Softplus")(lambda x: np.logaddexp(x, 0))
operator("Softsign")(rounded_once(lambda x: x / (1 + np.abs(x))))
operator("Mish")(rounded_once(lambda x: x * np.tanh(np.logaddexp(x, 0))))
operator("PRelu")(lambda x, slope: np.where(x < 0, x * slope, x))


@operator("LeakyRelu")
def _leaky_relu(x: Any, *, alpha: float = 0.01) -> Any:
    """It is widened only where it must be, since it then can't join the product before it."""
    if math.isclose(x.dtype.type(alpha), alpha, rel_tol=2**-11):
        return basic.leaky_relu(x, alpha)
    return rounded_once(basic.leaky_relu)(x, negative_slope=alpha)


@operator("ThresholdedRelu")
@rounded_once
def _thresholded_relu(x: Any, *, alpha: float = 1.0) -> Any:
    return np.where(x > alpha, x, 0)


@operator("Elu")
@rounded_once
def _elu(x: Any, *, alpha: float = 1.0) -> Any:
    return np.where(x < 0, alpha * np.expm1(x), x)


@operator("Selu")
@rounded_once
def _selu(x: Any, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Any:
    return gamma * _elu(x, alpha=alpha)


@operator("Celu")
@rounded_once
def _celu(x: Any, *, alpha: float = 1.0) -> Any:
    return np.where(x < 0, alpha * np.expm1(x / alpha), x)


@operator("HardSigmoid")
@rounded_once
def _hard_sigmoid(x: Any, *, alpha: float = 0.2, beta: float = 0.5) -> Any:
    return np.clip(x * alpha + beta, 0, 1)


@operator("Swish")
def _swish(x: Any, *, alpha: float = 1.0) -> Any:
    if alpha == 1:
        return basic.silu(x)
    return rounded_once(lambda x: x * basic.sigmoid(x * alpha))(x)


@operator("Gelu")
def _gelu(x: Any, *, approximate: str = "none") -> Any:
    one_of("approximate", approximate, ("none", "tanh"))
    return basic.gelu(x) if approximate == "none" else _gelu_by_tanh(x)


@rounded_once
def _gelu_by_tanh(x: Any) -> Any:
    return x * basic.sigmoid(math.sqrt(8 / math.pi) * x * (1 + 0.044715 * x * x))


@operator("Shrink")
@rounded_once
def _shrink(x: Any, *, bias: float = 0.0, lambd: float = 0.5) -> Any:
    """A whole bias keeps integers out of float64, which doesn't hold them all."""
    whole = not is_float(x.dtype) and bias.is_integer()
    by = as_type(np.int64(bias), x.dtype) if whole else bias
    return as_type(np.where(x < -lambd, x + by, np.where(x > lambd, x - by, 0)), x.dtype)


@operator("Dropout", known="ratio training_mode", limit="not at random, as in training")
def _dropout(
    x: Any, ratio: Any = None, training_mode: Any = None, *, seed: int = 0, opset: int
) -> Any:
    if training_mode and (ratio is None or ratio != 0):
        raise UnsupportedError("training_mode isn't supported, since it drops values at random")
    return x, np.ones_like(x, bool if opset >= 10 else x.dtype)
