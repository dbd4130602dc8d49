"""Prices nodes, steps and whole graphs on one device, each problem only once."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from costmodels import PlannerError
from kernels_cl.algorithm import Problem
from kernels_cl.conv2d.problem import NHWC
from kernels_cl.operand import Operand
from kernels_cl.registry import require_type
from planner.choosing.menus import Choice, Pins, check_pins, choose, pin_for
from planner.ir.graph import Graph, Node, Slot
from planner.ir.layouts import operand_like
from planner.ir.views import viewed
from planner.lowering import Builder, Program, Step, Value, lower, lower_node
from planner.lowering.evaluation import views_down_to_base
from planner.scheduling.launch_budget import trimmed
from planner.scheduling.memory import limit_bytes, scratch_rooms
from planner.scheduling.schedule import Schedule
from planner.scheduling.transfers import Place


def layout_of(node: Node) -> Operand:
    """Where a value will lie, if results are in C order."""
    base, *views = views_down_to_base(node)
    layout = base.layout or Operand.dense(base.dtype, base.shape)
    if node.channels_last:
        return Operand.dense(node.dtype, node.shape, NHWC)
    if base.value is not None:
        layout = replace(operand_like(base.value), constant=True)
    for each in views:
        if each.op == "view":
            layout = viewed(layout, each.view, each.shape)
        else:
            layout = layout.reshape(each.shape) or Operand.dense(each.dtype, each.shape)
    return layout


@dataclass
class Estimator:
    """For one plan."""

    place: Place
    pins: Pins = field(default_factory=dict)
    memory_limit: int | None = None
    every_way: bool = False
    precision: str = "fp32"
    _choices: dict[tuple[Problem, str | None, float], tuple[Choice, int]] = field(
        default_factory=dict
    )
    _schedules: dict[tuple[Slot, ...], Schedule] = field(default_factory=dict)
    _scheduled: object = None
    """Not the graph itself, which refers to this, and would keep its weights in a cycle."""

    def seconds(self, *nodes: Node) -> float:
        """What these nodes add to a call. Infinite if the device can't run one."""
        builder = Builder(self.precision)
        try:
            for node in nodes:
                sources = [Value(str(id(each)), layout_of(each)) for each in node.sources]
                lower_node(builder, node, sources)
            works = [work for step in builder.steps for work in self.choice(step).chosen.work]
        except PlannerError:
            return math.inf
        return self.place.stream_s(works)

    def choice(self, step: Step, pin: str | None = None, room_bytes: float = math.inf) -> Choice:
        """Room that no candidate would use up makes no difference."""
        info, model = self.place
        require_type(step.problem.dtype, info)
        for room in (math.inf, room_bytes):
            known = self._choices.get((step.problem, pin, room))
            if known is None:
                found = choose(step, info, model, pin, room, every_way=self.every_way)
                most = max(sum(each.candidate.scratch().values()) for each in found.ranked)
                known = self._choices[step.problem, pin, room] = found, most
            choice, most = known
            if most <= room_bytes:
                break
        return choice if choice.step is step else replace(choice, step=step)

    def choices(self, program: Program) -> list[Choice]:
        check_pins(self.pins, program.steps)
        rooms = scratch_rooms(program, limit_bytes(self.place.info, self.memory_limit))
        pairs = zip(program.steps, rooms, strict=True)
        alone = [self.choice(step, pin_for(step, self.pins), room) for step, room in pairs]
        return trimmed(alone, program.order, self.place.model)

    def schedule(self, graph: Graph) -> Schedule:
        """On this device alone, in the graph's slots."""
        if self._scheduled != (graph.nodes, graph.outputs):
            program = lower(graph, precision=self.precision)
            self.settle(graph, program, self.choices(program))
        if graph.slots not in self._schedules:
            serial = self._schedules[()]
            choices = _as_picked(serial.choices, {slot.step: slot.kernel for slot in graph.slots})
            self._schedules[graph.slots] = Schedule.of(
                serial.program, (self.place,), choices, graph.slots, self.memory_limit, thrift=False
            )
        return self._schedules[graph.slots]

    def settle(self, graph: Graph, program: Program, choices: Sequence[Choice]) -> None:
        """From now on, these are the graph's choices on one queue."""
        self._schedules = {(): Schedule.of(program, (self.place,), choices, (), self.memory_limit)}
        self._scheduled = graph.nodes, graph.outputs


def _as_picked(choices: Sequence[Choice], kernels: Mapping[int, str]) -> list[Choice]:
    picked = []
    for choice in choices:
        name = kernels.get(choice.step.number) or choice.chosen.name
        if name != choice.chosen.name:
            option = next(each for each in choice.ranked if each.name == name)
            choice = replace(choice, chosen=option, settled_by="model")
        picked.append(choice)
    return picked
