"""Writes the parts of `sweep.cl` for an expression. They depend on no shape, stride or scalar."""

from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from kernels_cl.dtypes import C_INTEGERS, FLOAT_TYPES, HALF_TYPES, TYPES
from kernels_cl.generated.census import census_of
from kernels_cl.generated.evaluation import integer_way
from kernels_cl.generated.expression import (
    FOLDS,
    READS,
    Expression,
    Stage,
    Term,
    bounded,
    is_rounded,
    stages,
)
from kernels_cl.generated.functions import FUNCTIONS
from kernels_cl.kernel import Kernel, for_bfloat16, source_of

_FRAME = Path(__file__).with_name("sweep.cl")
_HEADERS = ("access.h", "floats.h", "integers.h", "fold.h")
_KEPT = {name: each.stored for name, each in TYPES.items()}
_HELD = {name: _KEPT[each.held] for name, each in TYPES.items()} | {"bool": "int"}
_MERGES = {
    "sum": "MERGED(a, b) (a + b)",
    "prod": "MERGED(a, b) (a * b)",
    "min": "MERGED(a, b) ((b < a) | (b != b) ? b : a)",
    "max": "MERGED(a, b) ((b > a) | (b != b) ? b : a)",
    "argmin": "BEATS(b, a) (b < a)",
    "argmax": "BEATS(b, a) (b > a)",
}


@lru_cache(1024)
def kernel_for(expression: Expression, dtype: str, per_row: bool, items: int, width: int) -> Kernel:
    """Its arguments are any place for faults, the inputs, `out`, those of `scalar_arguments`, and
    the `Sweep`."""
    reads = {term.slot: term.dtype for term in expression if term.op in READS}
    buffers = ["global long *faults, const int first_fault,"] * bool(bounded(expression))
    buffers += [f"global const {_KEPT[reads[slot]]} *x{slot}," for slot in sorted(reads)]
    buffers.append(f"global {_KEPT[expression[-1].dtype]} *out,")
    folds = sorted({_fold_of(expression, term) for term in expression if term.op in FOLDS})
    parts = {
        "helpers": helpers({term.dtype for term in expression}, folds),
        "parameters": [*buffers, *_scalar_parameters(expression)],
        "shared": (f"local State_{op}_{kind} {op}_{kind}[ITEMS];" for op, kind in folds),
        "row": _row(expression, len(reads), per_row, parks=items == 1),
    }
    pasted = tuple((name, "\n".join(lines)) for name, lines in parts.items())
    plain = int(items == 1 and census_of(expression).gains_when_plain)
    defines = (("ITEMS", items), ("WIDTH", width), ("OPERANDS", len(reads) + 1), ("PLAIN", plain))
    return Kernel("generated", _FRAME, dtype, defines, pasted=pasted, exact_division=True)


def shared_bytes(expression: Expression, width: int) -> int:
    """The local memory that each work-item's folds meet in."""
    size_bytes = 0
    for op, kind in {_fold_of(expression, term) for term in expression if term.op in FOLDS}:
        value_bytes = width * TYPES[TYPES["int32" if kind == "bool" else kind].held].bits // 8
        size_bytes += 2 * max(value_bytes, 4 * width) if op.startswith("arg") else value_bytes
    return size_bytes


@cache
def family_key(name: str, dtype: str, items: int, revision: int) -> str:
    """Names the coefficients that all expressions share, and changes with the code they share."""
    pasted = (("helpers", "".join(map(_header, _HEADERS))),)
    return Kernel(name, _FRAME, dtype, (("ITEMS", items),), revision, pasted).key


def scalar_arguments(expression: Expression, taken: Mapping[int, tuple[int, int]]) -> list[bytes]:
    """`taken` has the length and the stride of the last axis of each input that a `take` reads."""
    arguments = []
    for term in expression:
        if term.op == "take":
            arguments += [np.int64(each).tobytes() for each in taken[term.slot]]
        elif term.op == "scalar":
            value = -np.int32(term.scalar) if term.dtype == "bool" else term.scalar
            arguments.append((np.float32(value) if term.dtype in HALF_TYPES else value).tobytes())
    return arguments


