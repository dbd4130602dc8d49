"""Fused reductions: a lane for each row, a team for each row, or two passes for few long rows."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import GPU_KINDS, Algorithm, Problem
from kernels_cl.dtypes import TYPES
from kernels_cl.generated.expression import READS, Expression, Terms, folds_of, needed
from kernels_cl.generated.miniatures import miniatures_of
from kernels_cl.generated.problem import FusedReduce
from kernels_cl.generated.source import shared_bytes
from kernels_cl.generated.sweep import Axes, Sweep, items_on, width_of
from kernels_cl.generated.tiles import OneSweep
from kernels_cl.kernel import Launch
from kernels_cl.operand import Operand, ceil_div, round_up
from kernels_cl.parts import whole_parts

_MOST_STEPS = 2**14
"""Past this, a work-item's loop lasts so long that a display's watchdog could end it."""
_CPU_TASK = 2**12
_CPU_COLUMN = 64
"""The lines of so many terms of a column stay in cache for its neighbours."""
_TASKS_PER_UNIT = 8
_LEAST_STEPS = 4


@dataclass(frozen=True, slots=True)
class OnePass(OneSweep):
    @property
    def name(self) -> str:
        return f"{'rows' if self.sweep.along else 'columns'}_{self.sweep.team}"


@dataclass(frozen=True, slots=True)
class Item(OnePass):
    strategy = "item"


@dataclass(frozen=True, slots=True)
class Group(OnePass):
    strategy = "group"


@dataclass(frozen=True, slots=True)
class TwoPass(OnePass):
    """The first launch folds parts of each row. The second folds those, and does what follows."""

    strategy = "two_pass"

    second: Sweep
    buffers: tuple[tuple[str, ...], ...]

    @property
    def name(self) -> str:
        way = "rows" if self.sweep.along else "columns"
        return f"two_pass_{way}_{self.sweep.team}_split{self.sweep.parts}"

    def rejected(self) -> str | None:
        return self.sweep.rejected() or self.second.rejected()

    def miniatures(self) -> Iterator[Problem]:
        yield from miniatures_of(self.sweep.problem)
        yield from miniatures_of(self.second.problem)

    def scratch(self) -> Mapping[str, int]:
        return {"partial": self.second.problem.inputs[0].buffer_bytes}

    def work(self) -> tuple[Work, ...]:
        return (self.sweep.work(), self.second.work())

    def launches(self) -> tuple[Launch, ...]:
        return (self.sweep.launch(self.buffers[0]), self.second.launch(self.buffers[1]))


def _axes(problem: FusedReduce) -> tuple[Axes, bool]:
    """In the order of the largest operand, and whether that has a row's terms closest together."""
    last = len(problem.space) - 1
    operands = list(problem.operands.values())
    leader = max(range(len(operands)), key=lambda slot: _spread(operands[slot], last))
    lengths, strides = Axes.of(problem, range(last), leader).padded(1)
    steps = [each.strides[last] if len(each.shape) > last else 0 for each in operands]
    axes = Axes(
        [problem.space[last], *lengths], [[a, *b] for a, b in zip(steps, strides, strict=True)]
    )
    step, row_step = map(abs, axes.strides[leader][:2])
    return axes, step <= row_step or not row_step


def _spread(operand: Operand, last: int) -> int:
    moves = len(operand.shape) == last + 1 and operand.strides[last] != 0
    return operand.unique_bytes * moves


