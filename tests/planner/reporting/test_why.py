"""`plan.why`, and the odds among a step's candidates."""

import math
from statistics import NormalDist

import pytest

import planner as pl
from planner.choosing.close_calls import chances, ratio_error
from planner.common.units import format_seconds
from tests.helpers import invoke

A, B = pl.Spec((700, 2048)), pl.Spec((2048, 300))


def product(**options):
    return pl.plan(lambda a, b: a @ b, A, B, **{"device": "h200"} | options)


def test_it_names_the_winner_the_runner_up_and_their_terms():
    plan = product()
    first, second = plan.candidates().head(2).itertuples()
    text = " ".join(plan.why(0).split())
    assert f"Chosen: {first.kernel}, {format_seconds(first.predicted_s)}" in text
    assert f"Runner-up: {second.kernel}," in text
    assert f"{first.chance:.0%} likely" in text
    assert text.endswith("The model decided.")
    choice, place = plan._schedule.placed[0]
    for work, cost in zip(choice.chosen.work, choice.chosen.costs, strict=True):
        terms = place.model.terms(work)
        assert f"throughput {format_seconds(terms.throughput_s)}" in text
        assert max(terms[1:]) <= cost.device_s


def test_the_chances_sum_to_one_and_agree_with_the_rule_for_close_calls():
    plan = product()
    table = plan.candidates().dropna(subset="predicted_s")
    assert table["chance"].sum() == pytest.approx(1)
    assert (table["low_s"] < table["predicted_s"]).all()
    choice, place = plan._schedule.placed[0]
    leader, *others = choice.menu.ranked[:6]
    for other in others:
        behind = math.log(other.prediction.predicted_s / leader.prediction.predicted_s)
        expected = NormalDist().cdf(-behind / ratio_error(other, leader, place.model))
        assert chances([leader, other], place.model)[other.name] == pytest.approx(
            expected, abs=0.03
        )


def test_it_says_what_decided(own_store):
    assert product(pin={0: "tiled"}).why(0).endswith("The pin 'tiled' decided.")
    small = pl.Spec((40, 50)), pl.Spec((50, 7))
    measured = pl.plan(lambda a, b: a @ b, *small, device="cpu", effort="exhaustive")
    assert measured.why(0).endswith("was measured against its rivals, and won.")
    alone = pl.plan(lambda x: x + 1, A, device="host", effort="estimate")
    assert alone.why(0).endswith("No other candidate applies.")
    with pytest.raises(pl.PlannerError, match="There is no step 1"):
        alone.why(1)


def test_the_command_gives_each_rows_reasons(tmp_path):
    (path := tmp_path / "rows.csv").write_text("name,m,n,k\n\x1b[31mred,64,64,64\nb,9,9,900\n")
    printed = invoke("explain", path, "--device", "h100", "--why").stdout
    assert (printed.count("Runner-up: "), "\x1b" in printed) == (2, False)
    assert "why" in invoke("explain", path, "--device", "h100", "--why", "--format", "csv").stdout
