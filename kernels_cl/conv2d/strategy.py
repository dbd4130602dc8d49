"""The names of the convolution strategies."""

import enum


class Conv2dStrategy(enum.StrEnum):
    """`pin` takes a member, or its name in lower case."""

    DIRECT = enum.auto()
    """No scratch memory, and any shape. It has a form for depthwise convolutions."""
    GEMM = enum.auto()
    """im2col, then the planned matmul, in chunks where memory is short."""
    IMPLICIT_GEMM = enum.auto()
    """No column buffer, for channel counts that fit its tiles."""
    IMPLICIT_GEMM_COMPLEX = enum.auto()
    """No column buffer, on matmul's own tiles, for any shape and groups, with split-K."""
    WINOGRAD = enum.auto()
    """Fewer multiplications, for a 3×3 window at stride 1."""
    AUTOTUNE = enum.auto()
    """The default: the model chooses, and close calls are measured."""
