"""An assignment is a copy and then a write. The copy is dropped where a buffer that nothing needs
any more has the right values outside the written region."""

from collections.abc import Container, Hashable, Mapping

import numpy as np
from msgspec.structs import replace
from numpy.lib.stride_tricks import as_strided

from kernels_cl.operand import Operand
from planner.ir.formulas import formula_of
from planner.ir.graph import Node
from planner.ir.templates import is_open
from planner.ir.views import viewed
from planner.lowering.formulas import read_by
from planner.lowering.program import Builder, Step, Value

_MOST_WORK = 1000
_TRIED = 4


def lower_update(builder: Builder, node: Node, sources: list[Value], out: Value | None) -> Value:
    old, value = sources
    if (whole := builder.started.pop(node, None)) is not None:
        return whole._replace(writers=value.writers)
    if 0 in value.operand.shape:
        return old
    whole = _copied(builder, old, out)
    return whole._replace(writers=builder.copy(value, _region(node, whole)).writers)


def place_for(
    builder: Builder, update: Node, old: Value, sources: list[Value], out: Value | None
) -> Value | None:
    """Where the map that gives an update its values can write them, from these sources.

    None for a small region that the map reads elsewhere. A detour then costs less than the copy.
    """
    region, formula = _region(update, old).operand, formula_of(update.inputs[1])
    read = (read_by(x, y, formula.space) for x, y in zip(sources, formula.accesses, strict=True))
    clashes = any(x.buffer == old.buffer and _clash(x.operand, region) for x in read)
    if clashes and not is_open(old.operand) and 4 * region.size < old.operand.size:
        return None
    builder.started[update] = _copied(builder, old, out)
    return _region(update, builder.started[update])


def drop_copies(builder: Builder, outputs: Container[str], twins: Mapping[str, str]) -> None:
    """`twins` has the input that an output takes turns with, and started equal to."""
    steps, users = builder.steps, dict[str, list[int]]()
    for step in steps:
        for name in dict.fromkeys(step.buffers.values()):
            users.setdefault(name, []).append(step.number)
    # Buffers with one key are equal outside one region.
    keys, alike = dict[str, tuple[Hashable, Operand]](), dict[Hashable, list[str]]()
    successors, dropped = dict[str, str](), set[int]()

    def is_spare(name: str, write: Step) -> bool:
        if name in successors or name in outputs or users[name][-1] > write.number:
            return False
        *read, (_, region) = write.problem.operands.items()
        return not any(write.buffers[role] == name and _clash(x, region) for role, x in read)

    for number, old in builder.updates.items():
        write, new = steps[number + 1], steps[number].buffers["out"]
        region, origin = write.problem.operands["out"], (old.buffer, old.operand, old.writers)
        is_whole = _is_whole(builder, old)
        known = keys.get(old.buffer) if is_whole else None
        key = keys[new] = known if known and known[1] == region else (origin, region)
        rivals = alike.setdefault(key, [old.buffer] * is_whole)
        tried = (*[old.buffer] * is_whole, *rivals[-_TRIED:])
        if spare := next((name for name in tried if is_spare(name, write)), None):
            successors[spare] = new
            after = {*write.after, *users[spare]} - {write.number}
            steps[write.number] = replace(write, after=tuple(after))
            dropped.add(number)
        elif twins.get(new) == old.buffer and old.operand.in_c_order:
            dropped.add(number)
        rivals.append(new)

    for name in reversed(successors):
        successors[name] = successors.get(successors[name], successors[name])
    builder.steps = [
        replace(
            step,
            buffers={role: successors.get(name, name) for role, name in step.buffers.items()},
            after=tuple(each for each in step.after if each not in dropped),
        )
        for step in steps
        if step.number not in dropped
    ]


def _copied(builder: Builder, old: Value, out: Value | None) -> Value:
    """The write has to be the next step."""
    if out is None or not _is_whole(builder, out):
        out = builder.result(old.operand.dtype, old.operand.shape)
    builder.updates[len(builder.steps)] = old
    return builder.copy(old, out)


def _region(update: Node, whole: Value) -> Value:
    return whole.as_(viewed(whole.operand, update.view, update.inputs[1].shape))


def _is_whole(builder: Builder, value: Value) -> bool:
    """Whether it is all of a buffer of results, in C order."""
    return (
        value.operand.in_c_order and builder.sizes.get(value.buffer) == value.operand.buffer_bytes
    )


def _clash(read: Operand, written: Operand) -> bool:
    """Whether one element of a map may read what another writes, in the same buffer."""
    if read.shape == written.shape and read.same_places(written):
        return False
    if is_open((read, written)):
        return True
    # Only their addresses count, so these arrays needn't have memory.
    line = as_strided(np.empty(1, np.uint8), (1 + max(read.offset, written.offset),), (1,))
    a, b = (as_strided(line[x.offset :], x.shape, x.strides) for x in (read, written))
    try:
        return bool(np.shares_memory(a, b, _MOST_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
