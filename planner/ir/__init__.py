"""The graph, which is what an array program is to the rest of the planner.

Tracing and the ONNX importer make one, passes rewrite it, and lowering reads it. Its values are
pure: a node never changes, and nothing here knows a device.
"""
