"""`Report`: measured steps, what they add up to, and the forms that people read them in."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from calibration import files
from planner.reporting import page, summaries
from planner.reporting.breakdown import Breakdown
from planner.reporting.frames import for_people
from planner.reporting.text import as_text, wrapped

if TYPE_CHECKING:
    import pandas as pd

_MEASURED = ("predicted_s", "measured_s", "spread", "error")
_LEGEND = (
    "Each step is timed as a call of its own. Error and p90 are the median and the 90th percentile "
    "of the predictions' errors, held is how often the 90% interval did, and model, measured and "
    "cache say what decided."
)


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """`planner.report` and `Plan.report` make one."""

    steps: "pd.DataFrame"
    """The columns of `Plan.profile`, and where and when they were measured. An exhaustive report
    adds `best_kernel` and `loss`."""
    drift: str | None
    """Some sentences, if a device no longer behaves as its profile says."""
    _breakdown: Breakdown

    @property
    def by_operation(self) -> "pd.DataFrame":
        """The time that each operation takes, and its share."""
        return self._breakdown.by("op")

    @property
    def by_layer(self) -> "pd.DataFrame":
        """The same for a model's layers."""
        return self._breakdown.by("layer")

    @property
    def slowest(self) -> "pd.DataFrame":
        """The ten slowest steps, what bounds each, and how near it runs to that."""
        return self._breakdown.slowest

    @property
    def advice(self) -> list[str]:
        """What would save time. The alternatives are planned when it is first read."""
        return [each.text for each in self._breakdown.advice]

    @property
    def summary(self) -> "pd.DataFrame":
        """Errors and decisions, by operation and strategy."""
        return summaries.summary(self.steps)

    @property
    def misses(self) -> "pd.DataFrame":
        """The five steps that were predicted worst."""
        return summaries.misses(self.steps)

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Write one page that needs no other file, with pictures. It takes `clplan[plot]`."""
        files.write(Path(path), self._html().encode(errors="replace"))

    def __repr__(self) -> str:
        parts = [
            str(self._breakdown),
            f"Predicted against measured\n{as_text(self._brief(self.steps))}",
            f"Worst misses\n{as_text(self._brief(self.misses))}",
            f"Summary\n{as_text(self.summary)}",
            "\n".join(map(wrapped, self._notes())),
        ]
        return "\n\n".join(parts)

    def _html(self) -> str:
        grades = [
            page.paragraphs([*self._notes(), _LEGEND]),
            page.table("Summary", self.summary),
            page.table("Worst misses", for_people(self.misses, *_MEASURED)),
        ]
        steps = for_people(self.steps, *_MEASURED, "gflops", "gb_per_s", "decided_by")
        return page.program_page(self._breakdown, steps, grades)

    @staticmethod
    def _brief(steps: "pd.DataFrame") -> "pd.DataFrame":
        """Names, keys and kernels don't all fit beside the figures."""
        shown = for_people(steps, *_MEASURED)
        crowded = ["kernel"] * ("name" in shown) + ["spread", "error"] * ("loss" in shown)
        return shown.drop(columns=crowded)

    def _notes(self) -> list[str]:
        made = self.steps.drop_duplicates("device").to_dict("records")
        notes = [
            f"Measured on {x['device']} ({x['device_name']}, {x['driver']}) by clplan "
            f"{x['version']}, at {x['date']}."
            for x in made
        ]
        if "loss" in self.steps and not (self.steps["loss"] > 0).any():
            notes.append("No other kernel is faster than a chosen one by more than the noise.")
        return list(filter(None, (*notes, str(self._breakdown.call or ""), self.drift)))
