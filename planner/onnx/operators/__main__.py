"""Prints the table for docs/onnx.md."""

from planner.onnx.operators import table

print(table())
