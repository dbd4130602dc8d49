"""Counted work in, seconds with an interval out."""

from costmodels.backend import BackendCostModel
from costmodels.device import DeviceInfo
from costmodels.errors import PlannerError, PlannerWarning
from costmodels.work import Prediction, Work

__all__ = ["BackendCostModel", "DeviceInfo", "PlannerError", "PlannerWarning", "Prediction", "Work"]
