"""A large matrix times a vector or a few columns, on a GPU."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import GPU_KINDS, Algorithm
from kernels_cl.dtypes import tuned_as
from kernels_cl.kernel import Kernel, Launch
from kernels_cl.matmul.combine import SplitCandidate, gpu_split_counts
from kernels_cl.matmul.problem import Matmul
from kernels_cl.matmul.tiled import group_too_large
from kernels_cl.operand import ceil_div


@dataclass(frozen=True, eq=False)
class Team:
    """The options of `skinny.cl`. Unless `along_k`, `item_m` is 4 and `depth` a multiple of 4."""

    along_k: bool
    columns: int
    items_m: int
    items_k: int
    item_m: int
    depth: int

    @cached_property
    def rows(self) -> int:
        return self.items_m * self.item_m

    @cached_property
    def step_k(self) -> int:
        return self.items_k * self.depth * (4 if self.along_k else 1)

    @cached_property
    def name(self) -> str:
        return f"skinny_{self.rows}x{self.columns}x{self.step_k}_{'N' if self.along_k else 'T'}"

    @cached_property
    def local_reals(self) -> int:
        sums = self.items_k * (self.rows * self.columns + 1)
        return max(self.columns * (self.step_k + 4), sums) + 3


TEAMS = {
    "float32": (
        Team(True, 1, 8, 32, 2, 4),
        Team(True, 4, 8, 32, 4, 2),
        Team(True, 8, 4, 32, 4, 2),
        Team(False, 1, 8, 32, 4, 8),
        Team(False, 4, 8, 32, 4, 4),
        Team(False, 8, 32, 4, 4, 8),
    ),
    "float16": (
        Team(True, 1, 8, 32, 2, 4),
        Team(True, 4, 8, 32, 2, 2),
        Team(True, 8, 4, 32, 4, 2),
        Team(False, 4, 8, 32, 4, 4),
    ),
    "float64": (Team(True, 1, 8, 32, 2, 2), Team(False, 1, 8, 32, 4, 4)),
}
_LEAN = {True: Team(True, 8, 8, 32, 2, 1), False: Team(False, 8, 32, 4, 4, 4)}
"""By `along_k`, what takes eight columns on a device that isn't roomy."""


@dataclass(frozen=True, slots=True)
class Skinny(SplitCandidate):
    strategy = "skinny"

    team: Team

    @property
    def name(self) -> str:
        return self.product.candidate_name(self.team.name, self.splits)

    def rejected(self) -> str | None:
        p, team = self.product, self.team
        if p.n > 2 * team.columns:
            return f"suits a shorter side of at most {2 * team.columns}, not {p.n}"
        items = team.items_m * team.items_k
        return group_too_large(items, team.local_reals * p.real_bytes, self.device)

    def work(self) -> tuple[Work, ...]:
        p, team = self.product, self.team
        groups = self._groups()
        steps = p.split_k(self.splits, team.step_k) // team.step_k
        terms = p.k / self.splits
        rows = p.m / ceil_div(p.m, team.rows)
        counts = (steps, terms * rows, steps * (not p.a_aligned), terms * min(p.n, team.columns))
        flops = 2 * groups * steps * team.step_k * team.rows * team.columns
        loaded = groups * terms * (rows + team.columns)
        main = p.work(_kernel(team, p.dtype).key, groups, counts, flops, loaded, self.splits)
        return (main, *self.combine_work())

    def launches(self) -> tuple[Launch, ...]:
        p, team = self.product, self.team
        arguments = p.arguments(self.splits, p.split_k(self.splits, team.step_k))
        items = team.items_m * team.items_k
        main = Launch(_kernel(team, p.dtype), self._groups(), items, arguments)
        return (main, *self.combine_launches())

    def _groups(self) -> int:
        p, team = self.product, self.team
        return p.batches * ceil_div(p.m, team.rows) * ceil_div(p.n, team.columns) * self.splits


@cache
def _kernel(team: Team, dtype: str) -> Kernel:
    defines = {"ALONG_K": int(team.along_k), "COLUMNS": team.columns, "DEPTH": team.depth}
    defines |= {"ITEMS_M": team.items_m, "ITEMS_K": team.items_k, "ITEM_M": team.item_m}
    return Kernel(team.name, Path(__file__).with_suffix(".cl"), dtype, tuple(defines.items()))


def _candidates(problem: Matmul, device: DeviceInfo) -> Iterator[Skinny]:
    p = problem.tall
    for team in TEAMS[tuned_as(p.dtype)]:
        if team.along_k != (p.a.across == 1):
            continue
        if team.columns == 8 and not device.is_roomy:
            team = _LEAN[team.along_k]
        whole = Skinny(p, device, 1, team)
        yield whole
        if whole.rejected() is None:
            groups = p.batches * ceil_div(p.m, team.rows) * ceil_div(p.n, team.columns)
            for splits in gpu_split_counts(p, groups, team.step_k, device)[1:]:
                yield Skinny(p, device, splits, team)


ALGORITHM = Algorithm("matmul", Skinny.strategy, GPU_KINDS, _candidates)
