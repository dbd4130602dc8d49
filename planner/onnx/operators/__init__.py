"""ONNX's operators, written with NumPy and `planner`'s own operations."""

from planner.onnx.operators import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    axes,
    constants,
    convolutions,
    gathers,
    norms,
    pools,
    reductions,
    resize,
)
from planner.onnx.operators.registry import NEWEST_OPSET, Operator, operator_for, table

__all__ = ["NEWEST_OPSET", "Operator", "operator_for", "table"]
