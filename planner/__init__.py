"""Plan an array program with a calibrated cost model, then run it as OpenCL kernels.

The public names are those of `planner.interface`. They load when the first is used, so that
importing this package, or asking the command for help, doesn't wait for pyopencl and the kernels.
"""

import importlib as _importlib
import importlib.util as _util
import typing as _typing

from planner.common.version import __version__ as __version__

if _typing.TYPE_CHECKING:
    from planner.interface import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        # `from planner import passes` asks here first, also while the interface is loading.
        # Importing `__main__` would run the command.
        if name.isidentifier() and name[0] != "_" and _util.find_spec(f"planner.{name}"):
            return _importlib.import_module(f"planner.{name}")
        _load()
        if name not in globals():
            raise AttributeError(f"module 'planner' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        _load()
        return list(globals())

    def _load() -> None:
        interface = _importlib.import_module("planner.interface")
        for name in ("__all__", *interface.__all__):
            globals().setdefault(name, getattr(interface, name))
