"""The error and the warning that clplan raises on purpose."""

from collections.abc import Iterable


class PlannerError(Exception):
    """The base of every error that clplan raises on purpose."""


class TooLargeError(PlannerError):
    """A program doesn't fit a device, its kernels or a limit on memory."""

    def __init__(self, message: str, peak_bytes: int | None = None) -> None:
        super().__init__(message)
        self.peak_bytes = peak_bytes


class PlannerWarning(UserWarning):
    """Planning went on, but on weaker grounds than usual."""


def unknown(what: str, given: object, valid: Iterable[str]) -> PlannerError:
    """The error for a name that isn't one of `valid`."""
    return PlannerError(f"Unknown {what} {given!r}. Use one of: {', '.join(valid)}.")
