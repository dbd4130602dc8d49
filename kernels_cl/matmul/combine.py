"""Split-K: which splits are worth offering, and how the partial sums are added up."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Self

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import Candidate
from kernels_cl.dtypes import arithmetic_of
from kernels_cl.kernel import Kernel, Launch
from kernels_cl.matmul.product import Product
from kernels_cl.operand import ceil_div

_GROUPS_PER_UNIT = (1, 2, 3, 4, 6, 8, 12, 16)
_MAX_RESULTS = 2**21
"""Past this, writing and reading the partial sums costs more than an even load gains."""
_MOST_JOINED = 8
"""One group adds up all of a tile's parts."""


def gpu_split_counts(
    product: Product, groups: int, step: int, device: DeviceInfo, most: int = 16
) -> list[int]:
    """No split, and those that bring `groups` work-groups up to 1 to `most` for each unit."""
    steps = ceil_div(product.k, step)
    counts = {1}
    if product.results <= _MAX_RESULTS:
        for per_unit in _GROUPS_PER_UNIT:
            wanted = min(min(per_unit, most) * device.compute_units // groups, steps // 2)
            if wanted > 1:
                counts.add(ceil_div(steps, ceil_div(steps, wanted)))
    return sorted(counts)


def cpu_split_counts(product: Product, device: DeviceInfo) -> list[int]:
    """A CPU splits k only for a result too small to share between its threads.

    That also keeps the second launch's grid under the size at which PoCL compiles again.
    """
    threads = device.compute_units
    few = product.results <= min(512 * threads, 2**15)
    return [1, threads] if few and threads > 1 and product.k >= 1024 * threads else [1]


@dataclass(frozen=True, slots=True)
class SplitCandidate(Candidate):
    """A candidate that may split k into `splits` parts, and then ends with `combine.cl`."""

    product: Product
    device: DeviceInfo
    splits: int
    joins: bool = field(default=False, kw_only=True)
    """Its groups add their parts up themselves, as `tensor/join.h` describes."""

    @property
    def finishes(self) -> bool:
        """Whether its main launch writes the results."""
        return self.splits == 1 or self.joins

    @property
    def counts(self) -> str | None:
        return "counts" if self.joins else None

    def joined(self, counts: Sequence[int], steps: int) -> Iterator[Self]:
        """With as many of these splits as may join."""
        most = dict.fromkeys(ceil_div(steps, ceil_div(steps, min(n, _MOST_JOINED))) for n in counts)
        return (replace(self, splits=n, joins=True) for n in most if n > 1)

    def named(self, product: Product, kernel: str) -> str:
        if self.joins:
            return f"{product.candidate_name(kernel, 1)}_joined{self.splits}"
        return product.candidate_name(kernel, self.splits)

    def scratch(self) -> Mapping[str, int]:
        return {"partial": self.product.partial_bytes(self.splits)} if self.splits > 1 else {}

    def combine_work(self) -> tuple[Work, ...]:
        if self.finishes:
            return ()
        p = self.product
        kernel, _, team, teams = self._combine()
        moved = p.partial_bytes(self.splits + 1 + len(p.addends))
        counts = (ceil_div(self.splits, teams), p.epilogue.transcendental, p.out.across > 1)
        flops = self.splits * p.results
        groups = ceil_div(p.results, team)
        return (Work(kernel.key, groups, counts, flops, arithmetic_of(p.dtype), moved, moved),)

    def combine_launches(self) -> tuple[Launch, ...]:
        if self.finishes:
            return ()
        kernel, items, team, _ = self._combine()
        arguments = (None, None, *self.product.arguments(self.splits, 0)[2:])
        return (Launch(kernel, ceil_div(self.product.results, team), items, arguments),)

    def _combine(self) -> tuple[Kernel, int, int, int]:
        """Many splits of few results are shared between teams, to shorten each item's loop."""
        items = min(256, self.device.max_group_size)
        teams = 8 if self.splits > 16 and self.device.kind != "cpu" else 1
        return _kernel(self.product.dtype, items, teams), items, items // teams, teams


@cache
def _kernel(dtype: str, items: int, teams: int) -> Kernel:
    defines = (("ITEMS", items), ("TEAMS", teams))
    return Kernel(f"combine_{teams}", Path(__file__).with_suffix(".cl"), dtype, defines)
