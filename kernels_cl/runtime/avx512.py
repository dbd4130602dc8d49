"""AVX-512 for a CPU that is newer than its runtime's compiler, such as Zen 4 on the embedded PoCL.

That compiler targets AVX2 there, but can be told of more for each function. PoCL then inlines the
kernel itself into an AVX2 function, which passes wide vectors another way. So this serves only
kernels that do all their work in an `OUT_OF_LINE` function.
"""

from kernels_cl.kernel import Kernel

FEATURES = ("avx512f", "avx512vl", "avx512dq", "avx512bw", "avx512cd")


def with_avx512(kernel: Kernel) -> str:
    """Its source."""
    if not (kernel.is_ours and kernel.dtype == "float32" and "OUT_OF_LINE" in kernel.source):
        return kernel.source
    target = f'__attribute__((target("{",".join(FEATURES)}")))'
    start = f"#pragma clang attribute push({target}, apply_to = function)"
    return f"{start}\n{kernel.source}\n#pragma clang attribute pop\n"
