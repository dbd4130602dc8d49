"""A schedule and a call's arrays go in, and the results come out.

`arguments` checks the arrays, `calls` brings them to the device and back, and `runner` holds the
buffers and the bound launches.
"""