def _scalar_parameters(expression: Expression) -> Iterator[str]:
    for number, term in enumerate(expression):
        if term.op == "take":
            yield f"const long length{number}, const long step{number},"
        elif term.op == "scalar":
            yield f"const {_HELD[term.dtype]} scalar{number},"


def _header(name: str) -> str:
    return source_of(_FRAME.with_name(name))


def _fold_of(expression: Expression, term: Term) -> tuple[str, str]:
    return term.op, expression[term.args[0]].dtype


def _with_macros(macros: Mapping[str, object], *texts: str) -> Iterator[str]:
    yield from (f"#define {name} {value}" for name, value in macros.items())
    yield from texts
    yield from (f"#undef {name.partition('(')[0]}" for name in macros)


def helpers(types: set[str], folds: list[tuple[str, str]]) -> Iterator[str]:
    """Each header once for each type. A boolean lies in memory as uint8, and is held as int32."""
    if "bool" in types:
        types = types - {"bool"} | {"uint8", "int32"}
    for dtype in sorted(types):
        floating = dtype in FLOAT_TYPES
        least, most = _limits(dtype)
        macros = {
            "F(name)": f"name##_{dtype}",
            "KEPT": _KEPT[dtype],
            "HELD": _HELD[dtype],
            "SIGNED": C_INTEGERS[TYPES[TYPES[dtype].held].bits],
            "HALF": int(dtype in HALF_TYPES),
            "SINGLE": int(_HELD[dtype] == "float"),
            "LEAST": least,
            "SQRT_HALF": "M_SQRT1_2" if dtype == "float64" else "M_SQRT1_2_F",
        }
        access = for_bfloat16(_header("access.h")) if dtype == "bfloat16" else _header("access.h")
        texts = [access, _header("floats.h" if floating else "integers.h")]
        for op in (op for op, kind in folds if kind == dtype):
            signature, _, body = _MERGES[op].partition(") ")
            nothing = {"sum": 0, "prod": 1}.get(op, most if op.endswith("min") else least)
            own = {"G(name)": f"name##_{op}_{dtype}", f"{signature})": body, "NOTHING": nothing}
            own["COMPENSATED"] = int(floating and op == "sum")
            texts += _with_macros(own, _header("fold.h"))
        yield from _with_macros(macros, *texts, "#undef V")


def _limits(dtype: str) -> tuple[str, str]:
    if dtype in FLOAT_TYPES:
        return "(-INFINITY)", "INFINITY"
    name = _HELD[dtype].upper().replace("SHORT", "SHRT")
    return "0" if TYPES[dtype].kind == "unsigned" else f"{name}_MIN", f"{name}_MAX"


def _row(expression: Expression, out: int, per_row: bool, parks: bool) -> Iterator[str]:
    *folding, last = stages(expression, parks and not per_row)
    for stage in folding:
        yield from _definitions(expression, stage.before)
        yield from _pass(expression, stage, out)
    yield from _definitions(expression, last.before)
    if per_row:
        yield "if (busy && team.member == 0) {\nconst int i = 0, count = rows;"
    else:
        yield "FOR_STEPS {\nconst int count = COUNT;"
    result, dtype = f"t{len(expression) - 1}", expression[-1].dtype
    if last.parked is not None:
        yield f"const {_vector(dtype)} t{last.parked} = load_{dtype}(PLACE(out, {out}));"
    yield from _definitions(expression, last.inside)
    if dtype == "bool":
        result, dtype = f"CONVERT({result} & 1, uchar)", "uint8"
    yield f"store_{dtype}({result}, PLACE(out, {out}));\n}}"


