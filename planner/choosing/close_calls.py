"""Which candidates are close calls. Pure functions of predictions."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from costmodels import BackendCostModel
from planner.choosing.menus import Option

MOST_RIVALS = 3
_WORTH_HAVING = 0.03
"""A smaller gain doesn't matter. Nor does one that the device's timing noise would hide."""
_HIDDEN = 2
_NOISE_SHARE = 0.75
"""Noise raises the margin to at most this share of the ratio's error, or on a noisy machine
nothing would ever be measured."""
_CHANCE = 0.17
_CLEARLY = 3.0
_SAME_KERNEL = 0.5
"""The correlation between one kernel's errors on two different launches of one problem."""
_FURTHER_LAUNCH = 0.5
"""The error in what a further launch adds, in dispatches. Samples are of lone launches, and miss
the change of kernel on the device and a host that has slowed since."""
_NORMAL = NormalDist()
_DRAWS = 4000


def ratio_error(a: Option, b: Option, model: BackendCostModel) -> float:
    """The standard deviation of the logarithm of one candidate's time over the other's.

    Each kernel's own error counts, and that of one candidate's further launches. What all kernels
    get wrong on a problem cancels, as does a launch that both candidates make.
    """
    roundtrip_s = 1e-9 * model.roundtrip_overhead_ns()
    shared = set(a.work) & set(b.work)
    errors: list[dict[str, float]] = []
    for option in (a, b):
        by_kernel: dict[str, float] = defaultdict(float)
        for work, cost in zip(option.work, option.costs, strict=True):
            if work not in shared:
                share = (cost.device_s + roundtrip_s) / option.prediction.predicted_s
                by_kernel[work.kernel] += cost.own_error * min(1.0, share)
        errors.append(by_kernel)
    first, second = errors
    variance = sum(
        first[key] ** 2 + second[key] ** 2 - 2 * _SAME_KERNEL * first[key] * second[key]
        for key in {*first, *second}
    )
    fewer, more = sorted((a, b), key=lambda option: len(option.work))
    further_s = 1e-9 * model.dispatch_overhead_ns() * (len(more.work) - len(fewer.work))
    return math.sqrt(variance + (_FURTHER_LAUNCH * further_s / more.prediction.predicted_s) ** 2)


def chances(options: Sequence[Option], model: BackendCostModel) -> dict[str, float]:
    """By name, how likely each is to be the fastest, under the errors of `ratio_error`.

    A guessed time takes no part beside times that are known.
    """
    options = [each for each in options if not each.guessed] or options
    rng, roundtrip_s = np.random.default_rng(0), 1e-9 * model.roundtrip_overhead_ns()
    draws: dict[object, Any] = defaultdict(lambda: rng.standard_normal(_DRAWS))
    further_s, times = _FURTHER_LAUNCH * 1e-9 * model.dispatch_overhead_ns() * draws[None], []
    fewest = min(len(each.work) for each in options)
    for option in options:
        seconds = option.prediction.predicted_s or 1.0
        logarithm = math.log(seconds) + further_s * (len(option.work) - fewest) / seconds
        for work, cost in zip(option.work, option.costs, strict=True):
            error = math.sqrt(_SAME_KERNEL) * draws[work.kernel]
            error += math.sqrt(1 - _SAME_KERNEL) * draws[work]
            logarithm += error * cost.own_error * min(1.0, (cost.device_s + roundtrip_s) / seconds)
        times.append(logarithm)
    wins = np.bincount(np.argmin(times, axis=0), minlength=len(options)) / _DRAWS
    return dict(zip((each.name for each in options), wins.tolist(), strict=True))


def close_calls(
    leader: Option, options: Sequence[Option], model: BackendCostModel
) -> list[tuple[Option, float]]:
    """The rivals that could well beat the leader by enough, each with the seconds that it is
    expected to save, largest first.

    Candidates with the same kernels err alike, so only the most promising of them is a rival.
    """
    leader_s = leader.prediction.predicted_s
    rivals = []
    for option in options:
        # Intervals that are far apart rule most candidates out, at less cost than their ratio.
        if option is leader or option.prediction.low_s > leader.prediction.high_s:
            continue
        behind, error = _behind(option, leader), ratio_error(option, leader, model)
        margin = max(_WORTH_HAVING, min(_HIDDEN * model.timing_noise(), _NOISE_SHARE * error))
        if error > 0 and _NORMAL.cdf(-(behind + margin) / error) > _CHANCE:
            z = behind / error
            rivals.append((option, leader_s * error * (_NORMAL.pdf(z) - z * _NORMAL.cdf(-z))))
    distinct: dict[frozenset[str], tuple[Option, float]] = {}
    for option, saving_s in sorted(rivals, key=lambda rival: -rival[1]):
        distinct.setdefault(frozenset(work.kernel for work in option.work), (option, saving_s))
    return list(distinct.values())[:MOST_RIVALS]


def clearly_worse(option: Option, leader: Option, model: BackendCostModel) -> bool:
    return _behind(option, leader) > _WORTH_HAVING + _CLEARLY * ratio_error(option, leader, model)


def _behind(option: Option, leader: Option) -> float:
    return math.log(option.prediction.predicted_s / leader.prediction.predicted_s)
