"""The shape and type of each input, from what the model declares and what `shapes=` adds."""

import contextlib
from collections.abc import Mapping
from typing import Any

from onnx import ValueInfoProto

from costmodels import PlannerError
from costmodels.errors import unknown
from planner.ir.graph import Spec
from planner.ir.shapes import lengths
from planner.onnx.model import Model, UnsupportedError, type_of

Declared = tuple[int | str, ...]
"""A length, or the name of an open one, which may be empty."""


def inputs_named(model: Model, shapes: Mapping[str, Any]) -> list[str]:
    """The keys of `shapes`, but for those that give an open size its one number."""
    if not isinstance(shapes, Mapping):
        raise PlannerError(f'shapes={shapes!r} must be a dict, like {{"input": (1, 3, 224, 224)}}.')
    sizes = {n for each in model.inputs for n in declared_shape(each) or ()}
    return [name for name, each in shapes.items() if name not in sizes or len(lengths(each)) != 1]


def specs_of(model: Model, shapes: Mapping[str, Any]) -> dict[str, Spec]:
    """One input's shape fixes the named sizes that it shares with others.

    An input of an unsupported type is left out, so that importing lists it with all else.
    """
    declared = {each.name: declared_shape(each) for each in model.inputs}
    symbols = {n: None for x in declared.values() for n in x or () if isinstance(n, str) and n}
    sizes, given = dict[int | str, int](), {}
    for name, value in shapes.items():
        if name in declared:
            given[name] = lengths(value)
        elif name not in symbols:
            raise unknown("input or size", name, [*declared, *symbols])
        elif len(lengths(value)) != 1:
            raise PlannerError(f"The size {name!r} is one number, not {value!r}.")
        else:
            sizes[name] = lengths(value)[0]

    stated = dict(sizes)
    for name, shape in given.items():
        if (own := declared[name]) is None:
            continue
        fixed = [stated.get(n, n) for n in own]
        pairs = zip(fixed, shape, strict=False)
        if len(own) != len(shape) or any(isinstance(a, int) and a != b for a, b in pairs):
            raise PlannerError(
                f"The input {name!r} has the shape {_shown(tuple(fixed))}, so it can't be {shape}. "
                "Only open sizes can be chosen."
            )
        sizes = {a: b for a, b in zip(own, shape, strict=True) if a in symbols} | sizes

    specs, unfixed = {}, []
    for each in model.inputs:
        own = given.get(each.name, declared[each.name])
        known = [n for n in (sizes.get(x, x) for x in own or ()) if isinstance(n, int)]
        if own is None or len(known) < len(own):
            unfixed.append((each.name, own))
        else:
            with contextlib.suppress(UnsupportedError):
                specs[each.name] = Spec(known, declared_type(each))
    if unfixed:
        name, own = unfixed[0]
        example = [n if isinstance(n, int) else 1 for n in own or (1,)]
        raise PlannerError(
            f"{model} leaves sizes open in {', '.join(f'{n} {_shown(x)}' for n, x in unfixed)}, "
            f"and a plan is for fixed shapes. Give them, like shapes={{{name!r}: {tuple(example)}}}"
            f" or --shape {name}={','.join(map(str, example))}."
        )
    return specs


def declared_type(value: ValueInfoProto) -> str:
    kind = value.type.WhichOneof("value") or "missing_type"
    if kind != "tensor_type":
        raise UnsupportedError(f"the type {kind.removesuffix('_type')} isn't supported")
    return type_of(value.type.tensor_type.elem_type)


def declared_shape(value: ValueInfoProto) -> Declared | None:
    """None if not even the rank is known. Some exporters write an open length as -1."""
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    return tuple(
        n.dim_value if n.HasField("dim_value") and n.dim_value >= 0 else n.dim_param
        for n in tensor.shape.dim
    )


def _shown(shape: Declared | None) -> str:
    return "(of any rank)" if shape is None else f"({', '.join(str(n) or '?' for n in shape)})"
