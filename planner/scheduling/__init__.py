"""A program and its steps' menus go in, and a `Schedule` comes out.

It holds each step's kernel, device and queue, the buffers, and the predicted time. `scheduler` is
where they are decided, and `estimator` prices a pass's alternatives in the same way.
"""
