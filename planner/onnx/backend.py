"""clplan behind ONNX's standard interface. The module itself can be given to `BackendTest`."""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, helper
from onnx.backend import base

from costmodels import PlannerError
from costmodels.errors import unknown
from planner.api.machine import devices
from planner.api.plans import Plan
from planner.execution.arguments import in_order
from planner.ir.graph import Spec
from planner.onnx import opened, plan_of
from planner.onnx.importer import imported, refuse_unsupported
from planner.onnx.inputs import specs_of
from planner.onnx.model import Model
from planner.onnx.operators import NEWEST_OPSET
from planner.onnx.refusals import RefusedError

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]

_KINDS = {"CPU": "cpu", "CUDA": "gpu"}
_KEPT_PLANS = 8


class BackendRep(base.BackendRep):
    """Plans at the first run with each set of shapes. An input whose values decide a shape, as the
    second of a `Reshape` does, is a constant of its plan."""

    def __init__(self, model: Model, options: Mapping[str, Any]) -> None:
        self._model, self._options = model, options
        self._deciding = frozenset[str]()
        self._plans: OrderedDict[Hashable, Plan] = OrderedDict()
        self._lock = threading.Lock()

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a list in the model's order, a dict by name, or one array. Only a dict can
        give an input that has a default."""
        model = self._model.feeding(inputs if isinstance(inputs, Mapping) else ())
        names = [each.name for each in model.inputs]
        if isinstance(inputs, Mapping):
            inputs = in_order(names, (), inputs)
        given = in_order(names, inputs if isinstance(inputs, list | tuple) else [inputs], {})
        if len(given) > len(names):
            raise PlannerError(f"The model takes {len(names)} inputs, and got {len(given)}.")
        arrays = dict(zip(names, map(np.asanyarray, given), strict=True))
        with self._lock:
            plan = self._plan(model, arrays)
        results = plan(*(arrays[name] for name in plan.input_names))
        outputs: Any = base.namedtupledict("Outputs", plan.output_names)
        return outputs(*(results if isinstance(results, tuple) else [results]))  # type: ignore[no-any-return]

    def _plan(self, model: Model, arrays: Mapping[str, NDArray[Any]]) -> Plan:
        known = {name: arrays[name] for name in sorted(self._deciding & arrays.keys())}
        shapes = {name: x.shape for name, x in arrays.items()}
        key = (*shapes.items(), *((x.dtype, x.tobytes()) for x in known.values()))
        if key not in self._plans:
            specs = specs_of(model, shapes)
            for name, values in known.items():
                if specs.pop(name) != Spec(values.shape, values.dtype):
                    raise PlannerError(f"The input {name} can't be {values.dtype}. Convert it.")
            try:
                self._plans[key] = plan_of(imported(model, specs, known), **self._options)
            except RefusedError as error:
                if not error.needed:
                    raise
                self._deciding |= error.needed
                return self._plan(model, arrays)
        self._plans.move_to_end(key)
        if len(self._plans) > _KEPT_PLANS:
            self._plans.popitem(last=False)
        return self._plans[key]


class Backend(base.Backend):
    """`"CUDA"` stands for an OpenCL GPU of any make. Keywords are the options of `planner.plan`."""

    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, device)
        except PlannerError:
            return False
        return True

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        read = opened(model, kwargs.get("log"))
        refuse_unsupported(read)
        # ONNX's test runner passes its tolerances on.
        options = {name: each for name, each in kwargs.items() if name not in ("rtol", "atol")}
        return BackendRep(read, {"device": _device(device)} | options)

    @classmethod
    def run_node(
        cls,
        node: NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        names = list(filter(None, node.input))
        if len(inputs) != len(names):
            raise PlannerError(f"The node takes {len(names)} inputs, and got {len(inputs)}.")
        arrays = dict(zip(names, map(np.asanyarray, inputs), strict=True))
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = kwargs.pop("opset_version", min(NEWEST_OPSET, onnx.defs.onnx_opset_version()))
        graph = helper.make_graph([node], node.op_type, declared, outputs)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
        return cls.run_model(model, arrays, device, **kwargs)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            wanted = _device(device)
            return any(wanted in (each.kind, each.id) for each in devices())
        except PlannerError:
            return False


def _device(name: str) -> str:
    kind, colon, number = name.partition(":")
    if kind not in _KINDS:
        raise unknown("ONNX device", name, _KINDS)
    return f"{_KINDS[kind]}{colon}{number}"


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
