"""The shape and type of each input, from what the model declares and what `shapes=` adds."""

import contextlib
import re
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


def specs_of(model: Model, shapes: Mapping[str, Any], leave_open: bool = False) -> dict[str, Spec]:
    """One input's shape fixes the named sizes that it shares with others. An open size without a
    name gets that of its input and its axis.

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
        known = [sizes.get(x, x) for x in own or ()]
        known = [f"{each.name}_{axis}" if _is_nameless(n) else n for axis, n in enumerate(known)]
        if own is None or not (leave_open or all(isinstance(n, int) for n in known)):
            unfixed.append((each.name, own))
        else:
            with contextlib.suppress(UnsupportedError):
                specs[each.name] = Spec(known, declared_type(each))
    if unfixed:
        name, own = unfixed[0]
        example = [n if isinstance(n, int) else 1 for n in own or (1,)]
        raise PlannerError(
            f"{model} leaves sizes open in {', '.join(f'{n} {_shown(x)}' for n, x in unfixed)}, "
            f"which this needs. Give them, like shapes={{{name!r}: {tuple(example)}}}"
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


def _is_nameless(length: int | str) -> bool:
    """Exporters write such a one in several ways."""
    return isinstance(length, str) and (length.strip(" ?-") or "0").isdigit()


def carry_of(model: Model, carry: Any) -> Any:
    """`"auto"` pairs each output named `present…` with the input named `past…` that ends alike, or
    if none does, with the one in the same place."""
    if not (isinstance(carry, str) and carry == "auto"):
        return carry
    pasts = {
        re.sub(r"^past(_key_values?)?", "", x.name): x.name
        for x in model.inputs
        if x.name.startswith("past")
    }
    presents = {
        re.sub(r"^present(_key_values?)?", "", x.name): x.name
        for x in model.proto.graph.output
        if x.name.startswith("present")
    }
    if pairs := {name: pasts[end] for end, name in presents.items() if end in pasts}:
        return pairs
    if not pasts or len(pasts) != len(presents):
        raise PlannerError(
            f'carry="auto" pairs outputs named present… with inputs named past…, and {model} has '
            f"{len(presents)} and {len(pasts)}. Pair them by name, like carry={{output: input}}."
        )
    return dict(zip(presents.values(), pasts.values(), strict=True))


def _shown(shape: Declared | None) -> str:
    return "(of any rank)" if shape is None else f"({', '.join(str(n) or '?' for n in shape)})"
