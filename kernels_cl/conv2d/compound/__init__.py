"""Algorithms for any device, which leave their products to a planned matmul."""
