"""Copies an operand that has gaps, where the model says that the copy pays for itself."""

from dataclasses import replace

from planner.ir.formulas import copy_of
from planner.ir.graph import PRODUCTS, Graph, Node
from planner.ir.layouts import layout_of
from planner.passes.base import OptimizationPass


class LayoutChanges(OptimizationPass):
    name = "layout_changes"
    uses_model = True

    def apply(self, graph: Graph) -> Graph:
        estimator = graph.estimator
        if estimator is None:
            return graph

        def changed(old: Node, node: Node) -> Node:
            for index in range(len(node.inputs)) if node.op in (*PRODUCTS, "pool2d") else ():
                if _scattered(node, index):
                    copy = copy_of(node.inputs[index])
                    inputs = (*node.inputs[:index], copy, *node.inputs[index + 1 :])
                    other = replace(node, inputs=inputs)
                    if estimator.seconds(copy, other) < estimator.seconds(node):
                        node = other
            return node

        return graph.rewritten(changed)


def _scattered(node: Node, index: int) -> bool:
    """Whether no axis that its kernels read along is contiguous."""
    source = node.inputs[index]
    if (index and node.op != "matmul") or not (source.is_view or source.layout):
        return False
    layout, axes = layout_of(source), slice(-2 if node.op == "matmul" else -1, None)
    steps = [
        step for n, step in zip(layout.shape[axes], layout.strides[axes], strict=True) if n > 1
    ]
    return bool(steps) and 1 not in steps and 0 not in layout.strides
