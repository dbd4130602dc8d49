"""Cuts a graph where the host has to wait for a size that depends on values."""

from dataclasses import replace
from typing import NamedTuple

from costmodels import PlannerError
from kernels_cl.operand import Operand
from planner.ir.calculations import OPERATORS, constant_of
from planner.ir.conditions import solved
from planner.ir.graph import Finding, Graph, Node, Spec, results_of, with_sources
from planner.ir.instances import instance, outputs_at
from planner.ir.sizes import Sizes
from planner.ir.templates import names_in, resolved


class Stage(NamedTuple):
    graph: Graph
    """It needs only the sizes that earlier stages have found."""
    reads: tuple[Node, ...]
    """For its inputs that are arrays, the nodes of the whole graph."""
    gives: tuple[Node, ...]
    """Likewise for its outputs, which start with the values of `finds`."""
    finds: tuple[Finding, ...]


def stages_of(graph: Graph) -> list[Stage]:
    """Each but the last computes only what its sizes need, so that the rest can still fuse."""
    stages, done = list[Stage](), set(graph.inputs)
    waiting = dict(zip(graph.found, graph.outputs, strict=False))
    results = graph.outputs[len(waiting) :]
    while waiting:
        unknown = {each.name for each in waiting if type(each.size) is not int}
        blocked = _blocked(graph, unknown)
        finds = {each: node for each, node in waiting.items() if node not in blocked}
        waiting = {each: node for each, node in waiting.items() if each not in finds}
        own = set(_needed(graph, tuple(finds.values()), done))
        own.update(x for x in graph.nodes if x.op == "result" and x.inputs[0] in own)
        later = (*waiting.values(), *results)
        read = {*later, *(x for node in _needed(graph, later, done | own) for x in node.sources)}
        passed = [x for x in graph.nodes if x in own and x in read and not _is_free(x)]
        stages.append(_stage(graph, (*finds.values(), *passed), tuple(finds), done, unknown))
        done.update(passed)
    return [*stages, _stage(graph, results, (), done, set())] if results else stages


def as_one(graph: Graph, sizes: Sizes | None = None) -> Graph:
    """What the stages run, to be priced or timed: at these sizes, or else at their bounds."""
    if graph.is_partial:
        raise PlannerError(
            "The plan's time can't be predicted, since it reads as a number a size that depends "
            "on values. plan.profile times it on given arguments."
        )
    made, kept = {node: node for node in graph.inputs}, list[Node]()
    for own, reads, gives, finds in stages_of(graph):
        inputs = dict(zip(own.inputs, map(made.__getitem__, reads), strict=False))
        outputs = outputs_at(own, inputs, {})
        if finds:
            specs = tuple(Spec(x.shape, x.dtype) for x in outputs)
            text = "; ".join(_described(each, sizes) for each in finds)
            after = results_of(Node("wait", (), "", outputs, attributes=text, results=specs))
            made.update(zip(gives[len(finds) :], after[len(finds) :], strict=True))
            kept.append(after[0])
    whole = replace(graph, found=()).giving((*outputs, *kept))
    return instance(whole, sizes or _bounds(graph))


def _bounds(graph: Graph) -> Sizes:
    sizes, defined = dict[str, int](), solved(graph.conditions)
    for each in graph.found:
        sizes[each.name] = resolved(each.most, sizes)
    return sizes | dict(resolved(defined, sizes))


def _described(finding: Finding, sizes: Sizes | None) -> str:
    if sizes:
        return f"{finding.name} = {sizes[finding.name]:,}"
    what = "its bound" if finding.is_bound else "a guess"
    return f"{finding.name}, priced at {what} of {finding.most!r}"


def _is_free(node: Node) -> bool:
    """It costs nothing, so each stage has its own."""
    return node.is_view or node.op in ("constant", "arange")


def _open_calculations(graph: Graph, unknown: set[str]) -> set[int]:
    found = set[int]()
    for place, each in enumerate(graph.calculations):
        if names_in(each) & unknown or (each.op in OPERATORS and found.intersection(each.args)):
            found.add(place)
    return found


def _blocked(graph: Graph, unknown: set[str]) -> set[Node]:
    places = _open_calculations(graph, unknown)
    blocked = {x for x in graph.inputs if x.is_number and x.attributes in places}
    for x in graph.nodes:
        sized = x.shape, x.view, x.formula, x.attributes
        if not blocked.isdisjoint(x.sources) or names_in(sized) & unknown:
            blocked.add(x)
    return blocked


def _needed(graph: Graph, outputs: tuple[Node, ...], done: set[Node]) -> list[Node]:
    needed, found = set(outputs), []
    for node in reversed(graph.nodes):
        if node in needed and (_is_free(node) or node not in done):
            needed.update(node.sources)
            found.append(node)
    return found[::-1]


def _stage(
    graph: Graph,
    gives: tuple[Node, ...],
    finds: tuple[Finding, ...],
    done: set[Node],
    unknown: set[str],
) -> Stage:
    nodes = _needed(graph, gives, done)
    read = {*gives, *(each for node in nodes for each in node.sources)} & done
    reads = tuple(x for x in (*graph.inputs, *graph.nodes) if x in read and not x.is_number)
    numbers = [x for x in graph.inputs if x in read and x.is_number]
    made = {x: x if x.op == "input" else _input(x) for x in (*reads, *numbers)}
    inputs = tuple(made.values())
    for node in nodes:
        made[node] = with_sources(node, made.__getitem__)
    unused = _open_calculations(graph, unknown)
    calculations = (constant_of(1) if n in unused else x for n, x in enumerate(graph.calculations))
    own = Graph(
        inputs,
        tuple(map(made.__getitem__, nodes)),
        tuple(map(made.__getitem__, gives)),
        True,
        calculations=tuple(calculations),
        conditions=tuple(each for each in graph.conditions if unknown.isdisjoint(each.names)),
    )
    return Stage(own, reads, gives, finds)


def _input(node: Node) -> Node:
    return Node("input", node.shape, node.dtype, layout=Operand.dense(node.dtype, node.shape))
