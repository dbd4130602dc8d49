"""Errors of kernels, and of the data that they meet."""

from costmodels import PlannerError


class KernelError(PlannerError):
    """One kernel failed to build, failed to launch or gave a wrong result. Another may do."""

    def __init__(self, message: str, kernel_key: str | None = None) -> None:
        super().__init__(message)
        self.kernel_key = kernel_key


class WrongResultError(KernelError):
    """Unlike a failed build or launch, it can't be put down to a lack of memory."""


class FaultError(PlannerError):
    """A value that NumPy would refuse, such as an index out of range, came up in a call."""


class DefinitionError(PlannerError):
    """An operation or an algorithm of the user's own doesn't keep to its interface."""
