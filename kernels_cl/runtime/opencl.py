"""pyopencl for the packages above. Imported from here, it finds its environment prepared."""

import pyopencl as cl
from pyopencl.array import Array

__all__ = ["Array", "cl"]
