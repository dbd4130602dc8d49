"""Attention on any GPU, a query at a time. It suits few queries, or scores that wouldn't fit."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import GPU_KINDS, Algorithm, Candidate
from kernels_cl.attention.problem import ERROR_BOUNDS, MAX_LENGTH, MAX_WIDTH, Attention
from kernels_cl.kernel import Kernel, Launch, kernel_at
from kernels_cl.operand import ceil_div

_SOURCE = Path(__file__).with_suffix(".cl")


@dataclass(frozen=True, slots=True)
class Queries(Candidate):
    strategy = "queries"
    error_bounds = ERROR_BOUNDS

    problem: Attention
    items: int

    def rejected(self) -> str | None:
        if self._groups * self.items > 2 * MAX_LENGTH:
            return f"takes up to {2 * MAX_LENGTH // self.items:,} queries in all"
        return self.problem.too_large()

    def work(self) -> tuple[Work, ...]:
        p, (width, outs) = self.problem, self.problem.widths
        seen = p.seen()
        rounds = ceil_div(round(seen), self.items)
        sums = seen * ceil_div(outs, self.items)
        counts = rounds * width + sums, rounds, seen, seen * width, seen * outs
        work = p.work(self._kernel().key, self._groups, counts, p.flops)
        return (work._replace(moved_bytes=p.flops / 2 * p.q.item_bytes),)

    def launches(self) -> tuple[Launch, ...]:
        return (Launch(self._kernel(), self._groups, self.items, self.problem.arguments()),)

    @property
    def _groups(self) -> int:
        return self.problem.batches * self.problem.queries

    def _kernel(self) -> Kernel:
        sizes = {"ITEMS": self.items, "MAX_WIDTH": MAX_WIDTH}
        return kernel_at(_SOURCE, self.name, self.problem.dtype, **sizes)


def _candidates(problem: Attention, device: DeviceInfo) -> Iterator[Queries]:
    yield Queries(problem, min(64, device.max_group_size))


ALGORITHM = Algorithm(Attention.op, Queries.strategy, GPU_KINDS, _candidates)
