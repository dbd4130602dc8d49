"""Checks a resident kernel on this driver, and times its start and its phases."""

import logging
from typing import Any

import numpy as np

from calibration.timing import Run, bursts
from calibration.workbench import runner
from kernels_cl.errors import KernelError
from kernels_cl.generated import Elementwise
from kernels_cl.generated.expression import Term
from kernels_cl.kernel import Launch
from kernels_cl.offers import applicable
from kernels_cl.operand import Operand
from kernels_cl.resident.steps import Resident, Turn
from kernels_cl.runtime.session import Session

_log = logging.getLogger("clplan.build")
_FEW, _MANY = 200, 600
_ROUNDS = 40
_PER_UNIT, _LONG = 2**10, 2**20 + 5
"""Elements. With a group on each unit, all of them have to meet."""


def resident_ns(session: Session, empty: Run) -> dict[str, Any]:
    """The two figures, or none where such a kernel can't be built or is wrong."""
    if not session.info.tensor_cores:
        return {}
    short = _PER_UNIT * session.info.compute_units
    try:
        _passing_on(session, _LONG, _FEW, 1)
        few, many = (_passing_on(session, short, steps, _FEW) for steps in (_FEW, _MANY))
    except KernelError as error:
        _log.warning("Plans on %s won't be resident kernels. %s", session.info, error)
        return {}
    buffers = {name: session.upload(np.zeros(short, np.float32)) for name in ("x0", "x1", "out")}
    alone = runner(session, [session.bind(_turning(session, short), buffers)])
    # The host's pace changes by more than a phase lasts, so differences are taken within a round.
    empty_s, alone_s, few_s, many_s = np.array(bursts([empty, alone, few, many], _ROUNDS, 0.0005))
    phase_s = (many_s - few_s) / (_MANY - _FEW)
    start_s = float(np.median(few_s - _FEW * phase_s - empty_s))
    meeting_s = float(np.median(phase_s - (alone_s - empty_s)))
    return {"resident_ns": max(1.0, 1e9 * start_s), "meeting_ns": max(0.0, 1e9 * meeting_s)}


def _turning(session: Session, length: int) -> Launch:
    """It adds to a vector that it takes backwards, so that each group reads what another wrote."""
    out = Operand.dense("float32", (length,))
    loads = (Term("load", out.dtype, slot=slot) for slot in range(2))
    inputs = out.every([range(length - 1, -1, -1)]), out
    problem = Elementwise((*loads, Term("add", out.dtype, (0, 1))), out.shape, inputs, out)
    return applicable(problem, session.info)[0].launches()[0]


def _passing_on(session: Session, length: int, steps: int, addends: int) -> Run:
    """From buffer to buffer, round a ring in which old values wait to be read by mistake. Many
    addends push each other out of the cache, as a program's weights do."""
    rng, names = np.random.default_rng(0), [f"x{n}" for n in range(7)]
    buffers = {name: session.upload(rng.random(length, np.float32)) for name in names}
    buffers |= {f"w{n}": session.upload(np.zeros(length, np.float32)) for n in range(addends)}
    ends = (
        {"x0": names[n % 7], "x1": f"w{n % addends}", "out": names[(n + 1) % 7]}
        for n in range(steps)
    )
    launches = list(map(_turning(session, length).renamed, ends))
    resident = Resident(session, launches, [Turn(n % 2, True) for n in range(steps)], buffers)
    for _ in range(3):
        session.link.write(buffers["x0"], values := rng.random(length, np.float32))
        resident.enqueue(session.queue)
        session.link.read(buffers[names[steps % 7]], got := np.empty_like(values))
        if not np.array_equal(got, values[:: (-1) ** steps]):
            raise KernelError("One gave a wrong result.")

    def run(kept: object = buffers) -> None:
        resident.enqueue(session.queue)
        session.queue.finish()

    return run
