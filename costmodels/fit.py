"""Fits a `KernelModel` to timed launches."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

from costmodels.calibrated import CalibratedCostModel
from costmodels.kernel_model import KernelModel, Limits, device_time, terms_of
from costmodels.work import Sample, Work

MIN_SAMPLES = 12
_RESIDENTS = (1, 2, 3, 4, 6, 8, 16)
_OVERLAPS = (1.0, 1.5, 2.5, 5.0)
_FOLDS = 5
_ITERATIONS = 6
_OUTLIER = 0.08
"""Past this relative error a sample's pull stops growing, so a disturbed timing does little."""
_RIDGE = 0.01
_NARROWEST = 0.01
_TAIL, _GENERATED_TAIL = 0.055, 0.025
"""Of the held-out errors, the share that a 90% interval leaves out on each side. Those of kernels
that call functions understate real ones, since every fold has seen the same few expressions."""
_EITHER_SIDE = 5
"""The samples inside the cache, and outside it, that it takes to tell their latencies apart."""
_CALLS, _STREAMS = -3, -2
"""The columns of the time of a group's functions, and of that to stream the working set."""
_TRUST = 3.0
"""As many samples as its square would pull the functions' coefficient as hard from 1."""

Vector = NDArray[np.float64]


class _Problem(NamedTuple):
    terms: Vector
    parts: NDArray[np.int64]
    """For each column: 0 fixed, 1 latency, 2 throughput, 3 memory."""
    overlap: float
    least_s: Vector
    wall_s: Vector
    roundtrip_s: float
    most_streams: float
    """Bounds the coefficient of the time to stream the working set."""

    def rows(self, keep: NDArray[np.bool_]) -> "_Problem":
        terms, least_s, wall_s = self.terms[keep], self.least_s[keep], self.wall_s[keep]
        return self._replace(terms=terms, least_s=least_s, wall_s=wall_s)

    def device_s(self, coefficients: Vector) -> Vector:
        parts = self._sums(coefficients).T
        return np.asarray(device_time(parts, self.overlap, self.least_s, np.maximum))

    def errors(self, coefficients: Vector) -> Vector:
        """The logarithm of predicted over measured."""
        return np.log((self.device_s(coefficients) + self.roundtrip_s) / self.wall_s)

    def slopes(self, coefficients: Vector) -> Vector:
        """Of the time above its floor, by each coefficient. Times those, they give that time."""
        parts = self._sums(coefficients)
        blended = device_time((0, *parts.T[1:]), self.overlap, 1e-30, np.maximum)
        shares = np.maximum(parts / blended[:, None], 1e-3) ** (self.overlap - 1)
        shares[:, 0] = 1
        return np.asarray(self.terms * shares[:, self.parts])

    def _sums(self, coefficients: Vector) -> Vector:
        return np.asarray((self.terms * coefficients) @ (self.parts[:, None] == np.arange(4)))


class Fit(NamedTuple):
    model: KernelModel
    samples: Sequence[Sample]
    held_out: Vector
    """The log error of each sample, by a fit that didn't see it."""
    halves: list[NDArray[np.intp]]
    """The indices of the shorter samples, and of the longer."""


def with_own_errors(fits: Mapping[str, Fit]) -> dict[str, KernelModel]:
    """Take from each error the median of the other kernels' errors on the same problem."""
    by_problem: dict[str, list[tuple[str, float]]] = {}
    for key, fit in fits.items():
        for sample, error in zip(fit.samples, fit.held_out.tolist(), strict=True):
            by_problem.setdefault(sample.problem, []).append((key, error))

    def shared(key: str, problem: str) -> float:
        others = [error for other, error in by_problem[problem] if other != key]
        return statistics.median(others) if problem and len(others) > 1 else 0.0

    models = {}
    for key, fit in fits.items():
        own = np.abs(fit.held_out - [shared(key, sample.problem) for sample in fit.samples])
        # Four in five of a normal distribution are within 1.28 standard deviations.
        own_errors = tuple(float(np.quantile(own[half], 0.8)) / 1.28 for half in fit.halves)
        models[key] = replace(fit.model, own_errors=own_errors)
    return models


def timing_noise(samples: Iterable[Sample]) -> float:
    pairs = [sample.timings_s[:2] for sample in samples if len(sample.timings_s) > 1]
    return statistics.median(max(pair) / min(pair) - 1 for pair in pairs) if pairs else 0.0


