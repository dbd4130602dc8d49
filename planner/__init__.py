"""Plan an array program with a calibrated cost model, then run it as OpenCL kernels."""

import kernels_cl.runtime as _runtime  # noqa: F401  It sets what pyopencl reads when imported.
from costmodels import PlannerError, PlannerWarning
from planner.api import plan
from planner.graph import Spec
from planner.machine import calibrate, cost_model, devices
from planner.operations import gelu, hardswish, leaky_relu, matmul, relu, silu
from planner.plans import Plan

__all__ = [
    "Plan",
    "PlannerError",
    "PlannerWarning",
    "Spec",
    "calibrate",
    "cost_model",
    "devices",
    "gelu",
    "hardswish",
    "leaky_relu",
    "matmul",
    "plan",
    "relu",
    "silu",
]
