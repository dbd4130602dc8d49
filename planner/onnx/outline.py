"""A model without the values of its weights, which is what ONNX's own tools are given.

They serialise a model, and protobuf can't over 2 GiB.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf.message import Message
from onnx import FunctionProto, ModelProto, NodeProto, TensorProto

_FEW_VALUES = 1024
"""A tensor this small may be a shape, whose values shape inference reads."""


def outline(proto: ModelProto) -> tuple[ModelProto, list[TensorProto]]:
    """The copy, and the model's own tensors. The `doc_string` of a copy is its place among them."""
    copy, tensors = ModelProto(), list[TensorProto]()
    _copy(proto, copy, tensors)
    return copy, tensors


def _copy(source: Any, target: Any, tensors: list[TensorProto]) -> None:
    """Stated shapes of inner values are left out too, since editing a model makes them stale."""
    target.SetInParent()
    if isinstance(source, TensorProto):
        if math.prod(source.dims) <= _FEW_VALUES:
            target.CopyFrom(source)
        else:
            target.dims.extend(source.dims)
            target.data_type = source.data_type
        target.name, target.doc_string = _text(source.name), str(len(tensors))
        tensors.append(source)
        return
    for field, value in source.ListFields():
        is_text = field.type == field.TYPE_STRING
        if isinstance(value, Message):
            _copy(value, getattr(target, field.name), tensors)
        elif isinstance(value, str | bytes | int | float):
            setattr(target, field.name, _text(value) if is_text else value)
        elif field.message_type is None:
            getattr(target, field.name).extend(map(_text, value) if is_text else value)
        elif field.name != "value_info":
            for each in value:
                _copy(each, getattr(target, field.name).add(), tensors)


def _text(name: Any) -> str:
    """Protobuf gives bytes for a name that isn't UTF-8. Escapes keep two such names apart."""
    return name.decode(errors="backslashreplace") if isinstance(name, bytes) else str(name)


def inlined(proto: ModelProto) -> ModelProto:
    """With the model's own functions written out.

    ONNX's inliner drops the defaults of their attributes, so each call is made to state them. What
    a body passes on depends on what its call stated, so there is an overload for each such set.
    """
    from onnx.inliner import inline_local_functions

    functions = {(each.domain, each.name, each.overload): each for each in proto.functions}
    overloads: dict[str, FunctionProto] = {}

    def state_defaults(nodes: Iterable[NodeProto], stated: set[str]) -> None:
        for node in _nested(nodes):
            if (function := functions.get((node.domain, node.op_type, node.overload))) is None:
                continue
            given = {x.name: x for x in node.attribute if x.ref_attr_name in ("", *stated)}
            attributes = {each.name: each for each in function.attribute_proto} | given
            node.ClearField("attribute")
            node.attribute.extend(attributes.values())
            node.overload = repr((node.domain, node.op_type, node.overload, sorted(attributes)))
            if node.overload not in overloads:
                body = overloads[node.overload] = FunctionProto()
                body.CopyFrom(function)
                body.overload = node.overload
                state_defaults(body.node, set(attributes))

    state_defaults(proto.graph.node, set())
    proto.ClearField("functions")
    proto.functions.extend(overloads.values())
    return inline_local_functions(proto)


def _nested(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for each in node.attribute:
            yield from _nested(each.g.node)
