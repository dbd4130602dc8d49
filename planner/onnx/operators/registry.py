"""Which operators there are, and how a node's inputs and attributes reach their functions."""

import inspect
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeVar

import onnx
from onnx import NodeProto

from costmodels import PlannerError
from planner.onnx.model import DOMAINS, UnsupportedError

OLDEST_OPSET, NEWEST_OPSET = 9, 29
"""An operator that has changed outside these may mean something else, and is refused."""

_F = TypeVar("_F", bound=Callable[..., Any])
OPERATORS: dict[str, "Operator"] = {}


@dataclass(frozen=True)
class Operator:
    """Its function takes inputs by position and attributes by name, so one parameter serves an
    attribute that later opsets made an input. It may also ask for `opset` and for `outputs`, their
    names. One that isn't wanted has an empty name."""

    name: str
    function: Callable[..., Any]
    known: tuple[str, ...]
    """The inputs whose values it needs while planning."""
    limit: str
    waits: Callable[[int, int], bool] | None = None
    """By its numbers of inputs and outputs, whether those inputs may come with each call."""

    @cached_property
    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    @property
    def inputs(self) -> list[str]:
        return [name for name, each in self._parameters.items() if each.kind != each.KEYWORD_ONLY]

    def check_attributes(self, names: Iterable[str]) -> None:
        if others := [name for name in names if name not in self._parameters]:
            raise UnsupportedError(f"the attribute {' and '.join(others)} isn't supported")

    def apply(
        self,
        values: Sequence[Any],
        attributes: Mapping[str, Any],
        opset: int,
        outputs: Sequence[str],
    ) -> dict[str, Any]:
        offered = {"opset": opset, "outputs": outputs}
        asked = {name: each for name, each in offered.items() if name in self._parameters}
        results = self.function(*values, **attributes, **asked)
        results = results if isinstance(results, list | tuple) else [results]
        if any(outputs[len(results) :]):
            raise UnsupportedError(
                f"it gives {len(results)} of the {len(outputs)} outputs asked for"
            )
        return dict(zip(outputs, results, strict=False))


def operator(
    *names: str, known: str = "", limit: str = "", waits: Callable[[int, int], bool] | None = None
) -> Callable[[_F], _F]:
    """`known` lists parameters, and `limit` is for the manual."""

    def register(function: _F) -> _F:
        OPERATORS.update(
            (n, Operator(n, function, tuple(known.split()), limit, waits)) for n in names
        )
        return function

    return register


def name_of(node: NodeProto) -> str:
    return node.op_type if node.domain in DOMAINS else f"{node.domain}.{node.op_type}"


def is_microsofts(node: NodeProto) -> bool:
    """ONNX has no schema for those. onnxruntime puts one of them into ONNX's own domain."""
    return node.domain == "com.microsoft" or name_of(node) == "SimplifiedLayerNormalization"


def operator_for(node: NodeProto, opset: int) -> Operator:
    if is_microsofts(node) and (name := name_of(node)) in OPERATORS:
        return OPERATORS[name]
    if node.domain not in DOMAINS and not is_microsofts(node):
        raise UnsupportedError(f"the domain {node.domain} isn't supported")
    return _operator(name_of(node), opset)


@cache
def _operator(name: str, opset: int) -> Operator:
    if name not in OPERATORS:
        raise UnsupportedError("the operator isn't supported")
    if opset > onnx.defs.onnx_opset_version():
        raise UnsupportedError(f"opset {opset} is newer than the installed onnx. Upgrade it")
    try:
        version, oldest = (
            onnx.defs.get_schema(name, n).since_version for n in (opset, max(opset, OLDEST_OPSET))
        )
    except onnx.defs.SchemaError:
        raise UnsupportedError(f"opset {opset} has no such operator") from None
    if not oldest <= version <= NEWEST_OPSET:
        raise UnsupportedError(
            f"its form in opset {opset} isn't supported, but those in {OLDEST_OPSET} to "
            f"{NEWEST_OPSET} are. onnx.version_converter converts a model"
        )
    return OPERATORS[name]


def one_of(attribute: str, given: object, choices: Iterable[object]) -> None:
    if given not in (valid := list(choices)):
        raise PlannerError(f"{attribute}={given!r} isn't one of {', '.join(map(str, valid))}")


def table() -> str:
    """The manual's table, with a row for the operators that have the same conditions."""

    def conditions(each: Operator) -> tuple[str, str]:
        return ", ".join(each.known) * (not each.waits), each.limit

    rows = ["| operators | inputs that must be known while planning | limit |", "|---|---|---|"]
    ordered = sorted(OPERATORS.values(), key=lambda each: (conditions(each), each.name))
    for (known, limit), alike in itertools.groupby(ordered, conditions):
        rows.append(f"| {', '.join(each.name for each in alike)} | {known} | {limit} |")
    return "\n".join(rows)
