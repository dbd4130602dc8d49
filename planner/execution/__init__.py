"""A schedule and a call's arrays go in, and the results come out.

`arguments` checks the arrays, and `calls` brings them to the device and back. `weights` and
`buffers` hold a plan's memory, `state` what it carries, and `runner` its bound launches.
"""
