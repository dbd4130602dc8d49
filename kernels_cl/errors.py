"""Errors of the OpenCL runtime."""

from costmodels import PlannerError


class KernelError(PlannerError):
    """One kernel failed to build, failed to launch or gave a wrong result. Another may do."""
