"""Algorithms for any GPU, in portable OpenCL C."""
