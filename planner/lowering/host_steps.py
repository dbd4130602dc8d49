"""Steps that no kernel runs: NumPy's linear algebra and Fourier transforms, loops and waits."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernels_cl.algorithm import Problem
from kernels_cl.errors import FaultError
from kernels_cl.operand import Operand
from planner.ir.graph import Node
from planner.ir.host_functions import LINEAR_ALGEBRA, TRANSFORMS, HostFunction
from planner.ir.loops import Loop
from planner.lowering.program import Builder, Value


@dataclass(frozen=True)
class HostStep(Problem):
    """The host runs it, between the launches before it and those after."""

    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]

    @cached_property
    def written(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(f"out{n}" for n in range(len(self.outputs)))

    @cached_property
    def operands(self) -> Mapping[str, Operand]:
        read = {f"x{n}": each for n, each in enumerate(self.inputs)}
        return read | dict(zip(self.written, self.outputs, strict=True))

    def by_name(self, results: Any) -> dict[str, NDArray[Any]]:
        return dict(zip(self.written, results, strict=True))

    def numpy_counts(self) -> tuple[float, ...]:
        return (self.flops,)


@dataclass(frozen=True)
class HostCall(HostStep):
    op = "host"

    function: HostFunction

    @property
    def flops(self) -> float:
        x = max(self.inputs[0], self.outputs[0], key=lambda each: each.size)
        if self.function.name in TRANSFORMS:
            return 5 * x.size * math.log2(1 + x.shape[-1])
        x = self.inputs[0]
        return LINEAR_ALGEBRA.get(self.function.name, 1) * x.size * min(x.shape[-2:], default=1)

    def compute(self, inputs: Mapping[str, NDArray[Any]], out: Any) -> list[NDArray[Any]]:
        try:
            results = self.function(list(inputs.values()))
        except (np.linalg.LinAlgError, ValueError) as error:
            raise FaultError(f"np.linalg.{self.function.name} failed: {error}.") from error
        parts: list[Any] = []
        for each in results if isinstance(results, tuple) else [results]:
            parts += (each.real, each.imag) if np.iscomplexobj(each) else [each]
        # Where a matrix lacks full rank, `lstsq` gives no residuals.
        pairs = zip(parts, self.outputs, strict=True)
        return [x if np.size(x) == own.size else np.full(own.shape, np.nan) for x, own in pairs]

    def __str__(self) -> str:
        x = self.inputs[0]
        return f"{self.function.name} {'×'.join(map(str, x.shape))} {x.dtype}"


@dataclass(frozen=True)
class Turns(HostStep):
    """Of a loop. Each operand is in C order, from the start of its buffer."""

    op = "loop"

    loop: Loop

    @property
    def flops(self) -> float:
        return 0.0

    def compute(self, inputs: Mapping[str, NDArray[Any]], out: Any) -> Any:
        raise NotImplementedError("a loop runs by the schedule of its body")

    def __str__(self) -> str:
        turns = self.loop.turns
        if type(turns) is int:
            return f"{turns:,} turn{'s' * (turns != 1)}"
        return "a branch, priced at half" if turns < 1 else "turns unknown, priced as one"


@dataclass(frozen=True)
class Wait(HostStep):
    """For sizes that depend on values."""

    op = "wait"

    text: str

    @property
    def flops(self) -> float:
        return 0.0

    def compute(self, inputs: Mapping[str, NDArray[Any]], out: Any) -> list[NDArray[Any]]:
        return [inputs["x0"]]

    def __str__(self) -> str:
        return self.text


def lower_wait(builder: Builder, node: Node, sources: list[Value], out: object) -> list[Value]:
    """The first source is a size. The others are passed on, as they lie."""
    first, result = sources[0], builder.result("int64", ())
    seen = builder.add(Wait((first.operand,), (result.operand,), node.attributes), first, result)
    return [seen, *(x._replace(writers=x.writers | seen.writers) for x in sources[1:])]


def lower_host(builder: Builder, node: Node, sources: list[Value], out: object) -> list[Value]:
    results = [builder.result(each.dtype, each.shape) for each in node.results]
    inputs, outputs = (tuple(each.operand for each in x) for x in (sources, results))
    return builder.add_several(HostCall(inputs, outputs, node.attributes), *sources, *results)


def lower_loop(builder: Builder, node: Node, sources: list[Value], out: object) -> list[Value]:
    sources = list(map(builder.from_its_start, sources))
    results = [builder.result(each.dtype, each.shape) for each in node.results]
    inputs, outputs = (tuple(each.operand for each in x) for x in (sources, results))
    return builder.add_several(Turns(inputs, outputs, node.attributes), *sources, *results)
