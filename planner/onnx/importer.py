"""Traces a model's nodes into a graph, and collects everything that stands in the way.

A value is a NumPy array where it is known while planning, and is traced otherwise. Operators are
written for both, so shape arithmetic folds as it is read.
"""

import contextlib
from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping, MutableMapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto

from costmodels import PlannerError
from planner.api.carrying import Carry
from planner.api.sources import Source, source_of
from planner.ir.graph import Node, Spec, named, place
from planner.ir.sizes import NumberNeeded
from planner.onnx import sizes
from planner.onnx.inputs import declared_shape, declared_type
from planner.onnx.model import TYPES, Model, UnsupportedError, stored_type_of, type_of
from planner.onnx.operators import Operator, operator_for
from planner.onnx.operators.quantised import Quantised, kept_narrow, unquantised
from planner.onnx.operators.registry import is_microsofts, name_of
from planner.onnx.refusals import Obstacle, refusal
from planner.tracing import Traced, trace
from planner.tracing.traced import tracing

_Scope = MutableMapping[str, Any]
_LOST = object()
"""The value of what a refused node would have computed."""
_INVALID = (PlannerError, ValueError, TypeError, LookupError, ArithmeticError, MemoryError)
"""What NumPy and tracing raise for a node whose inputs and attributes don't go together."""
_UNCHECKED = (AttributeProto.GRAPH, AttributeProto.TENSOR)
"""ONNX's checker would look for a subgraph's outer names, and for a tensor's file."""


def imported(
    model: Model,
    specs: Mapping[str, Spec],
    known: Mapping[str, NDArray[Any]] | None = None,
    carry: Carry | None = None,
) -> Source:
    """The inputs that have `known` values become constants. With those given, a shape that depends
    on another input is refused with its name. Otherwise a call waits for that shape."""

    def function(*values: Traced) -> Any:
        walk = _Walk(model, dict(zip(specs, values, strict=True)) | dict(known or {}))
        walk.waits_for_shapes = known is None
        outputs = tracing.get().ruled(walk.outputs)
        return outputs[0] if len(outputs) == 1 else outputs

    names = tuple(specs), tuple(each.name for each in model.proto.graph.output)
    if any(isinstance(length, str) for each in specs.values() for length in each.shape):
        refuse_unsupported(model)  # Tracing may stop short, at a size that it needs as a number.
    source = source_of(function, list(specs.values()), {}, carry, names)
    if source.graph and source.graph.is_partial:
        refuse_unsupported(model)
    return source


def refuse_unsupported(model: Model) -> None:
    """Raises for what no shapes could mend."""
    trace(lambda: _Walk(model, None).outputs() and np.zeros(()), [])


