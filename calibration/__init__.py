"""Measuring a device: the timing routine, microbenchmarks, kernel sampling and the store."""
