"""Workload files: a CSV with one operation in each row."""

from planner.workloads.reading import read_workload
from planner.workloads.rows import Row

__all__ = ["Row", "read_workload"]
