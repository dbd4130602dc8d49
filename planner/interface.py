"""The public names of `planner`."""

from costmodels import PlannerError, PlannerWarning
from kernels_cl.conv2d import Conv2dStrategy
from kernels_cl.keys import AutotuneKey
from planner import passes
from planner.api.entry_points import estimate_graph_cost, pick_best_device, plan
from planner.api.jit import jit
from planner.api.machine import calibrate, cost_model, devices, refresh, verify
from planner.api.operations import random
from planner.api.operations.attention import attention
from planner.api.operations.basic import (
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
    top_k,
)
from planner.api.operations.control import cond, fori_loop, while_loop
from planner.api.operations.convolutions import conv2d, conv_transpose2d
from planner.api.operations.defining import define_operation
from planner.api.operations.norms import layer_norm, log_softmax, rms_norm, softmax
from planner.api.operations.pools import avg_pool2d, max_pool2d
from planner.api.operations.reductions import argmax, argmin, max, mean, min, prod, sum
from planner.api.plans import Plan
from planner.choosing.journal import ShortCircuit, TuningStep
from planner.ir.graph import Spec
from planner.onnx import from_onnx
from planner.reporting.comparing import compare
from planner.reporting.report import Report
from planner.restoring import load
from planner.workloads.file_reports import report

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
    "attention",
    "avg_pool2d",
    "calibrate",
    "compare",
    "concatenate",
    "cond",
    "conv2d",
    "conv_transpose2d",
    "cost_model",
    "define_operation",
    "devices",
    "erf",
    "estimate_graph_cost",
    "fori_loop",
    "from_onnx",
    "gelu",
    "hardswish",
    "jit",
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
    "random",
    "refresh",
    "relu",
    "report",
    "rms_norm",
    "sigmoid",
    "silu",
    "softmax",
    "sum",
    "take",
    "top_k",
    "verify",
    "while_loop",
]
