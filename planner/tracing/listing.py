"""The manual's table of NumPy's functions. Run as a module, it prints it."""

from functools import partial

import numpy as np

from kernels_cl.generated.functions import FUNCTIONS
from planner.tracing.compositions import COMPOSED
from planner.tracing.traced import RULES
from planner.tracing.ufuncs import OTHER_NAMES

_KINDS = {
    "products": "products",
    "pointwise": "elementwise and new arrays",
    "creation": "elementwise and new arrays",
    "reductions": "reductions",
    "axes": "shapes and views",
    "indices": "gathering",
    "joins": "joining",
    "assignment": "assignment",
    "scans": "scans and differences",
    "ordering": "sorting and searching",
    "finding": "lengths that depend on values",
    "statistics": "statistics",
    "compositions": "others",
    "host_calls": "linear algebra and transforms",
}


def table() -> str:
    known = {*FUNCTIONS, *OTHER_NAMES, *COMPOSED}
    rows = {"ufuncs": {name for name in known if isinstance(getattr(np, name, None), np.ufunc)}}
    rows |= {kind: set() for kind in _KINDS.values()}
    for function, rule in RULES.items():
        package, name = getattr(function, "__module__", ""), getattr(function, "__name__", "")
        if package.startswith("numpy") and function is not np.ufunc:
            module = (rule.func if isinstance(rule, partial) else rule).__module__
            rows[_KINDS[module.rpartition(".")[2]]].add(f"{package}.{name}".partition(".")[2])
    lines = (f"| {kind} | {', '.join(f'`{x}`' for x in sorted(rows[kind]))} |" for kind in rows)
    return "\n".join(["| kind | functions |", "|---|---|", *lines])


if __name__ == "__main__":
    print(table())
