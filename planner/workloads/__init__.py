"""A workload goes in, which is a CSV file with one operation in each row, and its rows come out.

`plans` plans each row, and `file_reports` measures a workload or a model.
"""

from planner.workloads.reader import read_workload
from planner.workloads.rows import Row

__all__ = ["Row", "read_workload"]