def fit_kernel(samples: Sequence[Sample], device: CalibratedCostModel) -> Fit:
    """Least relative error. `resident` and `overlap` are searched; no driver is asked for them."""
    on_cpu = device.info().kind == "cpu"
    # A CPU's samples end near the size of its cache. A kernel that is slower than the cache there
    # is held back by its cores, and isn't as many times slower than main memory.
    most_streams = 1.0 if on_cpu else math.inf
    works = [sample.work for sample in samples]
    limits, roundtrip_s = list(map(device.limits, works)), 1e-9 * device.roundtrip_overhead_ns()
    least_s = np.array([max(each.flops_s, each.stream_s) for each in limits])
    wall_s = np.array([sample.typical_s(roundtrip_s) for sample in samples])
    fits = []
    for resident in _RESIDENTS:
        terms, parts = _terms(works, resident, limits, on_cpu)
        for overlap in _OVERLAPS:
            problem = _Problem(terms, parts, overlap, least_s, wall_s, roundtrip_s, most_streams)
            coefficients = _solve(problem)
            loss = float(np.mean(np.hypot(problem.errors(coefficients), _OUTLIER / 2)))
            fits.append((loss, resident, problem, coefficients))
    _, resident, problem, coefficients = min(fits, key=lambda fit: fit[0])

    held_out = np.empty(len(samples))
    for fold in range(_FOLDS):
        unseen = np.arange(len(samples)) % _FOLDS == fold
        held_out[unseen] = problem.rows(unseen).errors(_solve(problem.rows(~unseen)))
    device_s = problem.device_s(coefficients)

    # The model is of a typical timing, and its interval is of all that were taken.
    timings_s = [np.array(sample.timings_s) for sample in samples]
    spreads: list[float] = []
    tail = _GENERATED_TAIL if any(work.calls for work in works) else _TAIL
    by_length = np.argsort(device_s)
    for quarter in np.array_split(by_length, 4):
        late = np.concatenate([np.log(timings_s[i] / wall_s[i]) - held_out[i] for i in quarter])
        low, high = np.quantile(late, [tail, 1 - tail]).tolist()
        spreads += max(-low, _NARROWEST), max(high, _NARROWEST)
    fixed, latency, throughput, memory = (
        tuple(coefficients[problem.parts == part].tolist()) for part in range(4)
    )
    model = KernelModel(
        resident=resident,
        overlap=problem.overlap,
        fixed_s=fixed[0],
        latency=latency,
        throughput=throughput,
        memory=memory,
        longest_s=float(device_s.max()),
        quartiles_s=tuple(np.quantile(device_s, [0.25, 0.5, 0.75]).tolist()),
        spreads=tuple(spreads),
        median_error=float(np.median(np.abs(np.expm1(held_out)))),
        samples=len(samples),
        quickest_s=_quickest_s(problem, device_s + limits[0].noise_s),
    )
    return Fit(model, samples, held_out, np.array_split(by_length, 2))


def _quickest_s(problem: _Problem, device_s: Vector) -> tuple[float, ...]:
    """A term that no sample had gets the longest time of all."""
    densest = (problem.terms[:, problem.parts == 2] / device_s[:, None]).max(axis=0)
    return tuple((1 / np.maximum(densest, 1 / device_s.max())).tolist())


def _terms(
    works: Sequence[Work], resident: int, limits: Sequence[Limits], on_cpu: bool
) -> tuple[Vector, NDArray[np.int64]]:
    """A row for each launch, and the part that each column belongs to."""
    rows = [((1,), *terms_of(x, resident, y)) for x, y in zip(works, limits, strict=True)]
    blocks = [np.array(part, np.float64) for part in zip(*rows, strict=True)]
    outside = sum(each.uncached > 0.5 for each in limits)
    # A GPU's loop waits for each step's loads, and longer for memory's. A CPU prefetches them.
    if on_cpu or min(outside, len(works) - outside) < _EITHER_SIDE:
        blocks[1] = blocks[1][:, :2]
    return np.hstack(blocks), np.repeat(np.arange(4), [block.shape[1] for block in blocks])


def _solve(problem: _Problem) -> Vector:
    """Gauss-Newton with non-negative least squares at each step, from the additive model."""
    target = (problem.wall_s - problem.roundtrip_s) / problem.wall_s
    scale = np.abs(problem.terms / problem.wall_s[:, None]).max(axis=0)
    scale[scale == 0] = 1
    ridge = _RIDGE * np.eye(len(scale))
    # The functions were timed on their own, and few expressions can't tell them from the rest.
    usual = np.zeros(len(scale))
    if problem.terms[:, _CALLS].any():
        ridge[_CALLS, _CALLS], usual[_CALLS] = _TRUST / scale[_CALLS], scale[_CALLS]
    slopes, weights = problem.terms, np.ones(len(target))
    coefficients = np.zeros(len(scale))
    for iteration in range(_ITERATIONS):
        rows = slopes / problem.wall_s[:, None] / scale * weights[:, None]
        wanted = np.concatenate([target * weights, ridge @ usual])
        most = problem.most_streams * scale[_STREAMS]
        step = _least_squares(np.vstack([rows, ridge]), wanted, most) / scale
        # Damping keeps a part from dying out in one step, after which it has no slope to return by.
        coefficients = step if iteration == 0 else 0.75 * step + 0.25 * coefficients
        slopes = problem.slopes(coefficients)
        weights = np.sqrt(_OUTLIER / np.maximum(np.abs(problem.errors(coefficients)), _OUTLIER))
    return coefficients


def _least_squares(matrix: Vector, wanted: Vector, most_streams: float) -> Vector:
    """Non-negative. The loss is convex, so a coefficient that passes its bound belongs on it."""
    solution = nnls(matrix, wanted, maxiter=1000)[0]
    if solution[_STREAMS] > most_streams:
        rest = wanted - most_streams * matrix[:, _STREAMS]
        others = nnls(np.delete(matrix, _STREAMS, axis=1), rest, maxiter=1000)[0]
        solution = np.insert(others, len(solution) + _STREAMS, most_streams)
    return np.asarray(solution)
