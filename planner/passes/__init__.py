"""A graph goes in, and one with the same results comes out.

A pass that has a choice asks `graph.estimator` for the price of each way.
"""

from planner.passes.activations import ActivationMatching
from planner.passes.attention import AttentionFusion
from planner.passes.base import OptimizationPass
from planner.passes.channels import ChannelsLast
from planner.passes.concatenations import ConcatenationFusion
from planner.passes.constants import ConstantFolding
from planner.passes.contractions import ContractionOrder
from planner.passes.dead_code import DeadCodeElimination
from planner.passes.epilogues import EpilogueFusion
from planner.passes.fusion import Fusion
from planner.passes.layouts import LayoutChanges
from planner.passes.neighbours import NeighbourFusion
from planner.passes.parallel import AutoParallelization
from planner.passes.replacing import replaced
from planner.passes.reshapes import ReshapeCancelling
from planner.passes.scales import ScaleFolding
from planner.passes.siblings import SiblingProducts
from planner.passes.sinking import ViewSinking
from planner.passes.subexpressions import CommonSubexpressions

__all__ = [
    "ActivationMatching",
    "AttentionFusion",
    "AutoParallelization",
    "ChannelsLast",
    "CommonSubexpressions",
    "ConcatenationFusion",
    "ConstantFolding",
    "ContractionOrder",
    "DeadCodeElimination",
    "EpilogueFusion",
    "Fusion",
    "LayoutChanges",
    "NeighbourFusion",
    "OptimizationPass",
    "ReshapeCancelling",
    "ScaleFolding",
    "SiblingProducts",
    "ViewSinking",
    "default_passes",
    "replaced",
]


def default_passes() -> list[OptimizationPass]:
    """In the order in which `plan` applies them."""
    return [
        DeadCodeElimination(),
        CommonSubexpressions(),
        ConstantFolding(),
        ActivationMatching(),
        ContractionOrder(),
        AttentionFusion(),
        ReshapeCancelling(),
        ViewSinking(),
        ScaleFolding(),
        EpilogueFusion(),
        SiblingProducts(),
        LayoutChanges(),
        Fusion(),
        ConcatenationFusion(),
        NeighbourFusion(),
        ChannelsLast(),
        AutoParallelization(),
    ]
