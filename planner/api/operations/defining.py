"""`define_operation`: one of the user's own, in the same tables as those that are built in."""

import inspect
import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from costmodels import PlannerError
from kernels_cl import registry
from kernels_cl.defined import Definition, operation_of
from kernels_cl.defined.problem import Arrays, Draw, Keywords, Operands, lead_of
from kernels_cl.dtypes import FLOAT_TYPES
from kernels_cl.errors import DefinitionError
from kernels_cl.operand import Operand
from planner.api.operations.eager import trace_or_run
from planner.ir.calculations import KINDS, as_array
from planner.ir.conditions import at_least
from planner.ir.graph import Node, Spec, results_of, type_name
from planner.ir.layouts import plain
from planner.ir.sizes import Size, for_all_sizes
from planner.lowering.defined import lowering_of
from planner.lowering.operations import OPERATIONS, Operation
from planner.tracing import Traced
from planner.tracing.numbers import Number
from planner.tracing.traced import recorder_of

_NAME = re.compile(r"[^\W\d_][\w-]*")
_RESERVED = ("input", "transfer", "all")
_TRIAL_SIZE = 64


def define_operation(
    name: str,
    reference: Callable[..., Any],
    result: Callable[..., Any],
    sample: Callable[[np.random.Generator, int], Any],
    flops: Callable[..., float] | None = None,
) -> Callable[..., Any]:
    """A function that takes arrays, in a plan or outside one. `kernels_cl.register` adds kernels.

    `reference` computes it with NumPy. `result` takes a `Spec` for each argument, and gives that of
    the result or a tuple of them. `flops` takes the same, and counts its arithmetic. All three get
    a call's keywords too. `sample(rng, size)` gives a tuple of arguments of about `size` elements,
    which may end in a dict of keywords.
    """
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise PlannerError(f"{name!r} can't name an operation. Use a word, like 'heat_step'.")
    if name in (*_RESERVED, *OPERATIONS, *(each.name for each in registry.operations())):
        raise PlannerError(
            f"There already is an operation named {name!r}. Give another name, or to change yours, "
            "start Python again."
        )
    given = {"reference": reference, "result": result, "sample": sample, "flops": flops or len}
    for role in (role for role, each in given.items() if not callable(each)):
        raise PlannerError(f"{role}={given[role]!r} isn't a function, which {name} needs.")

    def specs_for(inputs: Sequence[Any], keywords: Keywords) -> Any:
        specs = _called(name, "result", result, inputs, keywords)
        several = specs if isinstance(specs, tuple) and specs else (specs,)
        if not all(isinstance(x, Spec) and str not in map(type, x.shape) for x in several):
            raise DefinitionError(
                f"The `result` of {name} gave {specs!r}. Give a Spec, or a tuple of them, whose "
                "lengths are ints or follow from those of the arguments."
            )
        return specs

    def operands_for(inputs: Operands, keywords: Keywords) -> Operands:
        specs = specs_for(inputs, keywords)
        several = specs if isinstance(specs, tuple) else (specs,)
        return tuple(Operand.dense(each.dtype, each.shape) for each in several)

    def counted(inputs: Operands, keywords: Keywords) -> float:
        count = _called(name, "flops", flops, inputs, keywords)
        if not (isinstance(count, Real) and 0 <= float(count) < math.inf):
            raise DefinitionError(f"The `flops` of {name} gave {count!r}. Give a count, 0 or more.")
        return float(count)

    def drawn(draw: Draw) -> tuple[Arrays, str]:
        rng = np.random.default_rng(draw.seed)
        return _arguments(name, sample(rng, draw.size), rng)

    definition = Definition(name, reference, operands_for, drawn, counted if flops else None)
    registry.register_operation(operation_of(definition))
    OPERATIONS[name] = Operation(lowering_of(definition), str)

    def operation(*args: Any, **keywords: Any) -> Any:
        text = _as_json(name, keywords)

        def record(*values: Any) -> Any:
            recorder = recorder_of(*values)
            pairs = zip(values, _types_for(definition, values), strict=True)
            inputs = tuple(recorder.node_of(x, t if _is_number(x) else None) for x, t in pairs)
            lengths: Any = (length for each in inputs for length in each.shape)
            names = (name for length in lengths if type(length) is Size for name in length.names)
            with for_all_sizes(dict.fromkeys(names, _TRIAL_SIZE)):
                specs = specs_for(inputs, Keywords(text))
            several = specs if isinstance(specs, tuple) else (specs,)
            for length in (length for each in several for length in each.shape):
                at_least(length, 0, f"give the result of {name} a length")
            if several[1:]:
                nodes = results_of(Node(name, (), "", inputs, attributes=text, results=several))
            else:
                nodes = [Node(name, several[0].shape, several[0].dtype, inputs, attributes=text)]
            results = tuple(map(recorder.add, nodes))
            return results if isinstance(specs, tuple) else results[0]

        pairs = zip(args, _types_for(definition, args), strict=True)
        typed = (as_array(x, dtype) if type(x) in KINDS.values() else x for x, dtype in pairs)
        return trace_or_run((name, text), record, *typed)

    operation.__name__ = operation.__qualname__ = name
    operation.__doc__ = reference.__doc__
    return operation


