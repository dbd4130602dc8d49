"""Runs each attention as one step or as separate ones, whichever the model prices lower."""

import math
from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from kernels_cl.attention import Softmax
from kernels_cl.dtypes import ITEM_BYTES, arithmetic_of
from kernels_cl.operand import Operand
from planner.ir.conditions import collected
from planner.ir.graph import Graph, Node, Prices, reshape_of, views_down_to_base, with_sources
from planner.ir.layouts import layout_of, seen_through
from planner.ir.sizes import Size
from planner.passes.attention_forms import attention_ending_in
from planner.passes.base import OptimizationPass
from planner.passes.epilogues import EpilogueFusion
from planner.passes.fusion import Fusion
from planner.passes.replacing import traced_in_place

_LONG = 1024
"""Open lengths are priced at this, since a wrong choice costs most where they are long."""


class AttentionFusion(OptimizationPass):
    name = "attention_fusion"
    uses_model = True

    def apply(self, graph: Graph) -> Graph:
        if (prices := graph.estimator) is None or not graph.has("attention", "matmul"):
            return graph
        exps = any(x.formula and x.formula.expression[-1].op == "exp" for x in graph.nodes)
        # Steps that are pinned by their operation have to stay.
        finds = exps and not {"matmul", "reduce"} & set(prices.pins)
        uses, known, made = graph.uses(), dict[Hashable, bool](), dict[Node, Node]()

        def chosen(old: Node, node: Node) -> Node:
            if old.op == "attention":
                whole: Node | None = old
            else:
                whole = attention_ending_in(old, uses) if finds and _may_end_one(old) else None
            if whole is not None:
                if (key := (whole.attributes, *map(layout_of, whole.inputs))) not in known:
                    known[key] = _pays(whole, graph, prices)
                if known[key]:
                    node = _in_groups(node if whole is old else _following(whole, made))
                elif whole is old:
                    node = _in_steps(node, graph)
            made[old] = node
            return node

        made.update((node, node) for node in graph.inputs)
        result = graph.rewritten(chosen)
        return graph if result is graph else result.pruned()


def written_out(softmax: Softmax, q: Any, k: Any, v: Any, mask: Any = None) -> Any:
    """For traced values. 16-bit scores are kept in float32, as the kernels keep them."""
    dtype, held = q.dtype, arithmetic_of(q.dtype.name)
    scores = q.astype(held) @ k.astype(held).mT * softmax.scale
    if mask is not None:
        scores = np.where(mask, scores, softmax.fill) if mask.dtype == bool else scores + mask
    if softmax.causal:
        rows, columns = (np.arange(x.shape[-2], like=q) for x in (q, k))
        if softmax.causal == "last":
            rows, columns = -rows[::-1], -columns[::-1]
        scores = np.where(columns <= rows[:, None], scores, -np.inf)
    if 0 not in scores.node.shape:
        with collected():  # An open axis may be empty, and then so are the weights.
            top = scores.max(-1, keepdims=True)
        raised = np.exp(scores - top)
        scores = raised / raised.sum(-1, keepdims=True)
        if softmax.zeroed:
            zeroed = np.isnan(scores) if softmax.zeroed == "nan" else top == -np.inf
            scores = np.where(zeroed, 0, scores)
    return scores.astype(dtype) @ v


def _may_end_one(node: Node) -> bool:
    if node.op == "matmul":
        return node.inputs[0].formula is not None
    return node.formula is not None and any(each.op == "matmul" for each in node.inputs)


def _following(node: Node, made: dict[Node, Node]) -> Node:
    """It reads what stands for its sources, some of which are new views of old nodes."""
    return made.get(node) or with_sources(node, lambda each: _following(each, made))


def _in_groups(node: Node) -> Node:
    """Keys and values that were repeated for each head of a group are read where they lie."""
    (q, k, v, *masks), rank = node.inputs, len(node.shape)
    keys, values = _repeated(k), _repeated(v)
    if not (keys and values and keys.shape[:-2] == values.shape[:-2] and len(k.shape) == rank):
        return node
    heads = keys.shape[-4:-2]

    def split(x: Node) -> Node:
        own = heads if x.shape[-3:-2] not in ((), (1,)) else (1, 1)
        return reshape_of(x, (*x.shape[:-3], *own, *x.shape[-2:])) if len(x.shape) > 2 else x

    inputs = (split(q), keys, values, *map(split, masks))
    return reshape_of(replace(node, shape=split(node).shape, inputs=inputs), node.shape)


def _repeated(node: Node) -> Node | None:
    """The view with an axis for each head's copies, if this only merges that with the heads."""
    chain = views_down_to_base(node)
    for position, each in enumerate(chain):
        if each.op == "view" and len(each.shape) == len(node.shape) + 1 > 3:
            *batch, groups, copies, length, width = each.shape
            operand: Operand | None = Operand.dense(each.dtype, each.shape)
            for view in chain[position + 1 :]:
                operand = operand and seen_through(view, operand)
            merges = node.shape == (*batch, groups * copies, length, width)
            repeats = copies != 1 and all(pick.axis != len(batch) + 1 for pick in each.view)
            if merges and repeats and operand and operand.in_c_order:
                return each
    return None


def _in_steps(node: Node, graph: Graph) -> Node:
    return traced_in_place(
        graph, node, partial(written_out, node.attributes), node.inputs, node.inputs
    )


def _pays(node: Node, graph: Graph, prices: Prices) -> bool:
    """A guess never beats a time that is known, unless the scores wouldn't fit."""
    scores = math.prod(node.shape[:-1]) * node.inputs[1].shape[-2]
    if "attention" in prices.pins or 3 * scores * ITEM_BYTES[node.dtype] > prices.room_bytes:
        return prices.seconds(node) < math.inf
    lengths: tuple[Any, ...] = node.shape[-2], node.inputs[1].shape[-2]
    prices = prices.at({name: _LONG for n in lengths if type(n) is Size for name in n.names})
    if prices.is_guess(node):
        return False
    inputs = tuple(Node("input", x.shape, x.dtype, layout=layout_of(x)) for x in node.inputs)
    apart = _in_steps(replace(node, inputs=inputs), graph)
    steps = Graph(inputs, (), (), False, estimator=prices).giving((apart,))
    return prices.seconds(node) <= prices.seconds(
        *Fusion().apply(EpilogueFusion().apply(steps)).nodes
    )
