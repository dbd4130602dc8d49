"""Plan an array program with a calibrated cost model, then run it as OpenCL kernels."""

import kernels_cl.runtime as _runtime  # noqa: F401  It sets what pyopencl reads when imported.
from costmodels import PlannerError, PlannerWarning
from kernels_cl.conv2d import Conv2dStrategy
from kernels_cl.keys import AutotuneKey
from planner.api import load, plan
from planner.convolutions import conv2d, conv_transpose2d
from planner.graph import Spec
from planner.machine import calibrate, cost_model, devices
from planner.operations import gelu, hardswish, leaky_relu, matmul, relu, silu
from planner.plans import Plan
from planner.reductions import argmax, argmin, max, mean, min, prod, sum
from planner.tuning.events import ShortCircuit, TuningStep

__all__ = [
    "AutotuneKey",
    "Conv2dStrategy",
    "Plan",
    "PlannerError",
    "PlannerWarning",
    "ShortCircuit",
    "Spec",
    "TuningStep",
    "argmax",
    "argmin",
    "calibrate",
    "conv2d",
    "conv_transpose2d",
    "cost_model",
    "devices",
    "gelu",
    "hardswish",
    "leaky_relu",
    "load",
    "matmul",
    "max",
    "mean",
    "min",
    "plan",
    "prod",
    "relu",
    "silu",
    "sum",
]
