"""An operation that a user has defined is one step, on dense operands."""

from collections.abc import Callable

import numpy as np

from kernels_cl.defined import Defined, Definition
from kernels_cl.operand import Operand
from planner.ir.graph import Node, Spec
from planner.lowering.program import Builder, Value


def lowering_of(definition: Definition) -> Callable[..., list[Value]]:
    def lower(builder: Builder, node: Node, sources: list[Value], out: Value | None) -> list[Value]:
        specs = node.results or [Spec(node.shape, node.dtype)]
        outputs = tuple(Operand.dense(each.dtype, each.shape) for each in specs)
        if all(0 in each.shape for each in specs):
            return [builder.result(each.dtype, each.shape) for each in specs]
        inputs = [builder.from_its_start(each) for each in sources]
        problem = Defined(definition, tuple(x.operand for x in inputs), outputs, node.attributes)
        if all(0 in each.shape for each in problem.inputs):
            empty = {f"in{n}": np.empty(x.shape, x.dtype) for n, x in enumerate(problem.inputs)}
            pairs = zip(problem.by_name(problem.reference(empty)).values(), specs, strict=True)
            return [builder.constant(np.array(x, spec.dtype, order="C")) for x, spec in pairs]
        if out is not None and not node.results and out.operand.in_c_order:
            return builder.add_several(problem, *inputs, out)
        results = [builder.result(each.dtype, each.shape) for each in specs]
        return builder.add_several(problem, *inputs, *results)

    return lower
