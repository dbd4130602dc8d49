"""What every pass is."""

from abc import ABC, abstractmethod
from typing import ClassVar

from planner.ir.graph import Graph


class OptimizationPass(ABC):
    name: ClassVar[str]
    uses_model: ClassVar[bool] = False
    """It asks `graph.estimator`. It and the passes after it run once for each device."""

    @abstractmethod
    def apply(self, graph: Graph) -> Graph:
        """A graph with the same results. The one that was given stays as it is."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"
