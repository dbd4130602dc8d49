"""What the kernels for NVIDIA's tensor cores share."""