def _sweep(
    problem: FusedReduce, device: DeviceInfo, axes: Axes, along: bool, team: int, parts: int = 1
) -> Sweep:
    length, rows = axes.lengths[:2]
    each = 1 if along else width_of(problem, device)
    part = round_up(ceil_div(length, parts), 16) or 16
    strip = items_on(device) // team * each
    if items_on(device) == 1:
        wanted = max(_CPU_TASK, problem.points // (_TASKS_PER_UNIT * device.compute_units))
        strip = round_up(ceil_div(rows, ceil_div(rows, max(1, wanted // part))), each)
    return Sweep(problem, device, axes, along, team, part, strip)


def _teams(device: DeviceInfo, length: int, along: bool) -> list[int]:
    """Sizes that leave few members idle, largest first."""
    items = items_on(device)
    sizes = [items >> shift for shift in ((0, 1, 2, 3, 4, 5, 7) if along else (1, 3, 5))]
    sizes = [size for size in sizes if size > 1] or [1]
    steps = ceil_div(length, 4) if along else length
    suited = [size for size in sizes if size < 2 * steps] or sizes[-1:]
    return suited[:1] + [size for size in suited[1:4] if steps <= size * _MOST_STEPS]


def _item(problem: FusedReduce, device: DeviceInfo) -> Iterator[Item]:
    axes, along = _axes(problem)
    if items_on(device) == 1 and axes.lengths[1] < width_of(problem, device):
        axes = axes.with_rows(max(range(1, len(axes.lengths)), key=axes.lengths.__getitem__))
    short = axes.lengths[0] <= (4 * width_of(problem, device) if along else _MOST_STEPS)
    if short or (items_on(device) == 1 and not along):
        yield Item(_sweep(problem, device, axes, False, 1))


def _group(problem: FusedReduce, device: DeviceInfo) -> Iterator[Group]:
    axes, along = _axes(problem)
    along |= items_on(device) == 1
    for team in _teams(device, axes.lengths[0], along):
        yield Group(_sweep(problem, device, axes, along, team))


def _two_pass(problem: FusedReduce, device: DeviceInfo) -> Iterator[TwoPass]:
    fold, *more = folds_of(problem.expression)
    if more or not problem.per_row or problem.expression[fold].op.startswith("arg"):
        return
    axes, along = _axes(problem)
    length = axes.lengths[0]
    team = _teams(device, length, along)[:2][0 if along else -1]
    whole = _sweep(problem, device, axes, along, team)
    steps = length // (team * (width_of(problem, device) if along else 1))
    if items_on(device) == 1:
        lines = problem.out.size if along else ceil_div(problem.out.size, whole.strip)
        wanted = min(_TASKS_PER_UNIT * device.compute_units // lines, problem.points // _CPU_TASK)
        if not along and problem.out.size > width_of(problem, device):
            wanted = max(wanted, length // _CPU_COLUMN)
    else:
        wanted = _TASKS_PER_UNIT * device.compute_units // whole.tasks
    parts = whole_parts(length, min(wanted, steps // _LEAST_STEPS))
    if parts > 1:
        yield _halves(problem, device, fold, along, team, parts)


def _halves(
    problem: FusedReduce, device: DeviceInfo, fold: int, along: bool, team: int, parts: int
) -> TwoPass:
    kept, term = problem.out.shape, problem.expression[fold]
    dtype = TYPES[term.dtype].held
    rank = len(kept)
    partial = Operand.dense(dtype, (*kept, parts), None if along else (rank, *range(rank)))

    terms, slots = Terms(), list[int]()
    numbers = _copied(terms, problem.expression, term.args[0], {}, slots)
    folded = terms.expression(terms.call(term.op, terms.cast(numbers, dtype)))
    out = partial.but(shape=kept, strides=partial.strides[:-1])
    first = FusedReduce(folded, problem.space, tuple(problem.inputs[n] for n in slots), out)

    terms, later = Terms(), [-1]
    known = {fold: terms.call(term.op, terms.load(0, dtype), dtype=term.dtype)}
    result = _copied(terms, problem.expression, len(problem.expression) - 1, known, later)
    others = (problem.inputs[slot] for slot in later[1:])
    inputs = (partial, *(x.but(shape=(*kept, parts, *x.shape[rank + 1 :])) for x in others))
    second = FusedReduce(terms.expression(result), (*kept, parts), inputs, problem.out)

    axes, second_along = _axes(second)
    sweeps = (
        replace(
            _sweep(first, device, _axes(first)[0], along, team, parts),
            part_stride=partial.strides[-1],
        ),
        _sweep(second, device, axes, second_along, _teams(device, parts, second_along)[0]),
    )
    names = (
        (*(f"x{n}" for n in slots), "partial"),
        ("partial", *(f"x{n}" for n in later[1:]), "out"),
    )
    return TwoPass(*sweeps, names)


def _copied(
    terms: Terms, expression: Expression, result: int, known: dict[int, int], slots: list[int]
) -> int:
    """Adds what `result` needs beside `known` terms. `slots` gains the inputs that those read."""
    numbers = [known.get(number, 0) for number in range(len(expression))]
    for number in needed(expression, [result], known):
        term = expression[number]
        if term.op in READS and term.slot not in slots:
            slots.append(term.slot)
        numbers[number] = terms.copy(
            term, numbers, slots.index(term.slot) if term.op in READS else 0
        )
    return numbers[result]


def _algorithm(
    kind: type[OnePass], offered: Callable[[FusedReduce, DeviceInfo], Iterator[OnePass]]
) -> Algorithm:
    def candidates(problem: FusedReduce, device: DeviceInfo) -> Iterator[OnePass]:
        """In groups that leave every item its local memory."""
        if device.kind != "cpu":
            most = device.local_bytes // shared_bytes(problem.expression, width_of(problem, device))
            device = replace(device, max_group_size=most) if most < items_on(device) else device
        return offered(problem, device)

    return Algorithm(FusedReduce.op, kind.strategy, ("cpu", *GPU_KINDS), candidates)


ALGORITHMS = tuple(
    _algorithm(kind, offered)
    for kind, offered in ((Group, _group), (Item, _item), (TwoPass, _two_pass))
)
