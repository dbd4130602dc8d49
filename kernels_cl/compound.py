"""Candidates that leave part of their work to another operation."""

from abc import abstractmethod
from dataclasses import dataclass, field

from kernels_cl.algorithm import Candidate, Problem


@dataclass(frozen=True, slots=True)
class Compound(Candidate):
    """An algorithm offers it with no `inner`, and whoever asked fills that in."""

    inner: Candidate | None = field(default=None, kw_only=True)

    @property
    @abstractmethod
    def own_name(self) -> str:
        """Its name, before that of the inner candidate."""

    @abstractmethod
    def subproblem(self) -> Problem:
        """What `inner` has to solve."""

    @abstractmethod
    def own_scratch(self) -> dict[str, int]:
        """Its buffers beside those of `inner`, under other names."""

    @property
    def name(self) -> str:
        return f"{self.own_name}+{self.inner.name}" if self.inner else self.own_name

    @property
    def solver(self) -> Candidate:
        assert self.inner is not None, "only a resolved candidate is priced or launched"
        return self.inner

    def scratch(self) -> dict[str, int]:
        return {**self.own_scratch(), **(self.inner.scratch() if self.inner else {})}