def _pass(expression: Expression, stage: Stage, out: int) -> Iterator[str]:
    folds = [(n, "_".join(_fold_of(expression, expression[n]))) for n in stage.folds]
    for n, name in folds:
        yield f"State_{name} all{n} = empty_{name}();"
        yield f"{_vector(expression[expression[n].args[0]].dtype)} lost{n} = 0;"
    yield "FOR_BLOCKS {"
    yield from (f"State_{name} block{n} = empty_{name}();" for n, name in folds)
    yield "FOR_STEPS_OF_BLOCK {\nconst int count = COUNT;"
    yield from _definitions(expression, stage.inside)
    if stage.parked is not None:
        yield f"store_{expression[-1].dtype}(t{stage.parked}, PLACE(out, {out}));"
    for n, name in folds:
        (term,) = _arguments(expression, expression[n])
        yield f"block{n} = absorb_{name}(block{n}, {term}, TERMS);"
    yield "}"
    yield from (f"all{n} = close_{name}(all{n}, block{n}, &lost{n});" for n, name in folds)
    yield "}"
    for n, name in folds:
        met = f"meet_{name}(all{n}, team, {name})"
        value = f"CONVERT({met}.place, long)" if name.startswith("arg") else f"{met}.value"
        yield f"const {_vector(expression[n].dtype)} t{n} = {value};"


def _definitions(expression: Expression, numbers: list[int]) -> Iterator[str]:
    checked = bounded(expression)
    for number in numbers:
        if number in checked:
            term = expression[number]
            given = f"{_HELD[expression[term.args[-1]].dtype]}, t{term.args[-1]}"
            within = f"-length{number}, length{number} - 1" if term.op == "take" else "0, LONG_MAX"
            yield f"NOTE_FAULTS({checked.index(number)}, {given}, {within})"
        yield f"const {_vector(expression[number].dtype)} t{number} = {_value(expression, number)};"


def _vector(dtype: str) -> str:
    return f"VECTOR({_HELD[dtype]})"


def _arguments(expression: Expression, term: Term) -> list[str]:
    return [
        f"rounded_{expression[arg].dtype}(t{arg})"
        if is_rounded(expression, term, arg)
        else f"t{arg}"
        for arg in term.args
    ]


def _value(expression: Expression, number: int) -> str:
    term = expression[number]
    args = _arguments(expression, term)
    if term.op == "scalar":
        return f"({_vector(term.dtype)})(scalar{number})"
    if term.op in READS:
        index = f", (const long *)&{args[0]}, length{number}, step{number}" if args else ""
        read = f"(PLACE(x{term.slot}, {term.slot}){index})"
        if term.dtype == "bool":
            return f"CONVERT({term.op}_uint8{read}, int) != 0"
        return f"{term.op}_{term.dtype}{read}"
    given = expression[term.args[-1]].dtype
    if term.op == "cast":
        return _cast(args[0], given, term.dtype)
    name = "int32" if given == "bool" else given
    return FUNCTIONS[term.op].template(given).format(*args, V=_vector(given), T=name)


def _cast(x: str, given: str, wanted: str) -> str:
    def number(value: float) -> str:
        return f"({_vector(given)})({value!r}f)"

    if wanted == "bool":
        return f"MASK({x} != ({_vector(given)})(0))"
    if given == "bool":
        x = f"{x} & 1"
    elif given in FLOAT_TYPES and wanted not in FLOAT_TYPES:
        # OpenCL leaves a conversion that is out of range undefined.
        way = integer_way(wanted)
        low, high = (number(sign * float(np.iinfo(way).min)) for sign in (1, -1))
        cut = f"({x} >= {low}) & ({x} < {high}) ? {x} : {low}"
        if wanted == "uint64":
            whole = number(2.0**64)
            cut = f"{x} >= {whole} ? {number(0.0)} : {x} >= {high} ? {x} - {whole} : {cut}"
        x = f"CONVERT({cut}, {_HELD[way]})"
    elif given == "float64" and wanted in HALF_TYPES:
        x = f"rounded_to_odd({x})"
    converted = f"CONVERT({x}, {_HELD[wanted]})"
    return f"rounded_{wanted}({converted})" if wanted in HALF_TYPES else converted
