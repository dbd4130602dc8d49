"""Refuses a function that draws new random numbers at each call, which a plan would freeze."""

import contextlib
import pickle
import random
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import fields
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from costmodels import PlannerError
from planner.ir.graph import Graph, Node, same_bits

_GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
_SOURCES = {"random", "default_rng", "Random", "RandomState", "Generator", "urandom", "secrets"}
_SOURCES |= {"rvs", "rand", "randn", "randint", "SystemRandom"}
"""Code with one of these names may make a generator of its own, or use another library's."""
_LIBRARIES = {*sys.stdlib_module_names, "numpy", "scipy", "pyopencl", "planner", "kernels_cl"}
_MOST_OBJECTS = 20_000


def traced_without_draws(function: Callable[..., Any], trace: Callable[[], Graph]) -> Graph:
    """A function that may have drawn is traced again. One that seeds its generator repeats."""
    generators, suspect = _within_reach(function)
    states = partial(_states, generators)
    before, graph, after = states(), trace(), states()
    if before == after and not suspect:
        return graph
    # The first call may have drawn weights and kept them. Another thread is blamed only if this
    # function shows no way to draw, since two draws may well come out the same.
    by_others = threading.active_count() > 1 and not (suspect or generators)
    if _same(graph, trace()) and (states() == after or by_others):
        return graph
    raise PlannerError(
        "The function draws random numbers, and a plan would repeat the same ones at every call. "
        "Draw them outside, and pass them as an argument."
    )


def _states(generators: list[Any]) -> list[bytes]:
    return list(map(pickle.dumps, [np.random.get_state(False), random.getstate(), *generators]))


def _within_reach(function: object) -> tuple[list[Any], bool]:
    """The generators that it can get at, and whether any code on the way names a source."""
    found, seen, names = [function], {id(function)}, set[str]()
    for each in found:
        for other in _referents(each, names):
            if id(other) not in seen and len(found) < _MOST_OBJECTS:
                seen.add(id(other))
                found.append(other)
    generators = [each for each in found if issubclass(type(each), _GENERATORS)]
    stateful = [each for each in generators if not isinstance(each, random.SystemRandom)]
    return stateful, len(stateful) < len(generators) or not names.isdisjoint(_SOURCES)


def _referents(value: Any, names: set[str]) -> Iterator[Any]:
    """`names` gains those that a function uses. Libraries' own code isn't followed."""
    kind = type(value)
    if kind is FunctionType:
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # The cell is empty.
                yield cell.cell_contents
        yield from (value.__defaults__, value.__kwdefaults__)
        if _is_users(value.__module__):
            names |= (own := set(_names_in(value.__code__)))
            yield from map(value.__globals__.get, own)
    elif kind is MethodType:
        yield from (value.__self__, value.__func__)
    elif kind is partial:
        yield from (value.func, value.args, value.keywords)
    elif issubclass(kind, dict | list | tuple):
        yield from list(value.values() if isinstance(value, dict) else value)[:_MOST_OBJECTS]
    elif issubclass(kind, ModuleType):
        yield from map(vars(value).get, names if _is_users(value.__name__) else ())
    elif issubclass(kind, type):
        yield from (*value.__bases__, *vars(value).values()) if _is_users(value.__module__) else ()
    elif not issubclass(kind, (np.ndarray, *_GENERATORS)):
        yield kind
        if _is_users(kind.__module__) or kind.__module__ in ("types", "argparse"):
            yield getattr(value, "__dict__", None)


def _is_users(module: str | None) -> bool:
    return str(module).partition(".")[0] not in _LIBRARIES


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _names_in(each)


def _same(first: Graph, second: Graph) -> bool:
    def same(a: Node, b: Node) -> bool:
        if a.value is not None and b.value is not None:
            return same_bits(a.value, b.value)
        plain = (x.name for x in fields(Node) if x.name not in ("inputs", "addends", "value"))
        return all(getattr(a, name) == getattr(b, name) for name in plain)

    ours, theirs = first.pruned().nodes, second.pruned().nodes
    return len(ours) == len(theirs) and all(map(same, ours, theirs))
