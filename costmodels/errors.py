"""The error and the warning that clplan raises on purpose."""

from collections.abc import Iterable


class PlannerError(Exception):
    """The base of every error that clplan raises on purpose."""


class PlannerWarning(UserWarning):
    """Planning went on, but on weaker grounds than usual."""


def unknown(what: str, given: object, valid: Iterable[str]) -> PlannerError:
    """The error for a name that isn't one of `valid`."""
    return PlannerError(f"Unknown {what} {given!r}. Use one of: {', '.join(valid)}.")
