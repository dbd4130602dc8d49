"""The public names of `planner`."""

from costmodels import PlannerError, PlannerWarning
from kernels_cl.conv2d import Conv2dStrategy
from kernels_cl.keys import AutotuneKey
from planner import passes
from planner.api import estimate_graph_cost, pick_best_device, plan
from planner.convolutions import conv2d, conv_transpose2d
from planner.file_reports import report
from planner.graph import Spec
from planner.machine import calibrate, cost_model, devices
from planner.normalising import layer_norm, log_softmax, softmax
from planner.onnx import from_onnx
from planner.operations import (
    concatenate,
    erf,
    gelu,
    hardswish,
    leaky_relu,
    matmul,
    relu,
    sigmoid,
    silu,
    take,
)
from planner.plans import Plan
from planner.pooling import avg_pool2d, max_pool2d
from planner.reductions import argmax, argmin, max, mean, min, prod, sum
from planner.reporting.report import Report
from planner.restoring import load
from planner.tuning.events import ShortCircuit, TuningStep
from planner.verifying import verify

__all__ = [
    "AutotuneKey",
    "Conv2dStrategy",
    "Plan",
    "PlannerError",
    "PlannerWarning",
    "Report",
    "ShortCircuit",
    "Spec",
    "TuningStep",
    "argmax",
    "argmin",
    "avg_pool2d",
    "calibrate",
    "concatenate",
    "conv2d",
    "conv_transpose2d",
    "cost_model",
    "devices",
    "erf",
    "estimate_graph_cost",
    "from_onnx",
    "gelu",
    "hardswish",
    "layer_norm",
    "leaky_relu",
    "load",
    "log_softmax",
    "matmul",
    "max",
    "max_pool2d",
    "mean",
    "min",
    "passes",
    "pick_best_device",
    "plan",
    "prod",
    "relu",
    "report",
    "sigmoid",
    "silu",
    "softmax",
    "sum",
    "take",
    "verify",
]
