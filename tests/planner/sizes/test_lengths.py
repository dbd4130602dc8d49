"""Arithmetic on open sizes gives what Python gives, at every size."""

import itertools
import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from planner.ir import shapes
from planner.ir.conditions import Condition, solved
from planner.ir.sizes import NumberNeeded, bounds, greatest, judged_at, least, named_size
from planner.ir.templates import compiled, compiled_guards, resolved

N, M = map(named_size, "nm")
POINTS = [{"n": n, "m": m} for n, m in itertools.product((0, 1, 2, 3, 7, 12), repeat=2)]
OPERATIONS = [
    *((each, each) for each in (operator.add, operator.sub, operator.mul)),
    (least, min),
    (greatest, max),
    (lambda a, b: a // (b * b + 1),) * 2,
    (lambda a, b: a % 4 + b // -3,) * 2,
]
TREES = st.recursive(
    st.sampled_from("nm") | st.integers(-5, 9),
    lambda inner: st.tuples(st.sampled_from(OPERATIONS), inner, inner),
    max_leaves=6,
)


def value(tree, sizes=None):
    if isinstance(tree, tuple):
        return tree[0][sizes is not None](value(tree[1], sizes), value(tree[2], sizes))
    return tree if isinstance(tree, int) else named_size(tree) if sizes is None else sizes[tree]


@settings(max_examples=300)
@given(TREES)
def test_a_size_has_the_value_and_the_bounds_of_its_expression(tree):
    size = value(tree)
    (low, high), function = bounds(size), compiled(size)
    for sizes in POINTS:
        assert low <= resolved(size, sizes) == function(sizes) == value(tree, sizes) <= high


@settings(max_examples=200)
@given(TREES, TREES, st.sampled_from([operator.eq, operator.lt, operator.ge]))
def test_a_comparison_holds_wherever_its_guards_do(left, right, compare):
    with judged_at(POINTS[15], guards := {}):
        outcome = compare(value(left), value(right))
    holds = compiled_guards(guards)
    assert holds(POINTS[15])
    for sizes in filter(holds, POINTS):
        assert compare(value(left, sizes), value(right, sizes)) == outcome


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_are_those_of_a_list(step):
    ends = (None, 0, 1, 5, -1, -4, 2**63 - 1, -(2**63), M, -M, N - 2, N // 2)
    for start, stop in itertools.product(ends, repeat=2):
        picked = compiled(shapes.picked(N, slice(start, stop, step)))
        for sizes in POINTS:
            first, count, _ = picked(sizes)
            expected = range(sizes["n"])[slice(*resolved((start, stop), sizes), step)]
            assert range(first, first + count * step, step) == expected


def test_what_divides_exactly_leaves_no_quotient():
    assert (6 * N * (M + 1)) // (2 * M + 2) == 3 * N
    assert shapes.reshaped((N, M + 1, 12), (N, -1, 4)) == (N, 3 * M + 3, 4)


def test_an_open_comparison_is_never_guessed():
    assert N + 1 > 0
    with pytest.raises(NumberNeeded):
        assert N > 3


def test_equalities_define_names_by_the_others():
    total = named_size("total")
    conditions = [Condition(N + M, total, True, ""), Condition(M, least(M, 512), True, "")]
    assert solved(conditions) == {"total": N + M, "least(512, m)": M}
