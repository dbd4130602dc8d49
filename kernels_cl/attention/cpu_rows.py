"""Attention for few queries on a CPU, as in decoding."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import Algorithm, Candidate
from kernels_cl.attention.cpu_tiled import vector_width
from kernels_cl.attention.problem import ERROR_BOUNDS, MAX_WIDTH, Attention
from kernels_cl.kernel import Kernel, Launch, kernel_at
from kernels_cl.operand import ceil_div

_SOURCE = Path(__file__).with_suffix(".cl")
_MOST_QUERIES = 32


@dataclass(frozen=True, slots=True)
class Rows(Candidate):
    strategy = "rows"
    error_bounds = ERROR_BOUNDS

    problem: Attention
    device: DeviceInfo

    @property
    def name(self) -> str:
        return self._kernel().name

    def rejected(self) -> str | None:
        if (queries := self.problem.queries) > _MOST_QUERIES:
            return f"suits at most {_MOST_QUERIES} queries, not {queries}"
        return self.problem.too_large()

    def resized(self, problem: Attention) -> Self:
        return replace(self, problem=problem)

    def work(self) -> tuple[Work, ...]:
        p, groups, width = self.problem, self._groups(), vector_width(self.problem, self.device)
        tasks = ceil_div(p.batches * p.queries, groups)
        pairs, are_rows = tasks * p.keys, all(x.strides[-1] == 1 for x in (p.q, p.k, p.v))
        terms, is_whole = pairs * sum(p.widths), are_rows and not any(n % width for n in p.widths)
        masked = pairs if p.mask is not None else tasks * (p.keys - p.seen())
        counts = terms * is_whole, terms * (not is_whole), pairs, masked, tasks
        return (p.work(self._kernel().key, groups, counts, 2 * groups * terms),)

    def launches(self) -> tuple[Launch, ...]:
        return (Launch(self._kernel(), self._groups(), 1, self.problem.arguments()),)

    def _groups(self) -> int:
        return max(1, min(self.problem.batches * self.problem.queries, self.device.compute_units))

    def _kernel(self) -> Kernel:
        width = vector_width(self.problem, self.device)
        return kernel_at(_SOURCE, "rows_1", self.problem.dtype, WIDTH=width, MAX_WIDTH=MAX_WIDTH)


ALGORITHM = Algorithm(Attention.op, Rows.strategy, ("cpu",), lambda *given: [Rows(*given)])
