"""Copies, widening casts and epilogues that stand alone."""

from kernels_cl.algorithm import Operation
from kernels_cl.elementwise import examples, strided
from kernels_cl.elementwise.problem import Elementwise
from kernels_cl.registry import register, register_operation

__all__ = ["Elementwise"]

register_operation(Operation(Elementwise.op, examples.sample, examples.cases))
register(strided.ALGORITHM)
