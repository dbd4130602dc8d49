"""Errors of the OpenCL runtime."""

from costmodels import PlannerError


class KernelError(PlannerError):
    """One kernel failed to build, failed to launch or gave a wrong result. Another may do."""

    def __init__(self, message: str, kernel_key: str | None = None) -> None:
        super().__init__(message)
        self.kernel_key = kernel_key
