"""`AutotuneKey`: which problems are alike enough to share a measured decision."""

import json
from dataclasses import asdict, dataclass, fields
from typing import Any, ClassVar

from costmodels import PlannerError

Pair = tuple[int, int]


def bucket(size: int) -> int:
    """The next of 0, 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on."""
    step = 1 << max(0, (size - 1).bit_length() - 2)
    return -(-size // step) * step


@dataclass(frozen=True)
class AutotuneKey:
    """Sizes are rounded up to buckets. What changes the algorithm stays exact.

    Make one through a variant: `AutotuneKey.Matmul(m=100, n=7, k=126)`.
    """

    Matmul: ClassVar[type["Matmul"]]
    ReduceDim: ClassVar[type["ReduceDim"]]
    Conv2d: ClassVar[type["Conv2d"]]
    ConvTranspose2d: ClassVar[type["ConvTranspose2d"]]
    Attention: ClassVar[type["Attention"]]
    _sizes: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if field.name in self._sizes:
                object.__setattr__(self, field.name, bucket(int(value)))
            elif isinstance(value, list):
                object.__setattr__(self, field.name, tuple(value))

    def to_json(self) -> str:
        return json.dumps({"variant": type(self).__name__, **asdict(self)})

    @staticmethod
    def from_json(text: str) -> "AutotuneKey":
        try:
            data: dict[str, Any] = json.loads(text)
            return _VARIANTS[data.pop("variant")](**data)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise PlannerError(
                f"{text!r} isn't an AutotuneKey ({error!r}). Pass what to_json gave."
            ) from error


@dataclass(frozen=True)
class Matmul(AutotuneKey):
    _sizes = ("m", "n", "k", "batch")

    m: int
    n: int
    k: int
    batch: int = 1
    dtype: str = "float32"
    layout: str = "NNN"
    """For A, B and the result: N if rows are contiguous, T if columns are, and S if neither."""
    aligned: tuple[bool, ...] = (True, True, True)
    constant: tuple[bool, ...] = (False, False)
    precision: str = "fp32"


@dataclass(frozen=True)
class ReduceDim(AutotuneKey):
    _sizes = ("outer", "length", "inner")

    outer: int
    length: int
    inner: int
    reduction: str = "sum"
    dtype: str = "float32"
    layout: str = "strided"
    aligned: bool = True


@dataclass(frozen=True)
class _Convolution(AutotuneKey):
    _sizes = ("batch", "in_channels", "height", "width", "out_channels")

    batch: int
    in_channels: int
    height: int
    width: int
    out_channels: int
    window: Pair
    stride: Pair = (1, 1)
    padding: tuple[int, ...] = (0, 0, 0, 0)
    """Top, bottom, left and right."""
    dilation: Pair = (1, 1)
    groups: int = 1
    dtype: str = "float32"
    layout: str = "strided"
    aligned: bool = True
    precision: str = "fp32"


@dataclass(frozen=True)
class Conv2d(_Convolution):
    pass


@dataclass(frozen=True)
class ConvTranspose2d(_Convolution):
    output_padding: Pair = (0, 0)


@dataclass(frozen=True)
class Attention(AutotuneKey):
    _sizes = ("batch", "queries", "keys")

    batch: int
    queries: int
    keys: int
    width: int
    out_width: int
    dtype: str = "float32"
    causal: bool = False
    mask: str = ""
    """`keys` if all queries share it, and `rows` if not."""


_VARIANTS: dict[str, type[AutotuneKey]] = {
    each.__name__: each for each in (Matmul, ReduceDim, Conv2d, ConvTranspose2d, Attention)
}
for _name, _variant in _VARIANTS.items():
    setattr(AutotuneKey, _name, _variant)
