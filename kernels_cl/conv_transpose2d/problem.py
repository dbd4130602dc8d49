"""The transposed convolution problem."""

from dataclasses import dataclass

from kernels_cl.conv2d.problem import Convolution
from kernels_cl.keys import AutotuneKey


@dataclass(frozen=True)
class ConvTranspose2d(Convolution):
    """`w` is (input channel, output channel of the group, row, column)."""

    op = "conv_transpose2d"
    transposed = True

    def autotune_key(self) -> AutotuneKey:
        fields = self._key_fields()
        return AutotuneKey.ConvTranspose2d(**fields, output_padding=self.geometry.output_padding)
