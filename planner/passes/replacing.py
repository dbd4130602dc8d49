"""`replaced`: the one change that a pass of the user's own makes to a graph."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from costmodels import PlannerError
from kernels_cl.operand import Operand
from planner.ir.graph import Graph, Node, named, place, views_down_to_base, with_sources
from planner.ir.instances import outputs_at
from planner.ir.sizes import NumberNeeded, unjudged
from planner.ir.spelling import type_of
from planner.passes.constants import folded
from planner.tracing import trace


@unjudged()
def replaced(graph: Graph, node: Node, function: Callable[..., Any], *arguments: Any) -> Graph:
    """A graph in which `function` of these arguments, or else of the node's own, stands for it.

    The function is traced as in `plan`. Nodes among the arguments reach it as arrays. They, and the
    node, may be from the graph as it was before earlier replacements in the same pass.
    """
    if not (isinstance(graph, Graph) and isinstance(node, Node) and callable(function)):
        raise PlannerError(
            "replaced takes a graph, one of its nodes, a function and its arguments."
        )
    arguments = arguments or node.arguments
    sources = [each for each in arguments if isinstance(each, Node)]
    for each in (x for x in (node, *sources) if x.results):
        raise PlannerError(f"{each} has several results. Take the `result` nodes that read it.")
    if node in graph.inputs:
        raise PlannerError("An input can't be replaced. Replace the nodes that read it.")
    now = _as_they_are(graph, [node, *sources])
    new = traced_in_place(graph, node, function, arguments, now[1:])

    changed = dict[Node, Node]()

    def rewrite(old: Node, rebuilt: Node) -> Node:
        changed[old] = new if old is now[0] else rebuilt
        return changed[old]

    result = graph.rewritten(rewrite).pruned()
    successors = {old: changed.get(x, x) for old, x in (graph.successors or {}).items()}
    successors |= {old: each for old, each in changed.items() if each is not old}
    return replace(result, successors=successors)


def _as_they_are(graph: Graph, nodes: Sequence[Node]) -> list[Node]:
    """One that the graph has dropped is made again, from what stands for its sources."""
    made = {each: each for each in (*graph.inputs, *graph.nodes)} | (graph.successors or {})
    waiting = dict.fromkeys(made)
    for node in nodes:
        place(node, waiting)
    for node in list(waiting)[len(made) :]:
        if node.op == "input":
            raise PlannerError("A node is from another graph. Take those of the one being changed.")
        made[node] = with_sources(node, made.__getitem__)
    return [made[node] for node in nodes]


def traced_in_place(
    graph: Graph, node: Node, function: Any, arguments: Sequence[Any], sources: Sequence[Node]
) -> Node:
    """The node that the function gives, with `sources` for the nodes among its arguments."""

    def of_arrays(*arrays: Any) -> Any:
        rest = iter(arrays)
        return function(*(next(rest) if isinstance(each, Node) else each for each in arguments))

    with unjudged(), named(*node.names):
        part = trace(of_arrays, [Operand.dense(each.dtype, each.shape) for each in sources])
        known = {(x.left - x.right, x.equal) for x in graph.conditions}
        assumed = {(x.left - x.right, x.equal) for x in part.conditions}
        if part.inputs[len(sources) :] or not assumed <= known:
            raise NumberNeeded
        results = outputs_at(part, dict(zip(part.inputs, sources, strict=True)), {})
        if part.returns_tuple or (results[0].shape, results[0].dtype) != (node.shape, node.dtype):
            if any(type(length) is not int for length in node.shape):
                raise NumberNeeded  # They may be equal at each size.
            raise PlannerError(
                f"The function gives {', '.join(map(type_of, results))} in place of {node}. Give "
                "one array of the node's shape and type."
            )
    # What it computes from constants alone costs a call nothing, and prices should show that.
    made = {each: each for source in sources for each in views_down_to_base(source)}
    place(results[0], fresh := dict.fromkeys(made))
    for each in list(fresh)[len(made) :]:
        made[each] = folded(each, with_sources(each, made.__getitem__))
    return made[results[0]]
