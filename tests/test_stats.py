"""Against values worked out by hand."""

import math

import pytest

from stats import mean_interval, paired_test, spearman, t_interval, t_value, welch_half, wilson


def test_intervals():
    assert wilson(0, 10) == pytest.approx((0, 0.2775), abs=1e-4)
    assert wilson(50, 100) == pytest.approx((0.4038, 0.5962), abs=1e-4)
    assert mean_interval([1, 3]) == pytest.approx((2, 1.96), abs=1e-3)


def test_paired_test():
    assert paired_test([1, 2, 3, 4, 5]) == pytest.approx(2 / 32, abs=0.01)
    assert paired_test([1, -1, 2, -2]) == 1


def test_spearman():
    found = spearman([1, 2, 3, 4, 500], [2, 1, 4, 3, 5])
    assert found["rho"] == pytest.approx(0.8) and found["low"] < 0.8 < found["high"]
    assert spearman([1, 2, 3, 4], [0, 0, 1, 1])["rho"] == pytest.approx(2 / 5**0.5)
    assert spearman([1, 2, 3], [1, 1, 1])["rho"] is None


def test_students_t():
    table = {1: 12.706, 2: 4.303, 9: 2.262, 30: 2.042, 1000: 1.962, math.inf: 1.960}
    assert {freedom: t_value(freedom) for freedom in table} == pytest.approx(table, abs=1e-3)
    assert t_interval([1, 3]) == pytest.approx((2, 12.706), abs=1e-3) and t_interval([5]) == (5, None)


def test_welch():
    assert welch_half([(2, 2), (2, 2)]) == pytest.approx(2 * 2.776, abs=1e-3)  # 4 degrees of freedom
    assert welch_half([(4, 2), (0, 2)]) == pytest.approx(2 * 4.303, abs=1e-3)
    assert welch_half([(4, math.inf)]) == pytest.approx(2 * 1.96, abs=1e-3)
