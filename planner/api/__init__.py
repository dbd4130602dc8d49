"""A function and its options go in, and a `Plan` comes out.

`pipeline` takes a graph through the packages before this one. The rest is what users call: the
entry points, `Plan` and its saved form, the machine, and the `pl.*` operations.
"""
