"""Runs independent branches side by side, on several in-order queues of one device."""

from dataclasses import replace

from costmodels import PlannerError
from planner.ir.graph import Graph
from planner.passes.base import OptimizationPass
from planner.scheduling.queues import slots_on_queues

_WORTH_HAVING = 1.1


class AutoParallelization(OptimizationPass):
    """It changes how the graph runs, and not what it computes. So it goes last."""

    name = "auto_parallelization"
    uses_model = True

    def apply(self, graph: Graph) -> Graph:
        estimator, graph = graph.estimator, replace(graph, slots=()) if graph.slots else graph
        if estimator is None or estimator.place.model.concurrent_queues() < 2:
            return graph
        serial = estimator.schedule(graph)
        if len(serial.choices) < 2:
            return graph
        slots = slots_on_queues(serial.program, serial.choices, estimator.place.model)
        if not any(slot.queue for slot in slots):
            return graph
        parallel = replace(graph, slots=slots)
        try:
            seconds = estimator.schedule(parallel).prediction.predicted_s
        except PlannerError:
            return graph  # Branches that run at once can't share memory, and it doesn't suffice.
        return parallel if _WORTH_HAVING * seconds < serial.prediction.predicted_s else graph
