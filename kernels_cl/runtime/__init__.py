"""A thin OpenCL runtime. Importing it loads no driver; the first call that needs one does."""

from kernels_cl.runtime.environment import import_pyopencl

import_pyopencl()
