"""Checks for GPUs that aren't here: their compilers, and Mesa's rusticl on the CPU."""