def _called(name: str, role: str, function: Any, inputs: Sequence[Any], keywords: Keywords) -> Any:
    specs = [Spec(each.shape, each.dtype) for each in inputs]
    try:
        return function(*specs, **keywords)
    except TypeError as error:
        if inspect.getinnerframes(error.__traceback__)[1:]:  # type: ignore[arg-type]
            raise
        raise DefinitionError(
            f"The `{role}` of {name} can't take {len(specs)} arguments and the keywords "
            f"{dict(keywords)} ({error}). It gets those of a call, or those that `sample` gives: "
            "a tuple of arguments, which may end in a dict of keywords."
        ) from error


def _is_number(value: Any) -> bool:
    return type(value) in (Number, *KINDS.values())


def _types_for(definition: Definition, values: Sequence[Any]) -> list[str]:
    """Kernels read the types that they were checked on, so a call must have those of a sample.
    A Python number takes the one of its place."""
    found = [
        None if _is_number(x) else type_name((x if hasattr(x, "dtype") else plain(x)).dtype)
        for x in values
    ]
    sampled = [each.dtype.name for each in definition.typical]
    lead = lead_of(sampled)
    leading = (x for x, own in zip(found, sampled, strict=False) if own == lead and x)
    wanted = definition.types_in(next(leading, "float32"))
    fits = len(found) == len(wanted) and all(
        x == own or (x is None and not _loses_fraction(value, own))
        for x, own, value in zip(found, wanted, values, strict=True)
    )
    if not fits:
        given = (x or value.__class__.__name__ for x, value in zip(found, values, strict=True))
        mend = (
            "Convert them with astype"
            if len(found) == len(wanted)
            else "Give options by keyword, and all else by position"
        )
        raise PlannerError(
            f"{definition} takes ({', '.join(wanted)}), as its `sample` shows, and was given "
            f"({', '.join(given)}). {mend}."
        )
    return wanted


def _loses_fraction(number: Any, dtype: str) -> bool:
    return isinstance(number, float) and dtype not in FLOAT_TYPES


def _arguments(name: str, given: Any, rng: np.random.Generator) -> tuple[Arrays, str]:
    """From what `sample` gave. A `Spec` stands for random floats, or for integers that are 0."""
    values = list(given) if isinstance(given, tuple | list) else [given]
    keywords = values.pop() if values and isinstance(values[-1], Mapping) else {}
    for position, each in enumerate(values):
        if isinstance(each, Spec):
            scale = each.dtype in FLOAT_TYPES
            values[position] = np.asarray(scale * rng.standard_normal(each.shape), each.dtype)
    if not values or not all(isinstance(x, np.ndarray | np.generic | int | float) for x in values):
        raise DefinitionError(
            f"The `sample` of {name} gave {[type(x).__name__ for x in values]}. Give a tuple of "
            "arrays and numbers, which may end in a dict of keywords."
        )
    lead = lead_of([type_name(x.dtype) for x in values if type(x) not in KINDS.values()])
    arrays = [np.asarray(x, lead if type(x) is float else None) for x in values]
    return arrays, _as_json(name, keywords)


def _as_json(name: str, keywords: Mapping[str, Any]) -> str:
    def checked(key: str, value: Any) -> Any:
        if isinstance(value, Number) and not value.of_arguments:
            value = value.kind(value)  # It follows from open sizes, so this asks for those.
        if isinstance(value, tuple | list):
            return [checked(key, each) for each in value]
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, Traced) or not isinstance(value, str | int | float | None):
            raise PlannerError(
                f"{name}'s keyword {key} is {value!r}. Keywords are fixed while planning: numbers, "
                "strings, None, and tuples of them. Pass arrays, and numbers that change between "
                "calls, by position."
            )
        return value

    return json.dumps({key: checked(key, value) for key, value in sorted(keywords.items())})
