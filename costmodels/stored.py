"""Checks stored data against the types that it is read as."""

import sys
from typing import Annotated, Any, TypeVar

import msgspec

_T = TypeVar("_T")
_MOST = sys.float_info.max

Finite = Annotated[float, msgspec.Meta(ge=-_MOST, le=_MOST)]
Amount = Annotated[float, msgspec.Meta(ge=0, le=_MOST)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=_MOST)]
Count = Annotated[int, msgspec.Meta(ge=1)]


class DamagedError(ValueError):
    """The data is at fault. No other error says so: it may as well be a fault of the code."""


def parsed(data: Any, kind: type[_T]) -> _T:
    """What JSON gave, as this type."""
    try:
        return msgspec.convert(data, kind, strict=False)
    except msgspec.ValidationError as error:
        raise DamagedError(str(error)) from error
