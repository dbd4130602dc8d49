"""Algorithms for a CPU: vector register tiles, on blocks that fit private arrays."""
