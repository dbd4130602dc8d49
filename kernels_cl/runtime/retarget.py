"""Opens an NVIDIA architecture's own instructions, such as `wgmma`, to a kernel in OpenCL C.

The driver compiles source for a portable target, and refuses them there. So the kernel has them in
PTX comments that start with the architecture's name. Its binary is PTX text, which the driver also
loads with another target and without those marks.
"""

import re

from kernels_cl.errors import KernelError
from kernels_cl.kernel import Kernel


def retargeted(ptx: bytes, kernel: Kernel) -> bytes:
    target = kernel.ptx_target.encode()
    ptx, found = re.subn(rb"(?m)^\.target\s+sm_\w+", b".target " + target, ptx)
    mark = b"//" + target + b" "
    if not found or mark not in ptx:
        raise KernelError(
            f"The kernel {kernel.name} needs the target {kernel.ptx_target}, and the driver's "
            "binary isn't PTX that can be given one. Set CLPLAN_TENSOR_CORES=mma.",
            kernel.key,
        )
    if most := dict(kernel.defines).get("REGISTERS"):  # So that more groups fit a unit.
        ptx = re.sub(rb"(?m)^\.reqntid", b".maxnreg %d\n.reqntid" % most, ptx)
    return ptx.replace(mark, b"")
