"""Operations that users define by NumPy functions, as problems like any other."""

from kernels_cl.defined.examples import operation_of
from kernels_cl.defined.problem import Defined, Definition

__all__ = ["Defined", "Definition", "operation_of"]
