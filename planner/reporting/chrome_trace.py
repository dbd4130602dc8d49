"""Timelines in Chrome's trace format, which Perfetto opens."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from costmodels.simulation import Span
from planner.scheduling.schedule import Schedule
from planner.scheduling.transfers import Transfer


def chrome_trace(schedule: Schedule, measured: Mapping[int, Span], measured_s: float) -> bytes:
    """One process for the prediction and one for the measurement, with a thread for each queue."""
    spans, prediction = schedule.timeline()
    events = [
        *_process(1, "predicted", schedule, spans, prediction.predicted_s),
        *_process(2, "measured", schedule, measured, measured_s),
    ]
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ns"}).encode()


def _process(
    pid: int, name: str, schedule: Schedule, spans: Mapping[int, Span], total_s: float
) -> Iterator[dict[str, Any]]:
    threads = {"call": 0}

    def event(thread: str, label: str, span: Span, **details: object) -> dict[str, Any]:
        where = {"pid": pid, "tid": threads.setdefault(thread, len(threads))}
        times = {"ts": 1e6 * span.start_s, "dur": 1e6 * (span.end_s - span.start_s)}
        return {"ph": "X", "name": label, "cat": name, **where, **times, "args": details}

    yield event("call", "call and wait", Span(0.0, total_s))
    for task in sorted(schedule.ordering.tasks, key=lambda task: task[1:3]):
        choice, device = schedule.choices[task.step], schedule.places[task.place].info.id
        problem = choice.step.problem
        thread = "transfers" if isinstance(problem, Transfer) else f"{device} queue {task.queue}"
        details = {"step": task.step, "key": str(problem), "kernel": choice.chosen.name}
        yield event(thread, f"{task.step} {problem.kind}", spans[task.step], **details)
    yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
    for thread, tid in threads.items():
        yield {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": thread}}
