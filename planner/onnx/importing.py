"""Traces a model's nodes into a graph, and collects everything that stands in the way.

A value is a NumPy array where it is known while planning, and is traced otherwise. Operators are
written for both, so shape arithmetic folds as it is read.
"""

import contextlib
from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto

from costmodels import PlannerError
from kernels_cl.operand import Operand
from planner.graph import Graph, Node, Spec, named, place
from planner.onnx.inputs import declared_shape, declared_type
from planner.onnx.operators import Operator, operator_for
from planner.onnx.reading import TYPES, Model, UnsupportedError, type_of
from planner.tracing import Traced, trace

_Scope = MutableMapping[str, Any]
_LOST = object()
"""The value of what a refused node would have computed."""
_INVALID = (PlannerError, ValueError, TypeError, LookupError, ArithmeticError, MemoryError)
"""What NumPy and tracing raise for a node whose inputs and attributes don't go together."""
_UNCHECKED = (AttributeProto.GRAPH, AttributeProto.TENSOR)
"""ONNX's checker would look for a subgraph's outer names, and for a tensor's file."""


class RefusedError(PlannerError):
    """`needed` are the inputs whose values would have to be known while planning."""

    def __init__(self, message: str, needed: frozenset[str] = frozenset()) -> None:
        super().__init__(message)
        self.needed = needed


def imported(
    model: Model, specs: Mapping[str, Spec], known: Mapping[str, NDArray[Any]] | None = None
) -> Graph:
    """The inputs that have `known` values become constants."""

    def function(*values: Traced) -> Any:
        outputs = _Walk(model, dict(zip(specs, values, strict=True)) | dict(known or {})).outputs()
        return outputs[0] if len(outputs) == 1 else outputs

    graph = trace(function, [Operand.dense(each.dtype, each.shape) for each in specs.values()])
    outputs = tuple(each.name for each in model.proto.graph.output)
    return replace(graph, input_names=tuple(specs), output_names=outputs)


def refuse_unsupported(model: Model) -> None:
    """Raises for what no shapes could mend."""
    trace(lambda: _Walk(model, None).outputs() and np.zeros(()), [])