class _Walk:
    def __init__(self, model: Model, inputs: Mapping[str, Any] | None) -> None:
        self._model, self._inputs, self._opset = model, inputs or {}, model.opset
        self._obstacles: dict[tuple[str, str], Obstacle] = {}
        self._stand_ins = set[Node]()
        self._needed = set[str]()
        self.waits_for_shapes = False
        self._context = onnx.checker.C.CheckerContext()
        self._context.ir_version = min(model.proto.ir_version, onnx.IR_VERSION)
        self._context.opset_imports = {"": self._opset, "ai.onnx": self._opset}

    def outputs(self) -> list[Any]:
        scope: _Scope = {}
        for each in self._model.inputs:
            scope[each.name] = _LOST
            with self._noting("input", each.name, UnsupportedError):
                declared_type(each)
                scope[each.name] = self._inputs.get(each.name, _LOST)
        for each in self._model.proto.graph.output:
            if (number := each.type.tensor_type.elem_type) in (TensorProto.INT4, TensorProto.UINT4):
                with self._noting("output", each.name, UnsupportedError):
                    type_of(number)
        outputs = self._graph(self._model.proto.graph, scope, self._model.fed)
        if self._obstacles:
            raise refusal(self._model, list(self._obstacles.values()), frozenset(self._needed))
        return [sizes.as_traced(each) if sizes.has_sizes(each) else each for each in outputs]

    @contextlib.contextmanager
    def _noting(
        self, kind: str, name: str, *errors: type[Exception], operator: str = ""
    ) -> Iterator[None]:
        try:
            yield
        except errors as error:
            why = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
            self._note(kind, name, why, operator)

    def _note(self, kind: str, name: str, why: str, operator: str = "") -> None:
        key = (kind, operator or why)
        self._obstacles.setdefault(key, Obstacle(operator, kind, why)).names.append(name)

    def _graph(self, graph: GraphProto, scope: _Scope, fed: Collection[str] = ()) -> list[Any]:
        for tensor in (each for each in graph.initializer if each.name not in fed):
            scope[tensor.name] = _LOST
            with self._noting("weight", tensor.name, UnsupportedError):
                scope[tensor.name] = self._model.array(tensor)
        for sparse in graph.sparse_initializer:
            scope[sparse.values.name] = _LOST
            self._note("weight", sparse.values.name, "sparse weights aren't supported")
        for node in graph.node:
            name = node.name or next(iter(node.output), node.op_type)
            values = [self._value(scope, each, name) if each else None for each in node.input]
            results: Mapping[str, Any] | None = None
            with self._noting("node", name, *_INVALID, operator=name_of(node)), named(name):
                results = self._node(node, values, scope)
            if results is None:
                results = {each: self._stand_in(each, values) for each in node.output}
            scope.update(results)
        return [unquantised(self._value(scope, each.name, "an output")) for each in graph.output]

    def _value(self, scope: _Scope, name: str, reader: str) -> Any:
        if name not in scope:
            raise PlannerError(
                f"{self._model} is damaged: {reader} reads {name!r}, which nothing before it "
                "gives. Export it again."
            )
        return scope[name]

    def _node(self, node: NodeProto, values: list[Any], scope: _Scope) -> dict[str, Any] | None:
        """Its outputs by name. Nothing, where it needs what a refused node would have computed."""
        operator = operator_for(node, self._opset)
        attributes = {each.name: self._attribute(each, scope) for each in node.attribute}
        operator.check_attributes(attributes)
        if not (is_microsofts(node) or any(x.type in _UNCHECKED for x in node.attribute)):
            try:
                onnx.checker.check_node(node, self._context)
            except onnx.checker.ValidationError as error:
                raise PlannerError(str(error)) from error
        if not self._are_known(operator, values, len(node.output)) or any(
            value is _LOST for value in values
        ):
            return None
        if any(isinstance(each, Quantised) for each in values):
            if (result := kept_narrow(operator.name, values, attributes)) is not None:
                return {node.output[0]: result}
            values = list(map(unquantised, values))
        if any(map(sizes.has_sizes, values)):
            if (result := sizes.computed(operator, values, attributes)) is not None:
                return {node.output[0]: sizes.tidied(result)}
            values = sizes.prepared(operator, values)
        with np.errstate(all="ignore"):
            results = operator.apply(values, attributes, self._opset, node.output)
        return {
            name: x if isinstance(x, Traced | Quantised) or x is _LOST else sizes.tidied(x)
            for name, x in results.items()
            if name
        }

    def _attribute(self, attribute: AttributeProto, scope: _Scope) -> Any:
        """A subgraph becomes a function that traces it on its inputs."""
        value = onnx.helper.get_attribute_value(attribute)
        if attribute.type == AttributeProto.TENSOR:
            return self._model.array(value)
        if attribute.type == AttributeProto.GRAPH:
            names = [each.name for each in value.input]
            return lambda *x: self._graph(value, ChainMap(dict(zip(names, x, strict=True)), scope))
        if attribute.name in ("to", "dtype"):
            return type_of(value)
        if attribute.name in ("output_dtype", "precision"):
            return value and stored_type_of(value)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def _are_known(self, operator: Operator, values: list[Any], outputs: int) -> bool:
        """Those that a call waits for are replaced. It raises where an input of the model is to
        blame, and not a refused node."""
        for position, (parameter, value) in enumerate(zip(operator.inputs, values, strict=False)):
            if parameter in operator.known and isinstance(value, Traced):
                under: dict[Node, None] = {}
                place(value.node, under)
                if not self._stand_ins.isdisjoint(under):
                    return False
                names = [
                    name
                    for name, each in self._inputs.items()
                    if isinstance(each, Traced) and each.node in under
                ]
                if not names:
                    raise NumberNeeded
                if operator.waits and operator.waits(len(values), outputs):
                    continue
                if self.waits_for_shapes and sizes.can_wait_for(value):
                    if self._obstacles:
                        return False
                    values[position] = sizes.waited_for(value)
                    continue
                self._needed.update(names)
                raise UnsupportedError(
                    f"its {parameter} must be known while planning, and depends on the values of "
                    f"{', '.join(names)}"
                )
        return True

    def _stand_in(self, name: str, values: Sequence[Any]) -> Any:
        """With the shape that ONNX infers, the nodes after a refused one can still be checked.
        Not so after one that reads only constants, since they may do more than traced values."""
        traced = next((x for x in values if isinstance(x, Traced)), None)
        if traced is None or name not in self._inferred:
            return _LOST
        spec = self._inferred[name]
        self._stand_ins.add(node := Node("stand-in", spec.shape, spec.dtype))
        return Traced(traced.recorder, node)

    @cached_property
    def _inferred(self) -> dict[str, Spec]:
        proto = ModelProto()
        proto.CopyFrom(self._model.proto)
        numbers = {name: number for number, name in TYPES.items()}
        for each in proto.graph.input:
            if (value := self._inputs.get(each.name)) is not None:
                lengths = [n if isinstance(n, int) else repr(n) for n in value.shape]
                kind = onnx.helper.make_tensor_type_proto(numbers[value.dtype.name], lengths)
                each.type.CopyFrom(kind)
        with contextlib.suppress(onnx.shape_inference.InferenceError, ValueError, RuntimeError):
            proto = onnx.shape_inference.infer_shapes(proto, data_prop=True)
        specs = {}
        for each in proto.graph.value_info:
            shape: Any = declared_shape(each)
            with contextlib.suppress(PlannerError):
                if all(isinstance(length, int) for length in shape or [""] * (shape is None)):
                    specs[each.name] = Spec(shape, declared_type(each))
        return specs
