"""Prices nodes, steps and whole graphs on one device, each problem only once."""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from costmodels import DeviceInfo, PlannerError
from kernels_cl.algorithm import Problem
from kernels_cl.host import HOST, host_device
from kernels_cl.registry import require_type
from planner.choosing.menus import Menu, Option, fastest, menu_for
from planner.choosing.pins import Pins, check_pins, pin_for
from planner.choosing.places import Place
from planner.ir.graph import Graph, Node, results_of
from planner.ir.layouts import layout_of
from planner.ir.sizes import Sizes, judged_at
from planner.ir.templates import resolved
from planner.lowering import Builder, Program, Step, Value, lower, lower_node
from planner.lowering.host_steps import HostCall, Turns, Wait
from planner.scheduling.crossings import with_transfers
from planner.scheduling.host_steps import call_menu, loop_menu, wait_menu
from planner.scheduling.memory import scratch_rooms
from planner.scheduling.schedule import Schedule
from planner.scheduling.scheduler import scheduled

_T = TypeVar("_T")


@dataclass
class Estimator:
    """For one plan. Passes know it as `ir.graph.Prices`."""

    place: Place
    pins: Pins = field(default_factory=dict)
    memory_limit: int | None = None
    every_way: bool = False
    precision: str = "fp32"
    sizes: Sizes = field(default_factory=dict)
    """At which a graph with open sizes is priced."""
    _menus: dict[tuple[Problem, str | None, float], tuple[Menu, int]] = field(default_factory=dict)
    _loops: dict[Problem, Menu] = field(default_factory=dict)

    @property
    def device(self) -> DeviceInfo:
        return self.place.info

    @property
    def is_constrained(self) -> bool:
        return bool(self.pins) or self.memory_limit is not None

    @property
    def room_bytes(self) -> int:
        return min(self.memory_limit or self.device.memory_bytes, self.device.max_buffer_bytes)

    def at(self, sizes: Sizes) -> "Estimator":
        return replace(self, sizes={**self.sizes, **sizes})

    def is_guess(self, node: Node) -> bool:
        options = self._options([node])
        return options is None or any(each.guessed for each in options)

    def seconds(self, *nodes: Node) -> float:
        if nodes and not isinstance(nodes[0], Node):
            raise PlannerError("seconds takes nodes, one by one. Write seconds(*graph.nodes).")
        if (options := self._options(nodes)) is None:
            return math.inf
        return self.place.overheads.price_s([cost for each in options for cost in each.costs])

    def menu(self, step: Step, pin: str | None = None, room_bytes: float = math.inf) -> Menu:
        """Room that no candidate would use up makes no difference."""
        if isinstance(step.problem, Turns):
            if step.problem not in self._loops:
                body = replace(self, pins={}).schedule(step.problem.loop.body)
                self._loops[step.problem] = loop_menu(step.problem, body)
            return self._loops[step.problem]
        if isinstance(step.problem, Wait):
            return wait_menu(step.problem, self.place)
        if isinstance(step.problem, HostCall):
            if self.device.kind != HOST:
                raise PlannerError(f"Only the host runs {step.problem}.")
            return call_menu(step.problem, self.place)
        require_type(step.problem.dtype, self.device)
        for room in (math.inf, room_bytes):
            known = self._menus.get((step.problem, pin, room))
            if known is None:
                found = menu_for(step, self.place, pin, room, every_way=self.every_way)
                most = max(each.scratch_bytes for each in found.ranked)
                known = self._menus[step.problem, pin, room] = found, most
            menu, most = known
            if most <= room_bytes:
                break
        return menu

    def rooms(self, program: Program) -> list[int]:
        memory_bytes = self.device.memory_bytes
        return scratch_rooms(program, min(self.memory_limit or memory_bytes, memory_bytes))

    def schedule(self, graph: Graph) -> Schedule:
        """On this device alone, but for what only the host can run."""
        is_alone = self.device.kind == HOST or not graph.has("host")
        with judged_at(self.sizes, {}):
            program = lower(graph, is_alone, self.precision)
        program = self._sized(program)
        check_pins(self.pins, program.steps)
        if is_alone:
            parallel = graph.parallel and not graph.has("loop", "wait")
            return scheduled(
                program, (self.place,), self.menus(program), self.memory_limit, parallel
            )
        both = self, Estimator(Place(host_device()))
        placement = [int(isinstance(step.problem, HostCall)) for step in program.steps]
        triples = zip(program.steps, placement, self.rooms(program), strict=True)
        menus = [both[n].menu(step, pin_for(step, self.pins), room) for step, n, room in triples]
        places = [each.place for each in both]
        program, menus, slots = with_transfers(program, places, menus, placement)
        return scheduled(program, places, menus, self.memory_limit, slots=slots)

    def menus(self, program: Program) -> list[Menu]:
        pairs = zip(program.steps, self.rooms(program), strict=True)
        return [self.menu(step, pin_for(step, self.pins), room) for step, room in pairs]

    @property
    def problems(self) -> list[Problem]:
        """All that it has priced."""
        return [problem for problem, _, _ in self._menus]

    def forget_all_but(self, problems: Container[Problem]) -> None:
        self._menus = {key: known for key, known in self._menus.items() if key[0] in problems}

    def _options(self, nodes: Sequence[Node]) -> list[Option] | None:
        builder = Builder(self.precision)
        try:
            with judged_at(self.sizes, {}):
                for node in nodes:
                    read = (each for x in node.sources for each in results_of(x) or [x])
                    lower_node(builder, node, [Value(str(id(x)), layout_of(x)) for x in read])
            return [fastest(self.menu(self._sized(step)).allowed) for step in builder.steps]
        except PlannerError:
            return None

    def _sized(self, value: _T) -> _T:
        return resolved(value, self.sizes) if self.sizes else value