class _Walk:
    def __init__(self, model: Model, inputs: Mapping[str, Any] | None) -> None:
        self._model, self._inputs, self._opset = model, inputs or {}, model.opset
        self._problems: dict[str, list[str]] = {}
        """For each reason, the parts that it applies to."""
        self._needed = set[str]()
        self._context = onnx.checker.C.CheckerContext()
        self._context.ir_version = min(model.proto.ir_version, onnx.IR_VERSION)
        self._context.opset_imports = {"": self._opset, "ai.onnx": self._opset}

    def outputs(self) -> list[Any]:
        scope: _Scope = {}
        for each in self._model.inputs:
            scope[each.name] = _LOST
            with self._noting(f"input {each.name}", UnsupportedError):
                declared_type(each)
                scope[each.name] = self._inputs.get(each.name, _LOST)
        outputs = self._graph(self._model.proto.graph, scope)
        if self._problems:
            lines = (f"\n- {why}: {', '.join(parts)}" for why, parts in self._problems.items())
            raise RefusedError(
                f"{self._model} can't be planned:{''.join(lines)}\ndocs/onnx.md lists what can. "
                "Export the model without these parts, or split it around them.",
                frozenset(self._needed),
            )
        return outputs

    @contextlib.contextmanager
    def _noting(self, part: str, *errors: type[Exception], prefix: str = "") -> Iterator[None]:
        try:
            yield
        except errors as error:
            why = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
            self._problems.setdefault(prefix + why, []).append(part)

    def _graph(self, graph: GraphProto, scope: _Scope) -> list[Any]:
        for tensor in graph.initializer:
            scope[tensor.name] = _LOST
            with self._noting(f"weight {tensor.name}", UnsupportedError):
                scope[tensor.name] = self._model.array(tensor)
        for sparse in graph.sparse_initializer:
            scope[sparse.values.name] = _LOST
            self._problems.setdefault("sparse weights aren't supported", []).append(
                sparse.values.name
            )
        for node in graph.node:
            name = node.name or next(iter(node.output), node.op_type)
            values = [self._value(scope, each, name) if each else None for each in node.input]
            # An optional output that isn't wanted has no name.
            outputs = node.output[: max((n + 1 for n, x in enumerate(node.output) if x), default=0)]
            results: Sequence[Any] = ()
            with self._noting(name, *_INVALID, prefix=f"{node.op_type}: "), named(name):
                results = self._node(node, values, len(outputs), scope)
            scope.update(zip(outputs, results or map(self._stand_in, outputs), strict=True))
        return [self._value(scope, each.name, "an output") for each in graph.output]

    def _value(self, scope: _Scope, name: str, reader: str) -> Any:
        if name not in scope:
            raise PlannerError(
                f"{self._model} is damaged: {reader} reads {name!r}, which nothing before it "
                "gives. Export it again."
            )
        return scope[name]

    def _node(
        self, node: NodeProto, values: list[Any], outputs: int, scope: _Scope
    ) -> Sequence[Any]:
        """Nothing, where an input is lost."""
        operator = operator_for(node, self._opset)
        attributes = {each.name: self._attribute(each, scope) for each in node.attribute}
        operator.check_attributes(attributes)
        if not any(each.type in _UNCHECKED for each in node.attribute):
            try:
                onnx.checker.check_node(node, self._context)
            except onnx.checker.ValidationError as error:
                raise PlannerError(str(error)) from error
        self._check_known(operator, values)
        if any(value is _LOST for value in values):
            return ()
        with np.errstate(all="ignore"):
            results = operator.apply(values, attributes, self._opset, outputs)
        return [x if isinstance(x, Traced) or x is _LOST else np.asarray(x) for x in results]

    def _attribute(self, attribute: AttributeProto, scope: _Scope) -> Any:
        """A subgraph becomes a function that traces it."""
        value = onnx.helper.get_attribute_value(attribute)
        if attribute.type == AttributeProto.TENSOR:
            return self._model.array(value)
        if attribute.type == AttributeProto.GRAPH:
            return lambda: self._graph(value, ChainMap({}, scope))
        if attribute.name in ("to", "dtype"):
            return type_of(value)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def _check_known(self, operator: Operator, values: Sequence[Any]) -> None:
        for parameter, value in zip(operator.inputs, values, strict=False):
            if parameter in operator.known and isinstance(value, Traced):
                under: dict[Node, None] = {}
                place(value.node, under)
                names = [
                    name
                    for name, each in self._inputs.items()
                    if isinstance(each, Traced) and each.node in under
                ]
                self._needed.update(names)
                raise UnsupportedError(
                    f"its {parameter} must be known while planning, and depends on the values of "
                    f"{', '.join(names) or 'a refused node'}"
                )

    def _stand_in(self, name: str) -> Any:
        """With the shape that ONNX infers, the nodes after a refused one can still be checked."""
        traced = next((x for x in self._inputs.values() if isinstance(x, Traced)), None)
        if traced is None or name not in self._inferred:
            return _LOST
        spec = self._inferred[name]
        return Traced(traced.recorder, Node("input", spec.shape, spec.dtype))

    @cached_property
    def _inferred(self) -> dict[str, Spec]:
        proto = ModelProto()
        proto.CopyFrom(self._model.proto)
        numbers = {name: number for number, name in TYPES.items()}
        for each in proto.graph.input:
            if (value := self._inputs.get(each.name)) is not None:
                kind = onnx.helper.make_tensor_type_proto(numbers[value.dtype.name], value.shape)
                each.type.CopyFrom(kind)
        with contextlib.suppress(onnx.shape_inference.InferenceError, ValueError, RuntimeError):
            proto = onnx.shape_inference.infer_shapes(proto, data_prop=True)
        specs = {}
        for each in proto.graph.value_info:
            shape: Any = declared_shape(each)
            with contextlib.suppress(PlannerError):
                specs[each.name] = Spec(shape, declared_type(each))
        return specs
