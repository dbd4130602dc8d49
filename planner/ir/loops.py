"""A graph that runs again and again, as a part of another."""

from planner.ir.graph import Graph


class Loop:
    """The attributes of a `loop` node, which are the same at all sizes.

    The node reads a count, the state, and then what else the body needs. Its results are the last
    state. The body takes all but the count, and gives the next state. With `is_tested`, it then
    gives whether to go on, and the count only says whether to start.
    """

    __slots__ = ("body", "is_tested", "turns")

    def __init__(self, body: Graph, turns: float, is_tested: bool) -> None:
        """`turns` are those to predict for: an int if they are known, and otherwise a float."""
        self.body, self.turns, self.is_tested = body, turns, is_tested

    def around(self, body: Graph) -> "Loop":
        return Loop(body, self.turns, self.is_tested)
