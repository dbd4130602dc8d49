"""Benchmarks. Run them from the checkout's root, as `python -m benchmarks.NAME`."""
