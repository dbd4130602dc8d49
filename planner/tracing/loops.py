"""Records a loop: its body is traced once, on stand-ins for its state, and becomes a graph."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from kernels_cl.operand import Operand
from planner.ir.graph import Graph, Node, Spec, results_of, with_sources
from planner.ir.loops import Loop
from planner.ir.sizes import NumberNeeded
from planner.ir.templates import is_open
from planner.tracing.traced import Recorder, Traced


class Body:
    """What is traced `inside` it."""

    def __init__(self, recorder: Recorder, specs: Sequence[Any]) -> None:
        """Each of `specs` has the shape and the type of one array of the state."""
        self.recorder, self.inputs = recorder, [_input(each) for each in specs]
        self._before = set(recorder.nodes)
        recorder.nodes.update(dict.fromkeys(self.inputs))
        recorder.has_bodies = True

    @contextlib.contextmanager
    def inside(self) -> Iterator[list[Traced]]:
        """Gives the state. Only arrays that are made meanwhile can be written into."""
        outer, self.recorder.scope = self.recorder.scope, object()
        try:
            yield [Traced(self.recorder, each) for each in self.inputs]
        finally:
            self.recorder.scope = outer

    def given(self, specs: Sequence[Any]) -> "Body":
        """With a state that it doesn't read."""
        self.inputs = list(map(_input, specs))
        return self

    def reads(self, position: int, outputs: Sequence[Node]) -> bool:
        return self.inputs[position] in self._traced(outputs).uses()

    def loop(
        self, count: Node, state: Sequence[Node], outputs: Sequence[Node], turns: float
    ) -> list[Traced]:
        """The last state. It may leave out the last inputs, if nothing reads them. An output more
        than the state is the test. Where turns are certain, what never changes is computed once."""
        inputs = self.inputs[: len(state)]
        is_inner: Callable[[Node], bool] = lambda node: node not in self._before  # noqa: E731
        if type(turns) is int:
            changing = set(inputs)
            changing.update(
                x for x in self._traced(outputs).nodes if not changing.isdisjoint(x.sources)
            )
            is_inner = changing.__contains__

        made, outer = {each: each for each in inputs}, dict[Node, Node]()

        def inner(node: Node) -> Node:
            """Views and constants cost nothing, so the body has its own."""
            if node not in made and (node.is_view or node.value is not None):
                made[node] = with_sources(node, inner)
            elif node not in made:
                made[node] = outer[node] = _input(node)
            return made[node]

        for node in filter(is_inner, self._traced(outputs).nodes):
            made[node] = with_sources(node, inner)
        results = tuple(map(inner, outputs))
        body = Graph((*inputs, *outer.values()), (), (), True, alternating=len(state)).giving(
            results
        )
        if any(is_open((x.shape, x.view, x.formula)) for x in (*body.inputs, *body.nodes)):
            self.recorder.is_general = False
            raise NumberNeeded
        loop = Loop(body, turns, is_tested=len(outputs) > len(state))
        specs = tuple(Spec(each.shape, each.dtype) for each in inputs)
        node = Node("loop", (), "", (count, *state, *outer), attributes=loop, results=specs)
        return list(map(self.recorder.add, results_of(node)))

    def _traced(self, outputs: Sequence[Node]) -> Graph:
        new = (x for x in self.recorder.nodes if x not in self._before and x.op != "input")
        return Graph((), tuple(new), tuple(outputs), True).pruned()


def _input(spec: Any) -> Node:
    return Node("input", spec.shape, spec.dtype, layout=Operand.dense(spec.dtype, spec.shape))
