"""Plan an array program with a calibrated cost model, then run it as OpenCL kernels."""

import kernels_cl.runtime as _runtime  # noqa: F401  It sets what pyopencl reads when imported.
from costmodels import PlannerError, PlannerWarning
from kernels_cl.keys import AutotuneKey
from planner.api import load, plan
from planner.graph import Spec
from planner.machine import calibrate, cost_model, devices
from planner.operations import gelu, hardswish, leaky_relu, matmul, relu, silu
from planner.plans import Plan
from planner.tuning.events import ShortCircuit, TuningStep

__all__ = [
    "AutotuneKey",
    "Plan",
    "PlannerError",
    "PlannerWarning",
    "ShortCircuit",
    "Spec",
    "TuningStep",
    "calibrate",
    "cost_model",
    "devices",
    "gelu",
    "hardswish",
    "leaky_relu",
    "load",
    "matmul",
    "plan",
    "relu",
    "silu",
]
