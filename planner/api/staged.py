"""Runs a graph whose sizes depend on values: stage by stage, each with an engine of its own."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from costmodels import PlannerError
from kernels_cl.runtime.opencl import Array
from planner.api.engines import Action, Call, EachAlone, Engine, Fixed, T
from planner.api.families import engine_for
from planner.api.pipeline import Setting
from planner.api.signatures import LEAF, Argument, Leaf, Signature
from planner.api.sources import Source
from planner.choosing.journal import Journal
from planner.execution import calls
from planner.ir.graph import Finding, Graph
from planner.ir.sizes import Sizes, named_size
from planner.ir.stages import Stage, stages_of
from planner.ir.templates import resolved


def open_engine(source: Source, setting: Setting, journal: Journal) -> tuple[Source, Engine]:
    """For a source whose sizes aren't all fixed, and that source as the engine holds it."""
    if source.graph is None:
        return source, Retraced(source, setting.at(setting.best_home))
    if source.graph.found:
        return source, Staged(source, setting.at(setting.best_home), journal)
    return engine_for(source, setting)


class Retraced(EachAlone):
    """For a function that needs sizes as numbers."""

    def _engine_for(self, source: Source) -> Engine:
        if not (source.graph and source.graph.found):
            return super()._engine_for(source)
        options = replace(self._setting.options, effort="estimate")
        return Staged(source, self._setting._replace(options=options), Journal())


class Staged:
    """Its only action is a `Call`, whose `sizes` gain those that are found."""

    def __init__(self, source: Source, setting: Setting, journal: Journal) -> None:
        assert source.graph is not None, "one that needs its function is retraced"
        if setting.options.pins:
            raise PlannerError("A plan with sizes that depend on values takes no pins. Drop them.")
        self._graph, (self.home,) = source.graph, setting.homes
        self._rest = Retraced(source, setting) if source.graph.is_partial else None
        self._stages: list[tuple[Stage, list[str], Engine]] = []
        names = list(source.signature.open_axes)
        for stage in stages_of(source.graph):
            own = setting._replace(on_host=[False] * len(stage.reads))
            self._stages.append((stage, names, _engine(stage.graph, names, own, journal)))
            names = [*names, *(each.name for each in stage.finds if type(each.size) is not int)]

    def directly(self, arrays: Sequence[Any], out: Sequence[Any] | None) -> None:
        return None

    def use(self, sizes: Sizes, action: Action[T]) -> T:
        assert isinstance(action, Call), "what is measured is the graph as one"
        call: Call = action
        on_device = any(isinstance(each, Array) for each in call.arrays)
        session = self.home.session_if_any()
        is_far = session is not None and not session.link.shares_memory
        values = dict(zip(self._graph.inputs, call.arrays, strict=False))
        for stage, names, engine in self._stages:
            for condition in stage.graph.conditions:
                if not resolved(condition, call.sizes).verdict:
                    found = " and ".join(f"{x} is {call.sizes[x]}" for x in condition.names)
                    raise PlannerError(f"The plan needs {condition}, and in this call {found}.")
            for node in stage.reads if session and (on_device or is_far) else ():
                if session and not isinstance(values[node], Array):
                    values[node] = calls.put(session, np.asarray(values[node]))
            own = call._replace(arrays=[values[node] for node in stage.reads])
            own = own._replace(out=None) if stage.finds else own
            results, _ = engine.use({name: call.sizes[name] for name in names}, own)
            values.update(zip(stage.gives, results, strict=True))
            for finding, value in zip(stage.finds, results, strict=False):
                call.sizes[finding.name] = _found(finding, value)
        if self._rest is not None:
            return self._rest.use(dict(call.sizes), action)
        if call.out is None and on_device and session:
            results = [x if isinstance(x, Array) else calls.put(session, x) for x in results]
        elif call.out is None:
            results = [x.get() if isinstance(x, Array) else x for x in results]
        return results, self._graph

    def finish(self) -> None:
        for _, _, engine in self._stages:
            engine.finish()


def _found(finding: Finding, value: Any) -> int:
    size = int(value.get() if isinstance(value, Array) else value)
    if type(finding.size) is int and size != finding.size:
        raise PlannerError(
            f"The size {finding.name} came out as {finding.size} and then as {size}, for it hangs "
            "on a rounding. Don't read it as a Python number."
        )
    return size


def _engine(graph: Graph, names: Sequence[str], setting: Setting, journal: Journal) -> Engine:
    """Its signature only names the sizes, since the stage's own arrays needn't show them."""
    if not names:
        return Fixed(setting.way(graph, journal), setting.weights)
    leaves = tuple(Leaf(name, "bool", (named_size(name),)) for name in names)
    return engine_for(Source(Signature((Argument("", LEAF, leaves),)), graph), setting)[1]
