"""A pass from outside the package: `(a @ b) @ v` becomes `a @ (b @ v)` where that is cheaper."""

import planner as pl
from planner.passes import OptimizationPass, default_passes, replaced


class Reorder(OptimizationPass):
    name, uses_model = "reorder", True

    def apply(self, graph):
        for node in graph.nodes:
            if node.function == "matmul" and (left := node.arguments[0]).function == "matmul":
                a, b, v = *left.arguments, node.arguments[1]
                if len(b.shape) == 2 >= len(v.shape):
                    other = replaced(graph, node, lambda a, b, v: a @ (b @ v), a, b, v)
                    graph = min(graph, other, key=lambda x: x.estimator.seconds(*x.nodes))
        return graph


if __name__ == "__main__":
    square, vector = pl.Spec((1024, 1024)), pl.Spec(1024)
    for passes in (default_passes(), [Reorder(), *default_passes()]):
        print(pl.plan(lambda a, b, v: a @ b @ v, square, square, vector, passes=passes))
