"""Against values worked out by hand, or from a table of Student's t."""

import math

import pytest

from nanocogs.report.stats import Estimate, half_width, holm, pooled, sign_test, t_value
from nanocogs.tables import mean_interval, paired_test, percent, wilson


def test_intervals():
    assert wilson(0, 10) == pytest.approx((0, 0.2775), abs=1e-4)
    assert wilson(50, 100) == pytest.approx((0.4038, 0.5962), abs=1e-4)
    assert mean_interval([1, 3]) == pytest.approx((2, 1.96), abs=1e-3)


def test_nothing_imperfect_shows_as_100():
    assert [percent(value) for value in (99.94, 99.96, 99.999, 100)] == ["99.9", "99.96", "99.99", "100.0"]


def test_paired_test():
    assert paired_test([1, 2, 3, 4, 5]) == pytest.approx(2 / 32, abs=0.01)
    assert paired_test([1, -1, 2, -2]) == 1


def test_students_t():
    table = {1: 12.706, 2: 4.303, 9: 2.262, 30: 2.042, 1000: 1.962, math.inf: 1.960}
    assert {freedom: t_value(freedom) for freedom in table} == pytest.approx(table, abs=1e-3)


def test_seeds_widen_an_interval():
    seeds = [0, 3, 6]  # their mean has variance 3
    assert half_width(0, seeds) == pytest.approx(4.303 * math.sqrt(3), abs=1e-2)
    assert half_width(0, seeds, seeds) == pytest.approx(2.776 * math.sqrt(6), abs=1e-2)  # 4 degrees of freedom
    assert half_width(5, [7], [1, 1]) == pytest.approx(5)


def test_seeds_that_agree_keep_the_interval_of_their_rows():
    perfect = Estimate(100, 72, 100, 10)
    assert pooled([perfect]) == pooled([perfect] * 3) == pytest.approx(perfect)
    exact = [Estimate(1, 1, 1, 10), Estimate(3, 3, 3, 10)]
    assert pooled(exact) == pytest.approx((2, 0, 2 + 12.706, 10), abs=1e-3)


def test_the_sign_test_and_holms_correction():
    assert sign_test(2, 8) == pytest.approx(2 * (1 + 10 + 45) / 1024)
    assert sign_test(0, 0) == 1
    assert holm([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])
