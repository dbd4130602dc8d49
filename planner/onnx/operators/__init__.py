"""ONNX's operators, written with NumPy and `planner`'s own operations."""

from planner.onnx.operators import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    axes,
    constants,
    control,
    convolutions,
    decoders,
    gathers,
    integer_products,
    norms,
    pools,
    quantised,
    recurrent,
    reductions,
    resize,
    scatters,
)
from planner.onnx.operators.registry import NEWEST_OPSET, Operator, operator_for, table

__all__ = ["NEWEST_OPSET", "Operator", "operator_for", "table"]
