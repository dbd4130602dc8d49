"""What happened while a plan was tuned: kept, logged, and written to a file on request."""

import json
import logging
import os
from dataclasses import asdict, dataclass
from datetime import UTC, datetime

from costmodels import PlannerError
from planner.choosing.menus import Choice
from planner.choosing.race import Race
from planner.common.paths import expanded

_log = logging.getLogger("clplan.tuning")


@dataclass(frozen=True)
class TuningStep:
    """A candidate was measured, and one run of it took `duration_s`."""

    name: str
    duration_s: float


@dataclass(frozen=True)
class ShortCircuit:
    """A candidate came so near the device's limit that the rest weren't run."""

    name: str


Event = TuningStep | ShortCircuit


class Journal:
    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.events: list[Event] = []
        if not isinstance(path, str | os.PathLike | None):
            raise PlannerError(f"log={path!r} isn't a path. Name a file to append JSON lines to.")
        self._path = None if path is None else expanded(path)
        self._append("")

    def retired(self, choice: Choice, name: str, result: Race) -> None:
        """A candidate has had its last turn in a race."""
        if reason := result.failures.get(name):
            _log.warning("%s is thrown out for %s: %s", name, choice.step.problem, reason)
            self._write("Rejected", choice, name=name, reason=reason)
            return
        events: list[Event] = [TuningStep(name, result.seconds[name])]
        if result.short_circuit == name:
            events.append(ShortCircuit(name))
        for event in events:
            _log.info("%s: %s", choice.step.problem, event)
            self._write(type(event).__name__, choice, **asdict(event))
        self.events += events

    def decided(self, choice: Choice) -> None:
        self._write("Decision", choice, name=choice.chosen.name, decided_by=choice.decided_by)

    def _write(self, event: str, choice: Choice, **details: object) -> None:
        if self._path is not None:
            where = {"step": choice.step.number, "key": str(choice.step.problem)}
            # JSON has no infinity, which is what a timing of zero counts as.
            known = {
                name: None if value == float("inf") else value for name, value in details.items()
            }
            now = datetime.now(UTC).isoformat(timespec="microseconds")
            self._append(json.dumps({"event": event, "time": now, **where, **known}) + "\n")

    def _append(self, text: str) -> None:
        if self._path is not None:
            try:
                with self._path.open("a", encoding="utf-8") as file:
                    file.write(text)
            except OSError as error:
                raise PlannerError(
                    f"Can't write the log {self._path}: {error.strerror}. Name another file."
                ) from error
